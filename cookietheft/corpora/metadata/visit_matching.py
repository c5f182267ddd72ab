"""Restricting each row of a participant to the transcripts of that row's visit and task."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.tables import get_collection_role, get_column_role
from cookietheft.corpora.metadata.timepoints import VisitName, number_baseline, parse_visit_cell, parse_visit_paths
from cookietheft.corpora.record import TranscriptRecord

type Matches = list[list[TranscriptRecord]]
"""The records of each row of a table."""
_ENROLMENT_PATTERN = re.compile(r"enrol|screen|consent|demograph|regist|intake|eligib|recruit", re.I)
_PERSON_DATE_PATTERN = re.compile(rf"{_ENROLMENT_PATTERN.pattern}|baseline|entry|diagnos|onset|birth|dob", re.I)

_TIME_HEADING_PATTERN = re.compile(r"time|year|month|assessment|occasion|phase|period|round|event|follow", re.I)


class VisitMatcher:
    """Matches the visits in a table's cells to those in the file names.

    `matches` starts with all the transcripts of each row's participant, and `match_visits` narrows it.
    """

    def __init__(self, columns: ColumnMapping, matches: Matches) -> None:
        self.columns, self.matches = columns, matches
        self.person_rows: set[int] = set()
        """The indices of the rows that describe a participant and no visit, such as REDCap's enrolment rows."""
        self._visits_by_column: dict[int, dict[str, VisitName]] = {}
        person_ids = columns.table.get_cells(columns.roles["file"])
        self.file_names = parse_visit_paths(
            {record: (record.path, person) for person, records in zip(person_ids, matches) for record in records}
        )

    def match_visits(self) -> None:
        """Narrow `matches` by the visit or date, then by the task, then by any column that separates a file's rows."""
        columns, table = self.columns, self.columns.table
        visit_role_columns = table.find_columns_by_role("visit")
        candidates = [columns.roles["visit"]] if "visit" in columns.roles else self._find_visit_columns()
        counts = {column: self.count_identified_records(column) for column in candidates}
        if any(counts.values()):
            visit_column = max(counts, key=counts.__getitem__)
            self.person_rows = self._find_person_rows(visit_column)
            for column in visit_role_columns:  # an enrolment row may have a date
                cells = table.get_cells(column)
                self.person_rows |= {row for row in self._find_person_rows(column) if cells[row]}
            self.matches = self._filter_matches(visit_column)
            if visit_role_columns and self._has_dates(visit_column):  # the dates match files, but do not name visits
                visit_column = visit_role_columns[0]
            columns.roles["visit"] = visit_column
        other_columns = columns.find_unassigned_columns()
        for column in other_columns:
            if get_collection_role(table.headings[column]) == "task" and self.count_identified_records(column):
                self.matches = self._filter_matches(column)
        for column in other_columns:
            row_counts = self._count_visit_rows(self.matches)
            if max(row_counts.values(), default=0) < 2:
                break
            filtered = self._filter_matches(column)
            filtered_counts = self._count_visit_rows(filtered)
            is_complete = all(record in filtered_counts for record, count in row_counts.items() if count > 1)
            if is_complete and filtered_counts.total() < row_counts.total() and self.count_identified_records(column):
                self.matches = filtered
                if not (visit_role_columns or get_collection_role(table.headings[column]) == "site"):
                    columns.roles.setdefault("visit", column)

    def count_identified_records(self, column: int) -> int:
        """Return the number of files whose names identify a value of `column`, or 0 if the names do not use it."""
        cells, visits = self.columns.table.get_cells(column), self._parse_cells(column)
        identified = {
            record
            for cell, records in zip(cells, self.matches)
            for record in records
            if visits[cell].matches(self.file_names[record])
        }
        if self._has_dates(column):  # dates do not match by chance
            return len(identified)
        is_visit_column = get_column_role(self.columns.table.headings[column]) == "visit"
        has_visit_numbers = any(point.unit == "visit" for name in self.file_names.values() for point in name.timepoints)
        if has_visit_numbers and (is_visit_column or column == self.columns.roles.get("visit")):
            return len(identified) or int(any(visit.timepoints for visit in visits.values()))
        return len(identified) if 3 * len(identified) >= len(self.file_names) else 0

    def matches_any_file(self, column: int, cell: str) -> bool:
        """Return whether any file name identifies the visit `cell` of `column`."""
        return any(map(self._parse_cells(column)[cell].matches, self.file_names.values()))

    def _find_visit_columns(self) -> list[int]:
        table = self.columns.table
        row_counts = self._count_visit_rows(self.matches)
        # With one row and one file for each participant, a date that differs is not another visit's.
        has_repeats = max([0, *row_counts.values(), *map(len, self.matches)]) > 1
        time_columns = [
            column
            for column in self.columns.find_unassigned_columns()
            if has_repeats
            and not _PERSON_DATE_PATTERN.search(table.headings[column])
            and (_TIME_HEADING_PATTERN.search(table.headings[column]) or self._has_dates(column))
        ]
        return [*self.columns.find_unassigned_columns("visit"), *time_columns]

    def _parse_cells(self, column: int) -> dict[str, VisitName]:
        if column not in self._visits_by_column:
            cells = {cell: parse_visit_cell(cell) for cell in set(self.columns.table.get_cells(column))}
            self._visits_by_column[column] = number_baseline(cells, self.file_names.values())
        return self._visits_by_column[column]

    def _has_dates(self, column: int) -> bool:
        return any(visit.dates for visit in self._parse_cells(column).values())

    def _find_person_rows(self, column: int) -> set[int]:
        """Return the indices of the rows that have no visit, or an enrolment event that no file name has."""
        visits, row_counts = self._parse_cells(column), self._count_visit_rows(self.matches)
        person_cells = {
            cell
            for cell, visit in visits.items()
            if not cell or (_ENROLMENT_PATTERN.search(cell) and not any(map(visit.matches, self.file_names.values())))
        }

        def is_only_row_of_only_file(records: list[TranscriptRecord]) -> bool:
            return len(records) == 1 and row_counts[records[0]] == 1 and not self.file_names[records[0]].timepoints

        return {
            row
            for row, (cell, records) in enumerate(zip(self.columns.table.get_cells(column), self.matches))
            if cell in person_cells and not is_only_row_of_only_file(records)
        }

    def _count_visit_rows(self, matches: Matches) -> Counter[TranscriptRecord]:
        return Counter(
            record for row, records in enumerate(matches) if row not in self.person_rows for record in records
        )

    def _filter_matches(self, column: int) -> Matches:
        """Return `matches` without the files whose names identify another value of `column`, or several."""
        visits, row_counts = self._parse_cells(column), self._count_visit_rows(self.matches)
        has_dates = self._has_dates(column)
        numbers = {point.number for visit in visits.values() for point in visit.timepoints}
        word_visits = [visit for visit in visits.values() if not (visit.dates or visit.timepoints)]

        def is_match(visit: VisitName, file_name: VisitName) -> bool:
            candidate_numbers = {point.number for point in file_name.timepoints} & numbers
            is_ambiguous = not visit.dates and len(candidate_numbers) > len(visit.timepoints) > 0
            return visit.matches(file_name) and not is_ambiguous

        def identifies_visit(file_name: VisitName) -> bool:
            if has_dates:
                return bool(file_name.dates)
            has_word = file_name.has_visit_word or any(visit.matches(file_name) for visit in word_visits)
            return bool(numbers and file_name.timepoints) or has_word

        filtered = []
        for row, (cell, records) in enumerate(zip(self.columns.table.get_cells(column), self.matches)):
            if row in self.person_rows or not cell:
                filtered.append(records)
            elif identified := [record for record in records if is_match(visits[cell], self.file_names[record])]:
                filtered.append(identified)
            else:  # a participant's only row applies to files that identify no visit
                filtered.append(
                    [
                        record
                        for record in records
                        if row_counts[record] == 1 and not identifies_visit(self.file_names[record])
                    ]
                )
        return filtered


def group_rows_by_record(matches: Sequence[Sequence[TranscriptRecord]]) -> dict[TranscriptRecord, list[int]]:
    """Return the indices of the rows that match each record."""
    rows_by_record = defaultdict(list)
    for row, records in enumerate(matches):
        for record in records:
            rows_by_record[record].append(row)
    return rows_by_record
