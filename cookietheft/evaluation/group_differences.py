"""Effect sizes of the interpretable speech measures, between classes or against a continuous outcome.

Each participant counts once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from cookietheft.evaluation.cohort import get_min_sample_size
from cookietheft.features.description import describe_speech_by_task
from cookietheft.targets import RegressionTarget, Target

_TOLERANCE = 1e-9
ALL_PARTICIPANTS = "everyone"


class SlopeEstimate(NamedTuple):
    """A regression slope, with its standard error and degrees of freedom."""

    value: float
    standard_error: float
    df: float

    @property
    def p_value(self) -> float:
        """The two-sided p-value of the t-test for a slope of 0."""
        return float(2 * stdtr(self.df, -abs(self.value) / self.standard_error))


class EffectSize(NamedTuple):
    """An effect in standard deviations, with a 95% confidence interval."""

    value: float
    low: float
    high: float
    p_value: float

    @classmethod
    def from_slope(cls, slope: SlopeEstimate, scale: float, scale_relative_error: float) -> EffectSize:
        """Return the standardized effect `slope / scale`.

        `scale_relative_error` is the standard error of `scale`, as a proportion of `scale`.
        """
        value = slope.value / scale
        half_width = stdtrit(slope.df, 0.975) * np.hypot(slope.standard_error / scale, value * scale_relative_error)
        return cls(float(value), float(value - half_width), float(value + half_width), slope.p_value)


def estimate_slope(
    values: np.ndarray, predictor: np.ndarray, covariates: np.ndarray, groups: np.ndarray
) -> SlopeEstimate | None:
    """Return a regression slope with an HC2 standard error and Satterthwaite's degrees of freedom.

    For two groups and no covariates, this is Welch's test. Return None if the predictor is collinear with the
    covariates, the residuals are zero, or there are fewer than 2 residual degrees of freedom.
    """
    basis = _compute_orthonormal_basis(covariates)
    residualized = predictor - basis @ (basis.T @ predictor)
    residual_df = len(values) - basis.shape[1] - 1
    if residual_df < 2 or residualized.std() <= _TOLERANCE * predictor.std():
        return None
    weights = residualized / (residualized @ residualized)
    value = weights @ values
    residuals = values - basis @ (basis.T @ values) - value * residualized
    if residuals.std() <= _TOLERANCE * np.abs(values).max():
        return None
    leverage = np.square(basis).sum(1) + weights * residualized
    variance_terms = np.square(weights * residuals) / np.maximum(1 - leverage, _TOLERANCE)
    variances = np.bincount(groups, variance_terms)
    df = variances.sum() ** 2 / (np.square(variances) / (np.bincount(groups) - 1)).sum()
    return SlopeEstimate(float(value), float(np.sqrt(variances.sum())), float(min(df, residual_df)))


def _compute_orthonormal_basis(covariates: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span a constant and the covariates, which may be collinear."""
    varying = covariates[:, np.ptp(covariates, axis=0) > 0]
    scaled = (varying - varying.mean(0)) / varying.std(0)
    left_vectors, singular_values, _ = np.linalg.svd(
        np.column_stack([np.ones(len(scaled)), scaled]), full_matrices=False
    )
    return left_vectors[:, singular_values > _TOLERANCE * singular_values[0]]


class MeanAndSD(NamedTuple):
    """A sample's mean and standard deviation."""

    mean: float
    std: float


@dataclass
class EffectTest:
    """An effect size, with its sample size and q-value."""

    effect: EffectSize
    person_count: int
    missing_count: int
    """The number of participants who were excluded because the measure or a covariate is missing."""
    q_value: float = np.nan
    """The Benjamini-Hochberg adjusted p-value: the lowest false discovery rate at which the effect is significant."""


@dataclass
class GroupDifference:
    """The effect for one measure: in one class against the least impaired, or against a continuous outcome.

    A field is None if it cannot be estimated or reported.
    """

    measure: str
    group: str
    is_annotated: bool
    reference_summary: MeanAndSD | None = None
    group_summary: MeanAndSD | None = None
    unadjusted: EffectTest | None = None
    adjusted: EffectTest | None = None


class _PersonData(NamedTuple):
    labels: pd.Series
    values: pd.DataFrame
    covariates: pd.DataFrame


def compute_group_differences(
    table: pd.DataFrame, target: Target, covariates: Mapping[str, str], content_units: Sequence[str] = ()
) -> list[GroupDifference]:
    """Return the effect for each measure and group.

    `covariates` maps each name to its column. The false discovery rate is controlled separately for the unadjusted
    tests and for the adjusted tests.
    """
    values = describe_speech_by_task(table, content_units)
    person_data = _aggregate_by_person(
        table, target, values, [covariates[name] for name in get_available_covariates(table, covariates)]
    )
    groups = (
        {0: ALL_PARTICIPANTS} if isinstance(target, RegressionTarget) else dict(list(enumerate(target.group_names))[1:])
    )
    differences = []
    for name in values:
        for label, group in groups.items():
            difference = GroupDifference(name, group, is_annotated=bool(values[name].notna().any()))
            if difference.is_annotated:
                _fill_group_difference(difference, person_data, None if isinstance(target, RegressionTarget) else label)
            differences.append(difference)
    _assign_q_values([difference.unadjusted for difference in differences if difference.unadjusted])
    _assign_q_values([difference.adjusted for difference in differences if difference.adjusted])
    return differences


def get_available_covariates(table: pd.DataFrame, covariates: Mapping[str, str]) -> list[str]:
    """Return the names of the covariates to adjust for: those with at least one known value."""
    return [name for name, column in covariates.items() if table[column].notna().any()]


def select_most_impaired_visits(table: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return each participant's rows in the most impaired of their classes, or all rows for a continuous outcome."""
    if isinstance(target, RegressionTarget):
        return table
    return table[table["label"] == table.groupby("group")["label"].transform("max")]


def _aggregate_by_person(table: pd.DataFrame, target: Target, values: pd.DataFrame, columns: list[str]) -> _PersonData:
    """Return each participant's means over visits.

    A participant who changes class counts in the most impaired one, with only their visits in that class.
    """
    table = select_most_impaired_visits(table, target)
    person_ids = table["group"]
    covariates = pd.DataFrame(index=person_ids.drop_duplicates().sort_values())
    for column in columns:
        visits = table[column].groupby(person_ids)
        covariates[column] = visits.mean() if pd.api.types.is_numeric_dtype(table[column]) else visits.first()
    return _PersonData(
        table["label"].groupby(person_ids).mean(), values.loc[table.index].groupby(person_ids).mean(), covariates
    )


def _fill_group_difference(difference: GroupDifference, person_data: _PersonData, label: int | None) -> None:
    """Set the summaries and tests of `difference`. `label` is None for a continuous outcome."""
    labels = person_data.labels if label is None else person_data.labels[person_data.labels.isin([0, label])]
    values = person_data.values.loc[labels.index, difference.measure].dropna()
    predictor = labels[values.index] if label is None else (labels[values.index] == label).astype(float)
    samples = [values] if label is None else [values[predictor == 0], values[predictor == 1]]
    if min(map(len, samples)) < get_min_sample_size():
        return
    summaries = [MeanAndSD(sample.mean(), sample.std()) for sample in samples]
    difference.group_summary = summaries[-1]
    if label is None:
        scale, scale_relative_error = values.std() / (predictor.std() or np.nan), 0.0
    else:
        difference.reference_summary = summaries[0]
        scale, scale_relative_error = _compute_hedges_scale(samples)

    def test_effect(covariates: pd.DataFrame) -> EffectTest | None:
        complete_rows = covariates.loc[values.index].dropna()
        regressor = predictor[complete_rows.index].to_numpy()
        groups = np.zeros(len(regressor), int) if label is None else regressor.astype(int)
        if not scale > 0 or np.bincount(groups, minlength=len(samples)).min() < get_min_sample_size():
            return None
        design = (
            pd.get_dummies(complete_rows).to_numpy(float)
            if len(complete_rows.columns)
            else np.empty((len(regressor), 0))
        )
        slope = estimate_slope(values[complete_rows.index].to_numpy(), regressor, design, groups)
        return (
            EffectTest(
                EffectSize.from_slope(slope, scale, scale_relative_error), len(regressor), len(labels) - len(regressor)
            )
            if slope
            else None
        )

    difference.unadjusted = test_effect(person_data.covariates[[]])
    if len(person_data.covariates.columns):
        difference.adjusted = test_effect(person_data.covariates)


def _compute_hedges_scale(samples: list[pd.Series]) -> tuple[float, float]:
    """Return the pooled SD, with the small-sample bias correction of Hedges' g, and its relative standard error."""
    df = sum(len(sample) - 1 for sample in samples)
    pooled_std = np.sqrt(sum((len(sample) - 1) * sample.var() for sample in samples) / df)
    return pooled_std / (1 - 3 / (4 * df - 1)), 1 / np.sqrt(2 * df)


def _assign_q_values(tests: list[EffectTest]) -> None:
    if tests:
        for test, q in zip(tests, false_discovery_control([test.effect.p_value for test in tests])):
            test.q_value = float(q)
