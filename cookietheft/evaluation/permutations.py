"""The permutation test, which repeats the whole cross-validation with the labels permuted among participants."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.special import gammaln
from threadpoolctl import threadpool_limits

from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import get_person_sites, iter_folds, make_folds
from cookietheft.evaluation.metrics import compute_metrics, get_metric_spec
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.base import Dataset, Method, prepare_dataset
from cookietheft.params import CVConfig
from cookietheft.records import PermutationRecord
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.runtime.progress import ProgressBar
from cookietheft.runtime.workers import compute_missing

_TIE_TOLERANCE = 1e-9
"""The largest difference that rounding error can cause between equal results."""
_MIN_ARRANGEMENTS = 20
"""With fewer arrangements of the labels, the exact p-value exceeds 0.05 for any result."""
_MAX_PROCESSES = 8
"""Limits memory use, since each process holds a fold's features."""
_worker_task: Callable[[int], float]
"""The task of a worker process, set by `_initialize_worker`."""


def run_permutation_test(
    method: Method, method_name: str, data: Dataset, cv: CVConfig, permutation_count: int
) -> PermutationRecord:
    """Return the observed metric, its permutation distribution and the p-value.

    `method_name` is the name in the report. Round 0 uses the true labels, and rounds 1 to `permutation_count` use
    permuted labels.
    """
    checkpoints = data.checkpoints.get_child("permutations")
    # A round must not load the fold checkpoints of another round.
    data = replace(prepare_dataset(method, data), checkpoints=Checkpoints())
    cv = cv.model_copy(update={"beside": None})
    blocks = find_exchangeable_blocks(data.table, cv.split)
    metric = data.target.primary_metrics[0]

    def run_round(index: int) -> float:
        labels = shuffle_labels(data.labels, blocks, [cv.seed, index]) if index else data.labels
        return _compute_test_statistic(method, replace(data, table=data.table.assign(label=labels)), cv, metric)

    values: dict[int, float] = {}

    def find_missing_rounds() -> list[int]:
        saved = {index: checkpoints.load(str(index)) for index in range(permutation_count + 1) if index not in values}
        values.update({index: float(arrays["value"]) for index, arrays in saved.items() if arrays})
        return [index for index in saved if index not in values]

    def run_rounds(indices: list[int]) -> None:
        progress = ProgressBar(indices, "permutations", unit="round", leave=False, delay=2)
        for value, index in zip(_map_in_parallel(run_round, indices), progress):
            values[index] = value
            checkpoints.save(str(index), {"value": np.array(value)})

    compute_missing(find_missing_rounds, run_rounds)
    observed, *shuffled = (values[index] for index in range(permutation_count + 1))
    improvements = np.subtract(shuffled, observed) * get_metric_spec(metric).direction
    p_value = (1 + np.count_nonzero(improvements >= -_TIE_TOLERANCE)) / (1 + permutation_count)
    return PermutationRecord(method=method_name, metric=metric, observed=observed, shuffled=shuffled, p=p_value)


def find_exchangeable_blocks(table: pd.DataFrame, split: str) -> list[list[np.ndarray]]:
    """Return the blocks of participants whose labels are exchangeable, with each participant as their row indices.

    If any participant's label changes, whole sequences of labels are exchanged, and so only among participants with
    as many transcripts (Winkler et al., 2015). No block spans an official split or a split by site.

    Raise `UserError` if the labels have too few distinct arrangements for any result to be significant.
    """
    labels = table["label"].to_numpy()
    strata = (table["partition"] == "test").to_numpy() if split == "official" else np.zeros(len(table), bool)
    strata = get_person_sites(table).to_numpy() if split == "site" else strata
    people = list(table.groupby("group", sort=False).indices.values())
    has_changes = any(np.ptp(labels[rows]) for rows in people)
    blocks = defaultdict(list)
    for rows in people:
        blocks[strata[rows[0]], len(rows) if has_changes else 1].append(rows)
    log_count = 0.0
    for (_, length), block in blocks.items():
        sequence_counts = list(Counter(tuple(labels[rows][:length]) for rows in block).values())
        log_count += gammaln(len(block) + 1) - gammaln(np.add(sequence_counts, 1)).sum()
    if log_count < np.log(_MIN_ARRANGEMENTS - 0.5):
        raise UserError(
            f"a permutation test is not possible: the labels have only {round(np.exp(log_count))} arrangement(s) among "
            "participants with the same site, partition and number of visits; omit --permutations, or delete this "
            "corpus's entry under `permutations` in params.yaml"
        )
    return list(blocks.values())


def shuffle_labels(labels: np.ndarray, blocks: Sequence[Sequence[np.ndarray]], seed: list[int]) -> np.ndarray:
    """Return a copy of `labels`, permuted among the participants of each block."""
    rng = np.random.default_rng(seed)
    shuffled = labels.copy()
    for block in blocks:
        for rows, source_index in zip(block, rng.permutation(len(block)).tolist()):
            shuffled[rows] = np.resize(labels[block[source_index]], len(rows))
    return shuffled


def _compute_test_statistic(method: Method, data: Dataset, cv: CVConfig, metric: str) -> float:
    folds = list(iter_folds(make_folds(data.table, cv, data.target)))
    scores = Scores.from_frame(cross_validate(method, data, folds).scores, data.target, data.table)
    return float(compute_metrics(scores, scores.unit_weights)[metric].mean())


def _map_in_parallel(task: Callable[[int], float], indices: Sequence[int]) -> Iterator[float]:
    """Yield `task(index)` for each index, in order.

    Forked workers share the corpus with no copy on disk. Forking is safe only on Linux, and without torch.
    """
    process_count = min(cpu_count(), _MAX_PROCESSES, len(indices))
    if process_count < 2 or sys.platform != "linux" or "torch" in sys.modules:
        yield from map(task, indices)
        return
    pool = ProcessPoolExecutor(process_count, get_context("fork"), _initialize_worker, (task,))
    try:
        yield from pool.map(_run_worker_task, indices)
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(task: Callable[[int], float]) -> None:
    global _worker_task
    _worker_task = task
    threadpool_limits(1)


def _run_worker_task(index: int) -> float:
    return _worker_task(index)
