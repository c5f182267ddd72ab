"""Fitting a run's method on a whole corpus, and testing the model on another corpus of the study."""

import pandas as pd

from cookietheft import paths
from cookietheft.corpora.validation.duplicates import compute_overlap_mask
from cookietheft.errors import UserError
from cookietheft.params import ASRSpec, ExternalSpec, TranslatorSpec
from cookietheft.prediction.external import run_external_test
from cookietheft.prediction.model import Detector, describe_target, is_same_target
from cookietheft.records import RunRecord
from cookietheft.study.artifacts import ArtifactStore, PreparedRun


def fit_run(run: PreparedRun, store: ArtifactStore) -> Detector:
    """Return the run's method fitted on all its data, with the corpus's read settings in the model card."""
    corpus_record = store.read_corpus_record(run.spec.texts or run.spec.corpus)
    translator = (
        TranslatorSpec(**store.study.locations.resolve_entry(corpus_record.translator.model_dump()))
        if corpus_record.translator
        else None
    )
    detector = Detector.fit(
        run.method,
        run.data,
        corpus_record.task,
        corpus_record.read_options,
        translator,
        corpus_record.translated_from,
        paths.CUSTOM_METHODS,
        store.study.root,
    )
    detector.card.case_labels, detector.card.control_labels = corpus_record.cases, corpus_record.controls
    detector.card.recogniser_name = corpus_record.recogniser_name
    if corpus_record.recogniser:
        detector.card.recogniser = ASRSpec(**store.study.locations.resolve_entry(corpus_record.recogniser.model_dump()))
        detector.card.aligned = corpus_record.aligned
        if not corpus_record.aligned:
            # `participant` named a speaker in the turn files, which only the ASR spec needs.
            detector.card.participant = None
    return detector


def evaluate_external_corpus(
    run: PreparedRun, spec: ExternalSpec, store: ArtifactStore
) -> tuple[pd.DataFrame | None, RunRecord]:
    """Return the model's scores on `spec.corpus`, and their record.

    Participants in the training data are excluded. If too few remain, the scores are None.
    """
    corpus = spec.corpus
    target, external_target = run.data.target, store.read_corpus_record(corpus).target
    if not is_same_target(target, external_target):
        raise UserError(
            f"the model of {run.spec.corpus} predicts {describe_target(target)}, but {corpus} was read for "
            f"{describe_target(external_target)}; give both corpora the same --classes or --target"
        )
    detector, table = fit_run(run, store), store.read_table(corpus)
    if (language := table["language"].iloc[0]) != detector.card.language:
        if not spec.across_languages:
            raise UserError(
                f"the model of {run.spec.corpus} reads {detector.card.language}, but {corpus} is in {language}"
            )
        detector = detector.adapt_to_language(language)
    if table["timed"].any() and not detector.card.times:
        raise UserError(f"{corpus} has timestamps, but {run.spec.corpus} has none; set corpora.{corpus}.times to false")
    overlap_mask = compute_overlap_mask(store.read_table(run.spec.corpus), table)
    if run.data.source:
        overlap_mask |= compute_overlap_mask(run.data.source.table, table)
    # Naming the test corpus in a study is explicit enough to imply `validate --mix`.
    test = run_external_test(
        detector,
        table,
        store.read_corpus_record(corpus).tasks,
        allow_mismatch=True,
        overlap=overlap_mask,
        study_root=store.study.root,
    )
    record = RunRecord(
        settings=run.record.settings,
        sensitivity=run.record.sensitivity,
        overlap=table["speaker"][overlap_mask].nunique(),
        unscored=test.unscored_rows["speaker"].nunique(),
        probabilities=run.record.probabilities,
        transcripts=store.compute_table_hash(corpus),
    )
    return test.scores, record
