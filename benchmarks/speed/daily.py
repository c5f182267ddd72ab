"""The run time of the most frequently used commands, on the Cinderella corpus."""

import tempfile
from pathlib import Path

from benchmarks.common import public_datasets
from benchmarks.common.sizes import INIT_METHOD_OPTIONS, select_size
from benchmarks.common.timing import measure_seconds, print_measurement, run_command


def _time_command(*command: str | Path, cwd: Path, best_of: int = 1) -> float:
    return measure_seconds(lambda: run_command(*command, cwd=cwd), best_of)


def _time_daily_commands(directory: Path) -> dict[str, float]:
    """Create a study in `directory`, and return the time in seconds of each command, by its description."""
    corpus, study = public_datasets.get_dataset_directory("dnlt-bp") / "Cinderella", directory / "study"
    options = "--language", "pt", "--cases", "ADs", "--controls", "Controls", *INIT_METHOD_OPTIONS
    init_seconds = _time_command("cookietheft", "init", study, "--corpus", corpus, *options, cwd=directory)
    first_run_seconds = _time_command("cookietheft", "run", cwd=study)
    run_command("git", "add", "--all", cwd=study)
    run_command("git", "commit", "--message", "Results", cwd=study)
    up_to_date_seconds = _time_command("cookietheft", "run", cwd=study, best_of=select_size(3, 1))
    # Each run uses a different value, since DVC would otherwise restore the result from its cache.
    experiment_seconds = min(
        _time_command("dvc", "exp", "run", "-S", f"methods.tfidf.c={c}", cwd=study) for c in select_size([2, 3, 4], [2])
    )
    transcript_path = min((corpus / "MCIs").iterdir())
    predict_seconds = _time_command(
        "cookietheft", "predict", "data/models/Cinderella", transcript_path, cwd=study, best_of=select_size(3, 1)
    )
    return {
        "cookietheft init and the first run": init_seconds + first_run_seconds,
        "cookietheft run, with all stages up to date": up_to_date_seconds,
        "dvc exp run -S methods.tfidf.c=2": experiment_seconds,
        "cookietheft predict, 1 file": predict_seconds,
    }


def main() -> None:
    """Print the run time of each command."""
    with tempfile.TemporaryDirectory() as directory:
        for label, seconds in _time_daily_commands(Path(directory)).items():
            print_measurement(label, seconds, "s")
