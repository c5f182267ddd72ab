"""The generated methods section for a paper. Each sentence is derived from the record of a stage that ran.

Facts that only the authors know are placeholders in square brackets.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import ceil

from langcodes import Language

from cookietheft.corpora.record import ExclusionReason, format_filter_reason
from cookietheft.evaluation.cohort import format_small_count, get_min_group_size, is_small_group, split_by_class
from cookietheft.evaluation.folds import get_person_sites
from cookietheft.evaluation.intervals import REGRESSION_SAMPLE_PROPORTION
from cookietheft.evaluation.metrics import get_metric_spec
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.evaluation.words import PERMUTATION_COUNT
from cookietheft.methods.ensemble.views import VIEWS
from cookietheft.methods.fitting import INNER_FOLD_COUNT
from cookietheft.methods.registry import MODELS
from cookietheft.params import CVConfig, EncoderSpec
from cookietheft.records import COMBINED_MODEL_KINDS, CONFOUNDS, MAX_MATCHED_DIFFERENCE, get_choice_frequencies
from cookietheft.report import references
from cookietheft.report.formatting import format_grid, format_setting, strip_local_path
from cookietheft.report.longitudinal.text import describe_change_methods
from cookietheft.report.names import (
    format_base_name,
    format_variable_name,
    format_variable_names,
    format_view_title,
    get_base_name,
)
from cookietheft.report.numbers import format_list, format_number
from cookietheft.report.text import format_cohort_size
from cookietheft.settings import split_names
from cookietheft.targets import BinaryTarget, MulticlassTarget, RegressionTarget

_METRIC_SENTENCES = {
    BinaryTarget: "The primary metrics were balanced accuracy and the area under the ROC curve (AUC).",
    MulticlassTarget: (
        "The primary metrics were balanced accuracy and the area under the ROC curve (AUC), "
        "which, like F1, was macro-averaged over the classes (one versus rest)."
    ),
    RegressionTarget: "The primary metrics were the root mean squared error (RMSE) and Spearman's rank correlation.",
}
_SPLIT_SENTENCES = {
    "official": "Models were fitted on the corpus's official training set and tested on its official test set.",
    "external": "For external validation, a model that had been fitted on another corpus was applied unchanged.",
}
_BASELINE_DESCRIPTIONS = {
    "majority": "the larger class (the least impaired, if tied)",
    "mean": "the mean outcome",
    "length": "the number of words",
    "demographics": "demographic variables",
    "interviewer": "the interviewer's words",
    "recording": "the recording's format, loudness and noise",
    "covariates": "the covariates",
    "confounds": "the potential confounders",
}
_EXCLUSION_DESCRIPTIONS: dict[str, str] = {
    ExclusionReason.BY_NAME: "that were excluded individually",
    ExclusionReason.NO_TRANSCRIPT: "that were missing, although there was a recording",
    ExclusionReason.OTHER_LANGUAGE: "that were in another language",
    ExclusionReason.OTHER_TASK: "that were from another task",
    ExclusionReason.OTHER_DIAGNOSIS: "that had another diagnosis",
    ExclusionReason.NOT_IN_TABLE: "that were not in the table of labels",
    ExclusionReason.UNLABELLED_IN_RELEASE: "with no label in the release",
    ExclusionReason.EMPTY_LABEL: "with no value in the label column",
    ExclusionReason.EXACT_COPY: "that were copies of another transcript",
    ExclusionReason.NOT_MATCHED: "that were not selected by matching",
    ExclusionReason.EMPTY_TARGET: "with no value of the target",
}
_SPEECH_DESCRIPTIONS = {
    "participant": "only the participant's speech",
    "dialogue": "the whole dialogue, including the interviewer's words",
    "interviewer": "only the interviewer's words",
}
_MAX_LISTED_LABELS = 6
_MAX_EXTRAPOLATED_VALUE = 0.98


def build_methods_paragraphs(
    evaluation: Evaluation, cv: CVConfig, versions: Mapping[str, str], outputs: Collection[str] = ()
) -> dict[str, str]:
    """Return the paragraphs by heading, or none if there are no results.

    `outputs` names the tables and figures that the report contains, so that no other analysis is described.
    """
    if not evaluation.results:
        return {}
    sections = {
        "Participants and data": _describe_data(evaluation),
        "Models": _describe_models(evaluation),
        "Validation": _describe_validation(evaluation, cv),
        "Statistical analysis": _describe_statistics(evaluation, outputs),
        "Confounding": _describe_confounding(evaluation),
        "Change over visits": describe_change_methods(evaluation, "measure_trajectories" in outputs),
        "Exploratory analyses": _describe_exploration(evaluation, outputs),
        "Sample size": _describe_sample_size(evaluation),
        "Reporting and software": _describe_software(evaluation, versions),
    }
    return {heading: text for heading, sentences in sections.items() if (text := " ".join(sentences))}


def _describe_data(evaluation: Evaluation) -> Iterator[str]:
    record, table, target = evaluation.corpus_record, evaluation.transcripts, evaluation.target
    sizes = [rows["speaker"].nunique() for rows in split_by_class(table, target).values()]
    yield "[State the study design, setting, recruitment dates, eligibility criteria, ethics approval and consent.]"
    kind = "synthetic transcripts" if evaluation.synthetic else "transcripts"
    count = "" if any(map(is_small_group, sizes)) else f"{len(table):,} "
    speech = f"{count}{kind} of speech in {_get_language_name(table['language'].iloc[0])}"
    yield f"We analysed {speech}, from {format_cohort_size(table, evaluation)}."
    if record.tasks:
        yield f"The task{'s were' if record.has_several_tasks else ' was'} {format_list(record.tasks)}."
    elif record.task == "all":
        yield "All tasks were treated as one."
    if isinstance(target, RegressionTarget):
        yield f"The outcome was {format_variable_name(target.name)}."
    elif isinstance(target, MulticlassTarget):
        yield f"The classes were, from least to most impaired, {format_list(target.names)}."
    elif record.labels and all(0 < len(labels) <= _MAX_LISTED_LABELS for labels in record.labels.values()):
        cases, controls = (" or ".join(record.labels[group]) for group in ("cases", "controls"))
        yield f"Cases were those labelled {cases}, and controls those labelled {controls}."
    yield "[State how and by whom the outcome was assessed, and whether the assessors were blind to the speech data.]"
    if record.match:
        yield (
            f"We selected equal numbers of cases and controls by cardinality matching {references.ZUBIZARRETA} on "
            f"{format_variable_names(record.match)}, among participants with complete values, allowing a standardised "
            f"mean difference of at most {MAX_MATCHED_DIFFERENCE} for each variable, and a "
            "difference of at most 0.25 in its mean squared z-score."
        )
    if record.left_out:
        yield f"We excluded {format_list(_describe_exclusions(evaluation))}."
    yield "[Describe the speech task, and how the speech was recorded and transcribed.]"
    yield from _describe_transcription(evaluation)


def _get_language_name(code: str) -> str:
    return "an unspecified language" if code == "und" else Language.get(code).display_name()


def _describe_exclusions(evaluation: Evaluation) -> Iterator[str]:
    record = evaluation.corpus_record
    descriptions = _EXCLUSION_DESCRIPTIONS | {
        format_filter_reason(condition): f"that did not meet the condition {condition}" for condition in record.where
    }
    for reason, count in record.left_out.items():
        is_reportable = record.left_out_people.get(reason, 0) >= get_min_group_size()
        quantity = f"{count:,} transcripts" if is_reportable else f"transcripts of {format_small_count()} participants"
        yield f"{quantity} {descriptions.get(reason, f'({reason})')}"


def _describe_transcription(evaluation: Evaluation) -> Iterator[str]:
    record, table = evaluation.corpus_record, evaluation.transcripts
    if "recognised" in table and table["recognised"].any():
        subject = "The transcripts" if table["recognised"].all() else "Some of the transcripts"
        name = record.recogniser.recogniser if record.recogniser else record.recogniser_name
        model = f" with the Whisper model {strip_local_path(name)} {references.RADFORD}" if name else ""
        yield f"{subject} came from automatic speech recognition{model}."
    if record.aligned and record.recogniser:
        model = strip_local_path(record.recogniser.recogniser)
        yield f"The manual transcripts were force-aligned to their recordings with {model} {references.RADFORD}."
    if "timed" in table and table["timed"].any():
        yield "Pauses and timing measures were derived from the transcripts' timestamps."


def _get_method_results(evaluation: Evaluation) -> list[MethodResult]:
    """Return the main result and the other methods' results, without the baselines and the added-value models."""
    others = [result for result in evaluation.non_baseline_results if get_base_name(result) not in COMBINED_MODEL_KINDS]
    return [evaluation.main_result, *(result for result in others if result is not evaluation.main_result)]


def _group_method_names[Key](pairs: Iterable[tuple[Key, MethodResult]]) -> dict[Key, str]:
    """Return the names of the methods that have each key, formatted as a list in prose."""
    names: dict[Key, dict[str, None]] = defaultdict(dict)
    for key, result in pairs:
        names[key][format_base_name(result)] = None
    return {key: format_list(members) for key, members in names.items()}


def _describe_models(evaluation: Evaluation) -> Iterator[str]:
    results = _get_method_results(evaluation)
    first, *others = dict.fromkeys(map(describe_method, results))
    yield f"The main method was {first}."
    if others:
        yield f"We compared it with {'; with '.join(others)}."
    speech = _group_method_names(
        (kind, result) for result in results if (kind := result.record.parameters.get("speech"))
    )
    if evaluation.table["interviewer"].str.len().any():
        yield from (f"The input to {names} was {_SPEECH_DESCRIPTIONS[kind]}." for kind, names in speech.items())
    else:
        yield "The transcripts contained no speech marked as the interviewer's."
    encoders = _group_method_names((result.record.encoder, result) for result in results if result.record.encoder)
    yield from (f"For {names}, we used {describe_encoder(encoder)}." for encoder, names in encoders.items())
    if encoders:
        yield "A transcript longer than the encoder's input limit was divided into windows."
    sources = _group_method_names(
        (_describe_source_corpus(result), result) for result in results if result.record.source_transcripts
    )
    yield from (f"Every training set of {names} also included {source}." for source, names in sources.items())
    if evaluation.corpus_record.has_several_tasks:
        aggregation = "averaged"
        if isinstance(evaluation.target, BinaryTarget):
            aggregation = "calibrated on held-out scores within the training data, and combined"
        yield f"Each task was scored separately, and a participant's task scores at one visit were {aggregation}."
        if families := "; ".join(map(format_list, evaluation.corpus_record.same_content)):
            yield (
                "Tasks whose transcripts could not be distinguished by their words within a training set shared "
                f"their training data. In the full sample, this applied to {families}."
            )
    yield from _describe_tuning(results)
    yield from _describe_settings(results)
    yield from _describe_threshold(evaluation)
    baselines = [result for result in evaluation.distinct_results if result.record.shortcut]
    if descriptions := dict.fromkeys(map(describe_method, baselines)):
        yield (
            "The baselines, which did not use the content of the participant's speech, were based on: "
            f"{'; '.join(descriptions)}."
        )


def _describe_tuning(results: Iterable[MethodResult]) -> Iterator[str]:
    for result in results:
        if result.record.grid and "@" not in result.method:
            candidate, frequency = max(get_choice_frequencies(result.record.training).items(), key=lambda item: item[1])
            yield (
                f"For {format_base_name(result)}, we selected {format_grid(result.record.grid)} by nested "
                f"cross-validation {references.VARMA}: within each training set, the candidate with the best mean "
                f"{get_metric_spec(result.scores.target.primary_metrics[0]).title} over {INNER_FOLD_COUNT} inner "
                f"folds, grouped by participant, was refitted on the whole set. A tie went to the candidate listed "
                f"first. The most frequent choice was {candidate} ({frequency:.0%} of training sets)."
            )


def _describe_settings(results: Sequence[MethodResult]) -> Iterator[str]:
    changes = {
        format_base_name(result): ", ".join(f"{key} = {format_setting(key, value)}" for key, value in changed.items())
        for result in results
        if (changed := result.record.omit_grid(result.record.changed_parameters))
    }
    exceptions = "; ".join(f"{name} ({settings})" for name, settings in changes.items())
    subject = "The other hyperparameters" if any(result.record.grid for result in results) else "Hyperparameters"
    yield f"{subject} had the software's default values{f', except for {exceptions}' * bool(changes)}."
    yield "[State whether any other methods or settings were evaluated on these data, and how these were chosen.]"


def _describe_source_corpus(result: MethodResult) -> str:
    record = result.record
    name = f" ({record.run.source})" if record.run else ""
    language = _get_language_name(record.source_language or "und")
    return f"the {record.source_transcripts:,} transcripts of a corpus in {language}{name}"


def _describe_threshold(evaluation: Evaluation) -> Iterator[str]:
    record = evaluation.main_result.record
    if record.sensitivity:
        yield (
            f"Each method's threshold was set for a sensitivity of {record.sensitivity:g}, from scores that were held "
            "out within the training data."
        )
    elif isinstance(evaluation.target, BinaryTarget):
        if record.model == "ensemble" or evaluation.corpus_record.has_several_tasks:
            rule = "its predicted probability exceeded the prevalence in the training set"
        elif record.model in MODELS:
            rule = "its score exceeded 0.5"
        else:
            rule = "its score exceeded that method's threshold"
        yield f"The main method classified a {evaluation.unit.removesuffix('s')} as a case if {rule}."


def _describe_validation(evaluation: Evaluation, cv: CVConfig) -> Iterator[str]:
    splits = dict.fromkeys(result.split for result in evaluation.results)
    if k_fold_results := [result for result in evaluation.results if result.split in ("speaker", "transcript")]:
        max_repeats = max(len(result.scores.score) for result in k_fold_results)
        yield (
            f"We ran stratified {cv.folds}-fold cross-validation {_format_repeat_count(max_repeats)}, "
            "with the same folds for all methods."
        )
        methods = [result for result in _get_method_results(evaluation) if result.split in ("speaker", "transcript")]
        for repeats, names in _group_method_names((len(result.scores.score), result) for result in methods).items():
            if repeats < max_repeats:
                yield f"For {names}, we used only the first {'repeat' if repeats == 1 else f'{repeats} repeats'}."
        if "speaker" in splits:
            yield "All transcripts of a participant were assigned to the same fold."
        if "transcript" in splits:
            subject = "In a second analysis, folds" if "speaker" in splits else "Folds"
            yield (
                f"{subject} were split by transcript, "
                "so one participant could be in both the training and the test set."
            )
        averaged = " of each repeat, and averaged over repeats" if max_repeats > 1 else ""
        yield f"Each metric was computed on the pooled out-of-fold scores{averaged}."
    if "site" in splits:
        site_count = get_person_sites(evaluation.table).nunique()
        yield f"We held out each of {site_count} sites in turn, and report site-specific and pooled results."
    yield from (sentence for split, sentence in _SPLIT_SENTENCES.items() if split in splits)
    if test := evaluation.permutation:
        yield (
            f"For a permutation test {references.OJALA}, we permuted the labels among participants "
            f"{len(test.shuffled):,} times and repeated the whole evaluation of the main method."
        )


def _format_repeat_count(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _describe_statistics(evaluation: Evaluation, outputs: Collection[str]) -> Iterator[str]:
    has_classes = not isinstance(evaluation.target, RegressionTarget)
    yield _METRIC_SENTENCES[type(evaluation.target)]
    if len(evaluation.table) > evaluation.table["group"].nunique():
        yield f"{evaluation.unit.capitalize()} were weighted so that each participant had the same total weight."
    yield (
        f"We derived 95% percentile confidence intervals from {evaluation.settings.draws:,} bootstrap resamples of "
        f"participants{', stratified by class' * has_classes} {references.EFRON}, without refitting the models."
    )
    if any(result.bootstrap.cross_validated for result in evaluation.results):
        yield (
            f"Cross-validated scores are correlated because the training sets overlap {references.BENGIO}. As an "
            f"approximate correction, we used an m-out-of-n bootstrap {references.BICKEL} that drew half of the "
            f"participants{' in each class' * has_classes} (rounded up) with replacement, which roughly doubles the "
            "variance."
        )
    elif not has_classes:
        yield (
            f"To maintain coverage in small samples, we used an m-out-of-n bootstrap {references.BICKEL} with "
            f"m = {REGRESSION_SAMPLE_PROPORTION}n and no rescaling."
        )
    if has_classes:
        yield (
            "To maintain coverage near perfect classification, each class was augmented before resampling with one "
            "correctly and one incorrectly classified pseudo-observation (for the AUC, with the median score of its "
            f"own class and of the others), by analogy with adjusted intervals for single {references.AGRESTI_COULL} "
            f"and paired proportions {references.AGRESTI_MIN}."
        )
    yield (
        "A result was considered significantly better than chance if its interval lay entirely on the favourable side "
        "of the chance level, with no adjustment for having two primary metrics."
    )
    if "differences" in outputs:
        yield (
            "Methods were compared by paired differences on the same resamples, without correction for multiple "
            "comparisons."
        )
    if "subgroups" in outputs:
        yield "Intervals for subgroups came from the same procedure, applied within each subgroup."
    if evaluation.probabilistic_results:
        yield (
            f"We assessed calibration by the Brier score and the calibration intercept (with the slope fixed at 1) "
            f"and slope {references.VAN_CALSTER}. The last two had Wald intervals from bias-corrected sandwich "
            f"variances, clustered by participant {references.MANCL}"
            f"{', and these variances were multiplied by 2' * evaluation.main_result.bootstrap.cross_validated}."
        )
    if "decision" in outputs:
        yield f"Net benefit was assessed by decision curve analysis {references.VICKERS}."
    if has_classes:
        yield f"Participant characteristics were compared by standardised differences {references.AUSTIN}."


def _describe_confounding(evaluation: Evaluation) -> Iterator[str]:
    if confounds := evaluation.get_variable_names(CONFOUNDS):
        test = "Kruskal–Wallis" if isinstance(evaluation.target, RegressionTarget) else "chi-squared"
        yield (
            f"We screened the categorical variables for an association with the outcome ({test} tests at the "
            f"participant level, with Bonferroni correction), and found one for {format_variable_names(confounds)}."
        )
    if evaluation.compute_adjusted_auc(evaluation.main_result):
        yield (
            "The primary test of whether language adds information was the covariate-adjusted AUC "
            f"{references.JANES}, estimated on complete cases."
        )
        if covariates := [name for name in evaluation.adjusted_variables if name not in evaluation.strata]:
            yield (
                f"We regressed the main method's score linearly on {format_variable_names(covariates)} "
                "among controls, and computed the AUC of the residuals, refitting the regression in each "
                "bootstrap resample. Any case in a category that had no controls would be omitted."
            )
        if evaluation.strata:
            yield (
                f"The AUC was computed within each level of {format_variable_names(evaluation.strata)} that had both "
                "classes, and averaged with weights proportional to the number of participants."
            )
    kinds = [kind for kind in COMBINED_MODEL_KINDS.values() if evaluation.find_added_value_pair(kind)]
    if variable_sets := list(filter(None, map(evaluation.get_variable_names, kinds))):
        model = "ridge" if isinstance(evaluation.target, RegressionTarget) else "penalised logistic"
        yield (
            f"We {'also ' * isinstance(evaluation.target, BinaryTarget)}compared a {model} regression on "
            f"{', and one on '.join(map(format_variable_names, variable_sets))} with the same model "
            "plus the main method's score, which came from an inner cross-validation of each training set."
        )
        if evaluation.table[list(evaluation.corpus_record.covariates.values())].isna().any(axis=None):
            yield (
                "For these models, missing covariates were imputed from the training set, by the median or the "
                "category proportions, and the comparison was made on complete cases."
            )


def _describe_exploration(evaluation: Evaluation, outputs: Collection[str]) -> Iterator[str]:
    has_classes = not isinstance(evaluation.target, RegressionTarget)
    if "measures" in outputs:
        analysis = "Hedges' g and Welch's t-test" if has_classes else "linear regression with HC2 standard errors"
        yield f"Interpretable speech measures were related to the outcome by {analysis}."
        yield (
            "Lexical richness was the moving-average type-token ratio over 20 words, and lexical frequency the mean "
            "Zipf frequency of the words in the wordfreq lists."
        )
        if tagger := evaluation.corpus_record.tagger:
            yield f"Grammatical measures were computed with spaCy's model {tagger}."
    if "words" in outputs:
        yield (
            f"For each word that at least {get_min_group_size()} participants used, we tested the association between "
            f"its relative frequency and the outcome by a two-sided permutation test of their covariance "
            f"({PERMUTATION_COUNT:,} permutations)."
        )
    if "measures" in outputs or "words" in outputs:
        yield (
            "Each participant contributed one observation, and p-values were adjusted to control the false "
            f"discovery rate {references.BENJAMINI}, separately for each table and column."
        )


def _describe_sample_size(evaluation: Evaluation) -> Iterator[str]:
    result, metric = evaluation.main_result, evaluation.target.primary_metrics[1]
    value, low, high = result.estimate_metric(metric)
    person_count, expected_width = len(set(evaluation.get_person_ids(result))), evaluation.settings.ci_width
    required_count = 10 * ceil(person_count * ((high - low) / expected_width) ** 2 / 10)
    yield "[State how the sample size was determined.]"
    yield (
        f"The 95% confidence interval of the main method's {get_metric_spec(metric).title} had a width of "
        f"{format_number(high - low)}."
    )
    if value > _MAX_EXTRAPOLATED_VALUE:
        yield "The sample size for a narrower interval was not extrapolated, because the estimate is close to 1."
    elif high - low > expected_width:
        yield (
            f"A width of {expected_width:g} would require about {required_count:,} participants, assuming the same "
            "performance and distribution of the outcome, and a width inversely proportional to the square root of "
            "the sample size."
        )


def _describe_software(evaluation: Evaluation, versions: Mapping[str, str]) -> Iterator[str]:
    if not evaluation.corpus_record.time_scale:
        versions = {name: version for name, version in versions.items() if name != "statsmodels"}
    yield f"A TRIPOD+AI checklist {references.COLLINS} accompanies this report."
    if versions:
        yield f"The software was {format_list(f'{name} {version}' for name, version in versions.items())}."


def describe_method(result: MethodResult) -> str:
    """Return a method's name, followed by its description if there is one.

    A variant is marked as one, since it may lack the component that is described.
    """
    name, record = get_base_name(result), result.record
    if record.shortcut:
        return record.column or _BASELINE_DESCRIPTIONS.get(name, name)
    model, title = record.model or name, format_base_name(result)
    if model == "ensemble":
        candidates = record.grid.get("views", [record.parameters.get("views", list(VIEWS))])
        names = dict.fromkeys(view for candidate in candidates for view in split_names(candidate))
        views = format_list(format_view_title(view, result.scores.target) for view in names)
        return (
            f"{title}, a weighted sum of one linear score for each of these feature sets: {views}. Each multivariate "
            "set was fitted by ridge regression. Each score's weight was a non-negative shrinkage estimate of its "
            "association with the outcome in an inner cross-validation of the training set, and the sum was "
            "calibrated on the same inner scores"
        )
    if model not in MODELS or not MODELS[model].description:
        return title
    is_regression = isinstance(result.scores.target, RegressionTarget)
    linear_model = (
        "ridge regression" if is_regression else "L2-penalised logistic regression with balanced class weights"
    )
    description = MODELS[model].description.replace("a penalised linear model of", f"{linear_model} on")
    return f"{title}, {'a variant of ' * (name != model)}{description}"


def describe_encoder(spec: EncoderSpec) -> str:
    """Return a phrase that gives the encoder's name, layer, revision and precision."""
    name = strip_local_path(spec.encoder)
    citation = f" {references.DEVLIN}" if name.removeprefix("google-bert/").startswith("bert-") else ""
    if isinstance(spec.layer, int):
        layer = {-1: "the last layer", -2: "the penultimate layer"}.get(spec.layer, f"layer {spec.layer}")
    else:
        layer = f"layers {format_list(map(str, spec.layer))}"
    revision = f", at revision {spec.revision}" if spec.revision else ""
    return f"the embeddings from {layer} of {name}{citation}{revision}, computed in {spec.precision}"
