"""Bootstrap bias-corrected cross-validation (BBC-CV; Tsamardinos, Greasidou and Borboudakis, 2018)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.scores import Scores
from cookietheft.targets import RegressionTarget


def estimate_selected_performance(candidates: Sequence[Scores], draw_count: int, seed: int) -> Estimate:
    """Return the main metric that is expected from choosing the best of `candidates`, which test the same rows.

    Each draw chooses the best candidate on a bootstrap sample of participants, and evaluates it on the others.
    """
    first = candidates[0]
    target, counts = first.target, _draw_participants(first, draw_count, seed)
    with np.errstate(invalid="ignore"):  # a draw may leave out nobody of a class
        in_bag, out_of_bag = (
            np.array(
                [target.compute_main_metric(first.labels, scores.predicted, weights).mean(1) for scores in candidates]
            )
            for weights in (counts * first.unit_weights, (counts == 0) * first.unit_weights)
        )
    draws = out_of_bag[(in_bag * target.main_metric_direction).argmax(0), np.arange(draw_count)]
    return Estimate.from_draws(np.nanmean(draws), draws)


def _draw_participants(scores: Scores, draw_count: int, seed: int) -> np.ndarray:
    """Return how often each row's participant is drawn, of shape (draws, rows), sampling within classes."""
    person_indices = np.arange(len(scores.rows)) if scores.person_ids is None else pd.factorize(scores.person_ids)[0]
    strata = np.zeros(person_indices.max() + 1, int)
    if not isinstance(scores.target, RegressionTarget):
        np.maximum.at(strata, person_indices, scores.labels.astype(int))
    rng, counts = np.random.default_rng(seed), np.empty((draw_count, len(strata)))
    for stratum, size in zip(*np.unique(strata, return_counts=True)):
        counts[:, strata == stratum] = rng.multinomial(size, np.full(size, 1 / size), draw_count)
    return counts[:, person_indices]
