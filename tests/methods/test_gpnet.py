"""Tests of GP-Net against the equations in docs/reference/methods.md."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cookietheft.evaluation.crossval import cross_validate
from cookietheft.features.terms import compute_term_hash
from cookietheft.methods.base import Dataset
from cookietheft.methods.liu.gpnet import (
    Gpnet,
    GradientReversal,
    anneal_learning_rate,
    get_reversal_strength,
    purify_features,
)
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.methods.registry import load_method
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.study.artifacts import read_word_vectors
from tests.support.factories import make_dataset, make_dataset_folds, make_table

SMALL_GPNET = Gpnet(width=8, dropout=0, epochs=1, min_steps=6, precision="float32")


@pytest.fixture
def network_and_batch():
    data = make_dataset(8)
    network = SMALL_GPNET.build_network(data, SMALL_GPNET.fit_preprocessing(data))
    return network, pad_batch(list(data.vectors("dialogue")), torch.device("cpu")), torch.tensor(data.labels)


def test_gradient_reversal_scales_gradient_by_minus_lambda():
    features = torch.randn(5, 3, requires_grad=True)
    assert torch.equal(GradientReversal.apply(features, 0.4), features)
    gradient, reversed_gradient = (
        torch.autograd.grad(f.sin().sum(), features)[0] for f in (features, GradientReversal.apply(features, 0.4))
    )
    assert torch.equal(reversed_gradient, -0.4 * gradient)


def test_reversal_strength_and_learning_rate_follow_schedules():
    assert [get_reversal_strength(step / 12) for step in range(0, 13, 2)] == [0.05, 0.1, 0.2, 0.4, 0.8, 1.0, 1.0]
    assert [anneal_learning_rate(0.01, p) for p in (0, 0.1, 1)] == pytest.approx([0.01, 0.005946, 0.0016556], rel=1e-4)


def test_purify_features_subtracts_or_projects():
    assert purify_features(torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0]]), "project").tolist() == [[0, 4]]
    assert purify_features(torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0]]), "subtract").tolist() == [[1, 4]]
    features, common = torch.randn(2, 6, 10)
    assert (purify_features(features, common, "project") * common).sum(1).abs().max() < 1e-5


def test_common_extractor_receives_gradients_from_both_losses(network_and_batch):
    network, batch, labels = network_and_batch
    SMALL_GPNET.compute_losses(network, batch, labels, 0.5).sum().backward()
    p, g, x = network.classifier.p, network.classifier.g, network.embed_inputs(*batch)
    features, common = p["features"](x, batch[1]), g["features"](x, batch[1])
    losses = [
        F.cross_entropy(logits, labels, reduction="sum") for logits in (p["head"](features - common), g["head"](common))
    ]
    weight = g["features"].narrow.weight
    gradient_p, gradient_c = (torch.autograd.grad(loss, weight, retain_graph=True)[0] for loss in losses)
    torch.testing.assert_close(weight.grad, gradient_p - 0.4 * gradient_c)
    torch.testing.assert_close(g["head"].weight.grad, torch.autograd.grad(losses[1], g["head"].weight)[0])


@pytest.mark.parametrize(
    ("optimizer_index", "optimizer_class", "branch"), [(0, torch.optim.Adam, "p"), (1, torch.optim.SGD, "g")]
)
def test_optimizer_updates_only_its_branch(network_and_batch, optimizer_index, optimizer_class, branch):
    network, batch, labels = network_and_batch
    initial_state, optimizer = deepcopy(network.state_dict()), SMALL_GPNET.build_optimizers(network)[optimizer_index]
    SMALL_GPNET.compute_losses(network, batch, labels, 0).sum().backward()
    optimizer.step()
    updated = {name for name, value in network.state_dict().items() if not torch.equal(value, initial_state[name])}
    assert isinstance(optimizer, optimizer_class)
    assert updated == {name for name in initial_state if name.startswith(f"classifier.{branch}.")}


def test_bucket_size_does_not_change_scores(monkeypatch):
    data = make_dataset(30, strength=0.5)
    expected = SMALL_GPNET.score(SMALL_GPNET.fit(data), data)
    monkeypatch.setitem(Gpnet.bucket_tokens, "cpu", 60)
    np.testing.assert_allclose(SMALL_GPNET.score(SMALL_GPNET.fit(data), data), expected, atol=0.005)


def test_vocabulary_uses_training_fold_and_pretrained_vectors(tmp_path):
    (tmp_path / "glove.txt").write_text("3 2\nBoy 1 2\njar 3 4\nunsaid 5 6\n")
    word_vectors = read_word_vectors(tmp_path / "glove.txt", {"boy", "jar", "a"})
    data = Dataset(make_table(["a boy", "a a", "jar"], np.array([0, 1, 1])), word_vectors=word_vectors)
    fitted = next(load_method("cnn", {"epochs": 1, "min_steps": 1}).fit_folds(data, [np.arange(2)]))
    assert fitted.arrays["terms"].tolist() == [compute_term_hash("a"), compute_term_hash("boy")]
    assert fitted.arrays["start"][1].tolist() == [1, 2]


def test_training_prints_step_count_limits_repeats_and_resumes_by_fold(tmp_path, capsys):
    data = replace(make_dataset(20), checkpoints=Checkpoints(tmp_path))
    folds = make_dataset_folds(data, 3, 4)
    first = cross_validate(SMALL_GPNET, data, folds).scores
    assert set(first["repeat"]) == {0}
    assert "18 steps in 3 folds" in capsys.readouterr().err
    (tmp_path / "fold-1.npz").write_bytes(b"cut short")
    assert cross_validate(SMALL_GPNET, data, folds).scores.equals(first)
    assert "6 steps in 1 fold." in capsys.readouterr().err
