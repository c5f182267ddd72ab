"""Autoencoder-based cross-lingual augmentation (Guo et al., 2020, section 4.2).

Each language has a pooling memory and an autoencoder (equation 4). Training minimizes equation 5 for several folds at a
time, which share each batch of parallel text. It resumes from a checkpoint after an interruption.
"""

import math
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Literal, Self, override

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.optim import Optimizer

from cookietheft.methods.aligned import MAX_SAMPLED_CHUNKS, compute_retrieval_accuracy
from cookietheft.methods.base import Dataset, Fitted, LimitedRepeats, Needs
from cookietheft.methods.guo.autoencoders import BilingualVectors, compute_shared_vectors
from cookietheft.methods.guo.equations import fit_decision, has_converged, score_decision
from cookietheft.methods.guo.joint_loss import JointLoss, TrainingPhase
from cookietheft.methods.neural.tensors import export_weights
from cookietheft.parallel.shards import SIDES
from cookietheft.runtime import hardware
from cookietheft.runtime.checkpoints import flatten_arrays, unflatten_arrays
from cookietheft.runtime.hashing import hash_values
from cookietheft.runtime.progress import TrainingProgress
from cookietheft.settings import Precision

LossHistory = list[list[float]]
"""For each fold, the validation loss before training and after each epoch."""
CHECKPOINT_INTERVAL_SECONDS = 30.0
_FOLD_GROUP_SIZES = {"cpu": (20, 10, 5, 2, 1), "cuda": (100, 50, 20, 10, 5, 2, 1)}
"""The allowed group sizes. They are coarse, so that a resumed run usually forms the groups that were checkpointed."""
_WARMUP_PROPORTION, _DECAY_PROPORTION = 0.1, 0.5
_SHORT_RUN_BETAS, _DEFAULT_BETAS = (0.7, 0.9), (0.9, 0.999)
_BYTES_PER_FOLD, _PAPER_TEXT_COUNT = 100 << 20, 706
"""The approximate memory use of one fold, at the paper's number of transcripts."""


class Bilingual(LimitedRepeats):
    """Contrastive pooling with cross-lingual data augmentation through a pair of aligned autoencoders."""

    lr: PositiveFloat = 1.5e-3
    """The peak learning rate of Adam for the autoencoders."""
    pooling_lr: PositiveFloat | None = 1e-5
    """The learning rate for the pooling memories, or `null` to use `lr`.

    The default is low because the whitening is fitted to mean-pooled vectors.
    """
    batch: PositiveInt = 512
    """The maximum number of parallel chunks per batch."""
    hidden: PositiveInt = 768
    """The width of the autoencoders' hidden layers and of the shared space."""
    n1: PositiveInt = 20
    """The number of anchor cases per step (N1 in the paper)."""
    n2: PositiveInt = 10
    """The number of case-control pairs sampled for each anchor (N2 in the paper)."""
    lambda1: NonNegativeFloat = 1.0
    """The weight of the cosine similarity between translations in the autoencoder loss (λ₁ in equation 4)."""
    lambda2: NonNegativeFloat = 1.0
    """The weight of the two monolingual contrastive regularizers (λ₂ in equation 5)."""
    lambda3: NonNegativeFloat = 1.0
    """The weight of the bilingual contrastive regularizer (λ₃ in equation 5)."""
    loss_ae: bool = True
    """Whether to include the autoencoder loss (equation 4)."""
    joint: bool = True
    """Whether to train pooling and the autoencoders together. With `false`, pooling is trained first."""
    whiten: bool = True
    """Whether to whiten each language's paragraph vectors, using the training chunks of the parallel text."""
    centre: bool = True
    """Whether to subtract the parallel chunks' mean from each language's shared vectors before computing cosines."""
    patience: PositiveInt = 5
    """Early stopping: the number of epochs over which the loss must decrease by `tolerance`."""
    tolerance: NonNegativeFloat = 0.01
    """Early stopping: the minimum decrease in the loss over `patience` epochs."""
    max_epochs: NonNegativeInt = 80
    """The maximum number of epochs in each training phase."""
    max_steps: PositiveInt | None = 48
    """The maximum number of steps in each training phase, whatever the size of the parallel text.

    The learning rates rise linearly over the first tenth of the steps, and fall to zero over the last half, and
    Adam's betas are 0.7 and 0.9. With `null`, as in the paper, the rates are constant and only `max_epochs` applies.
    """
    decision: Literal["midpoint", "similarity"] = "midpoint"
    """The decision rule: `similarity` or `midpoint`.

    `similarity` is the paper's rule, which chooses the class with the higher mean cosine. `midpoint` moves its
    threshold halfway between the classes.
    """
    precision: Precision = "auto"
    """The floating-point format for training: `float32`, `bfloat16`, or `auto` to choose by hardware."""
    seed: NonNegativeInt = 0
    """The random seed for weight initialization, batch order and sampling triplets."""

    @model_validator(mode="after")
    def _validate_loss_terms(self) -> Self:
        if not (self.loss_ae or self.lambda2 or self.lambda3):
            raise ValueError("all loss terms are disabled; set loss_ae to true, or lambda2 or lambda3 above 0")
        return self

    @override
    def needs(self) -> Needs:
        return Needs(
            vectors=True, source=True, parallel=self.loss_ae or self.whiten or self.centre, repeats=self.repeats
        )

    @override
    def describe(self) -> str:
        matches_paper = (self.lr, self.decision, self.whiten, self.centre) == (1e-5, "similarity", False, False)
        return f"lr {self.lr:g}, {'the' if matches_paper else 'not the'} paper's rate, scaling and decision"

    def build_phases(self) -> list[TrainingPhase]:
        """Return the training phases in order: one joint phase, or pooling followed by the autoencoders."""
        if self.joint:
            return [TrainingPhase(self.loss_ae, self.lambda2, self.lambda3)]
        separate_phases = [
            TrainingPhase(0, self.lambda2, 0),
            TrainingPhase(self.loss_ae, 0, self.lambda3, train_pooling=False),
        ]
        return [
            phase
            for phase in separate_phases
            if phase.autoencoder_weight or phase.monolingual_weight or phase.bilingual_weight
        ]

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        return fit_bilingual_folds(self, data, train_indices)

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        shared = compute_shared_vectors(fitted.arrays, data.vectors(self.speech), self.hidden)
        return score_decision(fitted.arrays, shared)


def compute_fold_group_size(text_count: int) -> int:
    """Return the number of folds to train together, so that they use at most half of the free memory.

    A fold's result does not depend on the other folds in its group.
    """
    max_group_size = hardware.get_free_memory() / 2 / (_BYTES_PER_FOLD * max(1, text_count / _PAPER_TEXT_COUNT))
    return next((count for count in _FOLD_GROUP_SIZES[hardware.get_device().type] if count <= max_group_size), 1)


def fit_bilingual_folds(method: Bilingual, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
    """Yield one model for each array in `train_indices`, training the folds in groups."""
    group_size = compute_fold_group_size(len(data) + len(data.get_source()))
    progress = None
    for start in range(0, len(train_indices), group_size):
        trainer = JointTrainer(method, data, train_indices[start : start + group_size])
        if progress is None:
            step_count = sum(map(trainer.count_max_steps, method.build_phases()))
            progress = TrainingProgress(step_count * len(train_indices), len(train_indices))
        for phase in method.build_phases():
            history = trainer.train_phase(phase, progress)
        yield from trainer.iter_fitted_models(phase, history)
        del trainer  # free this group's memory before the next group is allocated


class JointTrainer:
    """Trains a group of folds on `JointLoss`, with early stopping and checkpoints."""

    def __init__(self, method: Bilingual, data: Dataset, train_indices: Sequence[np.ndarray]) -> None:
        self.method = method
        self.loss = JointLoss(method, data, train_indices)
        self.networks = self.loss.networks
        self.folds = range(len(train_indices))
        self.checkpoints = data.checkpoints
        self.checkpoint_key = hash_values([train_rows.tolist() for train_rows in train_indices])

    def count_steps_per_epoch(self, phase: TrainingPhase) -> int:
        """Return the steps in one pass over the parallel text or, if that is unused, over the source corpus's cases."""
        if phase.autoencoder_weight or self.method.centre:
            return math.ceil(len(self.loss.parallel.train_indices) / self.method.batch)
        case_count = self.loss.data.get_source().labels.sum()
        return math.ceil(case_count / self.method.n1)

    def count_max_steps(self, phase: TrainingPhase) -> int:
        """Return the number of steps that `phase` takes without early stopping."""
        step_count = self.method.max_epochs * self.count_steps_per_epoch(phase)
        return min(step_count, self.method.max_steps or step_count)

    @hardware.enable_determinism()
    def train_phase(self, phase: TrainingPhase, progress: TrainingProgress) -> LossHistory:
        """Train each fold until it converges or reaches `max_epochs`, and return the validation losses."""
        method = self.method
        checkpoint_name = hash_values(self.checkpoint_key, phase.train_pooling)
        optimizer = self.build_optimizer()
        history = self._load_checkpoint(checkpoint_name, optimizer)
        if not history:
            history = [[loss] for loss in self.loss.compute_validation_loss(phase, self.folds)]
        last_save_time = time.monotonic()
        epoch_count = math.ceil(self.count_max_steps(phase) / self.count_steps_per_epoch(phase))
        for epoch in range(max(map(len, history)), epoch_count + 1):
            folds = [fold for fold in self.folds if not has_converged(history[fold], method.patience, method.tolerance)]
            if not folds:
                break
            self.train_epoch(phase, folds, self._build_batches(phase, epoch), epoch, optimizer, progress)
            for fold, loss in zip(folds, self.loss.compute_validation_loss(phase, folds)):
                history[fold].append(loss)
            if time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
                self._save_checkpoint(checkpoint_name, optimizer, history)
                last_save_time = time.monotonic()
        return history

    def build_optimizer(self) -> Optimizer:
        """Return Adam for all folds' networks, with a separate parameter group for the pooling memories."""
        parameters = dict(self.networks.named_parameters())
        memories = [weights for name, weights in parameters.items() if name.endswith("memory")]
        others = [weights for name, weights in parameters.items() if not name.endswith("memory")]
        betas = _SHORT_RUN_BETAS if self.method.max_steps else _DEFAULT_BETAS
        return torch.optim.Adam([{"params": others}, {"params": memories}], betas=betas, fused=True)

    def _set_learning_rates(self, optimizer: Optimizer, step: int, step_count: int) -> None:
        warmup, decay = (step + 1) / _WARMUP_PROPORTION, (step_count - step) / _DECAY_PROPORTION
        factor = min(1, warmup / step_count, decay / step_count) if self.method.max_steps else 1
        for group, lr in zip(optimizer.param_groups, (self.method.lr, self.method.pooling_lr or self.method.lr)):
            group["lr"] = factor * lr

    def _uses_parallel_text(self, phase: TrainingPhase) -> bool:
        return bool(phase.autoencoder_weight or (phase.bilingual_weight and self.method.centre))

    def _build_batches(self, phase: TrainingPhase, epoch: int) -> list[np.ndarray]:
        """Return the chunk indices for each step of `epoch`."""
        chunks = self.loss.parallel.train_indices if self._uses_parallel_text(phase) else np.empty(0, int)
        order = np.random.default_rng([self.method.seed, epoch]).permutation(chunks)
        step_count, batch_size = self.count_steps_per_epoch(phase), self.method.batch
        if self.method.centre:  # a short last batch would give a noisy centroid
            return np.array_split(order, step_count)
        return [order[step * batch_size :][:batch_size] for step in range(step_count)]

    def train_epoch(
        self,
        phase: TrainingPhase,
        folds: Sequence[int],
        batches: Sequence[np.ndarray],
        epoch: int,
        optimizer: Optimizer,
        progress: TrainingProgress,
    ) -> None:
        """Take one optimizer step in all of `folds` for each of `batches`, until `max_steps` is reached."""
        terms = [self.loss.build_regularizer_terms(phase, fold, epoch) for fold in folds]
        first_step, step_count = (epoch - 1) * self.count_steps_per_epoch(phase), self.count_max_steps(phase)
        batches = batches[: step_count - first_step]
        chunks_by_step = (
            self.loss.parallel.iter_batches(batches) if self._uses_parallel_text(phase) else [[]] * len(batches)
        )
        for step, chunks in enumerate(chunks_by_step, first_step):
            self._set_learning_rates(optimizer, step, step_count)
            self.loss.compute_batch_loss(phase, folds, chunks, terms).backward()
            optimizer.step()
            optimizer.zero_grad()
            progress.step(len(folds))

    def iter_fitted_models(self, phase: TrainingPhase, history: LossHistory) -> Iterator[Fitted]:
        """Yield each fold's model after the last phase, with the weights and decision rule of both languages."""
        centroids = self.loss.compute_centroids(self.folds)
        retrieval_logs = self._evaluate_retrieval(centroids)
        corpus_vectors = self.loss.compute_shared_vectors(self.folds)
        for fold, labels, losses in zip(self.folds, self.loss.labels, history):
            shared = torch.cat(corpus_vectors[fold].subtract(centroids[fold])).cpu().numpy()
            is_source = np.arange(len(labels)) < self.loss.source_count
            source, target = (
                self._export_side(fold, side_index, centroids[fold][side_index])
                | fit_decision(shared, labels, self.method.decision, is_other_language)
                for side_index, is_other_language in enumerate((~is_source, is_source))
            )
            if self.method.centre and len(set(labels[~is_source])) < 2:
                # Training clusters the source's cases, which biases the midpoint, so the paper's rule is used.
                target["bias"] = np.zeros(1)
            steps = min((len(losses) - 1) * self.count_steps_per_epoch(phase), self.count_max_steps(phase))
            log = {"steps": steps, "loss_before": losses[0], "loss_after": losses[-1]}
            yield Fitted(target | flatten_arrays({"source": source}), log | retrieval_logs[fold])

    @torch.no_grad()
    @hardware.enable_determinism()
    def _export_side(self, fold: int, side_index: int, centroid: Tensor) -> dict[str, np.ndarray]:
        """Return one side's weights, with whitening merged into the first encoder layer and centering into the last."""
        side = deepcopy(getattr(self.networks[fold], SIDES[side_index]))
        first_layer, _, last_layer = side.encoder
        if self.loss.whitenings:
            first_layer.weight.data = first_layer.weight @ self.loss.whitenings[side_index].matrix.T
            first_layer.bias -= first_layer.weight @ self.loss.whitenings[side_index].mean
        last_layer.bias -= centroid
        return export_weights(side)

    def _evaluate_retrieval(self, centroids: list[BilingualVectors]) -> list[dict[str, float]]:
        """Return each fold's retrieval accuracy on held-out chunks, or empty dicts if there is no parallel text."""
        if self.loss.data.parallel is None:
            return [{} for _ in self.folds]
        [chunks] = self.loss.parallel.iter_batches([self.loss.parallel.held_out_indices[:MAX_SAMPLED_CHUNKS]])
        held_out = map(BilingualVectors.subtract, self.loss.compute_shared_vectors(self.folds, chunks), centroids)
        return [compute_retrieval_accuracy(source.cpu().numpy(), target.cpu().numpy()) for source, target in held_out]

    def _save_checkpoint(self, name: str, optimizer: Optimizer, history: LossHistory) -> None:
        groups = {
            "networks": self.networks.state_dict(),
            "adam": optimizer.state_dict()["state"],
            "history": {fold: torch.tensor(history[fold], dtype=torch.float64) for fold in self.folds},
        }
        self.checkpoints.save(name, {path: tensor.cpu().numpy() for path, tensor in flatten_arrays(groups).items()})

    def _load_checkpoint(self, name: str, optimizer: Optimizer) -> LossHistory:
        arrays = self.checkpoints.load(name)
        if not arrays:
            return []
        groups = unflatten_arrays({path: torch.from_numpy(array) for path, array in arrays.items()})
        self.networks.load_state_dict(groups["networks"])
        state = {int(parameter): moments for parameter, moments in groups["adam"].items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return [groups["history"][str(fold)].tolist() for fold in self.folds]
