"""Paired perplexity (Wankerl et al., 2017): an n-gram language model of each class, with Kneser–Ney smoothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, override

import numpy as np
import pandas as pd
from pydantic import Field

from cookietheft.errors import UserError
from cookietheft.features.terms import compute_term_hash
from cookietheft.methods.base import Dataset, Fitted, Method, RowIndexable
from cookietheft.methods.fitting import assign_inner_folds
from cookietheft.runtime.checkpoints import flatten_arrays, unflatten_arrays
from cookietheft.targets import sigmoid
from cookietheft.transcripts.language import tokenize_characters

_START, _END = "<start of text>", "<end of text>"  # no token contains a space
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
type LanguageModel = dict[str, dict[str, np.ndarray]]
"""For each n-gram length, the sorted hashes of its n-grams and contexts, with their counts."""


@dataclass(frozen=True)
class Ngrams:
    """The hashed n-grams that end at each token of several texts."""

    texts: Sequence[np.ndarray]
    """For each text, an array of shape (tokens + 1, order, 2): each length's context hash and n-gram hash."""

    @classmethod
    def from_texts(cls, texts: Sequence[str], order: int) -> Self:
        """Return the n-grams of lowercased `texts`, of lengths 1 to `order`."""
        return cls([_hash_ngrams(tokenize_characters(text.lower()), order) for text in texts])

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)([self.texts[row] for row in rows])

    def fit_language_model(self) -> LanguageModel:
        """Return the counts of an interpolated Kneser–Ney model (Chen and Goodman, 1999)."""
        tokens, model = np.concatenate(self.texts), {}
        for level in reversed(range(tokens.shape[1])):
            ngrams, first_indices, counts = np.unique(tokens[:, level, 1], return_index=True, return_counts=True)
            # A shorter n-gram is counted once for each distinct token that precedes it.
            tokens = tokens[first_indices]
            contexts, context_indices, type_counts = np.unique(
                tokens[:, level, 0], return_inverse=True, return_counts=True
            )
            model[str(level)] = {"ngrams": ngrams, "counts": counts, "contexts": contexts, "type_counts": type_counts}
            model[str(level)]["totals"] = np.bincount(context_indices, counts)
        return model

    def compute_cross_entropies(self, model: LanguageModel, vocabulary_size: int, discount: float) -> np.ndarray:
        """Return each text's cross-entropy under `model`, in nats per token."""
        tokens = np.concatenate(self.texts)
        probabilities = np.full(len(tokens), 1 / vocabulary_size)
        for level in range(tokens.shape[1]):
            table = model[str(level)]
            [counts] = _look_up_counts(tokens[:, level, 1], table["ngrams"], table["counts"])
            totals, type_counts = _look_up_counts(
                tokens[:, level, 0], table["contexts"], table["totals"], table["type_counts"]
            )
            smoothed_counts = (counts - discount).clip(0) + discount * type_counts * probabilities
            np.divide(smoothed_counts, totals, out=probabilities, where=totals > 0)
        lengths = np.array(list(map(len, self.texts)))
        return -np.add.reduceat(np.log(probabilities), lengths.cumsum() - lengths) / lengths


def _hash_ngrams(words: list[str], order: int) -> np.ndarray:
    padded = np.array([compute_term_hash(word) for word in [*[_START] * (order - 1), *words, _END]], np.uint64)
    contexts = np.zeros((len(words) + 1, order), np.uint64)
    for level in range(1, order):
        contexts[:, level] = (contexts[:, level - 1] + padded[order - 1 - level : -level]) * _HASH_MULTIPLIER
    return np.stack([contexts, contexts + padded[order - 1 :, None]], -1)


def _look_up_counts(hashes: np.ndarray, sorted_keys: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Return each column's value at each of `hashes`, or 0 for a hash that is not in `sorted_keys`."""
    indices = sorted_keys.searchsorted(hashes).clip(max=len(sorted_keys) - 1)
    return [column[indices] * (sorted_keys[indices] == hashes) for column in columns]


class Perplexity(Method):
    """A transcript's cross-entropy under the controls' language model, minus that under the cases' model."""

    order: int = Field(default=2, ge=1, le=5)
    """The length of the longest n-grams."""
    discount: float = Field(default=0.75, gt=0, le=1)
    """The absolute discount of Kneser–Ney smoothing."""

    @override
    def prepare(self, data: Dataset) -> Mapping[str, RowIndexable]:
        return {"ngrams": self._get_ngrams(data)}

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        """Yield, for each training set, a pair of language models for each of its inner folds.

        The class with more training text has the better model of any transcript, so a difference of 0 is not neutral.
        The neutral point depends on the amount of text, so the models that estimate it are also those that score.
        """
        ngrams = self._get_ngrams(data)
        for rows in train_indices:
            labels, inner_folds = data.labels[rows], assign_inner_folds(data.take(rows), seed=0)
            pairs, differences = {}, np.full(len(rows), np.nan)
            for fold in np.unique(inner_folds):
                is_test = inner_folds == fold
                if np.ptp(labels[~is_test]):
                    pairs[fold] = _fit_class_models(ngrams[rows[~is_test]], labels[~is_test])
                    differences[is_test] = self._compute_differences(pairs[fold], ngrams[rows[is_test]])
            if not pairs:
                raise UserError("perplexity needs at least three training participants, from both classes")
            midpoint = pd.Series(differences).groupby(labels).mean().mean()
            scaling = {"midpoint": np.array(midpoint), "scale": np.array(np.nanstd(differences) or 1.0)}
            yield Fitted(flatten_arrays({"pairs": pairs}) | scaling)

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        ngrams, pairs = self._get_ngrams(data), unflatten_arrays(fitted.arrays)["pairs"].values()
        differences = np.mean([self._compute_differences(pair, ngrams) for pair in pairs], 0)
        return sigmoid((differences - fitted.arrays["midpoint"]) / fitted.arrays["scale"])

    def _compute_differences(self, models: Mapping[str, LanguageModel], ngrams: Ngrams) -> np.ndarray:
        class_models = models["controls"], models["cases"]
        # Both models share one vocabulary, which has one further entry for all unseen words.
        vocabulary_size = len(np.union1d(*(model["0"]["ngrams"] for model in class_models))) + 1
        controls, cases = (
            ngrams.compute_cross_entropies(model, vocabulary_size, self.discount) for model in class_models
        )
        return controls - cases

    def _get_ngrams(self, data: Dataset) -> Ngrams:
        return data.prepared.get("ngrams") or Ngrams.from_texts(data.table[self.speech].tolist(), self.order)


def _fit_class_models(ngrams: Ngrams, labels: np.ndarray) -> dict[str, LanguageModel]:
    return {
        name: ngrams[np.flatnonzero(labels == label)].fit_language_model()
        for label, name in enumerate(("controls", "cases"))
    }
