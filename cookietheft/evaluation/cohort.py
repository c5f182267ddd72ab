"""Cohort characteristics, with small groups suppressed. Each participant counts once, at their mean over visits."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, override

import numpy as np
import pandas as pd

from cookietheft.params import DEFAULT_MIN_GROUP_SIZE
from cookietheft.targets import BINARY_TARGET, RegressionTarget, Target

_MIN_ESTIMABLE_SIZE = 3
_MAX_CONFOUND_VALUES = 8
_NUMERIC_COLUMN_TITLES = {"age": "age", "education": "education, years", "mmse": "MMSE", "words": "words spoken"}


class Placeholder(str):
    """Text that a table cell displays instead of a number."""


BLANK, NOT_AVAILABLE, WITHHELD = map(Placeholder, ("", "–", "withheld"))
_min_group_size = ContextVar("min_group_size", default=DEFAULT_MIN_GROUP_SIZE)


def get_min_group_size() -> int:
    """Return the number of participants in the smallest group that may be shown."""
    return _min_group_size.get()


def get_min_sample_size() -> int:
    """Return the number of participants in the smallest group for which a statistic may be estimated and shown."""
    return max(get_min_group_size(), _MIN_ESTIMABLE_SIZE)


@contextmanager
def use_min_group_size(size: int) -> Iterator[None]:
    """Suppress groups of fewer than `size` participants within the context."""
    token = _min_group_size.set(size)
    try:
        yield
    finally:
        _min_group_size.reset(token)


def format_small_count(template: str = "{}") -> Placeholder:
    """Return `template` filled with the text that replaces a small count, such as "fewer than 5"."""
    return Placeholder(template.format(f"fewer than {get_min_group_size()}"))


def format_subset_size(count: int, *totals: int) -> int | Placeholder:
    """Return `count`, or a phrase that hides it if it differs from one of `totals` by a small group."""
    return format_small_count("all but {}") if any(is_small_group(total - count) for total in totals) else count


class NumericCell(ABC):
    """A table cell that holds numbers. `str` formats it for display."""

    @abstractmethod
    def get_numbers(self) -> dict[str, float]:
        """Return its value under "", with any `low`, `high`, `SD` and `n`."""


@dataclass(frozen=True)
class SummaryCell(NumericCell):
    """A characteristic of one class: a mean and SD, or a proportion if `std` is None."""

    mean: float
    std: float | None
    known_count: int
    unknown_count: int

    def __str__(self) -> str:
        text = f"{self.mean:.0%}" if self.std is None else f"{self.mean:.1f} ({self.std:.1f})"
        if is_small_group(self.unknown_count):
            return f"{text}, unknown for {format_small_count()}"
        return f"{text}, known for {self.known_count}" if self.unknown_count else text

    @override
    def get_numbers(self) -> dict[str, float]:
        # More decimals would disclose the denominator, and so a small number of missing values.
        numbers = {"": round(self.mean, 2)} if self.std is None else {"": round(self.mean, 1), "SD": round(self.std, 1)}
        return numbers if is_small_group(self.unknown_count) else numbers | {"n": self.known_count}


def is_small_group(person_count: int) -> bool:
    """Return whether a group is too small to be shown. An empty group discloses nothing."""
    return 0 < person_count < get_min_group_size()


def suppress_small_count(person_count: int) -> int | str:
    """Return `person_count`, or a placeholder if the group is too small to report."""
    return format_small_count() if is_small_group(person_count) else person_count


class Characteristic(NamedTuple):
    """A row of the cohort table."""

    title: str
    values_by_class: dict[str, pd.Series]
    """One value per speaker, by class name."""
    is_proportion: bool = False
    column: str = ""
    """The column of the corpus table that holds the values."""


def split_by_class(table: pd.DataFrame, target: Target = BINARY_TARGET) -> dict[str, pd.DataFrame]:
    """Return the rows of each class, most impaired first. A continuous outcome has one group of all rows."""
    return {name: table[mask] for name, mask in reversed(target.get_group_masks(table["label"].to_numpy()).items())}


def has_class_changes(table: pd.DataFrame) -> bool:
    """Return whether any participant's label differs between their rows."""
    return bool((table.groupby("speaker")["label"].nunique() > 1).any())


def compute_cohort_counts(table: pd.DataFrame, target: Target = BINARY_TARGET) -> dict[str, int]:
    """Return the numbers of transcripts and speakers, and the number of transcripts under each class name."""
    totals = {"transcripts": len(table), "speakers": table["speaker"].nunique()}
    if isinstance(target, RegressionTarget):
        return totals
    return totals | {name: len(rows) for name, rows in split_by_class(table, target).items()}


def describe_cohort(
    table: pd.DataFrame, target: Target = BINARY_TARGET, characteristics: list[Characteristic] | None = None
) -> pd.DataFrame:
    """Return the cohort table, with one column per class. The default rows are the demographics and the word count."""
    columns = {name: _build_size_cells(rows) for name, rows in split_by_class(table, target).items()}
    for characteristic in compute_characteristics(table, target, {}) if characteristics is None else characteristics:
        for name, values in characteristic.values_by_class.items():
            columns[name][characteristic.title] = build_summary_cell(values, characteristic.is_proportion)
    return pd.DataFrame(columns, dtype=object)


def compute_characteristics(table: pd.DataFrame, target: Target, covariates: Mapping[str, str]) -> list[Characteristic]:
    """Return the characteristics that are known for at least one participant.

    Categorical covariates are omitted, since a category may be a person's name.
    """
    titles = {}
    if isinstance(target, RegressionTarget):
        titles["label"] = target.name
    titles |= {key: title for key, title in _NUMERIC_COLUMN_TITLES.items() if not _is_target_column(table, key, target)}
    for name, key in covariates.items():
        if key not in titles and pd.api.types.is_numeric_dtype(table[key]):
            titles[key] = name
    speakers_by_class = {name: rows.groupby("speaker") for name, rows in split_by_class(table, target).items()}
    female = {
        name: speakers["sex"].first().map({"female": 1.0, "male": 0.0}) for name, speakers in speakers_by_class.items()
    }
    characteristics = [Characteristic("female", female, is_proportion=True, column="sex")]
    for key, title in titles.items():
        means = {name: speakers[key].mean() for name, speakers in speakers_by_class.items()}
        characteristics.append(Characteristic(f"{title}, mean (SD)", means, column=key))
    return [
        characteristic
        for characteristic in characteristics
        if any(values.count() for values in characteristic.values_by_class.values())
    ]


def compute_confound_characteristics(
    table: pd.DataFrame, target: Target, confounds: Mapping[str, str]
) -> list[Characteristic]:
    """Return the proportion of participants with each value of each confound, most frequent value first.

    Only sites, tasks, formats and years are reported by name, since another column may hold people's names.
    """
    characteristics = []
    for name, key in confounds.items():
        values_by_class = {
            class_name: rows.groupby("speaker")[key].first()
            for class_name, rows in split_by_class(table, target).items()
        }
        can_report_values = name in ("site", "task", "format") or "year" in name.lower()
        reported = list(table[key].value_counts().index[:_MAX_CONFOUND_VALUES])
        reported = [
            value
            for value in reported
            if not any(is_small_group((values == value).sum()) for values in values_by_class.values())
        ]
        # The reported proportions would disclose a small remainder by subtraction, so suppress another value.
        while reported and any(is_small_group((~values.isin(reported)).sum()) for values in values_by_class.values()):
            reported.pop()
        for number, value in enumerate(reported, 1):
            indicators = {class_name: (values == value).astype(float) for class_name, values in values_by_class.items()}
            characteristics.append(
                Characteristic(
                    f"{name}: {value if can_report_values else f'value {number}'}", indicators, is_proportion=True
                )
            )
        if not reported:  # a dummy group of size 1 makes the cells display as withheld
            characteristics.append(
                Characteristic(
                    name, {class_name: pd.Series([1.0]) for class_name in values_by_class}, is_proportion=True
                )
            )
    return characteristics


def _is_target_column(table: pd.DataFrame, key: str, target: Target) -> bool:
    return isinstance(target, RegressionTarget) and (table[key] == table["label"]).all()


def _build_size_cells(rows: pd.DataFrame) -> dict[str, object]:
    person_count = rows["speaker"].nunique()
    if is_small_group(person_count):
        return {"transcripts": WITHHELD, "speakers": format_small_count()}
    return {"transcripts": len(rows), "speakers": person_count}


def build_summary_cell(values: pd.Series, is_proportion: bool) -> SummaryCell | Placeholder:
    """Return the summary of one class's `values`, or a placeholder if it would disclose a small group."""
    if not values.count():
        return NOT_AVAILABLE
    if _discloses_small_group(values, is_proportion):
        return WITHHELD
    return SummaryCell(values.mean(), None if is_proportion else values.std(), values.count(), values.isna().sum())


def _discloses_small_group(values: pd.Series, is_proportion: bool) -> bool:
    # With the number of speakers, the mean of a binary variable determines the count of each value.
    if is_proportion or values.nunique() == 2:
        return any(map(is_small_group, values.value_counts(dropna=False)))
    return is_small_group(values.count())


def count_missing(characteristic: Characteristic) -> int | Placeholder:
    """Return the number of speakers with no value, or a placeholder if it would disclose a small group."""
    missing_counts = [int(values.isna().sum()) for values in characteristic.values_by_class.values()]
    known_counts = [values.count() for values in characteristic.values_by_class.values()]
    if any(map(is_small_group, known_counts)):
        return WITHHELD
    if is_small_group(sum(missing_counts)):
        return format_small_count()
    return WITHHELD if any(map(is_small_group, missing_counts)) else sum(missing_counts)


def is_withheld(characteristic: Characteristic) -> bool:
    """Return whether the summary of any class would disclose a small group."""
    return any(
        values.count() and _discloses_small_group(values, characteristic.is_proportion)
        for values in characteristic.values_by_class.values()
    )


def compute_standardized_difference(characteristic: Characteristic) -> float:
    """Return the standardized difference between the more and the less impaired class (Austin, 2009).

    It is the difference in means divided by the square root of the mean variance. With several classes, it is that of
    the pair that differs most. It is infinite if the classes differ and neither varies.
    """
    differences = []
    for first, second in combinations((values.dropna() for values in characteristic.values_by_class.values()), 2):
        variances = [values.var(ddof=0 if characteristic.is_proportion else 1) for values in (first, second)]
        with np.errstate(divide="ignore", invalid="ignore"):
            differences.append((first.mean() - second.mean()) / np.sqrt(np.mean(variances)))
    return max((value for value in differences if not np.isnan(value)), key=abs, default=np.nan)
