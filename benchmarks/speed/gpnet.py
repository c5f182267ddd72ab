"""GP-Net's 5-fold training on 498 transcripts, compared with plain PyTorch with the same layers and step count."""

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import inputs
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import measure_seconds, print_measurement
from cookietheft.methods.base import Dataset
from cookietheft.methods.liu.gpnet import Gpnet, PurificationNetwork
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.runtime import hardware

STEP_COUNT = select_size(16, 1)


def train_baseline_fold(data: Dataset, step_count: int) -> None:
    """Train one fold in plain PyTorch, in float32, with each batch padded to its longest text."""
    device, texts = hardware.get_device(), [text.astype(np.float32) for text in data.vectors("dialogue")]
    network, labels = (
        PurificationNetwork(768, 200, 3, 0.1, "subtract", 2).to(device),
        torch.tensor(data.labels, device=device),
    )
    optimizers = torch.optim.Adam(network.p.parameters()), torch.optim.SGD(network.g.parameters(), 0.01, momentum=0.9)
    for rows in np.random.default_rng(0).choice(len(texts), (step_count, select_size(50, 4))).tolist():
        logits = network.compute_logits(*pad_batch([texts[row] for row in rows], device), 0.1)
        assert logits.g is not None
        network.zero_grad()
        (F.cross_entropy(logits.p, labels[rows]) + F.cross_entropy(logits.g, labels[rows])).backward()
        for optimizer in optimizers:
            optimizer.step()


def main() -> None:
    """Print the projected training time of both implementations, and the speedup."""
    data = inputs.generate_dataset()
    folds = inputs.build_folds(data, 5, 1)
    train_data, total_steps = data.take(folds[0].train), sum(Gpnet().count_steps(len(fold.train)) for fold in folds)
    train_baseline_fold(train_data, 1)
    Gpnet(epochs=1, min_steps=0).fit(train_data)
    baseline_seconds = measure_seconds(lambda: train_baseline_fold(train_data, STEP_COUNT)) / STEP_COUNT * total_steps
    seconds = measure_seconds(lambda: Gpnet(epochs=1, min_steps=STEP_COUNT).fit(train_data)) / STEP_COUNT * total_steps
    print_measurement(f"plain PyTorch, {total_steps:,} steps (projected from {STEP_COUNT})", baseline_seconds, "s")
    print_measurement(f"cookietheft, {total_steps:,} steps (projected from {STEP_COUNT})", seconds, "s")
    print_measurement("speedup over plain PyTorch", baseline_seconds / seconds, "x", at_least=2)
