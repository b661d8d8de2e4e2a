"""Windows that stand for a whole scene, when reading all of it would cost too much."""

from collections.abc import Sequence

import numpy as np

from hemseg.tiling.grid import Grid, Window

#: The rows and columns of a cell.
CELL = (128, 256)


def sample_windows(grid: Grid, pixels: int, count: int) -> list[Window]:
    """About `count` windows on a lattice, with about `pixels` in all; the whole grid if it is no larger."""
    if grid.height * grid.width <= pixels:
        return grid.tiles(256)
    side = max(16, int(np.sqrt(pixels / count) / 16 + 0.5) * 16)
    height = min(side, grid.height)
    width = min(side * side // height, grid.width)
    count = max(1, pixels // (height * width))
    rows = int(np.clip(round(np.sqrt(count * grid.height / grid.width)), 1, min(count, grid.height // height)))
    columns = int(np.clip(count // rows, 1, grid.width // width))
    return [
        Window(top, left, top + height, left + width)
        for top in _starts(grid.height, height, rows)
        for left in _starts(grid.width, width, columns)
    ]


def _starts(length: int, size: int, count: int) -> list[int]:
    return [int((i + 0.5) * length / count - size / 2) for i in range(count)]


def far_apart_first(windows: Sequence[Window]) -> list[Window]:
    """Windows of one size, ordered so that any first few lie far apart: for a search that stops when it has enough.

    The two factors are those of the plastic number's low-discrepancy sequence.
    """
    height, width = (max(sides) for sides in zip(*(window.shape for window in windows), strict=True))
    return sorted(windows, key=lambda w: (0.7548776662 * w.top / height + 0.5698402910 * w.left / width) % 1)


def sample_cells(extent: Window, count: int) -> list[Window]:
    """The cells under about `count` sample windows of `extent`. A cell lies within one block of most files."""
    spots = sample_windows(Grid(*extent.shape), 256 * count, count)
    middles = [(extent.top + (w.top + w.bottom) // 2, extent.left + (w.left + w.right) // 2) for w in spots]
    return list(dict.fromkeys(cell_at(row, column, extent) for row, column in middles))


def cell_at(row: int, column: int, extent: Window) -> Window:
    top, left = row - row % CELL[0], column - column % CELL[1]
    return Window(top, left, top + CELL[0], left + CELL[1]).overlap(extent)
