"""Parsing which visit a file name, a table cell or a column heading refers to."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cookietheft.corpora import identifiers

_UNIT_WORDS = {
    "visit": "v vis visit visita ses session wave tp timepoint",
    "month": "m mo month months",
    "year": "y yr year years",
    "week": "wk week weeks",
    "day": "day days",
    "follow-up": "fu up followup",
}
_UNIT_BY_WORD = {word: unit for unit, words in _UNIT_WORDS.items() for word in words.split()}
_OTHER_COUNTER_WORDS = ("arm", "task", "picture", "pic", "part", "take", "run", "trial")
"""Words that introduce a number other than the visit's."""
_WORD_SPELLINGS = {"bl": "baseline", "fu": "followup", "follow": "followup", "up": "followup"}
_VISIT_WORDS = {"baseline", "followup", "pre", "post", "retest"}
DAYS_PER_YEAR = 365.25
_YEARS_PER_UNIT = {"year": 1, "month": 1 / 12, "week": 7 / DAYS_PER_YEAR, "day": 1 / DAYS_PER_YEAR}
_NUMBER_BY_WORD = {"pre": 0, "baseline": 0, "post": 1, "followup": 1, "retest": 1}
_REDCAP_ARM = re.compile(r"[\s_(]+arm[\s_]\d+.*", re.I)


class Timepoint(NamedTuple):
    """A numbered visit, such as visit 2 or month 12."""

    number: int
    unit: str = ""
    """A key of `_UNIT_WORDS`, or empty if the number has no unit."""

    def matches(self, other: Timepoint) -> bool:
        """Return whether the numbers are equal, and the units do not differ. Follow-up 1 is not a bare 1."""
        units = {self.unit, other.unit}
        return self.number == other.number and (len(units) == 1 or ("" in units and "follow-up" not in units))


class VisitName(NamedTuple):
    """The parts of a file name or table cell that can identify a visit."""

    timepoints: tuple[Timepoint, ...] = ()
    dates: frozenset[tuple[int, int, int]] = frozenset()
    words: frozenset[str] = frozenset()

    @property
    def is_baseline(self) -> bool:
        """Whether the name has the word `baseline` or `bl`."""
        return "baseline" in self.words

    @property
    def has_visit_word(self) -> bool:
        """Whether the name has a word that denotes a visit, such as `post`."""
        return not self.words.isdisjoint(_VISIT_WORDS)

    def matches(self, file_name: VisitName) -> bool:
        """Return whether this table cell identifies the visit in `file_name`."""
        if self.dates:
            return not self.dates.isdisjoint(file_name.dates)
        if self.is_baseline and file_name.is_baseline:
            return True
        if self.timepoints:
            return all(any(map(timepoint.matches, file_name.timepoints)) for timepoint in self.timepoints)
        return bool(self.words) and self.words <= file_name.words


def _parse_tokens(tokens: Sequence[str], dates: Collection[tuple[int, int, int]]) -> VisitName:
    timepoints = []
    for index, token in enumerate(tokens):
        previous, following = ["", *tokens][index], [*tokens, ""][index + 1]
        if token.isdecimal() and len(token) < 6 and previous not in _OTHER_COUNTER_WORDS:
            is_last = index + 2 >= len(tokens)  # in `1_v2`, the unit belongs to the second number
            timepoints.append(
                Timepoint(int(token), _UNIT_BY_WORD.get(previous) or _UNIT_BY_WORD.get(following, "") * is_last)
            )
    words = {_WORD_SPELLINGS.get(token, token) for token in tokens}
    return VisitName(tuple(timepoints), frozenset(dates), frozenset(words))


def parse_visit_cell(cell: str) -> VisitName:
    """Return the visit in a table cell, such as `2`, `month_6_arm_1`, `post` or `3/13/21`."""
    tokens = identifiers.tokenize_identifier(re.sub(r"\.0+$", "", _REDCAP_ARM.sub("", cell)))
    return _parse_tokens(tokens, identifiers.parse_dates(cell))


def parse_visit_paths[Key](paths: Mapping[Key, tuple[PurePosixPath, str]]) -> dict[Key, VisitName]:
    """Return the visit in each (path, participant id) pair of one corpus.

    Numbers with a unit, as in `v2`, take precedence over other numbers. Among several other numbers, one that is the
    same in every path cannot be the visit's.
    """
    names = {
        key: _parse_tokens(_remove_person_tokens(path, person), identifiers.parse_dates(str(path)))
        for key, (path, person) in paths.items()
    }
    timepoints_by_position = defaultdict(set)
    for name in names.values():
        for position, timepoint in enumerate(name.timepoints):
            timepoints_by_position[position].add(timepoint)

    def select_timepoints(name: VisitName) -> VisitName:
        with_unit = [timepoint for timepoint in name.timepoints if timepoint.unit]
        varying = [point for position, point in enumerate(name.timepoints) if len(timepoints_by_position[position]) > 1]
        return name._replace(timepoints=tuple(dict.fromkeys(with_unit or varying or name.timepoints)))

    return {key: select_timepoints(name) for key, name in names.items()}


def _remove_person_tokens(path: PurePosixPath, person: str) -> list[str]:
    """Return the tokens of `path`, without the first occurrence of the id `person` in each part."""
    person_tokens, remaining = identifiers.tokenize_identifier(identifiers.normalize_identifier(person)), []
    is_removed = False
    for part in (*path.parts[:-1], identifiers.get_stem(path)):
        tokens = identifiers.tokenize_identifier(part)
        starts = [
            start
            for start in range(len(tokens))
            if tokens[start : start + len(person_tokens)] == person_tokens
            and _UNIT_BY_WORD.get(["", *tokens][start]) != "visit"
        ]
        if starts and not (is_removed and tokens == person_tokens):  # `1/1.txt` is visit 1 of participant 1
            del tokens[starts[0] : starts[0] + len(person_tokens)]
            is_removed = True
        remaining += tokens
    return remaining


def number_baseline(cells: Mapping[str, VisitName], file_names: Collection[VisitName]) -> dict[str, VisitName]:
    """Return `cells`, with a visit number for `baseline` where the other cells, or else the file names, imply one."""
    if numbered := [timepoint for name in cells.values() for timepoint in name.timepoints]:
        first = min(numbered)
        baseline = Timepoint(int(first.unit in ("visit", "") and first.number > 1), first.unit)
    else:
        baseline = Timepoint(min([1, *(point.number for name in file_names for point in name.timepoints)]))
    return {
        cell: name._replace(timepoints=(baseline,)) if name.is_baseline and not name.timepoints else name
        for cell, name in cells.items()
    }


def convert_visit_names(names: Sequence[VisitName]) -> tuple[pd.Series, Literal["year", "visit"]]:
    """Return each visit's number, or NaN if it is unknown, and the unit. Names such as `month 6` give years."""
    if not any(name.timepoints for name in names):
        numbers = [
            next((value for word, value in _NUMBER_BY_WORD.items() if word in name.words), None) for name in names
        ]
        return pd.Series(numbers, dtype=float), "visit"
    numbered = number_baseline({str(index): name for index, name in enumerate(names)}, ()).values()
    points = [name.timepoints[0] if len(name.timepoints) == 1 else None for name in numbered]
    # Where some visits are given in months, a bare number is on another scale, unless it is 0.
    if any(point and point.unit in _YEARS_PER_UNIT for point in points):
        years = [point and point.number and point.number * _YEARS_PER_UNIT.get(point.unit, np.nan) for point in points]
        return pd.Series(years, dtype=float), "year"
    return pd.Series([point and point.number for point in points], dtype=float), "visit"


_MARKED_NUMBER = rf"(?:{'|'.join(_UNIT_BY_WORD.keys() - {'up'})}|follow[ -]?up|time|t|w)[ _.-]?\d{{1,3}}"
_VISIT_MARKER = rf"{_MARKED_NUMBER}|\d{{1,3}}[ _-]?(?:m|mo|months?|y|yr|years?)|baseline|bl|pre|post|fu|follow[ -]?up"
_WIDE_HEADING_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?P<stem>.+?)(?:[\W_]+(?:at )?|(?-i:(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=v)))(?P<visit>{_VISIT_MARKER})\W*",
        rf"(?P<visit>{_VISIT_MARKER})[\W_]+(?P<stem>.+)",
        r"(?P<stem>.*[^\W\d_])[\W_]*(?P<visit>\d)\W*",
    )
]


def split_wide_heading(heading: str) -> tuple[str, str] | None:
    """Return the variable and the visit in a heading such as `MMSE_v2`, `T1 age` or `mmse2`, or None."""
    matches = (pattern.fullmatch(heading[:80]) for pattern in _WIDE_HEADING_PATTERNS)
    return next(((match["stem"], match["visit"]) for match in matches if match), None)
