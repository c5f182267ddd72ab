"""Platform-dependent behaviour, with mocks for the other platforms."""

import os
import stat

import pytest

from cookietheft.errors import UserError
from cookietheft.runtime import files, privacy
from tests.support.factories import write_files


def test_remove_tree_deletes_read_only_files_on_windows(tmp_path, monkeypatch):
    unlink = os.unlink

    def unlink_like_windows(path, *, dir_fd=None):
        if not os.stat(path, dir_fd=dir_fd).st_mode & stat.S_IWUSR:
            raise PermissionError(13, "Access is denied", path)
        unlink(path, dir_fd=dir_fd)

    (write_files(tmp_path, {"cache/ab/cdef": "a transcript"}) / "cache/ab/cdef").chmod(0o444)
    monkeypatch.setattr(os, "unlink", unlink_like_windows)
    files.remove_tree(tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_make_private_sets_acl_on_windows(tmp_path, monkeypatch):
    icacls = (
        write_files(tmp_path, {"icacls": f'#!/bin/sh\nprintf "%s " "$@" > {tmp_path}/arguments\nexit $STATUS\n'})
        / "icacls"
    )
    icacls.chmod(0o755)
    monkeypatch.setattr(privacy, "_ON_WINDOWS", True)
    for name, value in {"PATH": tmp_path, "USERDOMAIN": "WARD", "USERNAME": "ana", "STATUS": 0}.items():
        monkeypatch.setenv(name, str(value))
    privacy.make_private(tmp_path)
    assert (tmp_path / "arguments").read_text().split()[1:4] == ["/inheritance:r", "/grant:r", r"WARD\ana:(OI)(CI)F"]
    monkeypatch.setenv("STATUS", "5")
    with pytest.raises(UserError, match="could not be made private"):
        privacy.make_private(tmp_path)
