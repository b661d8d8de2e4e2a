"""Read a raster on another grid. A pixel's value never depends on the window that it is read in."""

from collections.abc import Callable
from functools import lru_cache
from math import ceil, floor, hypot, prod
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from hemseg.tiling.grid import Grid, Window

#: Gives (..., y, x) values for a window of the source.
Read = Callable[[Window], np.ndarray]

#: A far finer source is read in pieces of at most this many pixels.
_MAX_PIXELS_READ = 1 << 21
#: Between CRSs, every 32nd pixel is projected and the rest interpolated, unless that errs by more than this in pixels.
_KNOT_STEP, _MAX_ERROR = 32, 0.02
#: Grids line up if their corners agree to this share of a pixel.
_SAME_PLACE = 0.01


class Resampler:
    """Brings windows of `source` to `target`. A grid that has no CRS is taken to be in the other's."""

    def __init__(self, source: Grid, target: Grid) -> None:
        self.source, self.target = source, target
        self.same_crs = same_crs(source, target)
        #: From the target's pixels to the source's, if they share a CRS.
        self.relative = relative = ~source.transform * target.transform
        turn = abs(relative.b) * target.height + abs(relative.d) * target.width
        self.parallel = self.same_crs and turn <= _SAME_PLACE
        #: The rows and columns to add to a target pixel's, if that is all that differs.
        self.shift: tuple[int, int] | None = None
        stretch = abs(relative.a - 1) * target.width + abs(relative.e - 1) * target.height
        rows, columns = round(relative.f), round(relative.c)
        if self.parallel and stretch + abs(relative.f - rows) + abs(relative.c - columns) < 2 * _SAME_PLACE:
            self.shift = rows, columns

    def nearest(self, read: Read, window: Window, blank: float) -> np.ndarray:
        """The source pixel under each pixel's centre, for codes. `read`'s type must hold `blank`, for the outside."""
        rows, columns = (np.floor(places + 1e-6) for places in self._centres(window))
        inside = (rows >= 0) & (rows < self.source.height) & (columns >= 0) & (columns < self.source.width)
        if not inside.any():
            return _blank(read, window, blank)
        (top, bottom), (left, right) = (_span(places, inside) for places in (rows, columns))
        needed = Window(top, left, bottom, right)
        if prod(needed.shape) > max(_MAX_PIXELS_READ, 2 * prod(window.shape)):
            return _in_halves(lambda half: self.nearest(read, half, blank), window)
        values = read(needed)
        index = np.where(inside, (rows - top) * (right - left) + columns - left, 0).astype(np.intp)
        result = values.reshape(*values.shape[:-2], -1).take(index, axis=-1)
        np.copyto(result, blank, where=~inside, casting="unsafe")
        return result

    def average(self, read: Read, window: Window) -> np.ndarray:
        """(band, y, x) floats: coarser pixels repeated, finer ones averaged. NaN outside, and where any part is."""
        if not self.parallel:
            return self._warped_average(read, window)
        rows = _Spans.of(window.top, window.bottom, self.relative.e, self.relative.f, self.source.height)
        columns = _Spans.of(window.left, window.right, self.relative.a, self.relative.c, self.source.width)
        needed = Window(int(rows.start.min()), int(columns.start.min()), int(rows.stop.max()), int(columns.stop.max()))
        if 0 in needed.shape:
            return _blank(read, window, np.nan)
        if prod(needed.shape) > max(_MAX_PIXELS_READ, 2 * prod(window.shape)) and prod(window.shape) > 1:
            return _in_halves(lambda half: self.average(read, half), window)
        return rows.gather(columns.gather(read(needed), 2), 1)

    def _warped_average(self, read: Read, window: Window) -> np.ndarray:
        """Average on the source's own axes to about the target's pixel size, then take the nearest."""
        factor = floor(self.pixel_ratio() + 0.25)
        if factor < 2:
            return self.nearest(read, window, np.nan)
        height, width = (ceil(count / factor) for count in self.source.shape)
        coarse = Grid(height, width, self.source.transform * Affine.scale(factor), self.source.crs)
        shrink = Resampler(self.source, coarse)
        return Resampler(coarse, self.target).nearest(lambda part: shrink.average(read, part), window, np.nan)

    def pixel_ratio(self) -> float:
        """How many source pixels lie along the side of the target's middle pixel."""
        row, column = self.target.height / 2, self.target.width / 2
        rows, columns = self.to_source(row + np.array([0, 0, 1]), column + np.array([0, 1, 0]))
        area = (columns[1] - columns[0]) * (rows[2] - rows[0]) - (columns[2] - columns[0]) * (rows[1] - rows[0])
        return float(np.nan_to_num(np.sqrt(abs(area)), nan=1))

    def source_window(self, window: Window) -> Window | None:
        """The source's pixels under a window of the target; None if there are none."""
        box = self.source_box(window)
        if box is None:
            return None
        found = box.overlap(self.source.whole)
        return found if min(found.shape) > 0 else None

    def source_box(self, window: Window) -> Window | None:
        """As `source_window`, but not cut at the source's edges."""
        steps = 2 if self.same_crs else 33
        lattice = np.meshgrid(*(np.linspace(*ends, steps) for ends in window.ranges), indexing="ij")
        rows, columns = self.to_source(*lattice)
        if np.isnan(rows).all():
            return None
        margin = -_SAME_PLACE if self.same_crs else 1  # edges bend between the points
        top, left = (floor(np.nanmin(places) - margin) for places in (rows, columns))
        bottom, right = (ceil(np.nanmax(places) + margin) for places in (rows, columns))
        return Window(top, left, max(bottom, top + 1), max(right, left + 1))

    def to_source(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional rows and columns of the target as the source's; NaN where its CRS has no place for them."""
        if self.same_crs:
            return _apply(self.relative, columns, rows)[::-1]
        assert self.source.crs and self.target.crs
        transformer = _transformer(self.target.crs.to_wkt(), self.source.crs.to_wkt())
        xs, ys = transformer.transform(*_apply(self.target.transform, columns, rows))
        xs, ys = (np.where(np.isfinite(xs) & np.isfinite(ys), each, np.nan) for each in (xs, ys))
        if self.source.crs.is_geographic:  # its longitudes may run past 180°
            middle = (self.source.transform * (self.source.width / 2, self.source.height / 2))[0]
            xs = (xs - middle + 180) % 360 + middle - 180
        return _apply(~self.source.transform, xs, ys)[::-1]

    def _centres(self, window: Window) -> tuple[np.ndarray, ...]:
        """Where the window's pixel centres lie in the source, as arrays that broadcast to its shape."""
        rows, columns = (np.arange(*ends) + 0.5 for ends in window.ranges)
        if self.parallel:
            return (rows * self.relative.e + self.relative.f)[:, None], columns * self.relative.a + self.relative.c
        knots = [np.arange(start // _KNOT_STEP, stop // _KNOT_STEP + 2) * _KNOT_STEP for start, stop in window.ranges]
        exact = self.to_source(*np.meshgrid(*knots, indexing="ij"))
        places = [_between(_between(each, knots[0], rows).T, knots[1], columns).T for each in exact]
        middles = self.to_source(*np.meshgrid(*(each[:-1] + _KNOT_STEP / 2 for each in knots), indexing="ij"))
        errors = [
            abs((e[:-1, :-1] + e[1:, :-1] + e[:-1, 1:] + e[1:, 1:]) / 4 - m)
            for e, m in zip(exact, middles, strict=True)
        ]
        bent = ~(np.maximum(*errors) < _MAX_ERROR)  # as at a pole, the antimeridian, or the end of a projection
        if bent.any():
            cells = [
                ((each - first[0]) // _KNOT_STEP).astype(int)
                for each, first in zip((rows, columns), knots, strict=True)
            ]
            down, across = np.nonzero(bent[np.ix_(*cells)])
            places[0][down, across], places[1][down, across] = self.to_source(rows[down], columns[across])
        return tuple(places)


def _apply(transform: Any, xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return transform * (xs, ys)


def _between(values: np.ndarray, knots: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolate linearly along the first axis."""
    index, fraction = np.divmod((places - knots[0]) / _KNOT_STEP, 1)
    before = index.astype(int)
    return values[before] + np.diff(values, axis=0)[before] * fraction[:, None]


def _span(places: np.ndarray, inside: np.ndarray) -> tuple[int, int]:
    used = np.broadcast_to(places, inside.shape)[inside]
    return int(used.min()), int(used.max()) + 1


def _blank(read: Read, window: Window, blank: float) -> np.ndarray:
    like = read(Window(0, 0, 1, 1))
    return np.full((*like.shape[:-2], *window.shape), blank, like.dtype)


def _in_halves(read: Read, window: Window) -> np.ndarray:
    height, width = window.shape
    if height >= width:
        middle = window.top + height // 2
        return np.concatenate([read(window._replace(bottom=middle)), read(window._replace(top=middle))], axis=-2)
    middle = window.left + width // 2
    return np.concatenate([read(window._replace(right=middle)), read(window._replace(left=middle))], axis=-1)


@lru_cache(32)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(source, target, always_xy=True)


def same_crs(first: Grid, second: Grid) -> bool:
    """Whether coordinates mean the same in both, however the two CRSs are spelled."""
    if not first.crs or not second.crs or first.crs == second.crs:
        return True
    if not all(grid.crs.is_projected or grid.crs.is_geographic for grid in (first, second) if grid.crs):
        return False
    transformer = _transformer(first.crs.to_wkt(), second.crs.to_wkt())
    for corner in ((0, 0), (first.width, first.height)):
        column, row = ~first.transform * transformer.transform(*first.transform * corner)
        if not hypot(column - corner[0], row - corner[1]) < 0.1:
            return False
    return True


class _Spans(NamedTuple):
    """Along one axis, the source pixels `start` to `stop` that make each target pixel; none if it lies outside."""

    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, first: int, last: int, scale: float, shift: float, size: int) -> "_Spans":
        centres = (np.arange(first, last) + 0.5) * scale + shift
        reach = abs(scale) / 2 if abs(scale) > 1.01 else 0.5
        start, stop = (np.floor(centres + side + 0.5 + 1e-6).astype(int) for side in (-reach, reach))
        return cls(start.clip(0, size), stop.clip(0, size))

    def gather(self, values: np.ndarray, axis: int) -> np.ndarray:
        """`values` start at the first source pixel that any span holds."""
        start, counts = self.start - self.start.min(), self.stop - self.start
        along = (slice(None),) * axis
        result = values.take(start, axis, mode="clip")
        if counts.max() > 1:
            for step in range(1, counts.max()):
                longer = np.flatnonzero(counts > step)
                result[*along, longer] += values.take(start[longer] + step, axis)
            result /= np.maximum(counts, 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result[*along, counts == 0] = np.nan
        return result
