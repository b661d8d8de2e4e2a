"""Parts of other samples, worked out window by window."""

from abc import abstractmethod
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from hemseg.samples.base import CELL, UNLABELLED, Points, Samples
from hemseg.samples.runs import RunSamples, encode
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window


class Part(Samples):
    """`whole` with some pixels unlabelled. It keeps the legend and the region ids."""

    def __init__(self, whole: Samples, name: str) -> None:
        self.whole, self.name = whole, name
        self.grid, self.legend, self.sources = whole.grid, whole.legend, whole.sources
        self.kind, self.block, self.coded = whole.kind, whole.block, whole.coded
        self.unit, self.grouped, self.origin = whole.unit, whole.grouped, whole.origin

    @abstractmethod
    def _dropped(self, window: Window) -> np.ndarray:
        """(y, x) bool: where labels are left out."""

    def read(self, window: Window) -> np.ndarray:
        return np.where(self._dropped(window), np.int16(UNLABELLED), self.whole.read(window))

    def regions(self, window: Window) -> np.ndarray:
        return self.whole.regions(window)

    def patches(self, window: Window) -> np.ndarray:
        return self.whole.patches(window)

    @cached_property
    def counts(self) -> dict[Window, np.ndarray]:  # type: ignore[override]
        cells = list(self.whole.counts)
        return {cell: count for cell, count in zip(cells, map_threads(self._count, cells), strict=True) if count.any()}

    @cached_property
    def points(self) -> Points | None:  # type: ignore[override]
        points = self.whole.points
        if points is None:
            return None
        kept = np.ones(len(points), bool)
        cells = points.rows // CELL * self.grid.width + points.columns // CELL
        order = cells.argsort()
        for members in np.split(order, np.unique(cells[order], return_index=True)[1])[1:]:
            rows, columns = points.rows[members], points.columns[members]
            box = Window(*map(int, (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)))
            kept[members] = ~self._dropped(box)[rows - box.top, columns - box.left]
        return points.select(kept)

    @property
    def left_out(self) -> int:
        """How many labelled pixels of `whole` are missing here."""
        return int(self.whole.totals.sum() - self.totals.sum())

    def _count(self, cell: Window) -> np.ndarray:
        runs = encode(self.read(cell))
        return np.bincount(runs.values - UNLABELLED, runs.lengths, len(self.legend) + 1)[1:].astype(np.int64)


class ChosenRegions(Part):
    """The regions with these ids."""

    def __init__(self, whole: Samples, name: str, ids: np.ndarray) -> None:
        super().__init__(whole, name)
        self._chosen = np.zeros(ids.max(initial=0) + 3, bool)  # with a spare entry at each end, for ids out of range
        self._chosen[ids + 1] = True

    def holds(self, ids: np.ndarray) -> np.ndarray:
        return self._chosen.take(ids + 1, mode="clip")

    def read(self, window: Window) -> np.ndarray:
        if isinstance(self.whole, RunSamples):  # choosing among runs is several times as fast as among pixels
            return self.whole.read(window, self._chosen_patches)
        return super().read(window)

    @cached_property
    def _chosen_patches(self) -> np.ndarray:
        return self.holds(cast(RunSamples, self.whole).region_of_patch)

    def _dropped(self, window: Window) -> np.ndarray:
        return ~self.holds(self.whole.regions(window))


class WithoutPatches(Part):
    """All but the patches with these ids. A class that would lose every pixel keeps them all."""

    def __init__(self, whole: Samples, ids: np.ndarray) -> None:
        super().__init__(whole, whole.name)
        self._ids, self._spared = ids, np.zeros(0, int)
        self._spared = np.flatnonzero(sum(map(self._count, whole.counts)) == 0)

    def _dropped(self, window: Window) -> np.ndarray:
        return np.isin(self.whole.patches(window), self._ids) & ~np.isin(self.whole.read(window), self._spared)


class Buffered(Part):
    """The pixels over `buffer` rows or columns from every pixel that `other` labels; with `by_class`, as their own."""

    def __init__(self, whole: Samples, other: Samples, buffer: int, by_class: bool = False) -> None:
        super().__init__(whole, whole.name)
        self._other, self._buffer, self._by_class = other, buffer, by_class

    def _dropped(self, window: Window) -> np.ndarray:
        reach, (height, width) = self._buffer, window.shape
        around = Window(window.top - reach, window.left - reach, window.bottom + reach, window.right + reach)
        on_grid = around.overlap(self.grid.whole)
        others = np.full(around.shape, UNLABELLED, np.int16)
        others[on_grid.within(around)] = self._other.read(on_grid)
        own, others = (self.whole.read(window), others) if self._by_class else (True, others != UNLABELLED)
        near = np.zeros(window.shape, bool)
        for down, across in product(range(2 * reach + 1), repeat=2):
            near |= others[down : down + height, across : across + width] == own
        return near
