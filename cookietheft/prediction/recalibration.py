"""Recalibrating a fitted model for a new site: a new intercept and, with enough participants, a new slope."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from cookietheft.evaluation.crossval import pool_fold_scores
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.base import Fitted, Recalibration
from cookietheft.methods.fitting import apply_threshold, compute_sensitivity_threshold
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.prediction.model import Detector
from cookietheft.targets import MulticlassTarget, RegressionTarget, Target

MIN_CLASS_SIZE_FOR_SLOPE = 25
"""The minimum number of participants per class. A continuous outcome needs twice as many in total."""
RECALIBRATION_FOLD_COUNT = 10
_MIN_SLOPE = 0.01
"""A positive lower bound, so that recalibration at a site where the model fails never inverts its ranking."""


def can_fit_slope(table: pd.DataFrame, target: Target) -> bool:
    """Return whether `table` has enough participants to fit a slope as well as an intercept."""
    participant_counts = [
        table["group"][mask].nunique() for mask in target.get_group_masks(table["label"].to_numpy()).values()
    ]
    return min(participant_counts) >= MIN_CLASS_SIZE_FOR_SLOPE * (2 if isinstance(target, RegressionTarget) else 1)


def fit_recalibration(scores: np.ndarray, labels: np.ndarray, target: Target, with_slope: bool) -> Recalibration:
    """Return the maximum-likelihood slope and intercept or, for a continuous outcome, the least-squares ones.

    In classification, a weak prior keeps the slope finite when the scores separate the classes perfectly.
    """
    if isinstance(target, RegressionTarget):
        has_slope = with_slope and np.ptp(scores) > 0
        slope = max(np.polyfit(scores, labels, 1)[0], _MIN_SLOPE) if has_slope else 1
        return Recalibration(float(slope), float(np.mean(labels - slope * scores)))
    linear_scores, is_multiclass = target.to_linear(scores), isinstance(target, MulticlassTarget)
    expected = np.eye(target.output_count)[labels] if is_multiclass else labels
    mean_score = linear_scores.mean(0)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, logits = parameters[0], parameters[0] * (linear_scores - mean_score) + parameters[1:]
        log_normalizer = np.logaddexp.reduce(logits, axis=1) if is_multiclass else np.logaddexp(0, logits)
        residuals = target.from_linear(logits) - expected
        prior_gradient = (slope - 1) / 100
        gradient = np.append((residuals * (linear_scores - mean_score)).sum() + prior_gradient, residuals.sum(0))
        return log_normalizer.sum() - (logits * expected).sum() + prior_gradient * (slope - 1) / 2, gradient

    initial_parameters = np.append(1.0, np.zeros_like(mean_score))
    bounds = [(_MIN_SLOPE, None) if with_slope else (1, 1), *[(None, None)] * mean_score.size]
    slope, *centered_intercept = minimize(compute_loss, initial_parameters, jac=True, bounds=bounds, tol=1e-12).x
    return Recalibration(float(slope), (np.reshape(centered_intercept, mean_score.shape) - slope * mean_score).tolist())


def _fit_recalibration_and_threshold(
    scores: np.ndarray, table: pd.DataFrame, detector: Detector, with_slope: bool
) -> Fitted:
    """Fit the recalibration and threshold on the rows of `table`, and recompute any threshold for a sensitivity."""
    target, labels, sensitivity = detector.card.target, table["label"].to_numpy(), detector.card.sensitivity
    recalibration = fit_recalibration(scores, labels, target, with_slope)
    sensitivity_threshold = (
        compute_sensitivity_threshold(recalibration.apply(scores, target), table, sensitivity) if sensitivity else None
    )
    return Fitted(
        {},
        threshold=target.compute_base_rate(labels),
        sensitivity_threshold=sensitivity_threshold,
        recalibration=recalibration,
    )


def recalibrate_detector(
    detector: Detector, frozen_scores: Scores, table: pd.DataFrame
) -> tuple[Detector, pd.DataFrame]:
    """Return the model recalibrated for `table`, and the cross-validated scores of that recalibration.

    `frozen_scores` are the scores of `detector` on `table`.
    """
    target, scores, scored_rows = detector.card.target, frozen_scores.score[0], table.iloc[frozen_scores.rows]
    with_slope, labels = can_fit_slope(scored_rows, target), scored_rows["label"].to_numpy()
    fold_indices = assign_stratified_group_folds(
        scored_rows["group"].factorize()[0], target.compute_strata(labels), RECALIBRATION_FOLD_COUNT, [0]
    )
    folds, predictions = [], []
    for fold_index in np.unique(fold_indices):
        is_train, is_test = fold_indices != fold_index, fold_indices == fold_index
        fitted = _fit_recalibration_and_threshold(scores[is_train], scored_rows[is_train], detector, with_slope)
        assert fitted.recalibration
        held_out = apply_threshold(fitted.recalibration.apply(scores[is_test], target), fitted, target)
        # Recalibration is monotonic, so the margins, and therefore the AUC, are the frozen model's.
        predictions.append(held_out | {"margin": frozen_scores.margin[0][is_test]})
        folds.append(Fold("speaker", 0, frozen_scores.rows[is_train], frozen_scores.rows[is_test]))
    full_fit = _fit_recalibration_and_threshold(scores, scored_rows, detector, with_slope)
    assert full_fit.recalibration
    current, previous = full_fit.recalibration, detector.card.recalibration or Recalibration(1, 0)
    composed = Recalibration(
        current.slope * previous.slope, (current.slope * np.asarray(previous.intercept) + current.intercept).tolist()
    )
    updates = {"threshold": full_fit.threshold, "cut": full_fit.sensitivity_threshold, "recalibration": composed}
    card = detector.card.copy_for_new_population(**updates, recalibrated_on=scored_rows["group"].nunique())
    refitted = replace(
        detector.fitted,
        threshold=full_fit.threshold,
        sensitivity_threshold=full_fit.sensitivity_threshold,
        recalibration=composed,
    )
    return Detector(detector.method, refitted, card), pool_fold_scores(
        folds, table["label"].to_numpy(), predictions, target
    )
