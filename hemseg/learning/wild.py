"""Keep wild pixels, such as stray fill values, out of a fit. They are still classified."""

from typing import NamedTuple

import numpy as np

_RARE = 0.001


class Bounds(NamedTuple):
    """The least and the largest value of each band that a fit may see."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, known: np.ndarray | None = None) -> "Bounds":
        """Far outside the middle 90% of (pixel, band) rows and any `known` ones: 10 times that span if next to no pixel
        lies beyond, and otherwise 1,000 times, since those that do may be a small class.
        """
        ends = np.percentile(table, [5, 95], axis=0, method="nearest").astype(np.float64)
        ends = ends if known is None else np.vstack([ends, known])
        low, high = ends.min(0), ends.max(0)
        span = np.where(high > low, high - low, np.inf)
        beyond = ((table < low - 10 * span) | (table > high + 10 * span)).mean(0)
        reach = np.where(beyond < _RARE, 10, 1000) * span
        return cls(low - reach, high + reach)

    def exclude(self, table: np.ndarray) -> np.ndarray:
        """Which (..., band) pixels are wild."""
        return np.logical_or.reduce((table < self.low) | (table > self.high), axis=-1)

    def blank(self, values: np.ndarray) -> np.ndarray:
        """Turn the wild pixels of (band, y, x) values into nodata, in place."""
        low, high = (extreme.reduce(values, axis=(1, 2)) for extreme in (np.fmin, np.fmax))
        if self.exclude(np.array([low, high])).any():
            values[:, self.exclude(values.transpose(1, 2, 0))] = np.nan
        return values
