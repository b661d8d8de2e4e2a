"""Thumbnails of a large grid, gathered tile by tile."""

from dataclasses import dataclass

import numpy as np

from hemseg.legend import NO_CLASS
from hemseg.tiling.grid import Grid, Window

#: The value of a thumbnail's pixel that shows nothing.
EMPTY = NO_CLASS
_SIDE = 768

#: Flat indices into a thumbnail, and their values.
Marks = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ThumbnailGrid:
    """The pixels of a thumbnail. Each is a cell of `step` × `step` pixels of the full grid."""

    step: int
    height: int
    width: int

    @classmethod
    def over(cls, grid: Grid) -> "ThumbnailGrid":
        step = max(1, round(max(grid.shape) / _SIDE))
        return cls(step, -(-grid.height // step), -(-grid.width // step))

    def blank(self) -> np.ndarray:
        return np.full((self.height, self.width), EMPTY, np.int32)

    def _slices(self, window: Window) -> tuple[slice, slice]:
        """Where the first pixel of each cell lies in an array that covers `window`."""
        return slice(-window.top % self.step, None, self.step), slice(-window.left % self.step, None, self.step)

    def sample(self, window: Window, values: np.ndarray) -> Marks:
        """The first pixel of each cell, from `values` that cover `window`."""
        rows, columns = (np.arange(-(-start // self.step), -(-end // self.step)) for start, end in window.ranges)
        return (rows[:, None] * self.width + columns).ravel(), values[self._slices(window)].flatten()

    def pick(self, window: Window, present: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Cells, and a pixel that is `present` in each. Where few are present, none is skipped."""
        if np.count_nonzero(present) * self.step**2 <= present.size:
            rows, columns = np.divmod(np.flatnonzero(present), present.shape[1])
        else:
            down, across = self._slices(window)
            rows, columns = np.nonzero(present[down, across])
            rows, columns = rows * self.step + down.start, columns * self.step + across.start
        return (rows + window.top) // self.step * self.width + (columns + window.left) // self.step, (rows, columns)
