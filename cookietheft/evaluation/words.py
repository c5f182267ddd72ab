"""The words whose rate of use is associated with the outcome. Each participant counts once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, diags
from scipy.stats import false_discovery_control

from cookietheft.evaluation.cohort import get_min_group_size, get_min_sample_size
from cookietheft.evaluation.group_differences import select_most_impaired_visits
from cookietheft.features.terms import count_terms
from cookietheft.targets import BinaryTarget, RegressionTarget, Target
from cookietheft.transcripts.language import is_word, tokenize_words

PERMUTATION_COUNT = 20_000
_BLOCK_SIZE = 1000
_WORDS_PER_RATE = 1000


class WordDifference(NamedTuple):
    """One word's association with the outcome."""

    word: str
    rates: dict[str, float]
    """The mean number of uses per 1,000 words, by class."""
    effect: float
    """Hedges' g for two classes, and otherwise the correlation with the class's index or the outcome."""
    p_value: float
    q_value: float


def compute_word_differences(table: pd.DataFrame, target: Target, seed: int = 0) -> list[WordDifference]:
    """Return the words that enough participants used for them to be shown, the most significant first.

    Most rates are zero, which a t-test handles badly in unequal classes, so the p-values come from permutations.
    """
    people = select_most_impaired_visits(table, target).groupby("group")
    labels = people["label"].mean().to_numpy()
    masks = target.get_group_masks(labels)
    words, counts = count_terms(
        (word for text in texts for word in tokenize_words(text.lower()) if is_word(word))
        for _, texts in people["participant"]
    )
    is_common = np.bincount(counts.indices, minlength=len(words)) >= get_min_group_size()
    if min(mask.sum() for mask in masks.values()) < get_min_sample_size() or not is_common.any():
        return []
    rates = csr_matrix(diags(_WORDS_PER_RATE / counts.sum(1).A1.clip(1)) @ counts[:, is_common])
    outcome = labels - labels.mean()
    covariances = rates.T @ outcome / len(labels)
    variances = rates.power(2).mean(0).A1 - np.square(rates.mean(0).A1)
    effects = covariances / np.sqrt(np.maximum(variances * outcome.var(), 1e-12))
    if isinstance(target, BinaryTarget):  # the point-biserial correlation, converted to Hedges' g
        df = len(labels) - 2
        effects *= np.sqrt(df / len(labels) / outcome.var() / np.maximum(1 - effects**2, 1e-12)) * (
            1 - 3 / (4 * df - 1)
        )
    p_values = _compute_permutation_p_values(rates, outcome, seed)
    class_rates = (
        {}
        if isinstance(target, RegressionTarget)
        else {name: rates[mask].mean(0).A1 for name, mask in reversed(masks.items())}
    )
    differences = [
        WordDifference(word, {name: float(means[index]) for name, means in class_rates.items()}, *map(float, numbers))
        for index, (word, *numbers) in enumerate(
            zip(np.array(words)[is_common].tolist(), effects, p_values, false_discovery_control(p_values))
        )
    ]
    return sorted(differences, key=lambda difference: (difference.p_value, -abs(difference.effect), difference.word))


def _compute_permutation_p_values(rates: csr_matrix, outcome: np.ndarray, seed: int) -> np.ndarray:
    """Return twice the smaller tail probability of each word's covariance with `outcome`, of shape (words,)."""
    rng, by_word = np.random.default_rng(seed), csr_matrix(rates.T)
    observed, tail_counts = (by_word @ outcome)[:, None], np.zeros((2, by_word.shape[0]))
    for _ in range(PERMUTATION_COUNT // _BLOCK_SIZE):
        excess = by_word @ rng.permuted(np.tile(outcome, (_BLOCK_SIZE, 1)), axis=1).T - observed
        tail_counts += (excess >= -1e-9).sum(1), (excess <= 1e-9).sum(1)
    return np.minimum(1, 2 * (1 + tail_counts.min(0)) / (1 + PERMUTATION_COUNT))
