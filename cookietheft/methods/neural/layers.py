"""Faster dropout and attention for CPU training, where torch's versions take half of a small Transformer's time."""

from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_INT16_VALUE_COUNT = 1 << 16


def apply_dropout(x: Tensor, p: float) -> Tensor:
    """Return the equivalent of `F.dropout`. On a CPU the mask uses 16 random bits per element, seeded from torch."""
    if x.is_cuda or not p:
        return F.dropout(x, p)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    bits = generator.random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]
    keep_mask = torch.from_numpy(bits >= round((p - 0.5) * _INT16_VALUE_COUNT)).view(x.shape)
    return x * keep_mask.view(torch.uint8).to(x.dtype).div_(1 - p)


class Dropout(nn.Dropout):
    """An `nn.Dropout` that uses `apply_dropout`."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        return apply_dropout(x, self.p * self.training)


def compute_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, p: float = 0.0) -> Tensor:
    """Return the equivalent of `F.scaled_dot_product_attention`, with a boolean key `mask` and dropout rate `p`."""
    if query.is_cuda:
        return F.scaled_dot_product_attention(query, key, value, mask, p)
    logits = query * query.shape[-1] ** -0.5 @ key.mT
    if mask is not None:
        logits += torch.where(mask, 0, -torch.inf).to(logits.dtype)
    return apply_dropout(torch.softmax(logits, -1), p) @ value
