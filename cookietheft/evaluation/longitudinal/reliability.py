"""Test-retest reliability among stable participants, and the reliable change index that follows from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtri, stdtrit

from cookietheft.evaluation.estimate import TAIL_PROBABILITY, Estimate
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.longitudinal.visits import NotEstimable, get_min_participants
from cookietheft.targets import RegressionTarget, Target

CHANGE_COLUMNS = ("change", "stable_change_low", "stable_change_high", "reliable_change")
"""The columns that `predict` and `export` give for a later visit."""


class StableChange(NamedTuple):
    """The distribution of the stable participants' change, from their first visit to one follow-up."""

    person_count: int
    mean: float
    """The mean change, which includes any practice effect."""
    half_width: float
    """The half-width of the 95% prediction interval, which is the minimal detectable change."""

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds outside which a change is reliable."""
        return self.mean - self.half_width, self.mean + self.half_width


def pair_stable_visits(visits: pd.DataFrame, values: np.ndarray, target: Target, follow_up: int) -> np.ndarray:
    """Return the stable participants' `values` at the first visit and at `follow_up`, of shape (repeats, people, 2).

    `values` has the shape (repeats, visits). A stable participant is in the least impaired class at every visit or,
    for a continuous outcome, has the same value at both visits.
    """
    later = np.flatnonzero(visits["follow_up"] == follow_up)
    first, labels = later - follow_up, visits["label"].to_numpy()
    if isinstance(target, RegressionTarget):
        is_stable = labels[first] == labels[later]
    else:
        is_stable = visits.groupby("person")["label"].transform("max").to_numpy()[later] == 0
    pairs = np.stack([values[:, first], values[:, later]], -1)
    return pairs[:, is_stable & ~np.isnan(pairs).any((0, 2))]


def estimate_stable_changes(visits: pd.DataFrame, values: np.ndarray, target: Target) -> list[StableChange]:
    """Return the stable change at follow-up 1, 2 and so on, for as long as there are enough stable participants.

    The variance is computed within each repeat: a mean over repeats would be less noisy than one model's score.
    """
    references: list[StableChange] = []
    while True:
        changes = np.diff(pair_stable_visits(visits, values, target, len(references) + 1))[..., 0]
        if (count := changes.shape[1]) < get_min_participants() or not (variance := changes.var(1, ddof=1).mean()):
            return references
        half_width = stdtrit(count - 1, 1 - TAIL_PROBABILITY) * np.sqrt(variance * (1 + 1 / count))
        references.append(StableChange(count, float(changes.mean()), float(half_width)))


def widen_for_full_model(references: Sequence[StableChange], folds: Sequence[Fold]) -> list[StableChange]:
    """Return limits that suit a model fitted on all rows, given the `references` from the models of `folds`.

    A penalized model's weights grow, at most in proportion, with its training set, and so does its scores' noise.
    """
    growth = sum(len(fold.train) + len(fold.test) for fold in folds) / sum(len(fold.train) for fold in folds)
    return [reference._replace(half_width=reference.half_width * growth) for reference in references]


def assess_change(change: float, follow_up: int, references: Sequence[StableChange]) -> dict[str, float | str | None]:
    """Return the `CHANGE_COLUMNS` of a `change` since the first visit. There is no verdict without a reference."""
    low, high, verdict = np.nan, np.nan, None
    if 0 < follow_up <= len(references) and not np.isnan(change):
        low, high = references[follow_up - 1].limits
        verdict = "increase" if change > high else "decrease" if change < low else "no"
    return dict(zip(CHANGE_COLUMNS, (change if follow_up > 0 else np.nan, low, high, verdict)))


def estimate_retest_icc(visits: pd.DataFrame, values: np.ndarray, target: Target) -> Estimate | NotEstimable:
    """Return the intraclass correlation between the stable participants' first two visits."""
    pairs = pair_stable_visits(visits, values, target, 1)
    if pairs.shape[1] < get_min_participants():
        return NotEstimable(f"fewer than {get_min_participants()} stable participants had a second visit")
    if not np.diff(pairs).std():
        return NotEstimable("the values did not vary within participants")
    return estimate_icc(pairs)


def estimate_icc(ratings: np.ndarray) -> Estimate:
    """Return ICC(A,1) with its F-based interval (McGraw and Wong, 1996), for `ratings` of shape (repeats, n, k).

    The mean squares are averaged over repeats.
    """
    _, n, k = ratings.shape
    row_means, column_means = ratings.mean(2, keepdims=True), ratings.mean(1, keepdims=True)
    residuals = ratings - row_means - column_means + ratings.mean((1, 2), keepdims=True)
    rows, columns = k * row_means.var(1, ddof=1).mean(), n * column_means.var(2, ddof=1).mean()
    error = np.square(residuals).sum((1, 2)).mean() / ((n - 1) * (k - 1))
    icc = (rows - error) / (rows + (k - 1) * error + k * (columns - error) / n)
    a = k * max(icc, 0) / (n * (1 - icc))
    b = 1 + a * (n - 1)
    df = (a * columns + b * error) ** 2 / ((a * columns) ** 2 / (k - 1) + (b * error) ** 2 / ((n - 1) * (k - 1)))
    scaled_rows = rows * np.array([1 / fdtri(n - 1, df, 1 - TAIL_PROBABILITY), fdtri(df, n - 1, 1 - TAIL_PROBABILITY)])
    low, high = n * (scaled_rows - error) / (k * columns + (k * n - k - n) * error + n * scaled_rows)
    return Estimate(float(icc), float(low), float(high))
