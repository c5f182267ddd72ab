"""Formatting of numbers, names and tables for the HTML report, CSV and LaTeX."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from cookietheft.evaluation.cohort import NumericCell, Placeholder
from cookietheft.report.numbers import STORED_DECIMALS, format_interval, format_list

_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--", "−": "$-$"}
    | {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
)


@dataclass(frozen=True)
class LabelCell:
    """Text that is worded for readers on a page, and keeps its identifier in a CSV file."""

    identifier: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class EstimateCell(NumericCell):
    """An estimate, with its confidence interval if it has one."""

    value: float
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        return format_interval(self.value, self.low, self.high)

    @override
    def get_numbers(self) -> dict[str, float]:
        numbers = {"": self.value} | ({} if np.isnan(self.low) else {"low": self.low, "high": self.high})
        return {part: round(value, STORED_DECIMALS) + 0.0 for part, value in numbers.items()}


@dataclass(frozen=True)
class DecimalCell(NumericCell):
    """A number that is shown with `decimals` decimals, and as `<floor` if it is below `floor`."""

    value: float
    floor: float = -np.inf
    decimals: int = 3

    def __str__(self) -> str:
        return f"<{self.floor}" if self.value < self.floor else f"{self.value:.{self.decimals}f}"

    @override
    def get_numbers(self) -> dict[str, float]:
        return {"": float(f"{self.value:.{STORED_DECIMALS}g}")}


@dataclass(frozen=True)
class MeanCell(NumericCell):
    """A mean with its standard deviation."""

    mean: float
    std: float

    def __str__(self) -> str:
        return f"{self.mean:.2f} ({self.std:.2f})"

    @override
    def get_numbers(self) -> dict[str, float]:
        return {"": round(self.mean, STORED_DECIMALS), "SD": round(self.std, STORED_DECIMALS)}


def to_numeric_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table for R or a spreadsheet, with a numeric column for each value, bound, SD and count.

    A column that holds any text stays as it is displayed.
    """
    columns: dict[object, pd.Series] = {}
    for name, column in table.items():
        numbers_by_row = list(map(_get_numbers, column))
        if None in numbers_by_row:
            columns[name] = column.map(lambda cell: cell.identifier if isinstance(cell, LabelCell) else str(cell))
            continue
        numbers, stem = pd.DataFrame(numbers_by_row, column.index), str(name).removesuffix(", mean (SD)")
        columns[f"{stem} mean" if stem != name else name] = numbers.get("", pd.Series(np.nan, column.index))
        columns |= {f"{stem} {part}": numbers[part] for part in ("low", "high", "SD", "n") if part in numbers}
    return pd.DataFrame(columns).convert_dtypes()


def _get_numbers(cell: object) -> dict[str, float] | None:
    if isinstance(cell, NumericCell):
        return cell.get_numbers()
    if isinstance(cell, Placeholder):
        return {}
    return {"": cell} if isinstance(cell, int | float) else None


def format_latex_table(table: pd.DataFrame) -> str:
    """Return `table` as a LaTeX tabular environment, with special characters escaped."""

    def format_row(cells: Iterable[object]) -> str:
        row = " & ".join(str(cell).translate(_LATEX_ESCAPES) for cell in cells)
        return "{}" * row.lstrip().startswith(("[", "*")) + row + r" \\"  # the preceding \\ would consume either

    rows = map(format_row, table.itertuples(index=False))
    header = [rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}", r"\hline", format_row(table.columns), r"\hline"]
    return "\n".join([*header, *rows, r"\hline", r"\end{tabular}", ""])


def strip_local_path(name: str) -> str:
    """Return the last component of a local path, so that a shared report discloses no path.

    A Hugging Face Hub name, which is at most `owner/name`, is returned unchanged.
    """
    path = Path(name)
    is_local = name.startswith(("/", "~", ".")) or len(path.parts) > 2 or path.is_dir()
    return path.name if is_local else name


def format_setting(key: str, value: object) -> str:
    """Return a parameter's value as text, without any local path."""
    if isinstance(value, list):
        return "/".join(map(str, value))
    return strip_local_path(str(value)) if key == "encoder" else str(value)


def format_grid(grid: Mapping[str, Sequence[Any]]) -> str:
    """Return the tuned parameters with their candidate values, as "c (0.1, 1 or 10) and layer (4 or 8)"."""
    return format_list(
        f"{key} ({format_list((format_setting(key, value) for value in values), 'or')})" for key, values in grid.items()
    )
