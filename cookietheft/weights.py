"""Transcript weights, which give each participant the same influence on an estimate."""

import numpy as np


def compute_person_weights(person_ids: np.ndarray) -> np.ndarray:
    """Return each row's weight: 1 divided by the number of rows that its participant has."""
    _, person_indices, row_counts = np.unique(person_ids, return_inverse=True, return_counts=True)
    return 1 / row_counts[person_indices]


def compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted means, of shape (draws, repeats), of `values` of shape (repeats, transcripts)."""
    return weights @ values.T / weights.sum(1, keepdims=True)
