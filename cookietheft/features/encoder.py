"""Token vectors from a frozen encoder, which processes each text in windows of token ids."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers

from cookietheft.errors import UserError
from cookietheft.features import bert, hub
from cookietheft.features.automodel import AutoModelEncoder, is_causal, load_pretrained
from cookietheft.features.hub import ModelSnapshot, has_tokenizer
from cookietheft.params import EncoderSpec
from cookietheft.runtime import hardware
from cookietheft.runtime.progress import prefetch_items

MAX_WINDOW_TOKENS = 512
MAX_UNKNOWN_TOKEN_PROPORTION = 0.3
"""The maximum proportion of a corpus's tokens that may be outside the encoder's vocabulary."""
_BERT_TOKENIZER_CLASSES = (None, "BertTokenizer", "BertTokenizerFast")
_BERT_SPECIAL_TOKENS = {f"{kind}_token": f"[{kind.upper()}]" for kind in ("unk", "mask", "cls", "sep", "pad")}
_CPU_BATCH_TOKENS, _MAX_BATCH_TOKENS = 1024, 65536
_PACKED_VECTORS_PER_TOKEN, _PADDED_VECTORS_PER_TOKEN = 32, 128
"""Upper bounds on the number of vectors in memory per token.

The padded bound is higher because transformers keeps every layer's output and may materialize the attention matrix.
"""


class _LoadedTokenizer(NamedTuple):
    tokenizer: Tokenizer
    mask_token: str | None
    unknown_token: str | None


def _load_bert_tokenizer(model: ModelSnapshot) -> _LoadedTokenizer | None:
    """Return BERT's tokenizer as transformers configures it, without importing transformers; None if it may differ."""
    config = model.read_json("config.json")
    options = model.read_json("tokenizer_config.json") | model.read_json("special_tokens_map.json")
    is_standard = (
        config.get("model_type") == "bert"
        and all(settings.get("tokenizer_class") in _BERT_TOKENIZER_CLASSES for settings in (config, options))
        and all(options.get(kind, default) == default for kind, default in _BERT_SPECIAL_TOKENS.items())
        and "do_lower_case" in options
        and (model.directory / "tokenizer.json").exists()
    )
    if not is_standard:
        return None
    tokenizer = Tokenizer.from_file(str(model.directory / "tokenizer.json"))
    if not isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        return None
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        strip_accents=options.get("strip_accents"),
        lowercase=options["do_lower_case"],
    )
    return _LoadedTokenizer(tokenizer, _BERT_SPECIAL_TOKENS["mask_token"], _BERT_SPECIAL_TOKENS["unk_token"])


def _load_auto_tokenizer(model: ModelSnapshot) -> _LoadedTokenizer:
    tokenizer = load_pretrained("AutoTokenizer", model)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{model.name}'s {type(tokenizer).__name__} does not provide token offsets; "
            "specify another encoder, such as multilingual"
        )
    return _LoadedTokenizer(tokenizer.backend_tokenizer, tokenizer.mask_token, tokenizer.unk_token)


class WindowTokenizer:
    """An encoder's tokenizer, which also splits token ids into windows that fit the encoder."""

    def __init__(self, model: ModelSnapshot) -> None:
        if not has_tokenizer(model.directory):
            raise UserError(f"the model {model.name} has no tokenizer (tokenizer.json or vocab.txt); download it again")
        config = model.read_json("config.json")
        self.tokenizer, mask_token, unknown_token = _load_bert_tokenizer(model) or _load_auto_tokenizer(model)
        self.mask_token = mask_token or unknown_token
        """The token that replaces a masked word."""
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.model_name, self.unknown_token_id = model.name, self.tokenizer.token_to_id(unknown_token or "")
        probe = self.tokenizer.encode("a")
        content_indices = [index for index, is_special in enumerate(probe.special_tokens_mask) if not is_special]
        self.prefix_ids, self.suffix_ids = probe.ids[: content_indices[0]], probe.ids[content_indices[-1] + 1 :]
        # RoBERTa-style models reserve their first two positions for padding.
        reserved_positions = 0 if config.get("model_type") == "bert" else 2
        text_config = config.get("text_config") or config
        position_count = text_config.get("max_position_embeddings") or text_config.get("n_positions")
        max_positions = (position_count or MAX_WINDOW_TOKENS + 2) - reserved_positions
        self.max_content_tokens = min(MAX_WINDOW_TOKENS, max_positions) - len(self.prefix_ids) - len(self.suffix_ids)

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, without special tokens."""
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def compute_token_end_offsets(self, text: str) -> np.ndarray:
        """Return each token's end offset in `text`, of shape (tokens,). The offset of [CLS] and [SEP] is 0."""
        ends = [end for _, end in self.tokenizer.encode(text, add_special_tokens=False).offsets]
        return np.array([0] * len(self.prefix_ids) + ends + [0] * len(self.suffix_ids) or [0])

    def split_into_windows(self, ids: list[int]) -> list[list[int]]:
        """Return `ids` split into the fewest windows that fit, of equal length so that no window lacks context."""
        if not (ids or self.prefix_ids or self.suffix_ids):  # GPT-2 adds no special token, even to an empty text
            return [self.encode_texts(["."])[0][-1:]]
        window_count = max(1, math.ceil(len(ids) / self.max_content_tokens))
        boundaries = [len(ids) * i // window_count for i in range(window_count + 1)]
        return [self.prefix_ids + ids[start:end] + self.suffix_ids for start, end in pairwise(boundaries)]

    def validate_vocabulary_coverage(self, texts: Sequence[str]) -> None:
        """Raise `UserError` if the encoder's vocabulary does not cover the script of `texts`."""
        step = max(1, len(texts) // 200)
        sample = [text.replace(".", "") for text in texts[::step]]
        ids = [token for text in self.encode_texts(sample) for token in text]
        unknown_count = sum(token == self.unknown_token_id for token in ids)
        if unknown_count > MAX_UNKNOWN_TOKEN_PROPORTION * len(ids):
            raise UserError(
                f"{self.model_name} cannot read this script ({unknown_count / len(ids):.0%} of the tokens "
                "are out of vocabulary); correct the language, or specify another encoder in params.yaml"
            )


class _Window(NamedTuple):
    ids: list[int]
    is_first: bool
    """True for the first window of a text."""
    is_last: bool
    """True for the last window of a text."""


class Encoder:
    """A frozen pretrained encoder that returns the token vectors of one layer, or of several concatenated."""

    def __init__(self, spec: EncoderSpec, language: str = "") -> None:
        self.model = hub.resolve_model(hub.resolve_encoder_name(spec.encoder, language), spec.revision)
        self.device, self.dtype = hardware.get_device(), hardware.resolve_dtype(spec.precision)
        self.possible_precisions = ("float32", "bfloat16") if spec.precision == "auto" else (spec.precision,)
        """The precisions that `spec.precision` can resolve to, depending on the hardware."""
        self.window_tokenizer = WindowTokenizer(self.model)
        config = self.model.read_json("config.json")
        self._is_packed = bert.is_standard_bert(self.model)
        if not self._is_packed:
            auto_config = load_pretrained("AutoConfig", self.model).get_text_config()  # resolves key names
            config = {"num_hidden_layers": auto_config.num_hidden_layers, "hidden_size": auto_config.hidden_size}
        layer_count = config["num_hidden_layers"]
        layers = [spec.layer] if isinstance(spec.layer, int) else spec.layer
        if invalid := [layer for layer in layers if not -layer_count - 1 <= layer <= layer_count]:
            raise UserError(
                f"invalid layer {invalid[0]}: {self.model.name} has {layer_count} layers; "
                f"set layer to a value from {-layer_count - 1} to {layer_count}"
            )
        self.layers = [layer % (layer_count + 1) for layer in layers]
        if len(set(self.layers)) < len(layers):
            raise UserError(f"the layers {list(layers)} are layers {self.layers} of {self.model.name}; list each once")
        self.width = config["hidden_size"] * len(layers)
        # NumPy has no bfloat16, and float16 holds its 8 significant bits.
        self.storage_dtype = np.dtype("float32" if self.dtype == torch.float32 else "float16")

    @property
    def manifest(self) -> dict[str, Any]:
        """The settings that determine a text's vectors, as the fields of an `EncoderSpec`."""
        precision = str(self.dtype).removeprefix("torch.")
        return {
            "encoder": self.model.name,
            "revision": self.model.revision,
            "layer": self.layers if len(self.layers) > 1 else self.layers[0],
            "precision": precision,
        }

    @cached_property
    def vector_manifest(self) -> dict[str, Any]:
        """The manifest of this encoder's `TokenVectors`: `manifest`, and a causal model's `summary_index`."""
        return self.manifest | ({"summary_index": -1} if is_causal(self.model) else {})

    @cached_property
    def _network(self) -> Callable[[Sequence[Sequence[int]]], torch.Tensor]:
        if self._is_packed:
            return bert.PackedBert(self.model, self.layers, self.dtype, self.device)

        return AutoModelEncoder(self.model, self.layers, self.dtype, self.device)

    @cached_property
    def _max_batch_tokens(self) -> int:
        """The token limit of a batch: on a GPU, as many as fit in half of the memory left after loading the weights."""
        if self.device.type == "cpu":
            return _CPU_BATCH_TOKENS
        _ = self._network
        vectors_per_token = _PACKED_VECTORS_PER_TOKEN if self._is_packed else _PADDED_VECTORS_PER_TOKEN
        bytes_per_token = vectors_per_token * self.width * self.dtype.itemsize
        return min(_MAX_BATCH_TOKENS, hardware.get_free_memory() // (2 * bytes_per_token))

    def embed_texts(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        """Yield each text's vectors, of shape (tokens, width): [CLS], all tokens without truncation, and [SEP]."""
        parts: list[np.ndarray] = []
        # The GPU computes the next batch while the caller consumes the current one.
        for collect_vectors in prefetch_items(self._submit_batch, self._iter_batches(texts)):
            for window, vectors in collect_vectors():
                parts.append(self._strip_inner_special_tokens(window, vectors))
                if window.is_last:
                    yield np.concatenate(parts) if len(parts) > 1 else parts[0]
                    parts = []

    def _strip_inner_special_tokens(self, window: _Window, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` without special tokens, except the first window's [CLS] and the last window's [SEP]."""
        start = 0 if window.is_first else len(self.window_tokenizer.prefix_ids)
        end = len(vectors) if window.is_last else len(vectors) - len(self.window_tokenizer.suffix_ids)
        return vectors[start:end]

    @torch.inference_mode()
    @hardware.enable_determinism()
    def _submit_batch(self, batch: list[_Window]) -> Callable[[], Iterable[tuple[_Window, np.ndarray]]]:
        """Start embedding `batch`, and return a function that waits for it and returns (window, vectors) pairs."""
        device_vectors = self._network([window.ids for window in batch]).to(getattr(torch, self.storage_dtype.name))
        vector_sum = device_vectors.sum(dtype=torch.float32).to("cpu", non_blocking=True)
        host_vectors = device_vectors.to("cpu", non_blocking=True)
        copy_event = torch.cuda.current_stream(self.device).record_event() if self.device.type == "cuda" else None

        def collect_vectors() -> Iterable[tuple[_Window, np.ndarray]]:
            if copy_event:
                copy_event.synchronize()
            if not vector_sum.isfinite():
                raise UserError(f"{self.model.name} overflows 16-bit floats; set its precision to float32")
            ends = list(accumulate(len(window.ids) for window in batch))
            return zip(batch, np.split(host_vectors.numpy(), ends[:-1]))

        return collect_vectors

    def _iter_batches(self, texts: Iterable[str]) -> Iterator[list[_Window]]:
        batch: list[_Window] = []
        total_length = max_length = 0
        for window in self._iter_windows(texts):
            length = len(window.ids)
            total_length, max_length = total_length + length, max(max_length, length)
            batch_tokens = total_length if self._is_packed else max_length * (len(batch) + 1)
            if batch and batch_tokens > self._max_batch_tokens:
                yield batch
                batch, total_length, max_length = [], length, length
            batch.append(window)
        if batch:
            yield batch

    def _iter_windows(self, texts: Iterable[str]) -> Iterator[_Window]:
        remaining = iter(texts)
        while block := list(islice(remaining, 256)):
            for ids in self.window_tokenizer.encode_texts(block):
                windows = self.window_tokenizer.split_into_windows(ids)
                for index, window in enumerate(windows):
                    yield _Window(window, is_first=index == 0, is_last=index == len(windows) - 1)
