"""Device selection and determinism, with mocks for the GPUs and CPUs that the test machine lacks."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

from cookietheft.features.encoder import Encoder
from cookietheft.methods.guo.contrastive import Contrastive
from cookietheft.methods.registry import load_method
from cookietheft.params import EncoderSpec
from cookietheft.runtime import hardware
from tests.support.factories import make_dataset, make_dataset_folds

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
OLD_DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 11040)"
NO_KERNELS_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def cuda(monkeypatch):
    """A monkeypatch that mocks a CUDA build of torch with one working GPU."""
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla")
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))
    hardware.get_device.cache_clear()
    yield monkeypatch
    hardware.get_device.cache_clear()


def test_get_device_prints_gpu_name_once(cuda, capsys):
    assert hardware.get_device() == hardware.get_device() == GPU
    stdout, stderr = capsys.readouterr()
    assert not stdout and stderr.count("Tesla") == 1


@pytest.mark.parametrize(
    ("owner", "name", "reason"), [(torch.cuda, "current_device", OLD_DRIVER_ERROR), (torch, "ones", NO_KERNELS_ERROR)]
)
def test_get_device_falls_back_to_cpu_and_prints_reason(cuda, capsys, recwarn, owner, name, reason):
    def raise_error(*_, **__):
        warnings.warn("Found GPU0 which is of compute capability 7.0", stacklevel=1)
        raise RuntimeError(f"{reason}\nMore lines")

    cuda.setattr(owner, name, raise_error)
    assert hardware.get_device() == CPU
    [line] = capsys.readouterr().err.splitlines()
    assert reason in line and not recwarn


@pytest.mark.parametrize(
    ("is_built", "driver", "line_count"), [(True, None, 0), (False, None, 0), (False, "nvidia-smi", 1)]
)
def test_get_device_prints_only_if_gpu_may_exist(cuda, capsys, is_built, driver, line_count):
    cuda.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    cuda.setattr(torch.cuda, "device_count", lambda: 0)
    cuda.setattr(hardware.shutil, "which", lambda _: driver)
    assert hardware.get_device() == CPU
    assert len(capsys.readouterr().err.splitlines()) == line_count


@pytest.fixture
def precision_setter():
    """A function that sets an operation's float32 precision, which is restored after the test."""
    original_precisions = []

    def set_precision(operation, precision):
        original_precisions.append((operation, operation.fp32_precision))
        operation.fp32_precision = precision

    yield set_precision
    for operation, precision in original_precisions:
        operation.fp32_precision = precision


def test_enable_determinism_restores_settings_after_exception(cuda, precision_setter):
    def get_settings():
        operations = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
        precisions = {operation.fp32_precision for operation in operations}
        return precisions, torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark

    cuda.setattr(torch.backends.cudnn, "benchmark", True)
    precision_setter(torch.backends.cuda.matmul, "tf32")
    with pytest.raises(KeyError), hardware.enable_determinism():
        assert get_settings() == ({"ieee"}, 2, False)
        raise KeyError
    assert get_settings() == ({"tf32"}, 0, True)


@pytest.mark.parametrize(("name", "settings"), [("contrastive", {}), ("bert_cnn", {"epochs": 1, "min_steps": 3})])
def test_method_ignores_and_preserves_global_float32_precision(precision_setter, name, settings):
    data, method = make_dataset(40, width=256, strength=0.5), load_method(name, settings | {"precision": "float32"})
    expected = method.score(method.fit(data), data)
    for operation in (torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv):
        precision_setter(operation, "bf16")
    np.testing.assert_array_equal(method.score(method.fit(data), data), expected)
    assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"


def test_encoder_ignores_global_float32_precision(precision_setter):
    encoder, texts = Encoder(EncoderSpec(layer=1, precision="float32"), "en"), ["the boy takes a cookie"]
    expected = next(encoder.embed_texts(texts))
    precision_setter(torch.backends.mkldnn.matmul, "bf16")
    np.testing.assert_array_equal(next(encoder.embed_texts(texts)), expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_contrastive_scores_are_independent_of_free_memory(monkeypatch, precision):
    data, method = make_dataset(60, width=64, strength=0.5), Contrastive(lr=0.01, max_steps=20, precision=precision)
    train_indices = [fold.train for fold in make_dataset_folds(data, 5, 2)]
    expected = [method.score(fitted, data) for fitted in method.fit_folds(data, train_indices)]
    monkeypatch.setattr(hardware, "get_free_memory", lambda: 0)
    actual = [method.score(fitted, data) for fitted in method.fit_folds(data, train_indices)]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_bert_rcnn_trains_in_bfloat16_without_cpu_support():
    program = """
from cookietheft.methods.registry import load_method
from tests.support.factories import make_dataset
method = load_method("bert_rcnn", {"precision": "bfloat16", "width": 8, "epochs": 10, "min_steps": 0, "lr": 0.02})
log = method.fit(make_dataset(20)).log
assert log["loss_after"] < log["loss_before"] / 2
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
