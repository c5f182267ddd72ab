"""`cookietheft validate`: testing a saved model on a labelled corpus. The output contains only aggregates."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

import pandas as pd

from cookietheft.corpora import tasks
from cookietheft.corpora.audio import read_and_transcribe
from cookietheft.corpora.classes import normalize_label
from cookietheft.corpora.loader import load_manifest, select_records
from cookietheft.errors import UserError
from cookietheft.evaluation import cohort
from cookietheft.evaluation.calibration import estimate_calibration_intercept, estimate_calibration_slope
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.summary import build_metrics_summary
from cookietheft.params import CorpusSpec, ReportSettings
from cookietheft.prediction import validation_report
from cookietheft.prediction.external import EXTERNAL_SPLIT, run_external_test
from cookietheft.prediction.model import Detector, describe_target, is_same_target
from cookietheft.prediction.model_card import ModelCard
from cookietheft.prediction.recalibration import recalibrate_detector
from cookietheft.records import RunRecord
from cookietheft.runtime.outputs import append_checksum, write_output
from cookietheft.targets import BinaryTarget, MulticlassTarget, RegressionTarget
from cookietheft.transcripts.language import is_same_language, normalize_language_code


@dataclass(frozen=True)
class ValidationResult:
    """The result of testing a fitted model on an external corpus."""

    detector: Detector
    evaluation: Evaluation
    unscored_rows: pd.DataFrame
    """The rows that have no score, each with its `reason`."""
    training_language: str
    """The language of the model's training corpus."""

    def build_summary(self) -> dict[str, Any]:
        """Return a method's entry of summary.json, with counts. `transcripts` includes the unscored transcripts."""
        card, target = self.detector.card, self.evaluation.target
        reasons = validation_report.count_by_class_and_reason(self.unscored_rows, target)
        metadata = {
            "no_score": validation_report.count_unscored(self.unscored_rows, target),
            "no_score_reasons": reasons[reasons["reason"] != ""].to_dict("records"),
            "model": card.model,
            "identifier": self.detector.identifier,
        }
        method_summaries = build_metrics_summary([self.evaluation])[self.evaluation.corpus]
        for result in self.evaluation.probabilistic_results if isinstance(target, BinaryTarget) else ():
            person_ids, is_cross_validated = self.evaluation.get_person_ids(result), result.bootstrap.cross_validated
            for name, estimate in (
                ("intercept", estimate_calibration_intercept),
                ("slope", estimate_calibration_slope),
            ):
                value = estimate(result.scores, person_ids, is_cross_validated).value
                method_summaries[result.method][f"calibration_{name}"] = None if isnan(value) else round(value, 4)
        # The metrics come last, so that a class name cannot overwrite a metric's key.
        return (
            cohort.compute_cohort_counts(self.evaluation.transcripts, target)
            | metadata
            | method_summaries.pop(card.model)
            | method_summaries
        )

    def recalibrate(self, output_directory: Path) -> None:
        """Write a model recalibrated for this corpus to `output_directory`, and add its cross-validated metrics."""
        detector, scores = recalibrate_detector(
            self.detector, self.evaluation.main_result.scores, self.evaluation.table
        )
        record = RunRecord(probabilities=True, sensitivity=detector.card.sensitivity)
        # Recalibration leaves the ranking unchanged, so the result shares the frozen model's bootstrap samples.
        scores = scores.assign(split=EXTERNAL_SPLIT)
        self.evaluation.add_run(validation_report.RECALIBRATED_RESULT_NAME, scores, record, EXTERNAL_SPLIT)
        detector.save(output_directory)

    def format_text(self) -> str:
        """Return the report as text for the terminal."""
        return validation_report.format_validation_text(
            self.detector, self.training_language, self.evaluation, self.unscored_rows
        )

    def write_page(self, path: str | Path) -> None:
        """Write the report to `path` as an HTML page."""
        page = validation_report.render_validation_page(
            self.detector, self.training_language, self.evaluation, self.unscored_rows
        )
        write_output(Path(path), append_checksum(page), "--page", is_private=False)


def run_external_validation(
    detector: Detector,
    spec: CorpusSpec,
    excluded: Collection[str] = (),
    mix: bool = False,
    across_languages: bool = False,
) -> ValidationResult:
    """Read a corpus with the model's training options, and return the model's results on it.

    `excluded` names files or participants to exclude. `mix` allows a mismatch between ASR and manual transcripts.
    """
    card, method = detector.card, detector.method
    if across_languages and not spec.language:
        raise UserError("--across-languages requires --language, the language of the corpus")
    if across_languages and spec.language and not is_same_language(spec.language, card.language):
        detector = detector.adapt_to_language(normalize_language_code(spec.language))
    spec = align_spec(spec, detector.card, excluded)
    corpus = read_and_transcribe(spec, excluded)
    corpus.validate_exclusions_matched()
    header_languages = [transcript_record.header.get("language", "") for transcript_record in corpus.row_records]
    scores, unscored_rows, sample_size_problem = run_external_test(
        detector, corpus.table.assign(stated_language=header_languages), corpus.tasks, mix
    )
    if sample_size_problem:
        raise UserError(_format_sample_size_error(sample_size_problem, unscored_rows))
    is_calibrated = card.recalibration or (card.tasks and isinstance(card.target, BinaryTarget))
    run_record = RunRecord(
        model=card.model,
        settings=method.describe(),
        probabilities=method.needs().probabilities or bool(is_calibrated),
        sensitivity=card.sensitivity,
    )
    evaluation = Evaluation("validation", corpus.table, corpus.build_corpus_record(), ReportSettings(), card.synthetic)
    evaluation.add_run(card.model, scores, run_record, EXTERNAL_SPLIT)
    return ValidationResult(detector, evaluation, unscored_rows, card.language)


def _format_sample_size_error(sample_size_problem: str, unscored_rows: pd.DataFrame) -> str:
    if unscored_rows.empty:
        return f"{sample_size_problem}; add transcripts, or fix the options that specify the labels"
    most_frequent_reason = unscored_rows["reason"].mode()[0]
    return (
        f"too few participants remain for testing, because {len(unscored_rows)} transcripts have no score "
        f"(most frequent reason: {most_frequent_reason}); run `cookietheft predict` to see each file's reason"
    )


def align_spec(spec: CorpusSpec, card: ModelCard, excluded: Collection[str]) -> CorpusSpec:
    """Return `spec` with unset options filled from `card`. Raise `UserError` if an option conflicts with `card`."""
    if spec.language and not is_same_language(spec.language, card.language):
        raise UserError(
            f"the model's language is {card.language}, but --language is {spec.language}; "
            "use another model or, if this one is cross-lingual or multilingual, pass --across-languages"
        )
    if spec.participant and card.participant and normalize_label(spec.participant) != normalize_label(card.participant):
        raise _build_conflict_error("participant", card.participant, spec.participant)
    if spec.sensitivity:
        raise UserError(
            "the model's threshold is fixed; omit --sensitivity, or set it in the study that fits the model"
        )
    if spec.task and card.task and not _is_same_task(spec.task, card.task):
        raise _build_conflict_error("task", card.task, spec.task)

    inherited: dict[str, Any] = {"language": card.language, "participant": spec.participant or card.participant}
    if not (spec.monologue or spec.speakers):
        inherited |= {"monologue": card.monologue, "speakers": card.speakers}
    inherited["times"] = spec.times and card.times
    if spec.audio and not card.times:
        raise UserError("the model was trained without timestamps; omit --audio")
    if spec.uses_audio and not spec.recogniser:
        inherited["recogniser"] = card.recogniser.recogniser if card.recogniser else card.recogniser_name
    spec = spec.model_copy(update=inherited | _get_target_options(spec, card))
    if not is_same_target(spec.prediction_target, card.target):
        raise UserError(
            f"the model predicts {describe_target(card.target)}, "
            f"but the options specify {describe_target(spec.prediction_target)}; "
            "omit --classes, --cases, --controls and --target, or fit a model for that target"
        )
    if card.tasks and not spec.task:
        return spec.model_copy(update={"task": ",".join(_find_present_tasks(spec, list(card.tasks), excluded))})
    # As in `predict`, files without task markers are read in full, and then screened for their topic.
    if card.task and not spec.task and (card.task == "all" or _has_task_markers(spec, excluded)):
        return spec.model_copy(update={"task": card.task})
    return spec


def _build_conflict_error(option: str, model_value: str, option_value: str) -> UserError:
    return UserError(
        f"the model's {option} is {model_value}, but --{option} is {option_value}; "
        f"omit --{option}, or use another model"
    )


def _is_same_task(first: str, second: str) -> bool:
    return bool(tasks.find_matching_gems(first, [second]) or tasks.find_matching_gems(second, [first]))


def _get_target_options(spec: CorpusSpec, card: ModelCard) -> dict[str, Any]:
    """Return the target options to inherit. Binary labels are not inherited, because each site names its own."""
    if isinstance(card.target, RegressionTarget) and not spec.target:
        return {"target": card.target.name}
    if isinstance(card.target, MulticlassTarget) and not (spec.classes or spec.cases or spec.controls):
        return {"classes": list(card.target.names)}
    return {}


def _has_task_markers(spec: CorpusSpec, excluded: Collection[str]) -> bool:
    records = select_records(load_manifest(spec), excluded).included_records
    return any(record.transcript.gems for record in records if record.transcript)


def _find_present_tasks(spec: CorpusSpec, model_tasks: list[str], excluded: Collection[str]) -> list[str]:
    """Return the model's tasks that occur in the corpus, or all of them if none is detected."""
    manifest = select_records(load_manifest(spec.model_copy(update={"task": ",".join(model_tasks)})), excluded)
    present_tasks: set[str] = set()
    for record in manifest.included_records:
        if record.transcript:
            with suppress(UserError):  # the error is reported, with its path, when the corpus is read
                present_tasks |= tasks.map_tasks_to_gems(
                    record.transcript, record.path, record.metadata.get("task"), model_tasks
                ).keys()
    return sorted(present_tasks or model_tasks)
