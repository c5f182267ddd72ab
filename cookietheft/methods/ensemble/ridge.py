"""Ridge regression with each inner fold held out, for a bagged model and a held-out score per training row."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from cookietheft.targets import Target

_MAX_DIRECT_ROWS = 200
_MAX_DIRECT_CELLS = 10_000_000
"""Within both limits, a direct solve is faster than conjugate gradients, although cubic in the row count."""


class InnerFolds(NamedTuple):
    """The inner cross-validation folds, with the sample weights of the model that holds out each fold."""

    fold_indices: np.ndarray
    sample_weights: np.ndarray
    """Each row's weight in each model's loss, of shape (rows, folds). Each column sums to 1."""
    sqrt_weights: np.ndarray
    """The square roots of the weights, after rescaling the weights to a mean of 1 over each model's training rows."""

    @classmethod
    def from_fold_indices(cls, fold_indices: np.ndarray, labels: np.ndarray, target: Target) -> Self:
        """Return the inner folds for `fold_indices`, which holds each row's fold."""
        train_mask = fold_indices[:, None] != np.arange(fold_indices.max() + 1)
        sample_weights = np.zeros(train_mask.shape)
        for fold, rows in enumerate(train_mask.T):
            sample_weights[rows, fold] = target.compute_sample_weights(labels[rows])
        sample_weights /= sample_weights.sum(0)
        return cls(fold_indices, sample_weights, np.sqrt(sample_weights * train_mask.sum(0)))

    def center_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` minus each model's weighted mean, of shape (rows, folds)."""
        return values - (self.sample_weights * values).sum(0)

    def compute_row_coefficients(self, dual: np.ndarray) -> np.ndarray:
        """Return `dual` as coefficients of shape (rows, folds), such that the weights are `features.T @ result`."""
        coefficients = self.sqrt_weights * dual
        return coefficients - self.sample_weights * coefficients.sum(0)


class RidgeFit(NamedTuple):
    """A linear model of the encoded labels (`codes`), with the held-out scores of its training rows."""

    weights: np.ndarray
    """The weights, of shape (features, codes)."""
    bias: np.ndarray
    held_out_scores: np.ndarray


def fit_bagged_ridge(features: Any, codes: np.ndarray, folds: InnerFolds, penalty: float) -> RidgeFit:
    """Return the mean of the inner folds' ridge models, for each column of `codes`. Each column must have mean 0."""
    is_small = features.shape[0] <= _MAX_DIRECT_ROWS and features.shape[0] * features.shape[1] <= _MAX_DIRECT_CELLS
    solve = _solve_directly if is_small else _solve_by_conjugate_gradients
    right_hand_sides = np.stack([folds.sqrt_weights * folds.center_values(code[:, None]) for code in codes.T])
    row_coefficients, predictions = solve(features, right_hand_sides, folds, penalty)
    # The bias omits the training rows' mean code, which is negatively correlated with the held-out rows' codes.
    biases = -(folds.sample_weights * predictions).sum(1, keepdims=True)
    held_out = (predictions + biases)[:, np.arange(len(codes)), folds.fold_indices]
    return RidgeFit(features.T @ row_coefficients.mean(2).T, biases.mean((1, 2)), held_out.T)


def _solve_directly(
    features: Any, right_hand_sides: np.ndarray, folds: InnerFolds, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the models' row coefficients and predictions. Both, like `right_hand_sides`, are (codes, rows, folds)."""
    dense = features.toarray() if sparse.issparse(features) else features
    gram = dense @ dense.T
    sample_weights, sqrt_weights = folds.sample_weights.T, folds.sqrt_weights.T
    centering_terms = sample_weights @ gram
    centering_terms -= (centering_terms * sample_weights).sum(1, keepdims=True) / 2
    centered_gram = gram - centering_terms[:, :, None] - centering_terms[:, None, :]
    systems = sqrt_weights[:, :, None] * centered_gram * sqrt_weights[:, None, :] + penalty * np.eye(len(gram))
    duals = np.linalg.solve(systems, right_hand_sides.T).T
    row_coefficients = np.stack([folds.compute_row_coefficients(dual) for dual in duals])
    return row_coefficients, gram @ row_coefficients


def _solve_by_conjugate_gradients(
    features: Any, right_hand_sides: np.ndarray, folds: InnerFolds, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same as `_solve_directly` at linear cost, by solving all folds' dual problems as one system."""
    shape, transposed = folds.sample_weights.shape, features.T

    def compute_predictions(coefficients: np.ndarray) -> np.ndarray:
        return features @ (transposed @ coefficients)

    def multiply_by_system(dual: np.ndarray) -> np.ndarray:
        return (
            folds.sqrt_weights
            * folds.center_values(compute_predictions(folds.compute_row_coefficients(dual.reshape(shape))))
        ).ravel() + penalty * dual

    system = LinearOperator((folds.sample_weights.size,) * 2, multiply_by_system, dtype=float)
    row_coefficients = np.stack(
        [
            folds.compute_row_coefficients(cg(system, right_hand_side.ravel(), rtol=1e-4)[0].reshape(shape))
            for right_hand_side in right_hand_sides
        ]
    )
    return row_coefficients, np.stack([compute_predictions(coefficients) for coefficients in row_coefficients])
