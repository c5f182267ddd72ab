"""The components shared by Guo et al.'s two methods.

They are pooling (equations 1 and 2), the contrastive regularizer CR (equation 3), early stopping and the decision rule.
Pooling is w = softmax(Emb(x) m) and s = wᵀ Emb(x), for a text x and a memory m.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cookietheft.errors import UserError
from cookietheft.features.store import TokenVectors
from cookietheft.methods.linear import fit_standardised, normalize_vectors, score_linear
from cookietheft.runtime import hardware

MONITORING_BATCH_COUNT = 5
DecisionRule = Literal["midpoint", "similarity", "logistic", "svm"]
"""The rule that scores paragraph vectors. `similarity` is the paper's: the class with the higher mean cosine."""


@hardware.enable_determinism()
def pool_token_vectors(vectors: TokenVectors, memory: np.ndarray) -> np.ndarray:
    """Return the float32 paragraph vectors for `memory`, of shape (texts, width), loading one text at a time."""
    query = torch.from_numpy(memory)
    paragraphs = torch.empty(len(vectors), vectors.width)
    for text, paragraph in zip(vectors, paragraphs):
        tokens = torch.from_numpy(text).float()
        paragraph[:] = torch.softmax(tokens @ query, 0) @ tokens
    return paragraphs.numpy()


class Triplets(NamedTuple):
    """The row indices of one batch of (anchor, case, control) triplets."""

    anchors: np.ndarray
    """The anchor cases, of shape (N1,)."""
    cases: np.ndarray
    """The other cases that each anchor is compared with, of shape (N1, N2)."""
    controls: np.ndarray
    """The controls that each anchor is compared with, of shape (N1, N2)."""

    def reindex_rows(self) -> tuple[np.ndarray, Triplets]:
        """Return the distinct rows in the triplets, and the same triplets as indices into those rows."""
        rows = np.flatnonzero(np.bincount(np.concatenate(self, axis=None)))
        new_indices = np.empty(rows[-1] + 1, int)
        new_indices[rows] = np.arange(len(rows))
        return rows, Triplets(*(new_indices[part] for part in self))


def can_sample_triplets(rows: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `rows` include at least two cases and one control."""
    return 2 <= labels[rows].sum() < len(rows)


class TripletSampler:
    """Samples one fold's triplets. They depend only on that fold's rows and the seed."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, n1: int, n2: int, seed: int | list[int]) -> None:
        self.cases, self.controls = rows[labels[rows] == 1], rows[labels[rows] == 0]
        if not can_sample_triplets(rows, labels):
            raise UserError(
                "contrastive training needs at least two cases and a control in each fold; increase cv.folds"
            )
        self.n1, self.n2, self.rng = n1, n2, np.random.default_rng(seed)
        self.steps_per_epoch = math.ceil(len(self.cases) / n1)
        self.pending_anchors = np.empty(0, int)
        # The loss on new samples is too noisy for early stopping, so it is monitored on one fixed sample.
        self.monitoring_triplets = self._sample_pairs(
            np.resize(self.rng.permutation(len(self.cases)), MONITORING_BATCH_COUNT * n1)
        )

    def sample_triplets(self) -> Triplets:
        """Return the triplets for the next N1 anchors. Each epoch uses every case as an anchor once."""
        if not len(self.pending_anchors):
            self.pending_anchors = self.rng.permutation(len(self.cases))
        batch, self.pending_anchors = self.pending_anchors[: self.n1], self.pending_anchors[self.n1 :]
        triplets = self._sample_pairs(np.resize(batch, self.n1))
        triplets.controls[len(batch) :] = triplets.cases[len(batch) :]  # padding, which adds 0 to the loss
        return triplets

    def _sample_pairs(self, anchors: np.ndarray) -> Triplets:
        shape = (len(anchors), self.n2)
        other_cases = (anchors[:, None] + self.rng.integers(1, len(self.cases), shape)) % len(self.cases)
        return Triplets(self.cases[anchors], self.cases[other_cases], self.rng.choice(self.controls, shape))


def compute_regularizer(pooled: Tensor, triplets: Sequence[Triplets]) -> Tensor:
    """Return CR = Σᵢ Σⱼ max(Sim(anchorᵢ, controlᵢⱼ) - Sim(anchorᵢ, caseᵢⱼ), 0), of shape (folds,).

    `pooled` has shape (folds, texts, width).
    """
    return _Regularizer.apply(pooled, triplets)


def compute_regularizer_gradient(paragraphs: Tensor, triplets: Triplets) -> tuple[np.ndarray, Tensor]:
    """Return the indices of the rows that receive a gradient from CR, and that gradient, of shape (rows, width).

    `paragraphs` has shape (texts, width). A triplet contributes only if its control is closer to the anchor than its
    case is.
    """
    norms = paragraphs.norm(dim=1).clamp_min(1e-12)
    anchors = torch.from_numpy(triplets.anchors).to(paragraphs.device)
    unit_anchors = paragraphs.index_select(0, anchors) / norms[anchors, None]
    cosines = (paragraphs @ unit_anchors.T).cpu().numpy()
    lengths = norms.cpu().numpy()
    cosines /= lengths[:, None]
    anchor_columns = np.indices(triplets.cases.shape)[0]
    is_violated = cosines[triplets.controls, anchor_columns] > cosines[triplets.cases, anchor_columns]
    compared_rows = np.append(triplets.controls[is_violated], triplets.cases[is_violated])
    columns = np.tile(anchor_columns[is_violated], 2)
    signs, pair_cosines = np.repeat([1, -1], is_violated.sum()), cosines[compared_rows, columns]
    # d cos(a, s) / ds = (â - cos ŝ) / |s|, and likewise for a. So each gradient is a weighted sum of a few rows.
    pair_rows = np.append(compared_rows, triplets.anchors[columns])
    partner_rows = np.roll(pair_rows, len(compared_rows))
    partner_coefficients = np.tile(signs, 2) / (lengths[pair_rows] * lengths[partner_rows])
    self_coefficients = np.bincount(pair_rows, -np.tile(signs * pair_cosines, 2), len(lengths)) / lengths**2
    gradient_rows = np.flatnonzero(np.bincount(pair_rows))
    output_rows, input_rows = np.append(pair_rows, gradient_rows), np.append(partner_rows, gradient_rows)
    coefficients = np.append(partner_coefficients, self_coefficients[gradient_rows])
    order = output_rows.argsort(kind="stable")
    bag_arrays = input_rows[order], output_rows[order].searchsorted(gradient_rows), coefficients[order]
    indices, offsets, weights = (torch.from_numpy(array).to(paragraphs.device) for array in bag_arrays)
    return gradient_rows, F.embedding_bag(
        indices, paragraphs, offsets, mode="sum", per_sample_weights=weights.to(paragraphs)
    )


def compute_monitoring_loss(paragraphs: Tensor, monitoring_triplets: Triplets) -> float:
    """Return one fold's CR on its fixed monitoring triplets, averaged per batch."""
    return (compute_regularizer(paragraphs[None], [monitoring_triplets]) / MONITORING_BATCH_COUNT).item()


def has_converged(losses: Sequence[float], patience: int, tolerance: float) -> bool:
    """Return whether the loss decreased by less than `tolerance` over the last `patience` epochs, as in the paper."""
    return len(losses) > patience and losses[-1 - patience] - losses[-1] < tolerance


class _Regularizer(torch.autograd.Function):
    """CR, differentiated by `compute_regularizer_gradient`. Autograd would take several passes over all vectors."""

    @staticmethod
    @override
    def forward(ctx: Any, pooled: Tensor, triplets: Sequence[Triplets]) -> Tensor:
        ctx.save_for_backward(pooled)
        ctx.triplets = triplets
        anchors, cases, controls = (torch.from_numpy(np.stack(part)).to(pooled.device) for part in zip(*triplets))
        folds = torch.arange(len(pooled), device=pooled.device)[:, None]
        norms = pooled.norm(dim=2).clamp_min(1e-12)
        unit_anchors = pooled[folds, anchors] / norms[folds, anchors, None]
        cosines = unit_anchors @ pooled.mT / norms[:, None]
        return (cosines.gather(2, controls) - cosines.gather(2, cases)).relu().sum((1, 2))

    @staticmethod
    @override
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        [pooled] = ctx.saved_tensors
        pooled_gradient = torch.zeros_like(pooled)
        for fold, triplets in enumerate(ctx.triplets):
            rows, row_gradients = compute_regularizer_gradient(pooled[fold], triplets)
            pooled_gradient[fold, rows] = row_gradients * gradients[0][fold]
        return pooled_gradient, None


def fit_decision(
    paragraphs: np.ndarray, labels: np.ndarray, decision: DecisionRule, is_source: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return the weights and bias that score paragraph vectors. `is_source` marks the rows of a source corpus."""
    unit_vectors = normalize_vectors(paragraphs)
    if decision in ("logistic", "svm"):
        return fit_standardised(unit_vectors, labels, svm=decision == "svm")
    # The mean cosine to a class is the dot product with its mean unit vector, so no individual vector is stored.
    direction = (unit_vectors[labels == 1].mean(0) - unit_vectors[labels == 0].mean(0)).astype(np.float64)
    # Dividing by the training margins' std changes no decision, and makes the scores of all folds comparable.
    weights = direction / max((unit_vectors @ direction).std(), 1e-12)
    threshold = (
        _compute_midpoint_threshold(unit_vectors @ weights, labels, is_source) if decision == "midpoint" else 0.0
    )
    return {"weights": weights, "bias": np.array([-threshold])}


def _compute_midpoint_threshold(margins: np.ndarray, labels: np.ndarray, is_source: np.ndarray | None) -> float:
    """Return the midpoint of the two classes' mean margins.

    Equation 3 clusters only the cases, so nearly every row is closer to them and zero is a poor threshold. Two corpora
    differ in more than their classes, so only the target corpus's rows are used if they include both classes.
    """
    if is_source is not None and len(set(labels[~is_source])) == 2:
        margins, labels = margins[~is_source], labels[~is_source]
    return (margins[labels == 0].mean() + margins[labels == 1].mean()) / 2


def score_decision(arrays: dict[str, np.ndarray], paragraphs: np.ndarray) -> np.ndarray:
    """Return the score of each paragraph vector under the arrays from `fit_decision`, of shape (texts,)."""
    return score_linear(arrays, normalize_vectors(paragraphs))
