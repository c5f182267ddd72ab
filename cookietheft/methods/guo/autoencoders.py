"""The networks of Guo et al.'s cross-lingual augmentation: a pooling memory and an autoencoder for each language.

BERT's paragraph vectors are dominated by a constant component. In the paper's formulation, each encoder can maximize
the cosine in equation 4 with its bias alone, without aligning anything. By default, the paragraph vectors are therefore
whitened and the shared vectors are centered.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cookietheft.features.store import TokenVectors
from cookietheft.methods.aligned import compute_chunk_moments, compute_whitening_matrix
from cookietheft.methods.guo.equations import pool_token_vectors
from cookietheft.methods.neural.tensors import load_weights
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.runtime import hardware

_WHITENING_SHRINKAGE = 10
"""Added to each eigenvalue of the correlation matrix, so that whitening does not amplify noise."""


class BilingualVectors(NamedTuple):
    """A tensor of vectors for each of the two languages."""

    source: Tensor
    target: Tensor

    def subtract(self, other: BilingualVectors) -> BilingualVectors:
        """Return the difference from `other` in each language."""
        return BilingualVectors(self.source - other.source, self.target - other.target)


class Autoencoder(nn.Module):
    """One language's pooling memory, encoder and decoder."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.memory = nn.Parameter(torch.zeros(width))
        self.encoder = nn.Sequential(nn.Linear(width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, hidden_width))
        self.decoder = nn.Sequential(nn.Linear(hidden_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, width))


class Autoencoders(nn.Module):
    """The autoencoders of the source and target languages."""

    def __init__(self, source_width: int, target_width: int, hidden_width: int) -> None:
        super().__init__()
        self.source, self.target = Autoencoder(source_width, hidden_width), Autoencoder(target_width, hidden_width)

    def encode(self, paragraphs: BilingualVectors) -> BilingualVectors:
        """Return the shared vectors t for the paragraph vectors s."""
        return BilingualVectors(
            self.source.encoder(paragraphs.source).float(), self.target.encoder(paragraphs.target).float()
        )

    def compute_loss(
        self, paragraphs: BilingualVectors, shared: BilingualVectors, centroids: BilingualVectors, lambda1: float
    ) -> Tensor:
        """Return equation 4 for each pair of chunks: ‖sᵉ - ŝᵉ‖ + ‖sᶜ - ŝᶜ‖ - λ₁ Sim(tᵉ, tᶜ)."""
        source_error = (paragraphs.source - self.source.decoder(shared.source)).norm(dim=1)
        target_error = (paragraphs.target - self.target.decoder(shared.target)).norm(dim=1)
        return source_error + target_error - lambda1 * F.cosine_similarity(*shared.subtract(centroids))


class Whitening(NamedTuple):
    """One language's map from pooled vectors to the paragraph vectors s. It is fixed before training."""

    mean: Tensor
    matrix: Tensor

    def apply(self, pooled: Tensor) -> Tensor:
        """Return the whitened vectors in float32, in the shape of `pooled`."""
        return ((pooled - self.mean) @ self.matrix).float()


def fit_whitening(parallel: ParallelVectors) -> list[Whitening]:
    """Return each side's whitening of the training chunks' mean vectors, scaled to a root mean square length of 1."""
    moments = compute_chunk_moments(parallel)
    whitenings = []
    for side in moments.side_slices:
        correlation = moments.correlation[side, side]
        matrix = compute_whitening_matrix(correlation, _WHITENING_SHRINKAGE)
        rms_length = np.sqrt(np.sum(correlation @ matrix * matrix))
        arrays = moments.mean[side], matrix / moments.std[side, None] / rms_length
        whitenings.append(Whitening(*(torch.tensor(array).float().to(hardware.get_device()) for array in arrays)))
    return whitenings


@torch.no_grad()
@hardware.enable_determinism()
def compute_shared_vectors(arrays: dict[str, np.ndarray], vectors: TokenVectors, hidden_width: int) -> np.ndarray:
    """Return the shared vectors t under one language's fitted `arrays`, of shape (texts, hidden_width)."""
    autoencoder = load_weights(Autoencoder(vectors.width, hidden_width), arrays)
    paragraphs = pool_token_vectors(vectors, autoencoder.memory.cpu().numpy())
    return autoencoder.encoder(torch.from_numpy(paragraphs).to(autoencoder.memory.device)).cpu().numpy()
