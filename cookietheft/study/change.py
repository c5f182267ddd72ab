"""The main method's held-out change between visits, for the fitted model and for the export."""

import pandas as pd

from cookietheft import paths
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.longitudinal.reliability import assess_change, estimate_stable_changes, widen_for_full_model
from cookietheft.evaluation.longitudinal.visits import VisitScores
from cookietheft.evaluation.scores import Scores
from cookietheft.prediction.model_card import ChangeReference
from cookietheft.schema import FOLLOW_UP_COLUMN, TIME_COLUMN
from cookietheft.study.artifacts import ArtifactStore


def _read_visit_scores(store: ArtifactStore, corpus: str) -> tuple[VisitScores, list[Fold]] | None:
    """Return the main method's scores with their folds, or None if no split keeps each participant in one fold."""
    frame = store.read_scores(paths.SCORES / store.study.params.get_main_run_name(corpus))
    assert frame is not None
    folds = store.read_folds(corpus)
    split = "speaker" if folds[0].split == "transcript" else folds[0].split
    if (frame := frame[frame["split"] == split]).empty:
        return None
    table, target = aggregate_by_visit(store.read_table(corpus)), store.read_corpus_record(corpus).target
    return VisitScores.from_scores(table, Scores.from_frame(frame, target)), [
        fold for fold in folds if fold.split == split
    ]


def build_change_reference(store: ArtifactStore, corpus: str) -> ChangeReference | None:
    """Return what the fitted model needs to assess a change, or None if `corpus` has no repeat visits."""
    if not (time_scale := store.read_corpus_record(corpus).time_scale):
        return None
    reference = ChangeReference(person_pattern=time_scale.person_pattern)
    if held_out := _read_visit_scores(store, corpus):
        scores, folds = held_out
        held_out_changes = estimate_stable_changes(scores.visits, scores.by_repeat, scores.target)
        reference.stable_changes = widen_for_full_model(held_out_changes, folds)
    return reference


def build_change_columns(store: ArtifactStore, corpus: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return the export's columns of change for the corpus's transcript `table`. It has none without repeat visits."""
    columns = table.filter([TIME_COLUMN, FOLLOW_UP_COLUMN]).convert_dtypes()
    if (
        columns.columns.empty
        or corpus not in store.study.params.fit
        or not (held_out := _read_visit_scores(store, corpus))
    ):
        return columns
    scores = held_out[0]
    visits, references = scores.visits, estimate_stable_changes(scores.visits, scores.by_repeat, scores.target)
    changes = scores.mean - scores.mean.groupby(visits["person"]).transform("first")
    task_names = table.get("task", pd.Series("", table.index))
    tasks = (
        task_names.groupby([table["speaker"], table[FOLLOW_UP_COLUMN]])
        .agg(lambda names: str(sorted(names)))
        .reindex(visits.index)
    )
    has_same_tasks = tasks == tasks.groupby(visits["person"]).transform("first")
    rows = [
        assess_change(change, follow_up, references if is_comparable else [])
        for change, follow_up, is_comparable in zip(changes, visits["follow_up"], has_same_tasks)
    ]
    keys = pd.MultiIndex.from_frame(table[["speaker", FOLLOW_UP_COLUMN]])
    return columns.join(pd.DataFrame(rows, visits.index).reindex(keys).set_axis(table.index))
