"""Parsing the `--where` conditions, and applying them to the rows of the corpus table."""

import operator
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple, Self

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import is_number, normalize_label
from cookietheft.corpora.comma_names import rejoin_names
from cookietheft.corpora.metadata.corpus_table import build_table_row
from cookietheft.corpora.metadata.numbers import NumberReader, parse_number_candidates
from cookietheft.corpora.metadata.tables import (
    find_heading,
    get_collection_role,
    get_column_role,
    is_identifier_heading,
    is_missing,
    is_same_heading,
)
from cookietheft.corpora.metadata.variables import parse_scale_values, parse_sex_values
from cookietheft.corpora.record import TranscriptRecord, format_filter_reason
from cookietheft.errors import UserError

_ORDER_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION_PATTERN = re.compile(r"\s*([^=<>!]*[^=<>!\s])\s*(>=|<=|!=|==?|>|<)\s*([^=\s].*)")
_BIRTH_DATE_HEADING = re.compile(r"birth|\bdob\b|nascimento|geburt", re.I)
_MAX_CATEGORY_COUNT = 4
"""A column with so few distinct values, such as `drug name`, cannot identify people."""
_MIN_IDENTIFIER_VALUES = 10
"""The number of non-missing values from which a column of mostly unique values is treated as an identifier."""


class FilterError(UserError):
    """A `--where` condition is invalid."""


class Condition(NamedTuple):
    """One `--where` condition, such as `age>=65`."""

    column: str
    comparison_operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the condition in `text`, which has the form COLUMN OPERATOR VALUE."""
        if not (match := _CONDITION_PATTERN.fullmatch(text)):
            raise FilterError(
                f"invalid --where {text!r}: expected COLUMN OPERATOR VALUE, "
                "such as site=London, visit=1,2 or, in quotes, 'age>=65'"
            )
        return cls(match[1], match[2].replace("==", "="), match[3].strip())

    def __str__(self) -> str:
        return "".join(self)

    def requires_assigned_labels(self, records: Sequence[TranscriptRecord]) -> bool:
        """Return whether the condition reads labels from directories or headers, which `assign_labels` must set."""
        return get_column_role(self.column) == "label" and not any(
            self._get_metadata_cell(record) is not None for record in records
        )

    def get_cells(self, records: Sequence[TranscriptRecord]) -> list[str]:
        """Return each record's cell in the column, from the user's metadata table or else from the corpus table."""
        metadata_cells = list(map(self._get_metadata_cell, records))
        if any(cell is not None for cell in metadata_cells):
            return [cell or "" for cell in metadata_cells]
        rows = list(map(build_table_row, records))
        headings = dict.fromkeys(heading for row in rows for heading, cell in row.items() if cell)
        aliases = (self.column, get_column_role(self.column) or "", get_collection_role(self.column) or "")
        heading = next((heading for name in aliases for heading in headings if is_same_heading(heading, name)), None)
        if heading is None:
            available = ", ".join(heading for heading in headings if not is_identifier_heading(heading)) or "none"
            raise FilterError(
                f"the corpus has no column {self.column}; correct --where (available columns: {available})"
            )
        return [row.get(heading, "") for row in rows]

    def _get_metadata_cell(self, record: TranscriptRecord) -> str | None:
        cells = record.metadata_row.cells if record.metadata_row else {}
        return cells[heading] if (heading := find_heading(self.column, cells)) else None


def apply_condition(
    records: Sequence[TranscriptRecord], condition: Condition, number_reader: NumberReader
) -> list[TranscriptRecord]:
    """Return `records`, excluding those that fail `condition`. A missing value fails unless its record has errors."""
    if get_column_role(condition.column) in ("file", "id", "person") or (
        _BIRTH_DATE_HEADING.search(condition.column) and not get_column_role(condition.column)
    ):
        raise _build_identifier_error(condition)
    cells = condition.get_cells(records)
    if is_identifier_heading(condition.column) and len(set(cells)) > _MAX_CATEGORY_COUNT:
        raise _build_identifier_error(condition)
    matches = (
        _match_range(condition, cells, number_reader)
        if condition.comparison_operator in _ORDER_OPERATORS
        else _match_values(condition, cells)
    )
    return [
        record if is_match or (record.errors and not cell) else record.exclude(format_filter_reason(str(condition)))
        for record, cell, is_match in zip(records, cells, matches)
    ]


def _match_values(condition: Condition, cells: list[str]) -> list[bool]:
    """Return whether each cell satisfies an `=` or `!=` condition on a comma-separated list of values."""
    requested = rejoin_names([value.strip() for value in condition.value.split(",")], set(cells), "--where")
    values: Sequence[str | None] = cells
    if get_column_role(condition.column) == "sex" and any(sexes := parse_sex_values([*cells, *requested])):
        values, requested = sexes[: len(cells)], [sex or value for sex, value in zip(sexes[len(cells) :], requested)]
    keys = [None if value is None or is_missing(value) else _normalize_value(value) for value in values]
    unique_keys, value_count = set(keys) - {None}, len(keys) - keys.count(None)
    if (
        not get_column_role(condition.column)
        and value_count >= _MIN_IDENTIFIER_VALUES
        and len(unique_keys) > value_count / 2
    ):
        raise _build_identifier_error(condition)
    if absent := [value for value in requested if _normalize_value(value) not in unique_keys]:
        available = ", ".join(sorted(set(filter(None, cells)))[:12])
        raise FilterError(f"no row has {condition.column}={absent[0]}; correct --where (available values: {available})")
    requested_keys = set(map(_normalize_value, requested))
    return [key is not None and (key in requested_keys) == (condition.comparison_operator == "=") for key in keys]


def _normalize_value(value: str) -> str:
    return f"{Decimal(value.replace(',', '.')).normalize():f}" if is_number(value) else normalize_label(value)


def _match_range(condition: Condition, cells: list[str], number_reader: NumberReader) -> list[bool]:
    """Return whether each cell satisfies an inequality with a date or a number."""
    compare, role = _ORDER_OPERATORS[condition.comparison_operator], get_column_role(condition.column)
    if len(date_bounds := identifiers.parse_dates(condition.value)) == 1:
        # A date is usable if all its interpretations compare alike: 03/04/2021 is after 2020 in March or in April.
        results = [{compare(date, *date_bounds) for date in identifiers.parse_dates(cell)} for cell in cells]
        if invalid := [cell for cell, result in zip(cells, results) if len(result) != 1 and not is_missing(cell)]:
            raise FilterError(
                f"invalid or ambiguous date {invalid[0]!r} in column {condition.column}; write dates as 2021-08-10"
            )
        return [True in result for result in results]
    if not (bounds := parse_number_candidates(condition.value)):
        raise FilterError(f"invalid --where {str(condition)!r}: expected a number, or a date such as 2021-08-10")
    if role in ("age", "education", "mmse"):
        values = parse_scale_values(role, cells, number_reader.missing_codes)
    else:
        values = number_reader.parse_column(condition.column, cells)
    if None in values:
        cell = cells[values.index(None)]
        raise FilterError(
            f"{cell[:20]!r} in column {condition.column} is not a plausible number; fix it, or pass --is-missing"
        )
    return [value is not None and compare(value, next(iter(bounds.values()))) for value in values]


def _build_identifier_error(condition: Condition) -> UserError:
    return FilterError(
        f"column {condition.column} identifies people, and --where is stored in params.yaml, which git tracks; "
        "exclude participants with --exclude, or add a column such as `included` and filter on that"
    )
