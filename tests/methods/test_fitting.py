"""Tests of combining several tasks, and of the threshold for a requested sensitivity."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.base import Dataset, Fitted, Method, Needs
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.fitting import (
    compute_min_case_count,
    compute_predictions,
    compute_sensitivity_threshold,
    fit_fold_models,
)
from cookietheft.methods.tasks import split_by_task
from cookietheft.params import CVConfig
from cookietheft.schema import TIMING_COLUMNS
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget, sigmoid
from tests.support.factories import make_dataset_folds, make_sentence, make_table


class AgeScorer(Method):
    """A method whose score is the sigmoid of the column `age`."""

    def needs(self):
        return Needs(two_classes=False)

    def fit(self, data):
        return Fitted({})

    def score(self, fitted, data):
        return sigmoid(data.table["age"].to_numpy())


def make_two_task_dataset(
    participant_count, correlation=0.3, effect_size=1.0, seed=0, target=BINARY_TARGET, labels=None
):
    rng = np.random.default_rng(seed)
    labels = np.arange(participant_count) % 2 if labels is None else labels
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], participant_count)
    tables = []
    for task_index, task in enumerate(("picture", "story")):
        texts = [make_sentence(f"{seed}{task}{row}", 12) + f" {task}{label}" * 2 for row, label in enumerate(labels)]
        table = make_table(texts, labels).assign(task=task, age=noise[:, task_index] + effect_size * (labels - 0.5))
        tables.append(table.assign(occasion=table["group"], **dict.fromkeys(TIMING_COLUMNS, np.nan)))
    return Dataset(pd.concat(tables, ignore_index=True), target=target)


def fit_all_rows(method, data):
    return next(fit_fold_models(method, data, [np.arange(len(data))]))


def test_task_combination_matches_bayes_rule_with_or_without_missing_task():
    fitted = fit_all_rows(AgeScorer(), split_by_task(make_two_task_dataset(6000)))
    test_data = make_two_task_dataset(2, seed=1)
    test_data.table["age"] = [1.0, 1.0, 0.5, 0.0]
    scores = compute_predictions(AgeScorer(), fitted, split_by_task(test_data.take(np.array([0, 1, 2]))))["score"]
    # The class means differ by 1, so one task's log-odds equal its value, and two tasks' equal their sum / 1.3.
    np.testing.assert_allclose(scores, sigmoid(np.array([1.5 / 1.3, 1.0])), atol=0.02)


def test_task_combination_outperforms_each_reported_task():
    data = split_by_task(make_two_task_dataset(2000, correlation=0))
    outcome = cross_validate(AgeScorer(), data, make_dataset_folds(data))
    task_aucs = [
        summarize_scores(Scores.from_frame(scores))["auc"] for _, scores in outcome.task_scores.groupby("task")
    ]
    assert task_aucs == pytest.approx([0.76, 0.76], abs=0.025)  # normal CDF at 1/√2
    assert summarize_scores(Scores.from_frame(outcome.scores))["auc"] == pytest.approx(0.84, abs=0.02)  # CDF at 1


def test_task_combination_does_not_exploit_task_identity():
    data = make_two_task_dataset(200, effect_size=0)
    labels, is_story = data.labels, (data.table["task"] == "story").to_numpy()
    is_confounded = np.tile(np.arange(200) % 10 < 8, 2)
    data.table["dialogue"] = [f"{task} " + make_sentence(row, 12) for row, task in enumerate(data.table["task"])]
    one_task_per_visit = data.take(np.flatnonzero((is_story == labels) == is_confounded))
    pooled = Dataset(one_task_per_visit.table.drop(columns=["task", "occasion"]))
    split = split_by_task(one_task_per_visit)
    metrics = [
        summarize_scores(Scores.from_frame(cross_validate(Tfidf(), dataset, make_dataset_folds(dataset)).scores))
        for dataset in (pooled, split)
    ]
    assert metrics[0]["balanced_accuracy"] > 0.7
    assert metrics[1]["balanced_accuracy"] < 0.6


@pytest.mark.parametrize("sensitivity", [None, 0.8])
def test_task_combination_and_threshold_ignore_test_labels(sensitivity):
    data = replace(split_by_task(make_two_task_dataset(40)), sensitivity=sensitivity)
    fold = make_dataset_folds(data)[0]
    flipped = data.labels.copy()
    flipped[fold.test] = 1 - flipped[fold.test]
    first, second = (
        cross_validate(Tfidf(), replace(data, table=data.table.assign(label=labels)), [fold]).scores
        for labels in (data.labels, flipped)
    )
    pd.testing.assert_frame_equal(first.drop(columns="label"), second.drop(columns="label"))


@pytest.mark.parametrize("target", [MulticlassTarget(names=("a", "b", "c")), RegressionTarget(name="mmse")])
def test_task_combination_supports_multiclass_and_regression(target):
    data = split_by_task(make_two_task_dataset(60, target=target, labels=np.arange(60) % 3))
    folds = list(iter_folds(make_folds(data.table, CVConfig(folds=3, repeats=1), target)))
    metrics = summarize_scores(Scores.from_frame(cross_validate(Tfidf(), data, folds).scores, target))
    assert metrics.get("balanced_accuracy", metrics.get("spearman")) > 0.9


def test_sensitivity_threshold_matches_hand_computed_values():
    table = make_table([""] * 20, [1] * 19 + [0])
    scores = np.append(np.arange(1, 20) / 20, 0.01)
    # The second lowest of 19 scores is the quantile 2/20.
    assert compute_sensitivity_threshold(scores, table, 0.9) == pytest.approx(0.1)
    assert [compute_min_case_count(sensitivity) for sensitivity in (0.8, 0.9, 0.95)] == [4, 9, 19]
    with pytest.raises(UserError, match="too few cases .* at least 99 training cases, got 19"):
        compute_sensitivity_threshold(scores, table, 0.99)


def test_sensitivity_threshold_reaches_sensitivity_and_preserves_auc():
    data = make_two_task_dataset(1000).take(np.arange(1000))
    data = Dataset(data.table.drop(columns=["task", "occasion"]))
    default_metrics, requested_metrics = (
        summarize_scores(
            Scores.from_frame(
                cross_validate(AgeScorer(), replace(data, sensitivity=sensitivity), make_dataset_folds(data)).scores
            )
        )
        for sensitivity in (None, 0.9)
    )
    assert default_metrics["recall"] < 0.75
    assert requested_metrics["recall"] == pytest.approx(0.9, abs=0.01)
    assert requested_metrics["auc"] == default_metrics["auc"]


def test_tasks_share_training_data_only_if_training_rows_have_same_content():
    data = make_two_task_dataset(80)
    texts = data.table["participant"].where(
        data.table["occasion"].astype(int) >= 40, [make_sentence(row) for row in range(160)]
    )
    data = split_by_task(replace(data, table=data.table.assign(participant=texts, dialogue=texts)))
    alike, different = fit_fold_models(Tfidf(), data, [np.arange(40), np.arange(40, 80)])
    assert [len(fitted.tasks["story"].held_out) for fitted in (alike, different)] == [80, 40]
