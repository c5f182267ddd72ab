"""Deciding which tasks have the same content, such as the immediate and the delayed recall of one story."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cookietheft.features.terms import TermCounts
from cookietheft.transcripts.language import tokenize_characters

_MIN_COMPARED_ROWS, _MAX_ROWS_PER_TASK, _MIN_SAME_TASK_RATE = 30, 200, 0.7


@dataclass(frozen=True)
class TaskWords:
    """The word counts, task and participant of each transcript."""

    counts: TermCounts
    tasks: np.ndarray
    people: np.ndarray

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Return the words of the transcripts in `table`."""
        counts = TermCounts.from_tokens(map(tokenize_characters, table["participant"].str.lower()))
        return cls(counts, table["task"].to_numpy(str), table["group"].factorize()[0])

    def group_tasks(self, mask: np.ndarray | bool = True) -> tuple[tuple[str, ...], ...]:
        """Return the task names, grouped by content, judging only from the rows in `mask`. Labels are not used."""
        groups: list[list[str]] = []
        rows = {task: np.flatnonzero((self.tasks == task) & mask) for task in np.unique(self.tasks).tolist()}
        for task in rows:
            if group := next((group for group in groups if self._has_same_content(rows[task], rows[group[0]])), None):
                group.append(task)
            else:
                groups.append([task])
        return tuple(map(tuple, groups))

    def _has_same_content(self, first_rows: np.ndarray, second_rows: np.ndarray) -> bool:
        """Return whether under `_MIN_SAME_TASK_RATE` of the transcripts have their nearest neighbor in their own task.

        Neighbors are other participants' transcripts. For tasks with the same content, the rate is about half.
        """
        count = min(len(first_rows), len(second_rows), _MAX_ROWS_PER_TASK)
        if 2 * count < _MIN_COMPARED_ROWS:
            return False
        rows = np.append(first_rows[:count], second_rows[:count])
        vectors = self.counts[rows].transform(self.counts[rows].fit())
        similarities = (vectors @ vectors.T).toarray()
        similarities[self.people[rows, None] == self.people[rows]] = -1
        return bool(np.mean(self.tasks[rows][similarities.argmax(1)] == self.tasks[rows]) < _MIN_SAME_TASK_RATE)
