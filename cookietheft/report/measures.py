"""Group differences in the interpretable speech measures, as a table and as a forest plot."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cookietheft.evaluation.cohort import (
    NOT_AVAILABLE,
    Placeholder,
    format_subset_size,
    has_class_changes,
)
from cookietheft.evaluation.group_differences import (
    EffectTest,
    GroupDifference,
    MeanAndSD,
    compute_group_differences,
    get_available_covariates,
)
from cookietheft.evaluation.results import Evaluation
from cookietheft.report.figures import BOTTOM_MARGIN, COLORS, GRAY, TOP_MARGIN, add_panel, measure_text_width
from cookietheft.report.formatting import DecimalCell, EstimateCell, LabelCell, MeanCell
from cookietheft.report.names import format_measure_name
from cookietheft.report.numbers import format_list
from cookietheft.targets import RegressionTarget

FALSE_DISCOVERY_RATE = 0.05
_UNADJUSTED_COLOR, _ADJUSTED_COLOR = COLORS[:2]


def get_content_units(evaluation: Evaluation) -> Sequence[str]:
    """Return the content units of the first method that was configured with any."""
    return next(filter(None, (result.record.parameters.get("content_units") for result in evaluation.results)), ())


def _compute_differences(evaluation: Evaluation) -> list[GroupDifference]:
    record = evaluation.corpus_record
    return compute_group_differences(
        evaluation.transcripts, record.target, record.covariates, get_content_units(evaluation)
    )


def _get_effect_title(evaluation: Evaluation) -> str:
    return "standardised slope" if isinstance(evaluation.corpus_record.target, RegressionTarget) else "Hedges' g"


def build_group_differences_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row per measure and group. `format_group_differences_note` explains the columns."""
    target, differences = evaluation.corpus_record.target, _compute_differences(evaluation)
    has_several_groups = len({difference.group for difference in differences}) > 1
    rows = []
    for difference in differences:
        mark = " (not marked)" * (not difference.is_annotated)
        row: dict[str, object] = {
            "measure": LabelCell(difference.measure + mark, format_measure_name(difference.measure) + mark)
        }
        if has_several_groups:
            row["class"] = difference.group
        if not isinstance(target, RegressionTarget):
            row[f"{target.group_names[0]}, mean (SD)"] = _build_mean_cell(difference.reference_summary)
        row[f"{'class' if has_several_groups else difference.group}, mean (SD)"] = _build_mean_cell(
            difference.group_summary
        )
        row |= dict(zip((_get_effect_title(evaluation), "q", "people"), _build_test_cells(difference.unadjusted)))
        if get_available_covariates(evaluation.table, evaluation.corpus_record.covariates):
            row |= dict(zip(("adjusted", "adjusted q", "people adjusted"), _build_test_cells(difference.adjusted)))
        rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def format_group_differences_note(evaluation: Evaluation) -> str:
    """Return the caption of the table of group differences."""
    target = evaluation.corpus_record.target
    if isinstance(target, RegressionTarget):
        effect_definition = (
            f"The standardised slope is the change in the measure, in SDs, per SD increase in {target.name}."
        )
    else:
        effect_definition = (
            f"Hedges' g is the bias-corrected standardised mean difference from the {target.group_names[0]}. "
            "Its interval combines Welch's standard error with that of the pooled SD, and its p-value is Welch's."
        )
    sentences = [
        "Each participant contributes one value, the mean over their transcripts.",
        effect_definition,
        "Brackets give 95% confidence intervals.",
    ]
    if not isinstance(target, RegressionTarget) and has_class_changes(evaluation.table):
        sentences.append("A participant whose class changed is counted in the most impaired of their classes.")
    if names := get_available_covariates(evaluation.table, evaluation.corpus_record.covariates):
        sentences.append(
            f"The adjusted effect, on the same scale, is from a linear regression with {format_list(names)} "
            "and HC2 standard errors, among participants with complete covariate data."
        )
    sentences.append(
        "q is the Benjamini–Hochberg adjusted p-value within its column. "
        "A measure that the transcripts do not annotate is labelled “not marked”."
    )
    return " ".join(sentences)


def _build_mean_cell(summary: MeanAndSD | None) -> MeanCell | Placeholder:
    return MeanCell(summary.mean, summary.std) if summary else NOT_AVAILABLE


def _build_test_cells(test: EffectTest | None) -> tuple[object, object, object]:
    if test is None:
        return NOT_AVAILABLE, NOT_AVAILABLE, NOT_AVAILABLE
    value, low, high, _ = test.effect
    person_count = format_subset_size(int(test.person_count), test.person_count + test.missing_count)
    return EstimateCell(value, low, high), DecimalCell(test.q_value, floor=0.001), person_count


def plot_effect_sizes(evaluation: Evaluation) -> Figure | None:
    """Return a forest plot with one panel per comparison, or None if no effect could be estimated."""
    differences = [difference for difference in _compute_differences(evaluation) if difference.unadjusted]
    if not differences:
        return None
    names = list(dict.fromkeys(difference.measure for difference in differences))
    groups = list(dict.fromkeys(difference.group for difference in differences))
    left, gap, height, title_height = (
        0.25 + measure_text_width(map(format_measure_name, names)),
        0.3,
        0.3 * len(names) + 0.1,
        0.25,
    )
    width = 4.2 if len(groups) == 1 else 3.0
    figure = Figure((left + len(groups) * (width + gap) + 1.0, BOTTOM_MARGIN + height + title_height + TOP_MARGIN))
    target = evaluation.corpus_record.target
    for column, group in enumerate(groups):
        axes = add_panel(figure, left + column * (width + gap), BOTTOM_MARGIN, width, height)
        _draw_effects(axes, [difference for difference in differences if difference.group == group], names)
        title = (
            f"association with {target.name}"
            if isinstance(target, RegressionTarget)
            else f"{group} versus {target.group_names[0]}"
        )
        axes.set_title(title, fontsize="medium")
        axes.set(xlabel=f"{_get_effect_title(evaluation)}, with 95% CI", ylim=(len(names) - 0.5, -0.5), yticks=[])
    limits = [limit for axes in figure.axes for limit in axes.get_xlim()]
    for axes in figure.axes:
        axes.set_xlim(min(limits), max(limits))
    first_axes = figure.axes[0]
    first_axes.set_yticks(range(len(names)), list(map(format_measure_name, names)))
    if any(difference.adjusted for difference in differences):
        handles = [
            first_axes.plot([], [], "-o", color=color, markersize=4)[0]
            for color in (_UNADJUSTED_COLOR, _ADJUSTED_COLOR)
        ]
        figure.legend(handles, ["unadjusted", "adjusted"], loc="center right", frameon=False)
    return figure


def _draw_effects(axes: Axes, differences: list[GroupDifference], names: list[str]) -> None:
    axes.axvline(0, color=GRAY, linewidth=0.8, linestyle=":")
    for difference in differences:
        offset = 0.17 if difference.adjusted else 0
        for test, color, shift in (
            (difference.unadjusted, _UNADJUSTED_COLOR, -offset),
            (difference.adjusted, _ADJUSTED_COLOR, offset),
        ):
            if test:
                value, low, high, _ = test.effect
                face_color = color if test.q_value < FALSE_DISCOVERY_RATE else "white"
                y_positions = [names.index(difference.measure) + shift] * 3
                axes.plot(
                    [low, value, high], y_positions, "-o", color=color, markevery=[1], markersize=4, mfc=face_color
                )
