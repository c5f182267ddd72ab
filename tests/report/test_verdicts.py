"""Tests of method comparisons on full cross-validations, and of confidence intervals at their bounds."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from benchmarks.accuracy import coverage
from benchmarks.accuracy.verdicts import Design, evaluate_methods, simulate_cohort
from cookietheft.corpora.loader import read_corpus
from cookietheft.evaluation.results import Evaluation
from cookietheft.methods.baselines import Tfidf
from cookietheft.params import CorpusSpec, CVConfig, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report import tables
from cookietheft.report.formatting import to_numeric_table
from cookietheft.report.text import build_summary_sentences
from tests.support.factories import TESTS_DIRECTORY, make_table

UNRANKED = "the data cannot rank them"


def compare_with_baselines(rows):
    evaluation = evaluate_methods(rows, {"tfidf": Tfidf()}, CVConfig(folds=10, repeats=1))
    return evaluation, to_numeric_table(tables.build_method_differences_table(evaluation)).set_index("minus")[
        ["by balanced accuracy", "by AUC"]
    ]


def make_frame(margins, labels, split):
    columns = {"split": split, "row": range(len(labels)), "label": labels}
    return pd.concat(
        pd.DataFrame(
            columns | {"repeat": repeat, "margin": margin, "score": 1.0 * (margin > 0), "predicted": margin > 0}
        )
        for repeat, margin in enumerate(margins)
    )


def make_evaluation(margins, labels, split="speaker"):
    """Return an evaluation from `margins` of shape (repeats, people), where a positive margin predicts a case."""
    rows = make_table([""] * len(labels), labels).assign(sex="female")
    evaluation = Evaluation("clinic", rows, CorpusRecord(), ReportSettings(draws=400))
    frame = make_frame(np.asarray(margins), labels, split)
    for name in ("a", "b"):
        evaluation.add_run(name, frame, RunRecord(), split)
    return evaluation


def test_no_method_beats_baseline_on_matched_noise():
    evaluation, verdicts = compare_with_baselines(
        read_corpus(CorpusSpec(path=TESTS_DIRECTORY / "cases/matched-noise.csv")).table
    )
    assert (verdicts == UNRANKED).all(axis=None)
    auc = evaluation.results[-1].estimate_metric("auc")
    assert evaluation.results[-1].method == "demographics"
    assert auc.value < 0.3


def test_comparison_is_rarely_significant_on_matched_noise_but_detects_signal():
    design = Design(20, 20, matched=True)
    assert np.mean([compare_with_baselines(simulate_cohort(design, seed))[1] != UNRANKED for seed in range(10)]) <= 0.05
    assert (compare_with_baselines(simulate_cohort(design, 0, signal=3))[1] == "tfidf is better").all(axis=None)


def test_interval_accounts_for_cross_validation_dependence():
    """Noise, with each person left out in turn and scored by a dot product with the others' class means."""
    rng, labels, excludes_chance = np.random.default_rng(0), np.arange(60) % 2, []
    for _ in range(300):
        features = rng.standard_normal((60, 200))
        similarities = features @ features.T
        np.fill_diagonal(similarities, 0)
        low = make_evaluation([similarities @ (labels - 0.5)], labels).results[0].estimate_metric("auc").low
        excludes_chance.append(low > 0.5)
    assert np.mean(excludes_chance) <= 0.035  # one tail


@pytest.mark.parametrize("is_correct", [True, False])
def test_interval_has_nonzero_width_when_all_correct_or_all_wrong(is_correct):
    labels = np.repeat([1, 0], [10, 30])
    evaluation = make_evaluation([(labels - 0.5) * (1 if is_correct else -1)], labels, "official")
    for metric, person_count in (("recall", 10), ("specificity", 30), ("accuracy", 40)):
        exact = binomtest(person_count * is_correct, person_count).proportion_ci()
        _, low, high = evaluation.results[0].estimate_metric(metric)
        assert 0.75 < (high - low) / (exact.high - exact.low) < 1.5


def test_intervals_on_one_page_agree():
    rng, labels = np.random.default_rng(0), np.repeat([1, 0], [12, 82])
    evaluation = make_evaluation([1.5 * labels - 0.75 + rng.standard_normal(94)], labels)
    evaluation.add_run("constant", make_frame([np.full(94, -1.0)], labels, "speaker"), RunRecord(), "speaker")
    method, copy, constant = evaluation.results
    assert method.compute_paired_difference(copy, "auc") == (0, 0, 0)
    assert np.add(method.compute_paired_difference(constant, "auc"), 0.5) == pytest.approx(
        method.estimate_metric("auc")
    )
    evaluation.table.loc[:5, "sex"] = "male"  # every control is still female
    female = tables.build_subgroups_table(evaluation).iloc[0]
    assert astuple(female["specificity"]) == pytest.approx(method.estimate_metric("specificity"))


def test_participants_have_equal_weight_whatever_their_visits():
    # One detected case, and one missed case who came three times.
    labels, evaluation = np.array([1, 1, 1, 1, 0, 0]), make_evaluation([[1.0] * 6], np.arange(6) % 2)
    evaluation = replace(
        evaluation, transcripts=evaluation.table.assign(label=labels, group=list("abbbcd")), results=[]
    )
    evaluation.add_run(
        "a", make_frame([np.array([2.0, -2, -2, -2, -1, -1])], labels, "official"), RunRecord(), "official"
    )
    assert [evaluation.main_result.estimate_metric(name).value for name in ("recall", "auc")] == pytest.approx(
        [0.5] * 2
    )


def test_converters_count_in_both_classes():
    labels = np.arange(60) % 2
    table = make_table([""] * 60, labels).assign(group=np.arange(60) // 2, speaker=np.arange(60) // 2)
    evaluation = Evaluation("clinic", table, CorpusRecord(), ReportSettings(draws=400))
    margins = np.where(np.arange(60) < 3, -1, 1) * (labels - 0.5)
    evaluation.add_run("a", make_frame([margins], labels, "speaker"), RunRecord(), "speaker")
    assert evaluation.main_result.estimate_metric("balanced_accuracy").low > 0.75
    assert "30 participants, some of whom changed class" in build_summary_sentences(evaluation)[0]


def test_simulated_intervals_cover_near_perfect_separation():
    rows = pd.DataFrame(coverage.simulate_coverage(coverage.Design(20, 20), 0.995, seed) for seed in range(30))
    assert rows.drop(columns="paired auc width").mean().min() >= 0.9


def test_one_error_in_ten_repeats_does_not_narrow_interval():
    labels = np.arange(40) % 2
    margins = np.tile(labels - 0.5, (10, 1))
    margins[0, 1] = -1
    perfect = make_evaluation([labels - 0.5], labels).results[0].estimate_metric("recall")
    assert make_evaluation(margins, labels).results[0].estimate_metric("recall").low <= perfect.low < 0.95


def test_predictive_value_interval_has_width_without_errors():
    labels = np.arange(40) % 2
    cell = tables.build_predictive_values_table(make_evaluation([labels - 0.5], labels))["positive predictive value"][0]
    assert (cell.value, cell.high) == (1, 1) and 0.3 < cell.low < 0.6
