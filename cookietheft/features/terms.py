"""Term counts and TF-IDF. Terms are stored as hashes, so that a fitted model contains no speech in plain text."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import mmh3
import numpy as np
from scipy.sparse import csr_matrix


# Fitted models store both kinds of hash, so neither can change.
@lru_cache(maxsize=1 << 16)
def compute_term_hash(term: str) -> np.uint64:
    """Return a 64-bit hash of `term`, for which collisions are negligible."""
    return np.uint64(int.from_bytes(hashlib.blake2b(term.encode(errors="backslashreplace"), digest_size=8).digest()))


def compute_murmur_hash(term: str) -> np.int32:
    """Return the column of `term` in a `HashingVectorizer` with 2³¹ - 1 features, as the ensemble uses it."""
    return np.int32(abs(mmh3.hash(term)) % (2**31 - 1))


def hash_terms(terms: np.ndarray) -> np.ndarray:
    """Return `compute_term_hash` of each term, of shape (terms,)."""
    return np.array([compute_term_hash(term) for term in terms.tolist()], np.uint64)


@dataclass(frozen=True)
class TermCounts:
    """A sparse document-term matrix. Columns are indexed once per corpus, so that no fold has to sort its counts."""

    counts: csr_matrix
    hashes: np.ndarray
    """Each column's hash, in ascending order."""

    @classmethod
    def from_tokens(
        cls, texts: Iterable[Iterable[str]], hasher: Callable[[str], np.integer] = compute_murmur_hash
    ) -> Self:
        """Return the term counts of the tokenized `texts`. Terms with equal hashes share a column."""
        terms, counts = count_terms(texts)
        hashes, columns = np.unique(np.array(list(map(hasher, terms)), hasher("").dtype), return_inverse=True)
        merged = csr_matrix((counts.data, columns[counts.indices], counts.indptr), (counts.shape[0], len(hashes)))
        merged.sum_duplicates()
        return cls(merged, hashes)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.counts[rows], self.hashes)

    def fit(self) -> dict[str, np.ndarray]:
        """Return the hashes (`terms`) and smoothed inverse document frequencies (`idf`) of the terms in these rows."""
        document_frequencies = np.bincount(self.counts.indices)
        present_columns = np.flatnonzero(document_frequencies)
        return {
            "terms": self.hashes[present_columns],
            "idf": 1 + np.log((1 + self.counts.shape[0]) / (1 + document_frequencies[present_columns])),
        }

    def transform(self, scaling: dict[str, np.ndarray]) -> csr_matrix:
        """Return L2-normalized TF-IDF rows, of shape (texts, terms), as `TfidfTransformer(sublinear_tf=True)` does."""
        terms, counts = scaling["terms"], self.counts
        columns, is_known = find_term_columns(self.hashes, terms)
        idf = np.append(scaling["idf"], 0)[columns] * is_known
        values = (1 + np.log(counts.data)) * idf.take(counts.indices)
        row_sizes = np.diff(counts.indptr)
        norms = np.sqrt(np.add.reduceat(np.square(values), counts.indptr[:-1][row_sizes > 0]))
        values /= np.repeat(norms.clip(1), row_sizes[row_sizes > 0])  # a nonzero row has a norm of at least 1
        width = max(len(terms), 1)  # a model needs one column even if all texts are empty
        return csr_matrix((values, columns.take(counts.indices), counts.indptr), (counts.shape[0], width))


def find_term_columns(hashes: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each hash's index in `terms` (0 if absent) and whether it is present, both of shape (hashes,)."""
    if not len(terms):
        return np.zeros(len(hashes), np.int32), np.zeros(len(hashes), bool)
    order = terms.argsort(kind="stable").astype(np.int32)  # a stored model may have unsorted terms
    columns = order.take(terms[order].searchsorted(hashes), mode="clip")
    is_known = terms[columns] == hashes
    return columns * is_known, is_known


def count_terms(texts: Iterable[Iterable[str]]) -> tuple[list[str], csr_matrix]:
    """Return the distinct terms and their counts, of shape (texts, terms)."""
    term_indices: dict[str, int] = {}
    columns: list[int] = []
    row_offsets = [0]
    for terms in texts:
        columns += [term_indices.setdefault(term, len(term_indices)) for term in terms]
        row_offsets.append(len(columns))
    counts = csr_matrix((np.ones(len(columns)), columns, row_offsets), (len(row_offsets) - 1, len(term_indices)))
    counts.sum_duplicates()
    return list(term_indices), counts
