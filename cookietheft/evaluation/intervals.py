"""95% confidence intervals, from an m-out-of-n bootstrap of participants (Bickel, Götze and van Zwet, 1997).

Estimates, paired differences and subgroups all take the percentile interval of the same kind of draws.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cookietheft.evaluation.metrics import compute_metrics
from cookietheft.evaluation.scores import Scores
from cookietheft.params import ReportSettings
from cookietheft.targets import BINARY_TARGET, RegressionTarget, Target
from cookietheft.weights import compute_person_weights

CROSS_VALIDATED_SPLITS = ("speaker", "transcript", "site")
"""The splits in which each test participant is also in the training set of other folds."""
REGRESSION_SAMPLE_PROPORTION = 0.75
"""m / n for a continuous outcome outside cross-validation. With m = n, the RMSE's interval is too narrow."""


@dataclass(frozen=True)
class Bootstrap:
    """Bootstrap samples of participants, stored as transcript weights.

    A sample in which nobody is misclassified would give an interval of no width. Each class therefore has two
    pseudo-participants, one misclassified and one not, as in Agresti and Coull's (1998) interval.
    """

    weights: np.ndarray
    """The weight of each transcript in each sample, of shape (draws, transcripts)."""
    pseudo_weights: np.ndarray
    """The weights of each class's misclassified and correct pseudo-participant, of shape (draws, classes, 2)."""
    class_sizes: dict[str, int]
    """The number of participants with a transcript in each class, most impaired first."""
    cross_validated: bool

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        draw_count: int,
        seed: int,
        cross_validated: bool,
        target: Target = BINARY_TARGET,
        member_mask: np.ndarray | None = None,
    ) -> Self:
        """Return `draw_count` samples of the participants in `table`, or in the rows of its `member_mask`.

        Sampling is stratified by the set of classes that a participant has been in. A stratum's samples depend only
        on its size and the seed, so all repeats, methods and subgroups with the same participants share them.

        In cross-validation, two participants who are similar by chance each help to classify the other. This covariance
        doubles the variance when there is no signal. Sampling half as many participants doubles it too.
        """
        rows = np.arange(len(table)) if member_mask is None else np.flatnonzero(member_mask)
        person_indices = pd.factorize(table["group"].to_numpy()[rows])[0]
        class_masks = target.get_group_masks(table["label"].to_numpy()[rows])
        row_weights = compute_person_weights(person_indices)
        class_shares = np.array([np.bincount(person_indices, mask * row_weights) for mask in class_masks.values()]).T
        in_class = class_shares > 0
        strata, stratum_indices, sizes = np.unique(in_class, axis=0, return_inverse=True, return_counts=True)
        # A class's pseudo-participants are sampled with the largest stratum that has that class.
        is_host = (np.arange(len(strata))[:, None] == (strata * sizes[:, None]).argmax(0)) & strata
        is_host = is_host[:, : 0 if isinstance(target, RegressionTarget) else None]
        proportion = REGRESSION_SAMPLE_PROPORTION if isinstance(target, RegressionTarget) else 1
        person_weights = np.empty((draw_count, len(in_class)))
        pseudo_weights = np.zeros((draw_count, is_host.shape[1], 2))
        for index, (stratum, size, is_hosted) in enumerate(zip(strata, sizes, is_host)):
            sample_size = max(math.ceil(size / 2), 0 if cross_validated else int(proportion * size))
            pool_size = size + 2 * is_hosted.sum()
            rng = np.random.default_rng([seed, *np.flatnonzero(stratum)])
            counts = rng.multinomial(sample_size, np.full(pool_size, 1 / pool_size), draw_count) * (size / sample_size)
            person_weights[:, stratum_indices == index] = counts[:, :size]
            mean_shares = class_shares[stratum_indices == index].mean(0)[np.flatnonzero(is_hosted), None]
            pseudo_weights[:, is_hosted] = counts[:, size:].reshape(draw_count, is_hosted.sum(), 2) * mean_shares
        weights = np.zeros((draw_count, len(table)))
        weights[:, rows] = person_weights[:, person_indices] * row_weights
        class_sizes = dict(reversed(list(zip(class_masks, in_class.sum(0).tolist()))))
        return cls(weights, pseudo_weights, class_sizes, cross_validated)

    @property
    def min_class_size(self) -> int:
        """The number of participants in the smallest class, but at least 2."""
        return max(2, min(self.class_sizes.values()))

    @property
    def mirrored_pseudo_weights(self) -> list[np.ndarray]:
        """`pseudo_weights`, then the same with each class's two pseudo-participants exchanged, if there are any."""
        return [self.pseudo_weights, self.pseudo_weights[..., ::-1]][: 2 if self.pseudo_weights.size else 1]

    def resample_metrics(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return each metric's draws, of shape (draws, repeats), stacked for each of `mirrored_pseudo_weights`."""
        augmented = _add_pseudo_participants(scores)
        halves = [
            compute_metrics(augmented, np.hstack([self.weights, pseudo_weights.reshape(len(self.weights), -1)]))
            for pseudo_weights in self.mirrored_pseudo_weights
        ]
        return {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}

    def resample_recall(self, scores: Scores, label: int) -> np.ndarray:
        """Return the draws of one class's recall, averaged over repeats, as `resample_metrics` would give them."""
        augmented = _add_pseudo_participants(scores)
        in_class = augmented.labels == label
        is_correct = (augmented.predicted == label).mean(0)[in_class]
        halves = [
            np.hstack([self.weights[:, scores.labels == label], pseudo_weights[:, label]])
            for pseudo_weights in self.mirrored_pseudo_weights
        ]
        with np.errstate(invalid="ignore"):
            return np.concatenate([weights @ is_correct / weights.sum(1) for weights in halves])


def _add_pseudo_participants(scores: Scores) -> Scores:
    """Return `scores` with two more rows for each class, one misclassified and one not.

    They have the score and prediction of the rows with that class's lowest and highest margin. Their own margins are
    the medians outside and inside the class, so that they misrank only as many pairs as a typical participant.
    """
    if isinstance(scores.target, RegressionTarget):
        return scores
    margins = scores.margin if scores.margin.ndim == 3 else np.stack([-scores.margin, scores.margin], -1)
    extremes = np.stack([margins.argmin(1), margins.argmax(1)], -1).reshape(len(margins), -1)
    score, predicted = (
        np.concatenate([values, values[np.arange(len(margins))[:, None], extremes]], 1)
        for values in (scores.score, scores.predicted)
    )
    masks = (mask for label in range(margins.shape[2]) for mask in (scores.labels != label, scores.labels == label))
    medians = [np.median(scores.margin[:, mask if mask.any() else ~mask], 1, keepdims=True) for mask in masks]
    margin = np.concatenate([scores.margin, *medians], 1)
    labels = np.append(scores.labels, np.arange(margins.shape[2]).repeat(2).astype(scores.labels.dtype))
    return replace(scores, labels=labels, score=score, margin=margin, predicted=predicted)


def resample_participants(person_count: int, settings: ReportSettings, cross_validated: bool) -> np.ndarray:
    """Return each participant's weight, of shape (1 + draws, participants): first in the sample, then in each draw."""
    table = pd.DataFrame({"group": np.arange(person_count), "label": 0.0})
    bootstrap = Bootstrap.from_table(table, settings.draws, settings.seed, cross_validated, RegressionTarget(name=""))
    return np.vstack([np.ones(person_count), bootstrap.weights])
