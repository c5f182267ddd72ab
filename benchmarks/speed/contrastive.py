"""The speed of 10 x 10-fold contrastive training on 498 transcripts, compared with a plain loop over folds."""

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import inputs
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import measure_seconds, print_measurement
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.contrastive import Contrastive
from cookietheft.methods.guo.equations import TripletSampler
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.runtime import hardware

STEP_COUNT = select_size(100, 2)


def pool_padded_tokens(tokens: torch.Tensor, mask: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """Return the attention-pooled vectors, of shape (texts, width). `mask` is False at padding."""
    return (torch.softmax((tokens @ memory).masked_fill(~mask, -torch.inf), 1)[:, None] @ tokens)[:, 0]


def compute_baseline_regularizer(unit_vectors: torch.Tensor, sampler: TripletSampler) -> torch.Tensor:
    """Return the contrastive regularizer of one fold, for one sample of triplets."""
    anchors, cases, controls = (unit_vectors[rows] for rows in sampler.sample_triplets())
    return ((controls - cases) @ anchors[..., None]).relu().sum()


def train_baseline_fold(
    data: Dataset, train_indices: np.ndarray, tokens: torch.Tensor, mask: torch.Tensor, step_count: int
) -> None:
    """Train one fold in plain PyTorch. Each step pools the padded corpus once, in float32."""
    memory = torch.zeros(768, device=tokens.device, requires_grad=True)
    optimizer, sampler = torch.optim.Adam([memory], 1e-3), TripletSampler(train_indices, data.labels, 20, 20, 0)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_baseline_regularizer(F.normalize(pool_padded_tokens(tokens, mask, memory)), sampler).backward()
        optimizer.step()


def main() -> None:
    """Print the training time of both implementations, and the speedup."""
    data = inputs.generate_dataset()
    train_indices = [fold.train for fold in inputs.build_folds(data)]
    tokens, mask = pad_batch([text.astype(np.float32) for text in data.vectors("dialogue")], hardware.get_device())
    train_baseline_fold(data, train_indices[0], tokens, mask, 2)
    fold_seconds = measure_seconds(lambda: train_baseline_fold(data, train_indices[0], tokens, mask, STEP_COUNT))
    baseline_seconds = fold_seconds * len(train_indices)
    seconds = measure_seconds(
        lambda: list(Contrastive(min_steps=STEP_COUNT, max_steps=STEP_COUNT).fit_folds(data, train_indices))
    )
    print_measurement(
        f"plain loop over folds, {STEP_COUNT} steps each (projected from one fold)", baseline_seconds, "s"
    )
    print_measurement("cookietheft, all 100 folds", seconds, "s")
    print_measurement(
        "speedup over the plain loop",
        baseline_seconds / seconds,
        "x",
        at_least=50 if hardware.has_native_bfloat16() else 10,
    )
