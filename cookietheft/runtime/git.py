"""Running git as a subprocess."""

import subprocess
from pathlib import Path

from cookietheft.errors import UserError


def run_git(directory: Path, *arguments: str | Path, check: bool = False) -> subprocess.CompletedProcess[str]:
    """Run git in `directory` and return the finished process. With `check`, a failure raises `UserError`."""
    try:
        process = subprocess.run(
            ["git", *arguments], cwd=directory, capture_output=True, encoding="utf-8", errors="replace"
        )
    except FileNotFoundError:
        process = subprocess.CompletedProcess(["git"], 127, "", "git is not installed")
    if check and process.returncode:
        raise UserError(f"git {arguments[0]} failed in {directory}: {' '.join(process.stderr.split())}")
    return process
