"""Normalizing and tokenizing file names and ids."""

import re
import unicodedata
from pathlib import PurePosixPath

from cookietheft.schema import RECORDING_SUFFIXES
from cookietheft.transcripts.read import TRANSCRIPT_SUFFIXES, UNSUPPORTED_SUFFIXES

_SUFFIXES = "|".join(map(re.escape, TRANSCRIPT_SUFFIXES + UNSUPPORTED_SUFFIXES + RECORDING_SUFFIXES))
_EXTENSION = re.compile(rf"({_SUFFIXES}|\.0+)$", re.I)  # a spreadsheet writes the id 7 as 7.0
DATE_PATTERN = re.compile(r"(?:19|20)\d\d([-_./ ]?)[01]\d\1[0-3]\d|[0-3]?\d([-_./])[0-3]?\d\2(?:19|20)\d\d")
_SHORT_YEAR_DATE = re.compile(r"(?<![^\W_])(?<![-./])(\d\d?)([-./])(\d\d?)\2(\d\d)(?![-./]?\d)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _DAY = rf"(?<![a-z])(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?<!\d)(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME_DATES = [
    re.compile(rf"{start}(?P<year>(?:19|20)?\d\d)(?!\d)", re.I)
    for start in (rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*", rf"{_MONTH}[-/ ]{_DAY}[-/, ]+")
]
_UUID_OR_HASH = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{16,}"
_FIELD = re.compile(rf"(?:{_UUID_OR_HASH}|{DATE_PATTERN.pattern})(?!\d)|[^\W_]+")
_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def normalize_identifier(name: str) -> str:
    """Return the canonical form of `name`, which is equal for `007.CHA`, ` 7 `, `7.0` and `7.wav`."""
    name = unicodedata.normalize("NFKC", name).strip().casefold().replace("\\", "/")
    return re.sub(r"(?<!\d)0+(?=\d)", "", _EXTENSION.sub("", name)).strip()


def get_path_keys(path: PurePosixPath) -> list[str]:
    """Return the normalized trailing subpaths of `path`, from the whole path down to the file name."""
    parts = normalize_identifier(str(path)).split("/")
    return ["/".join(parts[depth:]) for depth in range(len(parts))]


def get_stem(path: PurePosixPath) -> str:
    """Return the file name without any transcript or recording extension, or trailing `.0`."""
    return _EXTENSION.sub("", path.name)


def has_extension(name: str) -> bool:
    """Return whether `name` ends in a transcript or recording extension, or in `.0`."""
    return bool(_EXTENSION.search(name))


def split_fields(name: str) -> list[str]:
    """Return the parts of `name` between separators. A date or a UUID is one field."""
    return [match[0] for match in _FIELD.finditer(unicodedata.normalize("NFKC", name))]


def tokenize_field(field: str) -> list[str]:
    """Return a field's words and numbers: `P01S2` yields p, 1, s and 2, and `anaPre` yields ana and pre."""
    if DATE_PATTERN.fullmatch(field) or re.fullmatch(_UUID_OR_HASH, field):
        return [field]
    return [token.casefold().lstrip("0") or "0" for token in _TOKEN.findall(field)]


def tokenize_identifier(name: str) -> list[str]:
    """Return the tokens of all fields of `name`."""
    return [token for field in split_fields(name) for token in tokenize_field(field)]


def _expand_year(digits: str) -> int:
    """Return a year of two or four digits. As in POSIX, 69 to 99 are in the 20th century."""
    return int(digits) if len(digits) == 4 else int(digits) + (1900 if int(digits) > 68 else 2000)


def parse_dates(text: str) -> set[tuple[int, int, int]]:
    """Return every possible (year, month, day) in `text`. `03/04/2021` yields one in March and one in April."""
    candidates = set()
    for match in DATE_PATTERN.finditer(text):
        if match[1] is not None:
            digits = re.sub(r"\D", "", match[0])
            candidates.add((int(digits[:4]), int(digits[4:6]), int(digits[6:])))
        else:
            first, second, year = map(int, re.findall(r"\d+", match[0]))
            candidates |= {(year, first, second), (year, second, first)}
    for match in _SHORT_YEAR_DATE.finditer(text):
        first, second, year = int(match[1]), int(match[3]), _expand_year(match[4])
        candidates |= {(year, first, second), (year, second, first)}
    for match in (match for pattern in _MONTH_NAME_DATES for match in pattern.finditer(text)):
        candidates.add((_expand_year(match["year"]), _MONTHS.index(match["month"].lower()) + 1, int(match["day"])))
    return {(year, month, day) for year, month, day in candidates if 1 <= month <= 12 and 1 <= day <= 31}
