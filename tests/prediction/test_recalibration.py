"""Recalibration of the intercept and slope, compared with statsmodels and with known parameters."""

import numpy as np
import pytest
import statsmodels.api as sm

from cookietheft.prediction.recalibration import fit_recalibration
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget, sigmoid

RNG = np.random.default_rng(0)
LOG_ODDS = RNG.normal(-4, 2, 400)
LABELS = (RNG.random(400) < sigmoid(0.5 * LOG_ODDS + 2)).astype(int)


def test_fit_recalibration_matches_logistic_regression():
    intercept, slope = sm.Logit(LABELS, sm.add_constant(LOG_ODDS)).fit(disp=0).params
    assert fit_recalibration(sigmoid(LOG_ODDS), LABELS, BINARY_TARGET, True) == pytest.approx(
        (slope, intercept), abs=0.002
    )
    [offset] = sm.Logit(LABELS, np.ones(400), offset=LOG_ODDS).fit([4], disp=0).params
    assert fit_recalibration(sigmoid(LOG_ODDS), LABELS, BINARY_TARGET, False) == pytest.approx((1, offset), abs=0.002)


def test_fit_recalibration_keeps_slope_positive_and_finite():
    assert fit_recalibration(sigmoid(LOG_ODDS), 1 - LABELS, BINARY_TARGET, True).slope > 0
    assert fit_recalibration(sigmoid(LOG_ODDS), (LOG_ODDS > -4).astype(int), BINARY_TARGET, True).slope < 50


def test_fit_recalibration_matches_multiclass_proportions():
    target = MulticlassTarget(names=("a", "b", "c"))
    scores, labels = target.from_linear(RNG.normal(size=(300, 3))), np.repeat([0, 1, 2], [210, 60, 30])
    np.testing.assert_allclose(
        fit_recalibration(scores, labels, target, False).apply(scores, target).mean(0), [0.7, 0.2, 0.1], 1e-3
    )


def test_fit_recalibration_recovers_regression_line():
    assert fit_recalibration(LOG_ODDS, 3 * LOG_ODDS + 1, RegressionTarget(name="n"), True) == pytest.approx((3, 1))
    assert fit_recalibration(LOG_ODDS, LOG_ODDS - 5, RegressionTarget(name="n"), False) == pytest.approx((1, -5))
