"""The phases of corpus loading that assign a speaker to each transcript."""

from dataclasses import replace

from cookietheft.corpora import speaker_ids, tasks
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.tables import is_same_heading
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.errors import UserError


def assign_speakers_from_paths(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the speakers that `--speaker-id` finds, unless a corpus table specifies them."""
    pattern = manifest.spec.speaker_id
    if not pattern or (manifest.label_table and manifest.label_table.is_corpus_table):
        return manifest
    records = speaker_ids.apply_speaker_id(manifest.records, pattern)
    return replace(manifest, records=tuple(records), speaker_source=f"--speaker-id {pattern}")


def assign_speakers_from_metadata(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the speakers from a table's column, or from the header field `--person-column`."""
    requested = manifest.spec.person_column
    if manifest.spec.speaker_id and not (requested or manifest.has_corpus_table):
        return manifest
    columns = next((columns for columns in reversed(manifest.column_mappings) if "person" in columns.roles), None)
    if columns:
        raw_ids = [record.metadata.get("person") for record in manifest.records]
        source = f"the column {columns.heading_by_role['person']}"
    elif requested:
        raw_ids = [_get_header_field(record, requested) for record in manifest.records]
        source = f"the header line {requested}"
        if not any(raw_ids):
            raise UserError(f"no table or header has the field {requested}; correct --person-column, or pass --labels")
    else:
        return manifest
    errors = [] if columns else [f"the transcript has no {requested} line in its header"]
    errors = ["the transcript has no person in the table"] if manifest.has_corpus_table else errors
    records = [
        record.with_speaker(raw_id) if raw_id else record.with_errors(*errors)
        for record, raw_id in zip(manifest.records, raw_ids)
    ]
    ids = [record.speaker for record in records if record.speaker]
    # A column that also names the files may identify visits and not people, unless its values recur.
    has_speaker_column = bool(columns and columns.roles["person"] != columns.roles.get("file"))
    identifies_speakers = requested or has_speaker_column or len(set(ids)) < len(ids)
    return replace(
        manifest,
        records=tuple(records),
        has_speaker_column=has_speaker_column,
        speaker_source=source if identifies_speakers else manifest.speaker_source,
    )


def resolve_speakers(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with ids that restart in each class separated, and with one person's tasks merged."""
    spec = manifest.spec
    if manifest.layout.is_release:
        return manifest
    records = speaker_ids.separate_restarted_ids(manifest.records, spec.ids_restart, manifest.has_speaker_column)
    requested_tasks = tasks.parse_task_option(spec.task)
    if len(requested_tasks) > 1 and (spec.speaker_id == "file" or not manifest.speaker_source):
        records = tasks.merge_speakers_across_tasks(records, requested_tasks)
    return manifest.with_records(records)


def _get_header_field(record: TranscriptRecord, name: str) -> str | None:
    return next((value for key, value in record.header.get("other", {}).items() if is_same_heading(key, name)), None)
