"""Tests of the bootstrap bias correction for choosing the best of several settings."""

import numpy as np
import pytest

from cookietheft.evaluation.metrics import compute_metrics
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.selection import estimate_selected_performance
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget


def make_scores(labels, predicted, target=BINARY_TARGET, person_ids=None):
    values = np.atleast_2d(predicted)
    score = np.eye(3)[values] if isinstance(target, MulticlassTarget) else values.astype(float)
    return Scores(np.arange(len(labels)), labels, score, score, values, target, person_ids)


def test_correction_removes_most_of_the_bias_on_noise():
    rng, labels, results = np.random.default_rng(0), np.arange(40) % 2 == 1, []
    for seed in range(60):
        predictions = rng.random((20, 40)) < 0.5
        corrected = estimate_selected_performance([make_scores(labels, row) for row in predictions], 200, seed)
        results.append([(predictions == labels).mean(1).max(), corrected.value, corrected.low < 0.5 < corrected.high])
    best, corrected, coverage = np.mean(results, 0)
    assert best > 0.63 and abs(corrected - 0.5) < 0.025 and coverage > 0.93


def test_repeating_each_persons_transcripts_changes_nothing():
    labels, predictions = np.arange(30) % 2 == 1, np.random.default_rng(0).random((5, 30)) < 0.5
    rows = np.append(np.arange(30), [0, 0, 1, 7])
    once = estimate_selected_performance([make_scores(labels, row) for row in predictions], 200, 0)
    repeated = [make_scores(labels[rows], row[rows], person_ids=rows) for row in predictions]
    assert estimate_selected_performance(repeated, 200, 0) == pytest.approx(once, abs=0.005)


def test_lowest_rmse_is_selected():
    labels, target = np.arange(20.0), RegressionTarget(name="y")
    candidates = [make_scores(labels, labels + error, target) for error in (3, 1, 2)]
    assert estimate_selected_performance(candidates, 200, 0) == pytest.approx((1, 1, 1))


@pytest.mark.parametrize("target", [BINARY_TARGET, MulticlassTarget(names=tuple("abc")), RegressionTarget(name="y")])
def test_main_metric_equals_the_reported_metric(target):
    rng, class_count = np.random.default_rng(0), max(2, target.output_count)
    scores = make_scores(rng.integers(class_count, size=30), rng.integers(class_count, size=(2, 30)), target)
    weights = rng.random((4, 30))
    expected = compute_metrics(scores, weights)[target.primary_metrics[0]]
    assert target.compute_main_metric(scores.labels, scores.predicted, weights) == pytest.approx(expected)
