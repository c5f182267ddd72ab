"""A study of two sites and two tasks with a target sensitivity, from its label table to a recalibrated model."""

import io
import json

import pandas as pd
import pytest

import cookietheft
from tests.support.factories import make_sentence, write_files
from tests.support.pipeline_data import parse_json_output, write_two_site_corpus
from tests.support.studies import Study, run_command

pytestmark = pytest.mark.xdist_group("sites")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    options = *write_two_site_corpus(root, 1), "--methods", "tfidf", "--sensitivity", 0.8
    run_command("cookietheft", "init", root / "study", *options)
    study = Study(root / "study")
    study.edit_params(lambda params: params["cv"].update(folds=4, repeats=1, beside="site"))
    study("cookietheft", "run")
    return study


def test_report_warns_of_site_confound_and_lists_tasks_and_sites(study):
    page, metrics = (study.root / "metrics/report.html").read_text(), study.summary["speech"]
    assert "do not show that language adds information beyond site" in page
    assert "Site: Leeds" in page
    assert metrics["site"]["balanced_accuracy"] == pytest.approx(0.8)
    assert metrics["tfidf"]["sensitivity_asked"] == 0.8
    assert metrics["tfidf"]["recall"] > 0.65
    assert set(metrics["tfidf"]["tasks"]) == {"picture", "story"}
    assert set(metrics["tfidf@site"]["sites"]) == {"Leeds", "York"}
    assert metrics["tfidf"]["auc"] > metrics["tfidf@site"]["auc"]
    tasks = pd.read_csv(study.root / "metrics/tables/speech-tasks.csv")
    assert tasks["AUC, combined minus alone low"].dtype == float


def test_export_has_visit_and_task_scores(study):
    study("cookietheft", "export")
    rows = pd.read_csv(study.root / "data/export/speech.csv")
    assert len(rows) == 111
    assert (rows.groupby("person")["tfidf_score"].nunique() == 1).all()
    assert rows["tfidf_task_score"].nunique() == 111
    assert {"Brunet_index", "word_frequency", "site"} <= set(rows)


def test_predict_returns_one_row_per_visit(study, tmp_path):
    write_two_site_corpus(tmp_path, 2, participant_count=2)
    write_files(tmp_path, {"speech/unnamed.txt": make_sentence(0)})
    model = study.root / "data/models/speech"
    output = run_command("cookietheft", "predict", model, "speech", "--explain", cwd=tmp_path)
    rows = pd.read_csv(io.StringIO(output), nrows=3).fillna({"tasks": ""})
    assert rows["tasks"].tolist() == ["picture", "picture, story", ""]
    assert rows["note"][0] == "scored without the task story"
    assert "pass --task" in rows["note"][2]
    assert rows["threshold"][0] == pytest.approx(json.loads((model / "model.json").read_text())["cut"])
    assert "201_story.txt: story" in (tmp_path / "explanation.html").read_text()


def test_recalibrated_model_is_calibrated_at_its_site(study, tmp_path):
    options = *write_two_site_corpus(tmp_path, 3, sites=("York", "Leeds")), "--where", "site=York", "--json"

    def validate_model(model, *extra_options):
        output = run_command("cookietheft", "validate", model, *options, *extra_options, cwd=tmp_path)
        return parse_json_output(output)

    original_metrics = validate_model(study.root / "data/models/speech", "--recalibrate", "york")
    assert "only the intercept was refitted" in (tmp_path / "validation.html").read_text()
    recalibrated_metrics = validate_model("york")
    assert original_metrics["calibration_intercept"] < -1
    assert recalibrated_metrics["calibration_intercept"] == pytest.approx(0, abs=0.001)
    assert recalibrated_metrics["auc"] == original_metrics["auc"] == original_metrics["recalibrated"]["auc"]
    assert recalibrated_metrics["identifier"] != original_metrics["identifier"]
    assert original_metrics["recalibrated"]["auc_low"] == original_metrics["auc_low"]
    assert cookietheft.load_model(tmp_path / "york").card.recalibrated_on == 30
    output = run_command(
        "cookietheft", "validate", "york", *options, "--recalibrate", "york", cwd=tmp_path, expect_success=False
    )
    assert "not an empty directory" in output


def test_init_rejects_too_few_cases_for_sensitivity(tmp_path):
    options = *write_two_site_corpus(tmp_path, 4, participant_count=30), "--methods", "tfidf", "--sensitivity", 0.95
    assert "too few cases" in run_command("cookietheft", "init", tmp_path / "study", *options, expect_success=False)
