"""The how-to page on change over visits, run verbatim on a synthetic decline."""

import io
import re

import docx
import pandas as pd
import pytest

from tests.support.studies import Study, run_page_commands
from tests.support.visits import write_longitudinal_corpus

pytestmark = pytest.mark.xdist_group("visits")


@pytest.fixture(scope="module")
def page_run(tmp_path_factory):
    """The study after the page's commands, and each command's output."""
    directory = write_longitudinal_corpus(tmp_path_factory.mktemp("visits"))
    outputs = run_page_commands("how-to/visits.md", directory, None, extra_options={"init": ("--methods", "tfidf")})
    return Study(directory / "study"), list(outputs.values())


def test_summary_has_the_simulated_decline(page_run):
    study, outputs = page_run
    assert "Repeat visits: 60 participants" in outputs[0] and "timed by the visit dates" in outputs[0]
    assert "CONFOUND" not in outputs[0]
    summary = study.summary["clinic"]["tfidf"]
    assert summary["slope_low"] > 0 and summary["agreement"]["mmse"]["correlation_high"] < 0
    assert summary["hazard_ratio_low"] > 1 and summary["concordance_low"] > 0.5
    assert summary["stable_change_low"] < 0 < summary["stable_change_high"]


def test_both_reports_have_the_section_and_nothing_shared_has_a_date(page_run):
    study, _ = page_run
    html = (study.root / "metrics/report.html").read_text()
    word = "\n".join(paragraph.text for paragraph in docx.Document(study.root / "metrics/report.docx").paragraphs)
    for phrase in (
        "Change over visits",
        "taken from the visit dates",
        "linear mixed model",
        "Laird NM",
        "15 converted",
    ):
        assert phrase in html and phrase in word
    study.commit()
    dates = pd.read_csv(study.root.parent / "visits.csv")["date"]
    assert not re.search("|".join(dates), html + word + study.read_git_objects().decode(errors="ignore"))


def test_predict_and_export_flag_only_those_who_declined(page_run):
    study, outputs = page_run
    predictions = pd.read_csv(io.StringIO(next(text for text in outputs if text.startswith("file,"))), nrows=3)
    assert predictions["reliable_change"].fillna("").tolist() == ["", "no", "increase"]
    exported = pd.read_csv(study.root / "data/export/clinic.csv").query("follow_up == 2")
    assert set(predictions.columns.drop(["probability", "label", "threshold", "note"])) <= set(exported)
    increase_rates = (exported["reliable_change"] == "increase").groupby(exported["class"]).mean()
    assert increase_rates["control"] < 0.1 < 0.3 < increase_rates["case"]
