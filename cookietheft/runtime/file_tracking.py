"""Recording the files that a custom method opens, so that its results depend on their content.

An audit hook sees every file that Python opens. It does not see one that native code or a subprocess opens.
"""

import json
import os
import site
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from filelock import FileLock

from cookietheft import paths
from cookietheft.runtime.files import is_system_file, write_atomically

type FileSignature = tuple[int, ...] | list[str] | None
_LISTING_EVENTS = ("os.listdir", "os.scandir")
_READ_EVENTS = ("open", "sqlite3.connect", *_LISTING_EVENTS)
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr", sys.prefix, sys.base_prefix, site.getusersitepackages())


def list_directory(path: Path) -> list[str]:
    """Return the sorted names in a directory, without hidden files and bytecode."""
    return sorted(item.name for item in path.iterdir() if not is_system_file(item.name) and item.name != "__pycache__")


def get_file_signature(path: Path) -> FileSignature:
    """Return values that change with any write to `path`, even one that restores its content.

    Return None if `path` does not exist.
    """
    try:
        status = path.stat()
        if S_ISDIR(status.st_mode):
            return list_directory(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class FileTracker:
    """The files that were opened in this process while a function of a custom method was on the call stack."""

    methods_directory: Path | None = None
    model: str = ""
    read_signatures: dict[Path, FileSignature] = field(default_factory=dict)
    """Each file's signature when it was first opened."""
    written_paths: set[Path] = field(default_factory=set)
    _ignored_prefixes: tuple[str, ...] = ()

    def start(self, methods_directory: Path, model: str) -> None:
        """Track the custom method `model` of `methods_directory`, and stop tracking any other."""
        from huggingface_hub.constants import HF_HUB_CACHE  # its files are immutable

        if self.methods_directory is None:
            sys.addaudithook(self._record_event)
        if (self.methods_directory, self.model) != (methods_directory.resolve(), model):
            self.methods_directory, self.model, self.read_signatures, self.written_paths = (
                methods_directory.resolve(),
                model,
                {},
                set(),
            )
        study_root = methods_directory.resolve().parent
        output_directories = (study_root / directory for directory in (*paths.OUTPUTS, paths.SCRATCH))
        installed_directories = (
            normalize(Path(name))
            for name in (*_SYSTEM_DIRECTORIES, HF_HUB_CACHE, Path(__file__).parents[1])
            for normalize in (Path.absolute, Path.resolve)  # an installation may be reached through a link
        )
        directories = [
            *output_directories,
            *(directory for directory in installed_directories if not study_root.is_relative_to(directory)),
        ]
        self._ignored_prefixes = tuple(f"{directory}{os.sep}" for directory in directories)

    def _record_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _READ_EVENTS or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        name = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (resolving a link would hide its retargeting)
        if (name + os.sep).startswith(self._ignored_prefixes) or not self._is_method_running():
            return
        if event in _LISTING_EVENTS and self._is_listing_ignored(Path(name)):
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.written_paths.add(Path(name))
            return
        with suppress(ValueError):
            name = source_from_cache(name)
        is_method_code = name.endswith(".py") and name.startswith(f"{self.methods_directory}{os.sep}")
        # The method's code is fingerprinted separately, without its comments.
        if not is_method_code and Path(name) not in self.read_signatures:
            # Set the key first, because listing a directory raises the same audit event again.
            self.read_signatures[Path(name)] = None
            self.read_signatures[Path(name)] = get_file_signature(Path(name))

    def _is_listing_ignored(self, directory: Path) -> bool:
        """Return whether Python lists `directory` to find modules, or the stages write into it."""
        study_root = self.methods_directory.parent if self.methods_directory else Path()
        ignored_directories = (study_root, study_root / paths.DATA, *(Path(name).absolute() for name in sys.path))
        return directory in ignored_directories or directory.is_relative_to(study_root / paths.CUSTOM_METHODS)

    def _is_method_running(self) -> bool:
        frame: Any = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(f"{self.methods_directory}{os.sep}"):
            frame = frame.f_back
        return frame is not None

    def get_names(self, files: Iterable[Path]) -> set[str]:
        """Return the names of `files`, relative to the study for those inside it."""
        study_root = self.methods_directory.parent if self.methods_directory else Path()
        return {
            (path.relative_to(study_root) if path.is_relative_to(study_root) else path).as_posix() for path in files
        }


TRACKER = FileTracker()


@dataclass(frozen=True)
class TrackedFiles:
    """The files that a study's custom methods have opened in any run."""

    root: Path
    path: Path = paths.TRACKED_FILES

    def read(self) -> dict[str, dict[str, list[str]]]:
        """Return, for each model, the names of the files that it has `read` and `written`."""
        with suppress(OSError, ValueError):
            return json.loads((self.root / self.path).read_bytes())
        return {}

    def add_tracked(self, other_files: Mapping[str, list[str]] = {}) -> None:
        """Add the files that `TRACKER` has seen, and the `read` and `written` `other_files`, to those of its model."""
        with FileLock((self.root / self.path).with_suffix(".lock")):
            models, model = self.read(), TRACKER.model
            models[model] = {
                access: sorted(
                    {*models.get(model, {}).get(access, ()), *other_files.get(access, ()), *TRACKER.get_names(files)}
                )
                for access, files in (("read", TRACKER.read_signatures), ("written", TRACKER.written_paths))
            }
            write_atomically(self.root / self.path, json.dumps(models, indent=1))
