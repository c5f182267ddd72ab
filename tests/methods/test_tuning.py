"""Tests of hyperparameter selection by nested cross-validation."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cookietheft
from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.features.embedding import compute_token_vectors
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, Fitted, Method
from cookietheft.methods.fitting import assign_inner_folds
from cookietheft.methods.registry import load_method
from cookietheft.methods.tuning import parse_method
from cookietheft.params import EncoderSpec
from cookietheft.prediction.model import Detector
from cookietheft.records import get_choice_frequencies
from cookietheft.targets import RegressionTarget
from tests.support.factories import (
    make_bilingual_dataset,
    make_dataset,
    make_dataset_folds,
    make_sentence,
    write_files,
)


def get_choice(fitted):
    [label] = [label for label, frequency in get_choice_frequencies(fitted.log).items() if frequency]
    return label


def test_choices_and_scores_match_grid_search_on_the_same_inner_folds():
    data, c_values, choices = make_dataset(60, 24, 0.35), [0.001, 0.1, 100], set()
    method, features = load_method("bert_logistic", {"tune": {"c": c_values}}), data.vectors("dialogue").compute_means()
    folds = make_dataset_folds(data, 6, 2)  # more than one batch of outer folds
    for fold, fitted in zip(folds, method.fit_folds(data, [fold.train for fold in folds]), strict=True):
        search = GridSearchCV(
            make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")),
            {"logisticregression__alpha": [1 / c for c in c_values]},
            scoring="balanced_accuracy",
            refit=lambda results: results["mean_test_score"].round(12).argmax(),
            cv=PredefinedSplit(assign_inner_folds(data.take(fold.train), 0)),
        ).fit(features[fold.train].astype(float), data.labels[fold.train])
        assert get_choice(fitted) == f"c={c_values[search.best_index_]}"
        expected = search.predict_proba(features[fold.test])[:, 1]
        assert method.score(fitted, data.take(fold.test)) == pytest.approx(expected, abs=1e-3)
        choices.add(search.best_index_)
    assert len(choices) > 1


def test_test_rows_do_not_affect_the_model():
    data, method = make_dataset(40, 8, 0.3), load_method("bert_logistic", {"tune": {"c": "0.01,1,100"}})
    fold = make_dataset_folds(data)[0]
    labels = data.labels.copy()
    labels[fold.test] = 1 - labels[fold.test]
    [flipped] = method.fit_folds(replace(data, table=data.table.assign(label=labels)), [fold.train])
    expected = method.fit(data.take(fold.train))
    assert (flipped.log, flipped.spread) == (expected.log, expected.spread)
    assert np.array_equal(flipped.arrays["weights"], expected.arrays["weights"])


class Memorizer(Method):
    """Predicts from `age`, which identifies a person, or from `education`, which is a noisy copy of the label."""

    column: str

    def fit(self, data):
        return Fitted({"values": data.table[self.column].to_numpy(), "labels": data.labels})

    def score(self, fitted, data):
        [values, labels] = fitted.arrays.values()
        is_equal = data.table[self.column].to_numpy()[:, None] == values
        return (is_equal @ labels + 0.25) / (is_equal.sum(1) + 1)


def test_inner_folds_keep_each_person_together():
    person = np.arange(80) % 20
    table = make_dataset(80).table.assign(
        group=person, age=person, education=np.where(person < 4, 1 - person % 2, person % 2)
    )
    method = parse_method(Memorizer, {"tune": {"column": "age,education"}}, "")
    assert get_choice(method.fit(Dataset(table))) == "column=education"
    assert get_choice(method.fit(Dataset(table.assign(group=np.arange(80))))) == "column=age"


def test_continuous_outcome_chooses_the_lowest_rmse():
    data = make_dataset(40)
    data = replace(data, table=data.table.assign(label=10.0 * data.labels), target=RegressionTarget(name="y"))
    fitted = load_method("tfidf", {"tune": {"c": "0.0001,10,0.001"}}).fit(data)
    assert (get_choice(fitted), fitted.spread) == ("c=10", 1)


def test_margins_of_different_candidates_have_a_common_scale():
    data = make_dataset(40)
    for grid in ("0.001,0.002", "100,200"):
        scores = cross_validate(load_method("tfidf", {"tune": {"c": grid}}), data, make_dataset_folds(data)).scores
        assert 0.7 < scores["margin"].std() < 1.5


@pytest.mark.parametrize("name", ["bert_logistic", "contrastive", "ensemble"])
def test_layer_with_the_signal_is_chosen_and_scored_as_if_alone(name):
    noise, data = make_dataset(40, strength=0), make_dataset(40)
    table, vectors = noise.table, data.vectors("dialogue")
    columns = [np.random.default_rng(0).standard_normal(vectors.array.shape, np.float32), vectors.array]
    stacked = replace(vectors, array=np.hstack(columns), manifest={"layer": [1, 3]})
    stacked_data = Dataset(table, dict.fromkeys(data.embedded, stacked))
    method, untuned = load_method(name, {"tune": {"layer": "1,-1"}}), load_method(name, {})
    fitted, data = method.fit(stacked_data), replace(data, table=table)
    assert get_choice(fitted) == "layer=-1"
    assert method.score(fitted, stacked_data) == pytest.approx(untuned.score(untuned.fit(data), data), abs=1e-5)


def test_layer_selection_applies_to_the_source_and_the_parallel_text(tmp_path):
    data = make_bilingual_dataset(tmp_path)
    for side in ("source", "target"):
        data.parallel.manifest[side]["layer"] = [1, 2]
    for dataset in (data, data.source):
        dataset.vectors("dialogue").manifest["layer"] = [1, 2]
    selected, rows = data.select_layer(1), np.array([3, 150])
    parallel = selected.get_parallel_vectors("dialogue")
    assert np.array_equal(selected.source.vectors("dialogue")[0], data.source.vectors("dialogue")[0][:, 8:])
    assert np.array_equal(
        parallel.read_mean_vectors("source", rows), data.parallel.read_mean_vectors("source", rows)[:, 8:]
    )
    assert np.array_equal(
        parallel.read_token_vectors("target", rows)[1], data.parallel.read_token_vectors("target", rows)[1][:, 8:]
    )


@pytest.mark.parametrize("is_packed", [True, False])
def test_concatenated_layers_equal_the_single_layers(tiny_bert, monkeypatch, is_packed):
    monkeypatch.setattr("cookietheft.features.bert.is_standard_bert", lambda model: is_packed)

    def embed_layers(layer):
        return compute_token_vectors(Encoder(EncoderSpec(encoder=str(tiny_bert), layer=layer)), texts)

    texts = [make_sentence(0, 5), make_sentence(1, 90)]
    stacked = embed_layers([2, 0, -1])
    for position, layer in enumerate([2, 0, -1]):
        expected, actual = embed_layers(layer), stacked.select_layer(position)
        assert np.array_equal(actual.array, expected.array) and actual.manifest == expected.manifest


def test_saved_model_and_estimator_agree_on_a_tuned_layer(tiny_bert, tmp_path):
    table, grid = make_dataset(20).table, {"layer": [1, -1], "c": np.array([0.1, 1])}
    files = write_files(tmp_path, {"new.txt": make_sentence(7) + " thing"})
    estimator = clone(cookietheft.Classifier("bert_logistic", "en", tiny_bert, tune=grid)).fit(table, table["label"])
    encoder = Encoder(EncoderSpec(encoder=str(tiny_bert), layer=(1, -1)))
    vectors = TokenVectors.from_arrays(encoder.embed_texts(table["dialogue"]), encoder.manifest)
    detector = Detector.fit(load_method("bert_logistic", {"tune": grid}), Dataset(table, {"dialogue": vectors}))
    detector.save(tmp_path / "model")
    loaded = cookietheft.load_model(tmp_path / "model")
    assert loaded.card.chosen == [get_choice(estimator.fitted_)]
    expected = estimator.predict_proba([cookietheft.read_transcript(files / "new.txt")])[:, 1]
    assert loaded.predict(files / "new.txt")["probability"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "grid", "message"),
    [
        ("tfidf", {"cc": "1,2"}, "cc is not a parameter; did you mean c"),
        ("tfidf", {"c": "1"}, "two or more values"),
        ("tfidf", {"c": "1,1.0"}, "all different"),
        ("tfidf", {"c": "1,-1"}, "greater than 0"),
        ("tfidf", {"c": "1,[2"}, "separated by commas"),
        ("tfidf", {"layer": "1,2"}, "reads no encoder's vectors"),
        ("tfidf", {"speech": "dialogue,participant"}, "cannot tune speech"),
        ("tfidf", "c=1,2", "expected a mapping"),
        ("bert_logistic", {"layer": "1,last"}, "whole numbers"),
        ("bert_logistic", {"layer": range(13), "c": range(1, 50)}, "637 combinations"),
    ],
)
def test_invalid_grid_is_rejected(name, grid, message):
    with pytest.raises(UserError, match=message):
        load_method(name, {"tune": grid})
