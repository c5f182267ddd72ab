"""Contrastive pooling with a similarity decision (Guo et al., 2020, section 4.1).

Training minimizes equation 3 over a pooling memory in each fold or, for the [CLS] ablation, over the encoder's last
layer. `equations.py` implements the equations, and `pooling.py` pools for many folds at once.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, Protocol, override

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, Fitted, Method, Needs
from cookietheft.methods.guo.equations import (
    DecisionRule,
    Triplets,
    TripletSampler,
    compute_monitoring_loss,
    compute_regularizer,
    compute_regularizer_gradient,
    fit_decision,
    has_converged,
    pool_token_vectors,
    score_decision,
)
from cookietheft.methods.guo.last_layer import LastLayer
from cookietheft.methods.guo.pooling import SampledPooler
from cookietheft.methods.neural.tensors import build_length_buckets, export_weights, load_weights, pad_batch
from cookietheft.runtime import hardware
from cookietheft.runtime.progress import ProgressBar
from cookietheft.settings import Precision

_PAPER_SETTINGS = {"lr": 1e-5, "n1": 20, "n2": 20, "patience": 5, "tolerance": 0.01, "min_steps": 0}
_MAX_POOLED_BYTES = 150 << 20
"""The maximum size of the paragraph vectors that are computed at once."""
_MIN_BFLOAT16_TOKENS = 30_000
"""The corpus size in tokens below which bfloat16 is no faster than float32."""


class Contrastive(Method):
    """Attention pooling of encoder vectors, trained with a contrastive loss."""

    lr: PositiveFloat = 1e-3
    """The learning rate of Adam for the pooling memory."""
    n1: PositiveInt = 20
    """The number of anchor cases per step (N1 in the paper)."""
    n2: PositiveInt = 20
    """The number of case-control pairs sampled for each anchor (N2 in the paper)."""
    patience: PositiveInt = 5
    """Early stopping: the number of epochs over which the loss must decrease by `tolerance`."""
    tolerance: NonNegativeFloat = 0.01
    """Early stopping: the minimum decrease in the loss over `patience` epochs."""
    min_steps: NonNegativeInt = 30
    """The number of training steps before early stopping can apply."""
    max_steps: NonNegativeInt = 100
    """The maximum number of training steps."""
    pooling: Literal["attention", "cls"] = "attention"
    """`attention` learns the pooling weights. `cls` trains the encoder's last layer and uses its [CLS] vector."""
    cls_lr: PositiveFloat = 1e-5
    """The learning rate for `pooling: cls`, which trains a pretrained layer and so needs a lower rate than `lr`."""
    decision: DecisionRule = "midpoint"
    """The decision rule: `similarity`, `midpoint`, `logistic` or `svm`.

    `similarity` is the paper's rule, which chooses the class with the higher mean cosine. `midpoint` moves its
    threshold halfway between the classes. `logistic` and `svm` fit a linear classifier.
    """
    precision: Precision = "auto"
    """The floating-point format for training: `float32`, `bfloat16`, or `auto` to choose automatically."""
    seed: NonNegativeInt = 0
    """The random seed for sampling triplets."""

    @override
    def needs(self) -> Needs:
        return Needs(vectors=True)

    @override
    def describe(self) -> str:
        lr = self.cls_lr if self.pooling == "cls" else self.lr
        settings = self.model_dump(include=set(_PAPER_SETTINGS)) | {"lr": lr}
        matches_paper = settings == _PAPER_SETTINGS and self.decision != "midpoint"
        return f"lr {lr:g}, {'the' if matches_paper else 'not the'} paper's settings"

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        vectors = data.vectors(self.speech)
        labels = data.labels
        is_source = np.asarray(data.table.get("borrowed", np.zeros(len(data), bool)))
        if self.pooling == "cls":
            return (fit_last_layer(self, vectors.take(rows), labels[rows], is_source[rows]) for rows in train_indices)
        return fit_memories(self, vectors, labels, is_source, train_indices)

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        vectors = data.vectors(self.speech)
        if self.pooling == "cls":
            return score_decision(fitted.arrays, compute_fitted_cls_vectors(fitted, vectors))
        return score_decision(fitted.arrays, pool_token_vectors(vectors, fitted.arrays["memory"]))


class Learner(Protocol):
    """The trainable parameters of one or more folds, with their optimizer."""

    def iter_paragraph_vectors(self, folds: Sequence[int], rows: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yield the paragraph vectors of each fold's rows, of shape (rows, width)."""

    def step(self, folds: Sequence[int], fold_triplets: Sequence[Triplets]) -> None:
        """Take one optimizer step on equation 3, with one batch of triplets for each of `folds`."""

    def export_arrays(self, fold: int) -> dict[str, np.ndarray]:
        """Return the learned parameters of `fold`."""


class MemoryLearner:
    """A `Learner` that trains one pooling memory per fold."""

    def __init__(self, vectors: TokenVectors, dtype: torch.dtype, fold_count: int, lr: float) -> None:
        self.pooler = SampledPooler(vectors, dtype)
        # A zero memory gives mean pooling. Adam is element-wise, so one tensor can hold every fold's memory.
        self.memories = torch.zeros(fold_count, vectors.width, device=hardware.get_device())
        self.optimizer = torch.optim.Adam([self.memories], lr)
        self.max_rows = min(_MAX_POOLED_BYTES, hardware.get_free_memory() // 8) // (vectors.width * dtype.itemsize)

    def iter_paragraph_vectors(self, folds: Sequence[int], rows: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yield the attention-pooled vectors of each fold's rows, of shape (rows, width)."""
        for group in self._split_fold_groups(rows):
            self.pooler.pool_texts(self.memories[list(folds[group])], rows[group])
            yield from (self.pooler.read_vectors(index, fold_rows) for index, fold_rows in enumerate(rows[group]))

    def step(self, folds: Sequence[int], fold_triplets: Sequence[Triplets]) -> None:
        """Take one Adam step on the memories, with one batch of triplets for each of `folds`."""
        reindexed = [triplets.reindex_rows() for triplets in fold_triplets]
        rows = [fold_rows for fold_rows, _ in reindexed]
        self.memories.grad = gradient = torch.zeros_like(self.memories)
        for group in self._split_fold_groups(rows):
            self.pooler.pool_texts(self.memories[list(folds[group])], rows[group])
            for index, (fold_rows, triplets) in enumerate(reindexed[group]):
                gradient_rows, row_gradients = compute_regularizer_gradient(
                    self.pooler.read_vectors(index, fold_rows), triplets
                )
                self.pooler.write_gradients(index, fold_rows[gradient_rows], row_gradients)
            gradient[list(folds[group])] = self.pooler.compute_memory_gradient()
        self.optimizer.step()

    def export_arrays(self, fold: int) -> dict[str, np.ndarray]:
        """Return the "memory" of `fold`, of shape (width,)."""
        return {"memory": self.memories[fold].cpu().numpy().copy()}

    def _split_fold_groups(self, rows: Sequence[np.ndarray]) -> list[slice]:
        group_size = max(1, self.max_rows // max(map(len, rows), default=1))
        return [slice(start, start + group_size) for start in range(0, len(rows), group_size)]


class LastLayerLearner:
    """A `Learner` that trains a single fold's copy of the encoder's last layer."""

    def __init__(self, vectors: TokenVectors, lr: float) -> None:
        self.vectors = vectors
        self.layer = LastLayer(vectors).to(hardware.get_device())
        self.optimizer = torch.optim.Adam(self.layer.parameters(), lr, fused=True)

    @torch.no_grad()
    def iter_paragraph_vectors(self, folds: Sequence[int], rows: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yield the [CLS] vectors of each array in `rows`, of shape (rows, width)."""
        yield from (compute_cls_vectors(self.layer, self.vectors.take(fold_rows)) for fold_rows in rows)

    def step(self, folds: Sequence[int], fold_triplets: Sequence[Triplets]) -> None:
        """Take one Adam step on the layer, with the single fold's triplets."""
        rows, triplets = fold_triplets[0].reindex_rows()
        self.optimizer.zero_grad()
        compute_regularizer(compute_cls_vectors(self.layer, self.vectors.take(rows))[None], [triplets]).sum().backward()
        self.optimizer.step()

    def export_arrays(self, fold: int) -> dict[str, np.ndarray]:
        """Return the layer's weights."""
        return export_weights(self.layer)


def compute_cls_vectors(layer: LastLayer, vectors: TokenVectors) -> Tensor:
    """Return the [CLS] vectors under the current weights of `layer`, of shape (texts, width)."""
    buckets = build_length_buckets(vectors.lengths, 16384)
    batches = (pad_batch([vectors[row] for row in bucket], hardware.get_device()) for bucket in buckets)
    order = torch.from_numpy(np.concatenate(buckets).argsort())
    return torch.cat([layer(tokens.float(), mask) for tokens, mask in batches])[order]


def fit_memories(
    method: Contrastive,
    vectors: TokenVectors,
    labels: np.ndarray,
    is_source: np.ndarray,
    train_indices: Sequence[np.ndarray],
) -> Iterator[Fitted]:
    """Return an iterator of attention-pooling models, one for each array in `train_indices`."""
    is_small = method.precision == "auto" and vectors.lengths.sum() < _MIN_BFLOAT16_TOKENS
    learner = MemoryLearner(
        vectors, hardware.resolve_dtype("float32" if is_small else method.precision), len(train_indices), method.lr
    )
    return iter(_train_folds(method, learner, labels, is_source, train_indices))


def fit_last_layer(method: Contrastive, vectors: TokenVectors, labels: np.ndarray, is_source: np.ndarray) -> Fitted:
    """Return a [CLS]-pooling model, trained on all of `vectors`."""
    [fitted] = _train_folds(
        method, LastLayerLearner(vectors, method.cls_lr), labels, is_source, [np.arange(len(labels))]
    )
    return fitted


@torch.no_grad()
@hardware.enable_determinism()
def compute_fitted_cls_vectors(fitted: Fitted, vectors: TokenVectors) -> np.ndarray:
    """Return the [CLS] vectors under the last layer saved in `fitted`, of shape (texts, width)."""
    return compute_cls_vectors(load_weights(LastLayer(vectors), fitted.arrays), vectors).cpu().numpy()


@hardware.enable_determinism()
def _train_folds(
    method: Contrastive,
    learner: Learner,
    labels: np.ndarray,
    is_source: np.ndarray,
    train_indices: Sequence[np.ndarray],
) -> list[Fitted]:
    """Minimize equation 3 in all folds at once, and return their models. Early stopping applies to each fold."""
    samplers = [TripletSampler(train_rows, labels, method.n1, method.n2, method.seed) for train_rows in train_indices]
    monitoring_rows, monitoring_triplets = zip(*(sampler.monitoring_triplets.reindex_rows() for sampler in samplers))
    losses: list[list[float]] = [[] for _ in train_indices]
    fitted: dict[int, Fitted] = {}
    active_folds = list(range(len(train_indices)))
    for step in ProgressBar(range(method.max_steps + 1), desc="train", unit="step", leave=False, delay=2):
        is_last_step = step == method.max_steps
        monitored_folds = [fold for fold in active_folds if is_last_step or step % samplers[fold].steps_per_epoch == 0]
        for fold, paragraphs in zip(
            monitored_folds,
            learner.iter_paragraph_vectors(monitored_folds, [monitoring_rows[fold] for fold in monitored_folds]),
        ):
            losses[fold].append(compute_monitoring_loss(paragraphs, monitoring_triplets[fold]))
        stoppable_folds = monitored_folds if step >= method.min_steps else []
        converged_folds = [
            fold for fold in stoppable_folds if has_converged(losses[fold], method.patience, method.tolerance)
        ]
        finished_folds = active_folds if is_last_step else converged_folds
        for fold, paragraphs in zip(
            finished_folds,
            learner.iter_paragraph_vectors(finished_folds, [train_indices[fold] for fold in finished_folds]),
        ):
            rows = train_indices[fold]
            decision = fit_decision(paragraphs.cpu().numpy(), labels[rows], method.decision, is_source[rows])
            log = {"steps": step, "loss_before": losses[fold][0], "loss_after": losses[fold][-1]}
            fitted[fold] = Fitted(learner.export_arrays(fold) | decision, log)
        active_folds = [fold for fold in active_folds if fold not in fitted]
        if not active_folds:
            break
        learner.step(active_folds, [samplers[fold].sample_triplets() for fold in active_folds])
    return [fitted[fold] for fold in range(len(train_indices))]
