"""Split each class of a training table into mixture components."""

from dataclasses import dataclass

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.inference.decisions import softmax
from hemseg.kernels.lanes import padded
from hemseg.learning.statistics import Moments, Shrinkage

_PIXELS_PER_FEATURE = 10
_PIXELS = 4000
_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Components:
    """Each component's class, and the moments of its pixels in each fold, so that leaving a fold out is a merge.

    Pixels are dealt to components once, with all folds in view. That flatters trials slightly, and never a report.
    """

    owners: np.ndarray
    by_fold: dict[int, Moments]

    def moments(self, held_out: int | None = None) -> Moments:
        first, *rest = (moments for fold, moments in self.by_fold.items() if fold != held_out)
        return sum(rest, first)

    def mixture(self, shrinkage: Shrinkage, tails: float, held_out: int | None = None) -> Mixture:
        moments = self.moments(held_out)
        totals = np.bincount(self.owners, moments.counts)[self.owners]
        alive = moments.counts >= 0.01 * totals
        return shrinkage.mixture(moments[alive], self.owners[alive], tails)


def fit_components(table: np.ndarray, classes: np.ndarray, folds: np.ndarray, most: int) -> Components:
    """Up to `most` components for each class of (pixel, feature) rows, as many as its pixels support."""
    owners: list[int] = []
    parts: dict[int, list[Moments]] = {fold: [] for fold in np.unique(folds).tolist()}
    for k in range(classes.max() + 1):
        members = np.flatnonzero(classes == k)
        count = int(np.clip(len(members) // (_PIXELS_PER_FEATURE * table.shape[1]), 1, most))
        if count > 1:
            members = members[:: -(-len(members) // _PIXELS)]
        features, valid = _as_row(table[members]), _as_row(np.ones((len(members), 1)))[0]
        shares, means = _responsibilities(table[members], features, valid, count)
        owners += [k] * count
        for fold, part in parts.items():
            part.append(Moments.of(features, shares, _as_row((folds[members] == fold)[:, None])[0], means))
    return Components(np.array(owners), {fold: Moments.joined(*part) for fold, part in parts.items()})


def _as_row(table: np.ndarray) -> np.ndarray:
    """(pixel, plane) as one padded (1, plane, x) row."""
    row = np.zeros((1, table.shape[1], padded(len(table))), np.float32)
    row[0, :, : len(table)] = table.T
    return row


def _responsibilities(
    table: np.ndarray, features: np.ndarray, valid: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """A few rounds of EM, from equal slices along the class's longest axis."""
    means = np.repeat(table.mean(0, keepdims=True, dtype=np.float64), count, axis=0)
    if count == 1:
        return valid[None], means
    centred = table - means[0]
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    slices = np.argsort(np.argsort(centred @ axis)) * count // len(table)
    shares = _as_row(np.eye(count)[slices])
    for _ in range(_ITERATIONS):
        moments = Moments.of(features, shares, valid, means)
        means = moments.means
        shares = Shrinkage(pixels=1, ridge=1e-3).mixture(moments, np.arange(count)).score(features)[0]
        softmax(shares, np.log2(moments.counts + 1e-9).astype(np.float32), valid)
    return shares, means
