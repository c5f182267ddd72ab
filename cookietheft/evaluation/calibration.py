"""Calibration of predicted probabilities, net benefit and predictive values."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import stdtrit
from sklearn.linear_model import LogisticRegression

from cookietheft.evaluation.cohort import get_min_group_size
from cookietheft.evaluation.estimate import TAIL_PROBABILITY, Estimate
from cookietheft.evaluation.scores import Scores
from cookietheft.targets import logit, sigmoid
from cookietheft.weights import compute_person_weights

DECISION_CURVE_THRESHOLDS = np.arange(1, 20) / 20
"""The risk thresholds at which a decision curve is evaluated."""
_UNDEFINED_ESTIMATE = Estimate(np.nan, np.nan, np.nan)
_MAX_LOG_ODDS = 80


def _fit_calibration_line(scores: Scores) -> tuple[float, float]:
    """Return the intercept and slope of a logistic regression on the log-odds, or NaNs if they are undefined."""
    log_odds = logit(scores.score).ravel()
    is_case = np.tile(scores.labels, len(scores.score))
    cases, controls = log_odds[is_case], log_odds[~is_case]
    is_separated = cases.min() >= controls.max() or cases.max() <= controls.min()
    if is_separated or np.isin(scores.score, (0, 1)).all():
        return np.nan, np.nan
    standardized = (log_odds - log_odds.mean()) / log_odds.std()
    unpenalized_model = LogisticRegression(alpha=0, tol=1e-8).fit(
        standardized[:, None], is_case, np.tile(scores.unit_weights[0], len(scores.score))
    )
    slope = float(unpenalized_model.coef_.item() / log_odds.std())
    return float(unpenalized_model.intercept_.item() - slope * log_odds.mean()), slope


def estimate_calibration_slope(scores: Scores, person_ids: np.ndarray, cross_validated: bool) -> Estimate:
    """Return the calibration slope and its confidence interval. `person_ids` holds each transcript's speaker."""
    intercept, slope = _fit_calibration_line(scores)
    if np.isnan(slope):
        return _UNDEFINED_ESTIMATE
    log_odds = logit(scores.score)
    design = np.stack([np.ones_like(log_odds), log_odds], -1)
    return _compute_sandwich_interval(
        slope, design, sigmoid(intercept + slope * log_odds), scores.labels, person_ids, cross_validated
    )


def estimate_calibration_intercept(scores: Scores, person_ids: np.ndarray, cross_validated: bool) -> Estimate:
    """Return the calibration intercept and its confidence interval.

    It is the shift of the log-odds that makes the mean score equal to the proportion of cases.
    """
    if np.isin(scores.score, (0, 1)).all():
        return _UNDEFINED_ESTIMATE
    log_odds = logit(scores.score)

    def compute_mean_error(shift: float) -> float:
        return np.average((sigmoid(log_odds + shift) - scores.labels).mean(0), weights=scores.unit_weights[0])

    shift = brentq(compute_mean_error, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return _compute_sandwich_interval(
        shift, np.ones((*log_odds.shape, 1)), sigmoid(log_odds + shift), scores.labels, person_ids, cross_validated
    )


def _compute_sandwich_interval(
    value: float,
    design: np.ndarray,
    fitted: np.ndarray,
    labels: np.ndarray,
    person_ids: np.ndarray,
    cross_validated: bool,
) -> Estimate:
    """Return `value`, a logistic regression's last coefficient, with its confidence interval.

    `design` has shape (repeats, transcripts, coefficients). The variance is the sum of the squared changes in the
    coefficient when each participant is removed, approximated by one Newton step. That is the sandwich estimator of
    Mancl and DeRouen (2001). Cross-validation doubles the variance, as in `Bootstrap.from_table`.
    """
    person_indices, unique_ids = pd.factorize(person_ids)
    weights = compute_person_weights(person_ids)
    gradients = np.zeros((len(unique_ids), design.shape[-1]))
    hessians = np.zeros((*gradients.shape, design.shape[-1]))
    np.add.at(gradients, person_indices, np.einsum("rt,rti->ti", weights * (labels - fitted), design))
    np.add.at(hessians, person_indices, np.einsum("rt,rti,rtj->tij", weights * fitted * (1 - fitted), design, design))
    leave_one_out_inverses = np.linalg.pinv(hessians.sum(0) - hessians)
    influences = np.einsum("pj,pj->p", leave_one_out_inverses[:, -1], gradients)
    variance = np.square(influences).sum() * (2 if cross_validated else 1)
    half_width = float(stdtrit(len(unique_ids) - 1, 1 - TAIL_PROBABILITY) * np.sqrt(variance))
    return Estimate(value, value - half_width, value + half_width)


def compute_reliability_curve(scores: Scores, person_ids: np.ndarray, bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean score and the mean label in equal-sized bins, averaged over repeats, each of shape (bins,).

    `person_ids` holds each transcript's speaker. `bin_count` is reduced until each bin may be shown.
    """
    bins = bin_scores(scores, person_ids, bin_count)
    return bins.mean_scores, bins.mean_labels


class ScoreBins(NamedTuple):
    """Summaries of bins of transcripts in ascending order of score, each of shape (bins,)."""

    mean_scores: np.ndarray
    mean_labels: np.ndarray
    label_stds: np.ndarray


def bin_scores(scores: Scores, person_ids: np.ndarray, bin_count: int) -> ScoreBins:
    """Return the summaries of up to `bin_count` bins of equal size, pooled over repeats and weighted by participant."""
    order = scores.score.argsort(1, kind="stable")
    while bin_count > 1 and _count_min_people_per_bin(person_ids[order], bin_count) < get_min_group_size():
        bin_count -= 1
    summaries = []
    for rows in np.array_split(order, bin_count, axis=1):
        weights, labels = scores.unit_weights[0, rows], scores.labels[rows]
        mean_score = np.average(np.take_along_axis(scores.score, rows, 1), weights=weights)
        mean_label = np.average(labels, weights=weights)
        summaries.append((mean_score, mean_label, np.sqrt(np.average(np.square(labels - mean_label), weights=weights))))
    return ScoreBins(*np.transpose(summaries))


def _count_min_people_per_bin(ranked_ids: np.ndarray, bin_count: int) -> int:
    return min(len(set(bin_ids)) for repeat_ids in ranked_ids for bin_ids in np.array_split(repeat_ids, bin_count))


def compute_net_benefit(score: np.ndarray, is_case: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the net benefit at each of `DECISION_CURVE_THRESHOLDS`, for `score` of shape (repeats, transcripts).

    Net benefit = (true positives - false positives * threshold odds) / total, with each transcript's `weights`.
    """
    is_positive = score[..., None] >= DECISION_CURVE_THRESHOLDS
    benefit = np.where(is_case[:, None], 1, -DECISION_CURVE_THRESHOLDS / (1 - DECISION_CURVE_THRESHOLDS))
    return np.average((is_positive * benefit).mean(0), axis=0, weights=weights)


def compute_predictive_values(
    recall: np.ndarray, specificity: np.ndarray, prevalence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positive and negative predictive values, by Bayes' rule."""
    true_positive, false_negative = recall * prevalence, (1 - recall) * prevalence
    true_negative, false_positive = specificity * (1 - prevalence), (1 - specificity) * (1 - prevalence)
    with np.errstate(invalid="ignore"):
        return true_positive / (true_positive + false_positive), true_negative / (true_negative + false_negative)
