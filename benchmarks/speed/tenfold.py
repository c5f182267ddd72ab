"""The time and memory of each stage and command, at Pitt's size and at ten times that size.

The encoder runs only its embedding layer: the vectors have their real width, and the omitted layers would cost the
same for every token. One repeat of the ten folds is run. Each stage runs in a separate process, as it does under DVC.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from dvc.repo import Repo

from benchmarks.common import inputs
from benchmarks.common.sizes import INIT_METHOD_OPTIONS, TINY, select_encoder
from benchmarks.common.timing import (
    CLI_EXECUTABLE,
    ResourceUsage,
    list_stage_commands,
    measure_resource_usage,
    print_measurement,
)
from cookietheft.corpora.synthetic import write_synthetic_subtitles
from cookietheft.study.params_file import ParamsFile

_CLASSIFIER_PROGRAM = """
import sys, cookietheft
corpus = cookietheft.read_corpus(sys.argv[1])
model = cookietheft.Classifier("ensemble", encoder={"encoder": sys.argv[2], "layer": 0})
model.fit(corpus, corpus["label"]).predict_proba(corpus[:100])
"""
_MAX_MEMORY_MB = 1500


class Step(NamedTuple):
    """A command to measure, with its display name and working directory."""

    name: str
    command: list[str | Path]
    cwd: Path


def _iter_steps(root: Path, transcript_count: int, repeats: int) -> Iterator[Step]:
    """Yield the steps of a study. The caller must run each step before requesting the next."""
    study, corpus = root / "study", inputs.write_chat_corpus(root / "pitt", transcript_count, seed=1)
    source = inputs.write_chat_corpus(root / "ward", inputs.MANDARIN_SIZE, "zh", seed=1)
    write_synthetic_subtitles(root / "subtitles", 10, 300)
    yield Step("cookietheft check", [CLI_EXECUTABLE, "check", "--corpus", corpus], root)
    transfer_options: list[str | Path] = ["--source", source, "--parallel", root / "subtitles"]
    yield Step(
        "cookietheft init",
        [CLI_EXECUTABLE, "init", study, "--corpus", corpus, *(INIT_METHOD_OPTIONS or transfer_options)],
        root,
    )
    params_file = ParamsFile.read(study)
    params_file.params["cv"]["repeats"] = repeats
    for features in params_file.get_section("features").values():
        features["layer"] = 0
    params_file.save()
    for stage, command in list_stage_commands(study).items():
        yield Step(stage, command, study)
    with chdir(study), Repo() as repo:
        repo.commit(force=True)  # `export` requires up-to-date results
    model = study / "data/models/pitt"
    new_corpus = inputs.write_chat_corpus(root / "new", 100, seed=99, first_speaker_id=transcript_count)
    external_corpus = inputs.write_chat_corpus(
        root / "other", transcript_count, seed=98, first_speaker_id=transcript_count
    )
    yield Step("cookietheft export", [CLI_EXECUTABLE, "export"], study)
    yield Step("cookietheft validate", [CLI_EXECUTABLE, "validate", model, "--corpus", external_corpus], root)
    yield Step("cookietheft predict, 100 files", [CLI_EXECUTABLE, "predict", model, new_corpus], root)
    yield Step("cookietheft.Classifier", [sys.executable, "-c", _CLASSIFIER_PROGRAM, corpus, select_encoder()], root)


def _measure_steps(transcript_count: int, repeats: int) -> dict[str, ResourceUsage]:
    usage_by_step = {}
    with tempfile.TemporaryDirectory() as directory:
        for step in _iter_steps(Path(directory), transcript_count, repeats):
            usage_by_step[step.name] = usage = measure_resource_usage(step.command, step.cwd)
            print_measurement(
                f"{transcript_count:,}: {step.name} (CPU {usage.cpu_seconds:.1f} s, {usage.anonymous_mb:,.0f} MB)",
                usage.seconds,
                "s",
            )
    return usage_by_step


def main(transcript_count: int = inputs.PITT_SIZE, repeats: int = 1) -> None:
    """Print each step's resource usage at `transcript_count` transcripts and at ten times as many."""
    small_usage = _measure_steps(transcript_count, repeats)
    large_usage = small_usage if TINY else _measure_steps(10 * transcript_count, repeats)
    for name, usage in large_usage.items():
        print_measurement(f"{name}: growth in time", usage.seconds / small_usage[name].seconds, "x", at_most=10)
        print_measurement(
            f"{name}: peak memory, excluding {usage.mapped_mb:,.0f} MB mapped",
            usage.anonymous_mb,
            "MB",
            at_most=_MAX_MEMORY_MB,
        )
