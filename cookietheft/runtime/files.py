"""Reading the files of a directory or zip archive as text, and writing files atomically."""

import csv
import gzip
import io
import lzma
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import chardet

from cookietheft.errors import UserError
from cookietheft.schema import RECORDING_SUFFIXES

MAX_FILES = 200_000
MAX_LINE_LENGTH = 100_000
_HEAD_BYTES = 1 << 16
MAX_TRANSCRIPT_BYTES = 5 << 20
MAX_TABLE_BYTES = 200 << 20
MAX_UNZIPPED_BYTES = 2 << 30
DECOMPRESSION_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError)
# CHAT marks times and underlining with these bytes, which chardet would treat as evidence of a binary file.
_CHAT_CONTROL_BYTES = bytes.maketrans(b"\x01\x02\x15", b"   ")


@dataclass(frozen=True)
class InputFile:
    """A file on disk or in a zip archive, whose content is loaded on demand."""

    path: PurePosixPath
    """The path relative to the corpus root."""
    size: int
    load: Callable[[], bytes]

    @classmethod
    def from_path(cls, path: Path, name: str | None = None) -> InputFile:
        """Return the file at `path`, under the relative path `name` (by default, its base name)."""
        name = (name or path.name).encode(errors="backslashreplace").decode()  # names need not be UTF-8
        return cls(PurePosixPath(name), path.stat().st_size if path.is_file() else 0, partial(_read_regular_file, path))

    @property
    def suffix(self) -> str:
        """The file extension in lower case, with its dot."""
        return self.path.suffix.lower().strip()

    def read(self, limit: int) -> bytes:
        """Return the file's content. Raise `UserError` if it is unreadable or larger than `limit` bytes."""
        if self.size > limit:
            raise UserError(f"the file is larger than the limit of {limit >> 20} MB")
        try:
            return self.load()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            reason = getattr(error, "strerror", None) or "damaged or encrypted"
            raise UserError(f"the file cannot be read ({reason})") from None


def _read_regular_file(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise UserError("the path is not a regular file")
    return path.read_bytes()


def detect_encoding(data: bytes, is_complete: bool = True) -> str:
    """Return the encoding of `data`, or `"none"` if it is binary.

    Pass `is_complete=False` if `data` is only the start of a file.
    """
    # The default candidates include DOS and Mac code pages, which misread the apostrophe of Windows-1252.
    result = chardet.detect(
        data.translate(_CHAT_CONTROL_BYTES),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + is_complete or 1,
    )
    encoding = result["encoding"] or "none"
    return "utf-8" if encoding == "ascii" else encoding


def decode_text(data: bytes) -> str:
    """Return `data` decoded in its detected encoding, with every line ending converted to LF."""
    try:
        return "\n".join(data.decode(detect_encoding(data)).replace("\ufeff", "").splitlines())
    except LookupError, UnicodeError:
        raise UserError("the file is not text; save it as plain text") from None


def iter_csv_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Return an iterator over the rows of delimited `lines`. A cell may be as long as `MAX_TABLE_BYTES`."""
    csv.field_size_limit(MAX_TABLE_BYTES)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def stream_lines(name: str, opener: Callable[[], IO[bytes]]) -> Iterator[str]:
    """Yield the decoded lines of a file of any size. `name` identifies the file in error messages.

    In a file that contains LF, only LF ends a line, because a stray CR would misalign parallel texts.
    """
    try:
        with opener() as file:
            head = file.read(_HEAD_BYTES)
        with opener() as file:
            text = io.TextIOWrapper(
                file, detect_encoding(head, is_complete=False), newline="\n" if b"\n" in head else None
            )
            for line in iter(partial(text.readline, MAX_LINE_LENGTH), ""):
                if len(line) == MAX_LINE_LENGTH:
                    raise UserError(
                        f"{name}: the file has a line past the limit of {MAX_LINE_LENGTH:,} characters; split it"
                    )
                yield line
    except LookupError, UnicodeError:
        raise UserError(f"{name}: the file is not text in one encoding; save it as UTF-8") from None
    except DECOMPRESSION_ERRORS:
        raise UserError(f"{name}: the file is damaged or encrypted; download it or its archive again") from None


def list_files(path: Path) -> list[InputFile]:
    """Return the files of a directory or zip archive, sorted by path, without system files."""
    files = []
    for file in _iter_directory_files(path) if path.is_dir() else _iter_zip_files(path):
        if not any(map(is_system_file, file.path.parts)):
            files.append(file)
        if len(files) > MAX_FILES:
            raise UserError(f"{path} contains more than {MAX_FILES:,} files; specify the directory of the transcripts")
    return sorted(files, key=lambda file: file.path.parts)


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden file, or one that an operating system or editor creates."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def walk_files(root: Path) -> Iterator[Path]:
    """Yield every file under `root`, following symbolic links but visiting each directory once."""

    def raise_error(error: OSError) -> None:
        raise error

    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not is_system_file(name))
        yield from (Path(directory, name) for name in sorted(names))


def _iter_directory_files(root: Path) -> Iterator[InputFile]:
    return (InputFile.from_path(path, path.relative_to(root).as_posix()) for path in walk_files(root))


def open_zip(path: Path) -> zipfile.ZipFile:
    """Return the opened zip archive at `path`. Raise `UserError` if it is invalid."""
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UserError(
            f"{path}: the file is not a complete zip archive; download it again, or specify a directory or a table"
        ) from None


def _iter_zip_files(path: Path) -> Iterator[InputFile]:
    archive = open_zip(path)
    # zipfile never reads past a member's declared size, so these sizes bound the work.
    files = [
        InputFile(PurePosixPath(info.filename.replace("\\", "/")), info.file_size, partial(archive.read, info))
        for info in archive.infolist()
        if not info.is_dir()
    ]
    if sum(file.size for file in files if file.suffix not in RECORDING_SUFFIXES) > MAX_UNZIPPED_BYTES:
        raise UserError(
            f"{path}: the zip archive expands past the limit of {MAX_UNZIPPED_BYTES >> 30} GB, not counting recordings"
        )
    return iter(files)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".draft-{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        if path.is_dir():
            remove_tree(path)
        temporary_path.replace(path)
    finally:
        if temporary_path.is_dir():
            remove_tree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`, with text as UTF-8, so that an interruption leaves no partial file."""
    with replace_atomically(path) as temporary_path:
        if isinstance(content, bytes):
            temporary_path.write_bytes(content)
        else:
            temporary_path.write_text(content, encoding="utf-8")


def remove_tree(directory: Path) -> None:
    """Delete `directory` recursively, including read-only files such as DVC's, which Windows refuses to delete."""
    try:
        shutil.rmtree(directory)
    except PermissionError:
        for path in directory.rglob("*"):
            if path.is_file() and not path.is_symlink():
                path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        shutil.rmtree(directory)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link `source` to `target`, or copy it if linking fails. Neither file may be modified in place."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
