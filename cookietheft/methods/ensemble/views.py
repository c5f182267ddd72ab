"""The ensemble's views: the feature sets that it extracts from a transcript. To add one, extend `VIEWS` below."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from cookietheft.features.measures import MeasureSet, compute_availability_mask, compute_measures
from cookietheft.features.terms import TermCounts, count_terms, find_term_columns
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.calibration import TargetCoding
from cookietheft.methods.ensemble.ridge import InnerFolds, RidgeFit, fit_bagged_ridge
from cookietheft.transcripts.language import get_filler_pattern, is_unspaced_language, is_word, tokenize_characters

_STEM_LENGTH = 5
"""A stem is approximated by this many leading letters, which needs no language-specific resources."""
_MAX_Z_SCORE = 4
"""Standardized values are clipped to this magnitude, so that one outlier cannot outweigh a class."""


class ViewFeatures(Protocol):
    """Features with one row per transcript. Each row depends only on its transcript."""

    def __getitem__(self, rows: np.ndarray, /) -> Self: ...

    def fit(self) -> dict[str, np.ndarray]:
        """Return the scaling parameters estimated from these rows."""

    def transform(self, scaling: dict[str, np.ndarray]) -> Any:
        """Return the scaled feature matrix. Rows have about unit length, so that one penalty suits all views."""


def count_word_terms(data: Dataset) -> TermCounts:
    """Return the counts of the participant's lowercased words, or characters in Chinese, in each transcript."""
    return TermCounts.from_tokens(tokenize_characters(text.lower()) for text in data.table["participant"])


def count_character_ngrams(data: Dataset) -> TermCounts:
    """Return the counts of character n-grams: 2 to 5 within words, or 2 to 3 in a language written without spaces."""
    texts = [text.lower() for text in data.table["participant"]]
    if is_unspaced_language(data.language):
        joined = (re.sub(r"\s\s+", " ", text.replace(" ", "")) for text in texts)
        return TermCounts.from_tokens(_iter_ngrams(text, max_length=3) for text in joined)
    words, word_counts = count_terms(text.split() for text in texts)  # each distinct word is split only once
    ngram_counts = TermCounts.from_tokens(_iter_ngrams(f" {word} ", max_length=5) for word in words)
    return TermCounts((word_counts @ ngram_counts.counts).sorted_indices(), ngram_counts.hashes)


def _iter_ngrams(text: str, max_length: int) -> Iterator[str]:
    """Yield every substring of 2 to `max_length` characters."""
    return (text[start : start + size] for size in range(2, max_length + 1) for start in range(len(text) - size + 1))


def extract_stems(text: str, language: str) -> set[str]:
    """Return the set of stems in `text`.

    In a language written without spaces, most words have two characters, so every character bigram is a stem.
    """
    words = list(filter(is_word, text.lower().split()))
    if is_unspaced_language(language):
        joined = "".join(words)
        return {joined[start : start + 2] for start in range(len(joined) - 1)}
    return {word[:_STEM_LENGTH] for word in words}


@dataclass(frozen=True)
class StemFeatures:
    """Binary features for the presence of each stem, with no term-frequency or document-frequency weighting."""

    term_counts: TermCounts

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        """Return the stems of the participant's speech in each transcript."""
        language = data.language
        return cls(TermCounts.from_tokens(extract_stems(text, language) for text in data.table["participant"]))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.term_counts[rows])

    def fit(self) -> dict[str, np.ndarray]:
        """Return the vocabulary of these rows, under "terms"."""
        return {"terms": self.term_counts.fit()["terms"]}

    def transform(self, scaling: dict[str, np.ndarray]) -> csr_matrix:
        """Return a sparse matrix of shape (texts, terms).

        Rows are normalized to unit length before out-of-vocabulary stems are dropped, so those stems lower agreement.
        """
        terms, counts = scaling["terms"], self.term_counts.counts
        column_indices, is_known = find_term_columns(self.term_counts.hashes, terms)
        stem_counts = np.diff(counts.indptr)
        values = is_known.take(counts.indices) / np.sqrt(np.repeat(stem_counts, stem_counts))
        return csr_matrix(
            (values, column_indices.take(counts.indices), counts.indptr), (len(stem_counts), max(len(terms), 1))
        )


def compute_reference_agreement(
    features: csr_matrix, person_ids: np.ndarray, is_reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the proportion of reference transcripts that contain each stem, and each row's held-out agreement.

    `features` holds the training rows' scaled stems. A row's agreement is its dot product with the proportions,
    recomputed without its speaker's transcripts. No speaker's set of stems can be recovered from the proportions.
    """
    rows = np.repeat(np.arange(features.shape[0]), np.diff(features.indptr))
    is_reference_entry = is_reference[rows]
    reference_counts = np.bincount(features.indices, is_reference_entry, features.shape[1])
    person_and_stem = np.unique(person_ids[rows] * features.shape[1] + features.indices, return_inverse=True)[1]
    same_person_counts = np.bincount(person_and_stem, is_reference_entry)[person_and_stem]
    other_reference_counts = is_reference.sum() - np.bincount(person_ids, is_reference)[person_ids]
    overlap = np.bincount(
        rows, features.data * (reference_counts[features.indices] - same_person_counts), features.shape[0]
    )
    return reference_counts / is_reference.sum(), overlap / other_reference_counts


@dataclass(frozen=True)
class StandardizedFeatures:
    """Dense features that are standardized by column. Missing values are NaN."""

    values: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.values[rows])

    def fit(self) -> dict[str, np.ndarray]:
        """Return each column's "mean" and "scale": the inverse standard deviation, or 0 for a constant column."""
        is_present = ~np.isnan(self.values)
        where = True if is_present.all() else is_present
        std = self.values.std(0, where=where)
        scale = np.divide(1, std, np.zeros_like(std), where=std > 1e-9)
        return {"mean": self.values.mean(0, where=where), "scale": scale}

    def transform(self, scaling: dict[str, np.ndarray]) -> np.ndarray:
        """Return the clipped z-scores, of shape (texts, width), scaled so that rows have about unit length."""
        z_scores = ((self.values - scaling["mean"]) * scaling["scale"]).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        z_scores[np.isnan(z_scores)] = 0  # missing values are imputed with the mean
        return z_scores / np.sqrt(np.count_nonzero(scaling["scale"]) or 1)


class _MeasureCache:
    """A table's measures, cached by `MeasureSet` definition because most folds share the same definition."""

    def __init__(self, table: pd.DataFrame, content_units: Sequence[str]) -> None:
        self.table, self.content_units = table, content_units
        self.values = compute_measures(table, content_units)
        availability = compute_availability_mask(self.values).assign(format=np.asarray(table.get("format", "")))
        self.row_group_ids = availability.groupby(list(availability), dropna=False).ngroup().to_numpy()
        """Rows in one group have the same format and available measures, which are all that a definition depends on."""
        self._definitions: dict[frozenset[int], np.ndarray] = {}
        self._features: dict[str, StandardizedFeatures] = {}

    def get_definition(self, rows: np.ndarray) -> np.ndarray:
        """Return the `MeasureSet` that `rows` define, serialized as an array."""
        key = frozenset(self.row_group_ids[rows].tolist())
        if key not in self._definitions:
            self._definitions[key] = MeasureSet.from_table(self.table.iloc[rows], self.values.iloc[rows]).to_array()
        return self._definitions[key]

    def get_features(self, stored_definition: np.ndarray) -> StandardizedFeatures:
        """Return log(1 + measure) for all rows, under a serialized `MeasureSet`."""
        key = stored_definition.item()
        if key not in self._features:
            definition = MeasureSet.from_array(stored_definition)
            if definition.fillers == get_filler_pattern(self.table["language"].iloc[0]):
                measure_values = definition.select_values(self.table, self.values)
            else:
                measure_values = definition.compute_values(self.table, self.content_units)
            self._features[key] = StandardizedFeatures(np.log1p(measure_values.to_numpy()))
        return self._features[key]


@dataclass(frozen=True)
class MeasureFeatures:
    """Interpretable measures of speech. The training rows determine which measures are used."""

    measure_cache: _MeasureCache
    row_indices: np.ndarray

    @classmethod
    def from_table(cls, table: pd.DataFrame, content_units: Sequence[str]) -> Self:
        """Return the measures of every row of `table`."""
        return cls(_MeasureCache(table, content_units), np.arange(len(table)))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, row_indices=self.row_indices[rows])

    def fit(self) -> dict[str, np.ndarray]:
        """Return the "definition" of the measures for these rows, with their "mean" and "scale"."""
        definition = self.measure_cache.get_definition(self.row_indices)
        return self.measure_cache.get_features(definition)[self.row_indices].fit() | {"definition": definition}

    def transform(self, scaling: dict[str, np.ndarray]) -> np.ndarray:
        """Return the standardized measures, of shape (texts, measures)."""
        return self.measure_cache.get_features(scaling["definition"])[self.row_indices].transform(scaling)


class TrainingContext(NamedTuple):
    """The inputs for fitting a view, other than its features."""

    coding: TargetCoding
    folds: InnerFolds
    person_ids: np.ndarray
    is_reference: np.ndarray
    penalty: float


def _fit_ridge_view(features: Any, context: TrainingContext) -> RidgeFit:
    return fit_bagged_ridge(features, context.coding.codes, context.folds, context.penalty)


def _fit_agreement_view(features: Any, context: TrainingContext) -> RidgeFit:
    stem_proportions, held_out = compute_reference_agreement(features, context.person_ids, context.is_reference)
    direction = context.coding.control_direction
    return RidgeFit(np.outer(stem_proportions, direction), np.zeros(len(direction)), np.outer(held_out, direction))


def _extract_mean_vectors(data: Dataset) -> StandardizedFeatures:
    return StandardizedFeatures(data.vectors("participant").compute_means().astype(float))


def _extract_summary_vectors(data: Dataset) -> StandardizedFeatures:
    vectors = data.vectors("participant")
    return StandardizedFeatures(np.array([text_vectors[vectors.summary_index] for text_vectors in vectors], float))


VIEW_WEIGHT_PREFIX = "weight_"
"""Starts the key in a training log of a view's weight: its share of the summed SDs of the views' held-out evidence."""


class View(NamedTuple):
    """One feature set of the ensemble, and the function that fits its model."""

    extract_features: Callable[[Dataset, Sequence[str]], ViewFeatures]
    """The function that computes the features from the transcripts and the method's content units."""
    prior_scale: float
    """The scale of the prior on the view's effect size. Its influence decreases as the corpus grows."""
    title: str
    """The view's name in the report's methods section."""
    explanation: str
    """The view's description on the page that `predict --explain` writes."""
    needs_vectors: bool = False
    fit_model: Callable[[Any, TrainingContext], RidgeFit] = _fit_ridge_view


VIEWS = {
    "words": View(
        lambda data, _: count_word_terms(data),
        1.0,
        "TF-IDF word weights",
        "Choice of words: those used, and those omitted",
    ),
    "characters": View(
        lambda data, _: count_character_ngrams(data),
        1.0,
        "character n-grams",
        "Parts of words, such as stems and endings",
    ),
    "stems": View(
        lambda data, _: StemFeatures.from_dataset(data),
        1.0,
        "presence of word stems",
        "Which things were mentioned at all, in any form",
    ),
    "agreement": View(
        lambda data, _: StemFeatures.from_dataset(data),
        1.0,
        "vocabulary overlap with the training set's reference group",
        "How closely the content agrees with the training speakers'",
        fit_model=_fit_agreement_view,
    ),
    "vectors": View(
        lambda data, _: _extract_mean_vectors(data),
        0.5,
        "mean-pooled token embeddings",
        "The words in their context, as a language model reads them",
        needs_vectors=True,
    ),
    "summary": View(
        lambda data, _: _extract_summary_vectors(data),
        0.5,
        "the encoder's sentence-level token embedding",
        "A language model's summary of the start of the transcript, up to the model's input length",
        needs_vectors=True,
    ),
    "measures": View(
        lambda data, units: MeasureFeatures.from_table(data.table, units),
        0.5,
        "interpretable speech measures",
        "The measures of speech, taken together",
    ),
}
