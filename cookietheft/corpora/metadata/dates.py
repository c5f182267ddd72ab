"""Parsing a column of visit dates."""

import re
from collections.abc import Sequence

import pandas as pd

from cookietheft.corpora.metadata.tables import is_missing
from cookietheft.errors import UserError
from cookietheft.transcripts.markup import normalize_unicode

_YEAR_LAST = re.compile(r"(\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d\d(?:\d\d)?)(?![\d:]).*")
_HAS_YEAR = re.compile(
    r"(19|20)\d\d([01]\d[0-3]\d)?|(?=.*\D).*\b(19|20)\d\d(?!\d).*|.*\d\d?\W*[A-Za-z]{3,}\W*\d\d(\d\d)?\b.*"
)
"""Text with a year. pandas would also accept a bare number or a day with no year, and complete it by guessing."""
_ISO_HINT = "write the dates as YYYY-MM-DD"


def parse_date_column(cells: Sequence[str], names: Sequence[str], heading: str) -> pd.Series:
    """Return each cell's date, or NaT if it is missing. `names` identifies each cell's transcript in errors.

    One order of day and month applies to the whole column, and some cell must show which it is.
    """
    texts = pd.Series(
        [re.sub("[年月]", "-", normalize_unicode(cell[:60])).strip(" 日-") for cell in cells], names, "string"
    )
    fields = texts.str.extract(f"^{_YEAR_LAST.pattern}")
    first, second = (fields[index].astype(float) for index in (0, 1))
    is_day_first, is_month_first = ((first > 12) & (second <= 12)), ((second > 12) & (first <= 12))
    if is_day_first.any() and is_month_first.any():
        raise UserError(
            f"the column {heading!r} has the day first for {is_day_first.idxmax()}, and the month first for "
            f"{is_month_first.idxmax()}; {_ISO_HINT}"
        )
    if not (is_day_first | is_month_first).any() and (first.notna() & (first != second)).any():
        raise UserError(f"the dates in the column {heading!r} could have the day or the month first; {_ISO_HINT}")
    day, month = (0, 1) if is_day_first.any() else (1, 0)
    texts = texts.where(texts.str.fullmatch(_HAS_YEAR.pattern))
    texts = (fields[month] + "/" + fields[day] + "/" + fields[2]).fillna(texts)
    dates = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    for name, cell, date in zip(names, cells, dates):
        if pd.isna(date) and not is_missing(cell):
            raise UserError(
                f"the column {heading!r} has no valid date for {name} ({cell[:20]!r}); {_ISO_HINT} and not as a "
                "number of days, or clear any date that is unknown"
            )
    return dates.reset_index(drop=True)
