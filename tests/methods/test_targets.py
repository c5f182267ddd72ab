"""Tests of methods on multiclass and continuous targets: synthetic signal, noise, and agreement with scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cookietheft import Classifier, Regressor
from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, compute_validated_scores
from cookietheft.methods.baselines import fit_tuned_ridge
from cookietheft.methods.linear import fit_linear, fit_standardised, score_linear
from cookietheft.methods.registry import MODELS, get_default_settings, load_method
from cookietheft.methods.shortcuts import build_shortcut_baselines
from cookietheft.params import CVConfig
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget
from tests.support.factories import make_sentence, make_table

THREE_CLASSES, MMSE = MulticlassTarget(names=("a", "b", "c")), RegressionTarget(name="mmse")
parametrize_targets = pytest.mark.parametrize("target", [THREE_CLASSES, MMSE], ids=["multiclass", "regression"])
FAST_TRAINING = {"epochs": 1, "min_steps": 30, "lr": 0.01, "precision": "float32"}
SMALL_NETWORK = FAST_TRAINING | {"width": 16}
SETTINGS = {
    "tfidf": {"c": 10},
    "bert_logistic": {},
    "bert_cnn": SMALL_NETWORK,
    "bert_rcnn": SMALL_NETWORK,
    "bert_dpcnn": SMALL_NETWORK | {"blocks": 2},
    "cnn": SMALL_NETWORK | {"embedding": 16},
    "gpnet": SMALL_NETWORK | {"blocks": 1},
    "transformer_fp": SMALL_NETWORK | {"blocks": 1},
    "transformer": SMALL_NETWORK | {"blocks": 1},
}


def make_graded_dataset(target, signal=True, count=120, width=8):
    """Return a dataset of three grades, each with a distinct word and token offset, and an MMSE of 29, 24 or 19."""
    rng = np.random.default_rng(0)
    grades = np.arange(count) % 3
    encoded_grades = grades if signal else rng.permutation(grades)
    arrays = [
        (rng.standard_normal((6, width)) + 3 * np.eye(width)[grade]).astype(np.float32) for grade in encoded_grades
    ]
    texts = [
        make_sentence(row, 4) + (" fine", " stuff", " thing")[grade] * 3 for row, grade in enumerate(encoded_grades)
    ]
    labels = 29 - 5 * grades if target == MMSE else grades
    return Dataset(make_table(texts, labels), {"dialogue": TokenVectors.from_arrays(arrays)}, target=target)


def compute_skill(target, labels, predicted):
    """Return R² or adjusted balanced accuracy: 0 at chance, and 1 for perfect predictions."""
    if isinstance(target, RegressionTarget):
        return r2_score(labels, predicted)
    return balanced_accuracy_score(labels, predicted, adjusted=True)


def compute_held_out_skill(method, data):
    half = len(data) // 2
    fitted, test = method.fit(data.take(np.arange(half))), data.take(np.arange(half, len(data)))
    return compute_skill(
        data.target,
        test.labels,
        data.target.predict_labels(compute_validated_scores(method, fitted, test), fitted.threshold),
    )


@parametrize_targets
@pytest.mark.parametrize("name", SETTINGS)
def test_method_learns_signal_and_not_noise(name, target):
    method = load_method(name, get_default_settings(name) | SETTINGS[name])
    assert compute_held_out_skill(method, make_graded_dataset(target)) > 0.7
    assert compute_held_out_skill(method, make_graded_dataset(target, signal=False)) < 0.25


@parametrize_targets
@pytest.mark.parametrize("name", ["bert_frozen", "bert_finetuned"])
def test_fine_tuned_encoder_learns_signal_and_not_noise(name, target, tiny_bert):
    estimator = Regressor if target == MMSE else Classifier
    model = estimator(name, "en", tiny_bert, **FAST_TRAINING | {"lr": 0.005, "dropout": 0, "min_steps": 40})
    skills = []
    for signal in (True, False):
        data = make_graded_dataset(target, signal)
        texts = [text.split(maxsplit=3)[3] for text in data.table["dialogue"]]
        skills.append(
            compute_skill(target, data.labels[60:], model.fit(texts[:60], data.labels[:60]).predict(texts[60:]))
        )
    assert skills[0] > 0.7 and skills[1] < 0.25


def test_needs_two_classes_only_for_methods_with_binary_equations():
    binary_only = {name for name in MODELS if load_method(name, {}).needs().two_classes}
    assert binary_only == {
        "contrastive",
        "bilingual",
        "translation",
        "aligned",
        "mbert_frozen",
        "mbert_finetuned",
        "perplexity",
        "prompt_finetuned",
    }


def test_network_predictions_are_equivariant_to_label_scale():
    method, data = load_method("bert_cnn", SMALL_NETWORK), make_graded_dataset(MMSE, count=24)
    rescaled = replace(data, table=data.table.assign(label=1000 * data.labels + 7))
    scores = [compute_validated_scores(method, method.fit(dataset), dataset) for dataset in (data, rescaled)]
    assert np.allclose(1000 * scores[0] + 7, scores[1], rtol=1e-4)


def make_reference_model(target, c):
    return Ridge(alpha=1 / c, tol=1e-10) if target == MMSE else LogisticRegression(alpha=1 / c, class_weight="balanced")


def predict_reference_scores(model, features):
    if not hasattr(model, "predict_proba"):
        return model.predict(features)
    probabilities = model.predict_proba(features)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


@pytest.mark.parametrize("target", [BINARY_TARGET, THREE_CLASSES, MMSE], ids=["binary", "multiclass", "regression"])
def test_linear_models_match_scikit_learn(target):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((700, 200)) * rng.uniform(0.1, 9, 200) + 3  # several blocks of rows
    labels = np.digitize(features[:, 0] + rng.standard_normal(700), [3.5] if target == BINARY_TARGET else [2, 5])
    model = make_pipeline(StandardScaler(), make_reference_model(target, 0.1)).fit(features, labels)
    weights = fit_standardised(features, labels, 0.1, target=target)
    assert np.allclose(
        score_linear(weights, features, target=target), predict_reference_scores(model, features), rtol=0, atol=1e-6
    )


@parametrize_targets
def test_tfidf_matches_scikit_learn(target):
    data, method = make_graded_dataset(target, count=40), load_method("tfidf", {"c": 2})
    train, test = data.take(np.arange(29)), data.take(np.arange(29, 40))
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), make_reference_model(target, 2))
    model.fit(train.table["dialogue"], train.labels)
    scores = compute_validated_scores(method, method.fit(train), test)
    assert np.allclose(scores, predict_reference_scores(model, test.table["dialogue"]), rtol=0, atol=1e-5)


def test_tuned_ridge_penalty_matches_leave_one_group_out():
    rng = np.random.default_rng(0)
    person_ids = rng.permutation(np.repeat(np.arange(15), 1 + np.arange(15) % 3))
    traits = rng.standard_normal((15, 5))[person_ids]
    features = traits @ rng.standard_normal((5, 40)) + 0.5 * rng.standard_normal((30, 40))
    labels = traits.sum(1) + rng.standard_normal(15)[person_ids]
    scaled = StandardScaler().fit_transform(features)

    def compute_error(penalty):
        held_out = cross_val_predict(Ridge(penalty), scaled, labels, groups=person_ids, cv=LeaveOneGroupOut())
        return np.square(held_out - labels).sum()

    best_penalty = min(np.logspace(0, 6, 13), key=compute_error)
    fitted = fit_tuned_ridge(features, labels, person_ids, 1)
    assert 1 < fitted.log["penalty"] == best_penalty < 1e6
    assert np.allclose(
        score_linear(fitted.arrays, features, target=MMSE), Ridge(best_penalty).fit(scaled, labels).predict(scaled)
    )


def test_bert_logistic_does_not_overfit_wide_vectors_of_small_sample():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((540, 1, 30)) @ rng.standard_normal((30, 768))
    data = Dataset(
        make_table(["a"] * 540, rng.normal(24, 4, 540)), {"dialogue": TokenVectors.from_arrays(vectors)}, target=MMSE
    )
    method, test = load_method("bert_logistic", {}), data.take(np.arange(40, 540))
    assert r2_score(test.labels, compute_validated_scores(method, method.fit(data.take(np.arange(40))), test)) > -0.2


@pytest.mark.parametrize(
    "features, labels, options, message",
    [
        (np.eye(3), [0, 1, 2], {}, "target=data.target"),
        (np.eye(3), [0, 2, 2], {"target": THREE_CLASSES}, "each of 3 classes"),
        (np.eye(3), [0, 1, 2], {"target": THREE_CLASSES, "svm": True}, "needs two classes"),
        (csr_matrix([[np.nan], [1]]), [0, 1], {}, "missing"),
        (np.ones(2), [0, 1], {}, "one row per label"),
        (np.eye(2), [0, 1], {"c": 0}, "above 0"),
    ],
)
def test_fit_linear_rejects_invalid_arguments(features, labels, options, message):
    with pytest.raises(UserError, match=message):
        fit_linear(features, labels, **options)


def compute_baseline_skills(table, target):
    data, skills = Dataset(table, target=target), {}
    folds = list(iter_folds(make_folds(table, CVConfig(folds=4, repeats=1), target)))
    for name, method in build_shortcut_baselines(table, target).items():
        scores = cross_validate(method, data, folds).scores
        skills[name] = compute_skill(target, scores["label"], scores["predicted"])
    return skills


@parametrize_targets
def test_baselines_detect_only_their_cue_and_constant_is_at_chance(target):
    table = make_graded_dataset(target, count=61).table
    grades, rng = np.arange(61) % 3, np.random.default_rng(0)
    cues = {
        "length": {"words": 20 * 3**grades},
        "demographics": {"age": 60 + 10 * grades + rng.normal(0, 2, 61)},
        "interviewer": {"interviewer": np.array(["", "go on", "what else"])[grades]},
    }
    for name, columns in cues.items():
        skills = compute_baseline_skills(table.assign(**columns), target)
        assert skills.pop(name) > 0.7
        assert skills["mean" if target == MMSE else "majority"] == pytest.approx(0, abs=1e-12)
        assert max(skills.values()) < 0.1


@pytest.mark.parametrize("name, scale", [("Age", 1), ("idade_meses", 12)])
def test_demographics_baseline_excludes_target_column(name, scale):
    rng = np.random.default_rng(0)
    ages = rng.uniform(50, 90, 40)
    table = make_table(["a b"] * 40, ages * scale).assign(age=ages.round())
    assert "demographics" not in build_shortcut_baselines(table, RegressionTarget(name=name))
    assert (
        compute_baseline_skills(table.assign(education=rng.integers(4, 20, 40)), RegressionTarget(name=name))[
            "demographics"
        ]
        < 0.1
    )
