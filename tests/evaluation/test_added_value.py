"""Tests of the added value of language over the covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cookietheft.evaluation.added_value import compute_inner_margins, cross_validate_added_value
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores
from tests.support.methods import NearestNeighbor
from tests.support.severity_datasets import (
    MMSE,
    VECTORS_ENSEMBLE,
    make_fold_list,
    make_labels,
    make_severity_dataset,
    make_signal_dataset,
    parametrize_targets,
)

parametrize_margin_sources = pytest.mark.parametrize(
    "reuse_margins", [True, False], ids=["held out in fitting", "inner folds"]
)


def cross_validate_models(data, covariates, reuse_margins=True, folds=None):
    folds = folds or make_fold_list(data)
    cv_result = cross_validate(VECTORS_ENSEMBLE, data, folds)
    inner = cv_result.inner_margins if reuse_margins else compute_inner_margins(VECTORS_ENSEMBLE, data, folds)
    without_language, with_language = cross_validate_added_value(
        VECTORS_ENSEMBLE, data, folds, covariates, cv_result.scores, inner
    )
    return {"covariates": without_language, "covariates_and_language": with_language, "language": cv_result.scores}


def make_age_dataset(target, speech_signal, count=400, seed=0):
    """Return a dataset whose outcome is age plus disease, and whose speech reflects only `speech_signal`."""
    rng = np.random.default_rng(seed)
    causes = {"age": rng.standard_normal(count), "disease": rng.standard_normal(count)}
    labels = make_labels(causes["age"] + causes["disease"], target)
    data = make_signal_dataset(causes[speech_signal] + 0.5 * rng.standard_normal(count), labels, target, rng)
    return replace(data, table=data.table.assign(age=70 + 8 * causes["age"]))


@parametrize_targets
@parametrize_margin_sources
def test_added_value_detects_disease_signal_but_not_age_signal(target, reuse_margins):
    def compute_ranking_metrics(speech_signal):
        frames = cross_validate_models(make_age_dataset(target, speech_signal), {"Age": "age"}, reuse_margins)
        return {
            name: summarize_scores(Scores.from_frame(frame, target))[target.primary_metrics[1]]
            for name, frame in frames.items()
        }

    age, disease = compute_ranking_metrics("age"), compute_ranking_metrics("disease")
    assert age["language"] > (0.5 if target == MMSE else 0.65)
    assert age["covariates_and_language"] == pytest.approx(age["covariates"], abs=0.015)
    assert disease["covariates_and_language"] > disease["covariates"] + 0.08


@parametrize_margin_sources
def test_added_value_does_not_learn_from_test_fold(reuse_margins):
    data = make_age_dataset(MMSE, "disease", 60)
    folds = make_fold_list(data)
    probe_row, *others = folds[0].test
    data.table.loc[missing_row := others.pop(), "age"] = np.nan
    changed = data.table.assign(site="a")
    changed.loc[others, ["label", "age", "site"]] = [0, 500, "b"]
    covariates = {"age": "age", "site": "site"}
    before = cross_validate_models(replace(data, table=data.table.assign(site="a")), covariates, reuse_margins, folds)
    after = cross_validate_models(replace(data, table=changed), covariates, reuse_margins, folds)
    for name in before:
        expected, actual = (frames[name].set_index("row")["score"] for frames in (before, after))
        rows = [probe_row] if name == "covariates_and_language" else [probe_row, missing_row]
        assert actual[rows].tolist() == pytest.approx(expected[rows].tolist())
    assert missing_row not in before["covariates_and_language"]["row"].tolist()


def test_inner_margins_keep_visits_of_one_person_together():
    data = make_severity_dataset(30, MMSE, 0).take(np.arange(60) % 30)
    inner = compute_inner_margins(NearestNeighbor(), data, make_fold_list(data))
    assert len(inner) == 3 * 60
    assert not (inner["margin"] == data.labels[inner["row"]]).any()


def test_covariate_model_matches_sklearn_with_categories_and_missing_values():
    data = make_age_dataset(MMSE, "age", 40)
    rows = data.table.assign(site=np.resize(["a", "b", "c", None, "a"], 40), empty=np.nan)
    rows.loc[::7, "age"] = np.nan
    actual = cross_validate_models(replace(data, table=rows), {name: name for name in ("age", "site", "empty")})[
        "covariates"
    ]
    fold = make_fold_list(data)[0]
    features = pd.get_dummies(rows["site"], dtype=float).mask(rows["site"].isna())
    features = features.fillna(features.iloc[fold.train].mean()).assign(
        age=rows["age"].fillna(rows["age"][fold.train].median())
    )
    model = make_pipeline(StandardScaler(), Ridge()).fit(features.iloc[fold.train], data.labels[fold.train])
    np.testing.assert_allclose(actual["score"][fold.test], model.predict(features.iloc[fold.test]))
