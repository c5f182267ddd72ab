"""Smoke tests that run the benchmarks in tiny mode, since the documentation quotes their results."""

import shutil

import pytest

from tests.support.studies import REPOSITORY_ROOT, get_fork_server_environment, run_command

_SLOW_BENCHMARKS = ("contention", "daily", "subtitles", "tenfold", "translation")
"""These start dozens of processes or download large models, which takes minutes even in tiny mode."""


@pytest.mark.parametrize("package", ["speed", "accuracy"])
def test_benchmarks_print_results_in_tiny_mode(package, public_data):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    names = sorted(path.stem for path in (REPOSITORY_ROOT / "benchmarks" / package).glob("[!_]*.py"))
    names = [name for name in names if name not in _SLOW_BENCHMARKS]
    environment = get_fork_server_environment() | {"COOKIETHEFT_BENCH_TINY": "1"}
    output = run_command("python", "-m", "benchmarks", *names, cwd=REPOSITORY_ROOT, env=environment, timeout=500)
    sections = output.split("\n## ")[1:]
    assert [section.split()[0] for section in sections] == names
    assert all(any(map(str.isdigit, section)) for section in sections)
