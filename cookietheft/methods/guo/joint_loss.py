"""Equation 5 of Guo et al., for several folds that share each batch of parallel text."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from cookietheft.features.store import TokenVectors
from cookietheft.methods.aligned import MAX_SAMPLED_CHUNKS
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.autoencoders import Autoencoders, BilingualVectors, Whitening, fit_whitening
from cookietheft.methods.guo.equations import (
    MONITORING_BATCH_COUNT,
    Triplets,
    TripletSampler,
    can_sample_triplets,
    compute_regularizer,
)
from cookietheft.methods.guo.pooling import Pooler
from cookietheft.parallel.shards import SIDES, ParallelVectors
from cookietheft.runtime import hardware
from cookietheft.schema import Speech
from cookietheft.settings import Precision

SideVectors = Sequence[TokenVectors]
EmbeddingSpace = Literal["source", "target", "both"]


@dataclass(frozen=True)
class TrainingPhase:
    """The weights of the terms in equation 5, and whether the pooling memories are trained."""

    autoencoder_weight: float
    monolingual_weight: float
    bilingual_weight: float
    train_pooling: bool = True


class JointSettings(Protocol):
    """The settings of `Bilingual` that the loss reads."""

    speech: Speech
    precision: Precision
    whiten: bool
    centre: bool
    hidden: int
    batch: int
    n1: int
    n2: int
    lambda1: float
    seed: int


class RegularizerTerm(NamedTuple):
    """One fold's regularizer CR_e, CR_c or CR_bi."""

    space: EmbeddingSpace
    weight: float
    sampler: TripletSampler


class JointLoss:
    """Equation 5 for a group of folds. A fold's rows are the source corpus, followed by its training rows."""

    def __init__(self, method: JointSettings, data: Dataset, train_indices: Sequence[np.ndarray]) -> None:
        self.method = method
        self.data = data
        self.dtype, self.device = hardware.resolve_dtype(method.precision), hardware.get_device()
        source, target = data.get_source().vectors(method.speech), data.vectors(method.speech)
        # A pooler needs at least one text, although zero-shot training selects none.
        pooled_rows = np.unique(np.concatenate([[0], *train_indices]))
        self._poolers = self._build_poolers([source, target.take(pooled_rows)])
        self._target_indices = [pooled_rows.searchsorted(train_rows) for train_rows in train_indices]
        self.source_count = len(source)
        self.labels = [np.append(data.get_source().labels, data.labels[train_rows]) for train_rows in train_indices]
        """The labels of each fold's rows."""
        with hardware.fork_seeded_rng(method.seed):
            initial_network = Autoencoders(source.width, target.width, method.hidden)
        self.whitenings = fit_whitening(self.parallel) if method.whiten else []
        self._origin = BilingualVectors(*torch.zeros(2, device=self.device))
        self.networks: Any = torch.nn.ModuleList(deepcopy(initial_network) for _ in train_indices).to(self.device)

    @property
    def parallel(self) -> ParallelVectors:
        """The vectors of the parallel text."""
        return self.data.get_parallel_vectors(self.method.speech)

    def compute_batch_loss(
        self, phase: TrainingPhase, folds: Sequence[int], chunks: SideVectors, terms: list[list[RegularizerTerm]]
    ) -> Tensor:
        """Return equation 5 on one batch, summed over `folds`. `terms` holds the regularizers of each of them."""
        loss_ae, centroids = self._compute_chunk_losses(phase, folds, chunks)
        regularizers = self._compute_regularizers(phase, folds, terms, centroids, TripletSampler.sample_triplets)
        return phase.autoencoder_weight * loss_ae.sum() + regularizers.sum()

    @torch.no_grad()
    def compute_validation_loss(self, phase: TrainingPhase, folds: Sequence[int]) -> list[float]:
        """Return each fold's loss for early stopping.

        It is the mean loss_ae on the held-out chunks or, if `phase` has no autoencoder loss, the regularizers on a
        fixed sample of training rows.
        """
        if phase.autoencoder_weight:
            held_out = self.parallel.held_out_indices
            batches = np.array_split(held_out, math.ceil(len(held_out) / self.method.batch))
            losses = [
                self._compute_chunk_losses(phase, folds, chunks)[0] for chunks in self.parallel.iter_batches(batches)
            ]
            return torch.cat(losses, 1).mean(1).tolist()
        centroids = self.compute_centroids(folds) if phase.bilingual_weight else [self._origin] * len(folds)
        terms = [self.build_regularizer_terms(phase, fold, epoch=0) for fold in folds]
        totals = self._compute_regularizers(phase, folds, terms, centroids, lambda sampler: sampler.monitoring_triplets)
        return (totals / MONITORING_BATCH_COUNT).tolist()

    @torch.no_grad()
    @hardware.enable_determinism()
    def compute_shared_vectors(self, folds: Sequence[int], chunks: SideVectors | None = None) -> list[BilingualVectors]:
        """Return each fold's uncentered shared vectors t, for `chunks` or, by default, for its labeled rows."""
        paragraphs = self._compute_paragraph_vectors(folds, chunks, train_pooling=False)
        return [self.networks[fold].encode(pair) for fold, pair in zip(folds, paragraphs)]

    def compute_centroids(self, folds: Sequence[int]) -> list[BilingualVectors]:
        """Return each fold's centroids under its current weights, from one seeded sample of the training chunks."""
        if not self.method.centre:
            return [self._origin] * len(folds)
        sample = np.random.default_rng(self.method.seed).permutation(self.parallel.train_indices)[:MAX_SAMPLED_CHUNKS]
        [chunks] = self.parallel.iter_batches([sample])
        return [self._compute_chunk_centroids(shared) for shared in self.compute_shared_vectors(folds, chunks)]

    def build_regularizer_terms(self, phase: TrainingPhase, fold: int, epoch: int) -> list[RegularizerTerm]:
        """Return the regularizers that `phase` uses in `fold`, with samplers seeded for `epoch`."""
        source_labels, target_labels = np.split(self.labels[fold], [self.source_count])
        candidates: list[tuple[EmbeddingSpace, float, np.ndarray]] = [
            ("source", phase.monolingual_weight, source_labels),
            ("target", phase.monolingual_weight, target_labels),
            ("both", phase.bilingual_weight, self.labels[fold]),
        ]
        terms = []
        for index, (space, weight, labels) in enumerate(candidate for candidate in candidates if candidate[1]):
            rows, seed = np.arange(len(labels)), [self.method.seed, epoch, index]
            if space != "target" or can_sample_triplets(rows, labels):  # zero-shot training has no CR_c
                sampler = TripletSampler(rows, labels, self.method.n1, self.method.n2, seed)
                terms.append(RegularizerTerm(space, weight, sampler))
        return terms

    def _compute_regularizers(
        self,
        phase: TrainingPhase,
        folds: Sequence[int],
        terms: list[list[RegularizerTerm]],
        centroids: list[BilingualVectors],
        get_triplets: Callable[[TripletSampler], Triplets],
    ) -> Tensor:
        """Return each fold's weighted sum of its `terms`, of shape (folds,)."""
        if not any(terms):
            return torch.zeros(len(folds), device=self.device)
        with hardware.autocast(self.dtype):
            paragraphs = self._compute_paragraph_vectors(folds, None, phase.train_pooling)
        totals = []
        for fold, fold_terms, pair, centroid in zip(folds, terms, paragraphs, centroids):
            losses = []
            for space, weight, sampler in fold_terms:
                triplets = get_triplets(sampler)
                if space == "both":
                    rows, triplets = triplets.reindex_rows()
                    vectors = torch.cat(self._encode_rows(fold, pair, rows).subtract(centroid))
                else:
                    vectors = getattr(pair, space)
                losses.append(weight * compute_regularizer(vectors[None], [triplets]))
            totals.append(torch.cat(losses).sum())
        return torch.stack(totals)

    def _encode_rows(self, fold: int, paragraphs: BilingualVectors, rows: np.ndarray) -> BilingualVectors:
        """Return the shared vectors of only the ascending `rows`, since the other rows have no effect on the loss."""
        is_source = rows < self.source_count
        selected = map(self._select_rows, paragraphs, (rows[is_source], rows[~is_source] - self.source_count))
        with hardware.autocast(self.dtype):
            return self.networks[fold].encode(BilingualVectors(*selected))

    def _compute_chunk_losses(
        self, phase: TrainingPhase, folds: Sequence[int], chunks: SideVectors
    ) -> tuple[Tensor, list[BilingualVectors]]:
        """Return loss_ae, of shape (folds, chunks), and each fold's centroids on this batch."""
        no_losses = torch.empty(0, device=self.device)
        if not chunks:
            return no_losses, [self._origin] * len(folds)
        losses, centroids = [], []
        with hardware.autocast(self.dtype):
            for fold, paragraphs in zip(folds, self._compute_paragraph_vectors(folds, chunks, phase.train_pooling)):
                shared = self.networks[fold].encode(paragraphs)
                centroids.append(centroid := self._compute_chunk_centroids(shared))
                if phase.autoencoder_weight:
                    losses.append(self.networks[fold].compute_loss(paragraphs, shared, centroid, self.method.lambda1))
        return torch.stack(losses) if losses else no_losses, centroids

    def _compute_chunk_centroids(self, chunks: BilingualVectors) -> BilingualVectors:
        return BilingualVectors(chunks.source.mean(0), chunks.target.mean(0)) if self.method.centre else self._origin

    def _build_poolers(self, sides: SideVectors) -> list[Pooler]:
        with hardware.autocast(torch.float32):
            return [Pooler(side, self.dtype) for side in sides]

    def _select_rows(self, vectors: Tensor, rows: np.ndarray) -> Tensor:
        return vectors.index_select(0, torch.from_numpy(rows).to(self.device))

    def _compute_paragraph_vectors(
        self, folds: Sequence[int], chunks: SideVectors | None, train_pooling: bool
    ) -> list[BilingualVectors]:
        """Return each fold's paragraph vectors s, for `chunks` or, if that is None, for its labeled rows."""
        sides = []
        for side, pooler in zip(SIDES, self._poolers if chunks is None else self._build_poolers(chunks)):
            memories = torch.stack([getattr(self.networks[fold], side).memory for fold in folds])
            with hardware.autocast(torch.float32):  # the pooler manages its dtype itself
                pooled = pooler(memories if train_pooling else memories.detach())
            is_subset = chunks is None and side == "target"
            sides.append(
                [
                    self._select_rows(vectors, pooler.result_indices[self._target_indices[fold] if is_subset else ...])
                    for fold, vectors in zip(folds, pooled.unbind())
                ]
            )
        return [
            BilingualVectors(*(map(Whitening.apply, self.whitenings, pair) if self.whitenings else pair))
            for pair in zip(*sides)
        ]
