"""Aggregating a multi-task corpus into a table with a row for each participant's visit."""

import numpy as np
import pandas as pd

from cookietheft.schema import COUNT_COLUMNS, SPEECH_COLUMNS, TIMING_COLUMNS, VISIT_KEY_COLUMN


def has_multiple_tasks(table: pd.DataFrame) -> bool:
    """Return whether `table` belongs to a corpus that was read with several tasks."""
    return VISIT_KEY_COLUMN in table


def get_visit_indices(table: pd.DataFrame) -> np.ndarray:
    """Return each transcript's row index in `aggregate_by_visit(table)`, of shape (transcripts,)."""
    return table[VISIT_KEY_COLUMN].factorize()[0] if has_multiple_tasks(table) else np.arange(len(table))


def aggregate_by_visit(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each visit, the unit that is assigned to folds and scored. With one task, return `table`.

    A visit's speech is concatenated and its counts are summed, for the baselines. Its `task` lists the completed tasks.
    """
    if not has_multiple_tasks(table):
        return table
    aggregations: dict[str, object] = dict.fromkeys(table.columns.drop(VISIT_KEY_COLUMN), "first")
    aggregations |= dict.fromkeys(COUNT_COLUMNS, "sum") | dict.fromkeys(TIMING_COLUMNS, "mean")
    aggregations |= dict.fromkeys(SPEECH_COLUMNS, lambda texts: " ".join(filter(None, texts)))
    aggregations["task"] = lambda tasks: " + ".join(sorted(tasks))
    return table.groupby(VISIT_KEY_COLUMN, sort=False).agg(aggregations).reset_index(drop=True)
