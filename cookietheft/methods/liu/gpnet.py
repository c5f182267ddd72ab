"""GP-Net (Liu et al., 2022), and its two baselines: the plain Transformer and FP-Net.

G-Net extracts the features that are common to all classes. P-Net removes those from its features, and classifies the
result. Each is a single-head Transformer encoder.
"""

from typing import Any, Literal, NamedTuple, override

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from cookietheft.methods.neural.layers import Dropout, compute_attention
from cookietheft.methods.neural.method import compute_loss_per_text
from cookietheft.methods.neural.sequences import SequenceClassifier

Purification = Literal["subtract", "project", "none"]
REVERSAL_STRENGTHS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.0)


class Gpnet(SequenceClassifier):
    """A Transformer classifier with feature purification."""

    purification: Purification = "subtract"
    """How to remove the common features: `subtract` (GP-Net), `project` (FP-Net) or `none` (plain Transformer)."""
    width: PositiveInt = 200
    """The hidden size of each Transformer encoder."""
    blocks: PositiveInt = 3
    """The number of blocks in each Transformer encoder."""
    g_lr: PositiveFloat = 0.01
    """The initial learning rate of G-Net, which is trained with momentum SGD."""

    @override
    def build_classifier(self, input_width: int, output_count: int) -> nn.Module:
        return PurificationNetwork(input_width, self.width, self.blocks, self.dropout, self.purification, output_count)

    @override
    def build_optimizers(self, network: Any) -> list[Optimizer]:
        """Return Adam for P-Net and any learned embeddings, and momentum SGD for G-Net if there is one."""
        p_parameters = [*network.reader.parameters(), *network.classifier.p.parameters()]
        g_parameters = list(network.classifier.g.parameters())
        optimizers: list[Optimizer] = [torch.optim.Adam(p_parameters, self.lr, fused=True)]
        if g_parameters:
            optimizers.append(torch.optim.SGD(g_parameters, self.g_lr, momentum=0.9, foreach=True))
        return optimizers

    @override
    def compute_losses(self, network: Any, batch: tuple[Tensor, Tensor], labels: Tensor, progress: float) -> Tensor:
        """Return each text's Loss_p, with the gradient of Loss_p + Loss_c."""
        inputs, mask = batch
        logits = network.classifier.compute_logits(
            network.embed_inputs(inputs, mask), mask, get_reversal_strength(progress)
        )
        loss_p = compute_loss_per_text(logits.p, labels)
        if logits.g is None:
            return loss_p
        # Gradient reversal makes F_c maximize `loss_c`; `max_slope=1` prevents divergence.
        loss_c = compute_loss_per_text(logits.g, labels, max_slope=1)
        # Loss_c adds its gradient but not its value, so that the logged loss is the classifier's.
        gradient_only = loss_c - loss_c.detach()
        return loss_p + gradient_only

    @override
    def step_optimizers(self, network: Any, optimizers: list[Optimizer], progress: float) -> None:
        for sgd in optimizers[1:]:
            sgd.param_groups[0]["lr"] = anneal_learning_rate(self.g_lr, progress)
        super().step_optimizers(network, optimizers, progress)


def get_reversal_strength(progress: float) -> float:
    """Return the gradient reversal strength λ at `progress`, which runs from 0 to 1."""
    return REVERSAL_STRENGTHS[min(int(progress * len(REVERSAL_STRENGTHS)), len(REVERSAL_STRENGTHS) - 1)]


def anneal_learning_rate(lr: float, progress: float) -> float:
    """Return G-Net's learning rate at `progress`, which runs from 0 to 1."""
    return lr / (1 + 10 * progress) ** 0.75


class GradientReversal(torch.autograd.Function):
    """The gradient reversal layer: G(f) = f, and dG/df = -λ."""

    @staticmethod
    @override
    def forward(ctx: Any, features: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return features.view_as(features)

    @staticmethod
    @override
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradients[0], None


def purify_features(features: Tensor, common_features: Tensor, purification: Purification) -> Tensor:
    """Return f_w, of shape (texts, width): f_p - f_c, or f_p minus its projection on f_c."""
    if purification == "subtract":
        return features - common_features
    direction = F.normalize(common_features, dim=1)
    return features - (features * direction).sum(1, keepdim=True) * direction


class Logits(NamedTuple):
    """The outputs of P-Net and G-Net, each of shape (texts, output_count)."""

    p: Tensor
    g: Tensor | None
    """G-Net's output, or None for the plain Transformer, which has no G-Net."""


class PurificationNetwork(nn.Module):
    """P-Net and G-Net, each a Transformer encoder with a linear output layer."""

    def __init__(
        self,
        input_width: int,
        width: int,
        block_count: int,
        dropout: float,
        purification: Purification,
        output_count: int,
    ) -> None:
        super().__init__()
        self.purification = purification

        def build_branch() -> nn.ModuleDict:
            features = TransformerEncoder(input_width, width, block_count, dropout)
            return nn.ModuleDict({"features": features, "head": nn.Linear(width, output_count)})

        self.p = build_branch()
        self.g = nn.ModuleDict() if purification == "none" else build_branch()

    def compute_logits(self, x: Tensor, mask: Tensor, strength: float) -> Logits:
        """Return the logits of both networks. f_c is not detached, so both losses backpropagate into F_c."""
        features = self.p["features"](x, mask)
        if self.purification == "none":
            return Logits(self.p["head"](features), None)
        common_features = self.g["features"](x, mask)
        purified = purify_features(features, common_features, self.purification)
        return Logits(self.p["head"](purified), self.g["head"](GradientReversal.apply(common_features, strength)))

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.compute_logits(x, mask, 0).p


class TransformerBlock(nn.Module):
    """A single-head Transformer block.

    With one head, the value and output projections compose into one matrix, so there is no separate output projection.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.attend_norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(inplace=True), nn.Linear(2 * width, width)
        )
        self.dropout = Dropout(dropout)

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.qkv(self.attend_norm(x))[:, None].chunk(3, -1)
        attended = compute_attention(query, key, value, mask[:, None, None])[:, 0]
        x = x + self.dropout(attended)
        return x + self.dropout(self.feed(x))


class TransformerEncoder(nn.Module):
    """A Transformer encoder with mean pooling, which maps (texts, length, input_width) to (texts, width)."""

    def __init__(self, input_width: int, width: int, block_count: int, dropout: float) -> None:
        super().__init__()
        self.narrow, self.norm = nn.Linear(input_width, width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(TransformerBlock(width, dropout) for _ in range(block_count))

    @override
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.narrow(x)
        x = x + build_positional_encoding(x.shape[1], x.shape[2], x.device).to(x.dtype)
        for block in self.blocks:
            x = block(x, mask)
        return self.norm((x * mask[..., None]).sum(1).float() / mask.sum(1, keepdim=True))


def build_positional_encoding(length: int, width: int, device: torch.device) -> Tensor:
    """Return sinusoidal positional encodings, of shape (length, width). They support any length."""
    frequencies = 10_000 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]
