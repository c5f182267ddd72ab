"""Baselines that do not read the participant's words. A useful detector must outperform them.

One of them reads only the recording conditions, since classes are often recorded in different rooms or years.
"""

from collections.abc import Mapping
from typing import Literal, override

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.methods.base import Dataset, Fitted, Method, Needs
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.linear import fit_standardised, score_linear
from cookietheft.schema import DEMOGRAPHICS, RECORDING_COLUMNS, Demographic
from cookietheft.targets import BINARY_TARGET, RegressionTarget, Target

_FORMAT_COLUMN, *_NUMERIC_COLUMNS = RECORDING_COLUMNS


class Constant(Method):
    """A baseline that predicts one fixed label.

    The label is not re-estimated in each fold: a training fold's majority class or mean is negatively correlated with
    the test fold's, which would give metrics below chance.
    """

    label: float
    """The class index or continuous outcome to predict."""

    @override
    def needs(self) -> Needs:
        return Needs(two_classes=False)

    @override
    def fit(self, data: Dataset) -> Fitted:
        return Fitted({})

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        if isinstance(data.target, RegressionTarget):
            return np.full(len(data), self.label)
        logits = np.where(np.arange(data.target.output_count) == self.label, 0, -np.inf)
        return data.target.from_outputs(np.tile(logits, (len(data), 1)))


class Shortcut(Method):
    """A linear baseline on transcript length or on demographics."""

    cue: Literal["length", "demographics"] = "length"
    """The features to use: the transcript's word count (`length`), or the participant's `demographics`."""
    without: tuple[Demographic, ...] = ()
    """The demographic columns to exclude, such as one that is the target."""

    @override
    def needs(self) -> Needs:
        return Needs(two_classes=False)

    @override
    def fit(self, data: Dataset) -> Fitted:
        fill_values = self._extract_features(data).median().fillna(0).to_numpy()
        return Fitted(
            {"fill": fill_values}
            | fit_standardised(self._impute_features(data, fill_values), data.labels, target=data.target)
        )

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        return score_linear(fitted.arrays, self._impute_features(data, fitted.arrays["fill"]), target=data.target)

    def _extract_features(self, data: Dataset) -> pd.DataFrame:
        if self.cue == "length":
            return np.log1p(data.table[["words"]])
        return _encode_demographics(data.table).drop(columns=list(self.without))

    def _impute_features(self, data: Dataset, fill_values: np.ndarray) -> np.ndarray:
        features = self._extract_features(data).to_numpy()
        return np.where(np.isnan(features), fill_values, features)


def build_shortcut_baselines(table: pd.DataFrame, target: Target = BINARY_TARGET) -> dict[str, Method]:
    """Return the baselines for which `table` has the required data, by name."""
    methods: dict[str, Method] = {}
    without: tuple[Demographic, ...] = ()
    demographics, labels = _encode_demographics(table), table["label"]
    if isinstance(target, RegressionTarget):
        methods["mean"] = Constant(label=labels.mean())
        without = tuple(name for name in DEMOGRAPHICS if _is_target(demographics[name], labels, target))
    else:
        methods["majority"] = Constant(label=int(np.bincount(labels).argmax()))
    methods["length"] = Shortcut(cue="length")
    if demographics.drop(columns=list(without)).notna().any(axis=None):
        methods["demographics"] = Shortcut(cue="demographics", without=without)
    if table["interviewer"].str.len().any():
        methods["interviewer"] = Tfidf(speech="interviewer")
    if has_recording_conditions(table):
        methods["recording"] = Recording()
    return methods


def _encode_demographics(table: pd.DataFrame) -> pd.DataFrame:
    sex = table["sex"].map({"female": 1, "male": 0})
    return table[list(DEMOGRAPHICS)].assign(sex=sex).astype(float)


def _is_target(column: pd.Series, labels: pd.Series, target: RegressionTarget) -> bool:
    """Return whether `column` is the target, by its name or by its correlation with `labels`.

    The name is not enough: the target may be age under another name, in months, or rounded.
    """
    if column.name == target.name.casefold():
        return True
    is_correlation_defined = column.nunique() > 1 and labels[column.notna()].nunique() > 1
    return is_correlation_defined and abs(column.corr(labels)) > 0.99


class Recording(Method):
    """A linear baseline on the recording conditions in `RECORDING_COLUMNS`."""

    @override
    def needs(self) -> Needs:
        return Needs(two_classes=False, recording=True)

    @override
    def prepare(self, data: Dataset) -> Mapping[str, np.ndarray]:
        formats = data.table.reindex(columns=[_FORMAT_COLUMN])[_FORMAT_COLUMN].astype("string").fillna("").to_numpy(str)
        numbers = data.table.reindex(columns=_NUMERIC_COLUMNS).astype(float).to_numpy()
        # Digital silence has a level of minus infinity.
        return {"formats": formats, "numbers": np.where(np.isfinite(numbers), numbers, np.nan)}

    @override
    def fit(self, data: Dataset) -> Fitted:
        if not has_recording_conditions(data.table):
            raise UserError("the recording baseline needs a corpus of recordings; choose another method")
        conditions = data.prepared or self.prepare(data)
        fill_values = np.ma.median(np.ma.masked_invalid(conditions["numbers"]), axis=0).filled(0)
        preprocessing = {"formats": np.unique(conditions["formats"]), "fill": fill_values}
        return Fitted(
            preprocessing
            | fit_standardised(_build_recording_features(conditions, preprocessing), data.labels, target=data.target)
        )

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        features = _build_recording_features(data.prepared or self.prepare(data), fitted.arrays)
        return score_linear(fitted.arrays, features, target=data.target)


def has_recording_conditions(table: pd.DataFrame) -> bool:
    """Return whether `table` has a value in any of `RECORDING_COLUMNS`."""
    return any(table[name].notna().any() for name in RECORDING_COLUMNS if name in table)


def _build_recording_features(
    conditions: Mapping[str, np.ndarray], preprocessing: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return one-hot formats, imputed numeric values, and missing-value indicators, which can also reveal the class."""
    missing = np.isnan(conditions["numbers"])
    formats = conditions["formats"][:, None] == preprocessing["formats"]
    return np.hstack([formats, np.where(missing, preprocessing["fill"], conditions["numbers"]), missing])
