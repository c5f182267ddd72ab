"""`cookietheft run --workers` and `--scheduler`, with a real scheduler and real worker processes."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from cookietheft.runtime import workers
from cookietheft.runtime.file_tracking import TrackedFiles
from tests.support.factories import make_sentence, write_files
from tests.support.studies import BIN_DIRECTORY, Study, parse_executed_stages, run_command

pytestmark = pytest.mark.xdist_group("workers")
METHOD_SOURCE = """
import os, signal
from cookietheft.methods.baselines import Tfidf

class Crashing(Tfidf):
    '''TF-IDF, except that the first worker to fit it is killed.'''

    def fit_folds(self, data, train_indices):
        if "COOKIETHEFT_TASK_INDICES" in os.environ:
            open(os.path.join(os.environ["DVC_ROOT"], "weights.txt")).close()
            try:
                os.mkdir(os.path.join(os.environ["DVC_ROOT"], "data", "killed"))
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
            if "HANG_MARKER" in os.environ and os.environ["COOKIETHEFT_TASK_INDICES"] == "[1]":
                os.mkdir(os.environ["HANG_MARKER"])
                signal.pause()
        return super().fit_folds(data, train_indices)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study that has run in one process, with its outputs in `expected`."""
    root = tmp_path_factory.mktemp("workers")
    write_files(root, {f"c/{('HC', 'AD')[n % 2]}/{n}.txt": make_sentence(n) for n in range(20)})
    run_command("cookietheft", "init", root / "study", "--corpus", root / "c", "--methods", "tfidf")
    study = Study(root / "study")
    write_files(study.root, {"methods/crashing.py": METHOD_SOURCE, "weights.txt": ""})
    study.edit_params(lambda params: params["cv"].update(folds=3, repeats=1))
    study("cookietheft", "add", "--methods", "crashing", "--permutations", 19)
    study("cookietheft", "run", "evaluate_text", "permutations")
    study.expected = read_results(study)
    return study


def read_results(study):
    scores = pd.read_parquet(study.root / "data/scores/c-crashing/scores.parquet")["score"].tolist()
    return np.round(scores, 6).tolist(), (study.root / "data/scores/permutations.c.json").read_text()


def test_local_workers_retry_killed_task_and_match_one_process(study):
    assert not parse_executed_stages(study("cookietheft", "run", "--workers", 2, "evaluate_text", "permutations"))
    study("cookietheft", "run", "--workers", 2, "--force", "--single-item", "evaluate_text@c-crashing", "permutations")
    assert (study.root / "data/killed").exists()
    assert TrackedFiles(study.root).read()["crashing"]["read"] == ["weights.txt"]
    assert read_results(study) == study.expected


def test_scheduler_runs_tasks_and_matches_one_process(study):
    shutil.rmtree(study.root / "data/scores/c-crashing")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster:
        arguments = "--scheduler", cluster.scheduler_address, "--force", "--single-item", "evaluate_text@c-crashing"
        study("cookietheft", "run", *arguments)
        assert cluster.scheduler.n_tasks == 3
    assert read_results(study) == study.expected


def test_killed_run_resumes_with_only_unfinished_fold(study, tmp_path):
    (study.root / "data/killed").mkdir(exist_ok=True)
    arguments = "--force", "--single-item", "evaluate_text@c-crashing"
    command, marker = [BIN_DIRECTORY / "cookietheft", "run", "--workers", "2", *arguments], tmp_path / "hanging"
    environment = os.environ | {"HANG_MARKER": str(marker)}
    with subprocess.Popen(command, cwd=study.root, env=environment, start_new_session=True) as process:
        try:
            while not (marker.exists() and len(list(study.root.glob("data/scratch/**/fold-*"))) == 2):
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    with LocalCluster(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as cluster:
        study("cookietheft", "run", "--scheduler", cluster.scheduler_address, *arguments)
        assert cluster.scheduler.n_tasks == 0  # the one remaining fold runs in the stage's own process
    assert read_results(study) == study.expected


def test_local_cluster_listens_only_on_loopback(monkeypatch):
    def list_listening_addresses():
        return {connection.laddr for connection in psutil.Process().net_connections() if connection.status == "LISTEN"}

    monkeypatch.setenv(workers.WORKERS_VARIABLE, "2")
    existing_addresses = list_listening_addresses()
    with workers._open_client() as (client, _, _):
        assert client.scheduler.address.startswith("inproc://")
        assert {address.ip for address in list_listening_addresses() - existing_addresses} <= {"127.0.0.1"}
