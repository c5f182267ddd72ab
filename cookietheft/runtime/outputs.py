"""Writing to a path that the user names, without overwriting a file that cookietheft did not write."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import replace_atomically, write_atomically
from cookietheft.runtime.hashing import hash_file, hash_text
from cookietheft.runtime.privacy import make_private, validate_output_git_ignored

_CHECKSUM_COMMENT = "<!-- cookietheft checksum {} -->\n"
_PAGE_WITH_CHECKSUM = re.compile(f"(.*){_CHECKSUM_COMMENT.format(r'(\w{32})')}", re.S)


@dataclass(frozen=True)
class OutputManifest:
    """The files that were derived from a study outside DVC's cache, each with the hash of its content."""

    root: Path

    def read(self) -> dict[Path, str]:
        """Return the SHA-256 of each recorded file, by absolute path."""
        path = self.root / paths.OUTPUT_MANIFEST
        try:
            hashes = json.loads(path.read_bytes()) if path.exists() else {}
            return {self.root.resolve() / name: digest for name, digest in hashes.items()}
        except ValueError, AttributeError:
            raise UserError(f"{path} is not a valid JSON object; restore it or delete it") from None

    def add(self, files: Iterable[Path], *, is_editable: bool = False) -> None:
        """Record `files`, relative to the study if they are inside it. An editable file never counts as unmodified."""
        root, manifest = self.root.resolve(), self.root / paths.OUTPUT_MANIFEST
        manifest.parent.mkdir(0o700, exist_ok=True)
        with FileLock(manifest.with_suffix(".lock")):
            hashes = self.read() | {path.resolve(): "" if is_editable else hash_file(path) for path in files}
            serialized = {
                (path.relative_to(root) if path.is_relative_to(root) else path).as_posix(): digest
                for path, digest in hashes.items()
            }
            write_atomically(manifest, json.dumps(serialized, indent=1))

    def is_unmodified(self, path: Path) -> bool:
        """Return whether `path` is a recorded file that still has the recorded content."""
        digest = self.read().get(path.resolve())
        return digest is not None and path.is_file() and hash_file(path) == digest


def find_study_root(path: Path) -> Path | None:
    """Return the root of the study that contains `path`, or None."""
    path = path.resolve()
    markers = ("dvc.yaml", "stages", paths.PARAMS)
    return next((root for root in (path, *path.parents) if all((root / name).exists() for name in markers)), None)


def get_current_study_root() -> Path:
    """Return the root of the study that contains the working directory, or raise `UserError` if there is none."""
    if root := find_study_root(Path.cwd()):
        return root
    raise UserError(
        f"no study found in {Path.cwd()} or its parents; create one with `cookietheft init DIR`, and cd into it"
    )


def validate_output_path(
    path: Path, option: str, *, content: str | None = None, is_directory: bool = False, is_private: bool = True
) -> None:
    """Raise `UserError` unless the output that `option` names can be written to `path` without loss.

    A directory must be absent or empty. A file must be absent, equal to `content`, or an unmodified earlier output.
    With `is_private`, git must not be able to track `path`.
    """
    path = path.expanduser().resolve()
    if not next(parent for parent in path.parents if parent.exists()).is_dir():
        raise UserError(f"invalid {option} {path}: one of its parents is a file; choose another path")
    if is_private:
        validate_output_git_ignored(path / "any-file" if is_directory else path, option)
    if not path.exists():
        return
    if is_directory:
        if not path.is_dir() or any(path.iterdir()):
            raise UserError(f"{path} exists and is not an empty directory; pass a new directory to {option}")
    elif not (path.is_file() and _is_replaceable(path, content)):
        raise UserError(
            f"{path} exists and is not an unmodified output of cookietheft, so it was not overwritten; "
            f"pass another path to {option}, or move that file"
        )


def write_output(path: Path, content: str, option: str, *, is_private: bool = True) -> None:
    """Write `content` atomically, after `validate_output_path`. With `is_private`, only the owner can read it."""
    path = path.expanduser().resolve()
    validate_output_path(path, option, content=content, is_private=is_private)
    path.parent.mkdir(0o700 if is_private else 0o777, parents=True, exist_ok=True)
    with replace_atomically(path) as temporary_path:
        if is_private:
            temporary_path.touch(0o600)
            make_private(temporary_path)
        temporary_path.write_text(content, encoding="utf-8", newline="")


def append_checksum(page: str) -> str:
    """Return an HTML page with a final comment that identifies it as an unmodified output, even outside a study."""
    return page + _CHECKSUM_COMMENT.format(hash_text(page))


def record_output(path: Path, *sources: Path, is_editable: bool = False) -> None:
    """Record the file or directory `path` in each study that contains it, the working directory or a source."""
    path = path.expanduser()
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    for root in set(filter(None, map(find_study_root, (path, Path.cwd(), *sources)))):
        OutputManifest(root).add(files, is_editable=is_editable)


def preserve_edited_file(path: Path, new_content: str | bytes) -> None:
    """Rename a generated file in a study if it may hold the user's edits, before `new_content` replaces it."""
    root = find_study_root(path)
    if not root or not path.exists() or OutputManifest(root).is_unmodified(path) or path.read_bytes() == new_content:
        return
    copy = next(name for index in count(1) if not (name := path.with_stem(f"{path.stem}-edited-{index}")).exists())
    path.rename(copy)
    OutputManifest(root).add([copy], is_editable=True)
    print(f"{path} had been edited, so it was renamed to {copy.name}.")


def replace_generated_files(directory: Path, contents: Mapping[str, str | bytes]) -> None:
    """Write `contents` into `directory` by relative path, and delete only the obsolete files of earlier calls."""
    directory, root = directory.resolve(), find_study_root(directory)
    for path in OutputManifest(root).read() if root else ():
        is_obsolete = path.is_relative_to(directory) and path.relative_to(directory).as_posix() not in contents
        if root and is_obsolete and OutputManifest(root).is_unmodified(path):
            path.unlink()
    for name, content in contents.items():
        write_atomically(directory / name, content)
    if root:
        OutputManifest(root).add(directory / name for name in contents)


def _is_replaceable(path: Path, content: str | None) -> bool:
    root = find_study_root(Path.cwd())
    if root and OutputManifest(root).is_unmodified(path):
        return True
    with path.open("rb") as file:
        head = file.read(15)
    if head != b"<!doctype html>" and not (content and path.stat().st_size == len(content.encode())):
        return False
    existing = path.read_bytes().decode(errors="replace")
    page = _PAGE_WITH_CHECKSUM.fullmatch(existing)
    return existing == content or bool(page and hash_text(page[1]) == page[2])
