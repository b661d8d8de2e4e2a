"""Bring bands of several pixel sizes to one grid: repeat coarser pixels, and average finer ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, hypot
from typing import NamedTuple

import numpy as np
from affine import Affine

from hemseg.errors import HemsegError
from hemseg.io.read.blocks import Source
from hemseg.tiling.grid import Grid, Window

_MAX_VALUES_READ = 1 << 24
_MAX_ENLARGEMENT = 100


def common_grid(sources: Sequence[Source], resolution: float | None) -> Grid:
    """The finest source's grid, or its extent at `resolution`."""
    finest = min(
        sources, key=lambda s: (s.grid.transform.is_identity, float(f"{abs(s.grid.transform.determinant):.6g}"))
    )
    for source in sources:
        align(source, finest)
    return finest.grid if resolution is None else _at_resolution(finest, resolution)


def _at_resolution(source: Source, resolution: float) -> Grid:
    grid, transform = source.grid, source.grid.transform
    if grid.gcps:
        raise HemsegError(f"--resolution needs a pixel size, but {source.name} has only control points; leave it out")
    size = hypot(transform.a, transform.d), hypot(transform.b, transform.e)
    across, down = resolution / size[0], resolution / size[1]
    if across < 1 / _MAX_ENLARGEMENT or across > grid.width:
        raise HemsegError(
            f"--resolution is {resolution:g}, but {source.name} is {grid.width} pixels of {size[0]:g} across; "
            "give it in the units of the scene's CRS"
        )
    height, width = (max(1, ceil(count - 0.5 - 1e-6)) for count in (grid.height / down, grid.width / across))
    return replace(grid, height=height, width=width, transform=transform * Affine.scale(across, down))


def align(source: Source, to: Source) -> None:
    """Check that `source` can be read on the grid of `to`, and give it that very grid if they differ by rounding."""
    grid, target = source.grid, to.grid
    if grid.transform.is_identity or target.transform.is_identity:
        if grid.shape != target.shape:
            raise HemsegError(
                f"{source.name} is {grid.width} × {grid.height} pixels and {to.name} is {target.width} × "
                f"{target.height}; without georeferencing they must be the same size"
            )
        source.grid = target
        return
    relative = ~grid.transform * target.transform
    if not _same_crs(grid, target) or abs(relative.b) * target.height + abs(relative.d) * target.width > 0.01:
        raise HemsegError(
            f"{source.name} ({grid.crs}) and {to.name} ({target.crs}) differ in CRS or rotation; "
            "warp one to the other's grid first, for instance with gdalwarp"
        )
    corners = np.array([(0, 0), (target.width, target.height)])
    reach = np.array([relative * tuple(corner) for corner in corners])
    if grid.shape == target.shape and np.abs(reach - corners).max() < 0.01:
        source.grid = target
    covered = np.prod(np.diff(np.clip(reach, 0, (grid.width, grid.height)), axis=0) / np.diff(reach, axis=0))
    if covered < 0.5:
        raise HemsegError(
            f"{source.name} covers {covered:.0%} of {to.name}, but the files of a scene must show one area; "
            "join neighbouring tiles first, for instance with gdalbuildvrt"
        )


def _same_crs(first: Grid, second: Grid) -> bool:
    """Whether coordinates mean the same in both, however the two CRSs are spelled."""
    if first.crs is None or second.crs is None or first.crs == second.crs:
        return True
    if not all(grid.crs.is_projected or grid.crs.is_geographic for grid in (first, second) if grid.crs):
        return False
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    x, y = first.transform * (0, 0)
    try:
        (moved_x,), (moved_y,) = transform(first.crs, second.crs, [x], [y])
    except CPLE_BaseError:
        return False
    return hypot(*(~first.transform * (moved_x, moved_y))) < 0.1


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


def resample(
    read: Callable[[Window], np.ndarray], bands: int, source: Grid, target: Grid, window: Window
) -> np.ndarray:
    """A window of `target` from `read`, which takes windows of `source`. Any nodata in a pixel makes it nodata."""
    relative = ~source.transform * target.transform
    rows = _Spans.of(window.top, window.bottom, relative.e, relative.f, source.height)
    columns = _Spans.of(window.left, window.right, relative.a, relative.c, source.width)
    needed = Window(int(rows.start.min()), int(columns.start.min()), int(rows.stop.max()), int(columns.stop.max()))
    if 0 in needed.shape:
        return np.full((bands, *window.shape), np.nan, np.float32)
    if bands * needed.shape[0] * needed.shape[1] > _MAX_VALUES_READ and window.shape[0] > 1:
        middle = (window.top + window.bottom) // 2
        halves = window._replace(bottom=middle), window._replace(top=middle)
        return np.concatenate([resample(read, bands, source, target, half) for half in halves], axis=1)
    return rows.gather(columns.gather(read(needed), 2), 1)
