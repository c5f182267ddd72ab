"""Assignment of a role (file, person, label, age and so on) to each column of a metadata table.

Conflicting person or label columns raise `UserError`. Conflicting demographic columns add a note.
"""

import re
from dataclasses import dataclass, field

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import ClassMapping, is_number
from cookietheft.corpora.metadata.numbers import is_missing_number
from cookietheft.corpora.metadata.tables import (
    CORPUS_TABLE_HEADINGS,
    Table,
    get_collection_role,
    is_missing,
)
from cookietheft.corpora.record import MetadataRow
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.runtime.headings import is_baseline_heading
from cookietheft.runtime.spreadsheets import UNCOMPUTED_FORMULA
from cookietheft.schema import PARTICIPANT_COLUMNS

PROBLEM_COLUMN = "problem"
"""The column of an exported corpus table that explains why a cell is empty."""
_MAX_DISTINCT_LABELS = 8
_DEMOGRAPHIC_WORD = re.compile(
    r"\b(age|(nacc|pt|base|entry|visit|test|exam|dec)age|ageat|m f\b|edu|idade|edad|alter\b)(?!n)"
    r"|sex|gender|educ|school|escolar|mmse|mini mental|年龄|性别|教育"
)


@dataclass
class ColumnMapping:
    """A table with the roles of its columns, which the `assign_*` methods fill in."""

    table: Table
    roles: dict[str, int] = field(default_factory=dict)
    """The column index of each role."""
    notes: list[str] = field(default_factory=list)
    variable_indices: dict[str, int] = field(default_factory=dict)
    """The column indices of the target and the covariates, except for demographics, which are in `roles`."""
    needs_label: bool = True
    target_index: int | None = None
    source_headings: dict[str, list[str]] = field(default_factory=dict)
    """The original headings of each column that was reshaped from a column for each visit."""
    person_level_names: set[str] = field(default_factory=set)
    """The roles and variables whose values describe a participant who has several transcripts, and not one visit."""

    @classmethod
    def from_spec(cls, table: Table, spec: CorpusSpec, roles: tuple[str, ...]) -> ColumnMapping:
        """Return a mapping with the columns that `spec` specifies for `roles`, the target and the covariates."""
        headings = {role: spec.column_headings.get(role) for role in roles}
        if table.is_corpus_table:  # the options may still refer to the table from which it was exported
            headings = {role: name for role, name in headings.items() if name and table.has_heading(name)}
            headings = {role: role for role in CORPUS_TABLE_HEADINGS if role in roles} | headings
        columns = cls(
            table, {role: table.get_column_index(name, f"--{role}-column") for role, name in headings.items() if name}
        )
        columns.needs_label = spec.needs_labels
        for name, demographic in spec.variable_roles.items():
            if table.has_heading(name):
                column = table.get_column_index(name, "--target or --covariates")
                if demographic:
                    columns.roles[demographic] = column
                else:
                    columns.variable_indices[name] = column
                if name == spec.target:
                    columns.target_index = column
        return columns

    def find_unassigned_columns(self, *roles: str) -> list[int]:
        """Return the indices of the unassigned columns, restricted to headings that match `roles` if any are given."""
        candidates = self.table.find_columns_by_role(*roles) if roles else range(len(self.table.headings))
        return [
            column for column in candidates if column not in (*self.roles.values(), *self.variable_indices.values())
        ]

    def assign_demographic_columns(self) -> None:
        """Assign each demographic role by heading. If its candidate columns differ, add a note instead.

        A baseline column is used only if there is no other.
        """
        for role in (role for role in PARTICIPANT_COLUMNS if role not in self.roles):
            candidates = [column for column in self.find_unassigned_columns(role) if any(self.table.get_cells(column))]
            candidates = [
                column for column in candidates if not is_baseline_heading(self.table.headings[column])
            ] or candidates
            if len({tuple(self.table.get_cells(column)) for column in candidates}) > 1:
                headings = " and ".join(repr(self.table.headings[column]) for column in candidates)
                self.notes.append(f"{role} was not read: the columns {headings} each match it; rename all but one")
            elif candidates:
                self.roles[role] = candidates[0]

    def assign_person_column(self) -> None:
        """Assign the person role to a column with a person heading, or to an id column with duplicate values."""
        if "person" in self.roles:
            return
        repeated_id_columns = [
            column
            for column in self.find_unassigned_columns("id")
            if has_duplicate_values(self.table.get_cells(column))
        ]
        candidates = [
            column
            for column in self.find_unassigned_columns("person") + repeated_id_columns
            if any(self.table.get_cells(column))
        ]
        if len({_compute_partition(self.table.get_cells(column)) for column in candidates}) > 1:
            raise self.table.build_ambiguous_column_error(candidates, "the participant id", "--person-column")
        if candidates:
            self.roles["person"] = candidates[0]

    def assign_label_column(self, classes: ClassMapping) -> None:
        """Assign the label role to a column that contains several classes, or else to one with a label heading."""
        if "label" in self.roles:
            return
        heading_matches = self.find_unassigned_columns("label")
        other_columns = [column for column in self.find_unassigned_columns() if column not in heading_matches]
        candidates = [
            column for column in heading_matches if classes.has_multiple_classes(self.table.get_cells(column))
        ]
        candidates += [column for column in other_columns if _has_text_labels(self.table.get_cells(column), classes)]
        # Without a label heading, numeric codes such as 0 and 1 are ambiguous unless the user has specified them.
        if (
            not (heading_matches or candidates)
            and classes.requested_labels[1]
            and (classes.requested_labels[0] or len(other_columns) == 1)
        ):
            candidates = [
                column for column in other_columns if classes.has_multiple_classes(self.table.get_cells(column))
            ]
        if not candidates:
            self.roles |= {"label": heading_matches[0]} if heading_matches else {}
            return
        numeric_columns = [
            column
            for column in heading_matches
            if column not in candidates and all(map(is_number, filter(None, self.table.get_cells(column))))
        ]
        if conflicting_columns := [
            column
            for column in candidates[1:] + numeric_columns
            if self._has_label_conflict(candidates[0], column, classes)
        ]:
            if not self.needs_label:
                return
            raise self.table.build_ambiguous_column_error(
                [candidates[0], *conflicting_columns], "the label", "--label-column"
            )
        self.roles["label"] = candidates[0]

    def _has_label_conflict(self, label_column: int, other_column: int, classes: ClassMapping) -> bool:
        row_classes = list(map(classes.get_class, self.table.get_cells(label_column)))
        cells = self.table.get_cells(other_column)
        if classes.has_multiple_classes(cells):
            return row_classes != list(map(classes.get_class, cells))
        return len(set(zip(cells, row_classes))) > len(set(cells))  # one code occurs with several classes

    def validate_no_blank_cells(self, role: str, rows: list[int] | None = None) -> None:
        """Raise `UserError` if the column of `role` is blank in any of `rows` (by default, all rows).

        A merged cell is read as blank below its first row, and a blank must not be treated as a new participant.
        """
        if role not in self.roles:
            return
        table, column = self.table, self.roles[role]
        row_indices = range(len(table.rows)) if rows is None else rows
        if blank_rows := [str(table.row_numbers[row]) for row in row_indices if not table.rows[row][column]]:
            raise UserError(
                f"the column {table.headings[column]!r} is blank in row {', '.join(blank_rows[:8])} of {table.name}, "
                "so the speaker is unknown; unmerge its cells, and fill in every row"
            )

    def build_metadata_rows(self) -> list[MetadataRow]:
        """Return a `MetadataRow` for each row of the table, using the roles assigned so far."""
        table, unused_columns = self.table, self._unused_columns
        field_columns = {
            role: column
            for role, column in self._all_roles.items()
            if role in ("label", "task", "site", *PARTICIPANT_COLUMNS)
        }
        visit_column = self._all_roles.get("visit")
        stored_columns = [
            column
            for column in range(len(table.headings))
            if column != self.roles.get("text") and self._get_heading(column) != PROBLEM_COLUMN
        ]
        has_file_column = "file" in self.roles and self.roles["file"] != self.roles.get("person")
        self._validate_formulas_computed()
        headings, rows = list(map(self._get_heading, range(len(table.headings)))), []
        for row_number, row in zip(table.row_numbers, self._resolve_value_labels()):
            fields = {role: row[column] for role, column in field_columns.items() if not is_missing(row[column])}
            if "person" in self.roles:
                fields["person"] = row[self.roles["person"]]
            if visit_column is not None and row[visit_column]:
                fields["visit"] = row[visit_column]
            variable_cells = {name: row[column] for name, column in self.variable_indices.items()}
            other_cells = {headings[column]: row[column] for column in unused_columns}
            cells = {headings[column]: row[column] for column in stored_columns}
            file = row[self.roles["file"]] if has_file_column else None
            rows.append(MetadataRow(table.name, row_number, fields, other_cells, variable_cells, cells, file))
        return rows

    @property
    def _all_roles(self) -> dict[str, int]:
        """The assigned roles, plus the task, site and visit roles that headings imply."""
        collection_columns = {
            get_collection_role(heading): column for column, heading in reversed(list(enumerate(self.table.headings)))
        }
        roles = {role: collection_columns[role] for role in ("task", "site") if role in collection_columns}
        return roles | dict(zip(["visit"], self.table.find_columns_by_role("visit"))) | self.roles

    @property
    def _unused_columns(self) -> list[int]:
        return [
            column
            for column in self.find_unassigned_columns()
            if column not in self._all_roles.values() and self._get_heading(column) != PROBLEM_COLUMN
        ]

    def _validate_formulas_computed(self) -> None:
        for column in (*self.roles.values(), *self.variable_indices.values()):
            if UNCOMPUTED_FORMULA in (cells := self.table.get_cells(column)):
                raise UserError(
                    f"the column {self._get_heading(column)!r} has a formula with no stored result in row "
                    f"{self.table.row_numbers[cells.index(UNCOMPUTED_FORMULA)]} of {self.table.name}; "
                    "open the workbook in a spreadsheet application, and save it again"
                )

    def _resolve_value_labels(self) -> list[list[str]]:
        """Return the rows, with the value labels of numeric columns (`30 = "Highest score"`) replaced by their values.

        A column in which every value has a label is categorical and keeps its labels, unless it is the target.
        """
        rows = self.table.rows
        numeric_columns = [column for role, column in self.roles.items() if role in ("age", "education", "mmse")]
        for column in self.table.codes.keys() & {*numeric_columns, *self.variable_indices.values()}:
            cells, codes = self.table.get_cells(column), self.table.codes[column]
            if column == self.target_index or any(cell and cell == code for cell, code in zip(cells, codes)):
                numbers = [cell if is_missing_number(cell) else code for cell, code in zip(cells, codes)]
                rows = [[*row[:column], number, *row[column + 1 :]] for row, number in zip(rows, numbers)]
        return rows

    @property
    def heading_by_role(self) -> dict[str, str]:
        """The heading of each role's column, in column order."""
        roles = self._all_roles | {f"variable {name}": column for name, column in self.variable_indices.items()}
        return {role: self._get_heading(column) for role, column in sorted(roles.items(), key=lambda item: item[1])}

    @property
    def ignored_headings(self) -> list[str]:
        """The headings of the non-empty columns that have no role."""
        return [self._get_heading(column) for column in self._unused_columns if any(self.table.get_cells(column))]

    @property
    def unread_demographic_notes(self) -> list[str]:
        """A note that names the unused columns whose headings resemble a demographic, if there are any."""
        headings = [
            repr(heading)
            for heading in self.ignored_headings
            if _DEMOGRAPHIC_WORD.search(" ".join(identifiers.tokenize_identifier(heading)))
        ]
        note = (
            f"these columns were not read as demographics: {', '.join(headings)}; to use one, pass it to --covariates, "
            f"or rename it to one of {', '.join(PARTICIPANT_COLUMNS)}"
        )
        return [note] if headings else []

    def describe_source(self, name: str) -> str:
        """Return the columns that hold the demographic or variable `name`, with their table and level."""
        heading = self.heading_by_role.get(name) or self.heading_by_role.get(f"variable {name}", "")
        headings = ", ".join(map(repr, self.source_headings.get(heading, [heading])))
        return f"{headings} in {self.table.name}" + ", for each participant" * (name in self.person_level_names)

    def _get_heading(self, column: int) -> str:
        """Return a column's heading, with its position if the heading is empty or repeats an earlier one."""
        heading = self.table.headings[column]
        if not heading:
            return f"column {column + 1}"
        return heading if self.table.headings.index(heading) == column else f"{heading} (column {column + 1})"


def _has_text_labels(cells: list[str], classes: ClassMapping) -> bool:
    """Return whether a column's non-numeric cells are labels of several classes.

    A column of initials may contain AD and HC by chance, but only among many other values.
    """
    words = [cell for cell in cells if cell and not is_number(cell)]
    label_count = sum(classes.get_class(word) is not None for word in words)
    return classes.has_multiple_classes(words) and (
        len(set(words)) <= _MAX_DISTINCT_LABELS or 2 * label_count >= len(words)
    )


def has_duplicate_values(cells: list[str]) -> bool:
    """Return whether two non-empty cells are equal after normalization as identifiers."""
    values = [identifiers.normalize_identifier(cell) for cell in cells if cell]
    return len(set(values)) < len(values)


def is_row_number(table: Table, column: int) -> bool:
    """Return whether `column` counts the rows from 0 or 1, and does not have a file, id or person heading."""
    cells = list(map(identifiers.normalize_identifier, table.get_cells(column)))
    is_sequential = any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
    return is_sequential and column not in table.find_columns_by_role("file", "id", "person")


def _compute_partition(cells: list[str]) -> tuple[int, ...]:
    """Return, for each cell, the first row with its value. Columns that group the rows alike give equal results."""
    first_row: dict[str, int] = {}
    return tuple(first_row.setdefault(identifiers.normalize_identifier(cell), row) for row, cell in enumerate(cells))
