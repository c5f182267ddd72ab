"""Tests of `bilingual`, `aligned`, and the learning-curve and masking analyses of Guo et al."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cookietheft.evaluation.curves import (
    compute_learning_curve,
    compute_masking_curve,
    mask_words,
    rank_by_document_frequency,
)
from cookietheft.methods.aligned import Aligned, compute_retrieval_accuracy
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo import bilingual
from cookietheft.methods.guo.autoencoders import Autoencoders
from cookietheft.methods.guo.bilingual import Bilingual
from cookietheft.methods.guo.equations import TripletSampler
from cookietheft.methods.registry import get_default_settings, load_method
from cookietheft.parallel.shards import SIDES
from cookietheft.params import CurveSpec
from cookietheft.records import RunRecord
from cookietheft.runtime import hardware
from cookietheft.runtime.checkpoints import Checkpoints, unflatten_arrays
from cookietheft.runtime.progress import TrainingProgress
from tests.support.factories import make_bilingual_dataset, make_dataset, make_dataset_folds, write_parallel_shards

SMALL_BILINGUAL = Bilingual(
    decision="similarity", hidden=8, lr=0.01, pooling_lr=0.003, n1=4, n2=3, batch=20, max_epochs=3, precision="float32"
)
PAPER_SCALING = {"whiten": False, "centre": False}


@pytest.fixture
def data(tmp_path):
    return make_bilingual_dataset(tmp_path / "parallel", 20, strength=0.7, chunk_count=50)


def fit_reference_whitening(chunks):
    values, directions = np.linalg.eigh(np.corrcoef(chunks.T))
    matrix = directions / np.sqrt(values + 10) / chunks.std(0)[:, None]
    matrix /= np.sqrt(np.square((chunks - chunks.mean(0)) @ matrix).sum(1).mean())
    return lambda vector: (vector - torch.tensor(chunks.mean(0)).float()) @ torch.tensor(matrix).float()


def run_reference_implementation(method, data, train):
    """Return the target memory and margins from equations 4 and 5, computed one text and one triplet at a time."""
    with hardware.fork_seeded_rng(0):
        network = Autoencoders(16, 16, method.hidden)
    parameter_groups = [
        {"params": [weight], "lr": method.pooling_lr if name.endswith("memory") else method.lr}
        for name, weight in network.named_parameters()
    ]
    optimizer, source_count = (
        torch.optim.Adam(parameter_groups, betas=(0.7, 0.9) if method.max_steps else (0.9, 0.999)),
        len(data.source),
    )
    texts = [(network.source, x) for x in data.source.vectors("dialogue")] + [
        (network.target, x) for x in data.vectors("dialogue")
    ]
    labels, train_rows = (
        np.append(data.source.labels, data.labels),
        np.append(np.arange(source_count), source_count + train),
    )

    side_names = {network.source: "source", network.target: "target"}
    whitenings = {
        side: fit_reference_whitening(data.parallel.read_mean_vectors(name, data.parallel.train_indices))
        for side, name in side_names.items()
    }

    def compute_paragraph_vector(side, tokens):
        tokens = torch.tensor(tokens).float()
        pooled = torch.softmax(tokens @ side.memory, 0) @ tokens
        return whitenings[side](pooled) if method.whiten else pooled

    def compute_centroids(chunks):
        shared = {
            side: [
                side.encoder(compute_paragraph_vector(side, x)) for x in data.parallel.read_token_vectors(name, chunks)
            ]
            for side, name in side_names.items()
        }
        return {side: sum(t) / len(t) * method.centre for side, t in shared.items()}

    def compute_similarity(first, second):
        return first @ second / first.norm() / second.norm()

    def compute_reference_regularizer(vectors, sampler):
        return sum(
            (
                compute_similarity(vectors[anchor], vectors[control])
                - compute_similarity(vectors[anchor], vectors[case])
            ).relu()
            for anchor, cases, controls in zip(*sampler.sample_triplets())
            for case, control in zip(cases, controls)
        )

    peak_rates = [group["lr"] for group in optimizer.param_groups]
    factors = [1, 1, 1, 0.8, 0.4] if method.max_steps == 5 else [1] * 6
    for epoch in range(1, method.max_epochs + 1):
        samplers = [
            TripletSampler(rows, labels, 4, 3, [0, epoch, k])
            for k, rows in enumerate((train_rows[:source_count], train_rows[source_count:], train_rows))
        ]
        for chunks in np.random.default_rng([0, epoch]).permutation(data.parallel.train_indices).reshape(-1, 20):
            if not factors:
                break
            factor, loss, centroids = factors.pop(0), 0, compute_centroids(chunks)
            for group, rate in zip(optimizer.param_groups, peak_rates):
                group["lr"] = factor * rate
            for e, c in zip(
                data.parallel.read_token_vectors("source", chunks), data.parallel.read_token_vectors("target", chunks)
            ):
                s_e, s_c = compute_paragraph_vector(network.source, e), compute_paragraph_vector(network.target, c)
                t_e, t_c = network.source.encoder(s_e), network.target.encoder(s_c)
                loss += (s_e - network.source.decoder(t_e)).norm() + (s_c - network.target.decoder(t_c)).norm()
                loss -= method.lambda1 * compute_similarity(
                    t_e - centroids[network.source], t_c - centroids[network.target]
                )
            pooled = [compute_paragraph_vector(*text) for text in texts]
            shared = [side.encoder(vector) - centroids[side] for (side, _), vector in zip(texts, pooled)]
            loss += method.lambda2 * (
                compute_reference_regularizer(pooled, samplers[0]) + compute_reference_regularizer(pooled, samplers[1])
            )
            loss += method.lambda3 * compute_reference_regularizer(shared, samplers[2])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    with torch.no_grad():
        centroids = compute_centroids(data.parallel.train_indices)
        t = [side.encoder(compute_paragraph_vector(side, tokens)) - centroids[side] for side, tokens in texts]
        means = [
            [np.mean([compute_similarity(vector, t[j]) for j in train_rows if labels[j] == y]) for y in (0, 1)]
            for vector in t[source_count:]
        ]
    return network.target.memory.detach().numpy(), np.diff(means)[:, 0]


@pytest.mark.parametrize("scaling", [{"max_steps": 5}, PAPER_SCALING | {"max_steps": None}])
def test_bilingual_fold_in_group_matches_reference_implementation(data, scaling):
    method = SMALL_BILINGUAL.model_copy(update={"lambda1": 2, "lambda2": 3, "lambda3": 5} | scaling)
    train_indices = [fold.train for fold in make_dataset_folds(data)]
    fitted = list(method.fit_folds(data, train_indices))[2]
    memory, margins = run_reference_implementation(method, data, train_indices[2])
    np.testing.assert_allclose(fitted.arrays["net.memory"], memory, atol=1e-3)
    scores = method.score(fitted, data)
    np.testing.assert_array_equal(scores > 0.5, margins > 0)
    assert np.corrcoef(np.log(scores / (1 - scores)), margins)[0, 1] > 0.9999


def test_bilingual_step_budget_is_independent_of_chunk_count(tmp_path, monkeypatch):
    steps, method = [], SMALL_BILINGUAL.model_copy(update={"max_steps": 5})
    monkeypatch.setattr(TrainingProgress, "step", lambda *_: steps.append(1))
    for chunk_count in (50, 500):
        steps.clear()
        fitted = method.fit(make_bilingual_dataset(tmp_path / str(chunk_count), 20, chunk_count=chunk_count))
        assert fitted.log["steps"] == len(steps) == 5


def test_bilingual_ablation_removes_its_loss_term(data):
    def fit_arrays(**overrides):
        return SMALL_BILINGUAL.model_copy(update=overrides).fit(data).arrays

    full, initial = fit_arrays(), fit_arrays(max_epochs=0)
    for overrides in ({"lambda3": 0}, {"lambda2": 0, "lambda3": 0}, {"loss_ae": False}, {"joint": False}):
        assert not np.allclose(fit_arrays(**overrides)["net.encoder.0.weight"], full["net.encoder.0.weight"])
    assert np.array_equal(fit_arrays(loss_ae=False)["net.decoder.0.weight"], initial["net.decoder.0.weight"])
    # With `joint=False`, pooling is trained only on the monolingual regularizers.
    assert np.array_equal(fit_arrays(joint=False)["net.memory"], fit_arrays(loss_ae=False, lambda3=0)["net.memory"])


def test_bilingual_ablations_keep_scaling_and_steps_and_paper_variant_is_unscaled(data):
    steps = SMALL_BILINGUAL.fit(data).log["steps"]
    for name in ("bilingual_no_cr_bi", "bilingual_no_cr", "bilingual_no_ae", "bilingual_separate"):
        method = load_method(name, SMALL_BILINGUAL.model_dump() | get_default_settings(name))
        assert (method.whiten, method.centre, method.fit(data).log["steps"]) == (True, True, steps)
    assert PAPER_SCALING.items() <= dict(load_method("paper", get_default_settings("bilingual_paper"))).items()


def test_constant_offset_collapses_only_unscaled_bilingual_with_warning(tmp_path):
    data = make_bilingual_dataset(tmp_path / "plain")
    sides = (data.parallel.read_token_vectors(side, np.arange(200)) for side in SIDES)
    shifted = write_parallel_shards(tmp_path / "shifted", *([text + 30 for text in side] for side in sides), 40)
    records = []
    for scaling in ({}, PAPER_SCALING):
        method = Bilingual(hidden=64, lr=0.003, lambda2=0, lambda3=0, **scaling)
        records.append(RunRecord(parameters=dict(method), training=method.fit(replace(data, parallel=shifted)).log))
    assert records[0].training["retrieval"] > 0.85 and records[0].collapse_warning is None
    assert "has collapsed" in records[1].collapse_warning and "whiten and centre" in records[1].collapse_warning


@pytest.mark.parametrize(
    "method", [Aligned(), Bilingual(hidden=32, lr=0.01, max_epochs=20)], ids=["aligned", "bilingual"]
)
def test_transfer_model_includes_source_language_weights(tmp_path, method):
    data = make_bilingual_dataset(tmp_path, strength=2)
    fitted = method.fit(data)
    source_side = replace(fitted, arrays=unflatten_arrays(fitted.arrays)["source"])
    accuracies = [
        ((method.score(side, data.source) > 0.5) == data.source.labels).mean() for side in (source_side, fitted)
    ]
    assert accuracies[0] > 0.9 and accuracies[1] < 0.8


@pytest.mark.parametrize("joint", [True, False])
def test_bilingual_resumes_interrupted_run_with_same_result(data, tmp_path, monkeypatch, joint):
    method, steps = SMALL_BILINGUAL.model_copy(update={"joint": joint}), []

    def record_step(*_):
        steps.append(1)
        if len(steps) == interrupt_step:
            raise KeyboardInterrupt

    monkeypatch.setattr(bilingual, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(TrainingProgress, "step", record_step)
    interrupt_step = 0
    expected = method.score(method.fit(data), data)
    step_count, data = len(steps), replace(data, checkpoints=Checkpoints(tmp_path / "work"))
    interrupt_step = 2 * step_count - 1
    with pytest.raises(KeyboardInterrupt):
        method.fit(data)
    np.testing.assert_allclose(method.score(method.fit(data), data), expected, atol=1e-6)
    assert len(steps) - interrupt_step == 2  # only the last epoch is repeated


def test_retrieval_accuracy_detects_collapse():
    vectors = np.random.default_rng(0).standard_normal((300, 20))
    assert compute_retrieval_accuracy(vectors, 3 * vectors) == {"retrieval": 1, "retrieval_among": 150}
    assert compute_retrieval_accuracy(np.ones((300, 20)), np.ones((300, 20)))["retrieval"] == pytest.approx(1 / 150)


def test_aligned_retrieves_translations_and_transfers_zero_shot(tmp_path):
    data = make_bilingual_dataset(tmp_path, strength=2)
    fitted = next(Aligned().fit_folds(data, [np.empty(0, int)]))
    assert fitted.log == {"retrieval": 1, "retrieval_among": 40}
    assert ((Aligned().score(fitted, data) > 0.5) == data.labels).mean() > 0.95
    unaligned = load_method("bert_logistic", {})
    assert ((unaligned.score(unaligned.fit(data.source), data) > 0.5) == data.labels).mean() < 0.75


def test_learning_curve_reaches_zero_shot_only_with_source(data):
    folds = make_dataset_folds(data, 2)
    assert compute_learning_curve(Aligned(), data, folds, CurveSpec())["percent"].tolist() == list(range(0, 101, 10))
    assert (
        compute_learning_curve(SMALL_BILINGUAL.model_copy(update={"max_epochs": 1}), data, folds, CurveSpec())[
            "percent"
        ][0]
        == 0
    )
    without_source = compute_learning_curve(
        load_method("bert_logistic", {}), replace(data, source=None), folds, CurveSpec()
    )
    assert without_source["percent"][0] == 30  # two of the five participants in each class


def test_masking_removes_most_frequent_words_first():
    ranked = rank_by_document_frequency(["a b c d . ...", "a b c .", "a a B e"])
    assert mask_words("E a ... c new .", ranked, 6, "_") == "E _ ... _ new ."
    assert mask_words("E a ... c new .", ranked, 10, "_") == "_ _ ... _ _ ."
    data = make_dataset(40)
    points = compute_masking_curve(
        load_method("tfidf", {}), data, make_dataset_folds(data), CurveSpec(), "[MASK]", Dataset
    )
    assert points.iloc[[0, -1]][["accuracy", "decrement"]].to_numpy().tolist() == [[1, 0], [0.5, 0.5]]
