"""The immutable record of one transcript, which the phases of corpus loading copy and update."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

from cookietheft.corpora import identifiers
from cookietheft.transcripts.read import ReadResult
from cookietheft.transcripts.transcript import Transcript


class ExclusionReason(StrEnum):
    """Why a transcript is not analysed. The values are stored keys, which `check --json` also prints."""

    BY_NAME = "excluded by name"
    OTHER_TASK = "another task"
    OTHER_DIAGNOSIS = "another diagnosis"
    OTHER_LANGUAGE = "another language"
    NOT_IN_TABLE = "not in the table"
    UNLABELLED_IN_RELEASE = "no label in the release"
    EMPTY_LABEL = "no value in the label column"
    EMPTY_TARGET = "no value of the target"
    EXACT_COPY = "a copy of another transcript"
    NOT_MATCHED = "not selected by matching"
    NO_TRANSCRIPT = "a recording with no transcript"


def format_filter_reason(condition: str) -> str:
    """Return the stored reason of the transcripts that fail the `--where` condition `condition`."""
    return f"not {condition}"


type SpeechRow = dict[str, Any]
"""The table columns that come from one task of a transcript: its texts, counts and timing."""


class RecordExclusion(NamedTuple):
    """Why one transcript is not analysed."""

    reason: ExclusionReason | str
    """An `ExclusionReason`, or the result of `format_filter_reason`. It is safe to publish."""
    detail: str = ""
    """Patient data, such as a diagnosis."""


@dataclass(frozen=True)
class MetadataRow:
    """The row of a metadata table that describes a transcript."""

    table_name: str
    row_number: int
    standard_fields: Mapping[str, str]
    """The non-empty values among label, person, visit, task, site, age, sex, education and mmse."""
    other_cells: Mapping[str, str]
    """Every other cell, by heading."""
    variable_cells: Mapping[str, str] = field(default_factory=dict)
    """The cells of the columns given as `--target` or `--covariates`."""
    cells: Mapping[str, str] = field(default_factory=dict)
    """Every cell except the speech, by heading, with the user's spelling of both."""
    file: str | None = None
    """The cell that names the transcript, or None if the row names only its speaker."""
    source_tables: Mapping[str, str] = field(default_factory=dict)
    """The table of each of `field_values` that was merged in from another table."""

    @property
    def location(self) -> str:
        """The row's position for messages, such as `row 7 of labels.csv`."""
        return f"row {self.row_number} of {self.table_name}"

    @property
    def field_values(self) -> dict[str, str]:
        """The standard fields together with the target and covariates."""
        return {**self.standard_fields, **self.variable_cells}

    def get_source_table(self, name: str) -> str:
        """Return the name of the table that the value `name` came from."""
        return self.source_tables.get(name, self.table_name)

    def without_values(self, names: Collection[str], headings: Collection[str]) -> Self:
        """Return a copy without the standard fields and variables in `names`, and the cells under `headings`."""
        return replace(
            self,
            standard_fields={name: value for name, value in self.standard_fields.items() if name not in names},
            variable_cells={name: "" if name in names else cell for name, cell in self.variable_cells.items()},
            other_cells={heading: cell for heading, cell in self.other_cells.items() if heading not in headings},
            cells={heading: cell for heading, cell in self.cells.items() if heading not in headings},
        )

    def fill_from(self, other: MetadataRow) -> Self:
        """Return a copy whose absent and empty cells are taken from `other`."""

        def merge_cells(own: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
            return {**own, **{key: cell for key, cell in others.items() if not own.get(key)}}

        new_names = [name for name in other.field_values if not self.field_values.get(name)]
        return replace(
            self,
            standard_fields=merge_cells(self.standard_fields, other.standard_fields),
            other_cells=merge_cells(self.other_cells, other.other_cells),
            variable_cells=merge_cells(self.variable_cells, other.variable_cells),
            cells=merge_cells(self.cells, other.cells),
            source_tables={**self.source_tables, **dict.fromkeys(new_names, other.table_name)},
        )


@dataclass(frozen=True, slots=True, eq=False)
class TranscriptRecord:
    """One transcript of a corpus, with its metadata and any errors."""

    path: PurePosixPath
    transcript: Transcript | None = None
    other_exports: tuple[PurePosixPath, ...] = ()
    """Files that hold the same speech in another format."""
    recording: PurePosixPath | None = None
    metadata_row: MetadataRow | None = None
    speaker: str | None = None
    """The person's id, normalized."""
    raw_speaker_id: str | None = None
    partition: str | None = None
    task: str | None = None
    """The task that a release's layout implies."""
    diagnosis: str | None = None
    """The label as the user wrote it."""
    label_source: str | None = None
    """The source of `diagnosis`: `table`, `header` or `folder`."""
    label: int | None = None
    """The class index."""
    target_value: float | None = None
    """The continuous outcome."""
    errors: tuple[str, ...] = ()
    """Error messages about this transcript, each a complete clause without its path."""
    exclusion: RecordExclusion | None = None
    is_orphan_row: bool = False
    """True for a row of a label table that has no transcript."""
    speech_rows: tuple[SpeechRow, ...] = ()

    @classmethod
    def from_read_result(cls, result: ReadResult) -> Self:
        """Return the record of a file or table row that has been parsed."""
        return cls(result.path, result.transcript, result.other_exports, errors=(result.error,) if result.error else ())

    def with_speaker(self, raw_id: str | None) -> Self:
        """Return a copy whose speaker has the id `raw_id`."""
        return replace(
            self, speaker=raw_id and (identifiers.normalize_identifier(raw_id) or None), raw_speaker_id=raw_id
        )

    def with_errors(self, *messages: str) -> Self:
        """Return a copy with `messages` added to its errors."""
        return replace(self, errors=(*self.errors, *messages)) if messages else self

    def exclude(self, reason: ExclusionReason | str, detail: str = "") -> Self:
        """Return a copy that is excluded for `reason`, unless it is excluded already."""
        return self if self.exclusion else replace(self, exclusion=RecordExclusion(reason, detail))

    @property
    def header(self) -> Mapping[str, Any]:
        """The fields of the transcript's header."""
        return self.transcript.header if self.transcript else {}

    @property
    def metadata(self) -> Mapping[str, str]:
        """The standard fields of the metadata row, with the layout's task where the row has none."""
        fields = self.metadata_row.standard_fields if self.metadata_row else {}
        return {"task": self.task, **fields} if self.task else fields

    @property
    def has_person_id(self) -> bool:
        """Whether the corpus identifies the speaker, as opposed to treating each file as a separate person."""
        return self.person != str(self.path)

    @property
    def person(self) -> str:
        """The person's id, or the file's path if the corpus has no ids."""
        return self.speaker or str(self.path)
