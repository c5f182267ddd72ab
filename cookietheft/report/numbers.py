"""Formatting of numbers and lists. The terminal shares it with the report, so it imports no large library."""

from collections.abc import Iterable
from math import isnan, nan

STORED_DECIMALS = 4


def format_number(value: float) -> str:
    """Return `value` with two decimals and a Unicode minus sign, as it would be rounded from summary.json.

    A value just below 1 gets three decimals, so that it does not round to a perfect score.
    """
    if isnan(value):
        return "–"
    if 0.995 <= (value := round(float(value), STORED_DECIMALS)) < 1:
        return f"{min(value, 0.999):.3f}"
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "−")  # adding 0.0 clears -0.0


def format_interval(value: float, low: float = nan, high: float = nan) -> str:
    """Return "value [low, high]", or only the value if the interval is missing."""
    if isnan(value) or isnan(low):
        return format_number(value)
    return f"{format_number(value)} [{format_number(low)}, {format_number(high)}]"


def format_estimate(estimate: Iterable[float]) -> str:
    """Return a value and its bounds for prose, as "0.80 (95% CI 0.70 to 0.90)"."""
    return "{} (95% CI {} to {})".format(*map(format_number, estimate))


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Return one or more `items` joined as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def capitalize_first(text: str) -> str:
    """Return `text` with its first letter in upper case, and the rest unchanged."""
    return text[:1].upper() + text[1:]
