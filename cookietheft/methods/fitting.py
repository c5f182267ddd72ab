"""Fitting and prediction for any method, including multiple tasks and a threshold for a requested sensitivity."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.methods.base import Dataset, Fitted, Method, compute_validated_scores, prepare_dataset
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.methods.tasks import combine_task_scores, concatenate_tasks, fit_combination, group_tasks_by_content
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.runtime.hashing import hash_values
from cookietheft.targets import RegressionTarget, Target, logit, sigmoid

INNER_FOLD_COUNT = 5
Predictions = dict[str, np.ndarray]
"""The arrays "score", "margin" and "predicted", each with one entry per row."""


def fit_fold_models(method: Method, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
    """Yield one model for each array in `train_indices`. Each array must be in ascending order."""
    if data.tasks:
        models = _fit_tasks(method, data, train_indices)
    elif data.sensitivity:
        models = _fit_with_held_out_scores(method, data, train_indices)
    else:
        models = method.fit_folds(data, train_indices)
    for fitted, train_rows in zip(models, train_indices):
        if data.sensitivity and fitted.held_out is not None:
            fitted.sensitivity_threshold = compute_sensitivity_threshold(
                fitted.held_out, data.table.iloc[train_rows], data.sensitivity
            )
        yield fitted


def _fit_tasks(method: Method, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
    """Yield one combined model per fold. Tasks with the same content share one model of all their transcripts."""
    groups_by_fold = group_tasks_by_content(data, train_indices)
    models_by_group = {
        names: _fit_task_group(
            method, data, names, [rows for rows, groups in zip(train_indices, groups_by_fold) if names in groups]
        )
        for names in set().union(*groups_by_fold)
    }
    for train_rows, groups in zip(train_indices, groups_by_fold):
        models = {names: next(models_by_group[names]) for names in groups}
        fitted = fit_combination(models, data.take(train_rows))
        fitted.log = pd.DataFrame([model.log for model in models.values()]).mean().to_dict()
        yield fitted


def _fit_task_group(
    method: Method, data: Dataset, names: Sequence[str], train_indices: Sequence[np.ndarray]
) -> Iterator[Fitted]:
    """Return an iterator over each fold's model of the transcripts of the tasks `names`."""
    transcripts, visit_indices = concatenate_tasks([data.tasks[name] for name in names])
    table = transcripts.table.assign(label=data.labels[visit_indices])  # a permutation test changes the visits' labels
    checkpoints = data.checkpoints.get_child(f"tasks-{hash_values(names)}")
    transcripts = replace(transcripts, table=table, checkpoints=checkpoints, sensitivity=data.sensitivity)
    transcript_indices = [np.flatnonzero(np.isin(visit_indices, train_rows)) for train_rows in train_indices]
    return _fit_with_held_out_scores(method, prepare_dataset(method, transcripts), transcript_indices)


def _fit_with_held_out_scores(method: Method, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
    """Yield models with `held_out` set, by inner cross-validation if the method does not set it."""
    for fitted, train_rows in zip(method.fit_folds(data, train_indices), train_indices):
        if fitted.held_out is None:
            fitted.held_out = _compute_held_out_scores(
                method, fitted, replace(data.take(train_rows), checkpoints=Checkpoints())
            )
        if data.sensitivity:  # each task is evaluated at the same sensitivity as the combined model
            fitted.sensitivity_threshold = _compute_score_quantile(
                fitted.held_out[data.labels[train_rows] == 1], 1 - data.sensitivity
            )
        yield fitted


def _compute_held_out_scores(method: Method, full_model: Fitted, data: Dataset) -> np.ndarray:
    """Return each row's score from a model trained without its participant, rescaled to match `full_model`."""
    target, fold_indices = data.target, assign_inner_folds(data, seed=0)
    test_indices = [np.flatnonzero(fold_indices == fold) for fold in np.unique(fold_indices)]
    models = method.fit_folds(data, [np.flatnonzero(fold_indices != fold) for fold in np.unique(fold_indices)])
    fold_scores = []
    for model, test_rows in zip(models, test_indices):
        scores = compute_validated_scores(method, model, data.take(test_rows))
        if not isinstance(target, RegressionTarget):
            margins = target.to_linear(scores) - target.to_linear(np.asarray(model.threshold))
            rescaled = margins * full_model.spread / model.spread + target.to_linear(np.asarray(full_model.threshold))
            scores = target.from_linear(rescaled)
        fold_scores.append(scores)
    return np.concatenate(fold_scores)[np.concatenate(test_indices).argsort()]


def assign_inner_folds(data: Dataset, seed: int) -> np.ndarray:
    """Return each row's fold index, for an inner cross-validation of the training rows in `data`."""
    person_indices = data.table["group"].factorize()[0]
    return assign_stratified_group_folds(
        person_indices, data.target.compute_strata(data.labels), INNER_FOLD_COUNT, [seed]
    )


def compute_min_case_count(sensitivity: float) -> int:
    """Return the minimum number of cases needed to estimate a threshold for `sensitivity`.

    A new case scores below the lowest of n cases with probability 1/(n + 1), which must not exceed 1 - `sensitivity`.
    """
    return ceil(round(sensitivity / (1 - sensitivity), 6))


def compute_sensitivity_threshold(scores: np.ndarray, table: pd.DataFrame, sensitivity: float) -> float:
    """Return the score that a new case exceeds with probability `sensitivity`.

    The kth lowest of n cases' scores estimates the quantile k/(n + 1).
    """
    is_case = (table["label"] == 1).to_numpy()
    validate_case_count(table["group"][is_case].nunique(), sensitivity)
    return _compute_score_quantile(scores[is_case], 1 - sensitivity)


def _compute_score_quantile(scores: np.ndarray, quantile: float) -> float:
    return float(sigmoid(np.quantile(logit(scores), quantile, method="weibull")))


def validate_case_count(case_count: int, sensitivity: float) -> None:
    """Raise `UserError` if `case_count` is too small to estimate a threshold for `sensitivity`."""
    if case_count < compute_min_case_count(sensitivity):
        raise UserError(
            f"too few cases to set a threshold for a sensitivity of {sensitivity:g}: expected at least "
            f"{compute_min_case_count(sensitivity)} training cases, got {case_count}; add cases, or lower --sensitivity"
        )


def compute_task_scores(method: Method, fitted: Fitted, data: Dataset) -> dict[str, np.ndarray]:
    """Return the scores of each task that has at least one transcript, by task name."""
    tasks = {name: task.data for name, task in data.tasks.items() if len(task.data)}
    return {
        name: compute_validated_scores(method, fitted.tasks[name], transcripts) for name, transcripts in tasks.items()
    }


def compute_scores(method: Method, fitted: Fitted, data: Dataset) -> np.ndarray:
    """Return each row's score, after combining tasks and applying any recalibration."""
    if fitted.tasks:
        scores = combine_task_scores(fitted, compute_task_scores(method, fitted, data), data)
    else:
        scores = compute_validated_scores(method, fitted, data)
    return fitted.recalibration.apply(scores, data.target) if fitted.recalibration else scores


def compute_predictions(method: Method, fitted: Fitted, data: Dataset) -> Predictions:
    """Return each row's score, margin and predicted label."""
    return apply_threshold(compute_scores(method, fitted, data), fitted, data.target)


def apply_threshold(score: np.ndarray, fitted: Fitted, target: Target) -> Predictions:
    """Return `score` with the margins and predicted labels that the thresholds of `fitted` give."""
    margin = target.compute_margins(score, fitted.threshold) / fitted.spread
    predicted = target.predict_labels(
        score, fitted.threshold if fitted.sensitivity_threshold is None else fitted.sensitivity_threshold
    )
    return {"score": score, "margin": margin, "predicted": predicted}
