"""Stratified group k-fold assignment, for both the outer and the inner cross-validation."""

import numpy as np


def assign_stratified_group_folds(
    person_indices: np.ndarray, strata: np.ndarray, fold_count: int, seed: list[int]
) -> np.ndarray:
    """Return each row's fold index, assigning participants round-robin within `strata`.

    `person_indices` numbers each row's participant from 0. scikit-learn's splitters are not used because they reject
    classes with fewer than `fold_count` members.
    """
    visit_counts = np.bincount(person_indices)
    mean = np.bincount(person_indices, strata) / visit_counts
    # The mean square distinguishes a participant with visits in strata 0 and 2 from one with all visits in stratum 1.
    mean_square = np.bincount(person_indices, np.square(strata)) / visit_counts
    tie_breaker = np.random.default_rng(seed).permutation(len(visit_counts))
    person_order = np.lexsort((tie_breaker, mean_square, mean))
    person_folds = person_order.argsort() % fold_count
    return person_folds[person_indices]
