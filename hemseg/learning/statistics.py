"""Sufficient statistics of Gaussian classes: each tile gives some, they merge, and the M-step reads them."""

from dataclasses import dataclass

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.kernels.compiled import inlined, kernel
from hemseg.kernels.lanes import LANES, add_up, if_greater, load, spread, store

#: float32 adds up this many pixels, and float64 the rest.
_RUN = 512
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True, eq=False)
class Moments:
    """For each class, in float64: total weight, weighted mean, and the sum of weighted squares about that mean."""

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray, counted: np.ndarray, near: np.ndarray) -> "Moments":
        """From (y, feature, x) pixels, (y, class, x) weights and a (y, x) mask.

        Sums are taken about `near`, a rough mean for each class, since float32 cannot hold them about a distant one.
        """
        near = near.astype(np.float32)
        sums = _weighted_sums(features, weights, counted, near)
        counts = sums[:, -1, -1]
        shifts = sums[:, -1, :-1] / np.maximum(counts, 1e-30)[:, None]
        return cls(counts, near + shifts, sums[:, :-1, :-1] - counts[:, None, None] * _outer(shifts))

    @classmethod
    def of_table(cls, table: np.ndarray, classes: np.ndarray, n_classes: int) -> "Moments":
        """From (pixel, feature) rows that each belong to one class."""
        counts = np.bincount(classes, minlength=n_classes)
        groups = np.split(table[np.argsort(classes, kind="stable")].astype(np.float64), counts.cumsum()[:-1])
        means = np.array([rows.sum(0) / max(len(rows), 1) for rows in groups])
        scatters = np.array([(rows - mean).T @ (rows - mean) for rows, mean in zip(groups, means, strict=True)])
        return cls(counts.astype(np.float64), means, scatters)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, classes: np.ndarray | list[int] | slice) -> "Moments":
        return Moments(self.counts[classes], self.means[classes], self.scatters[classes])

    def __add__(self, other: "Moments") -> "Moments":
        """Merge class by class (Chan's update). Either side may be empty."""
        counts = self.counts + other.counts
        share = other.counts / np.maximum(counts, 1e-30)
        gap = other.means - self.means
        scatters = self.scatters + other.scatters + (self.counts * share)[:, None, None] * _outer(gap)
        return Moments(counts, self.means + share[:, None] * gap, scatters)

    @classmethod
    def joined(cls, *parts: "Moments") -> "Moments":
        """The classes of all `parts`, one after another."""
        fields = zip(*((part.counts, part.means, part.scatters) for part in parts), strict=True)
        return cls(*(np.concatenate(field) for field in fields))

    @property
    def covariances(self) -> np.ndarray:
        return self.scatters / np.maximum(self.counts, 1e-30)[:, None, None]

    @property
    def pooled_covariance(self) -> np.ndarray:
        """Weighted by the roots of the counts, so that one large class does not speak for all."""
        return np.average(self.covariances, 0, np.sqrt(self.counts))

    @property
    def separation(self) -> float:
        """The least distance between two classes' means, in the standard deviations of the pair."""
        first, second = np.triu_indices(len(self), 1)
        gaps = (self.means[first] - self.means[second])[..., None]
        spreads = (self.covariances[first] + self.covariances[second]) / 2 + 1e-6 * np.eye(gaps.shape[1])
        return float(np.sqrt(abs(gaps.mT @ np.linalg.solve(spreads, gaps)).min(initial=np.inf)))


@dataclass(frozen=True)
class Shrinkage:
    """The M-step's estimate of covariances.

    Each is drawn toward the pooled one: by `share`, and further as if `pixels` more pixels for each feature had come
    from the pool. To the variances are added `ridge`, and `sphere` times the pool's mean variance.
    """

    share: float = 0.0
    pixels: float = 0.0
    ridge: float = 1e-6
    diagonal: bool = False
    sphere: float = 0.0

    def floor(self, pooled: np.ndarray) -> np.ndarray:
        return (self.ridge + self.sphere * abs(pooled.trace()) / len(pooled)) * np.eye(len(pooled))

    def mixture(self, moments: Moments, owners: np.ndarray, tails: float = 0.0) -> Mixture:
        """The M-step, for components of these classes."""
        pooled, counts = moments.pooled_covariance, moments.counts + 1e-9
        imagined = self.pixels * len(pooled)
        pull = (self.share + (1 - self.share) * imagined / (imagined + counts))[:, None, None]
        covariances = self.settled((1 - pull) * moments.covariances + pull * pooled) + self.floor(pooled)
        return Mixture(owners, counts / np.bincount(owners, counts)[owners], moments.means, covariances, tails)

    def settled(self, covariances: np.ndarray) -> np.ndarray:
        """Diagonal if asked, and free of the negative variances that float32's rounding leaves in a flat class."""
        if self.diagonal:
            return (covariances * np.eye(covariances.shape[-1])).clip(0)
        variances, axes = np.linalg.eigh(covariances)
        return (axes * np.maximum(variances, 1e-7 * abs(variances).max(-1, keepdims=True))[..., None, :]) @ axes.mT


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


@kernel
def _weighted_sums(features: np.ndarray, weights: np.ndarray, counted: np.ndarray, near: np.ndarray) -> np.ndarray:
    """(class, feature + 1, feature + 1) Σ w·z·zᵀ, for z = [pixel - near, 1]."""
    height, count, width = features.shape
    classes, size = len(near), count + 1
    sums = np.zeros((classes, size, size))
    centred = np.ones((size, _RUN), np.float32)
    weighted = np.empty_like(centred)
    for k in range(classes):
        filled = 0
        for y in range(height):
            for x in range(0, width, LANES):
                weight = load(weights, (y, k, x))
                weight = if_greater(weight, 1e-12, weight, 0) * load(counted, (y, x))  # no subnormals
                if add_up(weight) > _NEGLIGIBLE:  # most classes are absent from most places
                    store(weighted, (count, filled), weight)
                    for a in range(count):
                        offset = load(features, (y, a, x)) - near[k, a]
                        store(centred, (a, filled), offset)
                        store(weighted, (a, filled), weight * offset)
                    filled += LANES
                if filled == _RUN or (y == height - 1 and x == width - LANES):
                    _add_products(sums[k], weighted, centred, filled)
                    filled = 0
    return sums


@inlined
def _add_products(sums: np.ndarray, weighted: np.ndarray, centred: np.ndarray, filled: int) -> None:
    for a in range(len(sums)):
        for b in range(a + 1):
            total = spread(0)
            for x in range(0, filled, LANES):
                total += load(weighted, (a, x)) * load(centred, (b, x))
            sums[a, b] += add_up(total)
            sums[b, a] = sums[a, b]
