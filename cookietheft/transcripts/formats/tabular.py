"""The reader for a table of one recording's turns: Whisper's .tsv, a Word table, or ELAN's tab-delimited export."""

import re

from cookietheft.errors import UserError
from cookietheft.runtime.files import iter_csv_rows
from cookietheft.runtime.headings import find_header_row, find_turn_columns
from cookietheft.transcripts.formats.lines import HEADING_MARKER, set_header_field
from cookietheft.transcripts.formats.subtitles import build_document_from_cues
from cookietheft.transcripts.formats.tiers import Tier, build_document_from_tiers
from cookietheft.transcripts.transcript import Omission
from cookietheft.transcripts.turns import ParsedDocument, Turn, infer_units_per_second, parse_timestamp

NOT_TURN_TABLE_ERROR = (
    "the file is a table, but not of one recording's turns; if it contains labels, pass it as --labels"
)
_MAX_HEADER_SEARCH_ROWS = 15


def read_turn_table(text: str) -> ParsedDocument | None:
    """Return the document in a table of turns, or None if `text` is not a table."""
    if "\n" not in text:
        return None
    lines = [line for line in text.split("\n") if line.strip(" \t,;|-:")]
    if header := find_header_row(lines, _parse_header, max_rows=_MAX_HEADER_SEARCH_ROWS):
        index, (separator, columns) = header
        rows = [_split_cells(line, separator) for line in lines[index + 1 :]]
        document = _read_table_rows(rows, columns, len(_split_cells(lines[index], separator)), separator)
        for key, colon, value in (line.replace("\t", ":", 1).partition(":") for line in lines[:index]):
            document.omitted.append(Omission("header", key.lstrip(HEADING_MARKER) + colon))
            if colon:
                set_header_field(document.header, key.strip(), value.strip(": \t"))
        return document
    if lines and all(line.count("\t") >= 3 for line in lines) and (elan_document := _read_elan_export(lines)):
        return elan_document
    if lines and all(re.match(r"\d+\t\d+\t", line) for line in lines):
        raise UserError("the table has no header row; add one with the columns `start`, `end` and `text`")
    if len(lines) > 2 and any(_is_data_table(lines, separator) for separator in (r";", r",(?! )")):
        raise UserError(NOT_TURN_TABLE_ERROR)
    return None


def _is_data_table(lines: list[str], separator: str) -> bool:
    """Return whether `lines` have equal column counts, a digit in the second line, and no sentence terminators."""
    separator_count = len(re.findall(separator, lines[0]))
    if not separator_count or not any(map(str.isdigit, lines[1])):
        return False
    return all(len(re.findall(separator, line)) == separator_count and line[-1] not in ".?!" for line in lines)


def _split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of `line`. Lines are parsed separately, so that an unclosed quote cannot span rows."""
    if separator in "\t|":
        return [cell.strip().strip('"') for cell in line.split(separator)]
    return [cell.strip() for cell in next(iter_csv_rows([line], separator))]


def _parse_header(line: str) -> tuple[str, dict[str, int]] | None:
    """Return the separator and each role's column index, if `line` is the header of a table of turns."""
    for separator in "\t,;|" if len(line) < 200 and not line.endswith((".", "?")) and "{" not in line else "":
        columns = find_turn_columns(_split_cells(line, separator)) if separator in line else {}
        if "text" in columns and columns.keys() & {"speaker", "start"}:
            return separator, {role: indices[0] for role, indices in columns.items()}
    return None


def _read_table_rows(
    rows: list[list[str]], columns: dict[str, int], column_count: int, separator: str
) -> ParsedDocument:
    if any(any(row[column_count:]) for row in rows) or any(
        len(row) <= columns["text"] and separator != "\t" for row in rows
    ):
        raise UserError("the table has a row with more or fewer cells than the header row; fix the row")
    records = [{role: row[index] for role, index in columns.items() if index < len(row)} for row in rows]
    if len(records) > 1 and all(re.fullmatch(r"\d+([.,]\d+)?", row.get("text", "")) for row in records):  # word counts
        raise UserError(NOT_TURN_TABLE_ERROR)
    times = [(_parse_time_cell(row.get("start", "")), _parse_time_cell(row.get("end", ""))) for row in records]
    spans = [(start, end) for start, end in times if start is not None and end is not None]
    has_clock_times = any(":" in row.get("end", "") for row in records)
    units_per_second = 1 if has_clock_times else infer_units_per_second(spans)
    turns = [
        Turn(
            row.get("speaker") or None,
            row.get("text", ""),
            start and start / units_per_second,
            end and end / units_per_second,
        )
        for row, (start, end) in zip(records, times)
    ]
    document = build_document_from_cues("table of turns", turns)
    document.sentences_span_turns = "speaker" not in columns
    return document


def _parse_time_cell(cell: str) -> float | None:
    seconds = parse_timestamp(cell.strip("[]()#"))
    if cell and seconds is None:
        raise UserError("the table has an invalid start or end time; expected a value such as 65.2 or 0:01:05.2")
    return seconds


def _read_elan_export(lines: list[str]) -> ParsedDocument | None:
    """Return the document in ELAN's tab-delimited export, or None if `lines` are not in that format.

    The columns are the tier, an optional participant, the start and end in one or more notations, and the annotation.
    """
    tiers: dict[str, Tier] = {}
    has_trailing_tabs = all(line.endswith("\t") for line in lines)
    for line in lines:
        *cells, annotation = _split_cells(line.removesuffix("\t") if has_trailing_tabs else line, "\t")
        if any(cell and parse_timestamp(cell) is None for cell in cells[2:]):
            return None
        times = [(cell, seconds) for cell in cells if (seconds := parse_timestamp(cell)) is not None]
        if len(times) < 2 or parse_timestamp(cells[0]) is not None or not re.search("[.:]", times[0][0]):
            return None
        span = [seconds for cell, seconds in times if cell.count(":") == times[0][0].count(":")]
        if len(span) < 2:
            return None
        speaker = cells[1] if parse_timestamp(cells[1]) is None else None
        tiers.setdefault(cells[0], Tier(cells[0], [], speaker)).turns.append(Turn(None, annotation, span[0], span[1]))
    return build_document_from_tiers("ELAN tab-delimited text", list(tiers.values()))
