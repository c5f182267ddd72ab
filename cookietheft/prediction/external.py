"""External testing: scoring a labelled table with a fitted model that was not trained on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.corpora.classes import normalize_label
from cookietheft.corpora.visits import aggregate_by_visit, get_visit_indices
from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import build_score_frame
from cookietheft.evaluation.folds import Fold, find_sample_size_problem
from cookietheft.methods.fitting import compute_predictions
from cookietheft.methods.tasks import split_by_task
from cookietheft.prediction.inputs import find_rejection_reason
from cookietheft.prediction.model import OFF_TOPIC_REASON, Detector
from cookietheft.schema import VISIT_KEY_COLUMN

EXTERNAL_SPLIT = "external"


class ExternalTestResult(NamedTuple):
    """The scores of an external test, and the rows that could not be scored."""

    scores: pd.DataFrame | None
    """The scores, by row of `aggregate_by_visit(table)`, or None if too few participants were scored."""
    unscored_rows: pd.DataFrame
    """The rows that have no score, each with its `reason`."""
    sample_size_problem: str | None


def run_external_test(
    detector: Detector,
    table: pd.DataFrame,
    tasks: Sequence[str],
    allow_mismatch: bool,
    overlap: pd.Series | None = None,
    study_root: Path | None = None,
) -> ExternalTestResult:
    """Score the rows of a labelled `table` that `predict` would score, for `validate` and the `external` stage.

    `tasks` are the corpus's tasks. `allow_mismatch` allows ASR transcripts with a model of manual ones, or the reverse.
    `overlap` marks the rows of participants in the training corpus, which are excluded. The caches of the study at
    `study_root` are used.
    """
    table = _match_task_names(table, tasks, list(detector.card.tasks))
    row_indices = np.arange(len(table)) if overlap is None else np.flatnonzero(~overlap)
    reasons = np.full(len(table), "", object)
    reasons[row_indices] = [
        find_rejection_reason(row, detector.card, allow_mismatch) for row in table.iloc[row_indices].to_dict("records")
    ]
    row_indices = row_indices[reasons[row_indices] == ""]
    if len(row_indices):
        data = detector.prepare_dataset(table.iloc[row_indices], study_root, keep_tokens=False)
        is_off_topic = detector.detect_off_topic(data)
        reasons[row_indices[is_off_topic]] = OFF_TOPIC_REASON
        row_indices, data = row_indices[~is_off_topic], data.take(np.flatnonzero(~is_off_topic))
    unscored_rows = table.assign(reason=reasons.tolist())[reasons != ""]
    if sample_size_problem := find_sample_size_problem(table.iloc[row_indices], detector.card.target):
        return ExternalTestResult(None, unscored_rows, sample_size_problem)
    fold = Fold(EXTERNAL_SPLIT, 0, np.empty(0, int), pd.unique(get_visit_indices(table)[row_indices]))
    predictions = compute_predictions(detector.method, detector.fitted, split_by_task(data))
    labels = aggregate_by_visit(table)["label"].to_numpy()
    return ExternalTestResult(build_score_frame(fold, labels, predictions, detector.card.target), unscored_rows, None)


def _match_task_names(table: pd.DataFrame, corpus_tasks: Sequence[str], model_tasks: Sequence[str]) -> pd.DataFrame:
    """Return `table` with the model's spelling of each task. The corpus may have a subset of the model's tasks."""
    if not model_tasks:
        if len(corpus_tasks) > 1:
            raise UserError(
                f"the corpus has the tasks {', '.join(corpus_tasks)}, but the model has one; select it with --task"
            )
        return table
    model_task_names = {
        task: name for name in model_tasks for task in corpus_tasks if normalize_label(task) == normalize_label(name)
    }
    if not corpus_tasks or len(model_task_names) < len(corpus_tasks):
        raise UserError(
            f"the model's tasks are {', '.join(model_tasks)}; pass --task with those of these names that the corpus has"
        )
    if len(corpus_tasks) == 1:
        return table.assign(task=model_task_names[corpus_tasks[0]], **{VISIT_KEY_COLUMN: np.arange(len(table))})
    return table.assign(task=table["task"].map(model_task_names))
