"""Tests of confidence intervals, calibration, subgroups and the HTML page that displays them."""

import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from cookietheft.evaluation.calibration import compute_predictive_values, estimate_calibration_slope
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.subgroups import split_subgroups
from cookietheft.params import CVConfig, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.report import write_report
from cookietheft.targets import sigmoid
from tests.support.evaluations import list_verdicts
from tests.support.factories import make_table
from tests.support.studies import run_command

SCRIPT_INJECTION = "<script>document.title='ran'</script>"


def estimate_slope_value(scores):
    return estimate_calibration_slope(scores, np.arange(len(scores.rows)), False).value


def simulate_evaluation(rng, case_count, control_count, shifts, visit_count=2):
    """Return an evaluation with correlated visits. A shift of d gives a balanced accuracy of Φ(d / 2)."""
    labels, person_ids = (
        np.repeat([1] * case_count + [0] * control_count, visit_count),
        np.arange(case_count + control_count).repeat(visit_count),
    )
    rows = make_table(["words"] * len(labels), labels).assign(group=person_ids, speaker=person_ids)
    corpus_record = CorpusRecord(labels={"cases": [SCRIPT_INJECTION], "controls": ["HC"]})
    evaluation = Evaluation("clinic", rows, corpus_record, ReportSettings(draws=400))
    for name, shift in shifts.items():
        margin = 0.9 * rng.standard_normal(case_count + control_count)[person_ids] + 0.19**0.5 * rng.standard_normal(
            len(labels)
        )
        margin += shift * (labels - 0.5)
        scores = {"score": sigmoid(shift * margin), "margin": margin, "predicted": margin > 0, "label": labels}
        evaluation.add_run(
            name,
            pd.DataFrame(scores).assign(split="official", repeat=0, row=rows.index),
            RunRecord(probabilities=True),
            "official",
        )
    return evaluation


@pytest.mark.parametrize(("cases", "controls"), [(20, 20), (8, 72)])
def test_binary_intervals_have_nominal_coverage(cases, controls):
    rng, covered = np.random.default_rng(0), []
    true_values = ndtr(0.6), ndtr(1.2 / 2**0.5), ndtr(0.6) - ndtr(0.3)
    for _ in range(300):
        good, poor = simulate_evaluation(rng, cases, controls, {"good": 1.2, "poor": 0.6}).results
        estimates = (
            good.estimate_metric("balanced_accuracy"),
            good.estimate_metric("auc"),
            good.compute_paired_difference(poor, "balanced_accuracy"),
        )
        covered.append([low <= true_value <= high for (_, low, high), true_value in zip(estimates, true_values)])
    print("coverage", np.mean(covered, 0))  # the value in docs/reference/statistics.md
    assert np.mean(covered, 0).min() >= 0.93


def test_differences_table_does_not_rank_equivalent_methods():
    evaluation = simulate_evaluation(np.random.default_rng(0), 30, 30, {"a": 3, "b": 3, "c": 0.1})
    assert list_verdicts(evaluation, "AUC") == [
        "the data cannot rank them",
        "a is better",
        "b is better",
    ]


def test_calibration_slope_and_predictive_values_match_known_values():
    rng = np.random.default_rng(0)
    log_odds = rng.standard_normal((1, 20_000))
    labels = rng.random(20_000) < sigmoid(log_odds[0])
    assert estimate_slope_value(Scores(labels, labels, sigmoid(2 * log_odds), log_odds, log_odds > 0)) == pytest.approx(
        0.5, abs=0.03
    )
    # Of 1,000 people: 80 true positives, 20 false negatives, 90 false positives and 810 true negatives.
    assert compute_predictive_values(np.array(0.8), np.array(0.9), 0.1) == pytest.approx((80 / 170, 810 / 830))


def test_split_subgroups_suppresses_small_group_and_its_complement():
    ages = [60] * 2 + [70] * 6 + [80] * 9 + [60] * 5 + [70] * 5
    rows = make_table([""] * 27, [1] * 17 + [0] * 10).assign(age=ages)
    assert [list(group.person_counts.values()) for group in split_subgroups(rows, rows[:0], {"age": [65, 75]})] == [
        [None, 5],
        [None, 5],
        [9, None],
    ]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    evaluation = simulate_evaluation(np.random.default_rng(0), 20, 20, {"=a_1": 2, "$b$": 1})
    evaluation.table["id"] = evaluation.table["dialogue"] = "zqmarkerzq"
    write_report(directory, [evaluation], {}, CVConfig(), {"torch": "2"})
    return directory


def test_write_report_escapes_names_and_omits_speech(report_directory):
    assert (report_directory / "tables/clinic-results.csv").read_text().splitlines()[1].startswith("'=a_1,")
    assert r"\$b\$ &" in (report_directory / "tables/clinic-results.tex").read_text()
    assert "$b$" in ElementTree.parse(report_directory / "figures/clinic-roc.svg").getroot().itertext()
    assert not any(b"zqmarkerzq" in path.read_bytes() for path in report_directory.rglob("*.*"))
    assert "<script" not in (report_directory / "report.html").read_text()


def test_report_renders_in_browser(report_directory, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs Chromium or Chrome")
    viewer = tmp_path / "viewer.html"
    viewer.write_text(
        f"""<iframe width=1200 src="{(report_directory / "report.html").as_uri()}"
        onload="const page = this.contentDocument;
        page.querySelectorAll('details').forEach(part => part.open = true);
        const imageCount = [...page.images].filter(image => image.naturalWidth > 100).length;
        document.body.textContent = [page.title, imageCount, page.body.scrollWidth <= 1200, page.body.innerText]
            .join('|')">
        </iframe>"""
    )
    offline_options = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    root_options = ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium's sandbox does not start for root
    options = "--headless", "--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"
    dom = run_command(browser, *offline_options, *root_options, *options, viewer.as_uri(), timeout=120)
    assert "cookietheft report|6|true|" in dom
    assert "labelled &lt;script&gt;" in dom
    assert "without refitting the models" in dom
