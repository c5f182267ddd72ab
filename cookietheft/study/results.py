"""Collecting the outputs of a study's stages for its report."""

from pathlib import Path

import pandas as pd

from cookietheft import paths
from cookietheft.evaluation.results import Evaluation
from cookietheft.records import PermutationRecord, read_parquet
from cookietheft.study.artifacts import ArtifactStore


def read_curves(store: ArtifactStore) -> dict[str, list[pd.DataFrame]]:
    """Return the points of each run's `shrinking` and `masking` curves, by curve type."""
    figures, workspace = store.study.params.figures, store.study.workspace
    return {
        kind: [read_parquet(workspace / paths.get_curve_path(kind, run)) for run in runs]
        for kind, runs in figures.items()
    }


def read_results(store: ArtifactStore) -> list[Evaluation]:
    """Return an `Evaluation` for each corpus, with every method's held-out scores."""
    params, workspace = store.study.params, store.study.workspace
    results = {
        name: Evaluation(
            name, store.read_table(name), store.read_corpus_record(name), params.report, synthetic=name in params.demo
        )
        for name in params.corpora
    }

    def add_run_scores(
        corpus: str, method: str, run_directory: Path, split: str = params.cv.split, subject: str = ""
    ) -> None:
        """Add a run's scores.

        `subject` starts the report's sentences about the participants who were excluded from this run.
        """
        record = store.read_run_record(run_directory)
        if record.overlap:
            results[corpus].overlap_counts[subject] = record.overlap
        if record.unscored:
            results[corpus].unscored_counts[subject] = record.unscored
        if (scores := store.read_scores(run_directory)) is not None:
            results[corpus].add_run(method, scores, record, split, store.read_scores(run_directory, "tasks"))

    def add_stage_scores(stage: str, corpus: str) -> None:
        for run_directory in sorted((workspace / paths.get_scores_directory(stage, corpus)).glob("*/")):
            add_run_scores(corpus, run_directory.name, run_directory.relative_to(workspace))

    method_order = list(params.methods)
    for name, run in sorted(params.all_runs.items(), key=lambda item: method_order.index(item[1].method)):
        add_run_scores(run.corpus, run.get_label(name), paths.SCORES / name, subject=f"The source {run.source}")
    for name, test in params.external.items():
        subject = f"As an external test of {test.fitted_on}, this corpus"
        add_run_scores(
            test.corpus,
            f"{test.method}@{test.fitted_on}",
            paths.get_scores_directory("external", name),
            "external",
            subject,
        )
    for corpus in params.shortcuts:
        add_stage_scores("shortcuts", corpus)
    for corpus, fit in params.fit.items():
        results[corpus].main_method = fit.method
        add_stage_scores("covariates", corpus)
    for corpus in params.permutations:
        results[corpus].permutation = PermutationRecord.read(workspace / paths.get_permutations_path(corpus))
    return list(results.values())
