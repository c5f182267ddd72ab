"""Reshaping a table with a column for each visit (`MMSE_v1`, `MMSE_v2`) to a row for each visit."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from cookietheft.corpora import identifiers
from cookietheft.corpora.conditions import Condition
from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.numbers import parse_number_candidates
from cookietheft.corpora.metadata.tables import Table, get_collection_role, get_column_role, is_same_heading
from cookietheft.corpora.metadata.timepoints import parse_visit_cell, split_wide_heading
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec

_BASELINE = "baseline"
VISIT_HEADING = "the suffix of each heading"


def find_wide_columns(columns: ColumnMapping, spec: CorpusSpec) -> dict[str, dict[str, int]]:
    """Return the column index of each visit of each repeated variable, by the variable's heading.

    A heading with no visit, beside others that have one, is the baseline's. A column that an option names is not
    reshaped, so that a later score can be the outcome for earlier speech.
    """
    headings = columns.table.headings
    requested = [*spec.requested_columns, *(Condition.parse(text).column for text in spec.where)]

    def get_variable(stem: str) -> str:
        return get_column_role(stem) or " ".join(stem.casefold().split())

    stems: dict[str, str] = {}
    visits_by_variable: dict[str, dict[str, int]] = defaultdict(dict)
    for column, heading in enumerate(headings):
        if (parts := split_wide_heading(heading)) and not any(is_same_heading(heading, name) for name in requested):
            stems.setdefault(get_variable(parts[0]), parts[0])
            visits_by_variable[get_variable(parts[0])][parts[1]] = column
    wide_columns = {}
    for variable, visits in visits_by_variable.items():
        stem = stems[variable]
        is_requested = any(is_same_heading(stem, name) for name in requested)
        # `dx1` and `dx2` may be a primary and a secondary diagnosis, unless another variable is numbered alike.
        if variable == "label" and all(map(str.isdigit, visits)) and len(visits_by_variable) == 1:
            continue
        if not (is_requested or variable in ("age", "mmse", "label") or get_collection_role(stem) == "site"):
            continue
        unmarked = [
            column
            for column, heading in enumerate(headings)
            if get_variable(heading) == variable and not split_wide_heading(heading)
        ]
        if unmarked and not all(_has_same_scale(columns.table, unmarked[0], column) for column in visits.values()):
            continue  # `mmse1` and `mmse2` beside a total are items
        has_baseline = any(parse_visit_cell(visit).is_baseline for visit in visits)
        if unmarked and not has_baseline:
            wide_columns[headings[unmarked[0]]] = {_BASELINE: unmarked[0]} | visits
        elif not unmarked and (len(visits) > 1 or not has_baseline):
            wide_columns[stem] = visits
    return wide_columns


def _has_same_scale(table: Table, column: int, other_column: int) -> bool:
    """Return False if `other_column` has only numbers far below the median of `column`, as a test's items do."""
    values, other_values = (
        [abs(value) for cell in table.get_cells(index) for value in parse_number_candidates(cell).values()]
        for index in (column, other_column)
    )
    return not (values and other_values) or max(other_values) >= median(values) / 2


def validate_no_later_scores(columns: ColumnMapping) -> None:
    """Raise if a score that would apply to all of a participant's visits has another column, such as `MMSE retest`."""
    table = columns.table
    score_columns = columns.variable_indices | {
        role: column for role, column in columns.roles.items() if role == "mmse"
    }
    for name, column in score_columns.items():
        tokens = set(identifiers.tokenize_identifier(name))
        for other_column in columns.find_unassigned_columns():
            heading = table.headings[other_column]
            is_numeric = any(map(parse_number_candidates, table.get_cells(other_column)))
            if (
                tokens < set(identifiers.tokenize_identifier(heading))
                and is_numeric
                and _has_same_scale(table, column, other_column)
            ):
                raise UserError(
                    f"in {table.name}, {table.headings[column]!r} would apply to every visit, but {heading!r} may be "
                    f"another visit's value; end each heading with the visit in the file names, as in {name}_v2, "
                    "or delete the unused column"
                )


def reshape_to_long(columns: ColumnMapping, wide_columns: dict[str, dict[str, int]], spec: CorpusSpec) -> ColumnMapping:
    """Return the mapping of a table in which each row is followed by a row for each of its visits.

    The original row keeps the participant's other cells. The new columns are appended, so existing indices still apply.
    """
    table = columns.table
    headings = [*table.headings, *(name for name in wide_columns if name not in table.headings), VISIT_HEADING]
    moved = {column for visits in wide_columns.values() for column in visits.values()}
    id_columns = [
        *table.find_columns_by_role("id", "person"),
        *(column for role, column in columns.roles.items() if role in ("file", "person")),
    ]
    visit_names = dict.fromkeys(visit for visits in wide_columns.values() for visit in visits)
    rows, row_numbers = [], []
    for row_number, row in zip(table.row_numbers, table.rows):
        cells_by_visit = {"": {column: cell for column, cell in enumerate(row) if column not in moved}}
        for visit in visit_names:
            cells_by_visit[visit] = {column: row[column] for column in id_columns} | {
                headings.index(name): row[visits[visit]] for name, visits in wide_columns.items() if visit in visits
            }
        for visit, cells in cells_by_visit.items():
            rows.append([*(cells.get(column, "") for column in range(len(headings) - 1)), visit])
            row_numbers.append(row_number)
    codes = {
        column: [code if index == 0 else "" for code in values for index in range(len(visit_names) + 1)]
        for column, values in table.codes.items()
        if column not in moved
    }
    long_table = replace(table, headings=headings, rows=rows, row_numbers=row_numbers, codes=codes)
    reshaped = ColumnMapping.from_spec(long_table, spec, ("label",) if spec.label_column else ())
    reshaped.roles |= columns.roles | {"visit": len(headings) - 1}
    reshaped.source_headings = {
        name: [table.headings[column] for column in visits.values()] for name, visits in wide_columns.items()
    }
    return reshaped


def build_unmatched_visits_error(columns: ColumnMapping, wide_columns: dict[str, dict[str, int]]) -> UserError:
    """Return the error for columns of visits that the file names do not identify."""
    headings = [repr(columns.table.headings[column]) for column in next(iter(wide_columns.values())).values()]
    return UserError(
        f"in {columns.table.name}, the columns {' and '.join(headings)} belong to different visits, which the file "
        "names do not identify or number differently; end each heading with the visit in the file names, as in "
        "MMSE_v2, or give the table a row for each file"
    )
