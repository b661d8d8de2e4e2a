"""Trace a map's patches as polygons along the sides of its pixels.

The map is held as runs, so memory follows the length of the borders. Neighbours share every vertex of a common border.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely

from hemseg.delivery.patches import AreaTable, Patches, numbered
from hemseg.delivery.probabilities import Probabilities
from hemseg.io.labels.maps import ClassMap
from hemseg.kernels.compiled import inlined, kernel
from hemseg.samples.runs import components
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window

_STRIP_PIXELS = 4_000_000
_BATCH_RUNS = 250_000


class _Strip(NamedTuple):
    #: Each run's first column and its patch, and where each row's runs begin.
    columns: np.ndarray
    patches: np.ndarray
    row_starts: np.ndarray
    #: Each patch's code; and its hectares, pixels and summed confidence, in rows.
    codes: np.ndarray
    totals: np.ndarray
    #: The patch at each pixel of the first and the last row.
    rims: np.ndarray


@dataclass(frozen=True)
class Outlines:
    """A whole map as runs, and each of its patches' code, hectares and mean probability of its own class."""

    grid: Grid
    columns: np.ndarray
    patches: np.ndarray
    row_starts: np.ndarray
    codes: np.ndarray
    areas: np.ndarray
    confidences: np.ndarray

    @classmethod
    def of(cls, classes: ClassMap, probabilities: Probabilities | None) -> "Outlines":
        grid = classes.grid
        windows = grid.tiles(max(_STRIP_PIXELS // grid.width // 256, 1) * 256, grid.width)
        strips = list(map_threads(partial(_read_strip, classes, probabilities, AreaTable.of(grid)), windows))
        codes, offsets = np.concatenate([s.codes for s in strips]), np.cumsum([0, *(len(s.codes) for s in strips)])
        rims = np.concatenate([strip.rims + offset for strip, offset in zip(strips, offsets, strict=False)])
        above, below = rims[1:-1:2].ravel(), rims[2::2].ravel()
        alike = codes[above] == codes[below]
        firsts, numbers = numbered(components(len(codes), above[alike], below[alike]))
        areas, pixels, sums = (np.bincount(numbers, each) for each in np.hstack([strip.totals for strip in strips]))
        return cls(
            grid,
            np.concatenate([strip.columns for strip in strips]),
            np.concatenate([numbers[offset:][strip.patches] for strip, offset in zip(strips, offsets, strict=False)]),
            np.cumsum(np.concatenate([[0], *(np.diff(strip.row_starts) for strip in strips)])),
            codes[firsts],
            areas,
            np.divide(sums, pixels, out=np.full(len(sums), np.nan), where=pixels > 0),
        )

    def polygons(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In batches, the numbers of the `wanted` patches and their polygons in map coordinates."""
        runs = np.flatnonzero(wanted[self.patches])
        runs = runs[self.patches[runs].argsort(kind="stable")]
        owners = self.patches[runs]
        cuts = np.unique(np.append(owners.searchsorted(owners[::_BATCH_RUNS]), len(runs)))
        traced = np.zeros(len(self.patches), bool)
        return map_threads(partial(self._trace, traced), [runs[start:end] for start, end in pairwise(cuts)])

    def _trace(self, traced: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        corners, rings, shells = _trace(self.columns, self.patches, self.row_starts, self.grid.width, runs, traced)
        xy: Any = tuple(corners.T)
        vertices = np.column_stack(self.grid.transform * xy)
        polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, vertices, (rings, shells))
        return np.unique(self.patches[runs]), polygons


def _read_strip(classes: ClassMap, probabilities: Probabilities | None, areas: AreaTable, window: Window) -> _Strip:
    codes, (height, width) = classes.read(window), window.shape
    patches = Patches.of(codes)
    runs, totals = patches.runs, np.zeros((3, len(patches.codes)))
    totals[0] = patches.total(areas.of_runs(runs, window))
    if probabilities:
        own = probabilities.of_codes(codes, window).ravel()
        totals[1:] = [patches.total(np.add.reduceat(each, runs.starts)) for each in (own >= 0, np.nan_to_num(own))]
    rims = patches.at(np.add.outer([0, (height - 1) * width], np.arange(width)))
    row_starts = runs.starts.searchsorted(width * np.arange(height + 1))
    return _Strip((runs.starts % width).astype(np.int32), runs.values, row_starts, patches.codes, totals, rims)


@kernel
def _trace(
    columns: np.ndarray, patches: np.ndarray, row_starts: np.ndarray, width: int, runs: np.ndarray, traced: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rings of the patches whose `runs` are given patch by patch, each patch's from the top.

    Every ring passes down the left side of some run, and `traced` marks those that one has. A patch's first ring is its
    shell. Returns the (vertex, 2) x and y, the first vertex of each ring, and the first ring of each patch.
    """
    corners, count = np.empty((len(runs), 2), np.int32), 0
    rings, shells = np.empty(len(runs) + 1, np.int64), np.empty(len(runs) + 1, np.int64)
    n_rings, n_shells, patch = 0, 0, -1
    for run in runs:
        if patches[run] != patch:
            patch, shells[n_shells] = patches[run], n_rings
            n_shells += 1
        if not traced[run]:
            length = _follow(columns, patches, row_starts, width, run, traced, corners[count:])
            if count + length > len(corners):  # it did not fit
                corners = np.concatenate((corners, np.empty((len(corners) + length, 2), np.int32)))
                _follow(columns, patches, row_starts, width, run, traced, corners[count:])
            rings[n_rings] = count
            n_rings, count = n_rings + 1, count + length
    rings[n_rings], shells[n_shells] = count, n_rings
    return corners[:count], rings[: n_rings + 1], shells[: n_shells + 1]


@inlined
def _follow(
    columns: np.ndarray,
    patches: np.ndarray,
    row_starts: np.ndarray,
    width: int,
    run: int,
    traced: np.ndarray,
    corners: np.ndarray,
) -> int:
    """Walk once around a ring with the patch on the left, noting each turn and each change of neighbour.

    Where the patch touches itself at a corner, the walk crosses over. A ring that touched itself is invalid.
    Returns the number of vertices, of which `corners` gets as many as it has room for.
    """
    patch, first = patches[run], run
    x, y, dx, dy = int(columns[run]), int(np.searchsorted(row_starts, run, "right")) - 1, 0, 1
    neighbour = patches[run - 1] if x else -1
    count = _note(corners, 0, x, y)
    while True:
        if dy == 1:
            traced[run] = True
        x, y = x + dx, y + dy
        left = _run_at(columns, row_starts, width, x + (dx + dy - 1) // 2, y + (dy - dx - 1) // 2)
        right = _run_at(columns, row_starts, width, x + (dx - dy - 1) // 2, y + (dy + dx - 1) // 2)
        on_left, on_right = patches[left] if left >= 0 else -1, patches[right] if right >= 0 else -1
        if on_left != patch or on_right != neighbour:
            count = _note(corners, count, x, y)
        if on_right == patch:
            run, dx, dy = right, -dy, dx
        elif on_left == patch:
            run, neighbour = left, on_right
        else:
            neighbour, dx, dy = on_left, dy, -dx
        if dy == 1 and run == first:
            return count


@inlined
def _note(corners: np.ndarray, count: int, x: int, y: int) -> int:
    if count < len(corners):
        corners[count, 0], corners[count, 1] = x, y
    return count + 1


@inlined
def _run_at(columns: np.ndarray, row_starts: np.ndarray, width: int, x: int, y: int) -> int:
    """The run that holds a pixel, or -1 off the map."""
    if not (0 <= x < width and 0 <= y < len(row_starts) - 1):
        return -1
    low, size = row_starts[y], row_starts[y + 1] - row_starts[y]
    while size > 1:
        half = size // 2
        low += half * (columns[low + half] <= x)
        size -= half
    return low
