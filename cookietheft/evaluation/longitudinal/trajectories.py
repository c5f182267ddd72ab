"""The mean change per unit of time within a participant, from a linear mixed model (Laird and Ware, 1982).

The usual estimate is unbiased if dropout depends on earlier values, but it also draws on differences between people
with short and long follow-up. The estimate that conditions on each person's level (Verbeke, Spiessens and Lesaffre,
2001) is free of those, but not of such dropout. The latter is reported, with an interval that spans both intervals.
A much less precise pattern-mixture model (Wu and Bailey, 1989) checks for dropout that depends on a person's own slope.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from cookietheft.evaluation.cohort import get_min_group_size
from cookietheft.evaluation.estimate import TAIL_PROBABILITY, Estimate
from cookietheft.evaluation.longitudinal.visits import MIN_PARTICIPANTS, NotEstimable

MAX_VARIANCE_INFLATION = 25
"""The largest factor by which a term for the practice effect may inflate a slope's variance."""
_MIN_CLASS_SIZE = 5
_ROUNDING_VARIANCE = 1 / 12
_UNCONSTRAINED_VARIANCE = 1e6
"""A relative variance of the random intercept that makes it equivalent to a fixed effect for each participant."""


class Contrast(NamedTuple):
    """A linear combination of the fixed effects, with the p-value of its t-test against 0."""

    estimate: Estimate
    p_value: float


class FixedEffects(NamedTuple):
    """One estimate of a model's fixed effects."""

    coefficients: np.ndarray
    covariance: np.ndarray
    """The bias-corrected sandwich covariance of `coefficients`."""
    information: np.ndarray
    """Each participant's share of the model-based covariance, of shape (participants, terms, terms)."""

    def estimate_contrast(self, weights: np.ndarray) -> Contrast:
        """Return the sum of the first coefficients with `weights`."""
        weights = np.pad(weights, (0, len(self.coefficients) - len(weights)))
        value, standard_error = weights @ self.coefficients, np.sqrt(weights @ self.covariance @ weights)
        # The effective number of clusters (Carter, Schnepel and Steigerwald, 2017) gives the degrees of freedom.
        shares = self.information @ weights @ weights
        df = max(shares.sum() ** 2 / np.square(shares).sum() - 1, 1)
        half_width = stdtrit(df, 1 - TAIL_PROBABILITY) * standard_error
        estimate = Estimate(float(value), float(value - half_width), float(value + half_width))
        return Contrast(estimate, float(2 * stdtr(df, -abs(value) / standard_error)))


@dataclass(frozen=True)
class Trajectories:
    """A fitted model. Each baseline class has an intercept, a slope and, if it is estimable, a practice effect."""

    person_counts: dict[int, int]
    """The number of participants with repeat visits, by baseline class."""
    has_practice_effect: bool
    has_random_slope: bool
    has_age: bool
    conditional: FixedEffects
    marginal: FixedEffects
    pattern_mixture: FixedEffects | None
    """The model in which a slope is linear in the number of visits, or None if that number varies too little."""

    def estimate_slope(self, label: int | None = None, minus: int | None = None) -> Contrast:
        """Return the slope of the class `label`, less that of the class `minus`. With no `label`, return the mean."""
        return self._estimate_contrast(self._build_weights(label, minus, [0, 1, 0]))

    def estimate_pattern_mixture_slope(self, label: int | None = None, minus: int | None = None) -> Estimate | None:
        """Return the pattern-mixture model's slope at the mean number of visits, with `estimate_slope`'s arguments."""
        if not self.pattern_mixture:
            return None
        return self.pattern_mixture.estimate_contrast(self._build_weights(label, minus, [0, 1, 0])).estimate

    def estimate_practice_effect(self, label: int | None = None, minus: int | None = None) -> Contrast:
        """Return the step between the first visit and all later ones, with the arguments of `estimate_slope`."""
        return self._estimate_contrast(self._build_weights(label, minus, [0, 0, 1]))

    def estimate_mean(self, label: int, time: float) -> Estimate:
        """Return the mean of the class `label` at `time`, for a participant of the mean baseline age."""
        return self._estimate_contrast(self._build_weights(label, None, [1, time, time > 0])).estimate

    def _build_weights(self, label: int | None, minus: int | None, term_weights: list[float]) -> np.ndarray:
        labels, counts = np.array(list(self.person_counts.items())).T
        class_weights = counts / counts.sum() if label is None else (labels == label) - 1.0 * (labels == minus)
        return np.kron(class_weights, term_weights[: 2 + self.has_practice_effect])

    def _estimate_contrast(self, weights: np.ndarray) -> Contrast:
        (first, first_p), (second, second_p) = (
            fit.estimate_contrast(weights) for fit in (self.conditional, self.marginal)
        )
        estimate = Estimate(first.value, min(first.low, second.low), max(first.high, second.high))
        return Contrast(estimate, max(first_p, second_p) if first.value * second.value > 0 else 1.0)


def fit_trajectories(
    visits: pd.DataFrame, values: pd.Series, is_time_rounded: bool = False, allow_random_slope: bool = True
) -> Trajectories | NotEstimable:
    """Return the model of `values`, which has a number or NaN for each row of the visit table `visits`.

    A baseline class is omitted if too few of its participants have values at two times. `is_time_rounded` is True if
    the times come from ages in whole years.
    """
    visits = visits.assign(value=values).dropna(subset="value")
    people = visits.groupby("person").agg(label=("baseline_class", "first"), time_count=("time", "nunique"))
    counts = people.loc[people["time_count"] > 1, "label"].value_counts().sort_index()
    counts = counts[counts >= max(get_min_group_size(), _MIN_CLASS_SIZE)]
    if counts.sum() < MIN_PARTICIPANTS:
        return NotEstimable("too few participants had repeat visits")
    visits = visits[visits["baseline_class"].isin(counts.index)]
    by_class = visits.groupby("baseline_class")
    if any((rows.groupby("person")["value"].nunique() < 2).all() for _, rows in by_class):
        return NotEstimable("the values did not vary within participants")
    has_practice_effect = all(_can_separate_practice_effect(rows, is_time_rounded) for _, rows in by_class)
    design = _build_design(visits, counts.index.to_numpy(), has_practice_effect)
    has_age = visits["baseline_age"].nunique() > 2
    if has_age:
        ages = visits.groupby("person")["baseline_age"].first()
        design = np.column_stack([design, ((visits["baseline_age"] - ages.mean()) / ages.std()).fillna(0)])
    # Rescaling conditions the optimizer's problem, and does not change the model.
    random_design = np.column_stack([np.ones(len(visits)), visits["time"] / visits["time"].std()])
    can_fit_random_slope = allow_random_slope and (people["time_count"] > 2).sum() >= MIN_PARTICIPANTS
    for random_count in (2, 1) if can_fit_random_slope else (1,):
        random_terms = random_design[:, :random_count]
        if (relative_covariance := _fit_variance_components(visits, design, random_terms)) is not None:
            unconstrained = relative_covariance + np.diag([_UNCONSTRAINED_VARIANCE, 0][:random_count])
            dropout_terms = _build_dropout_terms(visits, counts.index.to_numpy())
            return Trajectories(
                counts.to_dict(),
                has_practice_effect,
                has_random_slope=random_count == 2,
                has_age=has_age,
                conditional=_estimate_fixed_effects(visits, design, random_terms, unconstrained),
                marginal=_estimate_fixed_effects(visits, design, random_terms, relative_covariance),
                pattern_mixture=None
                if dropout_terms is None
                else _estimate_fixed_effects(visits, np.hstack([design, dropout_terms]), random_terms, unconstrained),
            )
    return NotEstimable("the mixed model did not converge")


def _can_separate_practice_effect(visits: pd.DataFrame, is_time_rounded: bool) -> bool:
    """Return whether time varies enough among the follow-ups to distinguish a slope from a step at the first one."""
    terms = pd.DataFrame({"time": visits["time"], "is_follow_up": 1.0 * (visits["follow_up"] > 0)})
    time, is_follow_up = (terms - terms.groupby(visits["person"]).transform("mean")).to_numpy().T
    residual_sum_of_squares = time @ time - (time @ is_follow_up) ** 2 / (is_follow_up @ is_follow_up)
    # Rounding alone makes equal intervals look different, so it must account for less than half of the variation.
    rounding_sum_of_squares = is_time_rounded * _ROUNDING_VARIANCE * (len(visits) - visits["person"].nunique())
    return residual_sum_of_squares > max(time @ time / MAX_VARIANCE_INFLATION, 2 * rounding_sum_of_squares)


def _build_design(visits: pd.DataFrame, labels: np.ndarray, has_practice_effect: bool) -> np.ndarray:
    terms = np.column_stack([np.ones(len(visits)), visits["time"], visits["follow_up"] > 0])
    in_class = visits["baseline_class"].to_numpy()[:, None] == labels
    return (in_class[:, :, None] * terms[:, None, : 2 + has_practice_effect]).reshape(len(visits), -1)


def _build_dropout_terms(visits: pd.DataFrame, labels: np.ndarray) -> np.ndarray | None:
    """Return each class's product of time and the centred number of visits, or None if that barely varies."""
    people = visits.groupby("person").agg(label=("baseline_class", "first"), visit_count=("time", "size"))
    for _, visit_counts in people[people["visit_count"] > 1].groupby("label")["visit_count"]:
        if len(visit_counts) - visit_counts.value_counts().max() < _MIN_CLASS_SIZE:
            return None
    centered = people["visit_count"] - people.groupby("label")["visit_count"].transform("mean")
    products = (visits["time"] * visits["person"].map(centered)).to_numpy()
    return (visits["baseline_class"].to_numpy()[:, None] == labels) * products[:, None]


def _fit_variance_components(visits: pd.DataFrame, design: np.ndarray, random_design: np.ndarray) -> np.ndarray | None:
    """Return the REML covariance of the random effects over the residual variance, or None without convergence."""
    from statsmodels.regression.mixed_linear_model import MixedLM  # imported lazily: only repeat visits need it

    values = visits["value"].to_numpy()
    model = MixedLM((values - values.mean()) / values.std(), design, visits["person"].to_numpy(), random_design)
    with warnings.catch_warnings(action="ignore"):  # a variance of 0 is a valid estimate
        try:
            # L-BFGS fails, or stops at a poor estimate, if a variance is near 0.
            result = model.fit(method=["bfgs", "powell"], gtol=1e-3)
        except np.linalg.LinAlgError, ValueError:
            return None
    relative_covariance = np.asarray(result.cov_re_unscaled)
    return relative_covariance if result.converged and np.isfinite(relative_covariance).all() else None


def _estimate_fixed_effects(
    visits: pd.DataFrame, design: np.ndarray, random_design: np.ndarray, relative_covariance: np.ndarray
) -> FixedEffects:
    """Return the generalized least squares estimate, given the random effects' `relative_covariance`.

    The covariance is Mancl and DeRouen's (2001), which equals a jackknife over participants. Unlike the model's own,
    it is valid in small samples and when the classes have different variances.
    """
    columns, products = np.column_stack([design, visits["value"]]), []
    for rows in visits.groupby("person").indices.values():
        covariance = random_design[rows] @ relative_covariance @ random_design[rows].T + np.eye(len(rows))
        products.append(design[rows].T @ np.linalg.solve(covariance, columns[rows]))
    person_products = np.array(products)
    total = person_products.sum(0)
    inverse = np.linalg.pinv(total[:, :-1])
    coefficients, leave_one_out = inverse @ total[:, -1], total - person_products
    deviations = (np.linalg.pinv(leave_one_out[..., :-1]) @ leave_one_out[..., -1:])[..., 0] - coefficients
    return FixedEffects(coefficients, deviations.T @ deviations, inverse @ person_products[..., :-1] @ inverse)
