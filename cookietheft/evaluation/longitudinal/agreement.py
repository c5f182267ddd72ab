"""Whether the score's change follows a clinical measure's: repeated measures correlation (Bland and Altman, 1995)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.intervals import resample_participants
from cookietheft.evaluation.longitudinal.visits import NotEstimable, get_min_participants
from cookietheft.params import ReportSettings


class Agreement(NamedTuple):
    """The correlation of two variables' deviations from each participant's own means."""

    person_count: int
    correlation: Estimate
    adjusted: Estimate | None
    """The partial correlation given time and practice, or None if those explain all of a variable's change."""


def estimate_agreement(
    visits: pd.DataFrame, scores: pd.Series, column: str, settings: ReportSettings, cross_validated: bool
) -> Agreement | NotEstimable:
    """Return the agreement of `scores` with `column` of the visit table `visits`."""
    rows = visits.assign(score=scores, is_follow_up=visits["follow_up"] > 0).dropna(subset=column)
    rows = rows[rows["person"].duplicated(keep=False)]
    if (rows.groupby("person")[column].nunique() > 1).sum() < get_min_participants():
        return NotEstimable(f"it changed in fewer than {get_min_participants()} participants")
    person_indices, people = rows["person"].factorize()
    terms = rows[["score", column, "time", "is_follow_up"]].astype(float)
    pairs, trends = np.hsplit((terms - terms.groupby(person_indices).transform("mean")).to_numpy(), 2)
    weights = resample_participants(len(people), settings, cross_validated)

    def estimate_correlation(deviations: np.ndarray) -> Estimate | None:
        if (deviations.std(0) <= 1e-6 * terms.iloc[:, :2].std().to_numpy()).any():
            return None
        x, y = deviations.T
        xy, xx, yy = (weights @ np.bincount(person_indices, product) for product in (x * y, x * x, y * y))
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = xy / np.sqrt(xx * yy)
        return Estimate.from_draws(correlations[0], correlations[1:])

    if not (correlation := estimate_correlation(pairs)):
        return NotEstimable("the score did not vary within participants")
    return Agreement(len(people), correlation, estimate_correlation(pairs - trends @ np.linalg.lstsq(trends, pairs)[0]))
