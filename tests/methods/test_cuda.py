"""Tests that results on a GPU match those on the CPU."""

import numpy as np
import pytest
import torch

from cookietheft.features.encoder import Encoder
from cookietheft.params import EncoderSpec
from cookietheft.runtime import hardware
from tests.support.factories import evaluate_method, make_sentence
from tests.support.methods import make_method_and_dataset, parametrize_methods

pytestmark = pytest.mark.skipif(hardware.get_device().type != "cuda", reason="needs a CUDA GPU")


@pytest.fixture
def cpu_runner(monkeypatch):
    def run_on_cpu(function):
        with monkeypatch.context() as patch:
            patch.setattr(hardware, "get_device", lambda: torch.device("cpu"))
            return function()

    return run_on_cpu


@pytest.mark.parametrize(("precision", "min_cosine"), [("float32", 0.99999), ("bfloat16", 0.999)])
def test_encoder_matches_cpu(tiny_bert, cpu_runner, precision, min_cosine):
    def embed_texts(precision):
        encoder = Encoder(EncoderSpec(encoder=str(tiny_bert), precision=precision))
        return torch.tensor(
            np.concatenate(list(encoder.embed_texts([make_sentence(n, n) for n in range(0, 200, 7)])))
        ).float()

    assert (
        torch.cosine_similarity(embed_texts(precision), cpu_runner(lambda: embed_texts("float32"))).mean() > min_cosine
    )


@parametrize_methods
def test_method_matches_cpu(name, tmp_path, tiny_bert, cpu_runner):
    method, data = make_method_and_dataset(name, tmp_path, tiny_bert, 80, 3)
    assert evaluate_method(method, data, 2)["balanced_accuracy"] > 0.85
    # Dropout masks differ between devices, and float32 keeps rounding error out of the comparison.
    overrides = {key: value for key, value in {"precision": "float32", "dropout": 0}.items() if hasattr(method, key)}
    method = method.model_copy(update=overrides)
    fitted = method.fit(data)
    scores = method.score(fitted, data)
    np.testing.assert_allclose(scores, cpu_runner(lambda: method.score(fitted, data)), atol=0.005)
    assert np.abs(scores - cpu_runner(lambda: method.score(method.fit(data), data))).mean() < 0.02


@parametrize_methods
def test_training_is_deterministic(name, tmp_path, tiny_bert):
    method, data = make_method_and_dataset(name, tmp_path, tiny_bert, 80, 3)
    first, second = (method.score(method.fit(data), data) for _ in range(2))
    np.testing.assert_array_equal(first, second)
