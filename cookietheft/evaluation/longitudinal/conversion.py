"""Whether the first visit's score predicts the time to a later diagnosis: Cox regression and Harrell's C."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cookietheft.evaluation.estimate import TAIL_PROBABILITY, Estimate
from cookietheft.evaluation.intervals import resample_participants
from cookietheft.evaluation.longitudinal.visits import NotEstimable, VisitScores, get_min_participants
from cookietheft.params import ReportSettings

_MAX_LOG_HAZARD_RATIO = 10
"""A coefficient per SD beyond this means that the partial likelihood has no maximum."""


class Conversion(NamedTuple):
    """The association of the baseline score with the time to the most impaired class."""

    person_count: int
    event_count: int
    hazard_ratio: Estimate
    """The hazard ratio per SD of the baseline score."""
    age_adjusted_hazard_ratio: Estimate | None
    concordance: Estimate


def build_survival_table(scores: VisitScores) -> pd.DataFrame:
    """Return a row for each participant who was at risk at the first visit and was seen again.

    `duration` ends at the first visit in the most impaired class if `is_event`, and otherwise at the last visit.
    """
    visits, case_label = scores.visits.assign(score=scores.mean), scores.target.output_count - 1
    visits = visits[visits["baseline_class"] < case_label]
    people = visits.groupby("person")[["score", "baseline_class", "baseline_age"]].first()
    event_times = visits["time"].where(visits["label"] == case_label).groupby(visits["person"]).min()
    people = people.assign(
        is_event=event_times.notna(), duration=event_times.fillna(visits.groupby("person")["time"].max())
    )
    return people[people["is_event"] | (people["duration"] > 0)]


def estimate_conversion(
    scores: VisitScores, settings: ReportSettings, cross_validated: bool
) -> Conversion | NotEstimable:
    """Return the hazard ratio and the concordance index, both stratified by baseline class."""
    people = build_survival_table(scores)
    if people["is_event"].sum() < get_min_participants():
        return NotEstimable(f"fewer than {get_min_participants()} participants converted")
    if not (hazard_ratio := _estimate_hazard_ratio(people, ["score"], cross_validated)):
        return NotEstimable("the Cox model did not converge")
    has_ages = people["baseline_age"].notna().all()
    adjusted = _estimate_hazard_ratio(people, ["score", "baseline_age"], cross_validated) if has_ages else None
    values = compute_concordance(people, resample_participants(len(people), settings, cross_validated))
    if np.isnan(values[0]):
        return NotEstimable("all participants converted at the same time")
    concordance = Estimate.from_draws(values[0], values[1:])
    return Conversion(len(people), int(people["is_event"].sum()), hazard_ratio, adjusted, concordance)


def _estimate_hazard_ratio(people: pd.DataFrame, columns: list[str], cross_validated: bool) -> Estimate | None:
    """Return the hazard ratio per SD of the first of `columns`, or None if the model does not converge."""
    from statsmodels.duration.hazard_regression import PHReg  # imported lazily: only repeat visits need it

    if not people[columns].std().all():
        return None
    predictors = ((people[columns] - people[columns].mean()) / people[columns].std()).to_numpy()
    duration, is_event, strata = (people[name].to_numpy() for name in ("duration", "is_event", "baseline_class"))
    with warnings.catch_warnings(action="ignore"):
        try:
            result = PHReg(duration, predictors, is_event, strata=strata, ties="efron").fit()
        except np.linalg.LinAlgError:
            return None
    # As in the bootstrap, cross-validation doubles the variance.
    coefficient, standard_error = result.params[0], result.bse[0] * np.sqrt(1 + cross_validated)
    if not (abs(coefficient) < _MAX_LOG_HAZARD_RATIO and standard_error < _MAX_LOG_HAZARD_RATIO):
        return None
    half_width = ndtri(1 - TAIL_PROBABILITY) * standard_error
    return Estimate(*np.exp([coefficient, coefficient - half_width, coefficient + half_width]).tolist())


def compute_concordance(people: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    """Return Harrell's C, of shape (draws,), for participant `weights` of shape (draws, participants).

    An event is compared with each participant of its baseline class who was known to be free of one at that time.
    """
    duration, is_event, score, strata = (
        people[name].to_numpy() for name in ("duration", "is_event", "score", "baseline_class")
    )
    is_later = (duration > duration[is_event, None]) | ((duration == duration[is_event, None]) & ~is_event)
    is_comparable = is_later & (strata == strata[is_event, None])
    is_concordant = is_comparable * (1 + np.sign(score[is_event, None] - score)) / 2
    concordant, comparable = (
        (weights[:, is_event] @ pairs * weights).sum(1) for pairs in (is_concordant, is_comparable)
    )
    with np.errstate(invalid="ignore"):
        return concordant / comparable
