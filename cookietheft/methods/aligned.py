"""Cross-lingual augmentation with a closed-form alignment.

Canonical correlation analysis (CCA) of the parallel chunks' mean vectors gives the shared space. CCA whitens each side,
so the space cannot collapse as it can under equation 4 of Guo et al. It uses no transcripts, so it is solved once for
all folds.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from cookietheft.methods.base import Dataset, Fitted, Needs
from cookietheft.methods.baselines import MeanVectorMethod
from cookietheft.methods.linear import fit_linear, normalize_vectors, score_linear
from cookietheft.parallel.shards import SIDES, ParallelVectors
from cookietheft.runtime.checkpoints import flatten_arrays

_CHUNKS_PER_BLOCK = 4096
RETRIEVAL_CANDIDATE_COUNT = 150
MAX_SAMPLED_CHUNKS = 10 * RETRIEVAL_CANDIDATE_COUNT


class Aligned(MeanVectorMethod):
    """Logistic regression on the source and target corpora, in a shared space fitted by CCA."""

    shrinkage: PositiveFloat = 1.0
    """The regularization that is added to the diagonal of each language's correlation matrix."""
    power: NonNegativeFloat = 2.0
    """Each shared direction is weighted by its canonical correlation raised to this power."""
    c: PositiveFloat = 1.0
    """The inverse of the logistic regression's L2 penalty."""

    @override
    def needs(self) -> Needs:
        return Needs(vectors=True, source=True, parallel=True)

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        parallel, source = data.get_parallel_vectors(self.speech), data.get_source()
        source_projection, target_projection = fit_cca_projections(parallel, self.shrinkage, self.power)
        log = evaluate_held_out_retrieval(parallel, source_projection, target_projection)
        source_vectors = source_projection.apply(source.vectors(self.speech).compute_means())
        target_vectors = target_projection.apply(self.get_mean_vectors(data))
        source_center = _compute_class_midpoint(source_vectors, source.labels)
        scale = np.sqrt(np.square(source_vectors - source_center).sum(1).mean()) / 4 or 1.0
        for train_rows in train_indices:
            labels = data.labels[train_rows]
            target_center = _estimate_target_center(target_vectors[train_rows], labels, source_center)
            features = np.vstack([source_vectors - source_center, target_vectors[train_rows] - target_center]) / scale
            model = fit_linear(features, np.append(source.labels, labels), self.c)
            direction = model["weights"] / scale
            target_side = target_projection.compose_linear_model(direction, model["bias"] - direction @ target_center)
            source_side = source_projection.compose_linear_model(direction, model["bias"] - direction @ source_center)
            yield Fitted(target_side | flatten_arrays({"source": source_side}), log)

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        return score_linear(fitted.arrays, self.get_mean_vectors(data))


def _estimate_target_center(vectors: np.ndarray, labels: np.ndarray, source_center: np.ndarray) -> np.ndarray:
    """Return the target corpus's class midpoint, shrunk towards `source_center` when its smaller class has few rows.

    Two corpora differ in more than language, so each is centered separately.
    """
    min_class_count = np.bincount(labels, minlength=2).min()
    if not min_class_count:
        return source_center
    return source_center + min_class_count / (min_class_count + 1) * (
        _compute_class_midpoint(vectors, labels) - source_center
    )


def _compute_class_midpoint(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (vectors[labels == 0].mean(0) + vectors[labels == 1].mean(0)) / 2


class Projection(NamedTuple):
    """An affine map from one language's vectors into the shared space."""

    mean: np.ndarray
    matrix: np.ndarray

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` in the shared space, of shape (texts, shared width)."""
        return (vectors - self.mean) @ self.matrix

    def compose_linear_model(self, direction: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
        """Return the weights and bias that apply a linear model of the shared space to unprojected vectors."""
        weights = self.matrix @ direction
        return {"weights": weights, "bias": bias - weights @ self.mean}


def fit_cca_projections(parallel: ParallelVectors, shrinkage: float, power: float) -> tuple[Projection, Projection]:
    """Return the source and target projections, fitted by regularized CCA on the training chunks."""
    mean, std, correlation, (source, target) = compute_chunk_moments(parallel)
    whiten_source = compute_whitening_matrix(correlation[source, source], shrinkage)
    whiten_target = compute_whitening_matrix(correlation[target, target], shrinkage)
    left, rho, right = np.linalg.svd(whiten_source.T @ correlation[source, target] @ whiten_target, False)
    return (
        Projection(mean[source], whiten_source @ left * rho**power / std[source, None]),
        Projection(mean[target], whiten_target @ right.T * rho**power / std[target, None]),
    )


def evaluate_held_out_retrieval(parallel: ParallelVectors, source: Projection, target: Projection) -> dict[str, float]:
    """Return the cross-lingual retrieval accuracy of the two projections on the held-out chunks."""
    chunks = parallel.held_out_indices[:MAX_SAMPLED_CHUNKS]
    return compute_retrieval_accuracy(
        source.apply(parallel.read_mean_vectors("source", chunks)),
        target.apply(parallel.read_mean_vectors("target", chunks)),
    )


def compute_whitening_matrix(correlation: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the eigenvectors of `correlation` as columns, each divided by sqrt(eigenvalue + `shrinkage`)."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    return eigenvectors / np.sqrt(eigenvalues.clip(0) + shrinkage)


class Moments(NamedTuple):
    """The moments of the training chunks' mean vectors, with the source and target sides concatenated."""

    mean: np.ndarray
    std: np.ndarray
    correlation: np.ndarray
    side_slices: tuple[slice, slice]


def compute_chunk_moments(parallel: ParallelVectors) -> Moments:
    """Return the moments of the training chunks, reading one block of chunks at a time."""
    chunk_count, width = len(parallel.train_indices), sum(parallel.manifest[side]["width"] for side in SIDES)
    sums, products = np.zeros(width), np.zeros((width, width))
    for start in range(0, chunk_count, _CHUNKS_PER_BLOCK):
        block = np.hstack(
            [
                parallel.read_mean_vectors(side, parallel.train_indices[start : start + _CHUNKS_PER_BLOCK])
                for side in SIDES
            ]
        )
        sums += block.sum(0)
        products += block.T @ block
    covariance = products / chunk_count - np.outer(sums, sums) / chunk_count**2
    std = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
    source_width = parallel.manifest["source"]["width"]
    return Moments(
        sums / chunk_count, std, covariance / np.outer(std, std), (slice(source_width), slice(source_width, None))
    )


def compute_retrieval_accuracy(source: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """Return how often a chunk's nearest neighbor in the other language is its translation.

    "retrieval" is the accuracy, averaged over both directions. "retrieval_among" is the number of candidates.
    """
    candidate_count = min(RETRIEVAL_CANDIDATE_COUNT, len(source))
    chunk_count = min(MAX_SAMPLED_CHUNKS, len(source)) // candidate_count * candidate_count
    source_groups, target_groups = (
        normalize_vectors(side[:chunk_count]).reshape(-1, candidate_count, side.shape[1]) for side in (source, target)
    )
    cosines = source_groups @ target_groups.transpose(0, 2, 1)
    hit_rates = [(cosines.argmax(axis) == np.arange(candidate_count)).mean() for axis in (1, 2)]
    return {"retrieval": float(np.mean(hit_rates)), "retrieval_among": candidate_count}
