"""A map's patches: the groups of pixels of one code that are joined by their sides."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hemseg.assessment.areas import PixelAreas
from hemseg.samples.runs import Runs, components, encode, spans
from hemseg.tiling.grid import Grid, Window

#: Where pixels differ in area, it is measured in each row at this many places.
_AREA_COLUMNS = 16


class Patches(NamedTuple):
    """The patches of a window, numbered in the order of their first pixels. Areas of nodata are patches too."""

    #: Runs that cover the window, whose values are their patches' numbers.
    runs: Runs
    #: Each patch's first run, and its code.
    firsts: np.ndarray
    codes: np.ndarray
    #: The (2, n) pairs of patches that share a border, with repeats.
    borders: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray) -> "Patches":
        runs, width = encode(codes), codes.shape[1]
        starts, stops = runs.starts, runs.stops
        upper, lower = spans(stops.searchsorted(starts + width, "right"), starts.searchsorted(stops + width))
        left = np.flatnonzero(stops % width)
        pairs = np.array([np.append(upper, left), np.append(lower, left + 1)])
        alike = np.equal(*runs.values[pairs])
        firsts, numbers = numbered(components(len(starts), *pairs.compress(alike, axis=1)))
        return cls(runs._replace(values=numbers), firsts, runs.values[firsts], numbers[pairs.compress(~alike, axis=1)])

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The patch of each pixel, given as a flat index into the window."""
        return self.runs.values[self.runs.starts.searchsorted(positions, "right") - 1]

    def total(self, by_run: np.ndarray) -> np.ndarray:
        return np.bincount(self.runs.values, by_run, len(self.codes))


def numbered(roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given what `components` gives, each group's first member, and each member's group counted from 0."""
    leading = roots == np.arange(len(roots))
    return np.flatnonzero(leading), (leading.cumsum(dtype=np.int32) - 1)[roots]


@dataclass(frozen=True)
class AreaTable:
    """A pixel's area in hectares, by its row and by bands of columns. It is NaN on a grid with no place on Earth."""

    areas: np.ndarray
    band_width: int

    @classmethod
    def of(cls, grid: Grid) -> "AreaTable":
        pixels = PixelAreas.of(grid)
        width = grid.width if pixels.constant else -(-grid.width // _AREA_COLUMNS)
        bands = [np.broadcast_to(pixels.by_row(band), grid.height) for band in grid.tiles(grid.height, width)]
        return cls(np.transpose(bands) * (1 if pixels.known else np.nan), width)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The area of the pixels that are nearest to these places."""
        return self.areas.take(np.ravel_multi_index((rows, columns // self.band_width), self.areas.shape, "clip"))

    def of_runs(self, runs: Runs, window: Window) -> np.ndarray:
        """The area of each run of a window."""
        rows, lefts = np.divmod(runs.starts, window.shape[1])
        rows, lefts = rows + window.top, lefts + window.left
        rights, width = lefts + runs.lengths, self.band_width
        cut, bands = spans(lefts // width, (rights - 1) // width + 1)
        lengths = np.minimum(rights[cut], (bands + 1) * width) - np.maximum(lefts[cut], bands * width)
        return np.bincount(cut, lengths * self.areas[rows[cut], bands])
