"""Reading of a table that contains the speech itself, with one row per participant, visit or utterance."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from pathlib import PurePosixPath
from statistics import median

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import ClassMapping, is_number, normalize_label
from cookietheft.corpora.metadata.columns import ColumnMapping, has_duplicate_values, is_row_number
from cookietheft.corpora.record import MetadataRow, TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.transcripts.language import tokenize_characters
from cookietheft.transcripts.read import SpeechCell, parse_speech_rows
from cookietheft.transcripts.speakers import SPEAKER_ROLES

_UTTERANCE_WORD_THRESHOLD = 20
"""Rows whose median word count is below this may be single utterances."""


def read_speech_records(columns: ColumnMapping, classes: ClassMapping, spec: CorpusSpec) -> list[TranscriptRecord]:
    """Assign the remaining roles in `columns`, and return a record for each transcript in its table."""
    explicit_roles = set(columns.roles)
    _assign_text_column(columns)
    columns.assign_demographic_columns()
    _assign_file_column(columns)
    _assign_speaker_column(columns)
    columns.assign_person_column()
    columns.assign_label_column(classes)
    if "file" not in columns.roles and "person" in columns.roles:
        columns.roles["file"] = columns.roles["person"]
    columns.validate_no_blank_cells("file")
    columns.validate_no_blank_cells("person")

    table, metadata_rows = columns.table, columns.build_metadata_rows()
    rows_by_path = (
        _group_utterance_rows(columns) if _has_utterance_rows(columns, explicit_roles) else _index_visit_rows(columns)
    )
    speakers = table.get_cells(columns.roles["speaker"]) if "speaker" in columns.roles else [None] * len(table.rows)
    texts = table.get_cells(columns.roles["text"])
    speech_cells = {
        path: [SpeechCell(texts[row], speakers[row]) for row in rows] for path, rows in rows_by_path.items()
    }
    return [
        _attach_rows(
            TranscriptRecord.from_read_result(result),
            [metadata_rows[row] for row in rows_by_path[result.path]],
            columns,
        )
        for result in parse_speech_rows(speech_cells, spec.read_options)
    ]


def _assign_text_column(columns: ColumnMapping) -> None:
    if "text" in columns.roles:
        return
    table, candidates = columns.table, columns.find_unassigned_columns("text")
    if not candidates:
        raise UserError(
            f"{table.name} has no `text` column; specify it with --text-column or, if the table contains only labels, "
            "pass the table as --labels and the transcript directory as --corpus"
        )
    speech_columns = [
        column for column in candidates if any(len(tokenize_characters(cell)) > 2 for cell in table.get_cells(column))
    ]
    if len(speech_columns) > 1:
        raise table.build_ambiguous_column_error(speech_columns, "the speech", "--text-column")
    columns.roles["text"] = (speech_columns or candidates)[0]


def _assign_file_column(columns: ColumnMapping) -> None:
    """Assign the column that identifies each transcript. An id column with duplicates is left for the person role."""
    if "file" in columns.roles:
        return
    table = columns.table
    counter_columns = [
        column for column in columns.find_unassigned_columns("counter") if not is_row_number(table, column)
    ]
    unique_columns = [
        column
        for column in columns.find_unassigned_columns("id") + counter_columns
        if not has_duplicate_values(table.get_cells(column))
    ]
    if candidates := [
        column for column in columns.find_unassigned_columns("file") + unique_columns if any(table.get_cells(column))
    ]:
        columns.roles["file"] = candidates[0]


def _assign_speaker_column(columns: ColumnMapping) -> None:
    """Assign the column of each row's speaker: one that contains speaker roles, or that varies within a recording."""
    table = columns.table
    key_columns = [
        column for role, column in columns.roles.items() if role in ("file", "person")
    ] + columns.find_unassigned_columns("id")
    for column in columns.find_unassigned_columns():
        cells = table.get_cells(column)
        has_speaker_roles = (
            len(set(cells)) <= 12 and len({SPEAKER_ROLES.get(cell.casefold()) for cell in cells} - {None}) > 0
        )
        varies_within_recording = any(
            len(set(zip(table.get_cells(key_column), cells))) > len(set(table.get_cells(key_column)))
            for key_column in key_columns
        )
        if (has_speaker_roles and len(set(cells)) > 1) or (
            varies_within_recording and column in table.find_columns_by_role("person") and has_duplicate_values(cells)
        ):
            columns.roles["speaker"] = column
            return


def _has_utterance_rows(columns: ColumnMapping, explicit_roles: set[str]) -> bool:
    """Return whether each row is an utterance rather than a visit. `explicit_roles` are those set by options."""
    table, file_column = columns.table, columns.roles.get("file")
    if "speaker" in columns.roles:
        if file_column is None or not has_duplicate_values(table.get_cells(file_column)):
            raise UserError(
                f"{table.name} has a row for each turn; "
                "specify the column that identifies the recording with --file-column"
            )
        return True
    if file_column is None or not has_duplicate_values(table.get_cells(file_column)):
        return False
    if "file" in explicit_roles or file_column in table.find_columns_by_role("file"):
        return True
    median_word_count = median(len(tokenize_characters(cell)) for cell in table.get_cells(columns.roles["text"]))
    if (
        median_word_count < _UTTERANCE_WORD_THRESHOLD
        and len(table.rows) >= 2 * len(set(table.get_cells(file_column)))
        and "person" not in explicit_roles
    ):
        heading = table.headings[file_column]
        raise UserError(
            f"in {table.name}, the column {heading!r} has duplicate values and the texts are short; pass "
            f"--file-column {heading!r} if each row is an utterance, or --person-column {heading!r} if each is a visit"
        )
    return False


def _index_visit_rows(columns: ColumnMapping) -> dict[PurePosixPath, list[int]]:
    """Return the row indices by transcript path, with one row per transcript."""
    table = columns.table
    if "file" not in columns.roles:
        return _build_unique_paths(
            [(f"row{row_number}", [row]) for row, row_number in enumerate(table.row_numbers)], columns
        )
    return _build_unique_paths(
        [(name, [row]) for row, name in enumerate(table.get_cells(columns.roles["file"]))], columns
    )


def _group_utterance_rows(columns: ColumnMapping) -> dict[PurePosixPath, list[int]]:
    """Return the row indices by transcript path.

    Rows with the same file name form one transcript, unless a column such as `visit` splits them into blocks.
    """
    table = columns.table
    cells = table.get_cells(columns.roles["file"])
    rows_by_name: dict[str, list[int]] = defaultdict(list)
    for row, cell in enumerate(cells):
        rows_by_name[identifiers.normalize_identifier(cell)].append(row)
    block_columns = [
        column
        for column in columns.find_unassigned_columns()
        if _is_block_column(table.get_cells(column), list(rows_by_name.values()), columns, column)
    ]
    if block_columns:
        columns.roles["visit"] = block_columns[0]
        columns.roles.setdefault("person", columns.roles["file"])
    blocks = (
        list(block)
        for rows in rows_by_name.values()
        for _, block in groupby(rows, lambda row: [table.rows[row][column] for column in block_columns])
    )
    return _build_unique_paths([(cells[block[0]], block) for block in blocks], columns)


def _is_block_column(cells: list[str], rows_by_recording: list[list[int]], columns: ColumnMapping, column: int) -> bool:
    """Return whether `cells` split recordings into long runs of equal values.

    Raise `UserError` if they alternate like speaker names, and no speaker column is known.
    """
    run_count = sum(len(list(groupby(cells[row] for row in rows))) for rows in rows_by_recording)
    value_count = sum(len({cells[row] for row in rows}) for rows in rows_by_recording)
    if value_count == len(rows_by_recording) or not all(cells):
        return False
    has_few_text_values = len(set(cells)) <= 4 and not any(map(is_number, cells))
    if "speaker" not in columns.roles and has_few_text_values and run_count > value_count:
        heading = columns.table.headings[column]
        raise UserError(
            f"in {columns.table.name}, the column {heading!r} alternates within a recording; "
            "rename it to `speaker` if it identifies the speaker, or else delete it"
        )
    return run_count == value_count and 2 * run_count <= len(cells)


def _build_unique_paths(
    transcripts: list[tuple[str, list[int]]], columns: ColumnMapping
) -> dict[PurePosixPath, list[int]]:
    """Return the row indices by path, given (name, row indices) pairs. A duplicate name gets its first row's number."""
    transcripts_by_name = defaultdict(list)
    for name, rows in transcripts:
        transcripts_by_name[identifiers.normalize_identifier(name)].append(rows)
    rows_by_path = {}
    for name, rows in transcripts:
        path = PurePosixPath(
            f"{name}@row{columns.table.row_numbers[rows[0]]}"
            if len(transcripts_by_name[identifiers.normalize_identifier(name)]) > 1
            else name
        )
        if path in rows_by_path:  # row numbers repeat across sheets
            path = path.with_name(f"{path.name}-{rows[0]}")
        rows_by_path[path] = rows
    return rows_by_path


def _attach_rows(record: TranscriptRecord, rows: list[MetadataRow], columns: ColumnMapping) -> TranscriptRecord:
    """Return `record` with the metadata on which all its `rows` agree."""
    errors = list(record.errors)
    fields: dict[str, str] = {}
    for row in rows:
        for name, value in row.field_values.items():
            if value and normalize_label(fields.setdefault(name, value)) != normalize_label(value):
                errors.append(f"the transcript's {name} changes in {row.location}; use a distinct name for each visit")
                break
    if "person" in columns.roles and "person" not in fields:
        fields["person"] = record.path.name.partition("@row")[0]
    other_cells = {
        name: cell for name, cell in rows[0].other_cells.items() if all(row.other_cells[name] == cell for row in rows)
    }
    variable_cells = {name: fields.pop(name, "") for name in rows[0].variable_cells}
    cells = {name: cell for name, cell in rows[0].cells.items() if all(row.cells[name] == cell for row in rows)}
    metadata_row = replace(
        rows[0], standard_fields=fields, other_cells=other_cells, variable_cells=variable_cells, cells=cells
    )
    return replace(record, metadata_row=metadata_row, errors=tuple(errors[:1]))
