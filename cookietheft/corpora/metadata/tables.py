"""Reading of metadata tables with any separator and any title rows, and classification of their headings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from cookietheft.corpora.comma_names import rejoin_names
from cookietheft.errors import UserError
from cookietheft.runtime.files import InputFile
from cookietheft.runtime.headings import (
    COLLECTION_ROLES,
    MAX_HEADER_ROW,
    METADATA_ROLES,
    PERSON_WORDS,
    find_header_row,
    find_role,
    normalize_heading,
)
from cookietheft.runtime.spreadsheets import Sheet, read_sheets, unescape_formula, validate_table_size

_MEASUREMENT_PATTERN = re.compile(r"age|mmse|moca|cdr|adas|score|total|count|words|duration|seconds|years?|level")
_IDENTIFIER_PATTERN = re.compile(
    rf"id$|^id(?!e)|(no|nr|num|number|code|mrn|initials)$|name|{PERSON_WORDS}|sujet|proband|prontuario"
)
_WORD_ENDING_IN_ID = re.compile(
    r"(amylo|thyro|stero|opio|cannabino|val|lip|cov|flu|ac|hearinga|morb|carot|hybr|rap|rig)id$"
)
CORPUS_TABLE_HEADINGS = ("file", "person", "label")
"""The headings that identify a corpus table (see `check --write-table`), whose cells override every heuristic."""
_MISSING_MARKERS = ("", "na", "n/a", "nan", "-", ".", "?", "null", "#n/a", "#null!")


def get_column_role(heading: str) -> str | None:
    """Return the metadata role of a heading, such as `age` for `Age (years)`, or None."""
    return find_role(heading, METADATA_ROLES) if len(heading) < 60 else None


def get_collection_role(heading: str) -> str | None:
    """Return `site`, `task`, `date` or `other` for a column that describes how the data was collected, or None."""
    return find_role(heading[:60], COLLECTION_ROLES)


def is_identifier_heading(heading: str) -> bool:
    """Return whether `heading` denotes an identifier, such as `PTID`, `Record no.` or `Surname`."""
    if get_column_role(heading) or get_collection_role(heading):
        return get_column_role(heading) in ("file", "id", "person")
    return bool(_IDENTIFIER_PATTERN.search(_WORD_ENDING_IN_ID.sub("", normalize_heading(heading))))


def is_same_heading(first: str, second: str) -> bool:
    """Return whether two headings are equal apart from case and the amount of whitespace."""
    return first.casefold().split() == second.casefold().split()


def find_heading(name: str, headings: Collection[str]) -> str | None:
    """Return `name` if it is in `headings`, or else the heading that differs only in case or whitespace, or None."""
    return name if name in headings else next((heading for heading in headings if is_same_heading(heading, name)), None)


def is_measurement_heading(heading: str) -> bool:
    """Return whether `heading` denotes a measurement, whose numbers therefore are not ids."""
    return any(map(_MEASUREMENT_PATTERN.fullmatch, re.findall(r"[^\W\d_]+", heading.casefold())))


@dataclass(frozen=True)
class Table:
    """The headings and data rows of a table file, as text."""

    name: str
    headings: list[str]
    rows: list[list[str]]
    """The stripped cells of each row, with one cell per heading."""
    row_numbers: list[int]
    """Each row's number as a spreadsheet application displays it."""
    separator: str = ""
    codes: Mapping[int, list[str]] = field(default_factory=dict)
    """The stored values of each SPSS or Stata column that has value labels, by column index."""

    @property
    def is_corpus_table(self) -> bool:
        """Whether the table has all of `CORPUS_TABLE_HEADINGS`."""
        return set(CORPUS_TABLE_HEADINGS) <= {heading.casefold() for heading in self.headings}

    def find_columns_by_role(self, *roles: str) -> list[int]:
        """Return the indices of the columns whose headings match `roles`, in the order of `roles`."""
        return [
            column for role in roles for column, heading in enumerate(self.headings) if get_column_role(heading) == role
        ]

    def get_cells(self, column: int) -> list[str]:
        """Return the cells of the column with the index `column`."""
        return [row[column] for row in self.rows]

    def has_heading(self, heading: str) -> bool:
        """Return whether any column's heading matches `heading`."""
        return any(is_same_heading(heading, candidate) for candidate in self.headings)

    def get_column_index(self, heading: str, option: str) -> int:
        """Return the index of the only column that matches `heading`, or raise a `UserError` that names `option`."""
        matches = [column for column, candidate in enumerate(self.headings) if is_same_heading(candidate, heading)]
        matches = [column for column in matches if self.headings[column] == heading] or matches
        if len(matches) > 1:
            raise self.build_ambiguous_column_error(matches, f"the column that {option} names", option)
        if not matches:
            available = ", ".join(filter(None, self.headings[:30]))
            raise UserError(f"{self.name} has no column named {heading}; correct {option} (columns: {available})")
        return matches[0]

    def build_ambiguous_column_error(self, columns: Sequence[int], description: str, option: str) -> UserError:
        """Return the error for several `columns` that fit the role in `description`, which `option` resolves."""
        names = [self.headings[column] for column in columns]
        if repeated := [name for name in names if names.count(name) > 1]:
            positions = " and ".join(str(column + 1) for column in columns if self.headings[column] == repeated[0])
            return UserError(
                f"in {self.name}, columns {positions} have the same heading, {repeated[0]!r}, and could each be "
                f"{description}; rename one of them, and specify the right one with {option}"
            )
        headings = " and ".join(map(repr, names))
        return UserError(
            f"in {self.name}, the columns {headings} could each be {description}; specify one with {option}"
        )


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker, such as `NA`."""
    return cell.casefold() in _MISSING_MARKERS


@dataclass(frozen=True)
class _SheetHeader:
    """The location of a sheet's header row."""

    sheet: Sheet
    leading_rows: list[list[str]]
    """The rows that were consumed from `sheet.rows` in the search for the header."""
    row_index: int
    known_count: int
    """The number of recognized headings in the header row."""

    @property
    def rank(self) -> tuple[int, int]:
        """The sort key of a header: its numbers of recognized headings and of non-empty headings."""
        return self.known_count, sum(map(bool, self.leading_rows[self.row_index]))


def read_table(file: InputFile, requested_headings: Collection[str] = (), sheets: Sequence[str] = ()) -> Table:
    """Return the table in `file`, concatenating `sheets` if several are requested.

    The header is the leading row with the most headings that have a role or are in `requested_headings`.
    """
    try:
        headers = [header for sheet in read_sheets(file) if (header := _find_header(sheet, requested_headings))]
        if not headers:
            raise UserError(
                "the table has no recognized header row; specify its columns with --file-column and --label-column"
            )
        table, *other_tables = (_build_table(str(file.path), header) for header in _select_sheets(headers, sheets))
        for other in other_tables:
            if other.headings != table.headings:
                raise UserError("the requested sheets have different columns; pass only one to --sheet")
            table.rows.extend(other.rows)
            table.row_numbers.extend(other.row_numbers)
    except UserError as error:
        raise UserError(f"{file.path}: {error}") from None
    return table


def _find_header(sheet: Sheet, requested_headings: Collection[str]) -> _SheetHeader | None:
    def is_known(cell: str) -> bool:
        return bool(get_column_role(cell)) or any(is_same_heading(cell, heading) for heading in requested_headings)

    def rank_row(row: list[str]) -> tuple[int, int] | None:
        known_count = sum(map(is_known, row))
        return (known_count, sum(map(bool, row))) if known_count else None

    leading_rows = list(islice(sheet.rows, MAX_HEADER_ROW))
    header = find_header_row(leading_rows, rank_row, rank=tuple)
    return _SheetHeader(sheet, leading_rows, header[0], header[1][0]) if header else None


def _select_sheets(headers: list[_SheetHeader], sheets: Sequence[str]) -> list[_SheetHeader]:
    """Return the headers of the requested `sheets`, or else of the only plausible sheet."""
    best = max(headers, key=lambda header: header.rank)
    if not best.sheet.name:
        return [best]
    if sheets:
        headers_by_name = {header.sheet.name.casefold().strip(): header for header in headers}
        sheets = rejoin_names(sheets, headers_by_name, "--sheet")
        if missing_sheets := [name for name in sheets if name.casefold() not in headers_by_name]:
            raise UserError(f"the workbook has no sheet {missing_sheets[0]} with a header row; correct --sheet")
        return [headers_by_name[name.casefold()] for name in sheets]
    headers_with_data = [header for header in headers if any(map(any, header.leading_rows[header.row_index + 1 :]))]
    plausible = [header for header in headers_with_data if header.known_count >= min(2, best.known_count)]
    if len(plausible) > 1:
        names = ",".join(header.sheet.name for header in plausible)
        raise UserError(
            f"the workbook has data on the sheets {names}; pass one to --sheet, or several separated by commas"
        )
    return plausible or [best]


def _build_table(name: str, header: _SheetHeader) -> Table:
    headings = header.leading_rows[header.row_index]
    numbered_rows = enumerate([*header.leading_rows[header.row_index + 1 :], *header.sheet.rows], header.row_index + 2)
    data_rows = [(row_number, row) for row_number, row in numbered_rows if any(row) and row != headings]
    # A Qualtrics export repeats its headings as questions, and then as JSON.
    json_row_indices = [index for index, (_, row) in enumerate(data_rows[:2]) if row[0].startswith('{"ImportId"')]
    data_rows = data_rows[json_row_indices[0] + 1 :] if json_row_indices else data_rows
    if not header.sheet.separator:  # a workbook's columns need no heading
        headings = headings + [""] * (max((len(row) for _, row in data_rows), default=0) - len(headings))
    width = len(headings)
    validate_table_size(cell_count=width * len(data_rows))  # every row is padded to this width
    for row_number, row in data_rows:
        if any(row[width:]):
            raise UserError(
                f"the table has more cells in row {row_number} than headings; "
                "quote any cell that contains the separator"
            )
    row_numbers = [row_number for row_number, _ in data_rows]
    sheet_codes = {
        column: header.sheet.codes[heading] for column, heading in enumerate(headings) if heading in header.sheet.codes
    }
    codes = {column: [values[row_number - 2] for row_number in row_numbers] for column, values in sheet_codes.items()}
    table = Table(
        name,
        headings,
        [[*map(unescape_formula, row), *[""] * width][:width] for _, row in data_rows],
        row_numbers,
        header.sheet.separator,
        codes,
    )
    if header.sheet.separator:
        _validate_quotes_closed(table, header.sheet.separator)
    return table


def _validate_quotes_closed(table: Table, separator: str) -> None:
    """Raise `UserError` if an unclosed quotation mark has merged the following rows into one cell."""
    width = len(table.headings)
    values_by_column = [set(table.get_cells(column)) - {""} for column in range(width)]

    def is_row(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(separator)]
        has_known_value = any(cell in values for cell, values in zip(cells, values_by_column))
        return width > 1 and len(cells) >= width and (has_known_value or (separator == "\t" and len(cells) > 2))

    for row_number, row in zip(table.row_numbers, table.rows):
        if any(is_row(line) for cell in row if "\n" in cell for line in cell.split("\n")[1:]):
            raise UserError(
                f"an unclosed quotation mark in row {row_number} merges the following rows into one cell; "
                "close or delete it"
            )
