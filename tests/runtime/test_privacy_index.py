"""Tests of the check that git tracks no patient data."""

import pytest

from cookietheft.errors import UserError
from cookietheft.runtime.git import run_git
from cookietheft.runtime.privacy import validate_data_git_ignored
from tests.support.factories import write_files


def test_only_arguments_of_concurrent_experiment_may_be_staged(tmp_path):
    write_files(tmp_path, {".gitignore": "/data/*\n/.dvc/\n", ".dvc/tmp/repro.dat": "", ".dvc/tmp/other": ""})
    run_git(tmp_path, "init", check=True)
    run_git(tmp_path, "add", "--force", ".dvc/tmp/repro.dat", check=True)
    validate_data_git_ignored(tmp_path)
    run_git(tmp_path, "add", "--force", ".dvc/tmp/other", check=True)
    with pytest.raises(UserError, match="would commit .dvc/tmp/other"):
        validate_data_git_ignored(tmp_path)
