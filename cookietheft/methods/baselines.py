"""Linear baselines on TF-IDF features and on mean encoder vectors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import override

import numpy as np
from pydantic import PositiveFloat
from sklearn.feature_extraction.text import CountVectorizer

from cookietheft.features.terms import TermCounts, compute_term_hash
from cookietheft.methods.base import Dataset, Fitted, Method, Needs, RowIndexable
from cookietheft.methods.linear import FeatureStandardizer, fit_linear, fit_standardised, score_linear
from cookietheft.targets import RegressionTarget
from cookietheft.transcripts.language import is_unspaced_language

_PENALTY_MULTIPLIERS = np.logspace(0, 6, 13)
"""The candidate ridge penalties, as multiples of the minimum penalty."""


class Tfidf(Method):
    """Sublinear TF-IDF with class-balanced logistic regression, or ridge regression for a continuous outcome."""

    c: PositiveFloat = 1.0
    """The inverse of the L2 penalty."""

    @override
    def needs(self) -> Needs:
        return Needs(two_classes=False)

    @override
    def prepare(self, data: Dataset) -> Mapping[str, TermCounts]:
        return {f"{self.speech} terms": self._get_term_counts(data)}

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        terms, labels = self._get_term_counts(data), data.labels
        for train_rows in train_indices:
            train_terms = terms[train_rows]
            scaling = train_terms.fit()
            yield Fitted(
                scaling | fit_linear(train_terms.transform(scaling), labels[train_rows], self.c, target=data.target)
            )

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        return score_linear(fitted.arrays, self._get_term_counts(data).transform(fitted.arrays), target=data.target)

    def _get_term_counts(self, data: Dataset) -> TermCounts:
        if (prepared := data.prepared.get(f"{self.speech} terms")) is not None:
            return prepared
        texts, vectorizer = data.table[self.speech].tolist(), CountVectorizer()
        if is_unspaced_language(data.language):  # character unigrams and bigrams do not depend on word segmentation
            texts = [text.replace(" ", "") for text in texts]
            vectorizer = CountVectorizer(analyzer="char", ngram_range=(1, 2))
        return TermCounts.from_tokens(map(vectorizer.build_analyzer(), texts), compute_term_hash)


class MeanVectorMethod(Method):
    """The base class of methods that represent a transcript by the mean of its token vectors."""

    @override
    def prepare(self, data: Dataset) -> Mapping[str, RowIndexable]:
        return {f"{self.speech} means": self.get_mean_vectors(data)}

    def get_mean_vectors(self, data: Dataset) -> np.ndarray:
        """Return the mean token vectors, of shape (texts, width), from `data.prepared` if they are there."""
        prepared = data.prepared.get(f"{self.speech} means")
        return data.vectors(self.speech).compute_means() if prepared is None else prepared


class BertLogistic(MeanVectorMethod):
    """Logistic regression on standardized mean encoder vectors, or ridge regression for a continuous outcome."""

    c: PositiveFloat = 1.0
    """The inverse of the L2 penalty. For a continuous outcome the penalty is tuned, and 1/`c` is its minimum."""

    @override
    def needs(self) -> Needs:
        pooled_only = type(self) is BertLogistic  # a subclass may read every token
        return Needs(vectors=True, two_classes=False, pooled_only=pooled_only)

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        means = self.get_mean_vectors(data)
        for train_rows in train_indices:
            features, labels = means[train_rows], data.labels[train_rows]
            if isinstance(data.target, RegressionTarget):
                # With a fixed penalty, 768 features would fit a small sample exactly.
                yield fit_tuned_ridge(features, labels, data.table["group"].to_numpy()[train_rows], 1 / self.c)
            else:
                yield Fitted(fit_standardised(features, labels, self.c, target=data.target))

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        return score_linear(fitted.arrays, self.get_mean_vectors(data), target=data.target)


def fit_tuned_ridge(features: np.ndarray, labels: np.ndarray, groups: np.ndarray, min_penalty: float) -> Fitted:
    """Return a ridge model of standardized features, with its penalty chosen by leave-one-participant-out error.

    One singular value decomposition is reused for every penalty and every participant.
    """
    standardizer = FeatureStandardizer(features)
    centered_labels = labels - labels.mean()
    left_vectors, singular_values, right_vectors = np.linalg.svd(standardizer.values, full_matrices=False)
    row_groups = _group_rows_by_visit_count(groups)

    def compute_held_out_error(penalty: float) -> float:
        # The hat matrix is H = BBᵀ, and participant p's held-out residuals are (I - H_pp)⁻¹ r_p.
        shrunk_basis = left_vectors * (singular_values / np.sqrt(singular_values**2 + penalty))
        basis = np.column_stack([shrunk_basis, np.full(len(labels), len(labels) ** -0.5)])
        residuals = centered_labels - basis @ (centered_labels @ basis)
        squared_error = 0.0
        for rows in row_groups:
            block = basis[rows]
            residual_matrix = np.eye(rows.shape[1]) - block @ block.transpose(0, 2, 1)
            squared_error += np.square(np.linalg.solve(residual_matrix, residuals[rows][..., None])).sum()
        return squared_error

    penalties = min_penalty * _PENALTY_MULTIPLIERS
    can_leave_one_out = sum(map(len, row_groups)) > 1
    penalty = min(penalties, key=compute_held_out_error) if can_leave_one_out else penalties[-1]
    weights = (centered_labels @ left_vectors * singular_values / (singular_values**2 + penalty)) @ right_vectors
    model = standardizer.unscale_weights({"weights": weights, "bias": np.array([labels.mean()])})
    return Fitted(model, {"penalty": float(penalty)})


def _group_rows_by_visit_count(groups: np.ndarray) -> list[np.ndarray]:
    """Return one array of row indices, of shape (participants, visits), for each distinct number of visits."""
    _, person_indices, visit_counts = np.unique(groups, return_inverse=True, return_counts=True)
    sorted_rows = person_indices.argsort(kind="stable")
    row_visit_counts = visit_counts[person_indices[sorted_rows]]
    return [sorted_rows[row_visit_counts == count].reshape(-1, count) for count in np.unique(visit_counts)]
