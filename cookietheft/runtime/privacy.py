"""Keeping patient data out of git, and unreadable by other users of the machine."""

import os
import subprocess
from pathlib import Path

from cookietheft.errors import UserError
from cookietheft.runtime.git import run_git

_ON_WINDOWS = os.name == "nt"


def make_private(path: Path) -> None:
    """Restrict a file or directory to its owner. On Windows, where chmod restricts no one, set an ACL."""
    if not _ON_WINDOWS:
        path.chmod(0o700 if path.is_dir() else 0o600)
        return
    rights = "(OI)(CI)F" if path.is_dir() else "F"  # (OI)(CI): new files and subdirectories inherit the rights
    owner = "\\".join(filter(None, map(os.environ.get, ("USERDOMAIN", "USERNAME"))))
    command = ["icacls", str(path), "/inheritance:r", "/grant:r", f"{owner}:{rights}"]
    if subprocess.run(command, capture_output=True).returncode:
        raise UserError(f"{path} could not be made private; use a directory that you own on an NTFS drive")


def validate_input_git_ignored(path: Path, study: Path) -> None:
    """Raise `UserError` unless `path` is outside the study's repository or entirely ignored by it."""
    study = study.resolve()
    unresolved_path = Path(os.path.normpath(study / path))
    if study.is_relative_to(unresolved_path.resolve()):
        raise UserError(f"the study is inside {path}; keep the study and the corpus in separate directories")
    for candidate in {unresolved_path, unresolved_path.resolve()}:
        if not candidate.is_relative_to(study):
            continue
        # Git treats a symbolic link as one file, but `dvc exp run` commits the link's target.
        ancestors = [
            ancestor for ancestor in reversed([candidate, *candidate.parents]) if ancestor.is_relative_to(study)
        ]
        git_path = next((ancestor for ancestor in ancestors if ancestor.is_symlink()), candidate)
        command = ["--literal-pathspecs", "ls-files", "--cached", "--others", "--exclude-standard", "--"]
        if (study / ".git").exists() and run_git(study, *command, git_path).stdout:
            raise UserError(f"git does not ignore {path}; move it under {study / 'data'} or out of the study")


def validate_data_git_ignored(study: Path) -> None:
    """Raise `UserError` unless git ignores every directory of patient data in `study`, and tracks no file there."""
    # Git treats a symbolic link as one file, and rejects paths that pass through it.
    probes = ["data" if (study / "data").is_symlink() else "data/any-new-folder", ".dvc/cache", ".dvc/tmp"]
    check_ignore = run_git(study, "check-ignore", "--no-index", "--", *probes)
    if check_ignore.returncode > 1:  # there is no repository
        return
    command = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", "data", *probes[1:]]
    ls_files_output = run_git(study, *command).stdout
    # While DVC starts another experiment, it briefly stages that command's arguments as repro.dat.
    allowed = "data/README.md", "data/.gitignore", ".dvc/tmp/repro.dat"
    exposed_files = [name for name in ls_files_output.split("\0")[:-1] if name not in allowed]
    if unignored := [probe for probe in probes if probe not in check_ignore.stdout.split()]:
        directory, _, name = unignored[0].partition("/")
        line, ignore_file = (
            (f"/{name}", ".dvc/.gitignore") if directory == ".dvc" else ("/data/*" if name else "/data", ".gitignore")
        )
        raise UserError(
            f"git no longer ignores this study's patient data; add the line {line} to {study / ignore_file}"
        )
    if exposed_files:
        raise UserError(
            f"git would commit {exposed_files[0]}, which may be patient data; remove any exception for it "
            "from .gitignore and, if it was added, run `git rm -r --cached` on it"
        )


def validate_output_git_ignored(path: Path, option: str) -> None:
    """Raise `UserError` if `path` is in a repository that does not ignore it. Its parents need not exist."""
    path = path.resolve()
    existing_parent = next(parent for parent in path.parents if parent.is_dir())
    if (
        run_git(
            existing_parent, "check-ignore", "--quiet", "--", f"./{path.relative_to(existing_parent).as_posix()}"
        ).returncode
        == 1
    ):
        raise UserError(f"git does not ignore {path}, which holds patient data; pass a git-ignored path to {option}")
