"""The added value of language: a linear model of the covariates, with and without a method's score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cookietheft.evaluation.crossval import (
    build_inner_margin_frame,
    map_fitted_folds,
    pool_fold_scores,
    select_method_folds,
)
from cookietheft.evaluation.folds import Fold
from cookietheft.methods.base import Dataset, Fitted, Method, prepare_dataset
from cookietheft.methods.fitting import apply_threshold, assign_inner_folds, compute_predictions
from cookietheft.methods.linear import fit_standardised, score_linear
from cookietheft.targets import BinaryTarget, Target, logit


def cross_validate_added_value(
    method: Method,
    data: Dataset,
    folds: Sequence[Fold],
    covariates: Mapping[str, str],
    outer_scores: pd.DataFrame,
    inner_margins: pd.DataFrame,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the out-of-fold scores of the covariates alone, and of the covariates with the method's score.

    `outer_scores` and `inner_margins` come from the method's `CVResult`. In each fold, the second model is trained on
    language scores that were held out within the fold's training rows. It is tested only on complete cases, since
    language would otherwise stand in for an imputed covariate.
    """
    folds, target = select_method_folds(method, folds), data.target
    outer_by_repeat = dict(iter(outer_scores.groupby(["split", "repeat"])))
    inner_by_fold = dict(iter(inner_margins.groupby(["split", "repeat", "first_tested"])))

    def get_language_margins(fold: Fold) -> tuple[np.ndarray, np.ndarray]:
        held_out = _select_margins(inner_by_fold[fold.split, fold.repeat, fold.test[0]], fold.train, target)
        return held_out, _select_margins(outer_by_repeat[fold.split, fold.repeat], fold.test, target)

    columns = list(covariates.values())
    combined = cross_validate_columns(data, folds, columns, get_language_margins)
    is_complete = data.table[columns].notna().all(axis=1).to_numpy()
    return cross_validate_columns(data, folds, columns), combined[is_complete[combined["row"]]].reset_index(drop=True)


def cross_validate_columns(
    data: Dataset,
    folds: Sequence[Fold],
    columns: Sequence[str],
    get_extra_features: Callable[[Fold], tuple[np.ndarray, np.ndarray]] | None = None,
) -> pd.DataFrame:
    """Return the out-of-fold scores of a linear model of `columns`.

    `get_extra_features` returns a fold's additional features, for its training rows and for its test rows.
    """
    covariates, predictions = [_Covariate(data.table[column]) for column in columns], []
    for fold in folds:
        features = np.hstack([covariate.encode_features(fold.train) for covariate in covariates])
        train, test, labels = features[fold.train], features[fold.test], data.labels[fold.train]
        if get_extra_features:
            train, test = map(np.column_stack, zip((train, test), get_extra_features(fold)))
        if get_extra_features or any(covariate.is_numeric for covariate in covariates):
            predictions.append(_fit_predict_linear(train, labels, test, data.target))
            continue
        # Participants in one category must tie. Raw margins differ between folds, which would break each tie
        # against the held-out participant, so the margin is replaced by the category's rank.
        all_predictions = _fit_predict_linear(train, labels, features, data.target)
        all_predictions["margin"] = (
            pd.DataFrame(all_predictions["margin"].round(9)).rank().to_numpy().reshape(all_predictions["margin"].shape)
        )
        predictions.append({name: values[fold.test] for name, values in all_predictions.items()})
    return pool_fold_scores(folds, data.labels, predictions, data.target)


def compute_inner_margins(method: Method, data: Dataset, folds: Sequence[Fold]) -> pd.DataFrame:
    """Return the held-out margins within each training fold.

    This is `CVResult.inner_margins`, for a method that does not produce them during fitting.
    """
    data = replace(prepare_dataset(method, data), checkpoints=data.checkpoints.get_child("inner"))
    folds = select_method_folds(method, folds)
    inner_folds_by_fold = [_split_inner_folds(fold, data) for fold in folds]

    def predict_fold(inner_fold: Fold, fitted: Fitted) -> dict[str, np.ndarray]:
        return compute_predictions(method, fitted, data.take(inner_fold.test))

    results = iter(
        map_fitted_folds(
            method,
            data,
            [inner_fold for inner_folds in inner_folds_by_fold for inner_fold in inner_folds],
            predict_fold,
        )
    )
    margins = []
    for inner_folds in inner_folds_by_fold:
        rows = np.concatenate([inner_fold.test for inner_fold in inner_folds])
        margins.append(np.concatenate([next(results)["margin"] for _ in inner_folds])[rows.argsort()])
    return build_inner_margin_frame(folds, margins, data.target)


def _split_inner_folds(fold: Fold, data: Dataset) -> list[Fold]:
    fold_indices = assign_inner_folds(data.take(fold.train), fold.repeat)
    return [
        fold._replace(train=fold.train[fold_indices != index], test=fold.train[fold_indices == index])
        for index in np.unique(fold_indices)
    ]


def _select_margins(frame: pd.DataFrame, rows: np.ndarray, target: Target) -> np.ndarray:
    indices = pd.Index(frame["row"]).get_indexer(rows)
    if (indices < 0).any():
        raise ValueError("the method's scores lack rows of this fold, so they were computed with different folds")
    return target.from_columns("margin", frame)[indices]


def _fit_predict_linear(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, target: Target
) -> dict[str, np.ndarray]:
    fitted = Fitted(fit_standardised(train, labels, target=target))
    if isinstance(target, BinaryTarget):  # training weights the classes equally, so the prevalence is restored
        fitted.threshold = target.compute_base_rate(labels)
        fitted.arrays["bias"] = fitted.arrays["bias"] + logit(np.asarray(fitted.threshold))
    return apply_threshold(score_linear(fitted.arrays, test, target=target), fitted, target)


class _Covariate:
    def __init__(self, column: pd.Series) -> None:
        self.is_numeric = pd.api.types.is_numeric_dtype(column)
        if self.is_numeric:
            self.values = column.to_numpy(float, na_value=np.nan)
        else:
            codes = column.factorize(sort=True)[0]
            self.values = np.where(codes < 0, np.nan, codes)

    def encode_features(self, train: np.ndarray) -> np.ndarray:
        """Return the covariate's features, of shape (rows, columns), with categories one-hot encoded.

        Missing values are imputed with the median of the `train` rows, or with their proportion of each category.
        """
        is_missing = np.isnan(self.values)[:, None]
        observed = self.values[train][~is_missing[train, 0]]
        if not len(observed):
            return np.zeros(is_missing.shape)
        if self.is_numeric:
            return np.where(is_missing, np.median(observed), self.values[:, None])
        categories, counts = np.unique(observed, return_counts=True)
        return np.where(is_missing, counts / len(observed), self.values[:, None] == categories)
