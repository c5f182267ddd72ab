"""Tests of the properties that cross-validation requires of every method."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cookietheft.methods.base import Dataset
from cookietheft.methods.registry import MODELS, get_model_name, load_method
from tests.support.factories import (
    evaluate_method,
    make_dataset,
    make_dataset_folds,
    make_sentence,
    make_table,
)
from tests.support.methods import (
    SMALL_METHOD_SETTINGS,
    make_method_and_dataset,
    parametrize_methods,
)


def test_settings_cover_every_registered_model():
    tested = {get_model_name(load_method(name, values)) for name, values in SMALL_METHOD_SETTINGS.items()}
    assert set(MODELS) == tested | {"shortcut", "recording", "prompt_finetuned"}  # these have their own tests


@parametrize_methods
def test_method_learns_synthetic_signal(name, tmp_path, tiny_bert):
    assert evaluate_method(*make_method_and_dataset(name, tmp_path, tiny_bert, 80, 3), 2)["balanced_accuracy"] > 0.85


@parametrize_methods
def test_method_stays_at_chance_on_noise(name, tmp_path, tiny_bert):
    # 0.15 is more than three standard errors of chance accuracy on 120 transcripts.
    assert evaluate_method(*make_method_and_dataset(name, tmp_path, tiny_bert, 120, 0), 2)["accuracy"] == pytest.approx(
        0.5, abs=0.15
    )


@parametrize_methods
def test_method_scores_are_independent_of_test_labels_and_padding(name, tmp_path, tiny_bert):
    method, data = make_method_and_dataset(name, tmp_path, tiny_bert, 40, 0.6)
    fold = make_dataset_folds(data)[0]
    flipped_table = data.table.assign(label=np.where(np.isin(np.arange(40), fold.test), 1 - data.labels, data.labels))
    fold_model = next(method.fit_folds(replace(data, table=flipped_table), [fold.train]))
    subset_model = method.fit(data.take(fold.train))
    single_row_scores = [method.score(subset_model, data.take(np.array([row])))[0] for row in fold.test]
    np.testing.assert_allclose(method.score(fold_model, data.take(fold.test)), single_row_scores, atol=0.005)
    np.testing.assert_allclose(method.score(subset_model, data.take(fold.test)), single_row_scores, atol=1e-4)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_tfidf_matches_scikit_learn(language):
    texts = [make_sentence(row, 15) + f" only{row}" for row in range(30)]
    options, reference_texts = {}, texts
    if language == "zh":
        texts = [
            " ".join(chr(0x4E00 + len(word)) + chr(0x5000 + ord(word[0])) for word in text.split()) for text in texts
        ]
        options, reference_texts = (
            {"analyzer": "char", "ngram_range": (1, 2)},
            [text.replace(" ", "") for text in texts],
        )
    data, method = Dataset(make_table(texts, (np.arange(30) % 3 == 0).astype(int), language)), load_method("tfidf", {})
    reference = make_pipeline(
        TfidfVectorizer(sublinear_tf=True, **options), LogisticRegression(class_weight="balanced")
    )
    expected = reference.fit(reference_texts[:20], data.labels[:20]).predict_proba(reference_texts)[:, 1]
    np.testing.assert_allclose(method.score(next(method.fit_folds(data, [np.arange(20)])), data), expected, atol=1e-6)


def test_bert_logistic_matches_scikit_learn():
    data, method = make_dataset(30, strength=0.5), load_method("bert_logistic", {})
    means = np.stack([vectors.mean(0) for vectors in data.vectors("dialogue")])
    reference = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")).fit(means, data.labels)
    np.testing.assert_allclose(method.score(method.fit(data), data), reference.predict_proba(means)[:, 1], atol=1e-3)
