"""Synthetic datasets with a latent severity, for binary, multiclass and regression targets."""

import numpy as np
import pytest

from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.params import CVConfig
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget
from tests.support.factories import make_sentence, make_table

THREE_CLASSES, MMSE = MulticlassTarget(names=("control", "mild", "severe")), RegressionTarget(name="mmse")
parametrize_targets = pytest.mark.parametrize(
    "target", [BINARY_TARGET, THREE_CLASSES, MMSE], ids=lambda target: target.kind
)
VECTORS_ENSEMBLE = Ensemble(views="vectors")


def make_labels(severity, target):
    """Return labels of `target` for the `severity` values. Classes have unequal sizes."""
    if target == MMSE:
        return 24 - 4 * severity
    return np.searchsorted(np.quantile(severity, [0.6] if target == BINARY_TARGET else [0.5, 0.8]), severity)


def make_signal_dataset(signal, labels, target, rng):
    """Return a dataset of 4-dimensional vectors whose first component is `signal`. The other features are noise."""
    values = np.column_stack([signal, rng.standard_normal((len(labels), 3))])
    table = make_table([make_sentence(int(seed), 6) for seed in rng.integers(10**9, size=len(labels))], labels)
    return Dataset(table, {"participant": TokenVectors.from_arrays(values[:, None])}, target=target)


def make_severity_dataset(count, target, strength=1.0, seed=0):
    """Return a dataset whose vectors encode a latent severity, scaled by `strength`, with unit noise."""
    rng = np.random.default_rng(seed)
    severity = rng.standard_normal(count)
    return make_signal_dataset(
        strength * severity + rng.standard_normal(count), make_labels(severity, target), target, rng
    )


def make_fold_list(data, folds=4):
    """Return one repeat of cross-validation folds, stratified by `data.target`."""
    return list(iter_folds(make_folds(data.table, CVConfig(folds=folds, repeats=1), data.target)))
