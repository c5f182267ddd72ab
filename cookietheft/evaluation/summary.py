"""The aggregates that Git tracks: summary.json, headline.json and the plot data. None is per participant."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cookietheft.evaluation.cohort import suppress_small_count
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.longitudinal.agreement import Agreement
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.conversion import Conversion
from cookietheft.evaluation.longitudinal.visits import NotEstimable
from cookietheft.evaluation.metrics import ROC_GRID, compute_confusion_matrix, get_metric_spec, summarize_scores
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.records import CHOICE_PREFIX, COMBINED_MODEL_KINDS, get_choice_frequencies
from cookietheft.targets import RegressionTarget


def build_metrics_summary(evaluations: Sequence[Evaluation]) -> dict[str, dict[str, Any]]:
    """Return all metrics of all methods, by corpus and method: the content of summary.json."""
    summary: dict[str, dict[str, Any]] = {}
    for evaluation in evaluations:
        if evaluation.results:
            summary[evaluation.corpus] = {
                result.method: _summarize_result(result, evaluation.synthetic) | _summarize_analyses(result, evaluation)
                for result in evaluation.results
            }
    return summary


def _summarize_result(result: MethodResult, synthetic: bool) -> dict[str, Any]:
    record = result.record
    summary: dict[str, Any] = summarize_scores(result.scores)
    for metric in result.metric_values:
        if get_metric_spec(metric).has_interval:
            summary |= _get_interval_fields(metric, result.estimate_metric(metric))
    summary["repeats"] = len(result.scores.score)
    summary["split"] = result.split
    if record.shortcut:
        summary["kind"] = "shortcut"
    if synthetic:
        summary["data"] = "synthetic"
    if record.settings:
        summary["settings"] = record.settings
    if record.sensitivity:
        summary["sensitivity_asked"] = record.sensitivity
    if record.collapse_warning:
        summary["collapsed"] = record.collapse_warning
    if record.overlap:
        summary["overlap"] = suppress_small_count(record.overlap)
    log = {name: round(value, 4) for name, value in record.training.items()}
    if frequencies := get_choice_frequencies(log):
        summary["chosen"] = frequencies
    return summary | {name: value for name, value in log.items() if not name.startswith(CHOICE_PREFIX)}


def _get_interval_fields(name: str, estimate: Estimate) -> dict[str, float]:
    return {f"{name}_low": round(estimate.low, 4), f"{name}_high": round(estimate.high, 4)}


def _get_estimate_fields(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: round(estimate.value, 4)} | _get_interval_fields(name, estimate)


def _summarize_primary_metrics(result: MethodResult) -> dict[str, float]:
    summary: dict[str, float] = {}
    for metric in result.scores.target.primary_metrics:
        summary |= _get_estimate_fields(metric, result.estimate_metric(metric))
    return summary


def _summarize_analyses(result: MethodResult, evaluation: Evaluation) -> dict[str, Any]:
    """Return the analyses that only some methods have: permutation test, tasks, sites, adjustment and change."""
    summary: dict[str, Any] = {}
    if (test := evaluation.permutation) and test.method == result.method:
        summary |= {"permutation_p": round(test.p, 6), "permutations": len(test.shuffled)}
    if equivalent := evaluation.find_equivalent_baseline(result):
        summary["same_as"] = equivalent
    if tasks := evaluation.get_reportable_task_results(result):
        summary["tasks"] = {name: _summarize_primary_metrics(task) for name, task in tasks.items()}
    if not result.record.shortcut and (sites := evaluation.compute_site_results(result)):
        summary["sites"] = {
            site.name: _summarize_primary_metrics(site_result) for site, site_result in sites if site_result
        }
    if kind := COMBINED_MODEL_KINDS.get(result.method):
        summary[kind] = ", ".join(evaluation.get_variable_names(kind))
        if pair := evaluation.find_added_value_pair(kind):
            for metric in evaluation.target.primary_metrics:
                summary |= _get_estimate_fields(f"added_{metric}", pair[0].compute_paired_difference(pair[1], metric))
    if result is evaluation.main_result and (adjusted := evaluation.compute_adjusted_auc(result)):
        summary |= _get_estimate_fields("adjusted_auc", adjusted.estimate)
        summary["adjusted_for"] = ", ".join(evaluation.adjusted_variables)
    if result is evaluation.main_result and (time_scale := evaluation.corpus_record.time_scale):
        summary |= {"time_source": time_scale.source, "time_unit": time_scale.unit}
        summary |= _summarize_change(evaluation.change_analysis)
    return summary


def _summarize_change(analysis: ChangeAnalysis | NotEstimable | None) -> dict[str, Any]:
    if not isinstance(analysis, ChangeAnalysis):
        return {"no_slope": analysis.reason} if analysis else {}
    summary: dict[str, Any] = {}
    model, target = analysis.trajectories, analysis.scores.target
    if isinstance(model, NotEstimable):
        summary["no_slope"] = model.reason
    else:
        summary |= _get_estimate_fields("slope", model.estimate_slope().estimate)
        summary["slope_includes_practice"] = not model.has_practice_effect
        if adjusted := model.estimate_pattern_mixture_slope():
            summary |= _get_estimate_fields("pattern_mixture_slope", adjusted)
        reference = min(model.person_counts)
        for label in model.person_counts if len(target.group_names) > 1 else ():
            fields = _get_estimate_fields("slope", model.estimate_slope(label).estimate)
            if label != reference:
                fields |= _get_estimate_fields("slope_difference", model.estimate_slope(label, reference).estimate)
            summary.setdefault("baseline_classes", {})[target.group_names[label]] = fields
    for name, agreement in analysis.agreements.items():
        if isinstance(agreement, Agreement):
            summary.setdefault("agreement", {})[name] = _get_estimate_fields("correlation", agreement.correlation)
    if isinstance(analysis.icc, Estimate):
        summary |= _get_estimate_fields("icc", analysis.icc)
    if analysis.stable_changes:
        summary |= _get_estimate_fields(
            "stable_change", Estimate(analysis.stable_changes[0].mean, *analysis.stable_changes[0].limits)
        )
    if isinstance(analysis.conversion, Conversion):
        summary |= _get_estimate_fields("hazard_ratio", analysis.conversion.hazard_ratio)
        summary |= _get_estimate_fields("concordance", analysis.conversion.concordance)
    return summary


def build_headline_metrics(evaluations: Sequence[Evaluation]) -> dict[str, dict[str, Any]]:
    """Return the primary metrics that DVC's tables display, by corpus and method."""
    headline: dict[str, dict[str, Any]] = {}
    for evaluation, result in _iter_non_baseline_results(evaluations):
        data_label = {"data": "synthetic"} if evaluation.synthetic else {}
        means = summarize_scores(result.scores)
        headline.setdefault(evaluation.corpus, data_label)[result.method] = {
            metric: means[metric] for metric in evaluation.target.primary_metrics
        }
    return headline


def compute_roc_points(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """Return the ROC curve of each method, with the columns corpus, method, fpr and tpr."""
    rows = []
    for evaluation, result in _iter_non_baseline_results(evaluations):
        if not isinstance(evaluation.target, RegressionTarget):
            rows += [(evaluation.corpus, result.method, fpr, tpr) for fpr, tpr in zip(ROC_GRID, result.roc_curve)]
    return pd.DataFrame(rows, columns=["corpus", "method", "fpr", "tpr"]).round(3)


def compute_confusion_counts(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """Return each method's confusion matrix in long format, averaged over repeats, most impaired class first."""
    rows = []
    for evaluation, result in _iter_non_baseline_results(evaluations):
        if result.can_report_counts and not isinstance(evaluation.target, RegressionTarget):
            names = evaluation.target.names[::-1]
            for (actual, predicted), count in np.ndenumerate(
                np.flip(compute_confusion_matrix(result.scores, len(names)))
            ):
                rows.append((evaluation.corpus, result.method, names[actual], names[predicted], count))
    return pd.DataFrame(rows, columns=["corpus", "method", "actual", "predicted", "count"]).round(1)


def _iter_non_baseline_results(evaluations: Sequence[Evaluation]) -> Iterator[tuple[Evaluation, MethodResult]]:
    for evaluation in evaluations:
        for result in evaluation.non_baseline_results:
            yield evaluation, result
