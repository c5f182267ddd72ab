"""Tests that each statement in the methods section follows from the study, and is absent if it is untrue."""

import numpy as np
import pandas as pd
import pytest

from cookietheft.evaluation.cohort import NOT_AVAILABLE
from cookietheft.evaluation.results import Evaluation
from cookietheft.params import ASRSpec, CVConfig, EncoderSpec, ReportSettings, RunSpec
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.formatting import EstimateCell, MeanCell, to_numeric_table
from cookietheft.report.methods_section import build_methods_paragraphs
from cookietheft.report.numbers import format_number
from cookietheft.report.tables import build_results_table
from tests.support.evaluations import LABELS, make_scores
from tests.support.factories import make_table

TWO_REPEATS = pd.concat([make_scores(0, 0), make_scores(2, 0, repeat=1)])


def make_evaluation(columns=None, corpus=None, run=None, scores=TWO_REPEATS, other_scores=None):
    rows = make_table([""] * 30, LABELS).assign(**columns or {})
    evaluation = Evaluation("c", rows, CorpusRecord(**corpus or {}), ReportSettings(draws=200))
    record = RunRecord(**{"model": "tfidf", "parameters": {"speech": "dialogue"}} | (run or {}))
    evaluation.add_run("tfidf", scores, record, scores["split"].iloc[0])
    if other_scores is not None:
        evaluation.add_run("gpnet", other_scores, RunRecord(), "speaker")
    return evaluation


def build_section_text(**changes):
    return " ".join(
        build_methods_paragraphs(make_evaluation(**changes), CVConfig(folds=5, repeats=10), {}, ["measures"]).values()
    )


def make_id_columns(ids):
    return {"speaker": ids, "group": ids}


SOURCE_RUN = {
    "source_language": "de",
    "source_transcripts": 300,
    "run": RunSpec(corpus="c", method="m", source="merlin"),
}
WHISPER_CORPUS = {"recogniser": ASRSpec(voices="one")}
CHANGES_BY_STATEMENT = {
    "30 transcripts of speech in Portuguese": {"columns": {"language": "pt"}},
    "each participant had the same total weight": {"columns": make_id_columns(np.arange(30) // 2)},
    "some of whom changed class": {"columns": make_id_columns(np.arange(30) % 29)},
    "For GP-Net, we used only the first repeat": {"other_scores": make_scores(1, 1)},
    "The task was cookie": {"corpus": {"tasks": ["cookie"]}},
    "Each task was scored separately": {"corpus": {"tasks": ["a", "b"]}},
    "labelled AD or MCI, and controls those labelled HC": {
        "corpus": {"labels": {"cases": ["AD", "MCI"], "controls": ["HC"]}}
    },
    "7 transcripts that did not meet the condition age>=65": {
        "corpus": {"where": ["age>=65"], "left_out": {"not age>=65": 7}, "left_out_people": {"not age>=65": 6}}
    },
    "transcripts of fewer than 5 participants that had another diagnosis": {
        "corpus": {"left_out": {"another diagnosis": 2}}
    },
    "Whisper model openai/whisper-small (Radford et al., 2023)": {
        "columns": {"recognised": True},
        "corpus": WHISPER_CORPUS,
    },
    "The input to TF-IDF was the whole dialogue": {"columns": {"interviewer": "go on"}},
    "bert-base-uncased (Devlin et al., 2019)": {"run": {"encoder": EncoderSpec(encoder="bert-base-uncased")}},
    "the 300 transcripts of a corpus in German (merlin)": {"run": SOURCE_RUN},
    "except for TF-IDF (c = 2.0)": {"run": {"changed_parameters": {"c": 2.0}}},
    "cardinality matching": {"corpus": {"match": ["age"]}},
    "set for a sensitivity of 0.9": {"run": {"sensitivity": 0.9}},
    "and found one for site": {"corpus": {"confounds": {"site": "site"}}, "columns": {"site": list("ab") * 15}},
    "spaCy's model en_core_web_sm 3.8.0": {"corpus": {"tagger": "en_core_web_sm 3.8.0"}},
    "each of 3 sites in turn": {
        "columns": {"site": list("abc") * 10},
        "scores": make_scores(1, 1).assign(split="site"),
    },
}


@pytest.mark.parametrize("statement", CHANGES_BY_STATEMENT)
def test_methods_section_includes_statement_only_when_true(statement):
    assert statement in build_section_text(**CHANGES_BY_STATEMENT[statement])
    assert statement not in build_section_text()


def test_methods_section_reports_actual_repeats_and_variance_correction():
    assert "5-fold cross-validation twice" in build_section_text()
    assert "doubles the variance" in build_section_text()
    assert "cross-valid" not in build_section_text(scores=make_scores(1, 1).assign(split="official"))


def test_formatting_does_not_overstate_precision():
    assert [format_number(value) for value in (0.994, 0.996, 0.9999, 1)] == ["0.99", "0.996", "0.999", "1.00"]
    assert build_results_table(make_evaluation(scores=make_scores(10, 0))).map(str).loc[0, "AUC"] == "0.50"


def test_to_numeric_table_splits_cells_into_numeric_columns():
    estimates = [EstimateCell(0.5412, -0.27, 0.8), NOT_AVAILABLE]
    cells = pd.DataFrame({"method": ["a", "b"], "AUC": estimates, "x, mean (SD)": [MeanCell(7.1, 2)] * 2})
    assert to_numeric_table(cells).to_csv(index=False).split("\n") == [
        "method,AUC,AUC low,AUC high,x mean,x SD",
        "a,0.5412,-0.27,0.8,7.1,2",
        "b,,,,7.1,2",
        "",
    ]
