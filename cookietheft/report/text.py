"""The report's prose: the summary paragraph and the notes."""

import pandas as pd

from cookietheft.evaluation import cohort
from cookietheft.evaluation.cohort import Characteristic, is_small_group, suppress_small_count
from cookietheft.evaluation.imbalance import find_imbalances
from cookietheft.evaluation.metrics import get_metric_spec
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.records import CONFOUNDS, COVARIATES
from cookietheft.report.names import format_base_name, format_method_name, format_variable_name, format_variable_names
from cookietheft.report.numbers import format_estimate, format_list, format_number
from cookietheft.report.terminal import SPLIT_DESCRIPTIONS
from cookietheft.targets import BinaryTarget, RegressionTarget

_SPLIT_INTRODUCTIONS = {
    "speaker": "In cross-validation on {}",
    "transcript": "In cross-validation on {}, where one participant could be in both the training and the test set",
    "site": "In leave-one-site-out cross-validation on {}",
    "official": "On the official test set of {}",
    "external": "In external validation on {}",
}
_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_SITES = 4


def format_cohort_size(rows: pd.DataFrame, evaluation: Evaluation) -> str:
    """Return the number of participants in each class as text, such as "20 cases and 24 controls"."""
    sizes = {
        name: class_rows["speaker"].nunique()
        for name, class_rows in cohort.split_by_class(rows, evaluation.target).items()
    }
    names = list(sizes) if len(sizes) > 1 else ["participants"]
    text = format_list(f"{suppress_small_count(size)} {name}" for name, size in zip(names, sizes.values()))
    person_count = rows["speaker"].nunique()
    if not (surplus := sum(sizes.values()) - person_count):
        return text
    if any(map(is_small_group, [surplus, *sizes.values()])):
        return f"{text} (some of whom changed class, and are counted in each)"
    return f"{person_count} participants, some of whom changed class ({text} at one or more visits)"


def build_summary_sentences(evaluation: Evaluation) -> list[str]:
    """Return sentences on any confounding and better baseline, then on the main result and what language adds."""
    if not evaluation.results:
        return []
    describers = (
        _describe_imbalance,
        _describe_better_baselines,
        _describe_matching,
        _describe_main_result,
        _describe_chance_comparison,
        _describe_permutation_test,
        _describe_sites,
        _describe_threshold,
        _describe_adjusted_auc if isinstance(evaluation.target, BinaryTarget) else _describe_added_value,
    )
    return list(filter(None, (describe(evaluation) for describe in describers)))


def _find_confounders(evaluation: Evaluation) -> dict[str, str]:
    """Return the name of each variable that is associated with the outcome, with its figures if they may be shown."""
    covariate_names = {column: name for name, column in evaluation.corpus_record.covariates.items()}
    confounders = {
        covariate_names.get(characteristic.column, characteristic.column): _format_imbalance(characteristic, effect)
        for characteristic, effect in find_imbalances(
            evaluation.table, evaluation.target, evaluation.corpus_record.covariates
        )
    }
    return confounders | {name: "" for name in evaluation.corpus_record.confounds if name not in confounders}


def _format_imbalance(characteristic: Characteristic, effect: float) -> str:
    if cohort.is_withheld(characteristic):
        return ""
    if len(characteristic.values_by_class) == 1:
        return f" (Spearman's ρ {format_number(effect)})"
    means = ", ".join(
        f"{values.mean():.0%} of {name}" if characteristic.is_proportion else f"{values.mean():.1f} in {name}"
        for name, values in characteristic.values_by_class.items()
        if values.count()
    )
    return f" ({'female:' if characteristic.is_proportion else 'mean'} {means})"


def _describe_imbalance(evaluation: Evaluation) -> str | None:
    if not (confounders := _find_confounders(evaluation)):
        return None
    variables = format_list(format_variable_name(name) + figures for name, figures in confounders.items())
    if isinstance(evaluation.target, RegressionTarget):
        return f"The outcome was associated with {variables}, which may confound the results."
    subject = "Cases and controls" if isinstance(evaluation.target, BinaryTarget) else "The classes"
    return f"{subject} differed in {variables}, which may confound the results."


def _describe_better_baselines(evaluation: Evaluation) -> str:
    """Name each baseline whose point estimate is better than both chance and the main method's."""
    main_result, sentences = evaluation.main_result, []
    for metric in evaluation.target.primary_metrics:
        title, _, _, direction, _ = get_metric_spec(metric)
        main_value = main_result.estimate_metric(metric).value
        threshold = max(direction * main_value, direction * main_result.chance_levels[metric])
        better = [
            f"{format_base_name(result)} ({format_number(value)})"
            for result in evaluation.distinct_results
            if result.record.shortcut
            and result.is_paired_with(main_result)
            and direction * (value := result.estimate_metric(metric).value) > threshold + 1e-9
        ]
        if better:
            sentences.append(
                f"The point estimate of the main method's {title} ({format_number(main_value)}) was no better than "
                f"that of the baseline{'s' * (len(better) > 1)} {format_list(better)}."
            )
    return " ".join(sentences)


def _describe_matching(evaluation: Evaluation) -> str | None:
    if not (names := evaluation.corpus_record.match):
        return None
    return f"Cases and controls were matched on {format_variable_names(names)} only."


def _describe_main_result(evaluation: Evaluation) -> str:
    result, target = evaluation.main_result, evaluation.target
    cohort_size = (
        format_cohort_size(evaluation.table.iloc[result.scores.rows], evaluation)
        if result.can_report_counts
        else "these participants"
    )
    has_several_tasks = evaluation.corpus_record.has_several_tasks
    tasks = f", combining the tasks {format_list(evaluation.corpus_record.tasks)}," if has_several_tasks else ""
    verb = f"predicted {format_variable_name(target.name)} with" if isinstance(target, RegressionTarget) else "had"
    estimates = format_list(
        f"{'an' if metric in ('auc', 'rmse') else 'a'} {get_metric_spec(metric).title} of "
        f"{format_estimate(result.estimate_metric(metric))}"
        for metric in target.primary_metrics
    )
    introduction = _SPLIT_INTRODUCTIONS[result.split].format(cohort_size)
    return f"{introduction}, the main method ({format_base_name(result)}){tasks} {verb} {estimates}."


def _describe_chance_comparison(evaluation: Evaluation) -> str:
    result = evaluation.main_result
    if result.split == "site":
        return "These pooled estimates also reflect differences between sites, so they are not compared with chance."
    claims = []
    for metric in evaluation.target.primary_metrics:
        reference = "predicting the mean" if metric == "rmse" else "chance"
        verb = "was significantly" if result.is_better_than_chance(metric) else "was not shown to be"
        level = format_number(result.chance_levels[metric])
        claims.append(f"{get_metric_spec(metric).title} {verb} better than {reference} ({level})")
    verdicts = set(map(result.is_better_than_chance, evaluation.target.primary_metrics))
    if (is_consistent := len(verdicts) == 1) and isinstance(evaluation.target, BinaryTarget):
        finding = "Both were significantly" if verdicts.pop() else "Neither was shown to be"
        return f"{finding} better than chance ({level})."
    return f"The {claims[0]}, {'and' if is_consistent else 'but'} the {claims[1]}."


def _describe_permutation_test(evaluation: Evaluation) -> str | None:
    test = evaluation.permutation
    if not test or test.method != evaluation.main_result.method:
        return None
    finding = "was significant" if test.p <= _SIGNIFICANCE_LEVEL else "was not significant"
    return (
        f"A permutation test of the {get_metric_spec(test.metric).title}, with {len(test.shuffled):,} permutations, "
        f"{finding} (p = {test.p:.2g})."
    )


def _describe_sites(evaluation: Evaluation) -> str | None:
    """Describe the results within sites too, since pooled metrics compare scores from different sites' models."""
    main_result, (main_metric, ranking_metric) = evaluation.main_result, evaluation.target.primary_metrics
    result = main_result if main_result.split == "site" else evaluation.find_result(f"{main_result.method}@site")
    if not result:
        return None
    sentences = []
    if result is not main_result:
        pooled = format_estimate(result.estimate_metric(main_metric))
        sentences.append(
            f"In leave-one-site-out cross-validation, the {get_metric_spec(main_metric).title} was {pooled}."
        )
    site_values = {
        site.name: site_result.estimate_metric(ranking_metric).value
        for site, site_result in evaluation.compute_site_results(result)
        if site_result
    }
    if site_values:
        estimates = format_list(f"{format_number(value)} at {name}" for name, value in site_values.items())
        if len(site_values) > _MAX_LISTED_SITES:
            estimates = f"from {format_number(min(site_values.values()))} to {format_number(max(site_values.values()))}"
        sentences.append(f"Within the held-out sites, the {get_metric_spec(ranking_metric).title} was {estimates}.")
        if result.estimate_metric(ranking_metric).value < min(site_values.values()):
            sentences.append("The pooled estimates are lower because the scores shift between the sites' models.")
    return " ".join(sentences)


def _describe_threshold(evaluation: Evaluation) -> str | None:
    result = evaluation.main_result
    if not result.record.sensitivity:
        return None
    recall, specificity = (format_estimate(result.estimate_metric(metric)) for metric in ("recall", "specificity"))
    return (
        f"With the threshold set for a sensitivity of {result.record.sensitivity:g}, "
        f"the sensitivity was {recall} and the specificity {specificity}."
    )


def _describe_adjusted_auc(evaluation: Evaluation) -> str:
    if not evaluation.adjusted_variables:
        return (
            "No covariates were available, so the result may be confounded by age, sex, education or differences "
            "in transcription between the groups."
        )
    names = format_variable_names(evaluation.adjusted_variables)
    if not (adjusted := evaluation.compute_adjusted_auc(evaluation.main_result)):
        return (
            f"The AUC could not be adjusted for {names}, because too few cases and controls with complete data "
            f"were comparable.{_format_confounding_warning(evaluation)}"
        )
    is_subset = len(adjusted.subset.scores.rows) < len(evaluation.main_result.scores.rows)
    sample = " in the comparable participants with complete data" * is_subset
    finding = f"Adjusted for {names}, the AUC{sample} was {format_estimate(adjusted.estimate)}"
    variables = "these variables" if len(evaluation.adjusted_variables) > 1 else names
    if adjusted.estimate.low > evaluation.main_result.chance_levels["auc"]:
        return f"{finding}, so language adds information beyond {variables}."
    return (
        f"{finding}, so the data do not show that language adds information beyond {variables}."
        f"{_format_confounding_warning(evaluation)}"
    )


def _format_confounding_warning(evaluation: Evaluation) -> str:
    if not (confounders := _find_confounders(evaluation)):
        return ""
    return f" The unadjusted result may reflect {format_variable_names(confounders)} and not impairment."


def _describe_added_value(evaluation: Evaluation) -> str:
    """Compare the models with and without language, for a target that has no adjusted AUC."""
    metric, sentences, is_explained = evaluation.target.primary_metrics[0], [], False
    for kind in (CONFOUNDS, COVARIATES):
        if not (pair := evaluation.find_added_value_pair(kind)):
            is_explained |= kind == CONFOUNDS and bool(evaluation.corpus_record.confounds)
            continue
        names = format_variable_names(evaluation.get_variable_names(kind) or ["the covariates"])
        with_language, without_language = pair
        is_better = with_language.outperforms(without_language, metric)
        is_explained |= not is_better
        claim = f"Language adds to {names}" if is_better else f"The data do not show that language adds to {names}"
        sentences.append(f"{claim}: {_format_change(with_language, without_language, metric)}.")
    text = " ".join(sentences) or "The added value of language over covariates such as age was not tested."
    return text + _format_confounding_warning(evaluation) * (is_explained or not sentences)


def _format_change(with_language: MethodResult, without_language: MethodResult, metric: str) -> str:
    change = with_language.compute_paired_difference(without_language, metric)
    base_value = without_language.estimate_metric(metric).value
    return (
        f"among complete cases, the {get_metric_spec(metric).title} was {format_number(base_value)} without language "
        f"and {format_number(base_value + change.value)} with it, a change of {format_estimate(change)}"
    )


def build_report_notes(evaluation: Evaluation) -> list[str]:
    """Return the warnings that are displayed below the summary paragraph."""
    notes = [
        f"{name} excludes {suppress_small_count(overlap_count)} participants who are in both corpora."
        for name, overlap_count in evaluation.overlap_counts.items()
    ]
    notes += [
        f"{name} has transcripts of {suppress_small_count(person_count)} participants that were not scored, "
        "because the transcripts are too short or appear to be in another language or from another task."
        for name, person_count in evaluation.unscored_counts.items()
    ]
    notes += [
        f"{format_base_name(result)}: {result.record.collapse_warning}."
        for result in evaluation.results
        if result.record.collapse_warning
    ]
    notes += [
        f"For {suppress_small_count(person_count)} participants, a recording {warning}."
        for warning, person_count in evaluation.corpus_record.doubts.items()
    ]
    if merged_count := evaluation.table["speaker"].nunique() - evaluation.table["group"].nunique():
        notes.append(
            f"Because of near-duplicate transcripts, {suppress_small_count(merged_count)} participants "
            "were assigned to the fold of the speaker whose transcript matches theirs."
        )
    if transcript_split_methods := [
        format_method_name(result) for result in evaluation.results if result.split == "transcript"
    ]:
        notes.append(f"{'; '.join(transcript_split_methods)}: {SPLIT_DESCRIPTIONS['transcript']}.")
    if evaluation.corpus_record.unread:
        names = ", ".join(evaluation.corpus_record.unread).replace("mmse", "MMSE")
        notes.append(
            f"Some values of {names} could not be read, and are treated as missing. "
            "The command cookietheft check lists them."
        )
    return notes
