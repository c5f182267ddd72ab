"""After a fault, the next run gives a clean run's metrics or a clear error."""

import os
import resource
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.runtime.hashing import hash_text
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.withdrawal import withdraw_participants
from tests.support.factories import make_chat, make_sentence, write_files
from tests.support.studies import BIN_DIRECTORY, REPOSITORY_ROOT, Study, parse_executed_stages

pytestmark = pytest.mark.xdist_group("faults")
WITHDRAWN_ID = "zqwithdrawnzq"


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_bert):
    root = tmp_path_factory.mktemp("faults")
    labels = {f"{person}_{visit}": person % 2 for person in range(14) for visit in (1, 2)} | {f"{WITHDRAWN_ID}_1": 0}
    files = {
        f"{'AD' if is_case else 'HC'}/{name}.cha": make_chat(make_sentence(name)) for name, is_case in labels.items()
    }
    write_files(root / "c", files | {f"AD/{WITHDRAWN_ID}_2.cha": make_chat(f"{make_sentence(0)} {WITHDRAWN_ID}")})
    options = "--corpus", root / "c", "--speaker-id", "(.+)_", "--methods", "transformer"
    study = Study.create(root / "study", tiny_bert, *options)
    study.edit_params(lambda params: params["methods"]["transformer"].update(width=8, epochs=1, min_steps=30))
    study.edit_params(lambda params: [params[section].clear() for section in ("shortcuts", "fit")])
    study("cookietheft", "run")
    study.commit()
    return study


def kill_stage_after_first_fold(study):
    """Kill DVC and its stage after the first fold, having checked that a concurrent run is rejected."""
    command = [BIN_DIRECTORY / "dvc", "repro", "--force", "--single-item", "evaluate_vectors@c-transformer"]
    with subprocess.Popen(command, cwd=study.root, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        while not list(study.root.glob("data/scratch/runs/*/fold-0.npz")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGSTOP)
        try:
            assert "busy" in study(
                "dvc", "repro", "--force", "evaluate_vectors@c-transformer", "-s", expect_success=False
            )
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_killed_stage_resumes_only_with_same_params(study):
    expected = study.summary
    kill_stage_after_first_fold(study)
    study.edit_params(lambda params: params["methods"]["transformer"].update(lr=0.01))
    assert "in 3 folds" in study("dvc", "repro", "evaluate_vectors")
    study("git", "checkout", "params.yaml")
    output = study("cookietheft", "run", "--no-run-cache")
    assert "evaluate_vectors@c-transformer" in parse_executed_stages(output) and "in 3 folds" not in output
    assert study.summary == expected


def test_run_recovers_from_full_disk_and_truncated_vectors(study):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    expected = study.summary
    assert "Fix that and run again" in study(
        "python", "-m", "stages.embed", "c", preexec_fn=limit_file_size, expect_success=False
    )
    assert not list(study.root.glob("data/vectors/.draft*"))
    for path in (study.root / "data/vectors/c/vectors.npy", next(study.root.glob("data/scratch/vectors/*/*.npy"))):
        path.chmod(0o600)
        os.truncate(path, 500)
    study("cookietheft", "run")
    assert (study.root / "data/vectors/c/vectors.npy").stat().st_size > 50_000
    assert study.summary == expected


def test_moved_study_is_up_to_date(study):
    expected, study.root = study.summary, shutil.move(study.root, study.root.with_name("moved"))
    assert parse_executed_stages(study("cookietheft", "run")) == set()
    assert study.summary == expected


def test_forget_removes_participant_from_every_output_and_cache(study):
    def find_files_with_markers():
        files = [path for path in study.root.rglob("*") if path.is_file() and path.name != "exclude.txt"]
        contents = {path: path.read_bytes() for path in files}
        parquet_files = [path for path, data in contents.items() if data[:4] == b"PAR1"]
        contents |= {path: pd.read_parquet(path).to_csv().encode() for path in parquet_files}
        return [
            path
            for path, data in contents.items()
            if any(marker.encode() in data or marker in path.name for marker in markers)
        ]

    study.edit_params(lambda params: params.update(fit={"c": {"method": "transformer"}}))
    rows = pd.read_parquet(study.root / "data/transcripts/c.parquet").query("speaker == @WITHDRAWN_ID")
    markers = [WITHDRAWN_ID, *map(hash_text, [*rows["dialogue"], *rows["participant"]])]
    directories = {path.relative_to(study.root).parts[1] for path in find_files_with_markers()}
    assert directories >= {"transcripts", "vectors", "scratch", "cache"}

    assert "no transcript matches 'nobody'" in study("cookietheft", "forget", "nobody", expect_success=False)
    assert f"AD/{WITHDRAWN_ID}_2.cha" in study("cookietheft", "forget", f"{WITHDRAWN_ID}_1.cha")
    for name in rows["id"]:
        (study.root.parent / "c" / name).unlink()
    study("cookietheft", "run")
    assert not find_files_with_markers()
    assert len(pd.read_parquet(study.root / "data/transcripts/c.parquet")) == 28


def test_withdraw_participants_rejects_corpus_inside_output_directory(tmp_path):
    params_file = ParamsFile(tmp_path, ParamsFile.read(REPOSITORY_ROOT).params)
    params_file.params["corpora"]["synthetic_en"]["path"] = "data/transcripts/mine"
    write_files(tmp_path, {"data/transcripts/mine/a.txt": "the only copy"})
    params_file.save()
    with pytest.raises(UserError, match="move it to data/raw"):
        withdraw_participants(tmp_path, [], None)
    assert (tmp_path / "data/transcripts/mine/a.txt").exists()
