"""The slowdown of each stage when another program keeps a core busy, and two experiments at once."""

import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import inputs
from benchmarks.common.timing import list_stage_commands, measure_seconds, print_measurement, run_command
from cookietheft import paths
from cookietheft.corpora.synthetic import write_synthetic_subtitles
from cookietheft.study.params_file import ParamsFile


def _create_study(root: Path) -> Path:
    """Return a study of 40 transcripts, with every kind of training. It has two encoder layers and two folds."""
    corpus, source = inputs.write_chat_corpus(root / "ward", 40, "zh"), inputs.write_chat_corpus(root / "pitt", 40)
    write_synthetic_subtitles(root / "subtitles", 10, 30)
    options = "--source", source, "--parallel", root / "subtitles", "--chunk-lines", "5", "--layer", "2"
    methods = "ensemble,contrastive,tfidf,gpnet,bilingual"
    run_command("cookietheft", "init", "study", "--corpus", corpus, *options, "--methods", methods, cwd=root)
    params_file = ParamsFile.read(root / "study")
    params_file.params["cv"].update(folds=2, repeats=1)
    params_file.params["methods"]["gpnet"].update(epochs=8, min_steps=0)
    params_file.params["methods"]["bilingual"].update(max_steps=16)
    params_file.save()
    return root / "study"


def _time_stage(command: list[str | Path], study: Path, is_busy: bool) -> float:
    for directory in (paths.VECTOR_CACHE, paths.SHARD_CACHE, *[paths.MODELS] * ("stages.fit" in command)):
        shutil.rmtree(study / directory, ignore_errors=True)
    with subprocess.Popen([sys.executable, "-c", f"while {is_busy}: pass"]) as other_program:
        try:
            return measure_seconds(partial(run_command, *command, cwd=study))
        finally:
            other_program.kill()


def main() -> None:
    """Print each stage's time with a busy core relative to its time without, from consecutive runs."""
    with tempfile.TemporaryDirectory() as directory:
        study = _create_study(Path(directory))
        commands = list_stage_commands(study)
        run_command(*commands["stamp"], cwd=study)  # its first run hashes every file, and later ones do not
        for name, command in commands.items():
            busy_seconds, idle_seconds = (_time_stage(command, study, is_busy) for is_busy in (True, False))
            print_measurement(f"{name} ({idle_seconds:.1f} s)", busy_seconds / idle_seconds, "x", at_most=2.3)
        run_command("dvc", "commit", "--force", cwd=study)
        run_command("git", "add", "--all", cwd=study)
        run_command("git", "commit", "--message", "Results", cwd=study)

        def run_experiment(seed: int) -> None:
            change, target = f"methods.gpnet.seed={seed}", "evaluate_vectors@ward-gpnet"
            run_command("dvc", "exp", "run", "--temp", "-S", change, target, cwd=study)

        one_seconds = measure_seconds(partial(run_experiment, 1))
        with ThreadPoolExecutor(2) as executor:
            two_seconds = measure_seconds(lambda: list(executor.map(run_experiment, (2, 3))))
        print_measurement("two experiments at once, relative to one", two_seconds / one_seconds, "x", at_most=2.3)
