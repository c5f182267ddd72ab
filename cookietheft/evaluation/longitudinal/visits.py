"""The visit table, which has a row for each timed visit of each participant, and its held-out scores."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cookietheft.evaluation.cohort import get_min_group_size
from cookietheft.evaluation.scores import Scores
from cookietheft.schema import FOLLOW_UP_COLUMN, TIME_COLUMN
from cookietheft.targets import MulticlassTarget, RegressionTarget, Target

MIN_PARTICIPANTS = 10
"""The number of participants that each analysis of change requires."""


def get_min_participants() -> int:
    """Return `MIN_PARTICIPANTS`, or the size of the smallest group that may be shown if that is larger."""
    return max(MIN_PARTICIPANTS, get_min_group_size())


class NotEstimable(NamedTuple):
    """The result of an analysis that gives no number."""

    reason: str
    """A clause that follows "because"."""


def reduce_margins(margins: np.ndarray, target: Target) -> np.ndarray:
    """Return one number for each score. For several classes, it is the log-odds against the least impaired."""
    return -margins[..., 0] if isinstance(target, MulticlassTarget) else margins


def average_by_visit(table: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """Return the mean of `values` over the rows of `table` in each timed visit, indexed like the visit table."""
    return values.groupby([table["speaker"], table[FOLLOW_UP_COLUMN]]).mean()


def build_visit_table(table: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return the visits in `table`, in order, indexed by speaker and follow-up.

    `person` numbers the participants, `follow_up` is 0 for a first visit, and `time` counts from that visit. With a
    continuous outcome, `baseline_class` is 0 for everyone.
    """
    is_regression = isinstance(target, RegressionTarget)
    visits = table.groupby(["speaker", FOLLOW_UP_COLUMN]).agg(
        time=(TIME_COLUMN, "min"),
        label=("label", "mean" if is_regression else "max"),
        age=("age", "mean"),
        mmse=("mmse", "mean"),
    )
    visits = visits.rename_axis([None, None]).assign(person=visits.index.codes[0])
    by_person = visits.groupby("person")
    return visits.assign(
        follow_up=by_person.cumcount(),
        baseline_class=0 if is_regression else by_person["label"].transform("first"),
        baseline_age=by_person["age"].transform("first"),
    )


@dataclass(frozen=True)
class VisitScores:
    """One method's held-out scores at each visit. One model must have scored all visits of a participant."""

    visits: pd.DataFrame
    by_repeat: np.ndarray
    """The scores, as from `reduce_margins`, of shape (repeats, visits)."""
    target: Target

    @classmethod
    def from_scores(cls, table: pd.DataFrame, scores: Scores) -> Self:
        """Return the scores of the timed visits among the tested rows of `table`."""
        tested = table.iloc[scores.rows]
        margins = pd.DataFrame(reduce_margins(scores.margin, scores.target).T, tested.index)
        return cls(
            build_visit_table(tested, scores.target), average_by_visit(tested, margins).to_numpy().T, scores.target
        )

    @property
    def mean(self) -> pd.Series:
        """Each visit's score, averaged over repeats."""
        return pd.Series(self.by_repeat.mean(0), self.visits.index)
