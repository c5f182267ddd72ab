"""The covariate-adjusted AUC (Janes and Pepe, 2009): discrimination among participants with like covariates.

The margins are regressed on the covariates among the controls, and the AUC is that of the residuals. It is computed
within each site, and averaged with the sites' sizes as weights. Each bootstrap sample refits the regression.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.evaluation.cohort import get_min_sample_size
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.intervals import Bootstrap
from cookietheft.evaluation.scores import Scores

_MIN_RESIDUAL_DF = 3
_MAX_BLOCK_VALUES = 1 << 21


class AdjustmentDesign(NamedTuple):
    """The rows on which the adjusted AUC can be estimated, with their regressors and strata."""

    rows: np.ndarray
    regressors: np.ndarray
    """The standardized covariates and an indicator for each stratum, of shape (rows, columns)."""
    strata: np.ndarray


def build_adjustment_design(
    table: pd.DataFrame, rows: np.ndarray, covariates: Mapping[str, str], strata: Mapping[str, str]
) -> AdjustmentDesign | None:
    """Return the design for `rows` of `table`, or None if too few cases and controls can be compared.

    It has the complete cases whose categories occur among the controls, in the strata that have both classes.
    `covariates` and `strata` map names to columns.
    """
    columns, stratum_columns = list(covariates.values()), list(strata.values())
    used = table.reset_index(drop=True).iloc[rows].dropna(subset=columns + stratum_columns)
    for column in columns:
        if not pd.api.types.is_numeric_dtype(used[column]):
            used = used[used[column].isin(used[column][used["label"] == 0])]
    if stratum_columns:
        used = used[used.groupby(stratum_columns)["label"].transform("nunique") == 2]
    control_count, case_count = (used["group"][used["label"] == label].nunique() for label in (0, 1))
    if min(control_count, case_count) < get_min_sample_size():
        return None
    stratum_indices = used.groupby(stratum_columns).ngroup().to_numpy() if stratum_columns else np.zeros(len(used), int)
    values = pd.get_dummies(used[columns], drop_first=True).to_numpy(float) if columns else np.empty((len(used), 0))
    values = values[:, np.ptp(values, axis=0) > 0]
    regressors = np.column_stack([(values - values.mean(0)) / values.std(0), pd.get_dummies(stratum_indices)])
    control_rank = np.linalg.matrix_rank(regressors[used["label"] == 0])
    if control_rank < regressors.shape[1] or (values.size and control_count < control_rank + _MIN_RESIDUAL_DF):
        return None
    return AdjustmentDesign(used.index.to_numpy(), regressors, stratum_indices)


def estimate_adjusted_auc(scores: Scores, bootstrap: Bootstrap, design: AdjustmentDesign) -> Estimate:
    """Return the adjusted AUC, averaged over repeats. `scores` and `bootstrap` are those of the design's rows."""
    value = _compute_adjusted_auc(scores, scores.unit_weights, design)[0]
    blocks = np.array_split(bootstrap.weights, 1 + bootstrap.weights.size // _MAX_BLOCK_VALUES)
    draws = np.concatenate([_compute_adjusted_auc(scores, weights, design) for weights in blocks])
    # A misclassified pseudo-participant ranks at chance, and a correct one like the real participants.
    real_weights = np.column_stack([bootstrap.weights[:, scores.labels == label].sum(1) for label in (0, 1)])
    misclassified, correct = np.transpose(bootstrap.mirrored_pseudo_weights, (3, 0, 1, 2))
    informative_share = ((real_weights + correct) / (real_weights + correct + misclassified)).prod(-1)
    return Estimate.from_draws(value, (0.5 + informative_share * (draws - 0.5)).ravel())


def _compute_adjusted_auc(scores: Scores, weights: np.ndarray, design: AdjustmentDesign) -> np.ndarray:
    """Return the adjusted AUC, of shape (draws,). It is NaN in a draw where no stratum has both classes."""
    is_case, regressors = scores.labels, design.regressors
    control_weights, controls = weights[:, ~is_case], regressors[~is_case]
    gram = control_weights @ (controls[:, :, None] * controls[:, None]).reshape(len(controls), -1)
    inverse = np.linalg.pinv(gram.reshape(len(weights), controls.shape[1], -1), 1e-10, hermitian=True)
    stratum_sizes = np.bincount(design.strata, scores.unit_weights[0])
    by_repeat = []
    for margin in scores.margin:
        coefficients = np.matvec(inverse, control_weights * margin[~is_case] @ controls)
        residuals = (margin - coefficients @ regressors.T).round(9)  # so that equal residuals tie
        masks = (design.strata == stratum for stratum in range(len(stratum_sizes)))
        aucs = np.array([_compute_auc_by_draw(residuals[:, mask], is_case[mask], weights[:, mask]) for mask in masks])
        with np.errstate(invalid="ignore"):
            by_repeat.append(stratum_sizes @ np.nan_to_num(aucs) / (stratum_sizes @ ~np.isnan(aucs)))
    return np.mean(by_repeat, 0)


def _compute_auc_by_draw(values: np.ndarray, is_case: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted AUC of each row of `values`, of shape (draws,). A tie counts as half."""
    concordant = np.zeros(len(values))
    for tie_break in (-1e-10, 1e-10):
        order = (values + tie_break * is_case).argsort(1)
        sorted_weights, is_sorted_case = np.take_along_axis(weights, order, 1), is_case[order]
        concordant += np.vecdot(sorted_weights * is_sorted_case, (sorted_weights * ~is_sorted_case).cumsum(1)) / 2
    with np.errstate(invalid="ignore"):
        return concordant / (weights[:, is_case].sum(1) * weights[:, ~is_case].sum(1))
