"""Tests of the `Method` interface: the inputs of `score`, and where custom methods are loaded from."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import cookietheft
from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.base import Dataset
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.guo.equations import TripletSampler, compute_regularizer
from cookietheft.methods.registry import load_method
from cookietheft.prediction.explain import compute_word_importances
from cookietheft.prediction.model import Detector
from cookietheft.runtime.progress import prefetch_items
from tests.support.factories import make_dataset, make_dataset_folds, make_sentence, write_files
from tests.support.studies import Study, parse_executed_stages

CUSTOM_METHOD_SOURCE = """
import numpy as np
from cookietheft.methods.base import Fitted, Method

class Wordy(Method):
    def fit(self, data):
        return Fitted({"most": np.array(100.0)})

    def score(self, fitted, data):
        return data.table["words"].to_numpy() / fitted.arrays["most"]
"""
STUDY_FILES = {"dvc.yaml": "", "stages/fit.py": "", "methods/wordy.py": CUSTOM_METHOD_SOURCE}


def test_score_receives_no_inputs_that_leak_labels(tmp_path, monkeypatch):
    score_inputs, original_score = [], Tfidf.score

    def record_score_input(self, fitted, data):
        score_inputs.append(data)
        return original_score(self, fitted, data)

    monkeypatch.setattr(Tfidf, "score", record_score_input)
    data = Dataset(make_dataset(12).table.assign(diagnosis_code=1))
    data = replace(data, source=data)
    detector = Detector.fit(Tfidf(), data)
    leaky_columns = {"label", "mmse", "id", "file", "speaker", "group", "partition", "diagnosis_code"}
    callers = (
        lambda: cross_validate(Tfidf(), data, make_dataset_folds(data)),
        lambda: detector.predict(write_files(tmp_path, {"case.txt": make_sentence(1)})),
        lambda: compute_word_importances(detector, data.take(np.array([1]))),
    )
    for call_score in callers:
        score_inputs.clear()
        call_score()
        assert score_inputs
        for score_input in score_inputs:
            assert not leaky_columns.intersection(score_input.table)
            assert score_input.source is None
            assert list(score_input.table.index) == list(range(len(score_input)))
    with pytest.raises(UserError, match="labels are not available"):
        _ = score_inputs[0].labels


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study directory with a fitted model of a custom method in data/model."""
    directory = write_files(tmp_path / "study", STUDY_FILES | {"new.txt": make_sentence(1, 30)})
    method = load_method("wordy", {}, directory / "methods")
    Detector.fit(method, Dataset(make_dataset(12).table), methods_directory=directory / "methods").save(
        directory / "data/model"
    )
    monkeypatch.chdir(tmp_path)
    return directory


def test_load_model_imports_custom_method_from_argument_or_current_study(study, monkeypatch):
    model = cookietheft.load_model(study / "data/model", methods=study / "methods")
    assert model.predict(study / "new.txt")["probability"].tolist() == [0.3]
    with pytest.raises(UserError, match="needs the custom method methods/wordy.py"):
        cookietheft.load_model(study / "data/model")
    monkeypatch.chdir(study / "data/model")
    assert cookietheft.load_model(".").predict(study / "new.txt")["probability"].tolist() == [0.3]


def test_load_model_rejects_modified_custom_method_before_import(study, tmp_path):
    modified_directory = write_files(tmp_path / "changed", {"wordy.py": CUSTOM_METHOD_SOURCE + "raise SystemExit"})
    with pytest.raises(UserError, match="has changed"):
        cookietheft.load_model(study / "data/model", methods=modified_directory)


def test_load_model_never_runs_code_in_model_directory(study, tmp_path, monkeypatch):
    model_copy = write_files(shutil.copytree(study / "data/model", tmp_path / "received"), STUDY_FILES)
    monkeypatch.chdir(model_copy)
    with pytest.raises(UserError, match="needs the custom method"):
        cookietheft.load_model(".")
    with pytest.raises(UserError, match="never run"):
        cookietheft.load_model(".", methods="methods")


def test_regularizer_backward_does_not_modify_input():
    pooled = torch.randn(1, 10, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    original = pooled.detach().clone()
    compute_regularizer(
        pooled, [TripletSampler(np.arange(10), np.arange(10) % 2, 3, 3, 0).sample_triplets()]
    ).backward()
    assert pooled.grad.any()
    assert torch.equal(pooled, original)


def test_prefetch_items_starts_one_item_ahead():
    started_items = []
    started_counts = [len(started_items) for _ in prefetch_items(started_items.append, "abc")]
    assert started_counts == [2, 3, 3]


RIDGE_METHOD_SOURCE = """
from pathlib import Path
import numpy as np
from cookietheft.methods.base import Fitted, Method
from cookietheft.methods.linear import fit_standardised, score_linear

class Ridge(Method):
    powers: list[int] = [1, 2]
    span: tuple[float, float] = (0.5, 2.0)
    extra: list[str] = ["boy", "girl"]

    def fit(self, data):
        assert (self.powers, self.span, self.extra) == ([1, 2], (0.5, 2.0), ["boy", "girl"])
        return Fitted(fit_standardised(count_words(data), data.labels))

    def score(self, fitted, data):
        return score_linear(fitted.arrays, count_words(data))

def count_words(data):
    words = Path(__file__).with_name("words.txt").read_text().split()
    return np.array([[text.count(word) for word in words] for text in data.table["participant"]])
"""


@pytest.mark.pipeline
def test_custom_method_settings_and_data_files_reach_predict(tmp_path):
    corpus = write_files(tmp_path / "c", {f"{'AD' if n % 2 else 'HC'}/{n}.txt": make_sentence(n) for n in range(12)})
    study = Study.create(tmp_path / "s", None, "--corpus", corpus, "--methods", "tfidf")
    write_files(
        study.root,
        {"methods/ridge.py": RIDGE_METHOD_SOURCE, "methods/words.txt": "boy jar", "methods/bad.py": "import nothere"},
    )
    assert "No module named 'nothere'" in study("cookietheft", "add", "--methods", "bad", expect_success=False)
    study("cookietheft", "add", "--methods", "ridge", "--fit", "ridge")
    study("cookietheft", "run", "fit")
    write_files(study.root, {"methods/words.txt": "jar boy"})
    assert "words.txt has changed" in study("cookietheft", "predict", "data/models/c", corpus, expect_success=False)
    assert {"evaluate_text@c-ridge", "fit@c"} <= parse_executed_stages(study("cookietheft", "run", "fit"))
    study("cookietheft", "predict", "data/models/c", corpus)
