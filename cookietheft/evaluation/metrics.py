"""Metrics, computed from the out-of-fold scores pooled within each repeat.

The functions take transcript weights of shape (draws, transcripts), so that a point estimate, a subgroup and a whole
bootstrap are the same computation.
"""

from math import inf
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from cookietheft.evaluation.scores import Scores
from cookietheft.targets import BinaryTarget, MulticlassTarget, RegressionTarget
from cookietheft.weights import compute_weighted_mean

ROC_GRID = np.linspace(0, 1, 51)
_RECALL_PREFIX = "recall_"


def compute_binary_confusion(scores: Scores, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the weighted counts of true positives, false negatives, false positives and true negatives.

    Each has shape (draws, repeats).
    """
    is_case, is_positive = scores.labels == 1, scores.predicted == 1
    cells = is_case & is_positive, is_case & ~is_positive, ~is_case & is_positive, ~is_case & ~is_positive
    return tuple(weights @ cell.T.astype(float) for cell in cells)


def compute_confusion_matrix(scores: Scores, class_count: int) -> np.ndarray:
    """Return the weighted counts averaged over repeats, of shape (actual classes, predicted classes)."""
    cells = scores.labels.astype(int) * class_count + scores.predicted.astype(int)
    weights = np.broadcast_to(scores.unit_weights, cells.shape).ravel()
    return np.bincount(cells.ravel(), weights, class_count**2).reshape(class_count, class_count) / len(cells)


def compute_metrics(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric, of shape (draws, repeats). It is NaN in a draw that lacks a required class."""
    function_by_target = {
        BinaryTarget: _compute_binary_metrics,
        MulticlassTarget: _compute_multiclass_metrics,
        RegressionTarget: _compute_regression_metrics,
    }
    with np.errstate(invalid="ignore"):  # in Fortran order, each transcript's weights are contiguous
        return function_by_target[type(scores.target)](scores, np.asfortranarray(weights))


def _compute_binary_metrics(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    tp, fn, fp, tn = compute_binary_confusion(scores, weights)
    recall, specificity = tp / (tp + fn), tn / (tn + fp)
    return {
        "accuracy": (tp + tn) / (tp + fn + fp + tn),
        "balanced_accuracy": (recall + specificity) / 2,
        "precision": np.nan_to_num(tp / (tp + fp)),
        "recall": recall,
        "specificity": specificity,
        "f1": np.nan_to_num(2 * tp / (2 * tp + fp + fn)),
        "auc": np.stack([compute_auc(margin, scores.labels == 1, weights) for margin in scores.margin], 1),
        "brier": compute_weighted_mean(np.square(scores.score - scores.labels), weights),
    }


def _compute_multiclass_metrics(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the multiclass metrics. The Brier score is halved, so that it lies in [0, 1] like the binary one."""
    metrics_by_class = {
        name: _compute_binary_metrics(binary, weights) for name, binary in scores.split_one_vs_rest().items()
    }

    def compute_macro_average(metric: str) -> np.ndarray:
        return np.mean([values[metric] for values in metrics_by_class.values()], 0)

    overall = {
        "accuracy": compute_weighted_mean(scores.predicted == scores.labels, weights),
        "balanced_accuracy": compute_macro_average("recall"),
        "f1": compute_macro_average("f1"),
        "auc": compute_macro_average("auc"),
        "brier": compute_macro_average("brier") * len(metrics_by_class) / 2,
    }
    return overall | {get_recall_metric_name(name): values["recall"] for name, values in metrics_by_class.items()}


def _compute_regression_metrics(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    errors = scores.score - scores.labels
    mean_squared_error, variance = (
        compute_weighted_mean(np.square(errors), weights),
        _compute_weighted_variance(scores.labels, weights),
    )
    return {
        "rmse": np.sqrt(mean_squared_error),
        "mae": compute_weighted_mean(np.abs(errors), weights),
        "r2": 1 - mean_squared_error / np.where(variance > 1e-12 * scores.labels.var(), variance, np.nan),
        "spearman": compute_spearman(scores.margin, scores.labels, weights),
    }


def _compute_weighted_variance(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    deviations = labels - compute_weighted_mean(labels[None], weights)
    return np.average(np.square(deviations), axis=1, weights=weights, keepdims=True)


def compute_chance_levels(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the chance level, of shape (draws,), of each metric that has one.

    For a continuous outcome, chance is predicting the mean.
    """
    if not isinstance(scores.target, RegressionTarget):
        return {metric: np.full(len(weights), level) for metric, level in scores.target.chance_levels.items()}
    zeros = np.zeros(len(weights))
    return {"rmse": np.sqrt(_compute_weighted_variance(scores.labels, weights))[:, 0], "r2": zeros, "spearman": zeros}


def summarize_scores(scores: Scores) -> dict[str, float]:
    """Return each metric's mean over repeats, and its standard deviation over repeats as `<metric>_sd`."""
    values = {name: value[0] for name, value in compute_metrics(scores, scores.unit_weights).items()}
    stds = {f"{name}_sd": value.std(ddof=1) for name, value in values.items() if len(value) > 1}
    means = {name: value.mean() for name, value in values.items()}
    return {name: round(float(value), 4) for name, value in (means | stds).items()}


def compute_roc_curve(scores: Scores) -> np.ndarray:
    """Return the true positive rate at each false positive rate in `ROC_GRID`, averaged over repeats and classes."""
    curves = []
    for binary in scores.split_one_vs_rest().values():
        for margin in binary.margin:
            fpr, tpr, _ = roc_curve(binary.labels, margin, sample_weight=scores.unit_weights[0])
            curves.append(np.interp(ROC_GRID + 1e-12, fpr, tpr))  # the offset selects the top of a vertical step
    return np.mean(curves, 0)


def compute_auc(score: np.ndarray, is_case: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the probability that a case scores higher than a control, of shape (draws,). A tie counts as half."""
    case_weights, control_weights = weights.T[is_case], weights.T[~is_case]
    below = _sum_weights_below(score[is_case], score[~is_case], control_weights.T)
    return np.einsum("cd,dc->d", case_weights, below) / (case_weights.sum(0) * control_weights.sum(0))


def compute_spearman(predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation, of shape (draws, repeats), for `predictions` of shape (repeats, transcripts).

    Constant predictions score 0.
    """
    label_ranks = _compute_standardized_ranks(labels, weights)
    return np.stack(
        [(weights * label_ranks * _compute_standardized_ranks(repeat, weights)).sum(1) for repeat in predictions], 1
    )


def _compute_standardized_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return ranks with a weighted mean of 0 and a weighted sum of squares of 1."""
    centered = _sum_weights_below(values, values, weights) / weights.sum(1, keepdims=True) - 0.5
    norm = np.sqrt((weights * np.square(centered)).sum(1, keepdims=True))
    return centered / np.where(norm > 1e-9, norm, np.inf)


def _sum_weights_below(values: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total weight of the `others` that are lower than each of `values`. A tie counts as half."""
    order = others.argsort()
    # Row k holds the total weight of the k lowest values. Whole rows are much faster to gather than columns.
    cumulative_weights = np.zeros((len(others) + 1, len(weights)))
    np.cumsum(weights.T[order], 0, out=cumulative_weights[1:])
    below, below_or_tied = (others[order].searchsorted(values, side) for side in ("left", "right"))
    sums = cumulative_weights[below]
    is_tied = below != below_or_tied
    sums[is_tied] = (sums[is_tied] + cumulative_weights[below_or_tied[is_tied]]) / 2
    return sums.T


class MetricSpec(NamedTuple):
    """The display title, range and direction of a metric."""

    title: str
    lower_bound: float = 0
    upper_bound: float = 1
    direction: int = 1
    """1 if higher is better, and -1 if lower is better."""
    has_interval: bool = True


_METRIC_SPECS = {
    "accuracy": MetricSpec("accuracy"),
    "balanced_accuracy": MetricSpec("balanced accuracy"),
    "precision": MetricSpec("precision", has_interval=False),
    "recall": MetricSpec("sensitivity"),
    "specificity": MetricSpec("specificity"),
    "f1": MetricSpec("F1"),
    "auc": MetricSpec("AUC"),
    "brier": MetricSpec("Brier score", direction=-1, has_interval=False),
    "rmse": MetricSpec("RMSE", upper_bound=inf, direction=-1),
    "mae": MetricSpec("MAE", upper_bound=inf, direction=-1),
    "r2": MetricSpec("R²", lower_bound=-inf),
    "spearman": MetricSpec("Spearman's ρ", lower_bound=-1),
}


def get_recall_metric_name(class_name: str) -> str:
    """Return the name of the metric for one class's recall, for a multiclass target."""
    return _RECALL_PREFIX + class_name


def get_metric_spec(metric: str) -> MetricSpec:
    """Return the specification of `metric`, which may be a per-class recall."""
    if metric.startswith(_RECALL_PREFIX):
        return MetricSpec(f"recall of {metric.removeprefix(_RECALL_PREFIX)}")
    return _METRIC_SPECS[metric]
