"""Tests of the permutation test."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest
from sklearn.metrics import balanced_accuracy_score

from cookietheft.errors import UserError
from cookietheft.evaluation import permutations
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.permutations import find_exchangeable_blocks, run_permutation_test, shuffle_labels
from cookietheft.methods.base import Fitted, Method
from cookietheft.params import CVConfig
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.targets import BINARY_TARGET
from tests.support.factories import make_table
from tests.support.methods import NearestNeighbor
from tests.support.severity_datasets import (
    MMSE,
    THREE_CLASSES,
    VECTORS_ENSEMBLE,
    make_fold_list,
    make_severity_dataset,
    parametrize_targets,
)
from tests.support.studies import REPOSITORY_ROOT

CV_CONFIG = CVConfig(folds=4, repeats=1)


@pytest.fixture(autouse=True)
def single_process(monkeypatch):
    monkeypatch.setattr(permutations, "cpu_count", lambda: 1)


class Constant(Method):
    def fit(self, data):
        return Fitted({})

    def score(self, fitted, data):
        return np.ones(len(data))


@parametrize_targets
def test_permutation_test_gives_minimum_p_for_strong_signal(target):
    actual = run_permutation_test(VECTORS_ENSEMBLE, "label", make_severity_dataset(60, target, 4), CV_CONFIG, 9)
    assert (actual.method, actual.metric, actual.p, len(actual.shuffled)) == (
        "label",
        target.primary_metrics[0],
        0.1,
        9,
    )


def test_permutation_test_observed_value_uses_main_split():
    data = make_severity_dataset(40, THREE_CLASSES)
    scores = cross_validate(VECTORS_ENSEMBLE, data, make_fold_list(data)).scores
    actual = run_permutation_test(VECTORS_ENSEMBLE, "", data, CV_CONFIG.model_copy(update={"beside": "transcript"}), 1)
    assert actual.observed == pytest.approx(balanced_accuracy_score(scores["label"], scores["predicted"]))


def test_permutation_test_counts_ties_against_method():
    assert run_permutation_test(Constant(), "", make_severity_dataset(20, BINARY_TARGET), CV_CONFIG, 4).p == 1


def test_permutation_test_p_is_uniform_on_noise_despite_transcript_split():
    cv = CVConfig(folds=2, repeats=1, split="transcript")
    corpora = (make_severity_dataset(12, MMSE, 0, seed).take(np.arange(30) % 12) for seed in range(30))
    p_values = np.array([run_permutation_test(NearestNeighbor(), "", data, cv, 9).p for data in corpora])
    assert kstest(p_values - 0.05, "uniform").pvalue > 0.01


def test_converters_exchange_labels_with_controls_and_degenerate_null_is_refused():
    labels = np.array([0, 0, 1] * 15 + [0, 0, 0] * 30)
    rows = make_table([""] * 135, labels).assign(group=np.arange(135) // 3)
    shuffled = shuffle_labels(labels, find_exchangeable_blocks(rows, "speaker"), [0]).reshape(45, 3)
    assert shuffled.sum(0).tolist() == [0, 0, 15] and shuffled[15:].any()
    with pytest.raises(UserError, match="only 1 arrangement"):
        find_exchangeable_blocks(rows[:45], "speaker")


def test_shuffle_labels_swaps_whole_sequences_within_official_partition():
    sequences = [(1,), (2, 2), (3, 3, 3), (4, 5), (6, 7), (8, 9, 10), (11,), (12,)]
    person_ids = np.repeat(np.arange(8), list(map(len, sequences)))
    labels = np.concatenate(sequences)
    rows = make_table([""] * len(labels), labels).assign(
        group=person_ids, partition=np.where(person_ids > 5, "test", "train")
    )

    def collect_permuted_labels(person, split):
        blocks = find_exchangeable_blocks(rows, split)
        return {tuple(shuffle_labels(labels, blocks, [seed])[person_ids == person]) for seed in range(40)}

    assert collect_permuted_labels(1, "official") == {(2, 2), (4, 5), (6, 7)}
    assert collect_permuted_labels(5, "official") == {(3, 3, 3), (8, 9, 10)}
    assert collect_permuted_labels(6, "official") == {(11,), (12,)}
    assert collect_permuted_labels(6, "speaker") == {(1,), (11,), (12,)}


def test_permutation_test_resumes_from_checkpoints(tmp_path, monkeypatch):
    data = make_severity_dataset(20, MMSE)
    expected = run_permutation_test(VECTORS_ENSEMBLE, "", data, CV_CONFIG, 5)
    data = replace(data, checkpoints=Checkpoints(tmp_path))
    run_permutation_test(VECTORS_ENSEMBLE, "", data, CV_CONFIG, 3)
    calls = []
    monkeypatch.setattr(
        permutations, "cross_validate", lambda *arguments: calls.append(1) or cross_validate(*arguments)
    )
    assert run_permutation_test(VECTORS_ENSEMBLE, "", data, CV_CONFIG, 5) == expected
    assert len(calls) == 2


def test_permutation_test_is_identical_across_process_counts():
    program = """
import sys
from cookietheft.errors import UserError
from cookietheft.evaluation import permutations
from cookietheft.params import CVConfig
from tests.support.severity_datasets import MMSE, VECTORS_ENSEMBLE, make_severity_dataset
assert "torch" not in sys.modules
permutations.cpu_count = lambda: 2
data, cv = make_severity_dataset(20, MMSE), CVConfig(folds=4, repeats=1)
print(*permutations.run_permutation_test(VECTORS_ENSEMBLE, "", data, cv, 5).shuffled)
"""
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, check=True, cwd=REPOSITORY_ROOT
    ).stdout
    expected = run_permutation_test(VECTORS_ENSEMBLE, "", make_severity_dataset(20, MMSE), CV_CONFIG, 5).shuffled
    assert list(map(float, output.split())) == pytest.approx(expected)
