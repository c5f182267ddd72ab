"""Subgroups by sex, age, education and MMSE, in bins that are large enough to report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.evaluation import cohort
from cookietheft.evaluation.cohort import get_min_group_size, is_small_group
from cookietheft.targets import BINARY_TARGET, Target

CutPoints = dict[str, Sequence[int]]
"""The values at which a new bin starts, by column."""
_BINNED_COLUMNS = ("age", "education", "mmse")
_QUANTILES = np.arange(1, 24) / 24
_PeopleByBin = defaultdict[str | None, set[str]]
"""The participant ids in each bin. The key None holds those with a missing value."""
_TITLES = {"education": "years of education", "mmse": "MMSE"}


def choose_cut_points(table: pd.DataFrame, target: Target) -> CutPoints:
    """Return the cut points of each numeric column, chosen without reference to any score.

    A corpus has one set of cut points, since two sets would disclose the participants who lie between them.
    """
    cuts: CutPoints = {}
    for key in _BINNED_COLUMNS:
        by_class = [
            rows.groupby("group")[key].mean().dropna() for rows in cohort.split_by_class(table, target).values()
        ]
        if class_values := [values.to_numpy(float) for values in by_class if len(values)]:
            cuts[key] = _find_best_cut_points(class_values)
    return cuts


def _find_best_cut_points(class_values: list[np.ndarray]) -> Sequence[int]:
    """Return the cut points that maximize the size of the smallest bin, over the classes large enough to divide."""
    all_values = np.concatenate(class_values)
    class_values = [values for values in class_values if len(values) >= 2 * get_min_group_size()] or [all_values]
    candidates = np.unique(np.ceil(np.quantile(all_values, _QUANTILES))).astype(int).tolist()

    def compute_bin_sizes(cuts: Sequence[int]) -> list[int]:
        counts = [np.bincount(np.digitize(values, cuts), minlength=len(cuts) + 1) for values in class_values]
        return sorted(np.concatenate(counts).tolist())

    def score_cut_points(cuts: Sequence[int]) -> tuple[int, list[int]]:
        # Classes may barely overlap, as on the MMSE, in which case no cut point divides all of them.
        reportable_sizes = [size for size in compute_bin_sizes(cuts) if size >= get_min_group_size()]
        return len(reportable_sizes), reportable_sizes

    three_bin_cuts = max(combinations(candidates, 2), key=compute_bin_sizes, default=None)
    if three_bin_cuts and compute_bin_sizes(three_bin_cuts)[0] >= 3 * get_min_group_size():
        return three_bin_cuts
    return max(combinations(candidates, 1), key=score_cut_points)


def bin_values(values: pd.Series, cuts: Sequence[int]) -> pd.Categorical:
    """Return the bin of each value, with names such as "under 65", "65 to under 75" and "75 or more"."""
    inner_names = [f"{start} to under {end}" for start, end in pairwise(cuts)]
    names = [f"under {cuts[0]}", *inner_names, f"{cuts[-1]} or more"]
    return pd.cut(values.astype(float).to_numpy(), [-np.inf, *cuts, np.inf], right=False, labels=names)


class Subgroup(NamedTuple):
    """A named subset of the tested rows."""

    name: str
    member_mask: np.ndarray
    person_counts: dict[str, int | None]
    """The number of participants in each class, most impaired first. None if that class's results are suppressed."""


def split_subgroups(
    tested: pd.DataFrame, untested: pd.DataFrame, cuts: CutPoints, target: Target = BINARY_TARGET
) -> Iterator[Subgroup]:
    """Yield the subgroups of `tested`.

    Another split's table may include `untested`, so small groups of those rows must not be disclosed either.
    """
    for key in ("sex", *cuts):
        bins = _bin_column(tested, key, cuts)
        if bins.isna().all():
            continue
        untested_people = _group_people_by_bin(untested, _bin_column(untested, key, cuts), target)
        for group in split_by_category(tested, bins, target, untested_people):
            yield group._replace(name=f"{_TITLES.get(key, key)}: {group.name}")


def split_by_category(
    tested: pd.DataFrame,
    categories: pd.Categorical,
    target: Target,
    untested_people: dict[str, _PeopleByBin] | None = None,
) -> list[Subgroup]:
    """Return a subgroup for each category. `untested_people` holds the untested participants by class and category."""
    names, tested_people = list(categories.categories), _group_people_by_bin(tested, categories, target)
    reported = {
        class_name: _get_reportable_sizes(
            tested_people[class_name], untested_people[class_name] if untested_people else defaultdict(set), names
        )
        for class_name in reversed(tested_people)
    }
    return [
        Subgroup(
            name,
            np.asarray(categories == name),
            {class_name: sizes.get(name) for class_name, sizes in reported.items()},
        )
        for name in names
    ]


def _bin_column(table: pd.DataFrame, key: str, cuts: CutPoints) -> pd.Categorical:
    if key == "sex":
        return pd.Categorical(table["sex"], ["female", "male"])
    return bin_values(table[key], cuts[key])


def _group_people_by_bin(table: pd.DataFrame, bins: pd.Categorical, target: Target) -> dict[str, _PeopleByBin]:
    person_ids, names = table["group"].to_numpy(), np.where(bins.isna(), None, bins.astype(object))
    people_by_class: dict[str, _PeopleByBin] = {}
    for class_name, mask in target.get_group_masks(table["label"].to_numpy()).items():
        people_by_class[class_name] = defaultdict(set)
        for person, name in zip(person_ids[mask], names[mask]):
            people_by_class[class_name][name].add(person)
    return people_by_class


def _get_reportable_sizes(tested: _PeopleByBin, untested: _PeopleByBin, names: list[str]) -> dict[str, int]:
    """Return the size of each of one class's bins that may be reported."""
    reported = [
        name for name in names if len(tested[name]) >= get_min_group_size() and not is_small_group(len(untested[name]))
    ]
    # The total minus the reported groups would disclose a small remainder, so suppress another group.
    while reported and (_has_small_remainder(tested, reported) or _has_small_remainder(untested, reported)):
        reported.remove(min(reported, key=lambda name: len(tested[name])))
    return {name: len(tested[name]) for name in reported}


def _has_small_remainder(people_by_bin: _PeopleByBin, reported: list[str]) -> bool:
    """Return whether the bins that are not in `reported` amount to a small group.

    A participant who changes bin between visits is in two bins, so scores and sizes leave different remainders.
    """
    all_people = {person for members in people_by_bin.values() for person in members}
    suppressed_people = {
        person for name, members in people_by_bin.items() if name not in reported for person in members
    }
    size_remainder = len(all_people) - sum(len(people_by_bin[name]) for name in reported)
    return is_small_group(len(suppressed_people)) or is_small_group(size_remainder)
