"""Distributing a stage's folds, permutations or shards over Dask workers.

A task runs the stage's own command on a subset of indices, and leaves its results as checkpoints in the study. It
therefore carries only paths and indices, and the study must be on a file system that all workers share.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from cookietheft.errors import UserError
from cookietheft.runtime.progress import ProgressBar

WORKERS_VARIABLE, SCHEDULER_VARIABLE = "COOKIETHEFT_WORKERS", "COOKIETHEFT_SCHEDULER"
_INDICES_VARIABLE = "COOKIETHEFT_TASK_INDICES"
_MAX_RETRIES = 2
_MIN_CLUSTER_TASKS = 8
"""A cluster's workers may still be queued when a stage starts, so their number is only a lower bound."""
_CONNECT_TIMEOUT_SECONDS = 30


class StageCommand(NamedTuple):
    """What a worker needs to run a stage."""

    module: str
    arguments: Sequence[str]
    workspace: Path
    root: Path
    log_directory: Path


class _TaskFinishedError(Exception):
    """Ends a worker's stage once its indices are computed, before the stage writes any output."""


_current_stage = ContextVar[StageCommand | None]("current_stage", default=None)


def configure_workers(worker_count: int | None, scheduler: str | None) -> None:
    """Set the environment variables from which the stages of this process's children read the cluster."""
    if worker_count and scheduler:
        raise UserError("--workers and --scheduler are mutually exclusive; pass only one")
    if worker_count or scheduler:
        _validate_dask_installed()
        os.environ.update({WORKERS_VARIABLE: str(worker_count or ""), SCHEDULER_VARIABLE: scheduler or ""})


def _validate_dask_installed() -> None:
    if not find_spec("distributed"):
        raise UserError("--workers and --scheduler need Dask; install cookietheft with the `cluster` extra")


def is_worker_task() -> bool:
    """Return whether a worker started this process."""
    return _INDICES_VARIABLE in os.environ


@contextmanager
def distribute_stage(command: StageCommand) -> Iterator[None]:
    """Let the first call of `compute_missing` within the context use the configured workers."""
    if is_worker_task():
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    token = _current_stage.set(command)
    try:
        with suppress(_TaskFinishedError):
            yield
    finally:
        _current_stage.reset(token)


def _exit_with_parent() -> None:
    """Exit when the worker that holds the other end of standard input is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def compute_missing(find_missing: Callable[[], list[int]], compute: Callable[[list[int]], None]) -> None:
    """Compute the items that `find_missing` lists, on the workers if there are any.

    `compute` must save each item where `find_missing` finds it.
    """
    command, missing = _current_stage.get(), find_missing()
    _current_stage.set(None)  # nested calls, such as the folds of one permutation, run in this process
    if command and is_worker_task():
        if assigned := sorted(set(missing) & set(json.loads(os.environ[_INDICES_VARIABLE]))):
            compute(assigned)
        raise _TaskFinishedError
    if command and len(missing) > 1 and (os.environ.get(WORKERS_VARIABLE) or os.environ.get(SCHEDULER_VARIABLE)):
        _run_on_workers(command, missing)
        if missing := find_missing():
            raise UserError(
                f"the workers finished, but {len(missing)} of their results are not in {command.root}; "
                "use a shared file system, and set `precision` to float32 if the machines' processors differ"
            )
    if missing:
        compute(missing)


def _run_on_workers(command: StageCommand, indices: list[int]) -> None:
    _validate_dask_installed()
    from distributed import as_completed

    command.log_directory.mkdir(parents=True, exist_ok=True)
    with _open_client() as (client, task_count, thread_count):
        task_count = min(task_count, len(indices))
        log_paths = {}
        for task in range(task_count):
            log_path = command.log_directory / f"{command.module}-{os.getpid()}-{task}.log"
            arguments = command, indices[task::task_count], log_path, thread_count
            log_paths[client.submit(_run_task, *arguments, pure=False, retries=_MAX_RETRIES)] = log_path
        for future in ProgressBar(as_completed(log_paths), "workers", task_count, unit="task", leave=False):
            if future.status != "finished":
                raise UserError(
                    f"a worker could not run {command.module} in {_MAX_RETRIES + 1} attempts ({future.exception()}); "
                    "check that it has enough memory, this installation of cookietheft, and access to the study"
                )
            if future.result():
                last_lines = log_paths[future].read_text(errors="replace").strip().splitlines()[-1:]
                message = "".join(last_lines).removeprefix("error: ")
                raise UserError(f"{message} (from a worker, whose log is {log_paths[future]})")
            log_paths[future].unlink(missing_ok=True)


@contextmanager
def _open_client() -> Iterator[tuple[Any, int, int | None]]:
    """Yield a Dask client, the number of tasks to submit, and each task's thread count or None for the default."""
    import dask
    from distributed import Client, LocalCluster

    if address := os.environ.get(SCHEDULER_VARIABLE):
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"cannot connect to {address} ({error}); correct --scheduler") from None
        with client:
            yield client, max(len(client.nthreads()), _MIN_CLUSTER_TASKS), None
        return
    if not (value := os.environ[WORKERS_VARIABLE]).isdecimal() or not (worker_count := int(value)):
        raise UserError(f"invalid {WORKERS_VARIABLE} {value!r}: expected a positive integer")
    # Each task is a process already, so the workers are threads. No port then accepts tasks from other local users.
    with (
        dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            processes=False,
            memory_limit=None,
            silence_logs=logging.CRITICAL,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client, worker_count, max(1, (os.process_cpu_count() or 1) // worker_count)


def _run_task(command: StageCommand, indices: list[int], log_path: Path, thread_count: int | None) -> int:
    """Run a stage on `indices`, and return its exit status. Raise if a signal killed it, so that Dask retries it."""
    from distributed import get_worker

    environment = os.environ | {"DVC_ROOT": str(command.root), _INDICES_VARIABLE: json.dumps(indices)}
    if thread_count:  # a local worker, which is named by its index and takes that GPU
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), str(thread_count))
        environment["LOCAL_RANK"] = str(get_worker().name)
    with (
        log_path.open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", command.module, *command.arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=command.workspace,
            env=environment,
        ) as process,
    ):
        status = process.wait()
    if status < 0:
        raise ChildProcessError(f"it was killed by signal {-status}")
    return status
