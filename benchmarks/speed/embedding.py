"""Embedding throughput, compared with sentence-transformers, ONNX Runtime, OpenVINO and plain matrix multiplication."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from benchmarks.common import inputs, sizes
from benchmarks.common.timing import measure_command, measure_seconds, print_measurement
from cookietheft.features.automodel import load_pretrained
from cookietheft.features.encoder import Encoder
from cookietheft.params import EncoderSpec
from cookietheft.runtime import hardware

ENCODER_NAME = sizes.select_encoder()
_BLOCK_SIZE = 8
_FLOPS_PER_TOKEN = 11 * 2 * 12 * 768**2  # counts only the linear layers

_EMBED_AND_STORE_PROGRAM = """
import sys; from importlib.util import find_spec
from pathlib import Path
from benchmarks.common.inputs import generate_texts
from cookietheft.features.embedding import DiskCache
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import write_store
from cookietheft.params import EncoderSpec
texts, directory = generate_texts(int(sys.argv[1])), Path(sys.argv[2])
encoder = Encoder(EncoderSpec(encoder=sys.argv[3], layer=2), "en")
write_store(directory / "store", texts, DiskCache(directory).iter_vectors(encoder, texts), {})
"""


class _LastHiddenState(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    @override
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=ids).last_hidden_state


def iter_inference_engines(encoder: Encoder, directory: Path) -> Iterator[tuple[str, Callable[[np.ndarray], Any]]]:
    """Yield each engine's name and inference function.

    Like `encoder`, each engine runs 11 layers and computes no padding, since it takes one text at a time.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing openvino would send telemetry
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    network = _LastHiddenState(
        load_pretrained("AutoModel", encoder.model, num_hidden_layers=11, attn_implementation="eager")
    ).eval()
    path, axes = directory / "bert.onnx", {"ids": {1: "length"}}
    torch.onnx.export(network, (torch.ones(1, 9).long(),), path, input_names=["ids"], dynamic_axes=axes, dynamo=False)
    session = onnxruntime.InferenceSession(path)
    yield "ONNX Runtime", lambda ids: session.run(None, {"ids": ids})
    if find_spec("openvino"):  # only the `bench` extra installs it
        import openvino

        yield "OpenVINO", openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})


def measure_matmul_flops(size: int) -> float:
    """Return the FLOP/s of multiplying matrices of shape (size, size)."""
    matrix = torch.randn(size, size, dtype=hardware.resolve_dtype("auto"), device=hardware.get_device())
    return 10 * 2 * size**3 / measure_seconds(lambda: [matrix @ matrix for _ in range(10)], 3)


def main() -> None:
    """Print each tool's throughput, and the encoder's numerical precision and peak memory."""
    on_gpu, has_native_bfloat16 = hardware.get_device().type == "cuda", hardware.has_native_bfloat16()
    texts, encoder = (
        inputs.generate_texts(sizes.select_size(10_000 if on_gpu else 64, 4), seed=1),
        Encoder(EncoderSpec(encoder=ENCODER_NAME), "en"),
    )
    token_count = sum(map(len, encoder.embed_texts(texts)))

    def measure_throughput(label: str, function: Callable[[], object], best_of: int = 2) -> float:
        print_measurement(label, tokens_per_second := token_count / measure_seconds(function, best_of), "tokens/s")
        return tokens_per_second

    def measure_sentence_transformers(dtype: torch.dtype, batch_size: int, best_of: int = 2) -> float:
        model = SentenceTransformer(str(encoder.model.directory), model_kwargs={"dtype": dtype})
        model.encode(texts[: batch_size if on_gpu else 4], batch_size=batch_size)
        label = f"sentence-transformers, {dtype}, batch size {batch_size}"
        return measure_throughput(
            label, lambda: model.encode(texts, batch_size=batch_size, output_value="token_embeddings"), best_of
        )

    throughput = measure_throughput("cookietheft", lambda: deque(encoder.embed_texts(texts), 0))
    matmul_flops = measure_matmul_flops(sizes.select_size(8192 if on_gpu else 2048, 64))
    print_measurement(
        f"proportion of the matrix multiplication rate of {matmul_flops / 1e9:,.0f} GFLOP/s",
        throughput * _FLOPS_PER_TOKEN / matmul_flops,
        "",
        at_least=0.9,
    )
    default_throughput = measure_sentence_transformers(torch.float32, 32, 1)
    tuned_throughput = max(
        measure_sentence_transformers(hardware.resolve_dtype("auto"), batch_size)
        for batch_size in ((128, 512) if on_gpu else (1, 4))
    )
    print_measurement(
        "speedup over sentence-transformers with default settings",
        throughput / default_throughput,
        "x",
        at_least=4 if has_native_bfloat16 else 1,
    )
    print_measurement(
        "speedup over sentence-transformers with its fastest settings",
        throughput / max(tuned_throughput, default_throughput),
        "x",
        at_least=2,
    )
    vectors_by_precision = (
        Encoder(EncoderSpec(encoder=ENCODER_NAME, precision=precision), "en").embed_texts(texts[:16])
        for precision in ("auto", "float32")
    )
    auto_vectors, float32_vectors = (
        torch.tensor(np.concatenate(list(vectors))).float() for vectors in vectors_by_precision
    )
    print_measurement(
        "mean cosine similarity to float32",
        torch.cosine_similarity(auto_vectors, float32_vectors).mean().item(),
        "",
        at_least=0.999,
    )
    if on_gpu:
        return
    with tempfile.TemporaryDirectory() as directory:
        compare_engines(encoder, texts, Path(directory))
        small_mb, large_mb = (
            measure_command([sys.executable, "-c", _EMBED_AND_STORE_PROGRAM, str(count), directory, ENCODER_NAME])[1]
            for count in sizes.select_size((150, 1500), (2, 4))
        )
    print_measurement("peak memory to embed 150 texts with two layers and store them", small_mb, "MB")
    print_measurement("peak memory for 1,500 texts, relative to 150", large_mb / small_mb, "x", at_most=1.15)


def compare_engines(encoder: Encoder, texts: list[str], directory: Path) -> None:
    """Print the speedup over each inference engine. All take turns on blocks of `texts`, so that noise cancels."""
    tokenizer = encoder.window_tokenizer

    def run_engine(engine: Callable[[np.ndarray], Any], block: list[str]) -> None:
        for ids in tokenizer.encode_texts(block):
            for window in tokenizer.split_into_windows(ids):
                engine(np.array([window]))

    tools: dict[str, Callable[[list[str]], object]] = {"": lambda block: deque(encoder.embed_texts(block), 0)}
    tools |= {name: partial(run_engine, engine) for name, engine in iter_inference_engines(encoder, directory)}
    seconds = dict.fromkeys(tools, 0.0)
    for tool in tools.values():
        tool(texts[:2])
    for start in range(0, len(texts), _BLOCK_SIZE):
        for name, tool in tools.items():
            seconds[name] += measure_seconds(partial(tool, texts[start : start + _BLOCK_SIZE]))
    for name in filter(None, tools):
        print_measurement(f"speedup over {name}", seconds[name] / seconds[""], "x", at_least=1)
