"""A tile laid out so that checkerboard sweeps run over contiguous memory.

The tile gets a blank margin and an odd pitch, and is flattened. Even and odd positions are then the two colours of
the checkerboard, and a plane stores them apart, as (colour, site). Any neighbour of a run of sites is another run.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lattice:
    """The layout of a `height` × `width` tile in which pixels look up to `margin` pixels away."""

    height: int
    width: int
    margin: int = 1

    @property
    def pitch(self) -> int:
        return (self.width + self.margin) | 1

    @property
    def blank_rows(self) -> int:
        """Rows above the tile: an even number, so that the first pixel has colour 0."""
        return (self.margin + 2) & ~1

    @property
    def span(self) -> tuple[int, int, int]:
        """What kernels need: the pitch, then the first site and the end of the sites that hold pixels."""
        first = self.blank_rows * self.pitch // 2
        return self.pitch, first, first + (self.height * self.pitch + 1) // 2

    def pack(self, values: np.ndarray) -> np.ndarray:
        """(..., y, x) to (..., colour, site), with zeros in the margin."""
        rows = (self.height + 2 * self.blank_rows + 1) & ~1
        planes = np.zeros((*values.shape[:-2], 2, rows * self.pitch // 2), values.dtype)
        for quarter, view in self._quarters(planes):
            view[...] = values[quarter]
        return planes

    def unpack(self, planes: np.ndarray) -> np.ndarray:
        """(..., colour, site) to (..., y, x)."""
        values = np.empty((*planes.shape[:-2], self.height, self.width), planes.dtype)
        for quarter, view in self._quarters(planes):
            values[quarter] = view
        return values

    def _quarters(self, planes: np.ndarray) -> list[tuple[tuple, np.ndarray]]:
        """For each parity of row and column: its index in the tile, and the view of `planes` that holds it."""
        row_pairs = planes.reshape(*planes.shape[:-1], -1, self.pitch)[..., self.blank_rows // 2 :, :]
        quarters = []
        for y, x in np.ndindex(2, 2):
            start, colour = divmod(y * self.pitch + x, 2)
            rows, columns = (self.height + 1 - y) // 2, (self.width + 1 - x) // 2
            quarters.append((np.s_[..., y::2, x::2], row_pairs[..., colour, :rows, start : start + columns]))
        return quarters


def links_between(valid: np.ndarray) -> np.ndarray:
    """(direction, y, x): whether a pixel and the one to its right (0) or below it (1) are both valid."""
    links = np.zeros((2, *valid.shape), bool)
    links[0, :, :-1] = valid[:, :-1] & valid[:, 1:]
    links[1, :-1] = valid[:-1] & valid[1:]
    return links
