"""Looking up a corpus's records by file name or by person id."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from cookietheft.corpora import identifiers
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.errors import UserError

PERSON_PREFIX, FILE_PREFIX = "person:", "file:"


class NameIndex:
    """A corpus's records, under every name that a user or a table might give them."""

    def __init__(self, records: Sequence[TranscriptRecord]) -> None:
        self._by_file: dict[str, list[TranscriptRecord]] = defaultdict(list)
        self._by_person: dict[str, list[TranscriptRecord]] = defaultdict(list)
        self._by_path = {str(record.path): record for record in records}
        for record in records:
            for key in identifiers.get_path_keys(record.path):
                self._by_file[key].append(record)
            if record.speaker and record.has_person_id:
                # An id that restarts in each class is stored as `class/id`, and matches both forms.
                for key in {record.speaker, record.speaker.partition("/")[2]} - {""}:
                    self._by_person[identifiers.normalize_identifier(key)].append(record)

    def find_by_path(self, path: str) -> list[TranscriptRecord]:
        """Return the record with exactly this path, or else those that share its longest matching suffix."""
        if path in self._by_path:
            return [self._by_path[path]]
        keys = identifiers.get_path_keys(PurePosixPath(path)) if path else []
        return next((self._by_file[key] for key in keys if key in self._by_file), [])

    def find_by_person(self, raw_id: str) -> list[TranscriptRecord]:
        """Return the records of the person with this id, in any spelling."""
        return self._by_person.get(identifiers.normalize_identifier(raw_id), [])

    def find_by_person_name(self, name: str) -> list[TranscriptRecord]:
        """Return the records of the person whom the user's `name` identifies, or none if it is a file name."""
        is_file_name = identifiers.has_extension(name) and not name.startswith(PERSON_PREFIX)
        return [] if is_file_name else self.find_by_person(name.removeprefix(PERSON_PREFIX))

    def find_candidates(self, name: str) -> list[TranscriptRecord]:
        """Return the records for `name`: `person:7` is a person, `file:7` or `7.txt` a file, and `7` either."""
        if name.startswith(FILE_PREFIX) or (identifiers.has_extension(name) and not name.startswith(PERSON_PREFIX)):
            path = name.removeprefix(FILE_PREFIX).strip()
            matches = self._by_file.get(identifiers.normalize_identifier(path), [])
            return [record for record in matches if str(record.path) == path] or matches
        return self._by_file.get(identifiers.normalize_identifier(name), []) + self.find_by_person_name(name)

    def find_unambiguous_records(self, name: str) -> list[TranscriptRecord]:
        """Return the records for `name`, or raise if they belong to more than one person."""
        matches = self.find_candidates(name)
        if len(record_by_person := {record.person: record for record in matches}) > 1:
            candidates = " or ".join(str(record.path) for record in list(record_by_person.values())[:4])
            raise UserError(
                f"{name} could mean {candidates}; "
                f"write {FILE_PREFIX}DIRECTORY/NAME for a file, or {PERSON_PREFIX}ID for a person"
            )
        return matches


def is_row_name(name: str) -> bool:
    """Return whether `name` contains a row number, like `row7` or `P3@row7`, which sorting the table would change."""
    return bool(re.search(r"(^|@)row\d+(-\d+)?$", name, re.I))


def is_named_by_row_number(record: TranscriptRecord) -> bool:
    """Return whether `record` is a table's row that is named by its row number."""
    return bool(record.metadata_row) and is_row_name(record.path.name)
