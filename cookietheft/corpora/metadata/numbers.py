"""Parsing of numeric table columns in any locale.

The decimal mark is inferred per column. An outlier may be a missing-value code, so the user must classify it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cookietheft.corpora.metadata.tables import is_missing, is_same_heading
from cookietheft.errors import UserError
from cookietheft.runtime.headings import normalize_heading
from cookietheft.transcripts.markup import normalize_unicode

DecimalMark = Literal["point", "comma"]
_NUMBER_PATTERNS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?"),
    "comma": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?|,\d+)(?:[eE][-+]?\d{1,2})?"),
}
_TO_FLOAT_SYNTAX = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}
_MISSING_TEXT_PATTERN = re.compile(
    r"|n[adrk]|dk|unk(nown)?|missing|refused|declined|not(done|available|applicable|assessed|recorded|tested|known)"
)
_MISSING_CODE_PATTERN = re.compile(r"-\d+|9+[5-9]?|8+|7+")
"""Conventional missing-value codes, such as -4, 9, 88, 777 and 995."""
_MAX_MISSING_CODES = 10
_SCALE_MAXIMA = {
    r"(nacc)?moca|gds|faq|mmse.*": 30,
    r"cdr(glob|global|sum|sb|sob)?": 18,
    r"apoe?e?4(alleles|count)?": 2,
    r"ravlt(immediate)?": 75,
    r"adas(cog)?(11|13)?": 85,
}
"""The highest score of common scales that start at 0, by normalized heading."""
_SIGNED_HEADING_PATTERN = re.compile(r"change|delta|diff|slope|decline|(?<![a-z])z(?![a-z])|zscore|Δ", re.I)


def is_missing_number(cell: str) -> bool:
    """Return whether a cell of a numeric column marks a missing value, such as `ND`, `n/a`, `not done` or `--`."""
    return is_missing(cell) or bool(
        _MISSING_TEXT_PATTERN.fullmatch(re.sub(r"[\s./_?–—-]", "", normalize_unicode(cell).casefold()))
    )


def parse_number_candidates(cell: str) -> dict[DecimalMark, float]:
    """Return a cell's value under each decimal mark that fits it: `1,025` is 1025 or 1.025, and `2,5` only 2.5."""
    text = normalize_unicode(cell).replace("−", "-").replace("\u202f", " ").strip()
    return {
        mark: float(text.translate(_TO_FLOAT_SYNTAX[mark]))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


@dataclass(frozen=True)
class NumberReader:
    """A parser of numeric columns, configured by `--decimal`, `--is-missing` and `--is-real`.

    An item of `missing_codes` or `confirmed_values` is `999` for every column, or `moca=999` for one column.
    """

    decimal: DecimalMark | None = None
    missing_codes: Sequence[str] = ()
    confirmed_values: Sequence[str] = ()
    has_semicolon_separator: bool = False
    """True if a table is semicolon-separated, as is usual in locales where a point is the thousands separator."""

    def parse_column(self, name: str, cells: Sequence[str]) -> list[float | None]:
        """Return each cell's value: NaN if it is missing, and None if it is not a number."""
        candidates = {cell: parse_number_candidates(cell) for cell in cells}
        mark = self._infer_decimal_mark(name, candidates)
        values = {
            cell: by_mark.get(mark, next(iter(by_mark.values()))) for cell, by_mark in candidates.items() if by_mark
        }
        codes = parse_option_values(self.missing_codes, name)
        self._validate_no_outliers(name, sorted(set(values.values()) - codes))
        values |= {cell: np.nan for cell in candidates if is_missing_number(cell) or values.get(cell) in codes}
        return [values.get(cell) for cell in cells]

    def _infer_decimal_mark(self, name: str, candidates: dict[str, dict[DecimalMark, float]]) -> DecimalMark:
        ambiguous_cells = [cell for cell, by_mark in candidates.items() if len(set(by_mark.values())) > 1]
        if self.decimal or not ambiguous_cells:
            return self.decimal or "point"
        observed_marks = {mark for by_mark in candidates.values() if len(by_mark) == 1 for mark in by_mark}
        if (
            len(observed_marks) == 1
            and (mark := _infer_mark_from_magnitude(candidates, ambiguous_cells)) in observed_marks
        ):
            return mark
        # Beside integers below 100, `1.025` has a decimal point. In a column with 975, it may mean 1025.
        has_hundreds = any(
            abs(by_mark["point"]) >= 100 for cell, by_mark in candidates.items() if by_mark and cell.strip().isdigit()
        )
        if all("." in cell for cell in ambiguous_cells) and not (
            observed_marks or has_hundreds or self.has_semicolon_separator
        ):
            return "point"
        point_value, comma_value = candidates[ambiguous_cells[0]].values()
        raise UserError(
            f"the value {ambiguous_cells[0]!r} in the column {name} is ambiguous; "
            f"pass --decimal point if it is {point_value:g}, or --decimal comma if it is {comma_value:g}"
        )

    def _validate_no_outliers(self, name: str, values: list[float]) -> None:
        confirmed = parse_option_values(self.confirmed_values, name)
        if outliers := [value for value in _find_outliers(name, values) if value not in confirmed]:
            inliers = [value for value in values if value not in outliers]
            range_text = f" (its other values range from {inliers[0]:g} to {inliers[-1]:g})" if inliers else ""
            argument = ",".join(f"{name}={value:.12g}" for value in outliers[: _MAX_MISSING_CODES * 2])
            raise UserError(
                f"the column {name} has the outlier {outliers[0]:.12g}{range_text}; pass --is-missing {argument!r} "
                f"if it is a missing-value code, or --is-real {argument!r} if it is a measurement"
            )


def _infer_mark_from_magnitude(
    candidates: dict[str, dict[DecimalMark, float]], ambiguous_cells: list[str]
) -> DecimalMark:
    """Return the decimal mark that puts the first ambiguous cell nearest to the median magnitude of the other cells.

    In a column with 975, `1,025` is 1025.
    """
    magnitudes = [
        abs(value) for cell in candidates.keys() - set(ambiguous_cells) for value in candidates[cell].values()
    ]
    median_magnitude = np.median(magnitudes) or 1
    return min(
        _NUMBER_PATTERNS, key=lambda mark: abs(np.log(abs(candidates[ambiguous_cells[0]][mark]) / median_magnitude))
    )


def parse_option_values(items: Sequence[str], name: str) -> set[float]:
    """Return the values among the `items` of an option, such as `--is-missing 999,moca=88`, for the column `name`."""
    pairs = (item.rpartition("=") for item in items)
    return {float(value) for column, _, value in pairs if is_same_heading(column, name) or not column}


def _find_outliers(name: str, values: list[float]) -> list[float]:
    """Return the possible missing-value codes among a column's sorted, distinct `values`.

    Frequencies are ignored, because a code can fill any proportion of the cells.
    """
    outliers = set(_find_upper_outliers(values)) | {
        -value for value in _find_upper_outliers([-value for value in values[::-1]], sign=-1)
    }
    is_signed = bool(_SIGNED_HEADING_PATTERN.search(name))
    for pattern, maximum in _SCALE_MAXIMA.items():
        in_range = [value for value in values if 0 <= value <= maximum]
        is_scale = re.fullmatch(rf"({pattern})(total|tots?)?(score)?", normalize_heading(name)) and not is_signed
        if is_scale and len(in_range) >= len(values) / 2:
            outliers.update(set(values) - set(in_range))
    negative_values = [value for value in values if value < 0]
    max_code_count = 4 if len(values) >= 8 else int(len(values) > 2)
    if len(negative_values) <= max_code_count and all(map(float.is_integer, negative_values)) and not is_signed:
        outliers.update(negative_values)  # codes such as -4 or -1 leave no wide gap below scores that start near 0
    return sorted(outliers)


def _find_upper_outliers(values: list[float], sign: int = 1) -> list[float]:
    """Return the largest values if a wide gap separates them from the rest: 99 above 0 to 60, or 250 above 10 to 30."""
    for tail_size in range(min(_MAX_MISSING_CODES, len(values) - 2), 0, -1):
        inliers, tail = values[:-tail_size], values[-tail_size:]
        relative_gap = (tail[0] - inliers[-1]) / (inliers[-1] - inliers[0])
        are_missing_codes = all(_MISSING_CODE_PATTERN.fullmatch(f"{sign * value:.12g}") for value in tail)
        min_code_gap = 0.5 if abs(tail[0]) < 10 else 0.25
        if (are_missing_codes and relative_gap > min_code_gap) or (len(inliers) >= 5 and relative_gap > 3):
            return tail
    return []
