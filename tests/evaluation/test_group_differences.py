"""Tests of group differences, against SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.meta_analysis import effectsize_smd
from statsmodels.stats.multitest import multipletests

from cookietheft.evaluation.group_differences import EffectSize, compute_group_differences, estimate_slope
from cookietheft.evaluation.results import Evaluation
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord
from cookietheft.report.measures import build_group_differences_table, plot_effect_sizes
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget
from tests.support.factories import make_sentence, make_table

COVARIATES = {"age": "age", "sex": "sex", "education": "education"}
THREE_CLASSES = MulticlassTarget(names=("control", "mci", "dementia"))


def make_corpus(labels):
    """Return a table in which word count decreases with age and with the label, and education is missing."""
    rng, labels = np.random.default_rng(0), np.asarray(labels)
    age = 70 + 3 * labels + rng.normal(0, 5, len(labels))
    lengths = (150 - age - 4 * labels + rng.normal(0, 4 + labels)).astype(int)
    rows = make_table([make_sentence(row, length) for row, length in enumerate(lengths)], labels)
    return rows.assign(age=age, sex=rng.choice(["female", "male"], len(labels)))


def compute_word_count_differences(rows, target=BINARY_TARGET):
    return [
        difference
        for difference in compute_group_differences(rows, target, COVARIATES)
        if difference.measure == "words"
    ]


def make_evaluation(rows, target=BINARY_TARGET):
    return Evaluation("c", rows, CorpusRecord(target=target, covariates=COVARIATES), ReportSettings())


def test_group_differences_match_welch_test_and_hedges_g():
    rows = make_corpus([0] * 20 + [1] * 9 + [2] * 14)
    rows.loc[[0, 25], "age"] = np.nan
    for label, actual in enumerate(compute_word_count_differences(rows, THREE_CLASSES), 1):
        reference, sample = rows["words"][rows["label"] == 0], rows["words"][rows["label"] == label]
        assert (*actual.reference_summary, *actual.group_summary) == pytest.approx(
            (reference.mean(), reference.std(), sample.mean(), sample.std())
        )
        g, _ = effectsize_smd(
            sample.mean(), sample.std(), len(sample), reference.mean(), reference.std(), len(reference)
        )
        assert actual.unadjusted.effect.value == pytest.approx(g)
        assert actual.unadjusted.effect.p_value == pytest.approx(
            stats.ttest_ind(sample, reference, equal_var=False).pvalue
        )
        model = smf.ols("words ~ C(label) + age + sex", rows[rows["label"].isin([0, label])]).fit()
        scale = (sample.mean() - reference.mean()) / g
        assert actual.adjusted.effect.value == pytest.approx(model.params[f"C(label)[T.{label}]"] / scale)
        assert actual.adjusted.person_count == model.nobs


def test_continuous_outcome_slope_is_standardized_with_robust_errors():
    rows = make_corpus(np.linspace(0, 3, 40))
    [actual] = compute_word_count_differences(rows, RegressionTarget(name="score"))
    assert actual.unadjusted.effect.value == pytest.approx(stats.pearsonr(rows["label"], rows["words"]).statistic)
    scaled = rows.assign(words=stats.zscore(rows["words"]), label=stats.zscore(rows["label"]))
    model = smf.ols("words ~ label + age + sex", scaled).fit(cov_type="HC2", use_t=True)
    expected = model.params["label"], *model.conf_int().loc["label"], model.pvalues["label"]
    assert actual.adjusted.effect == pytest.approx(expected)


def test_q_values_control_false_discoveries_over_measures_and_classes():
    differences = compute_group_differences(make_corpus(np.arange(45) % 3), THREE_CLASSES, COVARIATES)
    for tests in (
        [difference.unadjusted for difference in differences if difference.unadjusted],
        [difference.adjusted for difference in differences if difference.adjusted],
    ):
        expected = multipletests([test.effect.p_value for test in tests], method="fdr_bh")[1]
        assert len(tests) > 10 and [test.q_value for test in tests] == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 2])
def test_effect_size_interval_has_nominal_coverage(shift):
    rng, groups, covered = np.random.default_rng(0), np.repeat([0, 1], [30, 10]), []
    for _ in range(1000):
        values = rng.standard_normal(40) + shift * groups
        pooled = np.sqrt((29 * values[:30].var(ddof=1) + 9 * values[30:].var(ddof=1)) / 38)
        effect = EffectSize.from_slope(
            estimate_slope(values, groups, rng.standard_normal((40, 2)), groups), pooled, 76**-0.5
        )
        covered.append(effect.low < shift < effect.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_group_differences_count_each_person_once():
    rows = make_corpus(np.arange(20) % 2)
    earlier = rows.iloc[[1]].assign(label=0, participant="once a control")
    [original], [with_extra_visits] = (
        compute_word_count_differences(rows),
        compute_word_count_differences(pd.concat([rows, rows[:7], earlier], ignore_index=True)),
    )
    assert with_extra_visits.unadjusted.effect == pytest.approx(original.unadjusted.effect)
    assert with_extra_visits.adjusted.effect == pytest.approx(original.adjusted.effect)


def test_adjusted_effect_is_none_for_covariate_collinear_with_class():
    rows = make_corpus(np.arange(20) % 2)
    [actual] = compute_word_count_differences(rows.assign(sex=np.where(rows["label"], "male", "female")))
    assert actual.unadjusted and not actual.adjusted


def test_differences_table_omits_small_groups_and_unannotated_measures():
    rows = make_corpus([0] * 10 + [1] * 10 + [2] * 4)
    rows.loc[0, "age"] = np.nan
    table = build_group_differences_table(make_evaluation(rows, THREE_CLASSES)).map(str).set_index(["measure", "class"])
    assert (
        set(table.loc["word count", "dementia"]) == set(table.loc["pauses per 100 words (not marked)", "mci"]) == {"–"}
    )
    assert table.loc["word count", "mci"][["people", "people adjusted"]].tolist() == ["20", "all but fewer than 5"]
    assert [axes.get_title() for axes in plot_effect_sizes(make_evaluation(rows, THREE_CLASSES)).axes] == [
        "mci versus control"
    ]
    assert plot_effect_sizes(make_evaluation(make_corpus([0] * 10 + [1] * 4))) is None
