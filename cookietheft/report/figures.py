"""The report's figures.

Panels are positioned manually, in inches, since Matplotlib's layout engines take longer than the drawing.
"""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from cookietheft.evaluation.calibration import (
    DECISION_CURVE_THRESHOLDS,
    bin_scores,
    compute_net_benefit,
    compute_reliability_curve,
)
from cookietheft.evaluation.metrics import ROC_GRID, compute_confusion_matrix, get_metric_spec
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.records import COVARIATES
from cookietheft.report.names import format_method_name, format_variable_name, get_base_name
from cookietheft.targets import BinaryTarget, RegressionTarget

FONT_SIZE = 9
BOTTOM_MARGIN = 0.5
"""The space for the x-axis tick labels and title, in inches."""
TOP_MARGIN = 0.25
"""The space for the label "synthetic data", in inches."""
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe-Ito palette
GRAY = "#8a94a1"
_STYLE = {
    "svg.hashsalt": "cookietheft",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLORS),
}
_X_TITLE_GAP = 0.28
_POINTS_PER_INCH = 72
_PAGE_WIDTH = 8
_PNG_DPI = 200


def use_report_style() -> AbstractContextManager:
    """Return the Matplotlib context in which figures must be created and saved."""
    return mpl.rc_context(_STYLE)  # type: ignore[arg-type]


def measure_text_width(texts: Iterable[str]) -> float:
    """Return the width of the widest text, in inches."""
    font = FontProperties(size=FONT_SIZE)
    widths = [text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in texts]
    return max(widths) / _POINTS_PER_INCH


def add_panel(figure: Figure, left: float, bottom: float, width: float, height: float, y_title_gap: float = 0) -> Axes:
    """Add axes to `figure` and return them. All positions and sizes are in inches."""
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes((left / figure_width, bottom / figure_height, width / figure_width, height / figure_height))
    axes.xaxis.set_label_coords(0.5, -_X_TITLE_GAP / height)
    axes.yaxis.set_label_coords(-y_title_gap / width, 0.5)
    return axes


def plot_curves(
    curves: Mapping[str, tuple],
    x_title: str,
    y_title: str,
    marker: str = "",
    diagonal: tuple[float, float] | None = None,
) -> Figure:
    """Return a line plot of `curves`, which maps each label to its (x, y) values.

    `diagonal` gives the endpoints of a dotted identity line.
    """
    left, width = 0.8, 2.7
    legend_width = 0.75 + measure_text_width(curves)
    height = max(width, 0.2 * len(curves))
    figure = Figure((left + width + legend_width, BOTTOM_MARGIN + height + TOP_MARGIN))
    axes = add_panel(figure, left, BOTTOM_MARGIN, width, height, y_title_gap=0.55)
    lines = [axes.plot(*points, marker=marker, markersize=3, linewidth=1.3)[0] for points in curves.values()]
    if diagonal:
        axes.plot(diagonal, diagonal, ":", color=GRAY, linewidth=0.8)
    axes.set(xlabel=x_title, ylabel=y_title)
    figure.legend(lines, list(curves), loc="center right", frameon=False)
    return figure


def add_confidence_bands(figure: Figure, bands: Iterable[tuple]) -> None:
    """Shade a band, given as its x values and its lower and upper bounds, for each curve of `plot_curves`."""
    axes = figure.axes[0]
    for line, (x, low, high) in zip(axes.lines, bands):
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def render_figure(figure: Figure, synthetic: bool, file_format: Literal["svg", "png"] = "svg") -> bytes:
    """Return `figure` as a reproducible file, labelled "synthetic data" if `synthetic` is true."""
    if synthetic:
        figure.suptitle("synthetic data", x=0.01, ha="left", color="#a06d00", fontsize=8)
    buffer = io.BytesIO()
    with use_report_style():
        metadata = {"Date": None, "Creator": None} if file_format == "svg" else {"Software": None}
        figure.savefig(buffer, format=file_format, dpi=_PNG_DPI, metadata=metadata)
    return buffer.getvalue()


class AnalysisPlotSpec(NamedTuple):
    """The plotted column and the axis titles of a learning curve or masking curve."""

    column: str
    x_title: str
    y_title: str


ANALYSIS_PLOTS = {
    "shrinking": AnalysisPlotSpec("balanced_accuracy", "% of the training participants used", "balanced accuracy"),
    "masking": AnalysisPlotSpec("decrement", "% of the vocabulary masked, most frequent first", "decrease in accuracy"),
}


def plot_results(evaluation: Evaluation, analyses: Mapping[str, pd.DataFrame]) -> dict[str, Figure]:
    """Return each figure that applies to the target and the results, by name."""
    if not evaluation.results:
        return {}
    results, target = evaluation.non_baseline_results or evaluation.results, evaluation.target
    covariate_models = [
        result
        for result in evaluation.results
        if get_base_name(result) == COVARIATES and evaluation.non_baseline_results
    ]
    with use_report_style():
        figures = {"intervals": _plot_intervals(evaluation)}
        if isinstance(target, RegressionTarget):
            figures["agreement"] = _plot_agreement(evaluation, format_variable_name(target.name))
        else:
            figures["roc"] = _plot_roc_curves([*results, *covariate_models])
            if reportable := [result for result in results if result.can_report_counts]:
                figures["confusion"] = plot_confusion_matrices(reportable, target.names)
        if evaluation.probabilistic_results:
            figures["calibration"] = _plot_calibration(evaluation)
            # The net benefit of referring everyone discloses the proportion of cases, and so their number.
            reportable = [result for result in evaluation.probabilistic_results if result.can_report_counts]
            if reportable and isinstance(target, BinaryTarget):
                figures["decision"] = _plot_decision_curves(reportable)
        for name, points in analyses.items():
            if len(curve := points[points["corpus"] == evaluation.corpus]):
                names = {result.method: format_method_name(result) for result in results}
                figures[name] = _plot_analysis(curve.replace({"method": names}), ANALYSIS_PLOTS[name])
        return figures


def _plot_intervals(evaluation: Evaluation) -> Figure:
    results = evaluation.distinct_results
    names = [format_method_name(result) for result in results]
    left, width, gap, height = 0.25 + measure_text_width(names), 2.6, 0.3, 0.23 * len(results) + 0.1
    figure = Figure((left + 2 * (width + gap), BOTTOM_MARGIN + height + TOP_MARGIN))
    for column, metric in enumerate(evaluation.target.primary_metrics):
        axes = add_panel(figure, left + column * (width + gap), BOTTOM_MARGIN, width, height)
        for index, result in enumerate(results):
            value, low, high = result.estimate_metric(metric)
            color = GRAY if result.record.shortcut else COLORS[0]
            axes.plot([low, value, high], [index] * 3, "-o", color=color, markevery=[1], markersize=4)
        axes.axvline(evaluation.main_result.chance_levels[metric], color=GRAY, linewidth=0.8, linestyle=":")
        title, lower_bound, upper_bound, direction, *_ = get_metric_spec(metric)
        title_suffix = "with 95% CI" if direction > 0 else "with 95% CI (lower is better)"
        axes.set(xlabel=f"{title}, {title_suffix}", ylim=(len(results) - 0.5, -0.5), yticks=[])
        if np.isfinite(upper_bound):
            axes.set_xlim(lower_bound, 1.02 * upper_bound)
    figure.axes[0].set_yticks(range(len(results)), names)
    return figure


def _plot_roc_curves(results: list[MethodResult]) -> Figure:
    curves = {
        format_method_name(result): (np.append(0, ROC_GRID), np.append(0, result.roc_curve)) for result in results
    }
    return plot_curves(curves, "1 − specificity", "sensitivity", diagonal=(0, 1))


def _choose_bin_count(result: MethodResult, people_per_bin: int) -> int:
    return int(np.clip(result.bootstrap.min_class_size // people_per_bin, 2, 10))


def _plot_calibration(evaluation: Evaluation) -> Figure:
    curves = {}
    for result in evaluation.probabilistic_results:
        for name, scores in result.scores.split_one_vs_rest().items():
            key = format_method_name(result) + f": {name}" * bool(name)
            curves[key] = compute_reliability_curve(
                scores, evaluation.get_person_ids(result), _choose_bin_count(result, 4)
            )
    return plot_curves(curves, "mean predicted probability", "observed proportion", marker="o", diagonal=(0, 1))


def _plot_agreement(evaluation: Evaluation, outcome_name: str) -> Figure:
    """Plot the main method's predictions in bins, since a scatter plot would disclose individual participants."""
    result = evaluation.main_result
    predicted, actual, std = bin_scores(result.scores, evaluation.get_person_ids(result), _choose_bin_count(result, 10))
    limits = min(*predicted, *(actual - std)), max(*predicted, *(actual + std))
    titles = f"mean predicted {outcome_name}", f"observed {outcome_name}, mean and SD"
    figure = plot_curves({format_method_name(result): (predicted, actual)}, *titles, marker="o", diagonal=limits)
    figure.axes[0].vlines(predicted, actual - std, actual + std, color=COLORS[0], linewidth=0.8)
    return figure


def _plot_decision_curves(results: list[MethodResult]) -> Figure:
    """Plot net benefit. It depends on prevalence, so only results with the same rows as the first are included."""
    scores, [weights] = results[0].scores, results[0].scores.unit_weights
    comparable = [result for result in results if np.array_equal(result.scores.rows, scores.rows)]
    curves = {
        format_method_name(result): compute_net_benefit(result.scores.score, scores.labels, weights)
        for result in comparable
    }
    curves["Refer all"] = compute_net_benefit(np.ones((1, len(weights))), scores.labels, weights)
    curves["Refer none"] = np.zeros(len(DECISION_CURVE_THRESHOLDS))
    points = {name: (DECISION_CURVE_THRESHOLDS, benefit) for name, benefit in curves.items()}
    figure = plot_curves(points, "threshold probability for referral", "net benefit")
    prevalence = np.average(scores.labels, weights=weights)
    figure.axes[0].set(xlim=(0, 1), ylim=(-0.2 * prevalence, 1.05 * prevalence))
    return figure


def _plot_analysis(points: pd.DataFrame, spec: AnalysisPlotSpec) -> Figure:
    by_method = dict(iter(points.groupby("method", sort=False)))
    curves = {method: (curve["percent"], curve[spec.column]) for method, curve in by_method.items()}
    low_column, high_column = f"{spec.column}_low", f"{spec.column}_high"
    has_intervals = low_column in points and points[low_column].notna().any()
    y_title = f"{spec.y_title}, with 95% CI" if has_intervals else spec.y_title
    figure = plot_curves(curves, spec.x_title, y_title, marker="o")
    if has_intervals:
        bands = ((curve["percent"], curve[low_column], curve[high_column]) for curve in by_method.values())
        add_confidence_bands(figure, bands)
    return figure


def plot_confusion_matrices(results: Sequence[MethodResult], class_names: Sequence[str]) -> Figure:
    """Return a grid with one confusion matrix per result, most impaired class first."""
    name_width = measure_text_width(class_names)
    left, height = 0.4 + name_width, 0.4 * len(class_names)
    width = max(
        len(class_names) * max(0.5, name_width + 0.1), measure_text_width(map(format_method_name, results)) - 0.4
    )
    cell_width, cell_height = left + width + 0.15, BOTTOM_MARGIN + height + 0.25
    column_count = min(len(results), max(1, int(_PAGE_WIDTH / cell_width)))
    row_count = math.ceil(len(results) / column_count)
    figure = Figure((column_count * cell_width + 0.2, row_count * cell_height + TOP_MARGIN))
    for index, result in enumerate(results):
        row, column = divmod(index, column_count)
        bottom = (row_count - 1 - row) * cell_height + BOTTOM_MARGIN
        axes = add_panel(figure, column * cell_width + left, bottom, width, height, y_title_gap=name_width + 0.15)
        _draw_confusion_matrix(axes, result, class_names)
    return figure


def _draw_confusion_matrix(axes: Axes, result: MethodResult, class_names: Sequence[str]) -> None:
    counts = np.flip(compute_confusion_matrix(result.scores, len(class_names)))
    proportions = counts / counts.sum(1, keepdims=True).clip(1)
    axes.pcolormesh(proportions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if proportions[row, column] > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, f"{count:.1f}", ha="center", va="center", color=color)
    centers = np.arange(len(class_names)) + 0.5
    axes.set_xticks(centers, class_names[::-1])
    axes.set_yticks(centers, class_names[::-1])
    axes.set(xlabel="predicted", ylabel="actual", ylim=(len(class_names), 0))
    axes.set_title(format_method_name(result), fontsize=FONT_SIZE)
