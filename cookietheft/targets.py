"""The prediction target: binary, multiclass or continuous. A table's `label` column holds its values.

| Target | `label` | A method's scores |
|---|---|---|
| `BinaryTarget` | 0 for a control, 1 for a case | (transcripts,) from 0 to 1, higher for cases |
| `MulticlassTarget` | 0, 1, 2 ... from least to most impaired | (transcripts, classes), each row summing to 1 |
| `RegressionTarget` | the continuous outcome | (transcripts,) in the outcome's unit |

Test a target's type with `isinstance`. Its `kind` field is for stored files and page templates.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal, override

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cookietheft.weights import compute_weighted_mean

Threshold = float | Sequence[float]
"""The score above which a transcript is a case or, for a multiclass target, the divisor of each class's score."""
_STRATUM_COUNT = 4


class _Target(BaseModel):
    model_config = ConfigDict(frozen=True)

    primary_metrics: ClassVar[tuple[str, ...]]
    """The metrics by which methods are compared. The first is the main metric."""
    main_metric_direction: ClassVar[int]
    """1 if a higher main metric is better, and -1 if a lower one is."""

    def from_linear(self, values: np.ndarray) -> np.ndarray:
        """Return the scores for a linear model's decision values, which have the same shape."""
        return values

    def to_linear(self, scores: np.ndarray) -> np.ndarray:
        """Return the decision values for `scores`. This is the inverse of `from_linear`."""
        return scores

    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the scores for a network's `outputs`, of shape (transcripts, outputs)."""
        return outputs[:, 0]

    def to_columns(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return scores or margins as table columns whose names start with `name`."""
        return {name: values}

    def from_columns(self, name: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the array that `to_columns` stored in `columns`."""
        return np.asarray(columns[name])


class _ClassificationTarget(_Target):
    primary_metrics = ("balanced_accuracy", "auc")
    main_metric_direction = 1
    names: tuple[str, ...]

    @property
    def output_count(self) -> int:
        """The number of outputs that a network needs."""
        return len(self.names)

    @property
    def group_names(self) -> tuple[str, ...]:
        """The display name of each class's participants."""
        return self.names

    @property
    def chance_levels(self) -> dict[str, float]:
        """The expected value of each primary metric for random predictions."""
        return {"balanced_accuracy": 1 / len(self.names), "auc": 0.5}

    def compute_main_metric(self, labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the balanced accuracy over the classes in `labels`, of shape (draws, repeats).

        `predicted` has the shape (repeats, transcripts), and `weights` (draws, transcripts).
        """
        recalls = [
            compute_weighted_mean(predicted[:, labels == label] == label, weights[:, labels == label])
            for label in np.unique(labels)
        ]
        return np.mean(recalls, 0)

    def get_group_masks(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Return a mask of shape (transcripts,) for each group that the report describes separately."""
        return {name: labels == label for label, name in enumerate(self.group_names)}

    def compute_strata(self, labels: np.ndarray) -> np.ndarray:
        """Return each row's stratum index, for stratified folds and bootstrap resampling."""
        return np.asarray(labels, int)

    def compute_base_rate(self, labels: np.ndarray) -> Threshold:
        """Return the class proportions, the threshold at which probabilities weight the classes equally."""
        proportions = np.bincount(labels, minlength=self.output_count) / len(labels)
        return float(proportions[1]) if self.output_count == 2 else proportions.tolist()

    def is_reference(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the reference group, with which a new participant's measures are compared."""
        return labels == 0

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        """Return each transcript's weight in a loss, so that the classes have equal total weight."""
        return (len(labels) / (len(self.names) * np.bincount(labels).clip(1)))[labels]


class BinaryTarget(_ClassificationTarget):
    """Two classes: controls (0) and cases (1)."""

    kind: Literal["two classes"] = "two classes"
    names: tuple[str, str] = ("control", "case")

    @property
    @override
    def group_names(self) -> tuple[str, ...]:
        return "controls", "cases"

    @override
    def from_linear(self, values: np.ndarray) -> np.ndarray:
        return sigmoid(values)

    @override
    def to_linear(self, scores: np.ndarray) -> np.ndarray:
        return logit(scores)

    @override
    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return _compute_softmax(outputs)[:, 1]

    def is_valid_scores(self, scores: np.ndarray, count: int) -> bool:
        """Return whether `scores` holds probabilities of shape (count,)."""
        return scores.shape == (count,) and _are_probabilities(scores)

    def predict_labels(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return a mask of the transcripts that are predicted to be cases."""
        return scores > threshold

    def compute_margins(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return the log-odds of `scores` relative to `threshold`, which are zero at the decision boundary."""
        return logit(scores) - logit(np.asarray(threshold))


class MulticlassTarget(_ClassificationTarget):
    """Three or more classes, ordered from least to most impaired."""

    kind: Literal["several classes"] = "several classes"

    @override
    def from_linear(self, values: np.ndarray) -> np.ndarray:
        return _compute_softmax(values)

    @override
    def to_linear(self, scores: np.ndarray) -> np.ndarray:
        return np.log(scores.clip(1e-15))

    @override
    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return _compute_softmax(outputs)

    def is_valid_scores(self, scores: np.ndarray, count: int) -> bool:
        """Return whether `scores` holds probabilities of shape (count, classes), with rows that sum to 1."""
        return scores.shape == (count, len(self.names)) and _are_probabilities(scores) and np.allclose(scores.sum(1), 1)

    def predict_labels(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return the index of each row's highest score after division by `threshold`."""
        return (scores / np.asarray(threshold)).argmax(1)

    def compute_margins(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return each class's one-vs-rest log-odds under equal class priors, of shape (transcripts, classes)."""
        reweighted = scores / np.asarray(threshold)
        return logit(reweighted / reweighted.sum(1, keepdims=True))

    @override
    def to_columns(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{name}_{label}": column for label, column in enumerate(values.T)}

    @override
    def from_columns(self, name: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.stack([columns[f"{name}_{label}"] for label in range(len(self.names))], -1)


class RegressionTarget(_Target):
    """A continuous outcome, read from the column `name`."""

    primary_metrics = ("rmse", "spearman")
    main_metric_direction = -1
    output_count: ClassVar[int] = 1
    group_names: ClassVar[tuple[str, ...]] = ("everyone",)
    kind: Literal["number"] = "number"
    name: str

    def compute_main_metric(self, labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the RMSE, of shape (draws, repeats), with the arguments' shapes as for classes."""
        return np.sqrt(compute_weighted_mean(np.square(predicted - labels), weights))

    def get_group_masks(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Return the mask of a single group that holds every transcript."""
        return {self.group_names[0]: np.ones(len(labels), bool)}

    def compute_strata(self, labels: np.ndarray) -> np.ndarray:
        """Return each row's quartile index. Tied values can result in fewer than four strata."""
        quantiles = np.quantile(labels, np.arange(1, _STRATUM_COUNT) / _STRATUM_COUNT)
        return np.unique(np.searchsorted(quantiles, labels), return_inverse=True)[1]

    def compute_base_rate(self, labels: np.ndarray) -> Threshold:
        """Return an unused placeholder, since a continuous outcome has no threshold."""
        return 0.5

    def is_reference(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the reference group, which holds every transcript."""
        return np.ones(len(labels), bool)

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        """Return a weight of 1 for each transcript."""
        return np.ones(len(labels))

    def is_valid_scores(self, scores: np.ndarray, count: int) -> bool:
        """Return whether `scores` has the shape (count,)."""
        return scores.shape == (count,)

    def predict_labels(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return `scores`, which are the predicted outcomes."""
        return scores

    def compute_margins(self, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        """Return `scores` unchanged, since there is no decision boundary."""
        return scores


Target = Annotated[BinaryTarget | MulticlassTarget | RegressionTarget, Field(discriminator="kind")]
BINARY_TARGET = BinaryTarget()


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    from scipy.special import softmax  # imported lazily to keep `--help` fast

    return softmax(logits.astype(np.float64), axis=1)


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return the logistic function of `x`, in float64."""
    return 0.5 + 0.5 * np.tanh(np.asarray(x, np.float64) / 2)


def logit(p: np.ndarray | float) -> np.ndarray:
    """Return the log-odds of `p`, clipped to stay finite."""
    p = np.clip(p, 1e-15, 1 - 1e-15)
    return np.log(p / (1 - p))
