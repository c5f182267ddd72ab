"""Named arrays on disk, from which an interrupted run resumes."""

import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cookietheft.runtime.files import replace_atomically

KEY_SEPARATOR = "/"


@dataclass(frozen=True)
class Checkpoints:
    """A store of named sets of arrays.

    The name of `directory` must change with every input of the arrays. If `directory` is None, nothing is stored.
    """

    directory: Path | None = None

    def get_child(self, name: str) -> Checkpoints:
        """Return the store in the subdirectory `name`."""
        return Checkpoints(self.directory and self.directory / name)

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """Return the arrays of the checkpoint `name`, or None if it is missing or corrupt."""
        if self.directory is None:
            return None
        try:
            with (self.directory / f"{name}.npz").open("rb") as file:
                return dict(np.load(file))
        except OSError, ValueError, EOFError, zipfile.BadZipFile:
            return None

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Write `arrays` atomically as the checkpoint `name`."""
        if self.directory:
            with replace_atomically(self.directory / f"{name}.npz") as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **arrays)

    def clear(self) -> None:
        """Delete the directory with all its checkpoints."""
        if self.directory:
            shutil.rmtree(self.directory, ignore_errors=True)


def flatten_arrays(groups: Mapping[Any, Any]) -> dict[str, Any]:
    """Return nested arrays under flat keys: `{"words": {"idf": a}}` gives `{"words/idf": a}`."""
    arrays: dict[str, Any] = {}
    for name, value in groups.items():
        if isinstance(value, Mapping):
            arrays |= {f"{name}{KEY_SEPARATOR}{inner_key}": array for inner_key, array in flatten_arrays(value).items()}
        else:
            arrays[str(name)] = value
    return arrays


def unflatten_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested mapping of arrays that `flatten_arrays` flattened."""
    groups: dict[str, Any] = {}
    for key, array in arrays.items():
        *parent_names, name = key.split(KEY_SEPARATOR)
        group = groups
        for parent_name in parent_names:
            group = group.setdefault(parent_name, {})
        group[name] = array
    return groups
