"""Keeping participant-level and baseline values from overriding or filling in visit-level values."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.tables import find_heading
from cookietheft.corpora.metadata.timepoints import parse_visit_cell, parse_visit_paths
from cookietheft.corpora.metadata.variables import parse_sex_values
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.runtime.headings import is_baseline_heading
from cookietheft.schema import PARTICIPANT_COLUMNS, VISIT_LEVEL_COLUMNS


def resolve_value_levels(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` without the table values that do not describe their transcript's visit.

    Where the transcripts' headers have a variable, a participant-level column of it is not used. A baseline column
    applies only to first visits. A corpus table states every value, so it is left unchanged.
    """
    records, notes = list(manifest.records), list(manifest.notes)
    mappings = [replace(columns, roles=dict(columns.roles)) for columns in manifest.column_mappings]
    for columns in mappings:
        if columns.table.is_corpus_table:
            continue
        headings = columns.heading_by_role
        is_release_sheet = re.fullmatch(manifest.layout.table_pattern, PurePosixPath(columns.table.name).name.lower())
        for name in (*VISIT_LEVEL_COLUMNS, *columns.variable_indices):
            if (heading := headings.get(name) or headings.get(f"variable {name}")) is None:
                continue
            is_baseline = name in VISIT_LEVEL_COLUMNS and (
                is_baseline_heading(heading) or (name in manifest.layout.baseline_columns and is_release_sheet)
            )
            if (is_baseline or name in columns.person_level_names) and _has_header_field(records, name):
                records = [_remove_value(record, columns, name, heading) for record in records]
                columns.roles.pop(name, None)
            elif is_baseline and (later_visits := _find_later_visits(records)):
                records = [
                    _remove_value(record, columns, name, heading) if record in later_visits else record
                    for record in records
                ]
                notes.append(
                    f"in {columns.table.name}, the column {heading!r} is a baseline value, so {name} is missing for "
                    f"{len(later_visits)} transcripts that may be later visits"
                )
        sex_cells = [record.metadata.get("sex", "") for record in records]
        if "sex" in headings and _has_header_field(records, "sex") and not any(parse_sex_values(sex_cells)):
            records = [_remove_value(record, columns, "sex", headings["sex"]) for record in records]  # numeric codes
            del columns.roles["sex"]
    return replace(manifest, records=tuple(records), notes=tuple(notes), column_mappings=tuple(mappings))


def _has_header_field(records: Sequence[TranscriptRecord], name: str) -> bool:
    if name in PARTICIPANT_COLUMNS:
        return any(record.header.get(name) for record in records)
    return any(find_heading(name, record.header.get("other", {})) for record in records)


def _remove_value(record: TranscriptRecord, columns: ColumnMapping, name: str, heading: str) -> TranscriptRecord:
    if not (row := record.metadata_row) or row.get_source_table(name) != columns.table.name:
        return record
    return replace(record, metadata_row=row.without_values([name], [heading]))


def _find_later_visits(records: Sequence[TranscriptRecord]) -> Collection[TranscriptRecord]:
    """Return the records that are not known to be a first visit."""
    visits = parse_visit_paths(
        {record: (record.path, record.raw_speaker_id or record.path.name) for record in records}
    ) | {record: parse_visit_cell(record.metadata["visit"]) for record in records if "visit" in record.metadata}
    first_number = min([1, *(point.number for visit in visits.values() for point in visit.timepoints)])
    transcript_counts = Counter(record.person for record in records)
    has_repeats = max(transcript_counts.values()) > 1
    first_dates: dict[str, tuple[int, int, int]] = {}
    for record, visit in visits.items():
        if visit.dates:
            first_dates[record.person] = min(first_dates.get(record.person, min(visit.dates)), *visit.dates)

    def is_first_visit(record: TranscriptRecord) -> bool:
        visit = visits[record]
        if visit.is_baseline or visit.dates:
            return visit.is_baseline or first_dates[record.person] in visit.dates
        if visit.timepoints and (has_repeats or visit.timepoints[0].unit or "visit" in record.metadata):
            return visit.timepoints[0].number == first_number
        return transcript_counts[record.person] == 1

    return {record for record in records if not (record.is_orphan_row or is_first_visit(record))}


def describe_variable_sources(manifest: CorpusManifest) -> dict[str, dict[str, int]]:
    """Return, for each demographic, the target and each covariate, the number of transcripts from each source."""
    mappings = {columns.table.name: columns for columns in manifest.column_mappings}
    custom_names = [name for name, role in manifest.spec.variable_roles.items() if not role]
    sources: dict[str, Counter[str]] = {name: Counter() for name in (*PARTICIPANT_COLUMNS, *custom_names)}
    for name, counts in sources.items():
        table_sources = {table: columns.describe_source(name) for table, columns in mappings.items()}
        for record in manifest.included_records:
            if (row := record.metadata_row) and row.field_values.get(name):
                counts[table_sources[row.get_source_table(name)]] += 1
            elif _has_header_field([record], name):
                counts["the transcript's header"] += 1
    return {name: dict(counts) for name, counts in sources.items() if counts}
