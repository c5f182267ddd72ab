"""The immutable state that passes from one phase of corpus loading to the next."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Self

from pydantic import BaseModel

from cookietheft.corpora.classes import ClassMapping
from cookietheft.corpora.layouts import Layout
from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.numbers import NumberReader
from cookietheft.corpora.metadata.tables import Table
from cookietheft.corpora.record import SpeechRow, TranscriptRecord
from cookietheft.params import ASRSpec, CorpusSpec
from cookietheft.recordings.alignment import Alignment
from cookietheft.schema import RecordingConditions


class Transcriptions(BaseModel):
    """The output of the transcribe stage. Each mapping is keyed by a file's path within the corpus."""

    recogniser: ASRSpec | None = None
    texts: dict[str, str] = {}
    """The ASR transcripts, in CHAT format."""
    alignments: dict[str, Alignment] = {}
    conditions: dict[str, RecordingConditions] = {}


@dataclass(frozen=True)
class CorpusManifest:
    """A corpus's transcript records, with the options and tables from which they were read."""

    spec: CorpusSpec
    records: tuple[TranscriptRecord, ...]
    transcriptions: Transcriptions | None = None
    layout: Layout = field(default_factory=Layout)
    label_table: Table | None = None
    """The table given as `--labels`."""
    column_mappings: tuple[ColumnMapping, ...] = ()
    """The tables that have been read or joined."""
    speaker_source: str | None = None
    """A description of what identifies the speakers, or None if nothing does."""
    has_speaker_column: bool = False
    """Whether a table has a speaker column that is distinct from its file column."""
    ignored_files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    paired_count: int = 0
    """The number of transcripts that have a recording."""
    unpaired_recordings: tuple[str, ...] = ()
    """The recordings that have no transcript and will not be transcribed."""
    ambiguous_pairs: Mapping[PurePosixPath, PurePosixPath] = field(default_factory=dict)
    """The candidate recording of each transcript whose pairing is ambiguous, by transcript path."""
    unmatched_exclusions: tuple[str, ...] = ()
    """The names of files or people to exclude that have not matched a record."""
    task_names: tuple[str, ...] = ()
    gem: str | None = None
    """The CHAT gem (task marker) to which transcripts are restricted when a single task is read."""
    language: str = "und"

    @property
    def speech_rows(self) -> list[tuple[TranscriptRecord, SpeechRow]]:
        """Each row of the corpus's table, with its record."""
        return [(record, row) for record in self.records for row in record.speech_rows]

    @property
    def included_records(self) -> list[TranscriptRecord]:
        """The records that are not excluded."""
        return [record for record in self.records if not record.exclusion]

    @property
    def has_corpus_table(self) -> bool:
        """Whether the labels come from a corpus table, whose cells override every heuristic."""
        return any(columns.table.is_corpus_table and "text" not in columns.roles for columns in self.column_mappings)

    @property
    def classes(self) -> ClassMapping:
        """The mapping from labels to classes."""
        return ClassMapping.from_spec(self.spec)

    @property
    def number_reader(self) -> NumberReader:
        """The parser of the tables' numeric columns."""
        has_semicolons = any(columns.table.separator == ";" for columns in self.column_mappings)
        return NumberReader(self.spec.decimal, self.spec.is_missing, self.spec.is_real, has_semicolons)

    def with_records(self, records: Iterable[TranscriptRecord]) -> Self:
        """Return a copy whose records are `records`."""
        return replace(self, records=tuple(records))

    def with_included_records(self, records: Iterable[TranscriptRecord]) -> Self:
        """Return a copy in which `records` replace `included_records`, one for one."""
        updated = iter(records)
        return self.with_records(record if record.exclusion else next(updated) for record in self.records)


type Phase = Callable[[CorpusManifest], CorpusManifest]
