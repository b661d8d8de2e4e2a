"""How the reference pixels were chosen, and so how sure a figure is.

Every figure is a ratio Σy / Σx over the rows of a tally, where y and x say how much one pixel of that row counts.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import sqrt

import numpy as np

from hemseg.assessment.estimators.estimates import Estimate, Z, wilson
from hemseg.assessment.estimators.tally import Tally

_NO_VARIANCE = 1e-20
#: The normal interval is trusted with this many effective successes and failures.
_NORMAL_FROM = 5


class Design(ABC):
    """Scored pixels: a tally whose keys include "map" and "truth", both indices into one legend."""

    name: str
    #: The area that the figures stand for, if the reference represents it without bias.
    area: float | None = None

    def __init__(self, tally: Tally, weights: np.ndarray) -> None:
        self.tally = tally
        #: How much of the population each row stands for.
        self.weights = weights

    def ratio(self, y: np.ndarray, x: np.ndarray | None = None, if_empty: str = "no pixel was scored") -> Estimate:
        """Σy / Σx, which must lie in 0 to 1. By default x counts every pixel."""
        x = np.ones(len(y)) if x is None else x.astype(float)
        if not x.any():
            return Estimate.undefined(if_empty)
        share = float((self.weights * y).sum() / (self.weights * x).sum())
        return self._with_uncertainty(min(max(share, 0.0), 1.0), y.astype(float), x)

    def signed_mean(self, y: np.ndarray) -> Estimate:
        """The mean of y, which must lie in -1 to 1."""
        return self.ratio((y + 1) / 2).scaled(2, -1)

    def pixel_weights(self, tally: Tally) -> np.ndarray | float:
        """What one pixel weighs in each row of another tally of the same pixels."""
        return 1.0

    @abstractmethod
    def _with_uncertainty(self, share: float, y: np.ndarray, x: np.ndarray) -> Estimate: ...


class Census(Design):
    """A wall-to-wall reference, which has no sampling error."""

    name = "census"

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally, tally["area"])
        self.area = float(tally["area"].sum())

    def _with_uncertainty(self, share: float, y: np.ndarray, x: np.ndarray) -> Estimate:
        return Estimate(share, se=0.0)


class Stratified(Design):
    """Points drawn at random within each "stratum": the ratio estimator of Stehman (2014).

    With the map's classes as strata and no `sizes`, it equals the estimators of Olofsson et al. (2014).
    `areas` are by stratum. `sizes`, in pixels, turn on the finite-population correction.
    """

    name = "stratified"

    def __init__(self, tally: Tally, areas: Mapping[int, float], sizes: Mapping[int, float] | None = None) -> None:
        self._strata, self._stratum = np.unique(tally["stratum"], return_inverse=True)
        self._points = np.bincount(self._stratum, tally["pixels"])
        self._areas = np.array([areas[stratum] for stratum in self._strata], float)
        self._unsampled = (1 - self._points / [sizes[stratum] for stratum in self._strata]).clip(0) if sizes else 1
        self.area = float(self._areas.sum())
        super().__init__(tally, tally["pixels"] * self.pixel_weights(tally))

    def pixel_weights(self, tally: Tally) -> np.ndarray:
        return (self._areas / self._points)[self._strata.searchsorted(tally["stratum"])]

    def _with_uncertainty(self, share: float, y: np.ndarray, x: np.ndarray) -> Estimate:
        n, counts, residual = self._points, self.tally["pixels"], y - share * x
        # One point shows no spread within its stratum, so its distance from the overall ratio stands in.
        centre = np.where(n > 1, np.bincount(self._stratum, counts * residual) / n, 0)
        spread = np.bincount(self._stratum, counts * (residual - centre[self._stratum]) ** 2) / np.maximum(n - 1, 1)
        total = self.weights @ x
        variance = float((self._areas**2 * self._unsampled * spread / n).sum() / total**2)
        if variance < _NO_VARIANCE or not 0 < share < 1:
            kish = total**2 / ((self.weights * x) ** 2 / counts).sum()
            return Estimate(share, sqrt(variance), *wilson(share, float(kish)))
        se, effective = sqrt(variance), share * (1 - share) / variance
        if effective * min(share, 1 - share) < _NORMAL_FROM:
            return Estimate(share, se, *wilson(share, effective))
        return Estimate(share, se, share - Z * se, share + Z * se)


class Regions(Design):
    """Whole regions, whose pixels are not independent. The tally has a "region" key.

    Leaving out one region at a time (the jackknife) gives the variance. The interval is Wilson's, on the number of
    independent pixels that would vary as much.
    """

    name = "regions"

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally, tally["pixels"])
        regions, self._region = np.unique(tally["region"], return_inverse=True)
        self.count = len(regions)

    def difference(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """The difference of two shares of the same pixels. The widest gap in any region stands for the extreme."""
        gaps = first.astype(float) - second
        by_region = np.bincount(self._region, self.weights * gaps) / np.bincount(self._region, self.weights)
        reach = float(np.abs(by_region).max()) or 1.0
        return self.signed_mean(gaps / reach).scaled(reach)

    def _with_uncertainty(self, share: float, y: np.ndarray, x: np.ndarray) -> Estimate:
        # Right-or-wrong pixels are worth at most their number. Paired differences, mostly 0, can be worth more.
        most = float(self.weights @ x) if np.isin(y, (0, 1)).all() else np.inf
        y, x = (np.bincount(self._region, self.weights * values) for values in (y, x))
        y, x = y[x > 0], x[x > 0]
        if len(x) == 1:
            return Estimate(share, None, *wilson(share, 1), reason="one region gives no standard error")
        without_each = (y.sum() - y) / (x.sum() - x)
        variance = float((len(x) - 1) * without_each.var())
        low = wilson(share, min(most, _effective_size(share, variance, x, extreme=0)))[0]
        high = wilson(share, min(most, _effective_size(share, variance, x, extreme=1)))[1]
        return Estimate(share, sqrt(variance), low, high)


def _effective_size(share: float, variance: float, sizes: np.ndarray, extreme: int) -> float:
    """The number of independent pixels that the regions are worth, for the end of the interval nearer `extreme`.

    A sample easily misses the rare region that is all wrong (or all right), and then shows too little spread. So the
    variance gains that of half a region at the extreme, but not past what all-or-nothing regions would give.
    """
    regions = float(sizes.sum() ** 2 / (sizes**2).sum())  # Kish's number: fewer, if their sizes are uneven
    spread = share * (1 - share)
    if not spread:
        return regions
    as_seen = spread / (variance * (1 - 1 / len(sizes)) + _NO_VARIANCE)
    cautious = spread / (variance + ((share - extreme) / (2 * regions)) ** 2)
    return max(cautious, min(regions, as_seen))
