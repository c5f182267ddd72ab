"""Tests of the files under metrics/, on a study that is small enough to compute by hand."""

import json
import re
from dataclasses import replace

import docx
import pandas as pd
import pytest

from cookietheft.evaluation.results import Evaluation
from cookietheft.params import CVConfig, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report import tables
from cookietheft.report.formatting import format_latex_table
from cookietheft.report.methods_section import build_methods_paragraphs
from cookietheft.report.report import write_report
from cookietheft.runtime.spreadsheets import format_csv
from tests.support.evaluations import LABELS, list_verdicts, make_evaluation, make_scores
from tests.support.factories import make_table, write_files


@pytest.fixture(scope="module")
def metrics_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("metrics")
    points = pd.DataFrame({"corpus": "clinic", "method": "tfidf", "percent": [0, 100], "balanced_accuracy": [0.5, 0.9]})
    points = points.assign(balanced_accuracy_low=[0.3, 0.8], balanced_accuracy_high=[0.7, 1.0])
    analyses = {"shrinking": [points, points.assign(method="other")], "masking": []}
    summary = write_report(
        directory, [make_evaluation(), make_evaluation("demo", synthetic=True)], analyses, CVConfig(), {}
    )
    assert summary == json.loads((directory / "summary.json").read_text())
    return directory


def read_method_rows(metrics_directory, name, method="bert_logistic"):
    """Return a method's rows of a CSV table, without the confidence intervals."""
    rows = pd.read_csv(metrics_directory / f"tables/clinic-{name}.csv", dtype=str).filter(regex="(?<! low)(?<! high)$")
    rows = rows.fillna("–").map(lambda cell: f"{float(cell):.2f}" if re.fullmatch(r"-?\d\.\d+|[01]", cell) else cell)
    return rows[rows["method"] == method].drop(columns="method").to_numpy().tolist()


def test_headline_has_primary_metrics_of_non_baseline_methods(metrics_directory):
    means = {"tfidf": 0.95, "bert_logistic": 0.75, "bert_logistic_layer6": 0.6}
    expected = {name: {"balanced_accuracy": mean, "auc": mean} for name, mean in means.items()}
    actual = json.loads((metrics_directory / "headline.json").read_text())
    assert actual == {"clinic": expected, "demo": expected | {"data": "synthetic"}}


def test_summary_has_intervals_repeats_and_labels(metrics_directory):
    summary = json.loads((metrics_directory / "summary.json").read_text())
    method_summary = summary["clinic"]["bert_logistic"]
    assert method_summary["auc_low"] < method_summary["auc"] == 0.75 < method_summary["auc_high"]
    assert (summary["clinic"]["tfidf"]["repeats"], summary["clinic"]["length"]["kind"]) == (2, "shortcut")
    assert ("data" in method_summary, summary["demo"]["tfidf"]["data"]) == (False, "synthetic")


def test_tables_match_hand_computed_values(metrics_directory):
    # 8 of 10 cases and 14 of 20 controls are classified correctly.
    assert read_method_rows(metrics_directory, "results") == [
        ["0.75", "0.75", "0.80", "0.70", "0.73", "0.57", "0.67", "–"]
    ]
    assert read_method_rows(metrics_directory, "results", "tfidf")[0][-1] == "0.07"
    # Brier is (22 * 0.04 + 8 * 0.64) / 30, and the slope is log(8/6 * 14/2) / log(16). At 10%, 8/35 and 63/65.
    # With odds multiplied by 0.395, 14 scores of 0.8 and 16 of 0.2 add up to the 10 cases.
    assert read_method_rows(metrics_directory, "calibration") == [["0.20", "-0.93", "0.81"]]
    assert read_method_rows(metrics_directory, "predictive") == [["0.23", "0.97"]]
    assert read_method_rows(metrics_directory, "calibration", "tfidf") == []
    by_sex = [["sex: female", "5", "0.60", "10", "0.40"], ["sex: male", "5", "1.00", "10", "1.00"]]
    assert read_method_rows(metrics_directory, "subgroups") == by_sex
    assert read_method_rows(metrics_directory, "published")[0][0] == "73.3%"
    assert read_method_rows(metrics_directory, "differences", "tfidf")[0][:2] == [
        "bert_logistic",
        "0.25",
    ]  # in their one common repeat


def test_csv_tables_keep_four_decimals_and_split_cohort_summaries(metrics_directory):
    results = pd.read_csv(metrics_directory / "tables/clinic-results.csv").set_index("method")
    assert results.at["bert_logistic", "accuracy"] == round(22 / 30, 4)
    cohort = pd.read_csv(metrics_directory / "tables/clinic-cohort.csv").set_index("measure")
    assert cohort.loc["female", ["cases", "cases n"]].tolist() == [0.5, 10]
    assert "cases SD" in cohort


def test_word_file_has_tables_figures_and_placeholders_but_no_identifiers(metrics_directory):
    document = docx.Document(metrics_directory / "report.docx")
    text = " ".join(paragraph.text for paragraph in document.paragraphs)
    assert all(part in text for part in ("Table 1. Participant char", "Figure 1. Participant flow", "[State how"))
    cells = [[cell.text for cell in row.cells] for table in document.tables for row in table.rows]
    assert any(row[0] == "Mean embedding" and row[1].startswith("0.75 [") for row in cells)
    assert ["20a", "Participant flow", "Figure 1."] in cells
    assert "bert_logistic" not in f"{text} {cells}"
    assert len(document.inline_shapes) == text.count("Figure ")


def test_html_contents_link_to_every_section(metrics_directory):
    page = (metrics_directory / "report.html").read_text()
    assert set(re.findall('href="#(.*?)"', page)) == set(re.findall(' id="(.*?)"', page)) != set()


def test_edited_word_file_is_kept(tmp_path):
    write_files(tmp_path, {"dvc.yaml": "", "params.yaml": "", "stages/x": ""})
    for content in (None, None, b"my edits"):
        if content:
            (tmp_path / "metrics/report.docx").write_bytes(content)
        write_report(tmp_path / "metrics", [replace(make_evaluation(), results=[])], {}, CVConfig(), {})
    assert [path.read_bytes() for path in tmp_path.glob("metrics/report-*.docx")] == [b"my edits"]


def test_latex_row_does_not_start_with_bracket():
    assert "\n{}[a] \\\\" in format_latex_table(pd.DataFrame({"x": ["[a]"]}))


def test_plot_files_match_hand_computed_values(metrics_directory):
    counts = pd.read_csv(metrics_directory / "confusion.csv").query("corpus == 'clinic' and method == 'bert_logistic'")
    cells = dict(zip(counts["actual"] + " called " + counts["predicted"], counts["proportion"]))
    assert (cells["case called control"], cells["control called case"], sum(cells.values())) == (2 / 10, 6 / 20, 2)
    assert "count" not in counts
    curve = pd.read_csv(metrics_directory / "roc.csv").set_index(["corpus", "method", "fpr"])["tpr"]
    assert curve["clinic", "bert_logistic", 0.3] == 0.8
    assert (
        len(pd.read_csv(metrics_directory / "shrinking.csv")),
        len(pd.read_csv(metrics_directory / "masking.csv")),
    ) == (4, 0)
    assert [path.name for path in metrics_directory.glob("figures/*ing.svg")] == ["clinic-shrinking.svg"]
    assert (metrics_directory / "figures/clinic-shrinking.svg").read_text().count(
        "opacity: 0.15"
    ) == 2  # a band for each method


def test_confusion_figure_has_one_row_per_actual_class(metrics_directory):
    counts = re.findall(r">(\d+\.\d)</text>", (metrics_directory / "figures/clinic-confusion.svg").read_text())
    assert counts[4:8] == ["8.0", "2.0", "6.0", "14.0"]


def test_differences_table_can_favour_second_method_and_requires_same_split():
    evaluation = Evaluation("clinic", make_table([""] * 30, LABELS), CorpusRecord(), ReportSettings(draws=200))
    evaluation.add_run("poor", make_scores(5, 10).assign(split="official"), RunRecord(), "official")
    evaluation.add_run("good", make_scores(0, 0).assign(split="official"), RunRecord(), "official")
    evaluation.add_run("unpaired", make_scores(0, 0), RunRecord(), "speaker")
    assert list_verdicts(evaluation, "balanced accuracy") == ["good is better"]


def test_report_shows_variants_outside_collapsed_sections(metrics_directory):
    assert read_method_rows(metrics_directory, "variants", "bert_logistic_layer6")[0][:2] == ["bert_logistic", "-0.15"]
    visible_html = (metrics_directory / "report.html").read_text().partition("<details>")[0]
    assert "<td>Mean embedding (layer6)</td><td>Mean embedding</td><td>−0.15 [" in visible_html
    assert "Some values of age, MMSE could not be read" in visible_html


@pytest.mark.parametrize("encoder", ["/home/roe/tiny", "~/roe/tiny", "../roe/tiny", "data/roe/tiny", "owner/tiny"])
def test_report_strips_local_encoder_path(encoder):
    evaluation = make_evaluation(encoder=encoder)
    report_text = " ".join(
        [
            *build_methods_paragraphs(evaluation, CVConfig(), {}).values(),
            *tables.build_settings_table(evaluation)["settings"],
        ]
    )
    assert "roe" not in report_text
    assert f"layer of {'owner/tiny' if 'owner' in encoder else 'tiny'}," in report_text


@pytest.mark.parametrize("text", ["=1", "+1", "-1+a", "@a", " =1"])
def test_format_csv_escapes_formulas(text):
    assert format_csv(pd.DataFrame({"a": [text], "b": [-1]})) == f"a,b\n'{text},-1\n"


def test_min_group_applies_to_rendered_cells(tmp_path):
    evaluation = replace(make_evaluation(), results=[], settings=ReportSettings(min_group=7))
    evaluation.transcripts["age"] = [None, *range(60, 89)]
    write_report(tmp_path, [evaluation], {}, CVConfig(), {})
    assert set(re.findall(r"fewer than (\d+)", (tmp_path / "report.html").read_text())) == {"7"}
