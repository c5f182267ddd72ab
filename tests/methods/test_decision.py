"""Tests of the decision rules of Guo et al.'s methods."""

from dataclasses import replace

import numpy as np
import pytest

from cookietheft.methods.guo.equations import fit_decision, score_decision
from cookietheft.methods.registry import UNSCALED_BILINGUAL_SETTINGS, load_method
from tests.support.factories import evaluate_method, make_bilingual_dataset


def make_unit_vectors(degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)


def test_similarity_rule_misclassifies_typical_control_unlike_midpoint_rule():
    # The cases' mean vector is (1, 0), and the controls' (0.5, 0). Margins are cos / 2: 0.5 and 0.25.
    paragraphs, labels = make_unit_vectors([0, 0, 60, -60]), np.array([1, 1, 0, 0])
    predictions = {
        rule: (score_decision(fit_decision(paragraphs, labels, rule), make_unit_vectors([60, 40, 43])) > 0.5).tolist()
        for rule in ("similarity", "midpoint")
    }
    assert predictions == {"similarity": [True] * 3, "midpoint": [False, True, False]}  # cos 41.4° is 0.75


def test_midpoint_threshold_uses_only_target_rows():
    paragraphs, labels = make_unit_vectors([0, 0, 60, -60, 0, 90]), np.array([1, 1, 0, 0, 1, 0])
    arrays = fit_decision(paragraphs, labels, "midpoint", np.arange(6) < 4)
    assert score_decision(arrays, paragraphs[4:]).sum() == pytest.approx(1)


def test_unscaled_bilingual_without_autoencoder_loss_needs_no_parallel_text(tmp_path):
    data = replace(make_bilingual_dataset(tmp_path, 60), parallel=None)
    method = load_method(
        "bilingual", {"hidden": 16, "lr": 0.01, "max_epochs": 12, "loss_ae": False} | UNSCALED_BILINGUAL_SETTINGS
    )
    assert evaluate_method(method, data, 2)["balanced_accuracy"] > 0.85
