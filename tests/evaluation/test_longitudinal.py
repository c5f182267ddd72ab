"""Tests of the analyses of change, against reference implementations and worked examples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.optimize import minimize_scalar

from cookietheft.evaluation.longitudinal import trajectories
from cookietheft.evaluation.longitudinal.agreement import estimate_agreement
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.conversion import (
    build_survival_table,
    compute_concordance,
    estimate_conversion,
)
from cookietheft.evaluation.longitudinal.reliability import assess_change, estimate_icc, estimate_stable_changes
from cookietheft.evaluation.longitudinal.trajectories import fit_trajectories
from cookietheft.evaluation.longitudinal.visits import NotEstimable, VisitScores
from cookietheft.params import ReportSettings
from cookietheft.records import TimeScale
from cookietheft.targets import BINARY_TARGET
from tests.support.visits import make_visit_table

SETTINGS = ReportSettings(draws=400)


def make_irregular_visits(person_count, visit_count, rng, **columns):
    times = np.pad(rng.uniform(0.5, 2, (person_count, visit_count - 1)).cumsum(1), ((0, 0), (1, 0)))
    return make_visit_table(times, np.arange(person_count)[:, None] % 2, **columns)


def simulate_values(visits, rng, slope=0.0, practice=0.0):
    level = rng.normal(size=visits["person"].max() + 1)[visits["person"]]
    return level + slope * visits["time"] + practice * (visits["time"] > 0) + 0.3 * rng.normal(size=len(visits))


def test_both_estimates_match_statsmodels():
    rng = np.random.default_rng(0)
    visits = make_irregular_visits(40, 2, rng, age=rng.uniform(60, 80, (40, 1)))
    visits = visits.assign(y=simulate_values(visits, rng, 0.5 * visits["label"]), later=1.0 * (visits["time"] > 0))
    model, terms = fit_trajectories(visits, visits["y"]), "C(label):time + C(label):later"
    marginal = smf.mixedlm(f"y ~ C(label) + baseline_age + {terms}", visits, groups="person").fit()
    conditional = smf.ols(f"y ~ C(person) + {terms}", visits).fit()
    assert model.marginal.coefficients[4] == pytest.approx(marginal.params["C(label)[1]:time"], abs=1e-3)
    slope = model.estimate_slope(1).estimate
    assert slope.value == pytest.approx(conditional.params["C(label)[1]:time"], abs=1e-4)
    assert slope.low < conditional.conf_int().loc["C(label)[1]:time", 0] + 0.05
    assert model.estimate_slope().estimate.value == pytest.approx(
        (slope.value + model.estimate_slope(0).estimate.value) / 2
    )


def test_practice_effect_is_not_a_slope():
    rng = np.random.default_rng(1)
    visits = make_irregular_visits(120, 3, rng)
    model = fit_trajectories(visits, simulate_values(visits, rng, 0.4 * visits["label"], practice=-1))
    estimates = model.estimate_slope(0), model.estimate_slope(1, 0), model.estimate_practice_effect()
    for ((_, low, high), _), expected in zip(estimates, (0, 0.4, -1)):
        assert expected - 0.25 < low < expected < high < expected + 0.25


def test_longer_follow_up_of_people_with_higher_values_is_not_a_slope():
    rng = np.random.default_rng(2)
    intervals = rng.uniform(0.2, 3, 200)
    visits = make_visit_table(np.column_stack([np.zeros(200), intervals]))
    values = pd.Series(intervals[visits["person"]] + 0.5 * rng.normal(size=400), visits.index)
    model = fit_trajectories(visits, values)
    assert model.marginal.estimate_contrast(np.array([0, 1, 0])).estimate.low > 0
    assert model.estimate_slope().estimate.low < 0 and abs(model.estimate_slope().estimate.value) < 0.15


@pytest.mark.parametrize(("times", "is_rounded"), [([[0, 1]] * 40, False), ([[0, 1], [0, 2]] * 20, True)])
def test_practice_effect_is_omitted_if_the_intervals_cannot_identify_it(times, is_rounded):
    visits = make_visit_table(times)
    model = fit_trajectories(visits, simulate_values(visits, np.random.default_rng(0), 1), is_rounded)
    assert not model.has_practice_effect and model.estimate_slope().estimate.value == pytest.approx(1, abs=0.15)


def test_unusable_data_gives_a_reason_and_no_number(monkeypatch):
    rng = np.random.default_rng(0)
    visits, few = make_irregular_visits(20, 2, rng), make_irregular_visits(9, 3, rng)
    assert "too few" in fit_trajectories(few, simulate_values(few, rng)).reason
    assert "did not vary" in fit_trajectories(visits, visits["person"] * 1.0).reason
    scores = VisitScores(visits, simulate_values(visits, rng).to_numpy()[None], BINARY_TARGET)
    assert (
        "by transcript" in ChangeAnalysis.from_scores(scores, "transcript", TimeScale(source="date"), SETTINGS).reason
    )
    monkeypatch.setattr(trajectories, "_fit_variance_components", lambda *arguments: None)
    assert "did not converge" in fit_trajectories(visits, scores.mean).reason


def test_icc_matches_the_example_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert estimate_icc(np.array([ratings], float)) == pytest.approx((0.290, 0.019, 0.761), abs=1e-3)


def test_reliable_change_is_the_prediction_interval_of_the_stable_controls():
    labels = [[0, 0, 0]] * 12 + [[0, 0, 1], [1, 1, 1]]
    visits = make_visit_table([[0, 1, np.nan]] * 12 + [[0, 1, 2]] * 2, labels)
    changes = np.append(np.random.default_rng(0).normal(-0.5, 1, 12), [50, 50])
    values = (visits["person"] + changes[visits["person"]] * visits["follow_up"]).to_numpy()
    [reference] = estimate_stable_changes(visits, values[None], BINARY_TARGET)
    low, high = stats.t.interval(0.95, 11, changes[:12].mean(), changes[:12].std(ddof=1) * np.sqrt(13 / 12))
    assert reference.limits == pytest.approx((low, high))
    verdicts = [assess_change(change, 1, [reference])["reliable_change"] for change in (low - 0.01, 0, high + 0.01)]
    assert verdicts == ["decrease", "no", "increase"]
    assert assess_change(50, 2, [reference])["reliable_change"] is None


def test_limits_are_not_narrowed_by_averaging_over_repeats():
    visits, values = make_visit_table([[0, 1]] * 200), np.random.default_rng(0).normal(size=(10, 400))
    [reference] = estimate_stable_changes(visits, values, BINARY_TARGET)
    assert reference.half_width == pytest.approx(1.96 * np.sqrt(2), rel=0.05)


def test_agreement_is_the_partial_correlation_given_the_person():
    rng = np.random.default_rng(0)
    level, change = rng.normal(0, 5, (30, 1)), rng.normal(size=(30, 3))
    visits = make_irregular_visits(30, 3, rng, mmse=level + change)
    scores = pd.Series((level - change + rng.normal(size=(30, 3))).ravel(), visits.index)
    result = estimate_agreement(visits, scores, "mmse", SETTINGS, True)
    for estimate, terms in ((result.correlation, ""), (result.adjusted, " + time + I(time > 0)")):
        fit = smf.ols(f"score ~ C(person) + mmse{terms}", visits.assign(score=scores)).fit()
        assert estimate.value == pytest.approx(fit.tvalues["mmse"] / np.sqrt(fit.tvalues["mmse"] ** 2 + fit.df_resid))
    assert result.correlation.high < 0 < scores.corr(visits["mmse"])


def test_survival_table_and_concordance_match_a_worked_example():
    times = [[0, 1, 2], [0, 2, 3], [0, 2, np.nan], [0, 0.5, np.nan], [0, np.nan, np.nan], [0, 1, 2]]
    visits = make_visit_table(times, [[0, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0], [0, 0, 0], [1, 1, 1]])
    values = np.where(visits["follow_up"] == 0, np.array([2, 3, 2, 9, 9, 9])[visits["person"]], -5.0)
    people = build_survival_table(VisitScores(visits, values[None], BINARY_TARGET))
    assert people["duration"].tolist() == [1, 2, 2, 0.5] and people["is_event"].tolist() == [True, True, False, False]
    # Person 0 is discordant with person 1 and tied with person 2. Person 1 is concordant with person 2.
    assert compute_concordance(people, np.ones((1, 4))).item() == pytest.approx(1.5 / 3)


def test_hazard_ratio_maximizes_the_partial_likelihood():
    rng = np.random.default_rng(0)
    risk, censoring = stats.zscore(rng.normal(size=80), ddof=1), rng.uniform(0.5, 2, 80)
    onset = rng.exponential(np.exp(-0.8 * risk))
    duration, is_event = np.minimum(onset, censoring), onset < censoring
    visits = make_visit_table(np.column_stack([0 * duration, duration]), np.column_stack([0 * is_event, is_event]))
    scores = VisitScores(visits, np.column_stack([3 * risk, rng.normal(size=80)]).reshape(1, -1), BINARY_TARGET)

    def compute_loss(beta):
        return (np.log((duration >= duration[:, None]) @ np.exp(beta * risk)) - beta * risk)[is_event].sum()

    result = estimate_conversion(scores, SETTINGS, True)
    assert np.log(result.hazard_ratio.value) == pytest.approx(minimize_scalar(compute_loss).x, abs=1e-4)
    assert result.hazard_ratio.low > 1 and result.concordance.low > 0.5
    perfect = VisitScores(visits, -np.repeat(duration, 2)[None], BINARY_TARGET)
    assert isinstance(estimate_conversion(perfect, SETTINGS, True), NotEstimable)


def test_pattern_mixture_corrects_for_dropout_of_those_who_decline():
    rng = np.random.default_rng(0)
    visit_counts = np.arange(200) % 4 + 1
    visits = make_visit_table(np.where(np.arange(4) < visit_counts[:, None], np.arange(4), np.nan))
    slopes = 0.5 * (2.5 - visit_counts)  # their mean is 0
    model = fit_trajectories(visits, simulate_values(visits, rng, slopes[visits["person"]]))
    _, low, high = model.estimate_pattern_mixture_slope()
    assert model.estimate_slope().estimate.high < -0.2 < low < 0 < high
