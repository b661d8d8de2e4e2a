"""A scene's pixel grid, and windows on it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC


class Window(NamedTuple):
    """Rows top to bottom and columns left to right, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The form that rasterio's `window=` takes."""
        return (self.top, self.bottom), (self.left, self.right)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def moved(self, rows: int, columns: int) -> "Window":
        return Window(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def overlap(self, other: "Window") -> "Window":
        """The shared part of two windows. If they do not meet, a side of its shape is 0 or less."""
        return Window(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )


@dataclass(frozen=True)
class Grid:
    """Shape and georeferencing. With `gcps`, the CRS is theirs and the transform is the identity."""

    height: int
    width: int
    transform: Affine = field(default_factory=Affine.identity)
    crs: CRS | None = None
    gcps: tuple[GroundControlPoint, ...] = field(default=(), compare=False)
    #: The rational polynomial camera model of an image that is not yet orthorectified.
    rpcs: RPC | None = field(default=None, compare=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def unit(self) -> str:
        """The unit of the CRS, such as "metre" or "degree"; "" if there is none."""
        return "" if not self.crs else "degree" if self.crs.is_geographic else self.crs.linear_units

    def part(self, window: Window) -> "Grid":
        """The grid of a window, which may reach beyond this one."""
        if window == self.whole:
            return self
        return Grid(*window.shape, self.transform * Affine.translation(window.left, window.top), self.crs)

    def tiles(self, height: int, width: int | None = None, touching: Window | None = None) -> list[Window]:
        """Tiles anchored at the origin, row by row: all of them, or those that meet `touching`."""
        width = width or height
        area = touching or self.whole
        return [
            Window(top, left, min(top + height, self.height), min(left + width, self.width))
            for top in range(area.top - area.top % height, area.bottom, height)
            for left in range(area.left - area.left % width, area.right, width)
        ]

    def padded(self, window: Window, halo: int, step: int = 1) -> Window:
        """`window` grown by `halo`, snapped outward to multiples of `step`, and cut at the grid's edge."""
        top, left = ((start - halo) // step * step for start in window[:2])
        bottom, right = (-(-(end + halo) // step) * step for end in window[2:])
        return Window(top, left, bottom, right).overlap(self.whole)
