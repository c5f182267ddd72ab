"""Nested cross-validation of `tfidf`, against scikit-learn's `GridSearchCV` inside `cross_val_predict`."""

from functools import partial
from typing import Any, override

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

from benchmarks.common import inputs, public_datasets
from benchmarks.common.timing import measure_seconds, print_measurement
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.base import Dataset
from cookietheft.methods.fitting import assign_inner_folds
from cookietheft.methods.registry import load_method
from cookietheft.records import get_choice_frequencies

_C_VALUES = [0.1, 1, 10]


def main() -> None:
    """Print the speedup and the agreement of the choices, on a small corpus and on a larger one."""
    tables = {
        "40 stories": public_datasets.load_public_task("Cinderella MCI"),
        "357 descriptions": public_datasets.load_english_learners("room"),
    }
    for name, table in tables.items():
        _compare_searches(name, Dataset(table))


def _compare_searches(name: str, data: Dataset) -> None:
    folds, texts = inputs.build_folds(data, 10, 1), data.table["dialogue"].to_numpy(object)
    inner_folds = {tuple(texts[fold.train]): assign_inner_folds(data.take(fold.train), seed=0) for fold in folds}
    expected_choices = []

    class RecordingSearch(GridSearchCV):
        """A search that uses cookietheft's inner folds, and records its choice."""

        @override
        def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
            self.cv = PredefinedSplit(inner_folds[tuple(X)])
            super().fit(X, y, **params)
            expected_choices.append(self.cv_results_["mean_test_score"].round(12).argmax())
            return self

    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(class_weight="balanced"))
    grid = {"logisticregression__alpha": [1 / c for c in _C_VALUES]}
    search = RecordingSearch(pipeline, grid, scoring="balanced_accuracy")
    splits = [(fold.train, fold.test) for fold in folds]
    reference_seconds = measure_seconds(partial(cross_val_predict, search, texts, data.labels, cv=splits))
    method = load_method("tfidf", {"tune": {"c": _C_VALUES}})
    seconds = measure_seconds(partial(cross_validate, method, data, folds))
    models = method.fit_folds(data, [fold.train for fold in folds])
    choices = [np.argmax(list(get_choice_frequencies(model.log).values())) for model in models]
    print_measurement(f"{name}: nested cross-validation", seconds, "s")
    print_measurement(f"{name}: speedup over GridSearchCV", reference_seconds / seconds, "x", at_least=2)
    print_measurement(f"{name}: folds with the same choice", np.equal(choices, expected_choices).mean(), "", at_least=1)
