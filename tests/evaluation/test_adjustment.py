"""Tests of the adjusted AUC, the summary's account of confounding, and the words that differ between classes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import permutation_test, ttest_ind
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.coverage import simulate_adjusted_auc
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.summary import build_metrics_summary
from cookietheft.evaluation.words import compute_word_differences
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.text import build_summary_sentences
from cookietheft.targets import BINARY_TARGET, sigmoid
from tests.support.factories import make_table

LABELS = np.arange(120) % 2
NOISE = np.random.default_rng(0).standard_normal((3, 120))
AGES = 65 + 8 * LABELS + 6 * NOISE[0]


def make_evaluation(margins, covariates=(), **columns):
    """Return an evaluation of the method `main`. Every other entry of `margins` is a baseline."""
    table = make_table([""] * 120, LABELS).assign(**columns)
    record = CorpusRecord(covariates={name: name for name in covariates})
    evaluation = Evaluation("c", table, record, ReportSettings(draws=400))
    for name, margin in margins.items():
        frame = pd.DataFrame({"label": LABELS, "score": sigmoid(margin), "margin": margin, "predicted": margin > 0})
        frame = frame.assign(split="speaker", repeat=0, row=range(120))
        evaluation.add_run(name, frame, RunRecord(shortcut=name != "main"), "speaker")
    return evaluation


def get_adjusted_auc(evaluation):
    return build_metrics_summary([evaluation])["c"]["main"]["adjusted_auc"]


def test_adjusted_auc_matches_statsmodels_on_complete_cases():
    columns = {"age": np.where(np.arange(120) < 30, np.nan, AGES), "sex": np.where(NOISE[1] > 0, "female", "male")}
    rows = pd.DataFrame(columns | {"margin": AGES / 6 + LABELS + NOISE[2], "label": LABELS})
    complete = rows.dropna()
    residuals = complete["margin"] - smf.ols("margin ~ age + sex", complete.query("label == 0")).fit().predict(complete)
    actual = get_adjusted_auc(make_evaluation({"main": rows["margin"].to_numpy()}, columns, **columns))
    assert actual == pytest.approx(roc_auc_score(complete["label"], residuals), abs=1e-4)


def test_adjusted_auc_is_mean_within_site_auc():
    sites = np.arange(120) // 40
    margin = (3 * sites + LABELS * sites + NOISE[0]).round()  # with ties
    expected = np.mean([roc_auc_score(LABELS[sites == site], margin[sites == site]) for site in range(3)])
    assert get_adjusted_auc(make_evaluation({"main": margin}, site=sites.astype(str))) == pytest.approx(
        expected, abs=1e-4
    )


def test_adjusted_verdict_is_rare_with_missing_ages_and_usual_with_signal():
    assert np.mean([simulate_adjusted_auc(400, 0.5, 0.3, seed).low > 0.5 for seed in range(20)]) <= 0.05
    assert np.mean([simulate_adjusted_auc(160, 0.85, 0, seed).low > 0.5 for seed in range(20)]) >= 0.75


def test_summary_opens_with_imbalance_and_better_baseline():
    margins = {"main": (AGES - 69) / 6 + NOISE[1], "length": (AGES - 69) / 6}
    sex = np.where(np.arange(120) < 40, np.where(LABELS, "male", "female"), "female")
    imbalance, baseline, *_, verdict = build_summary_sentences(make_evaluation(margins, ["age"], age=AGES, sex=sex))
    assert imbalance.startswith("Cases and controls differed in sex (female: 67% of cases, 100% of controls) and age (")
    assert "confound" in imbalance and "the baseline Word count" in baseline
    assert "do not show that language adds" in verdict and verdict.endswith("sex and age and not impairment.")


def test_summary_of_balanced_cohort_opens_with_result():
    evaluation = make_evaluation({"main": 2 * LABELS - 1 + NOISE[1]}, ["age"], age=60 + np.arange(120) // 2 % 20)
    first, *_, verdict = build_summary_sentences(evaluation)
    assert first.startswith("In cross-validation") and verdict.endswith("language adds information beyond age.")


def test_word_differences_match_scipy_and_count_each_person_once():
    counts = np.random.default_rng(0).poisson(2 + 2 * LABELS[:40])
    texts = ["thing " * count + "the " * (10 - count) + "rare " * (row < 4) for row, count in enumerate(counts)]
    rows = make_table(texts, LABELS[:40])
    differences = {
        item.word: item for item in compute_word_differences(pd.concat([rows, *[rows[:1]] * 9]), BINARY_TARGET)
    }
    assert set(differences) == {"thing", "the"}
    rates = 1000 * counts / rows["words"].to_numpy()
    samples = rates[1::2], rates[::2]
    assert differences["thing"].rates == pytest.approx({"cases": samples[0].mean(), "controls": samples[1].mean()})
    assert differences["thing"].effect == pytest.approx(ttest_ind(*samples).statistic * 0.1**0.5 * (1 - 3 / 151))
    expected = permutation_test(samples, lambda a, b, axis: a.mean(axis) - b.mean(axis), rng=0).pvalue
    assert differences["thing"].p_value == pytest.approx(expected, abs=0.003)
