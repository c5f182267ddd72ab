"""The ensemble's probabilities, saving and loading a model, and scoring new transcripts."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import cookietheft
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.synthetic import write_synthetic_corpus
from cookietheft.errors import UserError
from cookietheft.evaluation.calibration import estimate_calibration_slope
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.scores import Scores
from cookietheft.features.encoder import Encoder
from cookietheft.features.measures import compute_measures
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.methods.registry import load_method
from cookietheft.params import CorpusSpec, EncoderSpec
from cookietheft.prediction.explain import compute_word_importances
from cookietheft.prediction.model import Detector
from cookietheft.runtime.privacy import validate_output_git_ignored
from tests.support.factories import make_chat, make_dataset, make_dataset_folds, make_sentence, make_table, write_files
from tests.support.methods import SMALL_METHOD_SETTINGS


def test_ensemble_is_calibrated_at_ten_percent_prevalence():
    data = make_dataset(1800, strength=0.4).take(np.flatnonzero((np.arange(1800) % 2 == 0) | (np.arange(1800) < 200)))
    data = replace(data, table=make_table([make_sentence(row, 8) for row in range(1000)], data.labels))
    scores = Scores.from_frame(cross_validate(Ensemble(), data, make_dataset_folds(data)).scores)
    assert scores.score.mean() == pytest.approx(0.1, abs=0.015)
    assert estimate_calibration_slope(scores, np.arange(1000), True).value == pytest.approx(1, abs=0.2)
    assert scores.predicted[0, scores.labels].mean() > 0.7  # a threshold of 0.5 would detect few cases


def test_compute_measures_matches_hand_calculation():
    rows = make_table(["uh the the boy ... takes cookies . my son fell over ."], [1]).assign(utterances=2, pauses=1)
    measures = compute_measures(rows).iloc[0]
    keys = ["words", "words in an utterance", "pauses in 100 words", "fillers in 100 words", "content units"]
    assert measures[keys].tolist() == [10, 5, 10, 10, 3]
    assert (measures["lexical richness"], measures["immediate repeats in 100 words"]) == (0.9, 10)
    assert compute_measures(rows, ["fell|fall*", "dog"])["content units"][0] == 1


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, tiny_bert):
    write_synthetic_corpus(directory := tmp_path_factory.mktemp("corpus"), "en", 19)
    rows, encoder = read_corpus(CorpusSpec(path=directory)).table, Encoder(EncoderSpec(encoder=str(tiny_bert)))
    embeddings = {
        key: TokenVectors.from_arrays(encoder.embed_texts(rows[key]), encoder.manifest)
        for key in ("dialogue", "participant")
    }
    return Dataset(rows, embeddings), [directory / name for name in rows["id"]]


@pytest.fixture(scope="module")
def detector(corpus):
    return Detector.fit(Ensemble(), corpus[0])


@pytest.mark.parametrize("name", ["ensemble", "tfidf", "contrastive", "gpnet", "cnn", "bert_frozen", "bert_finetuned"])
def test_moved_model_reproduces_scores_alone_and_in_batch(corpus, tmp_path, name):
    data, files = corpus
    method = load_method(
        name, SMALL_METHOD_SETTINGS[name] | ({"min_steps": 2} if "min_steps" in SMALL_METHOD_SETTINGS[name] else {})
    )
    fitted = Detector.fit(method, data)
    fitted.save(tmp_path / "original")
    model = cookietheft.load_model(shutil.move(tmp_path / "original", tmp_path / "moved"))
    batch_scores = model.predict(files)["probability"]
    np.testing.assert_allclose(batch_scores, method.score(fitted.fitted, data), atol=0.005)
    assert model.predict(files[3])["probability"][0] == batch_scores[3]


def test_ensemble_fit_accepts_empty_transcript():
    data = Dataset(make_table(["", *map(make_sentence, range(9))], np.arange(10) % 2))
    method = Ensemble(views="words,characters,measures")
    assert np.isfinite(method.score(method.fit(data), data)).all()


def test_predict_uses_training_prevalence_as_threshold(detector, corpus):
    predictions = detector.predict(corpus[1])
    assert set(predictions["threshold"]) == {12 / 26}
    assert (predictions["label"] == "case").equals(predictions["probability"] > 12 / 26)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (make_chat("a boy (.) there now"), "fewer than 5 words"),
        ("男孩在从罐子里拿饼干，凳子快要倒了。", "Chinese script"),
        ("o menino está pegando os biscoitos e a mãe não vê que a água cai da pia", "detected language is pt"),
        (
            "poika ottaa keksejä purkista ja äiti tiskaa astioita kun vesi valuu lattialle eikä kukaan huomaa",
            "does not match the model's language",
        ),
        ("", "unreadable: the file is empty"),
    ],
)
def test_predict_reports_reason_for_missing_score(detector, tmp_path, text, reason):
    predictions = detector.predict([write_files(tmp_path, {"a.txt": text, "b.txt": "boy cookie uh falling water"})])
    assert reason in predictions["note"][0]
    assert predictions["probability"].isna().tolist() == [True, False]


def test_load_model_rejects_corrupt_or_newer_model(detector, tmp_path):
    detector.save(tmp_path / "model")
    arrays, card = tmp_path / "model/arrays.npz", tmp_path / "model/model.json"
    arrays.write_bytes(arrays.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        cookietheft.load_model(tmp_path / "model")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="upgrade"):
        cookietheft.load_model(tmp_path / "model")


def test_compute_word_importances_ranks_label_word_first():
    data = Dataset(make_dataset(40).table)
    importances = compute_word_importances(
        Detector.fit(Ensemble(views="words,characters"), data), data.take(np.array([1]))
    )
    assert max(importances, key=importances.get) == "thing"


def test_validate_output_git_ignored_rejects_unignored_path(tmp_path):
    subprocess.run(["git", "init", "--quiet", write_files(tmp_path, {".gitignore": "private.html"})], check=True)
    validate_output_git_ignored(tmp_path / "private.html", "--page")
    with pytest.raises(UserError, match="git does not ignore"):
        validate_output_git_ignored(tmp_path / "page.html", "--page")


def test_predict_rejects_dataframe(detector):
    with pytest.raises(UserError, match="received a DataFrame"):
        detector.predict(make_table(["the boy falls"], [1]))


def test_package_lists_its_public_names():
    assert {"Classifier", "load_model", "read_corpus"} <= set(dir(cookietheft))
