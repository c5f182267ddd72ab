"""Tests of calibration intervals, net benefit, standardized differences, cut points and citations."""

import numpy as np
import pytest

from cookietheft.evaluation import cohort
from cookietheft.evaluation.calibration import (
    DECISION_CURVE_THRESHOLDS,
    compute_net_benefit,
    estimate_calibration_intercept,
    estimate_calibration_slope,
)
from cookietheft.evaluation.curves import compute_learning_curve
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.subgroups import choose_cut_points
from cookietheft.methods.baselines import Tfidf
from cookietheft.params import CurveSpec, CVConfig
from cookietheft.report.methods_section import build_methods_paragraphs
from cookietheft.report.references import find_cited_references
from cookietheft.targets import BINARY_TARGET, sigmoid
from tests.support.evaluations import make_evaluation
from tests.support.factories import make_dataset, make_dataset_folds, make_table


def make_scores_from_log_odds(log_odds, labels):
    return Scores(np.arange(len(labels)), labels, sigmoid(log_odds), log_odds, log_odds > 0)


def test_calibration_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        log_odds = 1.5 * rng.standard_normal((1, 60))
        labels, person_ids = rng.random(60) < sigmoid(log_odds[0]), np.arange(60)
        intercept = estimate_calibration_intercept(make_scores_from_log_odds(log_odds + 1, labels), person_ids, False)
        slope = estimate_calibration_slope(make_scores_from_log_odds(2 * log_odds + 1, labels), person_ids, False)
        covered.append([intercept.low <= -1 <= intercept.high, slope.low <= 0.5 <= slope.high])
    print("coverage", np.mean(covered, 0))  # the value in docs/reference/statistics.md
    assert np.mean(covered, 0) == pytest.approx([0.955, 0.955], abs=0.03)


@pytest.mark.parametrize("estimate", [estimate_calibration_intercept, estimate_calibration_slope])
def test_calibration_interval_ignores_duplicates_and_widens_for_cross_validation(estimate):
    rng = np.random.default_rng(0)
    log_odds = rng.standard_normal((1, 50))
    labels, person_ids = rng.random(50) < sigmoid(log_odds[0]), np.arange(50)
    original = estimate(make_scores_from_log_odds(log_odds, labels), person_ids, False)
    copied = make_scores_from_log_odds(np.tile(log_odds, (3, 2)), np.tile(labels, 2))
    assert estimate(copied, np.tile(person_ids, 2), False) == pytest.approx(original, abs=1e-4)
    cross_validated = estimate(make_scores_from_log_odds(log_odds, labels), person_ids, True)
    assert cross_validated.high - cross_validated.low == pytest.approx(2**0.5 * (original.high - original.low))


def test_net_benefit_matches_hand_computed_values():
    # At a risk of 0.2, both cases and two of three controls are referred: 2/5 - 2/5 * 1/4. At 0.5, 1/5 - 1/5.
    actual = compute_net_benefit(np.array([[0.9, 0.3, 0.6, 0.3, 0.1]]), np.array([1, 1, 0, 0, 0]) == 1)
    assert actual[np.isin(DECISION_CURVE_THRESHOLDS, [0.2, 0.5, 0.8])] == pytest.approx([0.3, 0, 0.2])


def test_standardized_differences_match_hand_computed_values():
    sexes = ["female"] * 15 + ["male"] * 5 + ["female"] * 10 + ["male"] * 10
    rows = make_table([""] * 40, [1] * 20 + [0] * 20).assign(sex=sexes, age=[*range(60, 80), *range(55, 95, 2)])
    female, age, _ = map(
        cohort.compute_standardized_difference, cohort.compute_characteristics(rows, BINARY_TARGET, {})
    )
    assert female == pytest.approx(0.25 / ((0.75 * 0.25 + 0.5 * 0.5) / 2) ** 0.5)
    assert age == pytest.approx((69.5 - 74) / ((35 + 140) / 2) ** 0.5)


@pytest.mark.parametrize(("person_count", "expected_cuts"), [(20, [30]), (120, [20 + 20, 20 + 40])])
def test_choose_cut_points_follows_age_distribution(person_count, expected_cuts):
    ages = 20 + np.arange(person_count) // (1 if person_count == 20 else 2)
    actual = choose_cut_points(
        make_table([""] * person_count, np.arange(person_count) % 2).assign(age=ages), BINARY_TARGET
    )
    assert list(actual) == ["age"]
    assert list(actual["age"]) == pytest.approx(expected_cuts, abs=0 if person_count == 20 else 1)


def test_learning_curve_has_confidence_intervals():
    data = make_dataset(24, strength=0)
    points = compute_learning_curve(Tfidf(), data, make_dataset_folds(data, 2), CurveSpec())
    assert (points["accuracy_low"] < points["accuracy"]).all() and (points["accuracy"] < points["accuracy_high"]).all()
    # Chance, from half of 24 people, has a standard error of at most 0.144.
    assert (points["accuracy_high"] - points["accuracy_low"]).iloc[-1] == pytest.approx(0.6, abs=0.15)


def test_methods_section_cites_only_analyses_that_ran():
    section_text = " ".join(build_methods_paragraphs(make_evaluation(), CVConfig(folds=5, repeats=3), {}).values())
    assert "from 10 cases and 20 controls" in section_text and "5-fold cross-validation twice" in section_text
    assert [reference.split()[0] for reference in find_cited_references(section_text)] == [
        *("Agresti", "Agresti", "Austin", "Bengio", "Bickel", "Collins", "Efron", "Mancl", "Van"),
    ]
