"""Tests of contrastive pooling (Guo et al., 2020, section 4.1)."""

import numpy as np
import pytest
import torch
import transformers

from cookietheft.features.encoder import Encoder
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.contrastive import Contrastive
from cookietheft.methods.guo.equations import TripletSampler, has_converged
from cookietheft.methods.guo.last_layer import LastLayer
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.methods.registry import load_method
from cookietheft.params import EncoderSpec
from tests.support.factories import evaluate_method, make_dataset, make_dataset_folds, make_sentence, make_table


def run_reference_implementation(data, train, test, steps, lr):
    """Return the memory and test margins from equations 1 to 3, computed one transcript and one triplet at a time."""
    embeddings = [torch.from_numpy(vectors) for vectors in data.vectors("dialogue")]
    memory = torch.zeros(embeddings[0].shape[1], requires_grad=True)
    optimizer, sampler = torch.optim.Adam([memory], lr), TripletSampler(train, data.labels, 6, 3, seed=0)

    def compute_similarity(i, j):
        first, second = (torch.softmax(embeddings[k] @ memory, 0) @ embeddings[k] for k in (i, j))
        return first @ second / first.norm() / second.norm()

    for _ in range(steps):
        loss = sum(
            (compute_similarity(anchor, control) - compute_similarity(anchor, case)).relu()
            for anchor, cases, controls in zip(*sampler.sample_triplets())
            for case, control in zip(cases, controls)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        means = [
            [np.mean([compute_similarity(i, j) for j in train if data.labels[j] == y]) for y in (0, 1)] for i in test
        ]
    return memory.detach().numpy(), np.diff(means)[:, 0]


def test_contrastive_matches_reference_implementation():
    data = make_dataset(40, strength=0.5)
    folds = make_dataset_folds(data)
    method = Contrastive(decision="similarity", lr=0.02, n1=6, n2=3, min_steps=12, max_steps=12)
    fitted = list(method.fit_folds(data, [fold.train for fold in folds]))[2]
    memory, margins = run_reference_implementation(data, folds[2].train, folds[2].test, steps=12, lr=0.02)
    assert np.abs(memory).max() > 0.05
    np.testing.assert_allclose(fitted.arrays["memory"], memory, atol=1e-4)
    scores = method.score(fitted, data.take(folds[2].test))
    np.testing.assert_array_equal(scores > 0.5, margins > 0)
    assert np.corrcoef(np.log(scores / (1 - scores)), margins)[0, 1] > 0.99999


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_contrastive_fold_is_independent_of_other_folds(precision):
    data = make_dataset(60, width=64, strength=0.5)
    train_indices = [fold.train for fold in make_dataset_folds(data, 5, 4)]
    method = Contrastive(lr=0.01, min_steps=0, precision=precision)
    batched_models = list(method.fit_folds(data, train_indices))
    assert len({fitted.log["steps"] for fitted in batched_models}) > 1  # the folds stopped at different steps
    for fold_group in ([7], [7, 0, 19], list(range(7, 20))):
        fitted = next(method.fit_folds(data, [train_indices[fold] for fold in fold_group]))
        np.testing.assert_allclose(method.score(fitted, data), method.score(batched_models[7], data), atol=0.005)


def test_attention_pooling_detects_signal_that_mean_pooling_misses():
    """Two marked tokens encode the class. The other 60 share a random offset, which dominates the mean."""
    rng, labels, texts = np.random.default_rng(0), np.arange(120) % 2, []
    for label in labels:
        tokens = rng.standard_normal((62, 8)).astype(np.float32)
        tokens[:, 0], tokens[:, 1] = 0, tokens[:, 1] + rng.standard_normal()
        tokens[:2, 0], tokens[:2, 1] = 24, 10 * label - 5
        texts.append(tokens)
    data = Dataset(make_table([""] * 120, labels), {"dialogue": TokenVectors.from_arrays(texts)})
    assert evaluate_method(Contrastive(lr=0.02), data)["accuracy"] > 0.95
    assert evaluate_method(Contrastive(max_steps=0), data)["accuracy"] < 0.65
    assert evaluate_method(load_method("bert_logistic", {}), data)["accuracy"] < 0.65


def test_triplet_sampler_uses_each_case_as_anchor_once_per_epoch():
    labels, train = np.arange(40) % 2, np.arange(14, 40)
    sampler = TripletSampler(train, labels, n1=5, n2=4, seed=0)
    batches = [sampler.sample_triplets() for _ in range(sampler.steps_per_epoch)]
    anchors, cases, controls = (np.concatenate(part)[:13] for part in zip(*batches))
    assert sorted(anchors) == list(range(15, 40, 2))
    assert set(cases.flat) <= set(anchors) and not (cases == anchors[:, None]).any()
    assert set(controls.flat) <= set(range(14, 40, 2))
    assert (batches[-1].cases[3:] == batches[-1].controls[3:]).all()


def test_has_converged_applies_patience_and_tolerance():
    assert not has_converged([1, 1, 1, 1, 1], 5, 0.01)
    assert not has_converged([1, 1, 1, 1, 1, 0.98], 5, 0.01)
    assert has_converged([2, 1, 1, 1, 1, 1, 0.995], 5, 0.01)


def test_describe_reports_whether_settings_match_paper():
    assert "not the paper's" in Contrastive().describe()
    assert Contrastive(lr=1e-5, min_steps=0, decision="similarity").describe() == "lr 1e-05, the paper's settings"


@pytest.mark.parametrize("decision", ["similarity", "logistic", "svm"])
def test_contrastive_learns_signal_with_each_decision_rule(decision):
    assert evaluate_method(Contrastive(decision=decision), make_dataset())["accuracy"] > 0.9


def test_cls_pooling_initializes_from_and_trains_last_layer(tiny_bert):
    texts = [make_sentence(row, 10 + row) for row in range(12)]
    encoder = Encoder(EncoderSpec(encoder=str(tiny_bert), precision="float32"))
    vectors = TokenVectors.from_arrays(encoder.embed_texts(texts), encoder.manifest)
    tokens = transformers.AutoTokenizer.from_pretrained(tiny_bert)(texts, padding=True, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(tiny_bert)(**tokens).last_hidden_state[:, 0]
    torch.testing.assert_close(
        LastLayer(vectors)(*pad_batch(list(vectors), torch.device("cpu"))), expected, atol=1e-4, rtol=0
    )

    data, method = (
        Dataset(make_table(texts, np.arange(12) % 2), {"dialogue": vectors}),
        Contrastive(pooling="cls", cls_lr=0.01),
    )
    fitted = method.fit(data)
    assert fitted.log["loss_after"] < fitted.log["loss_before"] / 5
    untrained = Contrastive(pooling="cls", max_steps=0).fit(data)
    untrained.arrays["weights"] = fitted.arrays["weights"]
    assert np.abs(method.score(fitted, data) - method.score(untrained, data)).max() > 0.1
