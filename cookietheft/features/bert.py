"""BERT inference on packed sequences, which skips padding and all layers after the requested ones."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from cookietheft.features.hub import ModelSnapshot
from cookietheft.runtime import hardware

_WINDOW_PAD_MULTIPLE, _BATCH_PAD_MULTIPLE = 16, 32
"""Window and batch lengths are padded to multiples of these, since oneDNN compiles and caches a kernel per shape."""
_TYPICAL_BATCH_TOKENS = 1024
_LAYER_MODULES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


def get_layer_tensor_names(layer: int) -> dict[str, str]:
    """Return the tensor name of each module of `layer`, without the `.weight` or `.bias` suffix."""
    return {part: f"encoder.layer.{layer}.{name}" for part, name in _LAYER_MODULES.items()}


def is_standard_bert(model: ModelSnapshot) -> bool:
    """Return whether `model` is a standard BERT encoder with safetensors weights, which `PackedBert` can run."""
    config = model.read_json("config.json")
    return (
        config.get("model_type") == "bert"
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and (model.directory / "model.safetensors").exists()
        and _has_all_tensors(model, config["num_hidden_layers"])
    )


def _has_all_tensors(model: ModelSnapshot, layer_count: int) -> bool:
    modules = [name for layer in range(layer_count) for name in get_layer_tensor_names(layer).values()]
    expected = {f"{name}.{kind}" for name in (*modules, "embeddings.LayerNorm") for kind in ("weight", "bias")}
    expected |= {f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")}
    with safe_open(model.directory / "model.safetensors", "pt") as file:
        return expected <= set(map(_normalize_tensor_name, file.keys()))


def _normalize_tensor_name(name: str) -> str:
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


def load_bert_weights(model: ModelSnapshot) -> dict[str, Tensor]:
    """Return the model's memory-mapped tensors, keyed by the names that transformers uses for `BertModel`."""
    return {
        _normalize_tensor_name(name): tensor
        for name, tensor in load_file(model.directory / "model.safetensors").items()
    }


class _Linear:
    """A frozen linear layer. In bfloat16 on a CPU, its weights are packed once; `F.linear` repacks them on every call.

    The two oneDNN operators are those that `torch.compile` uses for frozen weights. They are called directly because
    `torch.compile` requires a C++ compiler.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        is_cpu_bfloat16 = (weight.device.type, weight.dtype) == ("cpu", torch.bfloat16)
        self.is_packed = is_cpu_bfloat16 and hardware.has_onednn_bfloat16()
        self.weight = (
            torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_BATCH_TOKENS) if self.is_packed else weight
        )
        self.bias = bias

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        if self.is_packed:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "gelu" if gelu else "none", [], "none")
        if (x.device.type, x.dtype) == ("cpu", torch.float32):  # on AMD, NumPy's OpenBLAS is faster than torch's MKL
            with np.errstate(all="ignore"):  # the encoder reports an overflow itself
                y = torch.from_numpy(x.numpy() @ self.weight.numpy().T).add_(self.bias)
        else:
            y = F.linear(x, self.weight, self.bias)
        return torch.ops.aten.gelu_(y) if gelu else y


class _Layer(NamedTuple):
    qkv: _Linear
    attention_output: _Linear
    attention_norm: tuple[Tensor, Tensor]
    up_projection: _Linear
    down_projection: _Linear
    output_norm: tuple[Tensor, Tensor]


class PackedBert:
    """A frozen BERT encoder that runs on concatenated windows, and concatenates the outputs of `layers`."""

    def __init__(self, model: ModelSnapshot, layers: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
        config, tensors = model.read_json("config.json"), load_bert_weights(model)
        self.head_count, self.eps = config["num_attention_heads"], config.get("layer_norm_eps", 1e-12)
        self.dtype, self.device, self.output_layers = dtype, device, layers

        def get_weight_and_bias(name: str) -> tuple[Tensor, Tensor]:
            return tensors[f"{name}.weight"].to(device, dtype), tensors[f"{name}.bias"].to(device, dtype)

        self.word_embeddings = tensors["embeddings.word_embeddings.weight"].to(device)
        segment_embedding = tensors["embeddings.token_type_embeddings.weight"][0]
        self.position_embeddings = (tensors["embeddings.position_embeddings.weight"] + segment_embedding).to(device)
        self.norm = get_weight_and_bias("embeddings.LayerNorm")
        self.layers = []
        scale = (config["hidden_size"] / self.head_count) ** -0.5
        for layer_index in range(max(layers)):
            modules = {
                module: get_weight_and_bias(name) for module, name in get_layer_tensor_names(layer_index).items()
            }
            # One matrix product computes query, key and value; the attention scale is folded into the query.
            qkv = (torch.cat([q * scale, k, v]) for q, k, v in zip(modules["query"], modules["key"], modules["value"]))
            attention_output, up, down = (_Linear(*modules[module]) for module in ("mix", "up", "down"))
            self.layers.append(
                _Layer(_Linear(*qkv), attention_output, modules["mix_norm"], up, down, modules["down_norm"])
            )

    def __call__(self, windows: Sequence[Sequence[int]]) -> Tensor:
        """Return the concatenated token vectors of `windows`, of shape (tokens, width)."""
        lengths = [len(window) for window in windows]
        token_count = sum(lengths)
        pad_count = (
            0
            if self._can_use_flash_attention()
            else _round_up(token_count + _WINDOW_PAD_MULTIPLE - 1, _BATCH_PAD_MULTIPLE) - token_count
        )
        ids = np.fromiter(chain(*windows, [0] * pad_count), np.int64)
        positions = np.concatenate([*map(np.arange, lengths), np.zeros(pad_count, int)])
        x = self.word_embeddings[torch.from_numpy(ids).to(self.device)]
        x = x + self.position_embeddings[torch.from_numpy(positions).to(self.device)]
        x = self._apply_layer_norm(x.to(self.dtype), self.norm)
        attend = self._build_attention([0, *accumulate(lengths)])
        outputs = {0: x}
        for index, layer in enumerate(self.layers, 1):
            attended = attend(layer.qkv(x).view(len(x), 3, self.head_count, -1)).flatten(1)
            x = self._apply_layer_norm(layer.attention_output(attended).add_(x), layer.attention_norm)
            x = self._apply_layer_norm(
                layer.down_projection(layer.up_projection(x, gelu=True)).add_(x), layer.output_norm
            )
            if index in self.output_layers:
                outputs[index] = x
        return torch.cat([outputs[index][:token_count] for index in self.output_layers], 1)

    def _apply_layer_norm(self, x: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], parameters[0], parameters[1], self.eps)

    def _can_use_flash_attention(self) -> bool:
        return (
            (self.device.type, self.dtype) == ("cuda", torch.bfloat16)
            and torch.backends.cuda.is_flash_attention_available()
            and torch.cuda.get_device_capability()[0] >= 8
            and self.word_embeddings.shape[1] // self.head_count in range(8, 129, 8)
        )

    def _build_attention(self, offsets: list[int]) -> Callable[[Tensor], Tensor]:
        """Return a function that applies self-attention within each window.

        The function maps shape (tokens, 3, heads, head_size) to shape (tokens, heads, head_size).
        """
        if self._can_use_flash_attention():
            from torch.nn.attention.varlen import varlen_attn  # imported lazily: as slow to import as torch

            starts, max_length = torch.tensor(offsets, dtype=torch.int32).to(self.device), int(np.diff(offsets).max())
            return lambda x: cast(
                Tensor, varlen_attn(x[:, 0], x[:, 1], x[:, 2], starts, starts, max_length, max_length, scale=1.0)
            )

        # Each window is padded with the following tokens, whose keys are masked, to limit the number of shapes.
        masks = [
            torch.zeros(_round_up(length, _WINDOW_PAD_MULTIPLE), dtype=self.dtype, device=self.device)
            for length in np.diff(offsets).tolist()
        ]
        for mask, length in zip(masks, np.diff(offsets)):
            mask[length:] = -torch.inf

        def attend_per_window(qkv: Tensor) -> Tensor:
            output = torch.zeros_like(qkv[:, 0])
            for (start, end), mask in zip(pairwise(offsets), masks):
                query, key, value = qkv[start : start + len(mask)].permute(1, 2, 0, 3)
                weights = torch.softmax(torch.baddbmm(mask, query, key.mT), -1)
                output[start:end] = (weights @ value).transpose(0, 1)[: end - start]
            return output

        return attend_per_window


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
