"""The join of a metadata table to transcripts. If two columns could be the key, an error asks the user to choose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import PurePosixPath

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import ClassMapping, normalize_label
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata import wide_format
from cookietheft.corpora.metadata.columns import ColumnMapping, has_duplicate_values, is_row_number
from cookietheft.corpora.metadata.tables import is_identifier_heading
from cookietheft.corpora.metadata.visit_matching import VisitMatcher, group_rows_by_record
from cookietheft.corpora.name_index import NameIndex
from cookietheft.corpora.record import MetadataRow, TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.schema import PARTICIPANT_COLUMNS

_MIN_RELATIVE_COVERAGE = 0.8
"""A candidate column must match at least this proportion of the largest number of matched records."""
_MAX_FIELDS = 12
MATCHED_ONLY_HINT = "if this is intended, pass --matched-only"


class UnmatchedTableError(UserError):
    """No column of a table matches the corpus."""


class _JoinIndex(NameIndex):
    """A `NameIndex` that can also match a cell to a part of a path."""

    def __init__(self, records: Sequence[TranscriptRecord]) -> None:
        super().__init__(records)
        self.by_path_part: dict[tuple[str, ...], list[TranscriptRecord]] = defaultdict(list)
        """The records by each span of their paths' fields, such as `PA-002` for `PA-002_wallet.txt`.

        It is empty until `index_path_parts` is called.
        """

    def index_path_parts(self, records: Sequence[TranscriptRecord]) -> None:
        """Add `records` to `by_path_part`."""
        for record in records:
            spans = set()
            for part in (*record.path.parts[:-1], identifiers.get_stem(record.path)):
                fields = identifiers.split_fields(part)[:_MAX_FIELDS]
                spans |= {" ".join(fields[start:end]) for start, end in combinations(range(len(fields) + 1), 2)}
            for tokens in {tuple(identifiers.tokenize_identifier(span)) for span in spans}:
                self.by_path_part[tokens].append(record)

    def find_by_cell(self, cell: str) -> list[TranscriptRecord]:
        """Return the records that match `cell`: by path part if those are indexed, or else by path or participant."""
        if self.by_path_part:
            return self.by_path_part.get(
                tuple(identifiers.tokenize_identifier(identifiers.normalize_identifier(cell))), []
            )
        return self.find_by_path(cell) or self.find_by_person(cell)


def join_table(
    columns: ColumnMapping, manifest: CorpusManifest
) -> tuple[ColumnMapping, list[TranscriptRecord], list[TranscriptRecord]]:
    """Return the completed mapping, the records with their metadata rows, and a record for each unmatched row."""
    records, classes, index = manifest.records, manifest.classes, _JoinIndex(manifest.records)
    if "file" not in columns.roles:
        _assign_partial_match_column(columns, index, records)
    if "file" not in columns.roles:
        columns.roles["file"] = _find_file_column(columns, index)
    columns.assign_person_column()
    if is_custom_table := not (columns.table.is_corpus_table or manifest.layout.is_release):
        columns = _reshape_wide_table(columns, index, manifest.spec)
    columns.assign_demographic_columns()
    columns.assign_label_column(classes)
    table, cells = columns.table, columns.table.get_cells(columns.roles["file"])
    person_matches = [_match_row(cell, index, row, classes) for cell, row in zip(cells, columns.build_metadata_rows())]
    matcher = VisitMatcher(columns, person_matches)
    matcher.match_visits()
    if not table.is_corpus_table:
        columns.validate_no_blank_cells(
            "person", [row_index for row_index, matches in enumerate(matcher.matches) if matches]
        )
    rows = [
        row if index.find_by_path(cell) else replace(row, file=None)
        for cell, row in zip(cells, columns.build_metadata_rows())
    ]
    person_level_rows = _extract_person_level_values(columns, rows, matcher)
    if is_custom_table and columns.person_level_names and "visit" not in columns.roles and not manifest.spec.task:
        wide_format.validate_no_later_scores(columns)
    visit_indices_by_record, joined = group_rows_by_record(matcher.matches), {record: record for record in records}
    for record, person_row_indices in group_rows_by_record(person_matches).items():
        if visit_row_indices := sorted(set(visit_indices_by_record[record]) - matcher.person_rows):
            for row_index in visit_row_indices:
                joined[record] = _attach_row(joined[record], rows[row_index], table.is_corpus_table)
            for row_index in person_row_indices if person_level_rows else ():
                joined[record] = _fill_row(joined[record], person_level_rows[row_index])
        elif not manifest.layout.is_release or "label" in columns.roles:
            joined[record] = record.with_errors(_format_missing_visit_error(columns))
    orphans = [
        TranscriptRecord(
            PurePosixPath(cells[row_index] or f"row {rows[row_index].row_number}"),
            metadata_row=rows[row_index],
            errors=(f"the row in {table.name} matches no transcript; {MATCHED_ONLY_HINT}",),
            is_orphan_row=True,
        )
        for row_index, matches in enumerate(matcher.matches)
        if not matches
        and _requires_transcript(columns, rows[row_index], has_other_visits=bool(person_matches[row_index]))
    ]
    return columns, list(joined.values()), orphans


def _reshape_wide_table(columns: ColumnMapping, index: _JoinIndex, spec: CorpusSpec) -> ColumnMapping:
    """Return the mapping of the table in long format, if it has columns for visits that the file names identify."""

    def find_matches(mapping: ColumnMapping) -> list[list[TranscriptRecord]]:
        return list(map(index.find_by_cell, mapping.table.get_cells(mapping.roles["file"])))

    if not (wide_columns := wide_format.find_wide_columns(columns, spec)):
        return columns
    matches = find_matches(columns)
    if any(len(rows) > 1 for rows in group_rows_by_record(matches).values()):  # the table is long already
        return columns
    reshaped = wide_format.reshape_to_long(columns, wide_columns, spec)
    matcher, visit_column = VisitMatcher(reshaped, find_matches(reshaped)), reshaped.roles["visit"]
    if matcher.count_identified_records(visit_column):
        # If no file belongs to the first column, the columns may count from 0 and the files from 1.
        if not matcher.matches_any_file(visit_column, next(iter(next(iter(wide_columns.values()))))):
            raise wide_format.build_unmatched_visits_error(columns, wide_columns)
        return reshaped
    speakers = [record.speaker or str(row_index) for row_index, records in enumerate(matches) for record in records]
    has_repeats = has_duplicate_values(speakers) or (
        "person" in columns.roles and has_duplicate_values(columns.table.get_cells(columns.roles["person"]))
    )
    if has_repeats and not spec.task and any(map(columns.table.has_heading, wide_columns)):
        raise wide_format.build_unmatched_visits_error(columns, wide_columns)
    return columns


def _extract_person_level_values(
    columns: ColumnMapping, rows: Sequence[MetadataRow], matcher: VisitMatcher
) -> list[MetadataRow]:
    """Return each row with only the values that apply to all its participant's visits, and record their names.

    Those are the sex, the education, and each column of `matcher.person_rows` that is blank in every visit row.
    """
    names = {name for row in rows for name in row.field_values} - {"visit", "person"}
    if "visit" not in columns.roles:
        if "task" not in names and any(len(records) > 1 for records in matcher.matches):
            columns.person_level_names = names
        return []
    visit_rows = [
        row for index, row in enumerate(rows) if index not in matcher.person_rows and "visit" in row.standard_fields
    ]
    visit_names = {name for row in visit_rows for name, cell in row.field_values.items() if cell}
    constant_names = {"sex", "education"}
    # REDCap shows an instrument's fields only in the event that collects it.
    label_visits = {row.standard_fields.get("visit") for row in rows if "label" in row.standard_fields}
    if len(label_visits) == 1 and "event" in columns.heading_by_role["visit"].casefold():
        constant_names.add("label")
    columns.person_level_names = names - visit_names
    visit_headings = {heading for row in visit_rows for heading, cell in row.cells.items() if cell}
    constant_headings = {columns.heading_by_role.get(name) for name in constant_names}
    person_level_rows = []
    for index, row in enumerate(rows):
        unshared_names, unshared_headings = (
            (visit_names, visit_headings) if index in matcher.person_rows else (set(row.field_values), set(row.cells))
        )
        person_level_rows.append(
            row.without_values(unshared_names - constant_names, unshared_headings - constant_headings)
        )
    return person_level_rows


def _fill_row(record: TranscriptRecord, person_level_row: MetadataRow) -> TranscriptRecord:
    assert record.metadata_row
    return replace(record, metadata_row=record.metadata_row.fill_from(person_level_row))


def _format_missing_visit_error(columns: ColumnMapping) -> str:
    visit_heading = columns.heading_by_role.get("visit")
    if columns.source_headings:
        headings = ", ".join(map(repr, next(iter(columns.source_headings.values()))))
        problem = f"none of the columns {headings} is for the visit in the file name"
    else:
        column_hint = f" (see the column {visit_heading!r})" if visit_heading else ""
        problem = f"no row of the participant has the file name's visit, date or task{column_hint}"
    return f"in {columns.table.name}, {problem}; add that visit, or exclude such files with --matched-only"


def _requires_transcript(columns: ColumnMapping, row: MetadataRow, has_other_visits: bool) -> bool:
    """Return whether `row` has values that need a transcript. A visit row reshaped from wide format needs none."""
    if columns.source_headings:
        return "visit" not in row.standard_fields and not has_other_visits
    ignored_names = ("person", "visit") if has_other_visits else ()
    return any(value for name, value in row.field_values.items() if name not in ignored_names)


def _assign_partial_match_column(
    columns: ColumnMapping, index: _JoinIndex, records: Sequence[TranscriptRecord]
) -> None:
    """If no column matches half of the whole file names, use an id column that matches a part, such as `PA-002`."""
    table = columns.table
    id_columns = [
        column for column in columns.find_unassigned_columns() if is_identifier_heading(table.headings[column])
    ]
    id_columns = [columns.roles["person"]] if "person" in columns.roles else id_columns
    full_match_counts = (
        sum(bool(index.find_by_cell(cell)) for cell in table.get_cells(column))
        for column in {*id_columns, *columns.find_unassigned_columns()}
    )
    if 2 * max(full_match_counts, default=0) >= min(len(records), len(table.rows)):
        return
    index.index_path_parts(records)
    coverage = {
        column: len({record for cell in table.get_cells(column) for record in index.find_by_cell(cell)})
        for column in id_columns
    }
    top_columns = [
        column
        for column in id_columns
        if coverage[column] and coverage[column] >= _MIN_RELATIVE_COVERAGE * max(coverage.values())
    ]
    if len(top_columns) > 1:
        raise table.build_ambiguous_column_error(top_columns, "the participant id in the file names", "--person-column")
    if top_columns:
        columns.roles["file"] = columns.roles["person"] = top_columns[0]
    else:
        index.by_path_part.clear()


def _find_file_column(columns: ColumnMapping, index: _JoinIndex) -> int:
    """Return the index of the column that best identifies the transcripts."""
    table = columns.table
    attribute_columns = table.find_columns_by_role("label", *PARTICIPANT_COLUMNS)
    candidates = [column for column in columns.find_unassigned_columns() if column not in attribute_columns]
    candidates += [columns.roles["person"]] if "person" in columns.roles else []
    matches = {column: [index.find_by_cell(cell) for cell in table.get_cells(column)] for column in candidates}
    coverage = {column: len({record for records in matches[column] for record in records}) for column in candidates}
    if not any(coverage.values()):
        raise UnmatchedTableError(
            f"no row of {table.name} matches a transcript; "
            "add a `file` column, or pass --speaker-id if the table lists participants"
        )
    top_columns = [
        column for column in candidates if coverage[column] >= _MIN_RELATIVE_COVERAGE * max(coverage.values())
    ]
    key_candidates = [column for column in top_columns if not is_row_number(table, column)]
    if not key_candidates:
        heading = table.headings[top_columns[0]]
        raise UserError(
            f"in {table.name}, only the column {heading!r} matches the file names, and it looks like a row number; "
            "if it does identify the files, specify it with --file-column"
        )
    key_candidates = [
        column for column in key_candidates if column in table.find_columns_by_role("file")
    ] or key_candidates
    best = max(key_candidates, key=lambda column: (coverage[column], -sum(map(len, matches[column]))))
    for other in key_candidates:
        if any(
            best_records and other_records and not set(best_records) <= set(other_records)
            for best_records, other_records in zip(matches[best], matches[other])
        ):
            raise table.build_ambiguous_column_error(sorted([best, other]), "the file name", "--file-column")
    return best


def _match_row(cell: str, index: _JoinIndex, row: MetadataRow, classes: ClassMapping) -> list[TranscriptRecord]:
    """Return the records that match `cell`, preferring those in the directory of the row's label.

    The same file name may occur in the directory of each class.
    """
    matches, label = index.find_by_cell(cell), row.standard_fields.get("label", "")

    def matches_label(directory: str) -> bool:
        label_class = classes.get_class_or_default(label)
        is_same_class = label_class is not None and label_class == classes.get_class_or_default(directory)
        return is_same_class or normalize_label(directory) == normalize_label(label)

    label_matches = [record for record in matches if any(map(matches_label, record.path.parts[:-1]))]
    return label_matches or matches


def _attach_row(record: TranscriptRecord, row: MetadataRow, is_corpus_table: bool) -> TranscriptRecord:
    """Return `record` with `row` merged into its metadata, and with an error for each value that conflicts."""
    previous = record.metadata_row
    if previous is None or (is_corpus_table and previous.table_name != row.table_name):
        return replace(record, metadata_row=row)
    known_values = {**record.metadata, **previous.variable_cells}
    errors = [
        f"the {name} value differs between {previous.location} and {row.location}; "
        "put the visit's number or date in each row and file name, or the file name in each row"
        for name, value in row.field_values.items()
        if name != "visit" and value and normalize_label(known_values.get(name) or value) != normalize_label(value)
    ]
    return replace(record, metadata_row=previous.fill_from(row)).with_errors(*errors)
