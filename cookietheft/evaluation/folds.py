"""Assignment of the cross-validation folds that all methods share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.params import CVConfig
from cookietheft.targets import BINARY_TARGET, RegressionTarget, Target

MIN_PEOPLE_PER_CLASS = 5
_MIN_PEOPLE_PER_TASK_CLASS = 3


class Fold(NamedTuple):
    """The training and test row indices of one fold, in one repeat of a split."""

    split: str
    repeat: int
    train: np.ndarray
    test: np.ndarray


def make_folds(table: pd.DataFrame, cv: CVConfig, target: Target = BINARY_TARGET) -> pd.DataFrame:
    """Return the index of the fold that tests each row of `table`, for each split and repeat.

    The columns are split, repeat, row and fold. Rows in fold -1 are never tested.
    """
    if problem := find_sample_size_problem(table, target):
        raise UserError(f"{problem}; add transcripts, or correct the label options or --speaker-id")
    splits = [cv.split]
    lacks_official = cv.beside == "official" and not (table["partition"] == "test").any()
    lacks_sites = cv.beside == "site" and table["site"].isna().all()
    if cv.beside and cv.beside != cv.split and not (lacks_official or lacks_sites):
        splits.append(cv.beside)
    frames = [
        pd.DataFrame({"split": split, "repeat": repeat, "row": np.arange(len(table)), "fold": fold_indices})
        for split in splits
        for repeat, fold_indices in enumerate(_iter_fold_assignments(table, target, split, cv))
    ]
    return pd.concat(frames, ignore_index=True)


def find_sample_size_problem(table: pd.DataFrame, target: Target, min_people: int = MIN_PEOPLE_PER_CLASS) -> str | None:
    """Return the reason why `table` is too small for training or testing, or None if it is large enough."""
    if isinstance(target, RegressionTarget):
        if table["label"].nunique() < 2:
            return f"all participants have the same {target.name}"
        person_count = table["group"].nunique()
        problem = f"only {person_count} participants have a value of {target.name}; {2 * min_people} are required"
        return problem if person_count < 2 * min_people else None
    for label, name in enumerate(target.group_names):
        if (person_count := table.loc[table["label"] == label, "group"].nunique()) < min_people:
            return f"the class {name!r} has only {person_count} participants, but each class requires {min_people}"
    return None


def _iter_fold_assignments(table: pd.DataFrame, target: Target, split: str, cv: CVConfig) -> Iterator[np.ndarray]:
    if split == "official":
        yield _assign_official_folds(table, target)
        return
    if split == "site":
        yield _assign_site_folds(table, target)
        return
    unit_ids = pd.factorize(table["group"])[0] if split == "speaker" else np.arange(len(table))
    if (count := unit_ids.max() + 1) < cv.folds:
        raise UserError(f"cv.folds is {cv.folds}, but there are only {count} {split}s; set cv.folds to {count} or less")
    strata = target.compute_strata(table["label"].to_numpy())
    if "task" in table:  # stratify by task too, so that every training set has each class of each task
        task_codes, task_names = table["task"].factorize(sort=True)
        strata = strata * len(task_names) + task_codes
    for repeat in range(cv.repeats):
        yield assign_stratified_group_folds(unit_ids, strata, cv.folds, [cv.seed, repeat])


def get_person_sites(table: pd.DataFrame) -> pd.Series:
    """Return each row's site.

    A participant who was seen at several sites is assigned to the first, so is never in both training and test sets.
    """
    return table["site"].groupby(table["group"]).transform("first")


def _assign_site_folds(table: pd.DataFrame, target: Target) -> np.ndarray:
    sites = get_person_sites(table)
    if missing_count := sites.isna().sum():
        raise UserError(
            f"{missing_count} transcripts have no site, which a split by site requires; "
            "add a column `site` to the --labels table"
        )
    if sites.nunique() < 2:
        raise UserError("a split by site requires at least 2 sites, but found 1; set cv.split to speaker")
    for site in sites.unique():
        if problem := find_sample_size_problem(table[sites != site], target):
            raise UserError(f"with site {site} held out, {problem}; set cv.split to speaker")
    return sites.factorize(sort=True)[0]


def validate_task_sizes(transcripts: pd.DataFrame, target: Target) -> None:
    """Raise `UserError` if one of several tasks has too few participants for a separate model."""
    for task, rows in transcripts.groupby("task") if "task" in transcripts else ():
        if problem := find_sample_size_problem(rows, target, _MIN_PEOPLE_PER_TASK_CLASS):
            raise UserError(
                f"each task has a separate model, and in task {task}, {problem}; "
                "select the other tasks with --task, or give --task all to treat all tasks as one"
            )


def _assign_official_folds(table: pd.DataFrame, target: Target) -> np.ndarray:
    is_test = (table["partition"] == "test").to_numpy()
    min_class_count = min(table["label"][mask].nunique() for mask in (is_test, ~is_test))
    if min_class_count < 2:
        raise UserError("this corpus has no labelled official test set; give --labels, or set cv.split to speaker")
    if min_class_count < target.output_count:
        raise UserError("the official training set or test set lacks a class; set cv.split to speaker")
    if set(table["group"][is_test]) & set(table["group"][~is_test]):
        raise UserError(
            "a speaker is on both sides of the official split; exclude the duplicate, or set cv.split to speaker"
        )
    return np.where(is_test, 0, -1)


def iter_folds(folds: pd.DataFrame) -> Iterator[Fold]:
    """Yield each fold of a table from `make_folds`."""
    for (split, repeat), frame in folds.groupby(["split", "repeat"], sort=False):
        fold_indices = frame["fold"].to_numpy()
        for index in np.unique(fold_indices[fold_indices >= 0]):
            yield Fold(split, repeat, np.flatnonzero(fold_indices != index), np.flatnonzero(fold_indices == index))
