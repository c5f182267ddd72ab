"""Helpers that create and run a study through the real command-line programs."""

import atexit
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.context import StudyContext
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.results import read_results
from tests.support import fork_server

REPOSITORY_ROOT = Path(__file__).parents[2]
BIN_DIRECTORY = Path(sys.executable).parent


@cache
def get_fork_server_environment():
    """Start the fork server, and return the environment variables that select it. Forking is safe only on Linux."""
    if sys.platform != "linux":
        return dict(os.environ)
    address = Path(tempfile.mkdtemp(), "socket")
    server = subprocess.Popen([sys.executable, fork_server.__file__, "--serve", address], stdout=subprocess.PIPE)
    atexit.register(server.kill)
    server.stdout.readline()
    return os.environ | {"SHELL": fork_server.__file__, "COOKIETHEFT_TEST_SERVER": str(address)}


def run_command(program, *arguments, cwd=None, expect_success=True, activate_venv=True, **options):
    """Run `program`, assert that it prints no traceback, and return its combined stdout and stderr.

    `activate_venv` puts the virtual environment on the PATH. `options` are passed to `subprocess.run`.
    """
    command = [BIN_DIRECTORY / program if (BIN_DIRECTORY / program).exists() else program, *map(str, arguments)]
    use_fork_server = activate_venv and not any(options.values())
    env = get_fork_server_environment() if use_fork_server else options.get("env") or os.environ
    if env.get("SHELL") == fork_server.__file__ and program in fork_server.PROGRAM_MODULES:
        command = [sys.executable, "-S", fork_server.__file__, program, *command[1:]]
    options["env"] = {**env, "PATH": f"{BIN_DIRECTORY}{os.pathsep}{env['PATH']}"} if activate_venv else env
    options.setdefault("timeout", 200)
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert (result.returncode == 0) == expect_success, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    return result.stdout


def parse_executed_stages(output):
    """Return the names of the stages that DVC ran according to `output`, except `stamp`."""
    return set(re.findall(r"Running stage '(.+?)'", output)) - {"stamp"}


@dataclass
class Study:
    """A study directory. Calling an instance runs a command in that directory."""

    root: Path
    env: dict | None = None

    @classmethod
    def create(cls, root, encoder, *options):
        """Run `cookietheft init` with `options`, apply the test parameters, and return the study."""
        run_command("cookietheft", "init", root, *options)
        study = cls(root)
        study.apply_test_params(encoder)
        return study

    def __call__(self, program, *arguments, **options):
        return run_command(program, *arguments, cwd=self.root, **{"env": self.env} | options)

    def edit_params(self, change):
        """Call `change` on the contents of params.yaml to modify them in place, and save the file."""
        params_file = ParamsFile.read(self.root)
        change(params_file.params)
        params_file.save()

    def apply_test_params(self, encoder):
        """Reduce the folds, repeats and bootstrap draws, and use `encoder` for all features."""

        def update_params(params):
            params["cv"].update(folds=3, repeats=2)
            for features in params.get("features", {}).values():
                features["encoder"] = str(encoder)
            params["report"]["draws"] = 200

        self.edit_params(update_params)

    def commit(self):
        """Commit all changes to the Git repository of the study."""
        self("git", "add", "--all")
        self("git", "commit", "--quiet", "--allow-empty", "--message", "Results")

    @property
    def summary(self):
        """The contents of metrics/summary.json."""
        return json.loads((self.root / "metrics" / "summary.json").read_text())

    def compute_transcript_metrics(self, corpus, method):
        """Return the metrics of the held-out scores with equal weight for each transcript, as formats 1 to 3 did."""
        store = ArtifactStore(StudyContext(self.root, self.root))
        with chdir(self.root):
            evaluation = next(result for result in read_results(store) if result.corpus == corpus)
        return summarize_scores(replace(evaluation.find_result(method).scores, person_ids=None))

    def read_git_objects(self):
        """Return the concatenated bytes of every object in the Git repository of the study."""
        command = ["git", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.run(command, cwd=self.root, capture_output=True, check=True).stdout


def run_page_commands(page, directory, encoder, skipped_prefixes=(), extra_options=None):
    """Run each line of `page` that starts with `$`, and return a mapping from each command to its output.

    `extra_options` maps a subcommand, such as `init`, to the options to append to it.
    """
    outputs = {}
    for line in re.findall(r"^\$ (.*)", (REPOSITORY_ROOT / "docs" / page).read_text(), re.M):
        if line.startswith(skipped_prefixes):
            continue
        program, *arguments = shlex.split(line)
        if program == "cd":
            directory /= arguments[0]
            continue
        outputs[line] = run_command(program, *arguments, *(extra_options or {}).get(arguments[0], ()), cwd=directory)
        if arguments[0] == "init":
            Study(directory / arguments[1]).apply_test_params(encoder)
    return outputs
