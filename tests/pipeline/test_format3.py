"""Studies and fitted models of format 3 open unchanged or through migration."""

import json
import shutil

import pytest

import cookietheft
from tests.support.factories import TESTS_DIRECTORY
from tests.support.pipeline_data import get_scores
from tests.support.studies import Study

EXPECTED = json.loads((TESTS_DIRECTORY / "format3" / "scores.json").read_text())


def restore_study(format3_directory, directory):
    """Return a committed copy of the frozen study, with its own copy of the corpora."""
    root = shutil.copytree(format3_directory, directory / "restored", ignore=shutil.ignore_patterns("en-*-*"))
    for name in ("params.yaml", "inputs.lock"):
        path = root / "study" / name
        path.write_text(path.read_text().replace("/tmp/frozen3", str(root)))
    study = Study(root / "study")
    study("git", "init", "--quiet")
    study("git", "config", "user.name", "Test")
    study("git", "config", "user.email", "test@localhost")
    study.commit()
    return study


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_load_model_reproduces_scores(format3_directory, name):
    predictions = cookietheft.load_model(format3_directory / "models" / name).predict(format3_directory / "new-en")
    assert get_scores(predictions) == pytest.approx(EXPECTED["models"][name], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "model", "inputs"),
    [
        ("own", "study/data/models/en", "new-en"),
        ("named", "study/data/models/named", "named"),
        ("tasks", "study/data/models/speech", "other-clinic/speech"),
        ("recalibrated", "recalibrated", "other-clinic/speech"),
    ],
)
def test_load_model_reproduces_study_model_scores(format3_directory, name, model, inputs):
    predictions = cookietheft.load_model(format3_directory / model, format3_directory / "study/methods").predict(
        format3_directory / inputs
    )
    assert get_scores(predictions) == pytest.approx(EXPECTED[name], abs=1e-6, nan_ok=True)


def test_run_reproduces_metrics_without_embedding(format3_directory, tmp_path):
    study = restore_study(format3_directory, tmp_path)
    output = study("cookietheft", "run")
    assert output.count("Embedding 0 new texts") == output.count("Embedding ")
    for corpus, methods in EXPECTED["study"].items():
        for method, metrics in methods.items():
            actual = study.compute_transcript_metrics(corpus, method)
            assert {name: actual[name] for name in metrics} == pytest.approx(metrics, abs=0.005)


def test_migration_untracks_report_and_speaker_names(format3_directory, tmp_path):
    study = restore_study(format3_directory, tmp_path)
    output = study("cookietheft", "run", "stamp")
    assert "history still holds 1 version(s) of the report" in output and "the speakers' names in" in output
    study.commit()
    assert (study.root / "metrics/tables/en-cohort.csv").exists()
    assert {name.split("/")[1] for name in study("git", "ls-files", "metrics").split()} == {
        *("headline.json", "summary.json", "roc.csv", "confusion.csv", "shrinking.csv", "masking.csv")
    }
    study("git", "grep", "--quiet", "Maria", expect_success=False)
    study("cookietheft", "forget")
    assert not list(study.root.glob("data/export/*")) and not list(study.root.glob("metrics/tables/*"))


def test_migration_purges_clone_that_cached_withdrawn_speech(format3_directory, tmp_path):
    study = restore_study(format3_directory, tmp_path)
    speech = cookietheft.read_corpus(study.root.parent / "en")
    (cached := study.root / ".dvc/cache/files/md5/00/0").parent.mkdir(exist_ok=True)
    speech[["dialogue"]].to_parquet(cached)
    assert "has a new withdrawal" in study("cookietheft", "run", "stamp")
    assert not cached.exists()
