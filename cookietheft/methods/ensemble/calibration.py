"""Calibration of held-out scores, and the mapping from their summed evidence to a final score.

Ridge regression is fitted to codes of the target. Each code has mean 0 and variance 1 when the classes are weighted
equally. A continuous outcome has one code, its standardized value. Classes are ordered by impairment and coded with
orthogonal polynomial contrasts: linear, quadratic, and so on. Two classes are coded as -1 and 1.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import erfcx

from cookietheft.errors import UserError
from cookietheft.targets import RegressionTarget, Target, Threshold

_DEFAULT_FOLD_COUNT = 10


class Calibration(NamedTuple):
    """A model of scores as normally distributed around a linear function of each code."""

    midpoint: np.ndarray
    std: np.ndarray
    effect_size: np.ndarray
    """The difference between the mean scores at codes 1 and -1, in units of `std`."""

    @property
    def slope(self) -> np.ndarray:
        """The factor that converts score - `midpoint` into the log-likelihood ratio of code 1 to code -1."""
        return self.effect_size / self.std


class ViewCalibrator(NamedTuple):
    """Fits a `Calibration` to held-out scores of the training rows."""

    codes: np.ndarray
    sample_weights: np.ndarray
    """The weight of each row. The weights sum to 1."""
    effect_size_variance: np.ndarray
    """The sampling variance of an effect size, which depends on the number of participants, not of transcripts."""

    @classmethod
    def from_codes(cls, codes: np.ndarray, labels: np.ndarray, person_ids: np.ndarray, target: Target) -> Self:
        """Return a calibrator for the training rows' `codes`, of shape (rows, codes)."""
        sample_weights = target.compute_sample_weights(labels) / len(labels)
        strata = target.compute_strata(labels)
        effect_size_variance = np.zeros(codes.shape[1])
        for stratum in np.unique(strata):
            rows = strata == stratum
            effect_size_variance += (
                4
                * sample_weights[rows].sum() ** 2
                * np.square(codes[rows]).mean(0)
                / len(set(person_ids[rows].tolist()))
            )
        return cls(codes, sample_weights, effect_size_variance)

    def fit_calibration(self, scores: np.ndarray, prior_scale: float = 1) -> Calibration:
        """Return the calibration of `scores`, of shape (rows, codes).

        The effect size is the posterior mean under a half-normal prior of scale `prior_scale`. An uninformative view
        therefore gets a small weight, and sampling noise never makes a weight negative.
        """
        midpoint = self.sample_weights @ scores
        covariance = self.sample_weights @ (scores * self.codes)
        std = np.sqrt(np.square(scores - midpoint - covariance * self.codes).sum(0) / max(len(scores) - 2, 1))
        score_range = np.ptp(scores, axis=0)
        is_varying = score_range >= 1e-9
        std = np.where(is_varying, np.maximum(std, 0.02 * score_range), 1)
        shrinkage = prior_scale**2 / (prior_scale**2 + self.effect_size_variance)
        posterior_location = shrinkage * 2 * covariance / std
        posterior_scale = np.sqrt(shrinkage * self.effect_size_variance).clip(1e-12)
        effect_size = posterior_location + posterior_scale * np.sqrt(2 / np.pi) / erfcx(
            -posterior_location / posterior_scale / np.sqrt(2)
        )
        return Calibration(midpoint, std, effect_size * is_varying)


class Readout(NamedTuple):
    """The final linear map from the summed evidence to a score."""

    coefficients: np.ndarray
    """One slope per code, then the intercept. They produce the input of `Target.from_linear`."""
    threshold: Threshold = 0.5
    margin_std: float = 1.0


class ClassCoding:
    """The polynomial contrast codes of a binary or multiclass target."""

    def __init__(self, labels: np.ndarray, person_ids: np.ndarray, class_count: int) -> None:
        min_class_size = min(len(set(person_ids[labels == label].tolist())) for label in range(class_count))
        if min_class_size < 2:
            raise UserError(
                "the ensemble needs at least two participants of each class in every training fold; increase cv.folds"
            )
        # A small class puts exactly one participant in each fold, so that all inner models have the same bias.
        self.fold_count = min_class_size if min_class_size <= 2 * _DEFAULT_FOLD_COUNT else _DEFAULT_FOLD_COUNT
        self.contrasts = _build_polynomial_contrasts(class_count)
        self.codes = self.contrasts[labels]
        self.prevalence = np.bincount(labels) / len(labels)
        self.control_direction = -np.eye(class_count - 1)[0]
        """Each code's direction for evidence of health: -1 for the linear trend, and 0 (unknown) for the others."""

    def compute_readout(self, calibration: Calibration, evidence: np.ndarray) -> Readout:
        """Return Bayes' rule for normal distributions with equal variance and means proportional to the class codes."""
        slopes = (self.contrasts * calibration.slope / 2).T
        squared_distances = np.square(self.contrasts * calibration.effect_size / 2).sum(1)
        coefficients = np.vstack(
            [slopes, np.log(self.prevalence) - calibration.midpoint @ slopes - squared_distances / 2]
        )
        if len(self.prevalence) > 2:
            return Readout(coefficients, self.prevalence.tolist())
        log_odds = coefficients[:, 1] - coefficients[:, 0]
        return Readout(log_odds, float(self.prevalence[1]), float(log_odds[0] * evidence.std()) or 1.0)


class RegressionCoding:
    """The single code of a continuous outcome: its standardized value."""

    def __init__(self, labels: np.ndarray, person_ids: np.ndarray) -> None:
        self.fold_count = min(person_ids.max() + 1, _DEFAULT_FOLD_COUNT)
        if self.fold_count < 2:
            raise UserError("the ensemble needs at least two participants in every training fold; increase cv.folds")
        self.mean, self.std = labels.mean(), labels.std()
        self.codes = (labels[:, None] - self.mean) / (self.std or 1)
        self.control_direction = np.zeros(1)
        """Zero, because the direction is unknown: some scales increase with health and others decrease."""

    def compute_readout(self, calibration: Calibration, evidence: np.ndarray) -> Readout:
        """Return the regression of the outcome on `evidence`, with their covariance shrunk like the effect size."""
        covariance = calibration.effect_size * calibration.std / 2
        slope = self.std * covariance / (evidence.var() or 1)
        return Readout(np.append(slope, self.mean - slope * calibration.midpoint))


TargetCoding = ClassCoding | RegressionCoding


def build_target_coding(target: Target, labels: np.ndarray, person_ids: np.ndarray) -> TargetCoding:
    """Return the coding of `labels` for the type of `target`."""
    if isinstance(target, RegressionTarget):
        return RegressionCoding(labels, person_ids)
    return ClassCoding(labels, person_ids, target.output_count)


def _build_polynomial_contrasts(class_count: int) -> np.ndarray:
    """Return the orthogonal polynomials of degree 1 and above, of shape (classes, classes - 1)."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, class_count), class_count - 1)
    basis, upper_triangular = np.linalg.qr(powers)
    return (basis * np.sign(upper_triangular.diagonal()))[:, 1:] * np.sqrt(class_count)
