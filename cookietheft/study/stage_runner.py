"""Running a stage, and ensuring that its outputs match the inputs in its stamp."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from cookietheft import paths
from cookietheft.errors import UserError, handle_user_errors
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.runtime.file_tracking import TRACKER, TrackedFiles, get_file_signature
from cookietheft.runtime.privacy import make_private, validate_data_git_ignored
from cookietheft.runtime.workers import StageCommand, distribute_stage, is_worker_task
from cookietheft.study.context import StudyContext
from cookietheft.study.stamps import Stamper, list_watched_files
from cookietheft.study.study_directory import get_stage_lock

_CORPUS_READING_STAGES = ("transcribe", "parse")
_DISTRIBUTED_STAGES = ("embed_parallel", "evaluate", "permutations")


def run_stage(study: StudyContext, main: Callable[..., None]) -> None:
    """Call a stage's `main` with the command's arguments, and fail if an input differs from its stamp."""
    os.umask(0o077)
    stage = Path(main.__code__.co_filename).stem
    with handle_user_errors():
        validate_data_git_ignored(study.root)
        make_private(study.root / paths.DATA)
        with get_stage_lock(study.root).read_lock():  # waits for any `forget` to end
            if stage == "stamp":
                main()
                return
            watched = list_watched_files(study, with_corpora=stage in _CORPUS_READING_STAGES)
            signatures = {path: get_file_signature(path) for path in watched}
            Stamper(study).validate_current()
            command = StageCommand(
                f"stages.{stage}", sys.argv[1:], Path.cwd(), study.root, study.root / paths.WORKER_LOGS
            )
            with distribute_stage(command) if stage in _DISTRIBUTED_STAGES else nullcontext():
                main(*sys.argv[1:])
            signatures |= TRACKER.read_signatures
            for path, signature in signatures.items():
                if get_file_signature(path) != signature and path not in TRACKER.written_paths:
                    Checkpoints(study.root / paths.CHECKPOINTS).clear()  # they may mix both versions
                    raise UserError(f"{path} changed while the {stage} stage was running; run the study again")
            _record_tracked_files(study)


def _record_tracked_files(study: StudyContext) -> None:
    """Add the files that a custom method opened to its stamps. DVC hashes a stage's stamp after the stage ends."""
    if not TRACKER.model:
        return
    # A worker leaves the stamps unchanged, because they determine the checkpoint directory that all workers share.
    worker_files = TrackedFiles(study.root, paths.WORKER_TRACKED_FILES)
    if is_worker_task():
        worker_files.add_tracked()
        return
    other_files = worker_files.read().get(TRACKER.model, {})
    if TRACKER.read_signatures or TRACKER.written_paths or any(other_files.values()):
        TrackedFiles(study.root).add_tracked(other_files)
        Stamper(study).update_run_stamps(TRACKER.model)
