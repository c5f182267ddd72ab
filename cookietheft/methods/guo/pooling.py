"""Attention pooling with the memories of many folds at once.

`Pooler` pools every text in every fold. `SampledPooler` pools only the texts that each fold sampled. It reads a text
once for all the folds that sampled it, and gives each of those folds a slot: one row in that text's matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cookietheft.features.store import TokenVectors
from cookietheft.methods.neural.tensors import build_length_buckets, pad_batch
from cookietheft.runtime import hardware

_BUCKET_TOKENS = {"cpu": 2048, "cuda": 65536}
_SAMPLED_BUCKET_TOKENS = {"cpu": 1024, "cuda": 32768}
_MAX_CACHE_BYTES = {"cpu": 600 << 20, "cuda": 1 << 40}
"""The size limit of the cache of centered tokens. Other buckets are recomputed at each use, with equal results."""
_PAD_MULTIPLE = 8
"""Lengths and slot counts are padded to a multiple of this, since a kernel is compiled for each new shape."""


class Pooler:
    """Pools every text with each fold's memory, keeping the texts on the device between calls."""

    def __init__(self, vectors: TokenVectors, dtype: torch.dtype = torch.float32) -> None:
        self.device, self.dtype = hardware.get_device(), dtype
        groups = build_length_buckets(vectors.lengths, _BUCKET_TOKENS[self.device.type])
        self.result_indices = np.concatenate(groups).argsort()
        """The index of each text in the results, which are sorted by length."""
        self.buckets = []
        self.means = torch.empty(len(vectors), vectors.width, device=self.device)
        for group, means in zip(groups, self.means.split(list(map(len, groups)))):
            tokens, mask = pad_batch([vectors[row] for row in group], self.device)
            tokens = tokens.float()
            means[:] = tokens.sum(1) / mask.sum(1, keepdim=True)
            # Centering leaves the attention weights unchanged, and reduces rounding error in bfloat16's 8 bits.
            centered = tokens.sub_(means[:, None]).to(dtype)
            self.buckets.append((centered, torch.where(mask, 0, -torch.inf).to(dtype)[:, None]))

    def __call__(self, memories: Tensor) -> Tensor:
        """Return the paragraph vectors, of shape (folds, texts, width), for `memories` of shape (folds, width)."""
        if len(memories) == 1 and self.dtype != torch.float32:
            # A single row uses a kernel that rounds differently. Results must not depend on the number of folds.
            return self(memories.repeat(2, 1))[:1]
        queries = memories.to(self.dtype).T
        deviations = [torch.softmax((tokens @ queries).mT + padding, -1) @ tokens for tokens, padding in self.buckets]
        return torch.cat(deviations).transpose(0, 1) + self.means


class _BucketSlots(NamedTuple):
    """The slots of one bucket."""

    bucket: int
    folds: Tensor
    """The fold index of each slot, of shape (texts, slots)."""
    weights: Tensor
    """The attention weights, of shape (texts, slots, length)."""
    start_index: int
    """The index of the bucket's first slot in `SampledPooler.slots`."""


class SampledPooler:
    """Pools the texts that each fold sampled.

    Call `pool_texts`, then `read_vectors`. To train, overwrite the vectors with their gradients through
    `write_gradients`, then call `compute_memory_gradient`.
    """

    def __init__(self, vectors: TokenVectors, dtype: torch.dtype) -> None:
        self.vectors, self.dtype, self.device = vectors, dtype, hardware.get_device()
        self.lengths = _round_up_to_multiple(vectors.lengths)
        self.buckets = build_length_buckets(self.lengths, _SAMPLED_BUCKET_TOKENS[self.device.type])
        self.means = torch.empty(len(vectors), vectors.width, device=self.device)
        for row, mean in enumerate(self.means):
            mean[:] = self._load_text(row).mean(0)
        self.padding = [self._build_padding_bias(rows) for rows in self.buckets]
        self.slots = torch.empty(0, dtype=dtype, device=self.device)
        sizes = np.array([padding.numel() * vectors.width for padding in self.padding])
        self.scratch_buffer = self.slots.new_empty(int(sizes.max()))
        max_bytes = min(_MAX_CACHE_BYTES[self.device.type], hardware.get_free_memory() // 2)
        cached_sizes = sizes[sizes.cumsum() * dtype.itemsize <= max_bytes].tolist()
        blocks = self.slots.new_empty(sum(cached_sizes)).split(cached_sizes) if cached_sizes else ()
        self.cached_buckets = [self._write_centered_tokens(rows, block) for rows, block in zip(self.buckets, blocks)]

    def pool_texts(self, memories: Tensor, rows: Sequence[np.ndarray]) -> None:
        """Pool each fold's texts. `memories` has shape (folds, width), and `rows` holds each fold's text indices."""
        is_requested = np.zeros((len(self.vectors), len(rows)), bool)
        for fold, fold_rows in enumerate(rows):
            is_requested[fold_rows, fold] = True
        bucket_folds = [_select_marked_columns(is_requested[texts]) for texts in self.buckets]
        # Allocating a buffer of this size takes as long as the matrix products, so all calls reuse one.
        slot_count = sum(folds.size for folds in bucket_folds)
        if slot_count > len(self.slots):
            del self.slots
            self.slots = torch.empty(
                slot_count + slot_count // 8, self.vectors.width, dtype=self.dtype, device=self.device
            )
        self.slot_indices = np.zeros(is_requested.shape, int)
        self.active_slots: list[_BucketSlots] = []
        # Long-lived tensors are allocated first. Allocating them between temporaries would prevent memory reuse.
        sizes = [folds.size * padding.shape[2] for folds, padding in zip(bucket_folds, self.padding)]
        all_weights, start = self.slots.new_empty(sum(sizes)).split(sizes), 0
        for bucket, (texts, folds, weights) in enumerate(zip(self.buckets, bucket_folds, all_weights)):
            if folds.size:
                slot_indices = start + np.arange(folds.size).reshape(folds.shape)
                self.slot_indices[texts[:, None], folds[:, : len(rows)]] = slot_indices[:, : len(rows)]
                self.active_slots.append(
                    _BucketSlots(bucket, self._copy_to_device(folds), weights.view(*folds.shape, -1), start)
                )
                start += folds.size
        memories = memories.to(self.dtype)
        for bucket, slot_folds, weights, start in self.active_slots:
            tokens = self._get_centered_tokens(bucket)
            logits = (_gather_rows(memories, slot_folds) @ tokens.mT).add_(self.padding[bucket])
            torch.softmax(logits, -1, out=weights)
            torch.bmm(weights, tokens, out=self.slots[start : start + slot_folds.numel()].view(*slot_folds.shape, -1))
        self.has_gradient = np.zeros(slot_count, bool)

    def read_vectors(self, fold: int, rows: np.ndarray) -> Tensor:
        """Return the paragraph vectors of `rows` in `fold`, of shape (rows, width)."""
        deviations = _gather_rows(self.slots, self._copy_to_device(self.slot_indices[rows, fold]))
        return _gather_rows(self.means, self._copy_to_device(rows)).add_(deviations)

    def write_gradients(self, fold: int, rows: np.ndarray, gradients: Tensor) -> None:
        """Overwrite the paragraph vectors of `rows` in `fold` with `gradients`, of shape (rows, width)."""
        slot_indices = self.slot_indices[rows, fold]
        self.slots.index_copy_(0, self._copy_to_device(slot_indices), gradients.to(self.dtype))
        self.has_gradient[slot_indices] = True

    def compute_memory_gradient(self) -> Tensor:
        """Return the gradient with respect to the memories, of shape (folds, width)."""
        memory_gradient = torch.zeros(self.slot_indices.shape[1], self.vectors.width, device=self.device)
        for bucket, folds, all_weights, start in self.active_slots:
            has_gradient = self.has_gradient[start : start + folds.numel()].reshape(folds.shape)
            columns = _select_marked_columns(has_gradient)
            if not columns.size:
                continue
            selected_slots = self._copy_to_device(
                columns + has_gradient.shape[1] * np.arange(len(has_gradient))[:, None]
            )
            weights = _gather_rows(all_weights.flatten(0, 1), selected_slots)
            weights *= self._copy_to_device(np.take_along_axis(has_gradient, columns, 1))[..., None]
            tokens = self._get_centered_tokens(bucket)
            weighted_gradients = (_gather_rows(self.slots, start + selected_slots) @ tokens.mT).mul_(weights)
            logit_gradients = weighted_gradients.sub_(weights * weighted_gradients.sum(-1, keepdim=True))
            memory_gradient.index_add_(
                0, folds.take(selected_slots).flatten(), (logit_gradients @ tokens).flatten(0, 1).float()
            )
        return memory_gradient

    def _get_centered_tokens(self, bucket: int) -> Tensor:
        """Return a bucket's centered tokens. The next call may overwrite them."""
        return (
            self.cached_buckets[bucket]
            if bucket < len(self.cached_buckets)
            else self._write_centered_tokens(self.buckets[bucket], self.scratch_buffer)
        )

    def _write_centered_tokens(self, rows: np.ndarray, block: Tensor) -> Tensor:
        shape = len(rows), self.lengths[rows].max(), self.vectors.width
        tokens = block[: np.prod(shape)].view(shape).zero_()
        for padded, row in zip(tokens, rows):
            # Centering leaves the attention weights unchanged, and reduces rounding error in bfloat16's 8 bits.
            padded[: self.vectors.lengths[row]] = self._load_text(row).sub_(self.means[row])
        return tokens

    def _build_padding_bias(self, rows: np.ndarray) -> Tensor:
        mask = np.arange(self.lengths[rows].max()) < self.vectors.lengths[rows, None, None]
        return self._copy_to_device(np.where(mask, 0, -np.inf)).to(self.dtype)

    def _load_text(self, row: int) -> Tensor:
        return self._copy_to_device(self.vectors[row]).to(torch.float32, copy=True)

    def _copy_to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _round_up_to_multiple(count: np.ndarray) -> np.ndarray:
    return -(-count // _PAD_MULTIPLE) * _PAD_MULTIPLE


def _select_marked_columns(mask: np.ndarray) -> np.ndarray:
    """Return each row's True column indices, padded to a common width with its False ones and then with 0."""
    width = _round_up_to_multiple(mask.sum(1).max())
    columns = np.zeros((len(mask), width), int)
    columns[:, : mask.shape[1]] = np.argsort(~mask, 1, kind="stable")[:, :width]
    return columns


def _gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, using the kernel that copies whole rows."""
    return table.index_select(0, rows.flatten()).view(*rows.shape, -1)
