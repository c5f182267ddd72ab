"""Keeping the names passed as --speakers and --participant out of params.yaml, which git tracks.

params.yaml holds a salted hash of each name, and data/speaker-names.json holds the salt and the names.
"""

import re
import secrets
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import write_atomically
from cookietheft.runtime.hashing import hash_values
from cookietheft.settings import split_names
from cookietheft.transcripts.speakers import is_generic_label

_PLACEHOLDER = re.compile(r"private-[0-9a-f]{12}")


class _StoredNames(BaseModel):
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    names: list[str] = []

    def get_placeholder(self, name: str) -> str:
        return f"private-{hash_values(self.salt, name)[:12]}"


class SpeakerNames:
    """The mapping between a study's speaker names and their placeholders. Nothing is written before `save`."""

    def __init__(self, root: Path) -> None:
        self.path, self._is_modified = root / paths.SPEAKER_NAMES, False

    @cached_property
    def _stored(self) -> _StoredNames:
        try:
            return _StoredNames.model_validate_json(self.path.read_bytes()) if self.path.exists() else _StoredNames()
        except ValidationError:
            raise UserError(f"{self.path} is damaged; restore it, or delete it and retype the names") from None

    def pseudonymize_entry(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return an entry of params.yaml with a placeholder for each name. Roles such as `Doctor` are unchanged."""
        return _map_names(values, self._pseudonymize_name)

    def restore_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return an entry of params.yaml with the name for each placeholder."""
        return _map_names(values, self._restore_name)

    def save(self) -> None:
        """Write the names, if `pseudonymize_entry` has added any."""
        if self._is_modified:
            write_atomically(self.path, self._stored.model_dump_json(indent=1))

    def _pseudonymize_name(self, name: str) -> str:
        if is_generic_label(name) or _PLACEHOLDER.fullmatch(name):
            return name
        if name not in self._stored.names:
            self._stored.names.append(name)
            self._is_modified = True
        return self._stored.get_placeholder(name)

    def _restore_name(self, placeholder: str) -> str:
        if not _PLACEHOLDER.fullmatch(placeholder):
            return placeholder
        for name in self._stored.names:
            if self._stored.get_placeholder(name) == placeholder:
                return name
        raise UserError(
            f"{placeholder} in {paths.PARAMS} stands for a speaker's name, which git does not track; "
            f"get {paths.SPEAKER_NAMES} from a co-author, or replace the placeholder with the name"
        )


def _map_names(values: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    converted = dict(values)
    if values.get("participant") and (name := convert(str(values["participant"]))) != str(values["participant"]):
        converted["participant"] = name
    speakers = list(map(str, split_names(values.get("speakers"))))
    if (names := list(map(convert, speakers))) != speakers:
        converted["speakers"] = names
    return converted
