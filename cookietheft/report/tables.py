"""The report's tables, whose cells hold numbers until they are displayed."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cookietheft.evaluation.calibration import (
    compute_predictive_values,
    estimate_calibration_intercept,
    estimate_calibration_slope,
)
from cookietheft.evaluation.cohort import NOT_AVAILABLE, WITHHELD
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.intervals import Bootstrap
from cookietheft.evaluation.metrics import get_metric_spec, get_recall_metric_name
from cookietheft.evaluation.results import Evaluation, MethodResult, rank_pair
from cookietheft.evaluation.subgroups import Subgroup, choose_cut_points, split_subgroups
from cookietheft.records import COMBINED_MODEL_KINDS, get_choice_frequencies
from cookietheft.report import cohort_tables
from cookietheft.report.drivers import build_view_weights_table, build_words_table
from cookietheft.report.formatting import DecimalCell, EstimateCell, LabelCell, format_grid, format_setting
from cookietheft.report.longitudinal.tables import build_change_tables
from cookietheft.report.measures import build_group_differences_table
from cookietheft.report.names import (
    build_method_cell,
    format_base_name,
    format_variable_names,
    get_base_name,
)
from cookietheft.report.references import PUBLISHED_ACCURACIES
from cookietheft.targets import BinaryTarget, RegressionTarget
from cookietheft.weights import compute_weighted_mean

_METRIC_ORDER: dict[type, tuple[str, ...]] = {
    BinaryTarget: ("balanced_accuracy", "auc", "recall", "specificity", "accuracy", "precision", "f1")
}
_BINARY_RECALL_METRICS = {"cases": "recall", "controls": "specificity"}


def build_tables(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """Return the tables by name. A table that does not apply is empty."""
    tables = {
        "cohort": cohort_tables.build_cohort_table(evaluation),
        "flow": cohort_tables.build_participant_flow_table(evaluation),
        "exclusions": cohort_tables.build_exclusions_table(evaluation),
        "balance": cohort_tables.build_balance_table(evaluation),
        "measures": build_group_differences_table(evaluation),
        "words": build_words_table(evaluation),
    }
    if evaluation.results:
        builders = {  # the keys are also file names under metrics/tables
            "results": build_results_table,
            "adjusted": build_adjusted_table,
            "views": build_view_weights_table,
            "sites": build_sites_table,
            "tasks": build_tasks_table,
            "differences": build_method_differences_table,
            "variants": build_variants_table,
            "tuning": build_tuning_table,
            "calibration": build_calibration_table,
            "predictive": build_predictive_values_table,
            "subgroups": build_subgroups_table,
            "published": build_published_results_table,
            "settings": build_settings_table,
        }
        tables |= {name: build(evaluation) for name, build in builders.items()} | build_change_tables(evaluation)
    return tables


def build_results_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's metrics, with confidence intervals."""
    primary_metrics, rows = evaluation.target.primary_metrics, []
    for result in evaluation.distinct_results:
        metrics = dict.fromkeys([*_METRIC_ORDER.get(type(evaluation.target), primary_metrics), *result.metric_values])
        row: dict[str, object] = {"method": build_method_cell(result)}
        row |= {
            get_metric_spec(metric).title: _build_metric_cell(result, metric) for metric in metrics if metric != "brier"
        }
        repeat_values, training_log = result.metric_values[primary_metrics[0]], result.record.training
        row["SD over repeats"] = DecimalCell(repeat_values.std(ddof=1)) if len(repeat_values) > 1 else NOT_AVAILABLE
        if "retrieval" in training_log:
            row["held-out retrieval"] = f"{training_log['retrieval']:.0%} of {training_log['retrieval_among']:.0f}"
        rows.append(row)
    return pd.DataFrame(rows, dtype=object).fillna(NOT_AVAILABLE)


def _build_metric_cell(result: MethodResult, metric: str) -> EstimateCell:
    """Return a metric's cell. Precision is undefined with no positive prediction, and a constant has no interval."""
    estimate = result.estimate_metric(metric)
    if metric == "precision" and not result.scores.predicted.any():
        return EstimateCell(np.nan)
    return EstimateCell(*estimate[: 1 if metric == "precision" or estimate.low == estimate.high else 3])


def build_adjusted_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the main method's adjusted AUC, and the change from adding its score to a model of the covariates."""
    rows = []

    def add_row(title: str, result: MethodResult, estimate: Estimate) -> None:
        person_count = len(set(evaluation.get_person_ids(result))) if result.can_report_counts else WITHHELD
        rows.append((title, person_count, EstimateCell(*estimate)))

    if adjusted := evaluation.compute_adjusted_auc(evaluation.main_result):
        names = format_variable_names(evaluation.adjusted_variables)
        add_row("AUC, unadjusted", adjusted.subset, adjusted.subset.estimate_metric("auc"))
        add_row(f"AUC, adjusted for {names}", adjusted.subset, adjusted.estimate)
    for kind in COMBINED_MODEL_KINDS.values():
        if (pair := evaluation.find_added_value_pair(kind)) and (variables := evaluation.get_variable_names(kind)):
            if adjusted and pair[1].estimate_metric("auc").value < pair[1].chance_levels["auc"]:
                continue  # the change would mostly reflect the bias of cross-validation
            for metric in evaluation.target.primary_metrics:
                names = format_variable_names(variables)
                title = f"Change in {get_metric_spec(metric).title} from adding language to a model of {names}"
                add_row(title, pair[0], pair[0].compute_paired_difference(pair[1], metric))
    return pd.DataFrame(rows, columns=["analysis", "participants", "estimate"], dtype=object)


def build_sites_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each site's metrics, from the model trained on the other sites. A fully suppressed site has no row."""
    rows = []
    for result in evaluation.non_baseline_results:
        for site, site_result in evaluation.compute_site_results(result):
            if any(site.person_counts.values()) and get_base_name(result) not in COMBINED_MODEL_KINDS:
                metric_cells = {
                    get_metric_spec(metric).title: _build_metric_cell(site_result, metric)
                    if site_result
                    else NOT_AVAILABLE
                    for metric in evaluation.target.primary_metrics
                }
                row = {"method": build_method_cell(result, is_marked=False), "site": site.name} | metric_cells
                rows.append(
                    row | _build_subgroup_cells(result, site, evaluation.resample_subgroup(result, site.member_mask))
                )
    return pd.DataFrame(rows, dtype=object)


def build_tasks_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the metrics of each task alone, and of the combined tasks on the visits that have that task."""
    rows = []
    for result in evaluation.non_baseline_results:
        for name, task_result in evaluation.get_reportable_task_results(result).items():
            combined = evaluation.subset_result(result, task_result.scores.rows)
            row: dict[str, object] = {"method": build_method_cell(result, is_marked=False), "task": name}
            for metric in evaluation.target.primary_metrics:
                title = get_metric_spec(metric).title
                row[f"{title}, alone"] = _build_metric_cell(task_result, metric)
                row[f"{title}, combined"] = _build_metric_cell(combined, metric)
                row[f"{title}, combined minus alone"] = EstimateCell(
                    *combined.compute_paired_difference(task_result, metric)
                )
            rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def build_method_differences_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the paired difference for each pair of methods, with the main method first and baselines last."""
    ordered = sorted(
        _get_comparable_results(evaluation),
        key=lambda result: (result is not evaluation.main_result, result.record.shortcut),
    )
    rows = []
    for first, second in combinations(ordered, 2):
        if first.is_paired_with(second) and not first.record.shortcut:
            rows.append(_build_difference_row(first, second))
    return pd.DataFrame(rows, dtype=object)


def build_variants_table(evaluation: Evaluation) -> pd.DataFrame:
    """Compare each run with the run whose name it extends, such as `bert_logistic_layer6` with `bert_logistic`."""
    rows = []
    for result in _get_comparable_results(evaluation):
        if parents := [other for other in evaluation.results if _is_variant_of(result, other)]:
            nearest = max(parents, key=lambda parent: len(parent.method))
            rows.append(_build_difference_row(result, nearest))
    return pd.DataFrame(rows, dtype=object)


def build_tuning_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the percentage of training sets in which each tuned method chose each of its candidates."""
    rows = [
        (build_method_cell(result, is_marked=False), candidate, DecimalCell(100 * frequency, decimals=0))
        for result in evaluation.non_baseline_results
        for candidate, frequency in get_choice_frequencies(result.record.training).items()
        if "@" not in result.method
    ]
    return pd.DataFrame(rows, columns=["method", "candidate", "training sets that chose it (%)"], dtype=object)


def _get_comparable_results(evaluation: Evaluation) -> list[MethodResult]:
    return [result for result in evaluation.distinct_results if get_base_name(result) not in COMBINED_MODEL_KINDS]


def _is_variant_of(result: MethodResult, other: MethodResult) -> bool:
    name, _, setting = result.method.partition("@")
    other_name, _, other_setting = other.method.partition("@")
    return name.startswith(f"{other_name}_") and setting == other_setting and result.is_paired_with(other)


def _build_difference_row(first: MethodResult, second: MethodResult) -> dict[str, object]:
    row: dict[str, object] = {"method": build_method_cell(first, is_marked=False), "minus": build_method_cell(second)}
    for metric in first.scores.target.primary_metrics:
        difference, title = first.compute_paired_difference(second, metric), get_metric_spec(metric).title
        row[title] = EstimateCell(*difference)
        if rank := rank_pair(first, second, metric):
            better = first if rank > 0 else second
            row[f"by {title}"] = LabelCell(f"{better.method} is better", f"favours {format_base_name(better)}")
        else:
            text = "not significant" if difference.low <= 0 <= difference.high else "inconclusive"
            row[f"by {title}"] = LabelCell("the data cannot rank them", text)
    return row


def build_calibration_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the Brier score, calibration intercept and calibration slope of each method that outputs probabilities."""
    rows = []
    for result in evaluation.probabilistic_results:
        person_ids, cross_validated = evaluation.get_person_ids(result), result.bootstrap.cross_validated
        for name, scores in result.scores.split_one_vs_rest().items():
            row: dict[str, object] = {"method": build_method_cell(result)} | ({"class": name} if name else {})
            class_result = evaluation.select_class_result(result, scores) if name else result
            row["Brier score"] = EstimateCell(*class_result.estimate_metric("brier"))
            row["calibration intercept"] = EstimateCell(
                *estimate_calibration_intercept(scores, person_ids, cross_validated)
            )
            row["calibration slope"] = EstimateCell(*estimate_calibration_slope(scores, person_ids, cross_validated))
            rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def build_predictive_values_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's positive and negative predictive values at the configured prevalence."""
    rows = []
    for result in _get_binary_results(evaluation):
        values, draws = (
            compute_predictive_values(
                metrics["recall"].mean(-1), metrics["specificity"].mean(-1), evaluation.settings.prevalence
            )
            for metrics in (result.metric_values, result.bootstrap_values)
        )
        if np.ptp(result.scores.score):
            cells = (EstimateCell(*Estimate.from_draws(float(value), sample)) for value, sample in zip(values, draws))
            rows.append((build_method_cell(result), *cells))
    return pd.DataFrame(rows, columns=["method", "positive predictive value", "negative predictive value"])


def build_published_results_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the observed and the published accuracy of each method that has a published one."""
    rows = [
        (
            build_method_cell(result, is_marked=False),
            f"{result.metric_values['accuracy'].mean():.1%}",
            *PUBLISHED_ACCURACIES[name],
        )
        for result in _get_binary_results(evaluation)
        if (name := get_base_name(result)) in PUBLISHED_ACCURACIES
    ]
    return pd.DataFrame(rows, columns=["method", "accuracy here", "published", "source"])


def _get_binary_results(evaluation: Evaluation) -> list[MethodResult]:
    return evaluation.distinct_results if isinstance(evaluation.target, BinaryTarget) else []


def build_subgroups_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's results by subgroup. A fully suppressed subgroup has no row."""
    cuts = choose_cut_points(evaluation.table, evaluation.target)
    rows: list[dict[str, Any]] = []
    results_by_rows = defaultdict(list)
    for result in evaluation.non_baseline_results:
        results_by_rows[result.split, result.scores.rows.tobytes()].append(result)
    for results in results_by_rows.values():
        tested_rows = results[0].scores.rows
        tested, untested = evaluation.table.iloc[tested_rows], evaluation.get_untested_rows(tested_rows)
        for group in split_subgroups(tested, untested, cuts, evaluation.target):
            if any(group.person_counts.values()):
                bootstrap = evaluation.resample_subgroup(results[0], group.member_mask)
                for result in results:
                    row = {"method": build_method_cell(result, is_marked=False), "group": group.name}
                    rows.append(row | _build_subgroup_cells(result, group, bootstrap))
    order = [result.method for result in evaluation.results]
    return pd.DataFrame(sorted(rows, key=lambda row: order.index(row["method"].identifier)), dtype=object)


def _build_subgroup_cells(result: MethodResult, group: Subgroup, bootstrap: Bootstrap) -> dict[str, object]:
    """Return a subgroup's size and recall in each class or, for a continuous outcome, its size and errors."""
    scores, row = result.scores, dict[str, object]()
    weights = np.zeros((1, len(scores.rows)))
    weights[:, group.member_mask] = scores.select_rows(scores.rows[group.member_mask]).unit_weights
    if isinstance(scores.target, RegressionTarget):
        [row["people"]], errors = group.person_counts.values(), scores.score - scores.labels
        for title, values in (("MAE", np.abs(errors)), ("predicted minus actual", errors)):
            value, draws = (compute_weighted_mean(values, sample).mean(1) for sample in (weights, bootstrap.weights))
            row[title] = EstimateCell(*Estimate.from_draws(value.item(), draws))
        return row
    for name, person_count in group.person_counts.items():
        label = scores.target.group_names.index(name)
        metric = (
            _BINARY_RECALL_METRICS[name] if isinstance(scores.target, BinaryTarget) else get_recall_metric_name(name)
        )
        row[name] = row[title := get_metric_spec(metric).title] = NOT_AVAILABLE
        if person_count:
            recall = compute_weighted_mean(scores.predicted == label, weights * (scores.labels == label)).mean()
            row[name] = person_count
            row[title] = EstimateCell(*Estimate.from_draws(recall, bootstrap.resample_recall(scores, label)))
    return row


def build_settings_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the parameters of each method that has any."""
    rows = [
        (build_method_cell(result, is_marked=False), _format_settings(result))
        for result in evaluation.non_baseline_results
        if "@" not in result.method
    ]
    return pd.DataFrame([row for row in rows if row[1]], columns=["method", "settings"])


def _format_settings(result: MethodResult) -> str:
    run = result.record.run
    settings = [f"source corpus {run.source}"] if run and run.source else []
    parameters = result.record.omit_grid(result.record.parameters)
    settings += [f"{key} = {format_setting(key, value)}" for key, value in parameters.items() if value != []]
    settings += [f"tuned: {format_grid(result.record.grid)}"] if result.record.grid else []
    return ", ".join(settings)
