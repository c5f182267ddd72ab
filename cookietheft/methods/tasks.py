"""Splitting a corpus into one dataset per task, and combining the tasks' scores into one score per visit.

For two classes, each task's margin is calibrated to a log-likelihood ratio on its held-out scores. A visit's n ratios
are summed and divided by 1 + (n − 1)ρ, where ρ is the within-class correlation between one participant's tasks. This is
Bayes' rule for equicorrelated normal scores, so a visit with a missing task needs no separate model. For several
classes the tasks' log-odds are averaged, and for a continuous outcome their predictions are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations

import numpy as np
import pandas as pd

from cookietheft.corpora.visits import aggregate_by_visit, get_visit_indices, has_multiple_tasks
from cookietheft.features.store import TokenVectors
from cookietheft.features.task_content import TaskWords
from cookietheft.methods.base import Dataset, Fitted, Task
from cookietheft.methods.ensemble.calibration import ViewCalibrator
from cookietheft.targets import BinaryTarget, RegressionTarget, Target, logit

_PRIOR_CORRELATION, _PRIOR_PAIR_COUNT = 0.5, 10
"""The estimated correlation is shrunk towards this prior, which has the weight of this many pairs of tasks."""


def split_by_task(data: Dataset) -> Dataset:
    """Return a dataset with one row per visit if `data` has several tasks, and otherwise `data` itself."""
    if not has_multiple_tasks(data.table):
        return data
    table, visits, tasks = aggregate_by_visit(data.table), get_visit_indices(data.table), {}
    for name, rows in sorted(data.table.groupby("task").indices.items()):
        visit_mask = np.isin(np.arange(len(table)), visits[rows])
        tasks[name] = Task(visit_mask, data.take(rows[visits[rows].argsort()]))
    return replace(data, table=table, embedded={}, prepared={}, tasks=tasks)


def group_tasks_by_content(data: Dataset, train_indices: Sequence[np.ndarray]) -> list[tuple[tuple[str, ...], ...]]:
    """Return each fold's task names, grouped by the content of its training transcripts."""
    tasks = data.tasks.values()
    words = TaskWords.from_table(pd.concat([task.data.table for task in tasks]))
    visits = np.concatenate([np.flatnonzero(task.visit_mask) for task in tasks])
    return [words.group_tasks(np.isin(visits, train_rows)) for train_rows in train_indices]


def concatenate_tasks(tasks: Sequence[Task]) -> tuple[Dataset, np.ndarray]:
    """Return the concatenated transcripts of `tasks`, and each transcript's visit index."""
    visits = np.concatenate([np.flatnonzero(task.visit_mask) for task in tasks])
    datasets = [task.data for task in tasks]
    if len(datasets) == 1:
        return datasets[0], visits
    embedded = {
        speech: TokenVectors.from_arrays(
            chain.from_iterable(dataset.embedded[speech] for dataset in datasets), vectors.manifest
        )
        for speech, vectors in datasets[0].embedded.items()
    }
    table = pd.concat([dataset.table for dataset in datasets], ignore_index=True)
    return replace(datasets[0], table=table, embedded=embedded, prepared={}), visits


def fit_combination(models: Mapping[tuple[str, ...], Fitted], data: Dataset) -> Fitted:
    """Return a model that combines the tasks' scores, fitted on their held-out scores.

    `models` has one model for each of the fold's groups from `group_tasks_by_content`.
    """
    target, labels, person_ids = data.target, data.labels, data.table["group"].to_numpy()
    fitted = Fitted({}, threshold=target.compute_base_rate(labels))
    held_out: dict[str, np.ndarray] = {}
    calibrations: dict[str, tuple[float, float]] = {}
    for names, model in models.items():
        assert model.held_out is not None
        visits = [np.flatnonzero(data.tasks[name].visit_mask) for name in names]
        held_out |= dict(zip(names, np.split(model.held_out, np.cumsum(list(map(len, visits))))))
        slope_and_midpoint, rows = (1.0, 0.0), np.concatenate(visits)
        if isinstance(target, BinaryTarget):
            calibrator = ViewCalibrator.from_codes(2.0 * labels[rows, None] - 1, labels[rows], person_ids[rows], target)
            calibration = calibrator.fit_calibration(_compute_margins(model.held_out, model, target)[:, None])
            slope_and_midpoint = calibration.slope.item(), calibration.midpoint.item()
        calibrations |= dict.fromkeys(names, slope_and_midpoint)
        fitted.tasks |= dict.fromkeys(names, model)
    slopes, midpoints = np.transpose(list(calibrations.values()))
    fitted.arrays = {
        "slopes": slopes,
        "middles": midpoints,
        "start": _compute_prior_offset(fitted, target),
        "correlation": np.ones(()),
    }
    if isinstance(target, BinaryTarget):
        residuals = [
            _compute_class_residuals(logit(held_out[name]), labels, data.tasks[name].visit_mask) for name in held_out
        ]
        fitted.arrays["correlation"] = np.array(_estimate_task_correlation(residuals))
    fitted.held_out = combine_task_scores(fitted, held_out, data)
    if isinstance(target, BinaryTarget):
        fitted.spread = float(logit(fitted.held_out).std()) or 1.0
    return fitted


def combine_task_scores(fitted: Fitted, scores: Mapping[str, np.ndarray], data: Dataset) -> np.ndarray:
    """Return each visit's score, combined from the scores of the tasks that the visit includes."""
    target = data.target
    calibrations = dict(zip(fitted.tasks, zip(fitted.arrays["slopes"], fitted.arrays["middles"])))
    total = np.zeros((len(data), *next(iter(scores.values())).shape[1:]))
    task_counts = np.zeros(len(data))
    for name, task_scores in scores.items():
        slope, midpoint = calibrations[name]
        total[data.tasks[name].visit_mask] += slope * (
            _compute_margins(task_scores, fitted.tasks[name], target) - midpoint
        )
        task_counts += data.tasks[name].visit_mask
    evidence = (total.T / (1 + (task_counts - 1) * fitted.arrays["correlation"])).T
    return target.from_linear(evidence + fitted.arrays["start"])


def _compute_margins(scores: np.ndarray, model: Fitted, target: Target) -> np.ndarray:
    """Return `scores` on the linear scale, minus the offset due to the task's class proportions."""
    return target.to_linear(scores) - _compute_prior_offset(model, target)


def _compute_prior_offset(model: Fitted, target: Target) -> np.ndarray:
    return np.asarray(0.0 if isinstance(target, RegressionTarget) else target.to_linear(np.asarray(model.threshold)))


def _compute_class_residuals(values: np.ndarray, labels: np.ndarray, visit_mask: np.ndarray) -> np.ndarray:
    """Return each visit's standardized residual from its class mean, or NaN if the visit lacks the task."""
    means = np.bincount(labels[visit_mask], values) / np.bincount(labels[visit_mask]).clip(1)
    deviations, residuals = values - means[labels[visit_mask]], np.full(len(visit_mask), np.nan)
    residuals[visit_mask] = deviations / (deviations.std() or 1)
    return residuals


def _estimate_task_correlation(residuals: list[np.ndarray]) -> float:
    products = np.array([first * second for first, second in combinations(residuals, 2)])
    total = np.nansum(products) + _PRIOR_CORRELATION * _PRIOR_PAIR_COUNT
    return float(np.clip(total / (np.isfinite(products).sum() + _PRIOR_PAIR_COUNT), 0, 1))
