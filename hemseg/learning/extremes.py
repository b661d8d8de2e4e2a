"""Keep extreme pixels, such as stray fill values, out of a fit. They are still classified."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RARE = 0.001


class Bounds(NamedTuple):
    """The least and the largest value of each band that a fit may see."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, classes: Sequence[np.ndarray] = ()) -> "Bounds":
        """Far outside the middle 90% of (pixel, band) rows, and the median of each of these `classes` of them: 10 times
        that span if next to no pixel lies beyond, and otherwise 1,000 times, since those that do may be a small class.
        """
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band may have no value
            middle = np.nanpercentile(table, [5, 95], axis=0, method="nearest").astype(np.float64)
            ends = np.vstack([middle, *(np.nanmedian(rows, axis=0) for rows in classes)])
        low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
        span = np.where(high > low, high - low, np.inf)
        beyond = ((table < low - 10 * span) | (table > high + 10 * span)).mean(0)
        reach = np.where(beyond < _RARE, 10, 1000) * span
        return cls(low - reach, high + reach)

    def exclude(self, table: np.ndarray) -> np.ndarray:
        """Which (..., band) pixels are extreme."""
        return np.logical_or.reduce((table < self.low) | (table > self.high), axis=-1)

    def blank(self, values: np.ndarray) -> np.ndarray:
        """Turn the extreme pixels of (band, y, x) values into nodata, in place."""
        low, high = (each.reduce(values, axis=(1, 2)) for each in (np.fmin, np.fmax))
        if self.exclude(np.array([low, high])).any():
            values[:, self.exclude(values.transpose(1, 2, 0))] = np.nan
        return values
