"""Tests of the ensemble on each type of target, and of its components against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight

from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import make_folds
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, compute_validated_scores, prepare_dataset
from cookietheft.methods.ensemble.calibration import build_target_coding
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.methods.ensemble.ridge import InnerFolds, fit_bagged_ridge
from cookietheft.methods.ensemble.views import (
    StemFeatures,
    compute_reference_agreement,
    count_character_ngrams,
    extract_stems,
)
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.params import CVConfig
from cookietheft.targets import BINARY_TARGET
from tests.support.factories import make_table
from tests.support.severity_datasets import (
    MMSE,
    THREE_CLASSES,
    VECTORS_ENSEMBLE,
    make_fold_list,
    make_labels,
    make_severity_dataset,
    make_signal_dataset,
    parametrize_targets,
)


@parametrize_targets
@pytest.mark.parametrize("count", [30, 240], ids=["direct", "conjugate_gradients"])
def test_bagged_ridge_matches_scikit_learn(target, count):
    rng = np.random.default_rng(0)
    features, labels = rng.random((count, 50)) / 3, make_labels(rng.standard_normal(count), target)
    codes, folds = build_target_coding(target, labels, np.arange(count)).codes, np.arange(count) % 3
    actual = fit_bagged_ridge(csr_matrix(features), codes, InnerFolds.from_fold_indices(folds, labels, target), 2.0)
    weights = []
    for fold in range(3):
        train_mask = folds != fold
        sample_weights = None if target == MMSE else compute_sample_weight("balanced", labels[train_mask])
        reference = Ridge(2.0).fit(features[train_mask], codes[train_mask], sample_weights)
        weights.append(np.atleast_2d(reference.coef_).T)
        expected = reference.predict(features[~train_mask]).reshape(-1, codes.shape[1]) - np.average(
            codes[train_mask], 0, sample_weights
        )
        np.testing.assert_allclose(actual.held_out_scores[~train_mask], expected, atol=1e-3)
    np.testing.assert_allclose(actual.weights, np.mean(weights, 0), atol=1e-3)


def test_character_ngrams_match_scikit_learn():
    texts = ["The boy  FALLS , the boy", "", "a jar é jar", "the zebra falls", "xyzzy", ""]
    terms = count_character_ngrams(Dataset(make_table(texts, [0] * 6)))
    actual = terms.transform(terms[np.arange(3)].fit())
    expected = (
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(texts[:3]).transform(texts)
    )
    np.testing.assert_allclose(np.sort(actual.toarray()), np.sort(expected.toarray()))
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray())


@parametrize_targets
def test_ensemble_fold_is_independent_of_other_prepared_rows(target):
    data, method = make_severity_dataset(40, target), Ensemble()
    fold = make_fold_list(data)[0]
    data.table.loc[fold.test, ["participant", "pauses"]] = ["unheard of words", 3]
    reference = method.fit(data.take(fold.train))
    expected = compute_validated_scores(method, reference, data.take(fold.test))
    prepared = prepare_dataset(method, data)
    fitted = next(method.fit_folds(prepared, [fold.train]))
    np.testing.assert_allclose(compute_validated_scores(method, fitted, prepared.take(fold.test)), expected)
    for name, array in reference.arrays.items():
        np.testing.assert_array_equal(fitted.arrays[name], array)


def test_ensemble_multiclass_probabilities_match_bayes_rule():
    rng = np.random.default_rng(0)
    prevalence = np.array([0.6, 0.3, 0.1])
    labels = rng.choice(3, 3000, p=prevalence)
    signal = labels + rng.standard_normal(3000)
    data = make_signal_dataset(signal, labels, THREE_CLASSES, rng)
    fitted = VECTORS_ENSEMBLE.fit(data)
    expected = prevalence * np.exp(-np.square(signal[:, None] - np.arange(3)) / 2)
    expected /= expected.sum(1, keepdims=True)
    assert np.abs(VECTORS_ENSEMBLE.score(fitted, data) - expected).mean() < 0.02
    assert np.abs(fitted.held_out - expected).mean() < 0.02
    assert fitted.threshold == pytest.approx(prevalence, abs=0.02)


@pytest.mark.parametrize("strength", [0, 1, 3])
def test_ensemble_regression_error_is_near_optimal(strength):
    data = make_severity_dataset(400, MMSE, strength)
    scores = cross_validate(VECTORS_ENSEMBLE, data, make_fold_list(data)).scores
    optimal_rmse = 4 / np.sqrt(1 + strength**2)
    assert np.sqrt(np.square(scores["score"] - scores["label"]).mean()) == pytest.approx(optimal_rmse, rel=0.07)


def test_held_out_scores_do_not_leak_across_visits():
    data = make_severity_dataset(60, MMSE, 0)
    fitted = Ensemble(views="words,characters", penalty=0.01).fit(data.take(np.arange(120) % 60))
    assert np.corrcoef(fitted.held_out, np.tile(data.labels, 2))[0, 1] < 0.4


def test_ensemble_predicts_constant_training_label():
    data = make_severity_dataset(12, MMSE)
    data = replace(data, table=data.table.assign(label=30.0))
    assert Ensemble().score(Ensemble().fit(data), data) == pytest.approx(30)


@parametrize_targets
def test_make_folds_groups_participants_and_balances_strata(target):
    table = make_severity_dataset(40, target).take(np.arange(80) % 40).table
    folds = make_folds(table, CVConfig(folds=4, repeats=1), target)["fold"].to_numpy()
    assert (folds[:40] == folds[40:]).all()
    strata = target.compute_strata(table["label"].to_numpy())[:40]
    for stratum in set(strata):
        assert np.ptp(np.bincount(folds[:40][strata == stratum], minlength=4)) <= 1


def test_stratified_folds_stay_balanced_when_participants_skip_a_class():
    strata = np.array([1, 1] * 4 + [0, 2] * 4)
    for seed in range(5):
        assert set(assign_stratified_group_folds(np.arange(16) // 2, strata, 4, [seed])[:8]) == {0, 1, 2, 3}


def test_make_folds_rejects_official_split_with_missing_class():
    table = make_table([""] * 18, np.arange(18) % 3).assign(partition=["test"] * 2 + ["train"] * 16)
    with pytest.raises(UserError, match="lacks a class"):
        make_folds(table, CVConfig(split="official"), THREE_CLASSES)


@parametrize_targets
def test_contributions_sum_to_score_and_identify_informative_view(target):
    data, method = (
        make_severity_dataset(120, target, strength=3),
        Ensemble(views="words,stems,agreement,vectors,measures"),
    )
    fitted, test_data = method.fit(data), make_severity_dataset(60, target, strength=3, seed=1)
    contributions = method.contributions(fitted, test_data)
    assert list(contributions) == [*method.views, "baseline"]
    np.testing.assert_allclose(target.from_linear(sum(contributions.values())), method.score(fitted, test_data))
    assert np.ptp(contributions.pop("baseline"), axis=0).max() == 0
    signal = np.abs(contributions.pop("vectors")).mean()
    assert all(np.abs(noise).mean() < signal / 5 for noise in contributions.values())


def test_extract_stems_returns_prefixes_or_character_bigrams():
    assert extract_stems("Cookies . the cookie ... jar", "en") == {"cooki", "the", "jar"}
    assert (
        extract_stems("男孩 拿 饼干 .", "zh") == extract_stems("男孩拿饼干", "zh") == {"男孩", "孩拿", "拿饼", "饼干"}
    )


def test_reference_agreement_matches_hand_computed_values():
    """The first control has two transcripts, and the fourth row is a case."""
    texts = ["boy jar sink stool", "boy boy", "boy jar girl water", "jar girl dog cat", "", "boy jar new words"]
    stems = StemFeatures.from_dataset(Dataset(make_table(texts, [0] * 6)))
    scaling = stems[np.arange(5)].fit()
    stem_proportions, held_out = compute_reference_agreement(
        stems[np.arange(5)].transform(scaling), np.array([0, 0, 1, 2, 3]), np.arange(5) < 3
    )
    assert held_out == pytest.approx([2 / 2, 1, (1 + 1 / 2) / 2, (2 / 3 + 1 / 3) / 2, 0])
    assert (stems.transform(scaling) @ stem_proportions)[5] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("target", [BINARY_TARGET, THREE_CLASSES], ids=lambda target: target.kind)
def test_agreement_view_detects_impairment_from_unique_words(target):
    labels = np.arange(30) % target.output_count
    story = "boy girl jar stool sink water plate window".split()
    texts = [
        " ".join(story[: 8 - 3 * label] + [f"{row}x{n}" for n in range(3 * label)]) for row, label in enumerate(labels)
    ]
    data, method = Dataset(make_table(texts, labels), target=target), Ensemble(views="agreement")
    scores = cross_validate(method, data, make_fold_list(data)).scores
    extremes = scores[scores["label"].isin([0, target.output_count - 1])]
    assert (extremes["predicted"] == extremes["label"]).all()


def test_summary_view_uses_only_first_token():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    tokens = rng.standard_normal((40, 5, 3))
    tokens[:, 0, 0] += 8 * labels
    tokens[:, 1, 0] -= 8 * labels  # cancels the signal in the mean
    data = Dataset(make_table([""] * 40, labels), {"participant": TokenVectors.from_arrays(tokens)})
    method = Ensemble(views="summary")
    assert method.needs().vectors
    assert ((method.fit(data).held_out > 0.5) == labels).all()
