"""Guo et al.'s baselines (section 5.2): a CNN, fine-tuned BERT, multilingual BERT, and translation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, override

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from cookietheft.errors import UserError
from cookietheft.features import automodel, bert, hub
from cookietheft.features.encoder import WindowTokenizer
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, Fitted, Method, Needs
from cookietheft.methods.guo.contrastive import Contrastive
from cookietheft.methods.guo.last_layer import LastLayer
from cookietheft.methods.liu.baselines import BertCnn
from cookietheft.methods.neural.layers import apply_dropout, compute_attention
from cookietheft.methods.neural.method import Arrays, NeuralMethod


class Cnn(BertCnn):
    """The convolutional network of Kim (2014), by default over learned word embeddings."""

    input: Literal["vectors", "words", "characters"] = "words"
    """The network's input: cached encoder `vectors`, or learned embeddings of `words` or `characters`."""
    max_norm: PositiveFloat = 3.0
    """The maximum L2 norm of each class's output weights, as in Kim (2014)."""

    @override
    def step_optimizers(self, network: Any, optimizers: list[Optimizer], progress: float) -> None:
        super().step_optimizers(network, optimizers, progress)
        with torch.no_grad():
            network.classifier.head.weight.renorm_(2, 0, self.max_norm)


class TuningMethod(NeuralMethod):
    """The base class of methods that fine-tune a pretrained encoder."""

    lr: PositiveFloat = 5e-5
    """The peak learning rate of Adam, reached after a warm-up over the first 10% of the steps."""
    batch: PositiveInt = 32
    """The maximum number of transcripts per batch."""
    epochs: PositiveInt = 3
    """The number of passes over the training transcripts."""
    min_steps: NonNegativeInt = 30
    """The minimum number of training steps, which applies when `epochs` gives fewer."""

    @override
    def step_optimizers(self, network: nn.Module, optimizers: list[Optimizer], progress: float) -> None:
        """Clip the gradients and step, with linear warm-up over the first 10% of the steps and linear decay to zero."""
        warmup_factor = 0.1 + 9 * progress
        decay_factor = (1 - progress) / 0.9
        optimizers[0].param_groups[0]["lr"] = self.lr * min(warmup_factor, decay_factor)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        super().step_optimizers(network, optimizers, progress)


class EncoderWithHead(nn.Module):
    """An encoder (`body`) followed by dropout and a linear output layer."""

    def __init__(self, body: nn.Module, width: int, dropout: float, output_count: int) -> None:
        super().__init__()
        self.body, self.head = body, nn.Sequential(nn.Dropout(dropout), nn.Linear(width, output_count))

    @override
    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.head(self.body(inputs, mask))


class WindowedEncoder(nn.Module):
    """An encoder that maps token ids to the mean summary vector of their windows, so that no text is truncated.

    `summary_index` is 0 for each window's [CLS], or -1 for its last token.
    """

    def __init__(self, model: hub.ModelSnapshot, summary_index: int = 0) -> None:
        super().__init__()
        self.summary_index = summary_index
        self.window_tokenizer = WindowTokenizer(model)
        self.encoder = automodel.load_text_encoder(model, torch.float32)
        self.is_standard_bert = bert.is_standard_bert(model)

    @override
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return average_over_windows(self._encode_windows, self.window_tokenizer, ids, mask)

    def _encode_windows(self, windows: list[list[int]], device: torch.device) -> Tensor:
        if self.is_standard_bert and device.type != "cuda":
            return compute_packed_vectors(self.encoder, windows)
        batch = automodel.pad_windows(windows, getattr(self.encoder.config, "pad_token_id", 0), device)
        positions = [self.summary_index % len(window) for window in windows]
        return self.encoder(**batch).last_hidden_state[range(len(windows)), positions]


def average_over_windows(
    encode: Callable[[list[list[int]], torch.device], Tensor], tokenizer: WindowTokenizer, ids: Tensor, mask: Tensor
) -> Tensor:
    """Return the mean of `encode`'s output over the windows of each padded text in `ids`, of shape (texts, width)."""
    windows_by_text = [tokenizer.split_into_windows(row[row_mask].tolist()) for row, row_mask in zip(ids, mask)]
    outputs = encode([window for windows in windows_by_text for window in windows], ids.device)
    return torch.stack([vectors.mean(0) for vectors in outputs.split(list(map(len, windows_by_text)))])


def compute_packed_vectors(model: Any, windows: list[list[int]], position: int = 0) -> Tensor:
    """Return a transformers `BertModel`'s output at `position` in each window, of shape (windows, width).

    The windows are packed without padding, and the last layer is computed only at `position`, which may be negative.
    """
    config, lengths = model.config, [len(window) for window in windows]
    hidden_dropout, attention_dropout = (
        p * model.training for p in (config.hidden_dropout_prob, config.attention_probs_dropout_prob)
    )

    def split_by_window(x: Tensor, sizes: list[int]) -> list[Tensor]:
        return [part.transpose(0, 1) for part in x.view(len(x), config.num_attention_heads, -1).split(sizes)]

    def add_and_normalize(output: Any, update: Tensor, x: Tensor) -> Tensor:
        return output.LayerNorm(apply_dropout(output.dense(update), hidden_dropout) + x)

    ids = torch.tensor([token for window in windows for token in window])
    x = model.embeddings(ids[None], position_ids=torch.cat([torch.arange(length) for length in lengths])[None])[0]
    for layer in model.encoder.layer:
        projections = layer.attention.self
        keys, values = split_by_window(projections.key(x), lengths), split_by_window(projections.value(x), lengths)
        if layer is model.encoder.layer[-1]:
            x, lengths = x[np.cumsum(lengths) - lengths + np.mod(position, lengths)], [1] * len(windows)
        queries = split_by_window(projections.query(x), lengths)
        attended = torch.cat(
            [compute_attention(*parts, p=attention_dropout).transpose(0, 1) for parts in zip(queries, keys, values)]
        )
        x = add_and_normalize(layer.attention.output, attended.flatten(1), x)
        x = add_and_normalize(layer.output, layer.intermediate(x), x)
    return x


class BertFinetuned(TuningMethod):
    """A pretrained encoder with all of its layers fine-tuned."""

    bucket_tokens = {"cpu": 4096, "cuda": 4096}  # autocast converts every weight once per bucket

    @override
    def build_inputs(self, data: Dataset, arrays: Arrays) -> Sequence[np.ndarray]:
        tokenizer = WindowTokenizer(hub.resolve_encoder(data.vectors(self.speech).manifest))
        return [np.array(ids, np.int64) for ids in tokenizer.encode_texts(data.table[self.speech].tolist())]

    @override
    def build_network(self, data: Dataset, arrays: Arrays) -> nn.Module:
        vectors = data.vectors(self.speech)
        return EncoderWithHead(
            WindowedEncoder(hub.resolve_encoder(vectors.manifest), vectors.summary_index),
            vectors.width // np.size(vectors.manifest.get("layer", 0)),
            self.dropout,
            data.target.output_count,
        )


class BertFrozen(TuningMethod):
    """A pretrained encoder with only its last layer fine-tuned."""

    @override
    def build_network(self, data: Dataset, arrays: Arrays) -> nn.Module:
        vectors = data.vectors(self.speech)
        return EncoderWithHead(LastLayer(vectors, self.dropout), vectors.width, self.dropout, data.target.output_count)


class SourceCorpusMixin(Method):
    """A mixin that adds the whole source corpus to every training fold. List it first among the base classes."""

    @override
    def needs(self) -> Needs:
        return replace(super().needs(), source=True, two_classes=True)

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        source = data.get_source()
        target_vectors, source_vectors = data.vectors(self.speech), source.vectors(self.speech)
        if any(target_vectors.manifest.get(key) != source_vectors.manifest.get(key) for key in ("revision", "layer")):
            raise UserError("this method needs the same encoder for both corpora; fix their entries in `features`")
        combined = Dataset(
            pd.concat([data.table.assign(borrowed=False), source.table.assign(borrowed=True)], ignore_index=True),
            {self.speech: TokenVectors.from_arrays([*target_vectors, *source_vectors], target_vectors.manifest)},
        )
        source_rows = np.arange(len(data), len(combined))
        return super().fit_folds(combined, [np.append(train_rows, source_rows) for train_rows in train_indices])


class MbertFinetuned(SourceCorpusMixin, BertFinetuned):
    """A multilingual encoder, fine-tuned on the source and target corpora."""

    encoder: str = "multilingual"
    """The multilingual encoder for which `cookietheft add` configures both corpora's features."""


class MbertFrozen(SourceCorpusMixin, BertFrozen):
    """A multilingual encoder with only its last layer fine-tuned, on the source and target corpora."""

    encoder: str = "multilingual"
    """The multilingual encoder for which `cookietheft add` configures both corpora's features."""


class Translation(SourceCorpusMixin, Contrastive):
    """Contrastive pooling on both corpora, after machine translation of one into the other's language."""

    translate: Literal["source", "target"] = "source"
    """The corpus to translate into the other corpus's language: `source` or `target`."""

    @override
    def needs(self) -> Needs:
        return replace(super().needs(), translate=self.translate)

    @override
    def check(self, data: Dataset) -> None:
        if "translated" in (data if self.translate == "source" else data.get_source()).table:
            raise UserError("`translate` does not match this run's corpora; use translation_train or translation_test")
