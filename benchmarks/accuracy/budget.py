"""How the default limits of `bilingual` affect it: retrieval against chunks, and transfer with ten times the steps."""

from copy import copy
from dataclasses import replace

import numpy as np

from benchmarks.common import inputs, public_datasets
from benchmarks.common.paired_bootstrap import PairedBootstrap, format_with_standard_error, sample_fold
from benchmarks.common.sizes import select_size
from benchmarks.common.tables import build_method
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.bilingual import Bilingual
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.params import ParallelSpec

CHUNK_COUNTS = select_size((500, 2000, 20_000), (20, 40))
_HELD_OUT_COUNT = select_size(1500, 10)


def load_short_subtitles() -> ParallelVectors:
    """Return the vectors of two-line subtitle chunks. They come from layer 2, which is five times as fast."""
    chunk_count = max(CHUNK_COUNTS) + _HELD_OUT_COUNT
    spec = ParallelSpec(
        path=public_datasets.get_dataset_directory("tvsub-zh-en"),
        languages=("en", "zh"),
        lines=2,
        max_chunks=chunk_count,
        held_out=_HELD_OUT_COUNT / chunk_count,
    )
    return public_datasets.embed_parallel_text("tvsub-short", spec, layer=2)


def print_retrieval_curve() -> None:
    """Print the retrieval accuracy for each of `CHUNK_COUNTS`, on the same held-out chunks.

    Other chunks with arbitrary labels stand in for the two corpora, and the regularizers are disabled.
    """
    parallel, rows = load_short_subtitles(), np.arange(8)
    source, target = (
        Dataset(inputs.build_table(["a"] * 8, rows % 2, "und"), {"dialogue": parallel.read_token_vectors(side, rows)})
        for side in ("source", "target")
    )
    for chunk_count in CHUNK_COUNTS:
        sample = copy(parallel)
        sample.train_indices = np.sort(np.random.default_rng(0).permutation(parallel.train_indices)[:chunk_count])
        data = replace(target, source=source, parallel=sample)
        logs = {
            "bilingual": build_method("bilingual", lambda2=0, lambda3=0).fit(data).log,
            "aligned": build_method("aligned").fit(data).log,
        }
        cells = (f"{name} {log['retrieval']:.1%}" for name, log in logs.items())
        print(f"retrieval with {len(sample.train_indices):,} chunks:", *cells, sep="   ", flush=True)


def compare_step_budgets() -> None:
    """Print German-to-Czech transfer from 20 + 20 participants, with the default steps and with ten times as many."""
    data, step_count = public_datasets.load_german_to_czech(), 10 * (Bilingual().max_steps or 0)
    folds = [sample_fold(data.labels, select_size(20, 3), repeat) for repeat in select_size(range(6, 10), range(1))]
    bootstrap = PairedBootstrap(data.table, len(folds), seed=0)
    long_training = build_method("bilingual", max_steps=step_count, max_epochs=step_count, patience=step_count)
    runs = [cross_validate(method, data, folds).scores for method in (build_method("bilingual"), long_training)]
    for metric in ("balanced accuracy", "AUC"):
        default, longer = (bootstrap.compute_metric(metric, scores) for scores in runs)
        change = format_with_standard_error(longer - default, "+")
        print(f"{metric}: default {default[0]:.3f}   ten times the steps {longer[0]:.3f}   change {change}", flush=True)


def main() -> None:
    """Print both experiments."""
    print_retrieval_curve()
    compare_step_budgets()
