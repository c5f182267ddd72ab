"""The inputs of sequence classifiers: cached encoder vectors, or learned embeddings of words or characters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, override

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cookietheft.features.terms import compute_term_hash, hash_terms
from cookietheft.methods.base import Dataset, Needs
from cookietheft.methods.neural.method import Arrays, NeuralMethod
from cookietheft.transcripts.language import tokenize_words


class SequenceClassifier(NeuralMethod):
    """The base class of networks that classify a sequence of vectors. A subclass defines `build_classifier`."""

    input: Literal["vectors", "words", "characters"] = "vectors"
    """The network's input: cached encoder `vectors`, or learned embeddings of `words` or `characters`."""
    embedding: PositiveInt = 300
    """The width of learned embeddings. A file of word vectors overrides it."""

    @override
    def needs(self) -> Needs:
        return replace(super().needs(), vectors=self.input == "vectors", word_vectors=self.input == "words")

    def build_classifier(self, input_width: int, output_count: int) -> nn.Module:
        """Return a module that takes zero-padded inputs of shape (texts, length, input_width), and their mask."""
        raise NotImplementedError

    @override
    def fit_preprocessing(self, data: Dataset) -> Arrays:
        if self.input == "vectors":
            vectors = data.vectors(self.speech)
            token_count = vectors.lengths.sum()
            mean = sum(text.sum(0, dtype=float) for text in vectors) / token_count
            mean_square = sum(np.square(text, dtype=np.float32).sum(0, dtype=float) for text in vectors) / token_count
            return {"mean": mean, "spread": np.sqrt(np.maximum(mean_square - mean**2, 1e-8))}
        terms = sorted({token for text in data.table[self.speech] for token in self._tokenize(text)})
        pretrained = data.word_vectors if self.input == "words" else {}
        width = len(next(iter(pretrained.values()))) if pretrained else self.embedding
        initial_embeddings = np.random.default_rng(self.seed).uniform(-0.25, 0.25, (len(terms), width))
        for row, term in enumerate(terms):
            initial_embeddings[row] = pretrained.get(term, initial_embeddings[row])
        return {"terms": hash_terms(np.array(terms, object)), "start": initial_embeddings.astype(np.float32)}

    @override
    def build_inputs(self, data: Dataset, arrays: Arrays) -> Sequence[np.ndarray]:
        if self.input == "vectors":
            return super().build_inputs(data, arrays)
        term_ids = {term: term_id for term_id, term in enumerate(arrays["terms"], 1)}  # 0 means unknown
        texts = (map(compute_term_hash, self._tokenize(text)) for text in data.table[self.speech])
        return [np.array([term_ids.get(term, 0) for term in text] or [0]) for text in texts]

    @override
    def build_network(self, data: Dataset, arrays: Arrays) -> nn.Module:
        output_count = data.target.output_count
        if self.input == "vectors":
            return SequenceModel(
                StandardizationLayer(arrays["mean"], arrays["spread"]),
                self.build_classifier(len(arrays["mean"]), output_count),
            )
        return SequenceModel(
            build_embedding_layer(arrays["start"]), self.build_classifier(arrays["start"].shape[1], output_count)
        )

    def _tokenize(self, text: str) -> list[str]:
        return tokenize_words(text.lower()) if self.input == "words" else list(text.lower())


class SequenceModel(nn.Module):
    """An input layer (`reader`), which standardizes or embeds the inputs, followed by a classifier."""

    def __init__(self, reader: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.reader, self.classifier = reader, classifier

    def embed_inputs(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Return the input layer's output, of shape (texts, length, width), with zeros at padded positions."""
        embedded = self.reader(inputs)
        if torch.is_autocast_enabled(embedded.device.type):  # cast once instead of in each layer
            embedded = embedded.to(torch.get_autocast_dtype(embedded.device.type))
        return embedded.masked_fill(~mask[..., None], 0)

    @override
    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.classifier(self.embed_inputs(inputs, mask), mask)


class StandardizationLayer(nn.Module):
    """A layer that standardizes vectors with a fixed mean and standard deviation."""

    def __init__(self, mean: np.ndarray, std: np.ndarray) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.tensor(1 / std).float())
        self.shift = nn.Buffer(torch.tensor(-mean / std).float())

    @override
    def forward(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(self.shift, vectors, self.scale)


def build_embedding_layer(initial_embeddings: np.ndarray) -> nn.Embedding:
    """Return a trainable embedding layer: a row of zeros for unknown terms, followed by `initial_embeddings`."""
    table = np.pad(initial_embeddings, ((1, 0), (0, 0)))
    return nn.Embedding.from_pretrained(torch.from_numpy(table), freeze=False, padding_idx=0)
