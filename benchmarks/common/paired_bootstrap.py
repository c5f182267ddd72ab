"""Metrics on resampled participants and repeats. All methods get the same resamples, so differences are paired."""

import numpy as np
import pandas as pd

from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.metrics import compute_auc

_RESAMPLE_COUNT = 400


def sample_fold(labels: np.ndarray, class_size: int, repeat: int) -> Fold:
    """Return a fold that trains on a seeded sample of `class_size` rows per class, and tests on all other rows."""
    rng = np.random.default_rng([class_size, repeat])
    train_indices = np.concatenate(
        [rng.choice(np.flatnonzero(labels == label), class_size, replace=False) for label in (0, 1)]
    )
    return Fold("speaker", repeat, np.sort(train_indices), np.setdiff1d(np.arange(len(labels)), train_indices))


class PairedBootstrap:
    """Fixed bootstrap weights for the participants of a corpus and the repeats of a cross-validation."""

    def __init__(self, table: pd.DataFrame, repeats: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        participant_indices = table["group"].factorize()[0]
        self.row_weights = _sample_weights(participant_indices.max() + 1, rng)[:, participant_indices]
        self.repeat_weights = _sample_weights(repeats, rng)

    def compute_metric(self, metric: str, scores: pd.DataFrame) -> np.ndarray:
        """Return the mean of `metric` over the repeats in `scores`, of shape (1 + resamples,).

        The first element is the point estimate.
        """
        values_by_repeat = [
            _METRIC_FUNCTIONS[metric](repeat_scores, self.row_weights[:, repeat_scores["row"]])
            for _, repeat_scores in scores.groupby("repeat")
        ]
        return np.average(np.transpose(values_by_repeat), 1, self.repeat_weights)


def format_with_standard_error(estimates: np.ndarray, sign: str = "") -> str:
    """Return the point estimate and standard error of a result of `compute_metric`, such as `0.770 (0.028)`."""
    return f"{estimates[0]:{sign}.3f} ({estimates[1:].std():.3f})"


def _sample_weights(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a row of ones, then Bayesian bootstrap weights, which never leave a class empty."""
    return np.vstack([np.ones(count), rng.exponential(size=(_RESAMPLE_COUNT, count))])


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ values / weights.sum(1)


def _compute_balanced_accuracy(scores: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    labels = scores["label"].to_numpy()
    is_correct = scores["predicted"].to_numpy() == labels
    return np.mean([_compute_weighted_mean(is_correct, weights * (labels == label)) for label in (0, 1)], 0)


def _compute_margin_auc(scores: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    return compute_auc(scores["margin"].to_numpy(), scores["label"].to_numpy() == 1, weights)


def _compute_rmse(scores: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    return np.sqrt(_compute_weighted_mean(np.square(scores["score"] - scores["label"]).to_numpy(), weights))


_METRIC_FUNCTIONS = {"balanced accuracy": _compute_balanced_accuracy, "AUC": _compute_margin_auc, "RMSE": _compute_rmse}
