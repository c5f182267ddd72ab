"""Studies of format 1 migrate with their settings and results intact."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.settings import load_yaml
from cookietheft.study.migration import migrate_study
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.params_validation import validate_params
from tests.support.factories import TESTS_DIRECTORY
from tests.support.studies import Study

EXPECTED = json.loads((TESTS_DIRECTORY / "format1" / "scores.json").read_text())["study"]["en"]


def restore_study(format1_directory, name, directory):
    """Return a copy of the frozen study `name`, in a new git repository."""
    root = shutil.copytree(format1_directory / name, directory / name)
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("/tmp/frozen", str(format1_directory)))
    study = Study(root)
    study("git", "init", "--quiet")
    return study


def test_run_migrates_study_and_reproduces_metrics(format1_directory, tmp_path):
    study = restore_study(format1_directory, "study", tmp_path)
    shutil.rmtree(study.root / "data/scratch")
    output = study("cookietheft", "run")
    assert "Embedding 0 new texts" in output
    for method in ("tfidf", "ensemble", "interviewer"):
        actual = study.compute_transcript_metrics("en", method)
        for metric in ("balanced_accuracy", "auc", "brier"):
            assert actual[metric] == pytest.approx(EXPECTED[method][metric], abs=1e-3)
    expected_loss = EXPECTED["contrastive"]["loss_after"]
    assert study.summary["en"]["contrastive"]["loss_after"] == pytest.approx(expected_loss, abs=1e-3)
    file_stems = set(pd.read_parquet(study.root / "data/transcripts/en.parquet")["id"].str[-9:-4])
    assert "003-0" in file_stems and not {"003-1", "006-0", "006-1"} & file_stems
    assert not [name for name in ("environment.yaml", "stages/none", "stages/runs.py") if (study.root / name).exists()]
    assert "/tmp/old" not in (study.root / "dvc.lock").read_text()


def test_migration_preserves_sections_and_settings(format1_directory, tmp_path):
    study = restore_study(format1_directory, "borrowing", tmp_path)
    old_params = load_yaml(study.root / "params.yaml")
    migrate_study(study.root)
    params_file = ParamsFile.read(study.root)
    validate_params(params_file.params, study.root)
    runs = {name: run for group in old_params["runs"].values() for name, run in group.items()}
    assert params_file.get_runs().keys() == runs.keys()
    for name, run in runs.items():
        actual = params_file.get_runs()[name].model_dump(mode="json", exclude_none=True)
        assert actual == {key: value for key, value in run.items() if key != "model" and value != "stages/none"}
        old_settings = {key: value for key, value in old_params["methods"][run["method"]].items() if key != "model"}
        assert params_file.build_method(run["method"]).model_dump().items() >= old_settings.items()
    assert all(params_file.params[section] == old_params[section] for section in ("cv", "fit", "external", "figures"))
    assert "bert_rcnn" not in params_file.params["methods"]
    assert sum("@zh-" in stage for stage in study("dvc", "stage", "list", "--name-only").split()) == len(runs) + 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("data/exclude.txt", None, "get data/exclude.txt from a co-author"), ("stages/runs.py", "# mine", "you edited")],
)
def test_migration_that_would_lose_data_changes_nothing(format1_directory, tmp_path, name, content, message):
    root = restore_study(format1_directory, "study", tmp_path).root
    (root / name).write_text(content) if content else (root / name).unlink()
    expected_contents = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=message):
        migrate_study(root)
    assert expected_contents == {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_run_rejects_later_format_before_parsing_params(tmp_path):
    for name, text in {"study.yaml": "format: 99", "dvc.yaml": "", "params.yaml": "{{{"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "stages").mkdir()
    assert "upgrade cookietheft" in Study(tmp_path)("cookietheft", "run", expect_success=False)


def test_export_rejects_unmigrated_study(format1_directory, tmp_path):
    assert "run `cookietheft run` first" in restore_study(format1_directory, "study", tmp_path)(
        "cookietheft", "export", expect_success=False
    )


def test_migration_can_be_repeated_after_interrupted_copy(format1_directory, tmp_path, monkeypatch):
    def interrupt_copy(source, target):
        Path(target).write_bytes(Path(source).read_bytes()[:20])
        if Path(source).name == "parse.py":
            raise KeyboardInterrupt
        Path(target).write_bytes(Path(source).read_bytes())

    root = restore_study(format1_directory, "study", tmp_path).root
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", interrupt_copy)
        migrate_study(root)
    migrate_study(root)
    assert not (root / "environment.yaml").exists()


def test_migration_stops_after_corpus_changes(format1_directory, tmp_path):
    root = restore_study(format1_directory, "study", tmp_path).root
    corpus = shutil.copytree(format1_directory / "en", tmp_path / "en")
    for path, old_path in ((root / "params.yaml", format1_directory / "en"), (root / "dvc.lock", "/tmp/frozen/en")):
        path.write_text(path.read_text().replace(f"{old_path}\n", f"{corpus}\n"))
    (corpus / "Control/cookie/006-0.cha").rename(renamed_path := corpus / "Control/cookie/066-0.cha")
    with pytest.raises(UserError, match="may now name someone else"):
        migrate_study(root)
    renamed_path.rename(corpus / "Control/cookie/006-0.cha")
    migrate_study(root)
