"""Class densities: one or more Gaussian or Student-t components for each class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hemseg.compiled import kernel
from hemseg.lanes import LANES, affine, exp2, four_dots, if_greater, load, log2, maximum, spread, store

LOG2E = float(np.log2(np.e))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components in ascending order of `owners`, their class indices. `weights` sum to 1 within a class.

    `means` is (component, feature) and `covariances` (component, feature, feature). With `tails`, the degrees of
    freedom, components are Student-t with those scale matrices; with 0 they are Gaussian.
    """

    owners: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    tails: float = 0.0

    @classmethod
    def gaussians(cls, means: np.ndarray, covariances: np.ndarray) -> "Mixture":
        """One Gaussian for each class."""
        return cls(np.arange(len(means)), np.ones(len(means)), means, covariances)

    @property
    def n_classes(self) -> int:
        return int(self.owners[-1]) + 1

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool, float]:
        roots = np.linalg.cholesky(self.covariances)
        whitening = np.tril(np.linalg.inv(roots))
        rows = affine(whitening, -np.einsum("jab,jb->ja", whitening, self.means))
        peaks = np.log2(self.weights) - np.log2(np.diagonal(roots, axis1=1, axis2=2)).sum(1)
        starts = np.searchsorted(self.owners, np.arange(self.n_classes + 1))
        return rows, peaks.astype(np.float32), starts, not np.tril(roots, -1).any(), float(self.tails)

    def score(self, features: np.ndarray, weight: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Of (y, feature, x) pixels: (y, class, x) weight·log2 densities, less a constant of the feature count and
        tails, and the (y, x) squared Mahalanobis distances to the nearest component.
        """
        return _score(features, *self._packed, weight)

    def share_out(self, marginals: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Divide (y, class, x) probabilities among each class's components, giving (y, component, x)."""
        if len(self.owners) == self.n_classes:
            return marginals
        apart = replace(self, owners=np.arange(len(self.owners))).score(features)[0]
        return marginals[:, self.owners] * np.exp2(np.maximum(apart - self.score(features)[0][:, self.owners], -60))


@kernel
def _score(
    features: np.ndarray,
    whitening: np.ndarray,
    peaks: np.ndarray,
    starts: np.ndarray,
    diagonal: bool,
    tails: float,
    weight: float,
) -> tuple[np.ndarray, np.ndarray]:
    height, count, width = features.shape
    classes, components, rows = len(starts) - 1, len(peaks), whitening.shape[1]
    weights = whitening.reshape(components * rows, count + 1)
    scores = np.empty((height, classes, width), np.float32)
    nearest = np.empty((height, width), np.float32)
    terms = np.empty((components, LANES), np.float32)
    inverse_tails, power = 1 / max(tails, 1), (tails + count) / 2
    for y in range(height):
        for x in range(0, width, LANES):
            least = spread(np.inf)
            for j in range(components):
                distance = spread(0)
                for row in range(0, count, 4):  # the whitening matrix is lower triangular
                    first, last = row if diagonal else 0, min(row + 4, count)
                    a, b, c, d = four_dots(weights, j * rows + row, features, y, x, first, last)
                    distance += (a * a + b * b) + (c * c + d * d)
                least = if_greater(least, distance, distance, least)
                store(terms, (j, 0), distance)
            store(nearest, (y, x), least)
            for j in range(components):
                distance = load(terms, (j, 0))
                fall = power * log2(1 + distance * inverse_tails) if tails else (LOG2E / 2) * distance
                store(terms, (j, 0), peaks[j] - fall)
            for k in range(classes):
                best = load(terms, (starts[k], 0))
                if starts[k + 1] > starts[k] + 1:
                    total = spread(0)
                    for j in range(starts[k] + 1, starts[k + 1]):
                        best = maximum(load(terms, (j, 0)), best)
                    for j in range(starts[k], starts[k + 1]):
                        total += exp2(load(terms, (j, 0)) - best)
                    best += log2(total)
                store(scores, (y, k, x), weight * best)
    return scores, nearest
