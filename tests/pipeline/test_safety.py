"""A study exports no stale results and exposes no patient data to git, and `forget` purges every DVC cache."""

import os
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest

from cookietheft.runtime import privacy
from cookietheft.study import stage_runner
from cookietheft.study.context import StudyContext
from cookietheft.study.stage_runner import run_stage
from tests.support.factories import make_sentence, write_files
from tests.support.pipeline_data import find_parquet_files
from tests.support.studies import BIN_DIRECTORY, Study, run_command

pytestmark = pytest.mark.xdist_group("safety")
SLOW_METHOD = """
import os, pathlib, time
from cookietheft.methods.baselines import Tfidf

class Slow(Tfidf):
    def check(self, data):
        pathlib.Path(os.environ["STARTED"]).touch()
        time.sleep(60)
"""


def write_corpus_table(directory, make_text=make_sentence, labels=("HC", "=AD")):
    rows = [(f"p{index}", labels[index % 2], 60 + index, make_text(index)) for index in range(16)]
    pd.DataFrame(rows, columns=["id", "label", "age", "text"]).to_csv(directory / "c.csv", index=False)
    return directory / "c.csv"


def create_tfidf_study(directory, name="study"):
    run_command(
        "cookietheft", "init", directory / name, "--corpus", directory / "c.csv", "--cases", "=AD", "--methods", "tfidf"
    )
    study = Study(directory / name)
    study.apply_test_params(None)
    return study


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    study = create_tfidf_study(write_corpus_table(tmp_path_factory.mktemp("safety")).parent)
    study("cookietheft", "run")
    study.commit()
    return study


@pytest.fixture
def study(finished_study, tmp_path):
    write_corpus_table(finished_study.root.parent)
    return Study(shutil.copytree(finished_study.root, tmp_path / "study"))


def test_export_matches_input_table(study, finished_study):
    study("cookietheft", "export")
    exported = pd.read_csv(study.root / "data/export/c.csv")
    input_table = pd.read_csv(finished_study.root.parent / "c.csv")
    assert exported["file"].tolist() == input_table["id"].tolist()
    assert exported["age"].tolist() == input_table["age"].tolist()
    assert exported["outcome"].tolist() == (input_table["label"] == "=AD").tolist()


@pytest.mark.parametrize("change", ["label", "exclusion", "parameter", "damage"])
def test_export_rejects_stale_results(study, finished_study, change):
    if change == "label":
        write_corpus_table(finished_study.root.parent, labels=("=AD", "HC"))
    elif change == "exclusion":
        (study.root / "data/exclude.txt").write_text("p3\n")
    elif change == "parameter":
        study.edit_params(lambda params: params["methods"]["tfidf"].update(c=9))
    else:
        (scores := study.root / "data/scores/c-tfidf/scores.parquet").unlink()
        scores.write_text("truncated")
        assert "scores.parquet is damaged" in study("python", "-m", "stages.report", expect_success=False)
    assert "run `cookietheft run` first" in study("cookietheft", "export", expect_success=False)
    assert not (study.root / "data/export").exists()


@pytest.mark.parametrize("command", ["cookietheft run", "cookietheft export", "cookietheft forget p3", "dvc repro"])
def test_commands_reject_study_whose_data_is_not_git_ignored(study, command):
    (study.root / ".gitignore").write_text("*.pyc\n")
    assert "add the line /data/* to" in study(*command.split(), expect_success=False)


def test_git_ignore_check_covers_exceptions_and_new_directories(study):
    page_options = "--explain", "--page", "methods/new/directory/page.html"
    assert "git does not ignore" in study(
        "cookietheft", "predict", "data/models/c", "any.txt", *page_options, expect_success=False
    )
    with (study.root / ".gitignore").open("a") as gitignore:
        gitignore.write("!/data/exclude.txt\n")
    assert "git would commit data/exclude.txt" in study("cookietheft", "run", expect_success=False)


@pytest.mark.parametrize(("name", "text"), [("data/locations.json", ""), (".dvc/config.local", "[core\n=")])
def test_run_names_damaged_settings_file(study, name, text):
    (study.root / name).write_text(text)
    assert f"{name} is damaged" in study("cookietheft", "run", expect_success=False)


def test_forget_purges_only_this_study_from_shared_cache(study, tmp_path):
    (tmp_path / "other").mkdir()
    write_corpus_table(tmp_path / "other", make_text=lambda index: make_sentence(index + 100))
    other_study = create_tfidf_study(tmp_path / "other")
    shutil.rmtree(study.root / ".dvc/cache")
    for current_study in (study, other_study):
        current_study("dvc", "cache", "dir", "--local", cache := tmp_path / "cache")
        current_study("cookietheft", "run", "--force", "split")
    (study.root / "data/exclude.txt").write_text("p9\n")
    study("git", "checkout", "dvc.lock")
    study("cookietheft", "run", "split")
    (study.root / "data/exclude.txt").write_text("p11\n")
    study("cookietheft", "run", "split")
    assert cache.stat().st_mode & 0o077 == 0 and len(find_parquet_files(cache, make_sentence(3))) == 6
    study("dvc", "cache", "dir", "--local", "--unset")
    study("cookietheft", "forget", "p3")
    assert not find_parquet_files(cache, make_sentence(3)) and len(find_parquet_files(cache, make_sentence(103))) == 2


def test_forget_follows_symlink_and_lists_remaining_files(study, tmp_path):
    shutil.move(study.root / "data/models", link_target := tmp_path / "elsewhere")
    (study.root / "data/models").symlink_to(link_target)
    write_files(link_target, {"thesis.txt": "the only copy"})
    assert "thesis.txt: this study has no record" in study("cookietheft", "forget", "p3", expect_success=False)
    assert [path.name for path in link_target.iterdir()] == ["thesis.txt"]
    assert "is a symbolic link" in study("cookietheft", "run", expect_success=False)


@pytest.mark.parametrize("command", ["repro", "exp run --temp"])
def test_forget_is_rejected_while_stage_runs(study, tmp_path, command):
    write_files(study.root, {"methods/slow.py": SLOW_METHOD})
    study("cookietheft", "add", "--methods", "slow")
    study.commit()
    env = os.environ | {
        "STARTED": str(started_marker := tmp_path / "started"),
        "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
    }
    discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    dvc_command = [BIN_DIRECTORY / "dvc", *command.split(), "evaluate_text@c-slow"]
    with subprocess.Popen(dvc_command, cwd=study.root, env=env, start_new_session=True, **discard_output) as process:
        try:
            while not started_marker.exists():
                assert process.poll() is None
                time.sleep(0.05)
            assert "DVC is running this study" in study("cookietheft", "forget", "p3", expect_success=False)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert "p3" not in (study.root / "data/exclude.txt").read_text()
    study("cookietheft", "forget", "p3")


def test_run_stage_sets_access_control_list_on_windows(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(privacy, "_ON_WINDOWS", True)
    monkeypatch.setattr(stage_runner, "validate_data_git_ignored", lambda _: None)
    monkeypatch.setattr(os, "umask", lambda _: 0)
    monkeypatch.setattr(
        subprocess, "run", lambda command, **_: commands.append(command) or subprocess.CompletedProcess([], 0)
    )
    (tmp_path / "data").mkdir()
    with pytest.raises(SystemExit):  # the directory has no params.yaml
        run_stage(StudyContext(tmp_path, tmp_path), lambda *_: None)
    assert commands[0][:2] == ["icacls", str(tmp_path / "data")]


def test_tables_escape_class_names_that_look_like_formulas(tmp_path):
    class_names = ["=A1", "@b", "c"]
    rows = [(class_names[index % 3], make_sentence(index)) for index in range(18)]
    pd.DataFrame(rows, columns=["label", "text"]).to_csv(tmp_path / "c.csv", index=False)
    study = Study.create(
        tmp_path / "s", None, "--corpus", tmp_path / "c.csv", "--classes", ",".join(class_names), "--methods", "tfidf"
    )
    study("cookietheft", "run", "report")
    tables = [pd.read_csv(path, header=None, dtype=str) for path in (study.root / "metrics").rglob("*.csv")]
    cells = {cell for table in tables for cell in table.stack().dropna()}
    assert "'=A1" in cells and not [cell for cell in cells if cell.startswith(("=", "@"))]
