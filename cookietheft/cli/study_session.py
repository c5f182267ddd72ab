"""Opening a study for a command, and `cookietheft run`."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

from dvc.cli import main
from filelock import FileLock, Timeout

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.report.terminal import print_summary
from cookietheft.runtime.hashing import hash_file, hash_values
from cookietheft.runtime.outputs import get_current_study_root
from cookietheft.runtime.privacy import validate_data_git_ignored
from cookietheft.study import inputs, study_directory
from cookietheft.study.context import StudyContext
from cookietheft.study.exclusions.exclusion_list import ExclusionList
from cookietheft.study.params_validation import fetch_models, validate_params


@contextmanager
def open_study(*, upgrade: bool = True) -> Iterator[Path]:
    """Lock the study that contains the working directory, change to its root, and yield the root.

    With `upgrade`, the study is first migrated and prepared for this installation.
    """
    root = get_current_study_root()
    (root / paths.DATA).mkdir(exist_ok=True)
    study_directory.read_format_version(root)
    validate_data_git_ignored(root)
    try:
        with FileLock(root / paths.COMMAND_LOCK, timeout=0), chdir(root):
            if upgrade:
                _upgrade_study(root)
            yield root
    except Timeout:
        raise UserError("another cookietheft command is running in this study; wait for it to finish") from None


def _upgrade_study(root: Path) -> None:
    if study_directory.read_format_version(root) < study_directory.STUDY_FORMAT:
        from cookietheft.study.migration import migrate_study

        migrate_study(root)
    study_directory.refresh_study(root)
    if StudyContext(root, root).has_speaker_names:
        from cookietheft.study.migration import move_speaker_names

        move_speaker_names(root)


def _purge_received_withdrawals(study: StudyContext) -> None:
    """Delete the study's derived data if the exclusion list has a withdrawal that was added in another clone."""
    if not ExclusionList(study.root).find_unpurged_withdrawals():
        return
    from cookietheft.study.purge import lock_for_purge, purge_derived_data

    with lock_for_purge(study.root, study.raw_params):
        remaining = purge_derived_data(study.root)
    print(f"{paths.EXCLUSIONS} has a new withdrawal, so all data derived from transcripts was deleted.")
    if remaining:
        raise UserError(
            "\n  ".join(
                ["these files may contain the withdrawn participant's speech; delete them and run again:", *remaining]
            )
        )


def run_study(root: Path, arguments: Sequence[str] = ()) -> int:
    """Validate the study, run `dvc repro` with `arguments`, and return its exit status."""
    study = StudyContext(root, root)
    _purge_received_withdrawals(study)
    _validate_study(study)
    summary_path, lock_path = root / paths.SUMMARY, root / paths.INPUTS_LOCK
    previous_mtime = summary_path.stat().st_mtime_ns if summary_path.exists() else None
    previous_hashes = inputs.read_inputs_lock(lock_path)
    status = _run_dvc("repro", *arguments)
    if (
        not status and not arguments and summary_path.stat().st_mtime_ns == previous_mtime
    ):  # DVC skipped the report stage
        print_summary(json.loads(summary_path.read_text()))
    for line in inputs.format_input_changes(previous_hashes, inputs.read_inputs_lock(lock_path), study.locations):
        print(line)
    return status


def _validate_study(study: StudyContext) -> None:
    """Validate the study and fetch its models. The slower checks run once per version of params.yaml and methods/."""
    root, marker_path = study.root, study.root / paths.VALIDATED_PARAMS
    digest = hash_values(
        [hash_file(path) for path in (root / paths.PARAMS, *sorted((root / paths.CUSTOM_METHODS).glob("*.py")))]
    )
    has_changed = not marker_path.exists() or marker_path.read_text() != digest
    if has_changed:
        validate_params(study.raw_params, root)
    inputs.validate_inputs(study.inputs, study.locations)
    if link := next((root / directory for directory in paths.OUTPUTS if (root / directory).is_symlink()), None):
        raise UserError(
            f"{link} is a symbolic link, and DVC cannot store outputs under one; remove the link. "
            "To use another disk, move the whole study there"
        )
    if has_changed:
        fetch_models(study.params)
        marker_path.parent.mkdir(exist_ok=True)
        marker_path.write_text(digest)


def _run_dvc(*arguments: str) -> int:
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return main(list(arguments))
