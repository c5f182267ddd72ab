"""Padding and length bucketing of token vectors, and conversion of network weights to and from `Fitted.arrays`."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cookietheft.runtime import hardware


def build_length_buckets(lengths: np.ndarray, max_tokens: int) -> list[np.ndarray]:
    """Return row indices from shortest to longest, in buckets that hold at most `max_tokens` after padding."""
    buckets: list[list[int]] = [[]]
    for row in np.argsort(lengths, kind="stable"):
        if buckets[-1] and (len(buckets[-1]) + 1) * lengths[row] > max_tokens:
            buckets.append([])
        buckets[-1].append(row)
    return [np.array(bucket) for bucket in buckets]


def pad_batch(
    texts: Sequence[np.ndarray | Tensor], device: torch.device, pad_multiple: int = 1
) -> tuple[Tensor, Tensor]:
    """Return the zero-padded texts, of shape (texts, length, ...), and a mask that is True at real tokens.

    The length is a multiple of `pad_multiple`.
    """
    tensors = [torch.as_tensor(text).to(device, non_blocking=True) for text in texts]
    max_length = max(map(len, tensors))
    placeholder = tensors[0].new_zeros(max_length + -max_length % pad_multiple, *tensors[0].shape[1:])
    padded = pad_sequence([*tensors, placeholder], batch_first=True)[:-1]
    lengths = torch.tensor([len(text) for text in texts]).to(device, non_blocking=True)
    return padded, torch.arange(padded.shape[1], device=device) < lengths[:, None]


def compute_masked_max(x: Tensor, mask: Tensor) -> Tensor:
    """Return the maximum of `x` over each text's real tokens, reducing (texts, length, width) to (texts, width)."""
    return x.masked_fill(~mask[..., None], -torch.inf).max(1).values


def export_weights(network: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the state of `network` as NumPy arrays, with keys prefixed by "net."."""
    return {f"net.{name}": tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def load_weights[Network: nn.Module](network: Network, arrays: Mapping[str, np.ndarray]) -> Network:
    """Load the weights in `arrays` into `network`, and return it on the device in evaluation mode."""
    network.load_state_dict({name: torch.from_numpy(arrays[f"net.{name}"]) for name in network.state_dict()})
    return network.to(hardware.get_device()).eval()
