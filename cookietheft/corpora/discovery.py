"""The first phase of corpus loading: finding and parsing the transcripts, and matching them to recordings."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cookietheft.corpora import layouts
from cookietheft.corpora.classes import ClassMapping
from cookietheft.corpora.comma_names import rejoin_names
from cookietheft.corpora.manifest import CorpusManifest, Transcriptions
from cookietheft.corpora.metadata import speech_table
from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.tables import Table, read_table
from cookietheft.corpora.pairing import pair_recordings
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.params import VOICES_OPTION_HINT, CorpusSpec
from cookietheft.recordings.speaker_turns import find_turn_file
from cookietheft.runtime.files import InputFile, list_files
from cookietheft.schema import RECORDING_SUFFIXES, TABLE_SUFFIXES
from cookietheft.transcripts.read import parse_transcript_text, read_transcript_collection
from cookietheft.transcripts.transcript import Transcript
from cookietheft.transcripts.utterance import Utterance

UNTRANSCRIBED_FORMAT = "recording, not yet transcribed"
"""The format of the placeholder transcript that stands for a recording until it is transcribed."""
_MAX_LABEL_LENGTH = 120


def discover_files(spec: CorpusSpec, transcriptions: Transcriptions | None = None) -> CorpusManifest:
    """Return a manifest with a record for each transcript in a directory, a zip file or a table of speech."""
    for path, option in ((spec.path, "--corpus"), (spec.labels, "--labels"), (spec.audio, "--audio")):
        if path and not path.exists():
            raise UserError(f"{path} does not exist; correct {option}, or this path in params.yaml")
    is_table = spec.path.is_file() and spec.path.suffix.lower() in TABLE_SUFFIXES
    manifest = CorpusManifest(spec, (), transcriptions, label_table=_read_label_table(spec))
    manifest = _read_speech_table(manifest) if is_table else _restore_comma_names(_read_transcript_files(manifest))
    if spec.audio:
        manifest = _add_recordings(manifest, _list_recordings(spec.audio, "--audio"))
    if not manifest.records and manifest.unpaired_recordings and not spec.audio:
        raise UserError(f"{spec.path} contains only recordings; pass --language and {VOICES_OPTION_HINT}")
    if not manifest.records:
        raise UserError(f"{spec.path} contains no transcripts, as files or as table rows; correct --corpus")
    if not (is_table or spec.labels) and (spec.file_column or spec.label_column or spec.text_column or spec.sheet):
        raise UserError("--sheet and the column options require a table; pass it as --labels")
    lacks_speaker_labels = all(
        record.transcript and not record.transcript.has_speaker_labels for record in manifest.records
    )
    if spec.participant and lacks_speaker_labels and not spec.voices:
        raise UserError(
            f"no transcript has speaker labels, so none matches --participant {spec.participant}; omit that option"
        )
    return manifest


def resolve_recordings(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the recordings that a corpus table specifies, and the word times of forced alignment."""
    records = [_resolve_recording(manifest, record) for record in manifest.records]
    paired = {str(record.recording) for record in records if record.path != record.recording}
    return replace(
        manifest,
        records=tuple(record for record in records if str(record.path) not in paired),
        unpaired_recordings=tuple(name for name in manifest.unpaired_recordings if name not in paired),
    )


def find_turn_files(recordings: Sequence[PurePosixPath], directory: Path) -> set[PurePosixPath]:
    """Return the speaker-turn files of `recordings`, relative to `directory`."""
    paths, directory = (find_turn_file(directory / recording) for recording in recordings), directory.absolute()
    contained_paths = (path for path in paths if path and path.is_relative_to(directory))
    return {PurePosixPath(path.relative_to(directory).as_posix()) for path in contained_paths}


def _read_label_table(spec: CorpusSpec) -> Table | None:
    if not spec.labels:
        return None
    return read_table(
        InputFile.from_path(spec.labels),
        spec.requested_columns,
        spec.sheet or layouts.get_default_sheets(spec.labels.name),
    )


def _restore_comma_names(manifest: CorpusManifest, *other_tables: Table) -> CorpusManifest:
    """Return `manifest` with the labels and headings in its options rejoined, where they contain a comma."""
    spec = manifest.spec
    name_lists = spec.cases, spec.controls, spec.classes, spec.covariates, spec.match, spec.follows_diagnosis
    if max(map(len, name_lists)) < 2:
        return manifest  # no option was split, so the tables' cells need not be scanned
    tables = [*filter(None, [manifest.label_table]), *other_tables, *manifest.layout.tables]
    headings = {heading for table in tables for heading in table.headings}
    labels = {cell for table in tables for row in table.rows for cell in row if len(cell) < _MAX_LABEL_LENGTH}
    for record in manifest.records:
        labels.update(record.path.parts[:-1], [record.header.get("diagnosis") or ""])
    available = {
        "cases": labels,
        "controls": labels,
        "classes": labels,
        "covariates": headings,
        "match": headings,
        "follows_diagnosis": headings,
    }
    options = {
        key: rejoin_names(getattr(spec, key), names, f"--{key.replace('_', '-')}") for key, names in available.items()
    }
    return replace(manifest, spec=spec.model_copy(update=options))


def _read_speech_table(manifest: CorpusManifest) -> CorpusManifest:
    spec = manifest.spec
    # With a separate label table, the options that name columns and sheets describe that table.
    uses_column_options = not manifest.label_table or manifest.label_table.is_corpus_table
    table = read_table(
        InputFile.from_path(spec.path), spec.requested_columns, spec.sheet if uses_column_options else []
    )
    manifest = _restore_comma_names(manifest, table)
    spec = manifest.spec
    columns = ColumnMapping.from_spec(
        table, spec, ("text", "file", "person", "label") if uses_column_options else ("text",)
    )
    records = speech_table.read_speech_records(columns, ClassMapping.from_spec(spec), spec)
    return replace(manifest, records=tuple(records), column_mappings=(columns,))


def _read_transcript_files(manifest: CorpusManifest) -> CorpusManifest:
    spec = manifest.spec
    files = list_files(spec.path)
    recordings = [file.path for file in files if file.suffix in RECORDING_SUFFIXES and not spec.audio]
    if spec.voices and not spec.audio:
        recordings = _list_recordings(spec.path, "--voices")
    turn_paths = find_turn_files(recordings, spec.path) if spec.voices == "turns" else set()
    label_file_name = spec.labels.name if spec.labels else None
    transcript_files = [
        file
        for file in layouts.filter_transcript_files(files)
        if file.path.name != label_file_name and file.path not in turn_paths
    ]
    # With speaker-turn files, --participant names a speaker in those files.
    options = spec.read_options.model_copy(update={"participant": None} if turn_paths else {})
    records = [
        TranscriptRecord.from_read_result(result) for result in read_transcript_collection(transcript_files, options)
    ]
    layout = layouts.detect_layout(layouts.TRANSCRIPT_LAYOUTS, records, files)
    records = layout.annotate_records(records, spec.task)
    records = [record for record in records if layout.suffix in (None, record.path.suffix.lower())]
    manifest = _add_recordings(replace(manifest, records=tuple(records), layout=layout), recordings)
    if spec.voices and not layout.is_release:
        layout = layouts.detect_layout(layouts.RECORDING_LAYOUTS, manifest.records, files)
        manifest = manifest.with_records(layout.annotate_records(manifest.records, spec.task))
    used_paths = turn_paths | {path for record in manifest.records for path in (record.path, *record.other_exports)}
    ignored = tuple(
        str(file.path) for file in files if file.path not in used_paths and file.suffix not in RECORDING_SUFFIXES
    )
    return replace(manifest, layout=layout, ignored_files=ignored, speaker_source=layout.speaker_source)


def _list_recordings(directory: Path, option: str) -> list[PurePosixPath]:
    files = list_files(directory) if directory.is_dir() else []
    if not (recordings := [file.path for file in files if file.suffix in RECORDING_SUFFIXES]):
        raise UserError(
            f"{option} requires a directory of recordings, and {directory} is not one; unzip it, or omit {option}"
        )
    return recordings


def _add_recordings(manifest: CorpusManifest, recordings: Sequence[PurePosixPath]) -> CorpusManifest:
    """Pair transcripts with recordings. With `--voices`, a recording that has no transcript gets its own record."""
    spec, records, unpaired = manifest.spec, [], list(manifest.unpaired_recordings)
    pairs = pair_recordings(
        [record.path for record in manifest.records], recordings, has_separate_root=bool(spec.audio)
    )
    for record in manifest.records:
        if copies := pairs.recordings.get(record.path):
            other_exports = record.other_exports + (() if spec.audio else tuple(copies))
            record = replace(record, recording=copies[0] if spec.uses_audio else None, other_exports=other_exports)
        records.append(record)
    # A release's transcripts are complete, so its unpaired recordings are chunks of the same speech.
    should_transcribe = spec.voices and not spec.audio and not (records and manifest.layout.suffix)
    for path, *copies in pairs.unpaired_recordings:
        if should_transcribe and not layouts.is_audio_chunk(path):
            record = _build_asr_record(path, manifest.transcriptions.texts if manifest.transcriptions else {})
            records.append(replace(record, recording=path, other_exports=tuple(copies)))
        else:
            unpaired.append(str(path))
    return replace(
        manifest,
        records=tuple(sorted(records, key=lambda record: record.path.parts) if should_transcribe else records),
        paired_count=len(pairs.recordings),
        ambiguous_pairs=pairs.ambiguous_pairs if spec.uses_audio else {},
        unpaired_recordings=tuple(unpaired),
    )


def _build_asr_record(path: PurePosixPath, texts: Mapping[str, str]) -> TranscriptRecord:
    """Return a recording's record. Before transcription, a placeholder lets its label and speaker be validated."""
    if str(path) not in texts:
        return TranscriptRecord(path, Transcript([Utterance("PAR", ["xxx"])], format=UNTRANSCRIBED_FORMAT))
    try:
        return TranscriptRecord(path, parse_transcript_text(texts[str(path)], ".cha"))
    except UserError as error:
        return TranscriptRecord(path, errors=(str(error),))


def _resolve_recording(manifest: CorpusManifest, record: TranscriptRecord) -> TranscriptRecord:
    spec, transcript = manifest.spec, record.transcript
    if not spec.uses_audio:
        return record
    cell = record.metadata_row.cells.get("recording") if record.metadata_row and manifest.has_corpus_table else None
    if cell is not None:
        record = replace(record, recording=PurePosixPath(cell.replace("\\", "/")) if cell else None)
    elif record.path in manifest.ambiguous_pairs:
        record = record.with_errors(
            f"the file may or may not be the transcript of {manifest.ambiguous_pairs[record.path]}; move each "
            "transcript beside its recording, or name the recording in the table's `recording` column"
        )
    if spec.audio and transcript and not (record.recording or transcript.has_word_times):
        record = record.with_errors(f"the transcript has no recording in {spec.audio.name}")
    alignments = manifest.transcriptions.alignments if manifest.transcriptions else {}
    if transcript and (alignment := alignments.get(str(record.path))):
        try:
            alignment.apply_to_transcript(transcript := deepcopy(transcript), str(record.recording))
        except UserError as error:
            return record.with_errors(str(error))
        record = replace(record, transcript=transcript)
    return record
