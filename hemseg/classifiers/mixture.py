"""Class densities: one or more Gaussian or Student-t components for each class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hemseg.features.spec import View
from hemseg.kernels.arrays import Array, require_shapes
from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import LANES, affine, if_greater, load, log2, maximum, minimum, spread, store, two_dots

_LOG2E = float(np.log2(np.e))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components in ascending order of `owners`, their class indices. `weights` sum to 1 within a class.

    `means` is (component, feature) and `covariances` (component, feature, feature). With `tails`, the degrees of
    freedom, components are Student-t with those scale matrices; with 0 they are Gaussian. A class's density at a pixel
    is its largest weighted component's, which saves an exp and a log for each component and maps no worse than the sum.
    """

    owners: Array
    weights: Array
    means: Array
    covariances: Array
    tails: float = 0.0
    view: View = "components"

    def check(self, inputs: int, classes: int) -> None:
        """Raise ValueError unless the fields, as a file gave them, suit so many inputs and classes."""
        count = self.owners.size
        require_shapes(self, owners=(count,), weights=(count,), means=(count, inputs))
        require_shapes(self, covariances=(count, inputs, inputs))
        owners = self.owners.tolist()
        if self.owners.dtype != np.int64 or owners != sorted(owners) or set(owners) != set(range(classes)):
            raise ValueError("owners must ascend through every class")
        if self.weights.min() <= 0 or self.tails < 0:
            raise ValueError("weights must be positive, and tails not negative")
        np.linalg.cholesky(self.covariances)

    @cached_property
    def per_pixel(self) -> "Mixture":
        """The same densities for a pixel's own values, with texture marginalised out."""
        if self.view != "smoothed":
            return self
        return replace(self, means=self.means[:, :-2], covariances=self.covariances[:, :-2, :-2], view="axes")

    @property
    def n_classes(self) -> int:
        return int(self.owners[-1]) + 1

    @property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.owners, np.arange(self.n_classes + 1))

    @property
    def _power(self) -> float:
        return (self.tails + self.means.shape[1]) / 2 if self.tails else 1.0

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool, bool]:
        """A component's log2 density is -cost, or with tails -power·log2(cost), for a cost linear in its distance."""
        roots = np.linalg.cholesky(self.covariances)
        whitening = np.tril(np.linalg.inv(roots))
        rows = affine(whitening, -np.einsum("jab,jb->ja", whitening, self.means))
        depths = np.log2(np.diagonal(roots, axis1=1, axis2=2)).sum(1) - np.log2(self.weights)
        bases = np.exp2(depths / self._power) if self.tails else depths
        slopes = bases / self.tails if self.tails else np.full_like(bases, _LOG2E / 2)
        costs = np.c_[bases, slopes].astype(np.float32)
        return np.concatenate(rows), costs, self._starts, not np.tril(roots, -1).any(), bool(self.tails)

    def score(self, features: np.ndarray, weight: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Of (y, feature, x) pixels: (y, class, x) weight·log2 densities, less a constant of the feature count and
        tails, and the (y, x) squared Mahalanobis distances to the nearest component.
        """
        return _score(features, *self._packed, f32(-weight * self._power))

    def share_out(self, marginals: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Give each of the (y, class, x) probabilities to that class's densest component there: (y, component, x)."""
        if len(self.owners) == self.n_classes:
            return marginals
        shares = replace(self, owners=np.arange(len(self.owners))).score(features)[0]
        _give_to_best(shares, marginals, self._starts)
        return shares


@kernel
def _give_to_best(scores: np.ndarray, marginals: np.ndarray, starts: np.ndarray) -> None:
    height, classes, width = marginals.shape
    for y in range(height):
        for x in range(0, width, LANES):
            for k in range(classes):
                best, left = spread(-np.inf), load(marginals, (y, k, x))
                for j in range(starts[k], starts[k + 1]):
                    best = maximum(load(scores, (y, j, x)), best)
                for j in range(starts[k], starts[k + 1]):
                    share = if_greater(best, load(scores, (y, j, x)), 0, left)
                    store(scores, (y, j, x), share)
                    left -= share


@kernel
def _score(
    features: np.ndarray,
    whitening: np.ndarray,
    costs: np.ndarray,
    starts: np.ndarray,
    diagonal: bool,
    tails: bool,
    scale: np.float32,
) -> tuple[np.ndarray, np.ndarray]:
    height, count, width = features.shape
    classes, rows = len(starts) - 1, count + count % 2
    scores = np.empty((height, classes, width), np.float32)
    nearest = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            closest = spread(np.inf)
            for k in range(classes):
                least = spread(np.inf)
                for j in range(starts[k], starts[k + 1]):
                    distance = spread(0)
                    for row in range(0, count, 2):  # the whitening matrix is lower triangular
                        first, last = row if diagonal else 0, min(row + 2, count)
                        a, b = two_dots(whitening, j * rows + row, features, y, x, first, last)
                        distance = distance + a * a + b * b
                    closest = minimum(closest, distance)
                    least = minimum(least, costs[np.uint64(j), 0] + costs[np.uint64(j), 1] * distance)
                store(scores, (y, k, x), scale * (log2(least) if tails else least))
            store(nearest, (y, x), closest)
    return scores, nearest
