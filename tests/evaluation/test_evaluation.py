"""Tests of folds, metrics, calibration, the cohort table and the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from cookietheft.errors import UserError
from cookietheft.evaluation import cohort
from cookietheft.evaluation.calibration import compute_reliability_curve, estimate_calibration_slope
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.intervals import Bootstrap
from cookietheft.evaluation.metrics import compute_metrics, compute_roc_curve, summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.params import CVConfig
from cookietheft.targets import sigmoid
from tests.support.factories import make_table

label_sequences = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=4), min_size=12, max_size=40)


def estimate_slope_value(scores):
    return estimate_calibration_slope(scores, np.arange(len(scores.rows)), False).value


def make_visits(labels_by_person):
    rows = [(f"p{person}", label) for person, labels in enumerate(labels_by_person) for label in labels]
    return pd.DataFrame(rows, columns=["group", "label"])


@given(label_sequences, st.integers(2, 12), st.integers(0, 99))
def test_make_folds_tests_each_row_once_and_never_splits_a_person(labels_by_person, count, seed):
    assume(all(sum(label in labels for labels in labels_by_person) >= 5 for label in (0, 1)))
    table = make_visits(labels_by_person)
    folds = list(iter_folds(make_folds(table, CVConfig(folds=count, repeats=1, seed=seed))))
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(table)))
    for fold in folds:
        assert len(fold.train) + len(fold.test) == len(table)
        assert not set(table["group"][fold.train]) & set(table["group"][fold.test])
    for label in (0, 1):
        single_label_people = [f"p{person}" for person, labels in enumerate(labels_by_person) if set(labels) == {label}]
        fold_sizes = [table["group"][fold.test].drop_duplicates().isin(single_label_people).sum() for fold in folds]
        assert max(fold_sizes) - min(fold_sizes) <= 1


def test_make_folds_varies_repeats_and_transcript_split_divides_people():
    table = make_visits([[person % 2] * 3 for person in range(12)])
    frame = make_folds(table, CVConfig(beside="transcript")).assign(group=lambda f: table["group"][f["row"]].to_numpy())
    assert frame[frame["split"] == "speaker"].groupby("repeat")["fold"].agg(tuple).nunique() == 10
    folds_per_person = frame.groupby(["split", "repeat", "group"])["fold"].nunique()
    assert folds_per_person["speaker"].max() == 1 < folds_per_person["transcript"].max()


def test_make_folds_counts_class_size_in_people():
    with pytest.raises(UserError, match="the class 'cases' has only 4 participants"):
        make_folds(make_visits([[1] * 5] * 4 + [[0]] * 20), CVConfig())


def test_metrics_match_hand_computed_values():
    labels, score = np.array([1, 1, 1, 0, 0]) == 1, np.array([[0.9, 0.6, 0.3, 0.6, 0.1], [0.9, 0.8, 0.7, 0.2, 0.1]])
    scores = Scores(np.arange(5), labels, score, score, score > 0.5)
    first = {name: value[0, 0] for name, value in compute_metrics(scores, scores.unit_weights).items()}
    expected = {"accuracy": 3 / 5, "balanced_accuracy": 7 / 12, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3}
    brier = (0.01 + 0.16 + 0.49 + 0.36 + 0.01) / 5
    assert first == pytest.approx(expected | {"specificity": 1 / 2, "auc": 4.5 / 6, "brier": brier})
    assert (summarize_scores(scores)["accuracy"], summarize_scores(scores)["accuracy_sd"]) == (0.8, 0.2828)


def test_weighted_metrics_match_sklearn():
    rng = np.random.default_rng(0)
    labels, weights = rng.random(200) < 0.3, rng.integers(0, 4, (1, 200)).astype(float)
    score = (0.7 * rng.random(200) + 0.3 * labels).round(1)
    scores = Scores(np.arange(200), labels, score[None], score[None], score[None] > 0.6)
    actual = compute_metrics(scores, weights)
    assert actual["auc"] == pytest.approx(sklearn_metrics.roc_auc_score(labels, score, sample_weight=weights[0]))
    assert actual["brier"] == pytest.approx(sklearn_metrics.brier_score_loss(labels, score, sample_weight=weights[0]))
    for name in ("f1", "precision", "recall", "accuracy", "balanced_accuracy"):
        expected = getattr(sklearn_metrics, f"{name}_score")(labels, score > 0.6, sample_weight=weights[0])
        assert actual[name] == pytest.approx(expected)


def test_auc_and_roc_rank_by_margin_and_average_repeats():
    # The first repeat ranks case, control, case, control. The second ties everyone, which is the diagonal.
    margin = np.array([[4, 2, 3, 1], [0, 0, 0, 0]])
    scores = Scores(np.arange(4), np.array([1, 1, 0, 0]) == 1, np.full((2, 4), 0.5), margin, margin > 2)
    assert compute_metrics(scores, scores.unit_weights)["auc"].tolist() == [[0.75, 0.5]]
    sampled_tpr = compute_roc_curve(scores)[[0, 10, 25, 50]]
    assert sampled_tpr == pytest.approx([(0.5 + 0) / 2, (0.5 + 0.2) / 2, (1 + 0.5) / 2, 1])


def test_reliability_curve_matches_hand_computed_values():
    rising = np.arange(10) / 10
    score = np.stack([rising, rising[::-1] / 2])
    labels = np.array([0, 0, 0, 0, 1, 0, 1, 1, 1, 0]) == 1
    means, proportions = compute_reliability_curve(
        Scores(np.arange(10), labels, score, score, score > 0.5), np.arange(10), 2
    )
    assert means == pytest.approx([(0.2 + 0.1) / 2, (0.7 + 0.35) / 2])
    assert proportions == pytest.approx([0.4, 0.4])
    means, proportions = compute_reliability_curve(
        Scores(np.arange(10), labels, score[1:], score[1:], score[1:] > 0.5), np.arange(10), 2
    )
    assert proportions == pytest.approx([0.6, 0.2])


def test_calibration_slope_matches_hand_computed_value():
    # One in four is a case at log-odds of -1, and three in four at 1: the line runs from -log 3 to log 3.
    log_odds = np.repeat([[-1.0, 1.0]], 4, axis=1)
    labels = np.array([1, 0, 0, 0, 1, 1, 1, 0]) == 1
    assert estimate_slope_value(
        Scores(np.arange(8), labels, sigmoid(log_odds), log_odds, log_odds > 0)
    ) == pytest.approx(np.log(3), abs=1e-4)
    for separated in (log_odds[0] > 0, log_odds[0] < 0):
        assert np.isnan(
            estimate_slope_value(Scores(np.arange(8), separated, sigmoid(log_odds), log_odds, log_odds > 0))
        )
    hard_scores = 1.0 * (log_odds > 0)
    assert np.isnan(estimate_slope_value(Scores(np.arange(8), labels, hard_scores, log_odds, log_odds > 0)))


def test_describe_cohort_counts_each_person_once():
    rows = make_table([""] * 8, [1] * 7 + [0]).assign(speaker=list("aaabcdef"), age=[59, 60, 61, 65, 70, 75, 80, 50])
    assert cohort.compute_cohort_counts(rows) == {"transcripts": 8, "speakers": 6, "cases": 7, "controls": 1}
    assert cohort.describe_cohort(rows).map(str).at["age, mean (SD)", "cases"] == "70.0 (7.9)"


def test_describe_cohort_reports_proportion_female():
    rows = make_table([""] * 20, [1] * 20).assign(sex=["female"] * 15 + ["male"] * 5)
    assert cohort.describe_cohort(rows).map(str).at["female", "cases"] == "75%"


def test_bootstrap_resamples_people_and_weights_each_equally():
    rows = make_table([""] * 20, [1] * 10 + [0] * 10).assign(group=np.arange(20) // 2)
    bootstrap = Bootstrap.from_table(rows, 200, 0, cross_validated=False)
    assert (bootstrap.weights[:, ::2] == bootstrap.weights[:, 1::2]).all()
    assert bootstrap.weights.sum(1) + bootstrap.pseudo_weights.sum((1, 2)) == pytest.approx(10)
