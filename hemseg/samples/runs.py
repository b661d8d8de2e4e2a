"""Sparse labels as runs of pixels along rows, which take memory in proportion to the length of their outlines."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hemseg.legend import Legend
from hemseg.samples.base import CELL, UNLABELLED, Kind, Samples
from hemseg.tiling.grid import Grid, Window


class Runs(NamedTuple):
    """Stretches of rows, each with one value. A pixel's position is `row * stride(grid) + column`."""

    starts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray

    @classmethod
    def joined(cls, pieces: Sequence["Runs"]) -> "Runs":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @property
    def stops(self) -> np.ndarray:
        return self.starts + self.lengths

    def select(self, which: np.ndarray) -> "Runs":
        return Runs(*(column[which] for column in self))


def stride(grid: Grid) -> int:
    """A spare column keeps the end of one row from touching the start of the next."""
    return grid.width + 1


def spans(firsts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, j) with `firsts[i] <= j < ends[i]`."""
    sizes = np.maximum(ends - firsts, 0)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (firsts + sizes - sizes.cumsum())[owners]


def encode(values: np.ndarray) -> Runs:
    """The runs that cover a (y, x) array, with starts that index it flat."""
    begins = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    return Runs(starts, np.diff(starts, append=values.size), values.ravel()[starts])


def components(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The lowest node that each of `count` nodes reaches by the links a-b. (SciPy's takes longer to import.)"""
    roots = np.arange(count)
    while len(a):
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        apart = roots[a] != roots[b]
        a, b = roots[a[apart]], roots[b[apart]]
    return roots


def connected(runs: Runs, grid: Grid) -> np.ndarray:
    """For sorted runs, a number shared by those of one value that touch, diagonals included."""
    starts, stops, down = runs.starts, runs.stops, stride(grid)
    upper, lower = spans(stops.searchsorted(starts + down), starts.searchsorted(stops + down, "right"))
    left = np.flatnonzero(stops[:-1] == starts[1:])
    a, b = np.concatenate([upper, left]), np.concatenate([lower, left + 1])
    alike = runs.values[a] == runs.values[b]
    return components(len(starts), a[alike], b[alike])


class RunSamples(Samples):
    """Samples from sorted runs of class indices that neither overlap nor cross a cell's edge.

    `patches` numbers each run's patch from 0. A patch is its own region until `region_of_patch` says otherwise.
    """

    def __init__(self, name: str, kind: Kind, grid: Grid, legend: Legend, runs: Runs, patches: np.ndarray) -> None:
        self.name, self.kind, self.grid, self.legend = name, kind, grid, legend
        self._runs = Runs(runs.starts, runs.lengths.astype(np.int16), runs.values.astype(np.int16))
        self._patches, self.region_of_patch = patches.astype(np.int32), np.arange(patches.max() + 1)
        self.counts = _count_by_cell(runs, grid, len(legend))

    def read(self, window: Window, only: np.ndarray | None = None) -> np.ndarray:
        """`only` has a flag for each patch."""

        def classes(runs: np.ndarray) -> np.ndarray:
            return np.where(only is None or only[self._patches[runs]], self._runs.values[runs], UNLABELLED)

        return self._paint(window, classes, np.int16)

    def patches(self, window: Window) -> np.ndarray:
        return self._paint(window, self._patches.take, np.int64)

    def regions(self, window: Window) -> np.ndarray:
        return self._paint(window, lambda runs: self.region_of_patch[self._patches[runs]], np.int64)

    def patch_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each patch's class, its size, and the (row, column) of its centre."""
        starts, lengths, values = self._runs
        sizes, (rows, columns) = np.bincount(self._patches, lengths), np.divmod(starts, stride(self.grid))
        centres = [np.bincount(self._patches, each * lengths) / sizes for each in (rows, columns + (lengths - 1) / 2)]
        return values[np.unique(self._patches, return_index=True)[1]], sizes, np.transpose(centres)

    def _paint(self, window: Window, value_of: Callable[[np.ndarray], np.ndarray], dtype: type) -> np.ndarray:
        height, width = window.shape
        starts, lengths, _ = self._runs
        origins = np.arange(window.top, window.bottom) * stride(self.grid) + window.left
        rows, found = spans(starts.searchsorted(origins - window.left % CELL), starts.searchsorted(origins + width))
        left = starts[found] - origins[rows]
        ends = np.stack([left, left + lengths[found]], axis=1).clip(0, width) + width * rows[:, None]
        gaps_and_runs: np.ndarray = np.full(2 * len(found) + 1, UNLABELLED, dtype)
        gaps_and_runs[1::2] = value_of(found)
        return gaps_and_runs.repeat(np.diff(ends.ravel(), prepend=0, append=height * width)).reshape(height, width)


def numbered_by_first_pixel(labels: np.ndarray, count: int) -> np.ndarray:
    """Given each sorted run's label, new numbers for all `count` labels, which do not depend on a file's row order.

    Labels that no run has come last.
    """
    firsts = np.full(count, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return firsts.argsort().argsort()


def _count_by_cell(runs: Runs, grid: Grid, n_classes: int) -> dict[Window, np.ndarray]:
    cells, across = grid.tiles(CELL), -(-grid.width // CELL)
    rows, columns = np.divmod(runs.starts, stride(grid))
    keys = (rows // CELL * across + columns // CELL) * n_classes + runs.values
    table = np.bincount(keys, runs.lengths, len(cells) * n_classes).astype(np.int64).reshape(-1, n_classes)
    return {cells[index]: table[index] for index in np.flatnonzero(table.any(axis=1))}
