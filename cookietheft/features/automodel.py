"""Wrappers around the transformers library, which is imported on first use."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from cookietheft.errors import UserError
from cookietheft.features.hub import ModelSnapshot


def _import_transformers() -> Any:
    """Import transformers and return it. The import takes seconds, and a standard BERT does not need it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_pretrained(auto_class: str, model: ModelSnapshot, **options: Any) -> Any:
    """Return the part of `model` that the transformers class named `auto_class` loads. Remote code is never run."""
    if auto_class.startswith("AutoModel"):
        options["use_kernels"] = False  # by default, a model on a GPU downloads kernel code from the hub
    try:
        return getattr(_import_transformers(), auto_class).from_pretrained(
            model.directory, trust_remote_code=False, **options
        )
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"transformers cannot load {model.name} ({reason}); specify another model") from None


def load_network(auto_class: str, model: ModelSnapshot, unused_modules: Collection[str] = (), **options: Any) -> Any:
    """Return the network of `model`. Raise `UserError` if a tensor outside `unused_modules` would be left random."""
    network, info = load_pretrained(
        auto_class,
        model,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are listed in `info`
        **options,
    )
    names = [*info["missing_keys"], *(name for name, *_ in info["mismatched_keys"])]
    if missing := sorted(name for name in names if set(name.split(".")).isdisjoint(unused_modules)):
        raise UserError(
            f"the checkpoint of {model.name} does not match its architecture, {type(network).__name__}: "
            f"{len(missing)} tensors are missing or have another shape, such as {missing[0]}; specify another model"
        )
    return network


def load_text_encoder(model: ModelSnapshot, dtype: torch.dtype) -> Any:
    """Return the network that maps token ids to vectors: the encoder or text tower, if `model` has other parts."""
    network = load_network("AutoModel", model, ("pooler", "decoder"), dtype=dtype)
    if hasattr(network, "encoder") and hasattr(network, "decoder"):
        return network.encoder
    if hasattr(network, "decoder"):  # a decoder-only model, such as OPT, whose decoder must be complete
        return load_network("AutoModel", model, dtype=dtype)
    return getattr(network, "text_model", getattr(network, "language_model", network))


def is_causal(model: ModelSnapshot) -> bool:
    """Return whether each token attends only to earlier tokens, so that only the last token sees the whole text."""
    config = model.read_json("config.json")
    if config.get("model_type") in ("bert", "roberta", "xlm-roberta", "distilbert"):  # avoids importing transformers
        return bool(config.get("is_decoder"))
    modeling = _import_transformers().models.auto.modeling_auto
    text_config = load_pretrained("AutoConfig", model).get_text_config()
    model_type = text_config.model_type
    if model_type in modeling.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES or model_type == "xlnet":
        return False
    if model_type in modeling.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return bool(getattr(text_config, "is_decoder", False))
    is_generator = model_type in modeling.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or model_type == "clip_text_model"
    return is_generator and not getattr(text_config, "use_bidirectional_attention", False)


def get_activation(config: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return the activation function of the feed-forward layers."""
    return _import_transformers().activations.get_activation(getattr(config, "hidden_act", "gelu"))


def pad_windows(
    windows: Sequence[Sequence[int]], pad_token_id: int | None, device: torch.device
) -> dict[str, torch.Tensor]:
    """Return the padded `input_ids` and their `attention_mask`, each of shape (windows, max_length)."""
    rows = [torch.tensor(window) for window in windows]
    ids = pad_sequence(rows, batch_first=True, padding_value=pad_token_id or 0)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


class AutoModelEncoder:
    """An encoder of any architecture that transformers supports."""

    def __init__(self, model: ModelSnapshot, layers: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
        self.network = load_text_encoder(model, dtype).to(device)
        self.pad_token_id = getattr(self.network.config, "pad_token_id", 0)
        self.layers, self.device = layers, device

    def __call__(self, windows: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the concatenated token vectors of `windows` without padding, of shape (tokens, width)."""
        batch = pad_windows(windows, self.pad_token_id, self.device)
        hidden_states = self.network(**batch, output_hidden_states=True).hidden_states
        return torch.cat([hidden_states[layer][batch["attention_mask"].bool()] for layer in self.layers], 1)
