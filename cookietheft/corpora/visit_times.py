"""The time of each visit since the participant's first: from dates, or else from ages, or else from visit numbers."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.dates import parse_date_column
from cookietheft.corpora.metadata.tables import get_collection_role
from cookietheft.corpora.metadata.timepoints import (
    DAYS_PER_YEAR,
    VisitName,
    convert_visit_names,
    parse_visit_cell,
    parse_visit_paths,
)
from cookietheft.corpora.metadata.variables import get_variable_cells
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.visits import get_visit_indices
from cookietheft.errors import UserError
from cookietheft.records import TimeScale
from cookietheft.schema import FOLLOW_UP_COLUMN, TIME_COLUMN

_MIN_AGE_CHANGE_RATIO = 0.75
"""Ages are used if the participants whose age changes exceed this proportion of those whose visit number does."""
_MAX_INTERVAL_YEARS = 30
_TABLE_ROW_PATH = re.compile(r"(.*@)?row\d+(-\d+)?")


def add_visit_times(table: pd.DataFrame, manifest: CorpusManifest) -> TimeScale | None:
    """Add the time and follow-up columns to `table` in place, and return their scale.

    Return None, and add nothing, unless some participant has visits at different times.
    """
    records, speakers, spec = [record for record, _ in manifest.speech_rows], table["speaker"], manifest.spec
    dates = _read_dates(records, spec.date_column) if spec.date_column else None
    visit_indices = pd.Series(get_visit_indices(table))
    if not _count_changing(visit_indices, speakers):
        return None
    numbers, unit = _read_visit_numbers(records, speakers)
    ages = table["age"] + [_get_age_months(record) / 12 for record in records]
    if dates is not None:
        times, scale = (dates - dates.min()).dt.days / DAYS_PER_YEAR, TimeScale(source="date")
        _validate_date_order(table.assign(time=times, number=numbers))
    elif _count_changing(ages, speakers) > _MIN_AGE_CHANGE_RATIO * _count_changing(numbers, speakers):
        times, scale = ages, TimeScale(source="age", is_rounded=bool((ages.dropna() % 1 == 0).all()))
    else:
        times, scale = numbers, TimeScale(source="visit", unit=unit)
    times, numbers = (values.groupby(visit_indices).transform("min") for values in (times, numbers))
    if not _count_changing(times, speakers):
        if spec.date_column and _count_changing(numbers, speakers):
            raise UserError(
                f"the column {spec.date_column!r} has one date for all visits of each participant; "
                "pass the column of visit dates to --date-column"
            )
        return None
    table[TIME_COLUMN] = times - times.groupby(speakers).transform("min")
    # Two visits at the same age are ordered by their numbers.
    order = pd.DataFrame({"time": times, "number": numbers.fillna(0)}).groupby(["time", "number"]).ngroup()
    table[FOLLOW_UP_COLUMN] = order.groupby(speakers).rank("dense") - 1
    pattern = spec.speaker_id or manifest.layout.speaker_pattern
    return scale.model_copy(update={"person_pattern": None if pattern in ("file", "folder") else pattern})


def _validate_date_order(table: pd.DataFrame) -> None:
    """Raise if two consecutive dates of a participant are implausibly far apart, or contradict the visit numbers."""
    ordered = table.dropna(subset="time").sort_values(["time", "number"])
    by_speaker = ordered.groupby("speaker")
    problems = {
        f"more than {_MAX_INTERVAL_YEARS} years after": by_speaker["time"].diff() > _MAX_INTERVAL_YEARS,
        "later than, but has a lower visit number than,": (by_speaker["number"].diff() < 0) & ordered["visit"].notna(),
    }
    for relation, is_invalid in problems.items():
        if is_invalid.any():
            row = is_invalid.idxmax()
            raise UserError(
                f"{ordered['id'][row]} is dated {relation} {by_speaker['id'].shift()[row]}; "
                "correct the date or the visit, or clear the date if it is unknown"
            )


def format_unused_dates_note(table: pd.DataFrame, manifest: CorpusManifest) -> list[str]:
    """Return a note if a column or header line of dates varies within participants, without --date-column."""
    if manifest.spec.date_column:
        return []
    rows = [
        {**record.header.get("other", {}), **(record.metadata_row.cells if record.metadata_row else {})}
        for record, _ in manifest.speech_rows
    ]
    headings = [
        heading
        for heading in rows[0]
        if get_collection_role(heading) == "date"
        and _count_changing(pd.Series([row.get(heading) or None for row in rows]), table["speaker"])
    ]
    return [f"to measure change over visits by date, pass --date-column {heading!r}" for heading in headings[:1]]


def _count_changing(values: pd.Series, speakers: pd.Series) -> int:
    """Return the number of participants who have more than one distinct value."""
    return int((values.groupby(speakers).nunique() > 1).sum())


def _read_dates(records: Sequence[TranscriptRecord], name: str) -> pd.Series:
    cells = get_variable_cells(records, name.removeprefix("@"), "--date-column")
    return parse_date_column(cells, [str(record.path) for record in records], name)


def _get_age_months(record: TranscriptRecord) -> int:
    """Return the months of an age in CHAT's format, such as 2 for `67;02.15`."""
    match = re.search(r";(\d\d?)", record.metadata.get("age") or record.header.get("age", ""))
    return int(match[1]) if match else 0


def _read_visit_numbers(
    records: Sequence[TranscriptRecord], speakers: pd.Series
) -> tuple[pd.Series, Literal["year", "visit"]]:
    """Return each record's visit number and its unit, from the table if it has visits and else from the paths."""
    if is_stated := any("visit" in record.metadata for record in records):
        names = [parse_visit_cell(record.metadata.get("visit", "")) for record in records]
    else:
        paths = {record: (record.path, record.raw_speaker_id or "") for record in records}
        by_record = parse_visit_paths(paths)
        names = [
            VisitName() if _TABLE_ROW_PATH.fullmatch(str(record.path)) else by_record[record] for record in records
        ]
    numbers, unit = convert_visit_names(names)
    has_units = all(point.unit for name in names for point in name.timepoints)
    # Serial numbers of recordings are not visit numbers, which start at the same value for most participants.
    if not (is_stated or has_units) and 2 * speakers[numbers == numbers.min()].nunique() < speakers.nunique():
        return numbers * np.nan, unit
    return numbers, unit
