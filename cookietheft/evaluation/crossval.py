"""The cross-validation loop that all methods use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cookietheft.evaluation.folds import Fold
from cookietheft.methods.base import Dataset, Fitted, Method, prepare_dataset, select_scoring_inputs
from cookietheft.methods.fitting import apply_threshold, compute_predictions, compute_task_scores, fit_fold_models
from cookietheft.runtime.checkpoints import flatten_arrays, unflatten_arrays
from cookietheft.runtime.progress import ProgressBar
from cookietheft.runtime.workers import compute_missing
from cookietheft.targets import BINARY_TARGET, Target


@dataclass
class CVResult:
    """The output of cross-validating one method."""

    scores: pd.DataFrame
    """Out-of-fold scores: split, repeat, row, label, score, margin, predicted."""
    log: dict[str, float]
    """The method's training metrics, averaged over folds."""
    inner_margins: pd.DataFrame | None = None
    """Each fold's `Fitted.held_out`, as margins: split, repeat, first_tested (the fold's id), row, margin."""
    task_scores: pd.DataFrame | None = None
    """The out-of-fold scores of each task, with a column `task`. None unless there are several tasks."""


def select_method_folds(method: Method, folds: Sequence[Fold]) -> list[Fold]:
    """Return the folds of the repeats that `method` runs."""
    repeats = method.needs().repeats
    return [fold for fold in folds if repeats is None or fold.repeat < repeats]


def map_fitted_folds(
    method: Method, data: Dataset, folds: Sequence[Fold], process_fold: Callable[[Fold, Fitted], dict[str, np.ndarray]]
) -> list[dict[str, np.ndarray]]:
    """Return `process_fold(fold, fitted)` for each fold. Folds with a checkpoint are not fitted again."""
    results: dict[int, dict[str, np.ndarray]] = {}

    def find_missing_folds() -> list[int]:
        saved = {index: data.checkpoints.load(f"fold-{index}") for index in range(len(folds)) if index not in results}
        results.update({index: arrays for index, arrays in saved.items() if arrays})
        return [index for index in saved if index not in results]

    def fit_folds(indices: list[int]) -> None:
        models = fit_fold_models(method, data, [folds[index].train for index in indices])
        for fitted, index in zip(models, ProgressBar(indices, "folds", unit="fold", leave=False, delay=2)):
            results[index] = process_fold(folds[index], fitted)
            data.checkpoints.save(f"fold-{index}", results[index])

    compute_missing(find_missing_folds, fit_folds)
    return [results[index] for index in range(len(folds))]


def build_score_frame(
    fold: Fold, labels: np.ndarray, predictions: Mapping[str, np.ndarray], target: Target = BINARY_TARGET
) -> pd.DataFrame:
    """Return one fold's predictions in the format of `CVResult.scores`."""
    return _concatenate_folds([_build_score_columns(fold, labels, predictions, target)])


def pool_fold_scores(
    folds: Sequence[Fold], labels: np.ndarray, results: Sequence[Mapping[str, np.ndarray]], target: Target
) -> pd.DataFrame:
    """Return the predictions of all folds in the format of `CVResult.scores`, sorted by split, repeat and row."""
    scores = _concatenate_folds(
        [_build_score_columns(fold, labels, predictions, target) for fold, predictions in zip(folds, results)]
    )
    return scores.sort_values(["split", "repeat", "row"], ignore_index=True)


def build_inner_margin_frame(folds: Sequence[Fold], margins: Sequence[np.ndarray], target: Target) -> pd.DataFrame:
    """Return each fold's margins for its training rows, in the format of `CVResult.inner_margins`."""
    fold_columns = []
    for fold, margin in zip(folds, margins):
        index_columns = {"split": fold.split, "repeat": fold.repeat, "first_tested": fold.test[0], "row": fold.train}
        fold_columns.append(index_columns | target.to_columns("margin", margin))
    return _concatenate_folds(fold_columns)


def _build_score_columns(
    fold: Fold, labels: np.ndarray, predictions: Mapping[str, np.ndarray], target: Target
) -> dict[str, Any]:
    columns = {"split": fold.split, "repeat": fold.repeat, "row": fold.test, "label": labels[fold.test]}
    scores = target.to_columns("score", predictions["score"]) | target.to_columns("margin", predictions["margin"])
    return columns | scores | {"predicted": predictions["predicted"]}


def _concatenate_folds(fold_columns: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return one frame for all folds, since building a frame per fold takes as long as fitting a small model."""
    columns = {
        name: [np.broadcast_to(fold[name], len(fold["row"])) for fold in fold_columns] for name in fold_columns[0]
    }
    return pd.DataFrame({name: np.concatenate(arrays) for name, arrays in columns.items()})


def cross_validate(method: Method, data: Dataset, folds: Sequence[Fold]) -> CVResult:
    """Fit `method` on each fold's training rows, and return the out-of-fold scores."""
    data, folds = prepare_dataset(method, data), select_method_folds(method, folds)
    unlabelled = select_scoring_inputs(method, data)

    def predict_fold(fold: Fold, fitted: Fitted) -> dict[str, np.ndarray]:
        test_data = unlabelled.take(fold.test)
        predictions = compute_predictions(method, fitted, test_data)
        for name, scores in compute_task_scores(method, fitted, test_data).items():
            task_predictions = apply_threshold(scores, fitted.tasks[name], data.target)
            predictions |= flatten_arrays({f"task {list(data.tasks).index(name)}": task_predictions})
        if fitted.held_out is not None:
            predictions["inner"] = apply_threshold(fitted.held_out, fitted, data.target)["margin"]
        log = {"log_names": np.array(list(fitted.log), str), "log_values": np.array(list(fitted.log.values()), float)}
        return predictions | log

    results = map_fitted_folds(method, data, folds, predict_fold)
    logs = [dict(zip(result["log_names"].tolist(), result["log_values"].tolist())) for result in results]
    cv_result = CVResult(
        pool_fold_scores(folds, data.labels, results, data.target), pd.DataFrame(logs).mean().to_dict()
    )
    if all("inner" in result for result in results):
        cv_result.inner_margins = build_inner_margin_frame(folds, [result["inner"] for result in results], data.target)
    if data.tasks:
        cv_result.task_scores = _pool_task_scores(data, folds, [unflatten_arrays(result) for result in results])
    return cv_result


def _pool_task_scores(data: Dataset, folds: Sequence[Fold], results: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    frames = []
    for index, (name, task) in enumerate(data.tasks.items()):
        task_folds = [fold._replace(test=fold.test[task.visit_mask[fold.test]]) for fold in folds]
        predictions = [result[f"task {index}"] for fold, result in zip(task_folds, results) if len(fold.test)]
        scores = pool_fold_scores(
            [fold for fold in task_folds if len(fold.test)], data.labels, predictions, data.target
        )
        frames.append(scores.assign(task=name))
    return pd.concat(frames, ignore_index=True)
