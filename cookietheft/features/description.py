"""The descriptive speech measures, for the table of group differences and for the export."""

from collections.abc import Sequence

import pandas as pd

from cookietheft.features.lexicon import compute_vocabulary_measures
from cookietheft.features.measures import MeasureSet, compute_measures
from cookietheft.schema import GRAMMAR_COLUMN_PREFIX


def describe_speech(table: pd.DataFrame, content_units: Sequence[str] = ()) -> pd.DataFrame:
    """Return one row of measures per transcript. An annotation measure is NaN if the format lacks the annotation."""
    values = compute_measures(table, content_units)
    available_values = (
        MeasureSet.from_table(table, values)
        .select_values(table, values)
        .reindex(columns=values.columns)
        .set_axis(table.index)
    )
    grammar = table.filter(regex=f"^{GRAMMAR_COLUMN_PREFIX}").rename(
        columns=lambda name: name.removeprefix(GRAMMAR_COLUMN_PREFIX)
    )
    return pd.concat([available_values, compute_vocabulary_measures(table), grammar], axis=1)


def describe_speech_by_task(table: pd.DataFrame, content_units: Sequence[str] = ()) -> pd.DataFrame:
    """Return `describe_speech` with several tasks' measures kept apart, under names such as `story: words`."""
    if "task" not in table:
        return describe_speech(table, content_units)
    tasks = [describe_speech(rows, content_units).add_prefix(f"{task}: ") for task, rows in table.groupby("task")]
    return pd.concat(tasks, axis=1).loc[table.index]
