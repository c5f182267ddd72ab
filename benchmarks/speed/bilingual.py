"""The speed of `bilingual` compared with a plain loop over folds and with `aligned`, at the paper's sizes."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import inputs
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import measure_seconds, print_measurement
from benchmarks.speed.contrastive import compute_baseline_regularizer, pool_padded_tokens
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.aligned import Aligned
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.autoencoders import Autoencoders, BilingualVectors
from cookietheft.methods.guo.bilingual import Bilingual, JointTrainer
from cookietheft.methods.guo.equations import TripletSampler
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.parallel.shards import SIDES
from cookietheft.runtime import hardware
from cookietheft.runtime.progress import TrainingProgress

PAPER_CHUNK_COUNT = select_size(198_000, 256)


def train_baseline_fold(data: Dataset, train_indices: np.ndarray, batches: list[np.ndarray]) -> None:
    """Train one fold on equation 5 in plain PyTorch, with float32 and padded batches."""
    device, source, parallel = hardware.get_device(), data.get_source(), data.get_parallel_vectors("dialogue")
    network = Autoencoders(768, 768, 768).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    labels = np.append(source.labels, data.labels[train_indices])
    corpora = [
        pad_batch([vectors.astype(np.float32) for vectors in corpus.vectors("dialogue")], device)
        for corpus in (source, data.take(train_indices))
    ]
    rows = np.arange(len(labels))
    samplers = [
        TripletSampler(term_rows, labels, 20, 10, 0) for term_rows in (rows[: len(source)], rows[len(source) :], rows)
    ]
    memories = network.source.memory, network.target.memory
    for batch in batches:
        chunks = (pad_batch(list(parallel.read_token_vectors(side, batch)), device) for side in SIDES)
        source_chunks, target_chunks = (
            pool_padded_tokens(tokens.float(), mask, memory) for (tokens, mask), memory in zip(chunks, memories)
        )
        pooled = [pool_padded_tokens(*corpus, memory) for corpus, memory in zip(corpora, memories)]
        spaces = torch.cat(pooled), torch.cat(pooled), torch.cat(network.encode(BilingualVectors(*pooled)))
        paragraphs = BilingualVectors(source_chunks, target_chunks)
        loss = network.compute_loss(
            paragraphs, network.encode(paragraphs), BilingualVectors(*torch.zeros(2, device=device)), 1
        ).sum()
        loss += sum(map(compute_baseline_regularizer, map(F.normalize, spaces), samplers))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main() -> None:
    """Print the time per training step, the projected time per epoch, and the total time of `aligned`."""
    on_gpu, method = hardware.get_device().type == "cuda", Bilingual(max_steps=None)
    with tempfile.TemporaryDirectory() as directory:
        parallel = inputs.generate_parallel_vectors(Path(directory), PAPER_CHUNK_COUNT)
        data = replace(
            inputs.generate_dataset(inputs.MANDARIN_SIZE, 1, "zh"), source=inputs.generate_dataset(), parallel=parallel
        )
        folds = inputs.build_folds(data)
        batches = list(
            np.random.default_rng(0).permutation(parallel.train_indices)[: 4 * select_size(512, 8)].reshape(4, -1)
        )
        train_baseline_fold(data, folds[0].train, batches[:1])
        baseline_seconds = measure_seconds(lambda: train_baseline_fold(data, folds[0].train, batches)) / len(batches)

        train_indices = [fold.train for fold in folds][: 100 if on_gpu else 20]
        trainer, phase = JointTrainer(method, data, train_indices), method.build_phases()[0]
        optimizer, progress = (
            trainer.build_optimizer(),
            TrainingProgress(5, len(train_indices)),
        )

        def train_on_batches(chunk_batches: list[np.ndarray]) -> None:
            trainer.train_epoch(phase, range(len(train_indices)), chunk_batches, 1, optimizer, progress)

        train_on_batches(batches[:1])
        step_seconds = measure_seconds(lambda: train_on_batches(batches)) / len(batches) / len(train_indices)
        print_measurement("plain loop over folds, one step of one fold", baseline_seconds, "s")
        print_measurement(
            f"bilingual, one step of one fold ({len(train_indices)} folds trained together)", step_seconds, "s"
        )
        print_measurement("speedup over the plain loop", baseline_seconds / step_seconds, "x", at_least=2)
        epoch_seconds = step_seconds * len(folds) * trainer.count_steps_per_epoch(phase)
        print_measurement("bilingual, one epoch of 198,000 chunks in 100 folds (projected)", epoch_seconds, "s")
        aligned_seconds = measure_seconds(lambda: cross_validate(Aligned(), data, folds))
        print_measurement("aligned, all 100 folds on 198,000 chunks", aligned_seconds, "s")
        print_measurement(
            "speedup of aligned over bilingual's minimum of 5 epochs (projected)",
            5 * epoch_seconds / aligned_seconds,
            "x",
            at_least=20,
        )
