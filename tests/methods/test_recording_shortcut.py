"""Tests of the recording baseline, and that recording conditions are hidden from methods that do not request them."""

import wave

import numpy as np
import pytest

import cookietheft
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.base import Dataset, Fitted, Method, Needs, compute_validated_scores, select_training_inputs
from cookietheft.methods.registry import load_method
from cookietheft.methods.shortcuts import Recording, build_shortcut_baselines
from cookietheft.schema import RECORDING_COLUMNS
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget
from tests.support.factories import make_chat, make_dataset_folds, make_sentence, make_table, write_files


def make_recording_dataset(labels, target=BINARY_TARGET, **columns):
    table = make_table([make_sentence(seed) for seed in range(len(labels))], labels)
    return Dataset(table.assign(**columns), target=target)


def compute_held_out_scores(data):
    return compute_validated_scores(
        Recording(), Recording().fit(data.take(np.arange(24))), data.take(np.arange(24, 30))
    )


def test_recording_baseline_is_added_only_with_recording_conditions():
    labels = np.arange(30) % 2
    assert "recording" in build_shortcut_baselines(make_recording_dataset(labels, recording_noise=-60.0).table)
    assert "recording" not in build_shortcut_baselines(make_recording_dataset(labels, recording_noise=np.nan).table)
    assert "recording" not in build_shortcut_baselines(make_recording_dataset(labels).table)


def test_recording_baseline_detects_noise_level_despite_missing_values():
    labels = np.arange(32) % 2
    data = make_recording_dataset(
        labels, recording_noise=-60.0 + 9 * labels, recording_format=None, recording_loudness=-np.inf
    )
    scores = cross_validate(Recording(), data, make_dataset_folds(data)).scores
    assert ((scores["score"] > 0.5) == scores["label"]).all()


def test_recording_baseline_supports_multiclass_and_regression():
    labels = np.arange(30) % 3
    classes = MulticlassTarget(names=("a", "b", "c"))
    formats = np.array(["wav", "mp3", None])[labels]
    assert (
        compute_held_out_scores(make_recording_dataset(labels, classes, recording_format=formats)).argmax(1).tolist()
        == [0, 1, 2] * 2
    )
    actual = compute_held_out_scores(
        make_recording_dataset(10.0 * labels, RegressionTarget(name="mmse"), recording_rate=8000 * (1 + labels))
    )
    assert actual == pytest.approx([0, 10, 20] * 2, abs=0.5)


def test_recording_columns_are_hidden_from_other_methods():
    received_columns = set()

    class ColumnSpy(Method):
        def prepare(self, data):
            received_columns.update(data.table)
            return {}

        def fit(self, data):
            received_columns.update(data.table, data.source.table)
            return Fitted({})

        def score(self, fitted, data):
            received_columns.update(data.table)
            return np.full(len(data), 0.5)

    source = make_recording_dataset(np.arange(32) % 2, **dict.fromkeys(RECORDING_COLUMNS, 1))
    data = Dataset(source.table, source=source)
    cross_validate(ColumnSpy(), data, make_dataset_folds(data))
    compute_validated_scores(ColumnSpy(), Fitted({}), data)
    assert "words" in received_columns
    assert received_columns.isdisjoint(RECORDING_COLUMNS)


def test_recording_columns_are_passed_to_score_when_requested():
    class NoiseScorer(Method):
        def needs(self):
            return Needs(recording=True)

        def fit(self, data):
            return Fitted({})

        def score(self, fitted, data):
            return data.table["recording_noise"].to_numpy()

    labels = np.arange(32) % 2
    data = make_recording_dataset(labels, recording_noise=0.25 + labels / 2)
    scores = cross_validate(NoiseScorer(), data, make_dataset_folds(data)).scores
    assert (scores["predicted"] == scores["label"]).all()


@pytest.mark.parametrize("difference", ["rate", "noise"])
def test_wav_conditions_reach_only_recording_baseline(tmp_path, difference):
    for participant in range(16):
        is_case = participant % 2
        label = "AD" if is_case else "HC"
        write_files(tmp_path, {f"{label}/{participant}.cha": make_chat(make_sentence(participant))})
        rate = 8000 if is_case and difference == "rate" else 16000
        waveform = np.random.default_rng(participant).normal(0, 300 if is_case and difference == "noise" else 30, rate)
        waveform[: rate // 2] = 9000 * np.sin(np.arange(rate // 2) * 2000 / rate)
        with wave.open(str(tmp_path / label / f"{participant}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(waveform.astype("<i2").tobytes())
    data = Dataset(cookietheft.read_corpus(tmp_path, language="en", voices="one", recogniser="openai/whisper-tiny"))
    scores = cross_validate(build_shortcut_baselines(data.table)["recording"], data, make_dataset_folds(data)).scores
    assert (scores["predicted"] == scores["label"]).all()
    assert data.table[f"recording_{difference}"].round(-1).nunique() == 2
    tfidf_table = select_training_inputs(load_method("tfidf", {}), data).table
    assert not [column for column in tfidf_table if column.startswith("recording")]
