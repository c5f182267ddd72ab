"""The directory layouts of known corpus releases. Each `Layout` handles its release's special cases."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import ClassVar, override

from cookietheft.corpora import speaker_ids
from cookietheft.corpora.classes import ClassMapping, get_default_class
from cookietheft.corpora.metadata.tables import Table, read_table
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.corpora.tasks import parse_task_option
from cookietheft.errors import UserError
from cookietheft.params import VOICES_OPTION_HINT, CorpusSpec
from cookietheft.runtime.files import InputFile
from cookietheft.transcripts.read import is_transcript_candidate
from cookietheft.transcripts.transcript import RecordingIssue

_DOCUMENTATION_FILE = re.compile(r"0?(read_?me|licen[cs]e|notes?|changelog|changes|metadata|citation)\b.*")
_RELEASE_TABLE = re.compile(
    r"pitt-data.*\.xlsx|.*meta_?data.*\.(txt|csv)|.*labels?.*\.(txt|tsv)|test_results.*|.*_list_.*\.csv"
)
_PITT_TASKS = ("cookie", "fluency", "recall", "sentence")


@dataclass(frozen=True)
class Layout:
    """The layout of a custom corpus. Each subclass describes a release."""

    name: ClassVar[str] = "own"
    """The stored identifier."""
    is_release: ClassVar[bool] = False
    """Whether the layout defines the labels and speakers, so that the checks for a user's mistakes do not apply."""
    suffix: ClassVar[str | None] = None
    """The suffix that all its transcripts have."""
    table_pattern: ClassVar[str] = "(?!)"
    """A regular expression for the lower-case names of its metadata tables."""
    speaker_source: ClassVar[str | None] = None
    speaker_pattern: ClassVar[str | None] = None
    """A regular expression that captures the participant's id in the names of a release with repeat visits."""
    selects_task_by_name: ClassVar[bool] = True
    reports_orphan_rows: ClassVar[bool] = True
    """Whether a row of its tables that has no transcript is an error."""
    reports_label_conflicts: ClassVar[bool] = True
    baseline_columns: ClassVar[tuple[str, ...]] = ()
    """The demographics that its tables give for the first visit only."""

    tables: Sequence[Table] = ()

    @property
    def display_name(self) -> str:
        """The name that `check` prints."""
        return self.name if self.is_release else "custom"

    @classmethod
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        """Return whether `records` have this layout."""
        return True

    def annotate_records(self, records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
        """Return `records` with the speakers, partitions and tasks that the layout implies."""
        return list(records)

    def allows_unlabelled(self, record: TranscriptRecord, has_label_table: bool) -> bool:
        """Return whether the release itself gives `record` no label."""
        return record.partition == "test"

    def uses_directory_labels(self, classes: ClassMapping) -> bool:
        """Return whether directory names can serve as labels."""
        return True


class Release(Layout):
    """The defaults of a published corpus."""

    is_release = True
    selects_task_by_name = False


class IflytekLayout(Release):
    """The iFLYTEK Alzheimer's disease recognition challenge, in Mandarin."""

    name, suffix, table_pattern = "iFLYTEK", ".tsv", r".*_list_.*\.csv"

    @classmethod
    @override
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        return sum(record.header.get("corpus") == "iflytek" for record in records) > len(records) / 2

    @override
    def allows_unlabelled(self, record: TranscriptRecord, has_label_table: bool) -> bool:
        return True


class AdressLayout(Release):
    """The ADReSS challenge."""

    name, speaker_source = "ADReSS", "the file's name"
    suffix: ClassVar[str | None] = ".cha"
    table_pattern = r".*\.(txt|csv)"  # the file of test labels is often renamed

    @classmethod
    @override
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        return _do_most_chat_paths_match(records, r"(.*/)?(cc|cd|test/transcription)/s\d+\.cha")

    @override
    def annotate_records(self, records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
        return [
            replace(record, partition="train" if {"cc", "cd"} & set(_get_directories(record)) else "test").with_speaker(
                record.path.stem
            )
            for record in records
        ]

    @override
    def allows_unlabelled(self, record: TranscriptRecord, has_label_table: bool) -> bool:
        return record.partition == "test" and not has_label_table


class PittLayout(Release):
    """DementiaBank's Pitt corpus."""

    name, suffix, table_pattern = "Pitt", ".cha", r"pitt-data.*\.xlsx"
    speaker_source = "the number that starts the file's name"
    speaker_pattern = r"^(\d+)-"
    reports_orphan_rows = False  # its spreadsheet lists people who have no transcript
    reports_label_conflicts = False
    baseline_columns = ("age", "mmse")

    @classmethod
    @override
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        if _do_most_chat_paths_match(records, rf"(.*/)?(control|dementia)/({'|'.join(_PITT_TASKS)})/\d+-\d+\.cha"):
            return True
        has_pitt_header = any(record.header.get("corpus") == "pitt" for record in records)
        return has_pitt_header and _do_most_chat_paths_match(records, r"(.*/)?\d+-\d+\.cha")

    @override
    def annotate_records(self, records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
        requested_tasks = [name.lower() for name in parse_task_option(task or "cookie")]
        annotated = []
        for record in speaker_ids.apply_speaker_id(records, self.speaker_pattern):
            if record.transcript and "education" in record.header:  # Pitt stores the MMSE in that field
                header = dict(record.header)
                header["mmse"] = header.pop("education")
                record = replace(record, transcript=replace(record.transcript, header=header))
            directory = next((name for name in _get_directories(record) if name in _PITT_TASKS), None)
            if directory and task != "all" and directory not in requested_tasks:
                record = record.exclude(ExclusionReason.OTHER_TASK, directory)
            annotated.append(record)
        return annotated

    @override
    def allows_unlabelled(self, record: TranscriptRecord, has_label_table: bool) -> bool:
        return True

    @override
    def uses_directory_labels(self, classes: ClassMapping) -> bool:
        # The Dementia directory also holds MCI and other diagnoses, so it is a label only on request.
        return bool(classes.requested_labels[1] and classes.get_class("Dementia"))


class AdressoLayout(AdressLayout):
    """The ADReSSo challenge, which has only recordings."""

    name, suffix, table_pattern = "ADReSSo", None, r"(?!adrs(o|dt|pt?)\d).*\.csv"

    @classmethod
    @override
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        stems = [record.path.stem.lower() for record in records]
        return all(re.fullmatch(r"adrs(o|dt|pt?)\d+", stem) for stem in stems) and not all(
            "p" in stem for stem in stems
        )

    @override
    def annotate_records(self, records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
        annotated = []
        for record in records:
            stem = record.path.stem.lower()
            if stem.startswith("adrsp"):
                record = record.exclude(ExclusionReason.OTHER_TASK, "progression")
            annotated.append(
                replace(record, partition="test" if stem.startswith("adrsdt") else "train").with_speaker(stem)
            )
        return annotated


class TaukadialLayout(Release):
    """The TAUKADIAL challenge, which has only recordings."""

    name, table_pattern, speaker_source = "TAUKADIAL", r".*\.csv", "the number in the file's name"
    selects_task_by_name = True

    @classmethod
    @override
    def matches_records(cls, records: Sequence[TranscriptRecord]) -> bool:
        return all(re.fullmatch(r"taukdial-\d+-\d", record.path.stem.lower()) for record in records)

    @override
    def annotate_records(self, records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
        annotated = []
        for record in records:
            _, speaker, picture = record.path.stem.split("-")
            partition = "test" if any("test" in name for name in _get_directories(record)) else "train"
            # The release mixes two languages, and does not state which each recording is in.
            if record.transcript and record.transcript.has_recording_issue(RecordingIssue.OTHER_LANGUAGE):
                record = record.exclude(ExclusionReason.OTHER_LANGUAGE)
            annotated.append(replace(record, partition=partition, task=f"picture{picture}").with_speaker(speaker))
        return annotated


TRANSCRIPT_LAYOUTS: tuple[type[Layout], ...] = (IflytekLayout, AdressLayout, PittLayout)
RECORDING_LAYOUTS: tuple[type[Layout], ...] = (AdressoLayout, TaukadialLayout)


def detect_layout(
    candidates: Sequence[type[Layout]], records: Sequence[TranscriptRecord], files: Sequence[InputFile]
) -> Layout:
    """Return the first of `candidates` that `records` match, with its tables from `files`, or the custom layout."""
    layout = next((candidate for candidate in candidates if candidate.matches_records(records)), None)
    return layout(_read_release_tables(files, layout.table_pattern)) if layout else Layout()


def apply_layout_defaults(spec: CorpusSpec) -> CorpusSpec:
    """Return `spec` with its unset options filled from the ADReSSo or TAUKADIAL defaults."""
    defaults: dict[str, object] = {}
    if spec.path.is_dir() and not spec.audio:
        if any(spec.path.rglob("adrs[od]*.wav")):
            defaults = {"language": "en", "voices": "turns"}
        elif any(spec.path.rglob("taukdial-*.wav")):
            defaults = {"voices": "one"}
            defaults |= {} if spec.classes or spec.target else {"cases": ["MCI"], "controls": ["NC"]}
    if spec.recogniser and not (spec.voices or spec.audio or defaults):
        raise UserError(f"--recogniser requires {VOICES_OPTION_HINT}")
    return spec.model_copy(update={key: value for key, value in defaults.items() if not getattr(spec, key)})


def filter_transcript_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the files that may be transcripts, without documentation and a release's tables."""
    return [file for file in files if not _is_documentation_or_release_table(file) and is_transcript_candidate(file)]


def is_release_table(file: InputFile) -> bool:
    """Return whether `file` has the name of a release's metadata table."""
    return bool(_RELEASE_TABLE.fullmatch(file.path.name.lower()))


def get_default_sheets(name: str) -> list[str]:
    """Return the sheets to read by default from the workbook named `name`."""
    return ["data"] if name.lower().startswith("pitt-data") else []


def is_audio_chunk(recording: PurePath) -> bool:
    """Return whether `recording` is one of the short chunks that ADReSS ships beside each whole recording."""
    return any("audio-chunks" in directory.lower() for directory in recording.parts[:-1])


def _is_documentation_or_release_table(file: InputFile) -> bool:
    if _DOCUMENTATION_FILE.fullmatch(file.path.name.lower()):
        return True
    return is_release_table(file) and all(get_default_class(directory) is None for directory in file.path.parts[:-1])


def _get_directories(record: TranscriptRecord) -> list[str]:
    return [name.lower() for name in record.path.parts[:-1]]


def _do_most_chat_paths_match(records: Sequence[TranscriptRecord], pattern: str) -> bool:
    paths = [str(record.path).lower() for record in records if record.path.suffix.lower() == ".cha"]
    return sum(bool(re.fullmatch(pattern, path)) for path in paths) > len(paths) / 2


def _read_release_tables(files: Sequence[InputFile], pattern: str) -> list[Table]:
    tables = []
    for file in files:
        if re.fullmatch(pattern, file.path.name.lower()):
            try:
                tables.append(read_table(file, sheets=get_default_sheets(file.path.name)))
            except UserError:
                if is_release_table(file) and not file.path.name.startswith("test_results"):
                    raise
    return [table for table in tables if table.rows and table.find_columns_by_role("label", "age", "mmse")]
