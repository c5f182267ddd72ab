"""The settings, loss and training loop shared by all neural classifiers."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, override

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.methods.base import Dataset, Fitted, LimitedRepeats, Needs
from cookietheft.methods.neural.tensors import build_length_buckets, export_weights, load_weights, pad_batch
from cookietheft.runtime import hardware
from cookietheft.runtime.progress import TrainingProgress
from cookietheft.settings import Precision
from cookietheft.targets import RegressionTarget, Target

Arrays = dict[str, np.ndarray]
_PAD_MULTIPLE = 16
"""Lengths are padded to a multiple of this, since oneDNN compiles a kernel for each new shape."""


class NeuralMethod(LimitedRepeats):
    """The base class of networks that are trained with Adam on the target's loss.

    A subclass defines `build_network`. It may also override `fit_preprocessing`, `build_inputs`, `build_optimizers`,
    `compute_losses` and `step_optimizers`.
    """

    bucket_tokens: ClassVar[dict[str, int]] = {"cpu": 1536, "cuda": 4096}
    """Maximum tokens per bucket. Dropout is sampled per bucket, so sizing by free memory would change results."""

    repeats: PositiveInt | None = 1
    """The maximum number of cross-validation repeats to run. `null` runs all of them."""
    encoder: str = "auto"
    """The encoder for which `cookietheft add` configures features. `auto` uses the study's encoder."""
    lr: PositiveFloat = 1e-3
    """The learning rate of Adam."""
    batch: PositiveInt = 50
    """The maximum number of transcripts per batch."""
    epochs: PositiveInt = 30
    """The number of passes over the training transcripts."""
    min_steps: NonNegativeInt = 60
    """The minimum number of training steps, which applies when `epochs` gives fewer."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """The dropout probability."""
    precision: Precision = "auto"
    """The floating-point format for training: `float32`, `bfloat16`, or `auto` to choose by hardware."""
    seed: NonNegativeInt = 0
    """The random seed for weight initialization, batch order and dropout."""

    @override
    def needs(self) -> Needs:
        return Needs(vectors=True, encoder=self.encoder, repeats=self.repeats, two_classes=False)

    def fit_preprocessing(self, data: Dataset) -> Arrays:
        """Return the arrays that are estimated from the training rows before the network, such as a vocabulary."""
        return {}

    def build_inputs(self, data: Dataset, arrays: Arrays) -> Sequence[np.ndarray]:
        """Return the network's input for each text: by default its token vectors, of shape (length, width)."""
        return list(data.vectors(self.speech))

    def build_network(self, data: Dataset, arrays: Arrays) -> nn.Module:
        """Return a new network that maps padded inputs and their mask to outputs of shape (texts, output_count)."""
        raise NotImplementedError

    @override
    def check(self, data: Dataset) -> None:
        if self.encoder == "auto" or not self.needs().vectors:
            return
        expected = hub.resolve_model(hub.resolve_encoder_name(self.encoder, data.language)).name
        actual = data.vectors(self.speech).manifest["encoder"]
        if expected != actual:
            raise UserError(
                f"the method's encoder is {self.encoder}, but its features use {actual}; set both to the same encoder"
            )

    def count_batches(self, text_count: int) -> int:
        """Return the number of batches in one epoch."""
        return math.ceil(text_count / self.batch)

    def count_steps(self, text_count: int) -> int:
        """Return the number of training steps. It is fixed in advance, so that it depends only on the training data."""
        return max(self.min_steps, self.epochs * self.count_batches(text_count))

    def build_optimizers(self, network: nn.Module) -> list[Optimizer]:
        """Return the optimizers for the parameters of `network`."""
        return [torch.optim.Adam(network.parameters(), self.lr, fused=True)]

    def compute_losses(
        self, network: nn.Module, batch: tuple[Tensor, Tensor], labels: Tensor, progress: float
    ) -> Tensor:
        """Return each text's loss, of shape (texts,). `progress` runs from 0 to 1 over the course of training."""
        return compute_loss_per_text(network(*batch), labels)

    def step_optimizers(self, network: nn.Module, optimizers: list[Optimizer], progress: float) -> None:
        """Update the weights from the accumulated gradients. `progress` runs from 0 to 1."""
        for optimizer in optimizers:
            optimizer.step()

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        progress = TrainingProgress(
            sum(self.count_steps(len(train_rows)) for train_rows in train_indices), len(train_indices)
        )
        return (self._fit_fold(data.take(train_rows), progress) for train_rows in train_indices)

    @hardware.enable_determinism()
    def _fit_fold(self, data: Dataset, progress: TrainingProgress) -> Fitted:
        device = hardware.get_device()
        dtype = hardware.resolve_dtype(self.precision)
        step_count = self.count_steps(len(data))
        arrays = self.fit_preprocessing(data)
        loader = _BucketLoader(self.build_inputs(data, arrays), self.bucket_tokens)
        labels, label_scaling = encode_training_labels(data)
        labels = labels.to(device)
        sample_weights = torch.tensor(
            data.target.compute_sample_weights(data.labels), dtype=torch.float32, device=device
        )
        loss_history = []
        with hardware.fork_seeded_rng(self.seed):
            network = self.build_network(data, arrays).to(device).train()
            optimizers = self.build_optimizers(network)
            for step, rows in zip(range(step_count), self._iter_batches(len(data))):
                batch_loss = torch.zeros((), device=device)
                # A batch is processed in buckets of similar length, and their gradients are accumulated.
                for bucket, batch in loader.iter_buckets(rows):
                    with hardware.autocast(dtype):
                        losses = self.compute_losses(network, batch, labels[bucket], step / step_count)
                    loss = losses @ sample_weights[bucket] / len(rows)
                    loss.backward()
                    batch_loss += loss.detach()
                self.step_optimizers(network, optimizers, step / step_count)
                network.zero_grad()
                loss_history.append(batch_loss)
                progress.step()
        final_losses = torch.stack(loss_history[-max(1, step_count // 10) :])
        log = {"steps": step_count, "loss_before": loss_history[0].item(), "loss_after": final_losses.mean().item()}
        return Fitted(arrays | label_scaling | export_weights(network), log)

    def _iter_batches(self, row_count: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        while True:
            yield from np.array_split(rng.permutation(row_count), self.count_batches(row_count))

    @override
    @torch.no_grad()
    @hardware.enable_determinism()
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        network = load_weights(self.build_network(data, fitted.arrays), fitted.arrays)
        loader = _BucketLoader(self.build_inputs(data, fitted.arrays), self.bucket_tokens)
        outputs = np.empty((len(data), data.target.output_count))
        for bucket, batch in loader.iter_buckets(np.arange(len(data))):
            outputs[bucket] = network(*batch).double().cpu().numpy()
        return convert_outputs_to_scores(outputs, data.target, fitted.arrays)


class _BucketLoader:
    """Loads inputs as padded buckets. They stay on the device if memory allows, and are otherwise copied per batch."""

    def __init__(self, inputs: Sequence[np.ndarray], bucket_tokens: dict[str, int]) -> None:
        self.device = hardware.get_device()
        self.bucket_tokens = bucket_tokens[self.device.type]
        self.texts = [torch.from_numpy(text) for text in inputs]
        if self.device.type != "cpu" and sum(text.nbytes for text in inputs) < hardware.get_free_memory() // 8:
            self.texts = [text.to(self.device) for text in self.texts]
        self.lengths = np.array([len(text) for text in inputs])

    def iter_buckets(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[Tensor, Tensor]]]:
        """Yield the row indices of each bucket of `rows`, with its padded inputs and mask."""
        lengths = self.lengths[rows] + -self.lengths[rows] % _PAD_MULTIPLE
        for bucket in build_length_buckets(lengths, self.bucket_tokens):
            padded, mask = pad_batch([self.texts[row] for row in rows[bucket]], self.device, _PAD_MULTIPLE)
            yield rows[bucket], (padded.float() if padded.is_floating_point() else padded, mask)


def encode_training_labels(data: Dataset) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Return the labels as a tensor, and the arrays that invert their scaling.

    Class labels are unchanged. A continuous outcome is standardized, so that one learning rate suits any unit.
    """
    if not isinstance(data.target, RegressionTarget):
        return torch.tensor(data.labels), {}
    mean, std = data.labels.mean(), data.labels.std() or 1.0
    label_scaling = {"label_mean": np.array([mean]), "label_spread": np.array([std])}
    return torch.tensor((data.labels - mean) / std).float(), label_scaling


def compute_loss_per_text(outputs: Tensor, labels: Tensor, max_slope: float | None = None) -> Tensor:
    """Return each text's loss: cross-entropy for classes, and half the squared error for a continuous outcome.

    The gradient of cross-entropy is bounded. `max_slope` bounds that of the squared error too, giving the Huber loss.
    """
    if not labels.is_floating_point():
        return F.cross_entropy(outputs.float(), labels, reduction="none")
    predicted = outputs[:, 0].float()
    if max_slope:
        return F.huber_loss(predicted, labels, reduction="none", delta=max_slope)
    return (predicted - labels).square() / 2


def convert_outputs_to_scores(outputs: np.ndarray, target: Target, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return the scores for network `outputs` of shape (texts, output_count), inverting any label scaling."""
    return target.from_outputs(outputs * arrays.get("label_spread", 1) + arrays.get("label_mean", 0))
