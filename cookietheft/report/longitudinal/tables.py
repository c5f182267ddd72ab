"""The tables and the figure of change over visits. None shows an individual."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import false_discovery_control

from cookietheft.evaluation.cohort import (
    BLANK,
    NOT_AVAILABLE,
    WITHHELD,
    format_subset_size,
    get_min_group_size,
    is_small_group,
)
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.longitudinal.agreement import Agreement
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.conversion import Conversion
from cookietheft.evaluation.longitudinal.reliability import estimate_retest_icc, pair_stable_visits
from cookietheft.evaluation.longitudinal.trajectories import Contrast, Trajectories, fit_trajectories
from cookietheft.evaluation.longitudinal.visits import average_by_visit
from cookietheft.evaluation.results import Evaluation
from cookietheft.features.description import describe_speech_by_task
from cookietheft.report.figures import add_confidence_bands, plot_curves, use_report_style
from cookietheft.report.formatting import DecimalCell, EstimateCell, LabelCell
from cookietheft.report.measures import get_content_units
from cookietheft.report.names import format_measure_name, format_variable_name
from cookietheft.report.numbers import capitalize_first
from cookietheft.targets import RegressionTarget, Target

_CURVE_POINT_COUNT = 25


def format_score_name(target: Target) -> str:
    """Return the name of the quantity whose change is analysed."""
    return f"predicted {format_variable_name(target.name)}" if isinstance(target, RegressionTarget) else "score"


def format_stable_count(analysis: ChangeAnalysis, follow_up: int) -> int | str:
    """Return the number of stable participants who attended `follow_up`, unless it discloses a small group."""
    scores = analysis.scores
    counts = [
        pair_stable_visits(scores.visits, scores.by_repeat, scores.target, number).shape[1]
        for number in (follow_up, follow_up - 1)
    ]
    is_seen_again = (scores.visits["follow_up"] == 1) & (scores.visits["baseline_class"] == 0)
    is_disclosive = any(is_small_group(abs(total - counts[0])) for total in (counts[1], is_seen_again.sum()))
    return WITHHELD if is_disclosive else counts[0]


def build_change_tables(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """Return the tables by name, or none if change was not analysed."""
    if not isinstance(analysis := evaluation.change_analysis, ChangeAnalysis):
        return {}
    return {
        "trajectories": _build_trajectories_table(analysis),
        "measure_trajectories": _build_measures_table(evaluation, analysis),
        "clinical_change": _build_agreement_table(analysis),
        "reliable_change": _build_reliable_change_table(analysis),
        "conversion": _build_conversion_table(analysis),
    }


def _list_contrasts(model: Trajectories, target: Target) -> dict[str, tuple[int | None, int | None]]:
    """Return the arguments of `Trajectories.estimate_slope` for each group and difference, by title."""
    if isinstance(target, RegressionTarget):
        return {"all": (None, None)}
    names, (reference, *others) = target.group_names, model.person_counts
    contrasts: dict[str, tuple[int | None, int | None]] = {"all": (None, None)} if others else {}
    contrasts |= {names[label]: (label, None) for label in model.person_counts}
    return contrasts | {f"{names[label]} minus {names[reference]}": (label, reference) for label in others}


def _build_trajectories_table(analysis: ChangeAnalysis) -> pd.DataFrame:
    model, visits, rows = analysis.trajectories, analysis.scores.visits, []
    if not isinstance(model, Trajectories):
        return pd.DataFrame()
    class_sizes = visits.groupby("baseline_class")["person"].nunique()
    counts = {label: format_subset_size(count, class_sizes[label]) for label, count in model.person_counts.items()}
    total = format_subset_size(sum(model.person_counts.values()), class_sizes.sum())
    if any(isinstance(count, str) for count in counts.values()) and len(counts) > 1:
        total = WITHHELD  # subtraction would give the hidden count
    for title, (label, minus) in _list_contrasts(model, analysis.scores.target).items():
        slope = model.estimate_slope(label, minus)
        row = {
            "group at first visit": capitalize_first(title),
            "with repeat visits": total if label is None else counts[label] if minus is None else BLANK,
            f"change per {analysis.time_scale.unit}": EstimateCell(*slope.estimate),
            "p": DecimalCell(slope.p_value, floor=0.001),
        }
        if adjusted := model.estimate_pattern_mixture_slope(label, minus):
            row["pattern-mixture estimate"] = EstimateCell(*adjusted)
        if model.has_practice_effect:
            row["practice effect"] = EstimateCell(*model.estimate_practice_effect(label, minus).estimate)
        rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def _build_measures_table(evaluation: Evaluation, analysis: ChangeAnalysis) -> pd.DataFrame:
    """Return each speech measure's slopes, in SDs of its first visits, and its test-retest reliability."""
    visits, target, transcripts = analysis.scores.visits, analysis.scores.target, evaluation.transcripts
    measures = average_by_visit(transcripts, describe_speech_by_task(transcripts, get_content_units(evaluation)))
    measures = measures.reindex(visits.index)
    measures /= measures[visits["follow_up"] == 0].std().replace(0, np.nan)
    slopes: dict[str, dict[str, Contrast]] = {}
    rows: dict[str, dict[str, object]] = {}
    for name, values in measures.dropna(axis=1, how="all").items():
        # A random slope makes each of these fits up to ten times as slow.
        model = fit_trajectories(visits, values, analysis.time_scale.is_rounded, allow_random_slope=False)
        if isinstance(model, Trajectories):
            for title, (label, minus) in _list_contrasts(model, target).items():
                if label is not None or len(model.person_counts) == 1:
                    slopes.setdefault(title, {})[name] = model.estimate_slope(label, minus)
        icc = estimate_retest_icc(visits, values.to_numpy()[None], target)
        rows[name] = {"ICC": EstimateCell(*icc)} if isinstance(icc, Estimate) else {}
    columns: dict[str, dict[str, object]] = {
        "speech measure": {name: LabelCell(name, format_measure_name(name)) for name in rows}
    }
    for title, contrasts in slopes.items():
        q_values = false_discovery_control([contrast.p_value for contrast in contrasts.values()])
        value_heading, q_heading = (title, f"q, {title}") if title != "all" else ("slope", "q")
        columns[value_heading] = {name: EstimateCell(*contrast.estimate) for name, contrast in contrasts.items()}
        columns[q_heading] = {name: DecimalCell(q, floor=0.001) for name, q in zip(contrasts, q_values)}
    table = pd.DataFrame(columns, dtype=object).join(pd.DataFrame(rows, dtype=object).T)
    return table.fillna(NOT_AVAILABLE) if table.shape[1] > 1 else pd.DataFrame()


def _build_agreement_table(analysis: ChangeAnalysis) -> pd.DataFrame:
    visits = analysis.scores.visits
    totals = visits["person"].nunique(), (visits["follow_up"] == 1).sum()
    rows = [
        (
            capitalize_first(format_variable_name(name)),
            format_subset_size(result.person_count, *totals),
            EstimateCell(*result.correlation),
            EstimateCell(*result.adjusted) if result.adjusted else NOT_AVAILABLE,
        )
        for name, result in analysis.agreements.items()
        if isinstance(result, Agreement)
    ]
    return pd.DataFrame(
        rows, columns=["variable", "participants with two values", "correlation", "adjusted for time"], dtype=object
    )


def _build_reliable_change_table(analysis: ChangeAnalysis) -> pd.DataFrame:
    rows = [
        (
            f"Visit {number}",
            format_stable_count(analysis, number - 1),
            *map(EstimateCell, (reference.mean, reference.half_width, *reference.limits)),
        )
        for number, reference in enumerate(analysis.stable_changes, 2)
    ]
    columns = ["from visit 1 to", "people", "mean change", "minimal detectable change", "lower limit", "upper limit"]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _build_conversion_table(analysis: ChangeAnalysis) -> pd.DataFrame:
    if not isinstance(result := analysis.conversion, Conversion):
        return pd.DataFrame()
    estimates = {
        "Hazard ratio per SD": result.hazard_ratio,
        "Hazard ratio per SD, adjusted for age": result.age_adjusted_hazard_ratio,
        "Concordance index": result.concordance,
    }
    rows = [(title, EstimateCell(*estimate)) for title, estimate in estimates.items() if estimate]
    return pd.DataFrame(rows, columns=["analysis", "estimate"], dtype=object)


def plot_trajectories(evaluation: Evaluation) -> dict[str, Figure]:
    """Return the figure of each class's estimated mean, with a band, for as long as enough of it was followed up."""
    analysis = evaluation.change_analysis
    if not (isinstance(analysis, ChangeAnalysis) and isinstance(model := analysis.trajectories, Trajectories)):
        return {}
    visits, target, curves, bands = analysis.scores.visits, analysis.scores.target, {}, []
    for label in model.person_counts:
        follow_ups = visits[(visits["baseline_class"] == label) & (visits["time"] > 0)].groupby("person")["time"]
        # Each end is a mean over several participants, so that it is nobody's own interval.
        group_size = get_min_group_size()
        start, end = follow_ups.min().nsmallest(group_size).mean(), follow_ups.max().nlargest(2 * group_size).mean()
        times = np.append(0, np.linspace(start, max(start, end), _CURVE_POINT_COUNT))
        means, low, high = np.transpose([model.estimate_mean(label, time) for time in times])
        curves[capitalize_first(target.group_names[label])] = times, means
        bands.append((times, low, high))
    with use_report_style():
        figure = plot_curves(
            curves, f"{analysis.time_scale.unit}s since the first visit", f"mean {format_score_name(target)}"
        )
        add_confidence_bands(figure, bands)
    return {"trajectories": figure}
