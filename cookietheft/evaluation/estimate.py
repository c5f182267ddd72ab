"""A point estimate with its 95% confidence interval."""

from typing import NamedTuple, Self

import numpy as np

TAIL_PROBABILITY = 0.025


class Estimate(NamedTuple):
    """A point estimate with its confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_draws(cls, value: float, draws: np.ndarray) -> Self:
        """Return `value` with the percentile interval of its bootstrap `draws`, ignoring those that are NaN."""
        if np.isnan(value) or np.isnan(draws).all():
            return cls(float(value), np.nan, np.nan)
        # Without interpolation, each bound is a value that a sample attained.
        low, high = (
            sign * np.nanquantile(sign * draws, TAIL_PROBABILITY, method="inverted_cdf").round(12) for sign in (1, -1)
        )
        return cls(float(value), float(min(low, round(value, 12))), float(max(high, round(value, 12))))
