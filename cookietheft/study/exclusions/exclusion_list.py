"""A study's exclusions, in data/exclude.txt.

A user types a name on a line, and the study pins the line by appending every identity that the name stood for.
The list holds ids, so git tracks only a salted hash of it, by which a clone detects that its copy is out of date.
"""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from cookietheft.errors import UserError
from cookietheft.paths import EXCLUSIONS, EXCLUSIONS_LOCK, EXCLUSIONS_PURGED, EXCLUSIONS_SEEN
from cookietheft.runtime.files import decode_text, write_atomically
from cookietheft.runtime.hashing import hash_text

HEADING = "# Files or people to leave out, one to a line, as NAME or as CORPUS: NAME. Git ignores this file.\n"
SALT_PREFIX = "# Keep this line, which hides the names from git: "
PIN_SEPARATOR = "  # pinned "
_LOCK_HEADING = f"# This study leaves people out. Its results need the {EXCLUSIONS.as_posix()} that has this hash.\n"


class Exclusion(BaseModel, extra="forbid"):
    """One line of the list."""

    text: str = ""
    """The line as typed: `NAME` or `CORPUS: NAME`."""
    key: str = ""
    """A random identifier, which is empty until the line is pinned."""
    scope: Literal["file", "person", "withdrawal"] = "file"
    names: list[str] = []
    paths: list[str] = []
    fingerprints: list[str] = []
    dismissed: dict[str, list[str]] = {}
    """The evidence that is known to be a coincidence, by the digest of the other person's transcript."""

    def format_line(self) -> str:
        """Return the line as it is stored."""
        pin = self.model_dump_json(exclude={"text"}, exclude_defaults=True)
        return self.text + PIN_SEPARATOR + pin if self.key else self.text


def split_corpus_prefix(text: str, corpora: Collection[str]) -> tuple[list[str], str]:
    """Return the corpora in which to look up a typed `NAME` or `CORPUS: NAME`, and the name."""
    prefix, colon, name = map(str.strip, text.partition(":"))
    return ([prefix], name) if colon and prefix in corpora else (list(corpora), text.strip())


@dataclass(frozen=True)
class ExclusionList:
    """The list file of the study at `root`, and its lock file."""

    root: Path

    def read(self) -> list[Exclusion]:
        """Return the exclusions, after `synchronize_lock`."""
        self.synchronize_lock()
        return self._parse()

    def write(self, exclusions: Sequence[Exclusion]) -> None:
        """Replace the exclusions in order, and append any others. Comments keep their positions."""
        pending, previous = map(Exclusion.format_line, exclusions), self.read_lines()
        lines = [line if line.startswith("#") else next(pending, "") for line in previous or [HEADING.strip()]]
        lines = [*filter(None, lines), *pending]
        if exclusions and not any(line.startswith(SALT_PREFIX) for line in lines):
            lines.insert(0, SALT_PREFIX + secrets.token_hex(16))
        if lines != previous:
            write_atomically(self.root / EXCLUSIONS, "\n".join([*lines, ""]))
        self.synchronize_lock()

    def synchronize_lock(self) -> None:
        """Write the lock file, or raise if it names a list that this copy of the study has never had."""
        locked, digest = "".join(self.read_lines(EXCLUSIONS_LOCK)[-1:]), self.compute_digest()
        if locked and not ((self.root / EXCLUSIONS).exists() and locked in (digest, *self.read_lines(EXCLUSIONS_SEEN))):
            raise UserError(
                f"this study excludes people whom this copy's {EXCLUSIONS} does not list, because git does not track "
                f"ids; get that file from a co-author or, if your corpus lacks those people, delete {EXCLUSIONS_LOCK}"
            )
        if not digest:
            (self.root / EXCLUSIONS_LOCK).unlink(missing_ok=True)
            return
        self.append_lines(EXCLUSIONS_SEEN, [digest])
        if digest != locked:
            write_atomically(self.root / EXCLUSIONS_LOCK, f"{_LOCK_HEADING}{digest}\n")

    def compute_digest(self) -> str:
        """Return a salted hash of the pinned exclusions, or "" if there is none. Later identities do not change it."""
        keys = sorted({exclusion.key for exclusion in self._parse()} - {""})
        salts = [line for line in self.read_lines() if line.startswith(SALT_PREFIX)]
        return hash_text("\n".join(salts + keys)) if keys else ""

    def find_unpurged_withdrawals(self) -> list[str]:
        """Return the keys of the withdrawals whose derived data this copy of the study has not deleted."""
        purged = self.read_lines(EXCLUSIONS_PURGED)
        return [
            exclusion.key
            for exclusion in self.read()
            if exclusion.scope == "withdrawal" and exclusion.key not in purged
        ]

    def read_lines(self, name: Path = EXCLUSIONS) -> list[str]:
        """Return the stripped, non-empty lines of the study's file `name`."""
        path = self.root / name
        try:
            text = decode_text(path.read_bytes()) if path.exists() and path.stat().st_size else ""
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        return [line.strip() for line in text.split("\n") if line.strip()]

    def append_lines(self, name: Path, lines: Sequence[str]) -> None:
        """Append to the study's file `name` those of `lines` that it lacks."""
        if not set(lines) <= set(previous := self.read_lines(name)):
            write_atomically(self.root / name, "\n".join([*dict.fromkeys([*previous, *lines]), ""]))

    def _parse(self) -> list[Exclusion]:
        exclusions = []
        for text, _, pin in (line.partition(PIN_SEPARATOR) for line in self.read_lines() if not line.startswith("#")):
            try:
                exclusions.append(Exclusion.model_validate_json(pin or "{}").model_copy(update={"text": text.strip()}))
            except ValidationError:
                raise UserError(
                    f"the line {text!r} of {EXCLUSIONS} is damaged or in an earlier format after `# pinned`; get the "
                    "current file from a co-author, or write the person's current name alone on that line"
                ) from None
        return exclusions
