"""Linear models for any target, stored as arrays of weights."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC
from threadpoolctl import ThreadpoolController

from cookietheft.errors import UserError
from cookietheft.targets import BINARY_TARGET, BinaryTarget, RegressionTarget, Target

LinearWeights = dict[str, np.ndarray]
"""A linear model's "weights" and "bias"."""
_THREAD_POOLS = ThreadpoolController()


def fit_linear(
    features: Any, labels: np.ndarray, c: float = 1.0, svm: bool = False, *, target: Target = BINARY_TARGET
) -> LinearWeights:
    """Return the weights of a class-balanced logistic regression, or of a linear SVM if `svm` is true.

    For a continuous outcome, the model is ridge regression with the penalty 1/`c`.
    """
    features = features.tocsr() if issparse(features) else np.asarray(features, np.float64)
    labels = np.asarray(labels)
    if features.ndim != 2 or features.shape[0] != len(labels):
        raise UserError(
            f"invalid features shape {features.shape}: expected a 2-D array with one row per label ({len(labels)})"
        )
    if not np.isfinite(features.data if issparse(features) else features).all():
        raise UserError("features contain missing or infinite values; impute them before fitting a linear model")
    if not c > 0:
        raise UserError(f"invalid c={c}: expected a number above 0")
    if svm and not isinstance(target, BinaryTarget):
        raise UserError("the linear SVM needs two classes; remove svm=True")
    if isinstance(target, RegressionTarget):
        return _fit_estimator(Ridge(alpha=1 / c, tol=1e-8), features, labels)
    if not np.array_equal(np.unique(labels), np.arange(target.output_count)):
        raise UserError(
            f"the training labels must contain each of {target.output_count} classes, numbered from 0, and no others; "
            "add transcripts, or pass target=data.target in a custom method"
        )
    if svm:
        return _fit_estimator(SVC(C=c, kernel="linear", class_weight="balanced"), features, labels.astype(int))
    return _fit_estimator(
        LogisticRegression(alpha=1 / c, class_weight="balanced", max_iter=2000), features, labels.astype(int)
    )


def _fit_estimator(estimator: Any, features: Any, labels: np.ndarray) -> LinearWeights:
    """Fit `estimator`, and return its weights and bias.

    Their shapes are (width,) and (1,) for a binary or continuous target, and (width, classes) and (classes,) otherwise.
    """
    # At this problem size, extra threads only add overhead. `fit_linear` has already validated the inputs.
    with _THREAD_POOLS.limit(limits=1), config_context(assume_finite=True, skip_parameter_validation=True):
        estimator.fit(features, labels)
    weights = np.atleast_2d(estimator.coef_)
    return {"weights": weights[0] if len(weights) == 1 else weights.T, "bias": np.atleast_1d(estimator.intercept_)}


def fit_standardised(
    features: np.ndarray, labels: np.ndarray, c: float = 1.0, svm: bool = False, *, target: Target = BINARY_TARGET
) -> LinearWeights:
    """Run `fit_linear` on standardized features, and return weights that apply to the unscaled features."""
    standardizer = FeatureStandardizer(features)
    return standardizer.unscale_weights(fit_linear(standardizer.values, labels, c, svm, target=target))


class FeatureStandardizer:
    """Features standardized to mean 0 and standard deviation 1 in each column, available as `values`."""

    def __init__(self, features: np.ndarray) -> None:
        self.values = np.array(features, np.float64)
        if self.values.ndim != 2:
            raise UserError(
                f"invalid features shape {self.values.shape}: expected a 2-D array with one row per transcript"
            )
        self.mean = self.values.mean(0)
        self.values -= self.mean
        self.std = np.sqrt(np.einsum("rc,rc->c", self.values, self.values) / len(self.values))
        self.std[self.std < 1e-9] = 1
        self.values /= self.std

    def unscale_weights(self, model: LinearWeights) -> LinearWeights:
        """Convert a linear model that was fitted to `values` into the equivalent model of the unscaled features."""
        weights = (model["weights"].T / self.std).T
        return {"weights": weights, "bias": model["bias"] - self.mean @ weights}


def score_linear(arrays: LinearWeights, features: Any, *, target: Target = BINARY_TARGET) -> np.ndarray:
    """Return the linear model's score for each row of `features`, in the format that `target` defines."""
    return target.from_linear(features @ arrays["weights"] + arrays["bias"])


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` scaled to unit length along the last axis."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
