"""Tests of the speech measures and of their handling of missing annotations."""

import numpy as np
import pytest

import cookietheft
from cookietheft.features.measures import MeasureSet, compute_measures
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.prediction.explain import write_explanation
from cookietheft.prediction.model import Detector
from cookietheft.transcripts.read import read_transcript
from tests.support.factories import TESTS_DIRECTORY, make_sentence, make_table, write_files

PAUSES, FILLERS, RETRACINGS = (f"{name} in 100 words" for name in ("pauses", "fillers", "retracings"))


@pytest.fixture
def pause_table():
    """A table in which controls pause more than cases, and no retracings are annotated."""
    labels = np.arange(20) % 2
    return make_table([make_sentence(row) for row in range(20)], labels).assign(pauses=8 - 6 * labels, format="CHAT")


def test_portuguese_um_and_em_are_fillers_only_in_format_1_models(format1_directory):
    row = read_transcript(TESTS_DIRECTORY / "cases/false-fillers.txt", language="pt").build_speech_row()
    table = make_table([""], [1], "pt").assign(**row)
    assert compute_measures(table)[FILLERS][0] == pytest.approx(100 * 1 / 14)
    format_1_measures = cookietheft.load_model(format1_directory / "models/pt-ensemble").card.measures
    assert format_1_measures.compute_values(table)[FILLERS][0] == pytest.approx(100 * 5 / 14)


def test_measure_set_depends_only_on_training_rows(pause_table):
    pause_table.loc[19, "retracings"] = 3
    models = Ensemble(views="measures").fit_folds(Dataset(pause_table), [np.arange(18), np.arange(20)])
    names_without_row, names_with_row = (
        MeasureSet.from_array(model.arrays["measures/definition"]).names for model in models
    )
    assert set(names_with_row) - set(names_without_row) == {RETRACINGS}


def test_ensemble_imputes_zero_pauses_in_unannotated_format(pause_table):
    method = Ensemble(views="measures")
    fitted = method.fit(Dataset(pause_table))

    def score_pauses(pauses, format):
        return method.score(fitted, Dataset(pause_table[:1].assign(pauses=pauses, format=format)))[0]

    mean_pauses = np.expm1(np.log1p(pause_table["pauses"] * 100 / 30).mean()) * 30 / 100
    assert score_pauses(0, "SRT") == pytest.approx(score_pauses(mean_pauses, "CHAT"))
    assert score_pauses(0, "CHAT") > score_pauses(0, "SRT") + 0.1
    assert score_pauses(2, "SRT") == score_pauses(2, "CHAT")


def test_write_explanation_reports_unannotated_measures(pause_table, tmp_path):
    detector = Detector.fit(Ensemble(views="measures"), Dataset(pause_table))
    inputs = detector.read_files([write_files(tmp_path, {"a.txt": make_sentence(0)})])
    write_explanation(tmp_path / "page.html", detector, detector.predict_table(inputs), inputs)
    page = (tmp_path / "page.html").read_text()
    assert f'{RETRACINGS}</td><td colspan="3">not marked in the training corpus' in page
    assert f'{PAUSES}</td><td colspan="3">not marked in this file' in page
