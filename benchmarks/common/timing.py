"""Measurement of time and memory, and the printing of measurements."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from cookietheft.runtime import hardware

CLI_EXECUTABLE = Path(sys.executable).with_name("cookietheft")


def describe_machine() -> str:
    """Return one line with the device, the core count, native bfloat16 support and the torch version."""
    device = torch.cuda.get_device_name() if hardware.get_device().type == "cuda" else f"{platform.machine()} CPU"
    return (
        f"{device}, {os.cpu_count()} cores, native bfloat16: {hardware.has_native_bfloat16()}, "
        f"torch {torch.__version__}"
    )


def measure_seconds(function: Callable[[], object], best_of: int = 1) -> float:
    """Return the shortest wall-clock time of `best_of` calls to `function`, in seconds."""
    durations = []
    for _ in range(best_of):
        start = time.perf_counter()
        function()
        if hardware.get_device().type == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return min(durations)


def run_command(*command: str | Path, cwd: Path) -> None:
    """Run `command` with this environment's executables first on PATH, as if the environment were activated."""
    environment = os.environ | {"PATH": f"{CLI_EXECUTABLE.parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr[-3000:])


def list_stage_commands(study: Path) -> dict[str, list[str | Path]]:
    """Return the command of each of the study's stages, by name, in an order in which they can run."""
    from dvc.repo import Repo  # imported lazily, since the GPU benchmarks run without DVC
    from networkx import dfs_postorder_nodes

    with Repo(str(study)) as repo:
        stages = dfs_postorder_nodes(repo.index.graph)
        return {stage.name: [sys.executable, *shlex.split(stage.cmd)[1:]] for stage in stages}


def measure_command(command: Sequence[str | Path], cwd: Path | None = None) -> tuple[float, float]:
    """Return the wall-clock time of `command` in seconds, and the peak memory of its largest process in MB."""
    # A small wrapper process runs the command, because a child's peak memory starts at its parent's size.
    wrapper_program = (
        "import resource, subprocess, sys; result = subprocess.run(sys.argv[1:], stdout=sys.stderr);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(result.returncode)"
    )
    start = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", wrapper_program, *command], cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr[-3000:])
    return time.perf_counter() - start, int(result.stdout) / (1 << (20 if sys.platform == "darwin" else 10))


class ResourceUsage(NamedTuple):
    """The wall-clock time, CPU time and peak memory of one command."""

    seconds: float
    cpu_seconds: float
    anonymous_mb: float
    """The peak memory that is not backed by a file. On systems other than Linux, it includes mapped files."""
    mapped_mb: float
    """The peak memory of mapped files, which the operating system can reclaim."""


def measure_resource_usage(command: Sequence[str | Path], cwd: Path) -> ResourceUsage:
    """Return the resource usage of a single-process `command`, sampling its memory every 10 ms."""
    anonymous_bytes = mapped_bytes = 0
    start, times_before = time.perf_counter(), os.times()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, cwd=cwd, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):  # the process may have exited since the poll
                memory = process.memory_info()
                shared = getattr(memory, "shared", 0)
                anonymous_bytes, mapped_bytes = max(anonymous_bytes, memory.rss - shared), max(mapped_bytes, shared)
            time.sleep(0.01)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(output.read()[-3000:])
    times_after = os.times()
    cpu_seconds = (
        times_after.children_user
        + times_after.children_system
        - times_before.children_user
        - times_before.children_system
    )
    return ResourceUsage(
        time.perf_counter() - start, cpu_seconds, anonymous_bytes / (1 << 20), mapped_bytes / (1 << 20)
    )


def print_measurement(
    label: str, value: float, unit: str, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print one measurement and, if `at_least` or `at_most` is set, whether it meets that target."""
    target = ""
    if at_least is not None:
        target = f"target {at_least:g} or more: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        target = f"target {at_most:g} or less: {'met' if value <= at_most else 'MISSED'}"
    formatted_value = f"{value:,.0f}" if value >= 100 else f"{value:.5f}" if 0.99 < value < 1 else f"{value:.3g}"
    print(f"{label:<72}{formatted_value:>10} {unit:<10}{target}", flush=True)
