"""A trainable copy of the encoder's last layer, applied to the cached outputs of the penultimate layer."""

from collections.abc import Callable
from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cookietheft.errors import UserError
from cookietheft.features import automodel, bert, hub
from cookietheft.features.store import TokenVectors

_UNSUPPORTED_FEATURES_MESSAGE = "training the last layer needs features with layer -2, from a BERT-like encoder"


class LastLayer(nn.Module):
    """The encoder's last layer, computed only at [CLS], which avoids computing the tokens' keys and values."""

    def __init__(self, vectors: TokenVectors, dropout: float = 0.0) -> None:
        super().__init__()
        model = hub.resolve_encoder(vectors.manifest)
        config, layer_index = model.read_json("config.json"), vectors.manifest["layer"]
        self.activation: Callable[[Tensor], Tensor] = F.gelu
        if bert.is_standard_bert(model):
            full_model, tensors = None, bert.load_bert_weights(model)
        else:
            full_model = automodel.load_text_encoder(model, torch.float32)
            tensors, self.activation = full_model.state_dict(), automodel.get_activation(full_model.config)
        tensor_names = bert.get_layer_tensor_names(layer_index)
        is_last_layer = layer_index == config.get("num_hidden_layers", 0) - 1
        is_like_bert = all(f"{name}.bias" in tensors for name in tensor_names.values())
        if not (is_last_layer and is_like_bert):
            raise UserError(_UNSUPPORTED_FEATURES_MESSAGE)
        self.head_count, self.eps = config["num_attention_heads"], config.get("layer_norm_eps", 1e-12)
        self.dropout = nn.Dropout(0.0)

        def copy_parameters(kind: str) -> nn.ParameterDict:
            return nn.ParameterDict(
                {sublayer: tensors[f"{name}.{kind}"].float().clone() for sublayer, name in tensor_names.items()}
            )

        self.weight = copy_parameters("weight")
        self.bias = copy_parameters("bias")
        if full_model is not None and not self._matches_model(full_model):
            raise UserError(_UNSUPPORTED_FEATURES_MESSAGE)
        self.dropout.p = dropout

    @torch.no_grad()
    def _matches_model(self, full_model: Any) -> bool:
        """Return whether this layer reproduces the output of `full_model`.

        Some architectures, such as RoFormer, use BERT's tensor names for a different computation.
        """
        ids = torch.arange(5, 21)[None]
        *_, layer_input, expected = full_model(input_ids=ids, output_hidden_states=True).hidden_states
        actual = self(layer_input, torch.ones_like(ids, dtype=torch.bool))
        return torch.allclose(actual, expected[:, 0], atol=1e-3)

    def compute_cls_attention(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return the attention output at [CLS], of shape (texts, width), for `tokens` of (texts, length, width)."""
        width = tokens.shape[2]
        query = self._apply_linear("query", tokens[:, 0]).view(len(tokens), self.head_count, -1)
        key, value = (self.weight[sublayer].view(self.head_count, -1, width) for sublayer in ("key", "value"))
        # q·(Kx + b) = (Kᵀq)·x + a constant, which the softmax ignores; and Σ w (Vx + b) = V Σ w x + b.
        logits = torch.einsum("thd,hdw->thw", query, key) @ tokens.mT * query.shape[2] ** -0.5
        context = torch.softmax(logits.masked_fill(~mask[:, None], -torch.inf), -1) @ tokens
        return torch.einsum("thw,hdw->thd", context, value).flatten(1) + self.bias["value"]

    @override
    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        attention_output = self._apply_linear("mix", self.compute_cls_attention(tokens, mask))
        x = self._apply_layer_norm("mix_norm", tokens[:, 0] + self.dropout(attention_output))
        intermediate = self.activation(self._apply_linear("up", x))
        return self._apply_layer_norm("down_norm", x + self.dropout(self._apply_linear("down", intermediate)))

    def _apply_linear(self, sublayer: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weight[sublayer], self.bias[sublayer])

    def _apply_layer_norm(self, sublayer: str, x: Tensor) -> Tensor:
        return F.layer_norm(x.float(), x.shape[-1:], self.weight[sublayer], self.bias[sublayer], self.eps)
