"""Tests of metrics, comparisons and the report for multiclass targets and continuous outcomes."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn import metrics as sklearn_metrics

from cookietheft.evaluation import cohort
from cookietheft.evaluation.metrics import compute_confusion_matrix, compute_metrics
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.scores import Scores
from cookietheft.params import CVConfig, ReportSettings
from cookietheft.records import CorpusRecord, PermutationRecord, RunRecord
from cookietheft.report.report import write_report
from cookietheft.report.tables import build_subgroups_table
from cookietheft.report.terminal import print_summary
from cookietheft.report.text import build_summary_sentences
from cookietheft.targets import MulticlassTarget, RegressionTarget
from tests.support.evaluations import list_verdicts
from tests.support.factories import make_table

THREE_CLASSES, MMSE = MulticlassTarget(names=("well", "mild", "ill")), RegressionTarget(name="MMSE")
UNRANKED = "the data cannot rank them"


def make_score_frame(target, labels, score, split="speaker"):
    threshold = [1 / 3] * 3
    columns = target.to_columns("score", score) | target.to_columns("margin", target.compute_margins(score, threshold))
    columns |= {"label": labels, "predicted": target.predict_labels(score, threshold), "row": range(len(labels))}
    return pd.DataFrame(columns).assign(split=split, repeat=0)


def make_evaluation(target, labels, scores, split="speaker", **options):
    corpus_record = CorpusRecord(target=target, covariates={"age": "age"})
    evaluation = Evaluation(
        "clinic", make_table(["a b"] * len(labels), labels), corpus_record, ReportSettings(draws=400), **options
    )
    for name, score in scores.items():
        record = RunRecord(shortcut=name == "covariates", probabilities=name == "good")
        evaluation.add_run(name, make_score_frame(target, labels, score, split), record, split)
    return evaluation


def make_probabilities(rng, labels, strength):
    return softmax(rng.integers(0, 3, (len(labels), 3)) + strength * np.eye(3)[labels], axis=1)


def test_multiclass_metrics_match_sklearn():
    rng = np.random.default_rng(0)
    labels, weights = rng.choice(3, 150, p=[0.5, 0.3, 0.2]), rng.integers(0, 4, (1, 150)).astype(float)
    score = softmax(rng.standard_normal((150, 3)) + np.eye(3)[labels], axis=1)
    scores, predicted, weight_options = (
        Scores.from_frame(make_score_frame(THREE_CLASSES, labels, score), THREE_CLASSES),
        score.argmax(1),
        {"sample_weight": weights[0]},
    )
    recalls = sklearn_metrics.recall_score(labels, predicted, average=None, **weight_options)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(labels, predicted, **weight_options),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predicted, **weight_options),
        "f1": sklearn_metrics.f1_score(labels, predicted, average="macro", **weight_options),
        "auc": sklearn_metrics.roc_auc_score(labels, score, multi_class="ovr", **weight_options),
        "brier": sklearn_metrics.brier_score_loss(labels, score, scale_by_half=True, **weight_options),
    } | dict(zip(("recall_well", "recall_mild", "recall_ill"), recalls))
    assert {name: value.item() for name, value in compute_metrics(scores, weights).items()} == pytest.approx(expected)
    assert (compute_confusion_matrix(scores, 3) == sklearn_metrics.confusion_matrix(labels, predicted)).all()


def test_regression_metrics_match_sklearn_and_scipy_with_ties():
    rng = np.random.default_rng(0)
    labels, counts = rng.integers(20, 31, 80).astype(float), rng.integers(0, 4, 80)
    score = labels + rng.integers(-5, 4, 80)
    resampled = labels.repeat(counts), score.repeat(counts)
    expected = {
        "rmse": sklearn_metrics.root_mean_squared_error(*resampled),
        "mae": sklearn_metrics.mean_absolute_error(*resampled),
        "r2": sklearn_metrics.r2_score(*resampled),
        "spearman": spearmanr(*resampled).statistic,
    }
    actual = compute_metrics(Scores.from_frame(make_score_frame(MMSE, labels, score), MMSE), 0.5 * counts[None])
    assert {name: value.item() for name, value in actual.items()} == pytest.approx(expected)
    assert (
        make_evaluation(MMSE, labels, {"one answer": np.full(80, 25.0)}).main_result.estimate_metric("spearman").value
        == 0
    )


def measure_coverage(sample_errors, true_values):
    rng, covered = np.random.default_rng(0), []
    for _ in range(800):
        score = rng.standard_normal(48)
        result = make_evaluation(MMSE, score + sample_errors(rng), {"a": score}, "official").main_result
        estimates = [result.estimate_metric(metric) for metric in true_values]
        covered.append(
            [low <= true_value <= high for (_, low, high), true_value in zip(estimates, true_values.values())]
        )
    print("coverage", np.mean(covered, 0))  # the values in docs/reference/statistics.md
    return np.mean(covered, 0)


def test_regression_intervals_have_nominal_coverage():
    true_values = {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "r2": 0.5, "spearman": 6 / np.pi * np.arcsin(0.5**0.5 / 2)}
    assert measure_coverage(lambda rng: rng.standard_normal(48), true_values).min() >= 0.92


def test_skewed_errors_reduce_rmse_coverage_more_than_mae():
    rmse, mae = measure_coverage(lambda rng: rng.exponential(size=48) - 1, {"rmse": 1, "mae": 2 / np.e})
    assert 0.85 < rmse < mae


def test_predictor_biased_below_chance_is_not_ranked_below_constant():
    """The leave-one-out mean ranks the participants in exactly the reverse order."""
    labels = np.random.default_rng(0).normal(25, 3, 40)
    leave_one_out_means = (labels.sum() - labels) / 39
    evaluation = make_evaluation(
        MMSE, labels, {"constant": np.full(40, labels.mean()), "others": leave_one_out_means, "good": labels + 0.5}
    )
    inverted = evaluation.find_result("others")
    assert inverted.estimate_metric("spearman").value == pytest.approx(-1)
    for title in ("RMSE", "Spearman's ρ"):
        assert list_verdicts(evaluation, title) == [UNRANKED, "good is better", "good is better"]
    assert [result.is_better_than_chance("rmse") for result in evaluation.results] == [False, False, True]


def test_summary_sentences_match_hand_computed_values():
    labels = np.tile([20.0, 30.0], 20)
    scores = {"covariates": np.full(40, 25.0), "covariates_and_language": labels + 2, "good": labels + 1}
    evaluation = make_evaluation(MMSE, labels, scores, main_method="good")
    result, chance, covariates = build_summary_sentences(evaluation)
    assert "on 40 participants, the main method (Good) predicted MMSE with an RMSE of 1.00 (95% CI" in result
    assert chance.startswith("The RMSE was significantly better than predicting the mean (5.00), and")
    assert covariates.startswith("Language adds to age: among complete cases, the RMSE was 5.00 without language")
    assert "2.00 with it, a change of −3.00" in covariates
    evaluation = make_evaluation(MMSE, labels, scores | {"covariates_and_language": scores["covariates"]})
    evaluation.permutation = PermutationRecord(
        method="covariates", metric="rmse", observed=5, shuffled=[6] * 99, p=0.01
    )
    _, chance, permutation, covariates = build_summary_sentences(evaluation)[-4:]
    assert "not shown to be better than predicting the mean (5.00)" in chance
    assert permutation.endswith("with 99 permutations, was significant (p = 0.01).")
    assert covariates.startswith("The data do not show that language adds to age")


def test_subgroups_table_reports_errors_for_continuous_outcome():
    labels = np.arange(20.0)
    evaluation = make_evaluation(MMSE, labels, {"a": labels + np.repeat([2, -1], 10)})
    evaluation.table["age"] = np.arange(50, 70)
    rows = build_subgroups_table(evaluation).map(str).replace(r" \[.*", "", regex=True).to_numpy().tolist()
    assert rows == [["A", "age: under 60", "10", "2.00", "2.00"], ["A", "age: 60 or more", "10", "1.00", "−1.00"]]


def test_subgroup_interval_does_not_disclose_individual_errors():
    labels = np.arange(10.0)
    evaluation = make_evaluation(MMSE, labels, {"a": labels + np.tile([1.11, 2, 3, 4, 7.77], 2)})
    evaluation.table["sex"] = ["female"] * 5 + ["male"] * 5
    output = build_subgroups_table(evaluation).map(str).to_string()
    assert "3.58 [" in output and "1.11" not in output and "7.77" not in output


@pytest.mark.parametrize(
    ("target", "expected_figures"),
    [(THREE_CLASSES, {"intervals", "roc", "confusion", "calibration"}), (MMSE, {"intervals", "agreement"})],
)
def test_write_report_follows_target_and_labels_synthetic_data(target, expected_figures, tmp_path, capsys):
    rng, labels = np.random.default_rng(0), np.arange(45) % 3
    strengths = {"good": 2, "covariates": 0, "covariates_and_language": 9}
    scores = {name: make_probabilities(rng, labels, strength) for name, strength in strengths.items()}
    if target == MMSE:
        scores = {name: score @ np.arange(3) for name, score in scores.items()}
    evaluation = make_evaluation(target, labels, scores, synthetic=True)
    evaluation.permutation = PermutationRecord(
        method="good", metric=target.primary_metrics[0], observed=1, shuffled=[0] * 19, p=0.05
    )
    summary = write_report(tmp_path, [evaluation], {}, CVConfig(), {})
    main_metric, with_language, without_language = (
        target.primary_metrics[0],
        summary["clinic"]["covariates_and_language"],
        summary["clinic"]["covariates"],
    )
    assert with_language[f"added_{main_metric}"] == pytest.approx(
        with_language[main_metric] - without_language[main_metric], abs=2e-4
    )
    assert with_language[f"added_{main_metric}_low"] * with_language[f"added_{main_metric}_high"] > 0
    assert summary["clinic"]["good"]["permutation_p"] == 0.05
    assert tuple(json.loads((tmp_path / "headline.json").read_text())["clinic"]["good"]) == target.primary_metrics
    assert {path.stem.removeprefix("clinic-") for path in tmp_path.glob("figures/*")} == {"flow", *expected_figures}
    assert all("synthetic" in path.read_text() for path in tmp_path.glob("*/*.*"))
    assert " synthetic transcripts of speech" in (tmp_path / "report.html").read_text()
    print_summary(summary)
    assert (
        f"{with_language[main_metric]:.3f} [" in (output := capsys.readouterr().out) and "p = 0.05 against 19" in output
    )


def test_cohort_table_follows_target():
    rows = make_table([""] * 18, np.repeat([0, 1, 2], [5, 6, 7]))
    assert cohort.compute_cohort_counts(rows, THREE_CLASSES) == {
        "transcripts": 18,
        "speakers": 18,
        "ill": 7,
        "mild": 6,
        "well": 5,
    }
    described = cohort.describe_cohort(rows.assign(mmse=rows["label"]), RegressionTarget(name="score")).map(str)[
        "everyone"
    ]
    assert (described["score, mean (SD)"], "MMSE, mean (SD)" in described) == ("1.1 (0.8)", False)
