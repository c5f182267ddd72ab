"""Liu et al.'s baselines on cached encoder vectors.

They are the CNN of Kim (2014), the RCNN of Lai et al. (2015), and the deep pyramid CNN of Johnson and Zhang (2017).
"""

from contextlib import nullcontext
from typing import override

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from cookietheft.methods.neural.sequences import SequenceClassifier
from cookietheft.methods.neural.tensors import compute_masked_max
from cookietheft.runtime import hardware

KERNEL_SIZES = (3, 4, 5)


class BertCnn(SequenceClassifier):
    """A convolutional network over encoder vectors (Kim, 2014)."""

    width: PositiveInt = 100
    """The number of filters for each of the kernel sizes 3, 4 and 5."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    """The dropout probability."""

    @override
    def build_classifier(self, input_width: int, output_count: int) -> nn.Module:
        return TextCNN(input_width, self.width, self.dropout, output_count)


class TextCNN(nn.Module):
    """Parallel convolutions of several kernel sizes, max-pooled over time, and a linear output layer."""

    def __init__(self, input_width: int, filter_count: int, dropout: float, output_count: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Conv1d(input_width, filter_count, kernel_size) for kernel_size in KERNEL_SIZES)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(len(KERNEL_SIZES) * filter_count, output_count)

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # One window starts at each real token, and is zero-padded past the end of the text.
        x = F.pad(x.mT, (0, max(KERNEL_SIZES) - 1))
        pooled = [compute_masked_max(convolution(x).mT[:, : mask.shape[1]], mask) for convolution in self.filters]
        return self.head(self.dropout(torch.cat(pooled, 1).relu()))


class BertRcnn(SequenceClassifier):
    """A recurrent convolutional network over encoder vectors (Lai et al., 2015)."""

    width: PositiveInt = 128
    """The hidden size of each LSTM direction, and of the layer that is max-pooled."""

    @override
    def build_classifier(self, input_width: int, output_count: int) -> nn.Module:
        return RCNN(input_width, self.width, self.dropout, output_count)


class RCNN(nn.Module):
    """Forward and backward LSTM states concatenated with the input, projected, and max-pooled over time."""

    def __init__(self, input_width: int, width: int, dropout: float, output_count: int) -> None:
        super().__init__()
        self.onward = nn.LSTM(input_width, width, batch_first=True)
        self.backward = nn.LSTM(input_width, width, batch_first=True)
        self.mix = nn.Linear(input_width + 2 * width, width)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(width, output_count)

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # Under autocast, cuDNN runs an LSTM in float16, whose gradients underflow, and oneDNN may lack bfloat16.
        can_autocast = hardware.get_device().type == "cpu" and hardware.has_native_bfloat16()
        with nullcontext() if can_autocast else hardware.autocast(torch.float32):
            left_context, _ = self.onward(x.float())
            right_context, _ = self.backward(_reverse_sequences(x, mask).float())
        context = torch.cat([left_context, x, _reverse_sequences(right_context, mask)], 2)
        features = compute_masked_max(self.mix(context), mask).tanh()
        return self.head(self.dropout(features))


def _reverse_sequences(x: Tensor, mask: Tensor) -> Tensor:
    """Return each text reversed within its unpadded length, so that neither LSTM direction reads padding first."""
    text_indices = torch.arange(len(x), device=x.device)[:, None]
    positions = torch.arange(x.shape[1], device=x.device)
    last_positions = mask.sum(1, keepdim=True) - 1
    return x[text_indices, (last_positions - positions) % x.shape[1]]


class BertDpcnn(SequenceClassifier):
    """A deep pyramid convolutional network over encoder vectors (Johnson and Zhang, 2017)."""

    width: PositiveInt = 250
    """The number of filters in each convolution."""
    blocks: PositiveInt = 7
    """The number of blocks of two convolutions. With the region embedding, the default gives 15 layers."""

    @override
    def build_classifier(self, input_width: int, output_count: int) -> nn.Module:
        return DPCNN(input_width, self.width, self.blocks, self.dropout, output_count)


class DPCNN(nn.Module):
    """A region embedding, then residual blocks of two convolutions, with the length halved between blocks."""

    def __init__(self, input_width: int, width: int, block_count: int, dropout: float, output_count: int) -> None:
        super().__init__()
        self.region = nn.Conv1d(input_width, width, 3, padding=1)
        self.first = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in range(block_count))
        self.second = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in range(block_count))
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(width, output_count)

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x, mask = self.region(x.mT), mask[:, None]
        for depth, (first, second) in enumerate(zip(self.first, self.second)):
            if depth:
                x = F.max_pool1d(x.masked_fill(~mask, -torch.inf), kernel_size=3, stride=2, padding=1)
                mask = mask[..., ::2]
                x = x.masked_fill(~mask, 0)
            x = x + second(first(x.relu() * mask).relu() * mask)
        return self.head(self.dropout(compute_masked_max(x.mT, mask[:, 0])))
