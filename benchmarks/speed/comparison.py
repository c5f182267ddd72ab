"""`cookietheft compare` on 20 experiments with a synthetic corpus of Pitt's size, against `dvc exp show`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import inputs
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import CLI_EXECUTABLE, measure_seconds, print_measurement, run_command


def main() -> None:
    """Print the time of both commands, and their ratio."""
    with tempfile.TemporaryDirectory() as name:
        directory, study = Path(name), Path(name, "study")
        corpus = inputs.write_chat_corpus(directory / "Pitt", inputs.PITT_SIZE)
        run_command(CLI_EXECUTABLE, "init", study, "--corpus", corpus, "--methods", "tfidf", cwd=directory)
        stage = "evaluate_text@Pitt-tfidf"
        run_command(CLI_EXECUTABLE, "run", stage, cwd=study)
        run_command("git", "add", "--all", cwd=study)
        run_command("git", "commit", "--message", "Baseline", cwd=study)
        for c in np.logspace(-2, 2, select_size(20, 1)).round(3):
            run_command("dvc", "exp", "run", "-S", f"methods.tfidf.c={c}", stage, cwd=study)
        seconds = measure_seconds(partial(run_command, CLI_EXECUTABLE, "compare", cwd=study))
        reference_seconds = measure_seconds(partial(run_command, "dvc", "exp", "show", cwd=study))
    print_measurement("compare, 20 experiments", seconds, "s")
    print_measurement("compare, relative to dvc exp show", seconds / reference_seconds, "x")
