"""Where samples lie on a scene's grid, and what to say when they lie elsewhere."""

import logging
from collections.abc import Callable
from math import ceil, floor, prod
from typing import Any
from uuid import uuid4

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer
from rasterio.warp import Resampling, reproject, transform_bounds

from hemseg.errors import HemsegError, SamplesElsewhereError
from hemseg.samples.base import CELL
from hemseg.samples.caching import remembered
from hemseg.samples.masks import Mask
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

Bounds = tuple[float, float, float, float]
#: Two grids are one if their corners agree to this share of a pixel.
_SAME_PLACE = 0.01
_MAX_SOURCE_PIXELS = 1 << 24


def bounds_of(xs: np.ndarray, ys: np.ndarray) -> Bounds:
    return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())


def misplaced(name: str, bounds: Bounds, crs: CRS | None, grid: Grid) -> HemsegError:
    """The error for samples that cannot be laid on the scene. It shows both extents."""
    if crs and not grid.crs:
        problem, remedy = "has a CRS, but the scene has none", "georeference the scene, or use a mask on its grid"
    elif grid.crs and not crs:
        problem, remedy = "has no CRS, and is not in the scene's", "assign the CRS that its coordinates are in"
    else:
        problem, remedy = "lies wholly outside the scene", "check that the files belong together, and each one's CRS"
    lines = [f"{name} {problem}; {remedy}", f"  samples: {_extent(bounds, crs)}"]
    if crs and grid.crs and crs != grid.crs:
        lines.append(f"       or: {_extent(transform_bounds(crs, grid.crs, *bounds), grid.crs)}")
    kind = SamplesElsewhereError if bool(crs) == bool(grid.crs) else HemsegError
    return kind("\n".join([*lines, f"  scene:   {_extent(_world_bounds(grid, grid.whole), grid.crs)}"]))


def crs_to_assume(name: str, bounds: Bounds, crs: CRS | None, grid: Grid) -> CRS | None:
    """The samples' CRS. Without one they are taken to be in the scene's, if they then overlap the scene."""
    if bool(crs) == bool(grid.crs):
        return crs or None
    left, bottom, right, top = _world_bounds(grid, grid.whole)
    overlap = bounds[0] <= right and bounds[2] >= left and bounds[1] <= top and bounds[3] >= bottom
    if not overlap or (crs and grid.transform.is_identity):  # degrees can pass for pixel numbers
        raise misplaced(name, bounds, crs, grid)
    log.warning("Only one of %s and the scene has a CRS; their coordinates overlap, so it is taken for both", name)
    return grid.crs


def to_pixels(coordinates: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """(n, 2) x and y as fractional columns and rows; NaN where the scene's CRS has no place for them."""
    xs, ys = coordinates.T
    if crs != grid.crs and crs and grid.crs:
        from pyproj import Transformer

        xs, ys = Transformer.from_crs(crs.to_wkt(), grid.crs.to_wkt(), always_xy=True).transform(xs, ys)
        xs, ys = (np.where(np.isfinite(each), each, np.nan) for each in (xs, ys))
    if grid.gcps:
        with GCPTransformer(list(grid.gcps)) as transformer:
            return np.column_stack(transformer.rowcol(xs, ys, op=np.positive)[::-1])
    return np.column_stack(~grid.transform * (xs, ys))


def place_mask(name: str, source: Grid, read: Callable[[Window], np.ndarray], blank: int, grid: Grid) -> Mask:
    """A raster of codes as it lies on `grid`: itself if it is on that grid, else resampled by nearest neighbour."""
    if coincide(source, grid):
        return Mask(name, grid, read, blank, grid.whole)
    if source.transform.is_identity or grid.transform.is_identity:
        raise HemsegError(
            f"{name} is {source.width} × {source.height} px and the scene {grid.width} × {grid.height}; "
            "unless both have a geotransform, they must be the same size"
        )
    bounds = _world_bounds(source, source.whole)
    crs = crs_to_assume(name, bounds, source.crs, grid)
    resampled = _Resampled(Grid(*source.shape, source.transform, crs), read, blank, grid)
    # Asked this way round first: the bounds of a world map mean nothing in a scene's local CRS.
    used = _window_over(grid, grid.whole, resampled.source)
    footprint = used and _window_over(resampled.source, used, grid)
    if footprint is None:
        raise misplaced(name, bounds, source.crs, grid)
    log.info("Resampling %s to the scene's grid by nearest neighbour", name)
    return Mask(name, grid, resampled.read, blank, footprint)


class _Resampled:
    def __init__(self, source: Grid, read: Callable[[Window], np.ndarray], blank: int, grid: Grid) -> None:
        self.source, self._read, self._blank, self._grid = source, read, blank, grid
        self._dtype = np.promote_types(read(Window(0, 0, 1, 1)).dtype, np.min_scalar_type(blank))
        self._identity = uuid4()

    def read(self, window: Window) -> np.ndarray:
        """Always cut from whole cells, because GDAL's approximate warp varies with the window."""
        codes = np.empty(window.shape, self._dtype)
        for cell in self._grid.tiles(CELL, touching=window):
            part = cell.overlap(window)
            codes[part.within(window)] = remembered(self._identity, cell, self._warp)[part.within(cell)]
        return codes

    def _warp(self, window: Window) -> np.ndarray:
        codes = np.full(window.shape, self._blank, self._dtype)
        needed = _window_over(self._grid, window, self.source)
        if needed is None:
            return codes
        if prod(needed.shape) > _MAX_SOURCE_PIXELS and window.shape != (1, 1):  # a far finer raster goes in pieces
            for half in _halves(window):
                codes[half.within(window)] = self._warp(half)
            return codes
        unnamed = CRS.from_wkt('LOCAL_CS["scene"]')
        reproject(
            self._read(needed).astype(self._dtype, copy=False),
            codes,
            src_transform=_transform_at(self.source, needed),
            src_crs=self.source.crs or unnamed,
            dst_transform=_transform_at(self._grid, window),
            dst_crs=self._grid.crs or unnamed,
            resampling=Resampling.nearest,
            init_dest_nodata=False,
        )
        return codes


def _halves(window: Window) -> tuple[Window, Window]:
    height, width = window.shape
    if height >= width:
        return window._replace(bottom=window.top + height // 2), window._replace(top=window.top + height // 2)
    return window._replace(right=window.left + width // 2), window._replace(left=window.left + width // 2)


def _transform_at(grid: Grid, window: Window) -> Affine:
    return grid.transform * Affine.translation(window.left, window.top)


def coincide(source: Grid, grid: Grid) -> bool:
    """Whether two grids have the same pixels, as far as their georeferencing can tell."""
    if source.shape != grid.shape:
        return False
    if source.transform.is_identity or grid.transform.is_identity:
        return True
    corners = _corners(grid.whole)
    shift = np.subtract(~grid.transform * source.transform * corners, corners)
    return np.abs(shift).max() < _SAME_PLACE and (not source.crs or not grid.crs or source.crs == grid.crs)


def _corners(box: Window | Bounds) -> Any:
    """The xs and ys, as an affine transform takes them."""
    top, left, bottom, right = box
    return np.array([left, right, left, right]), np.array([top, top, bottom, bottom])


def _world_bounds(grid: Grid, window: Window) -> Bounds:
    if grid.gcps:
        return bounds_of(*np.array([(point.x, point.y) for point in grid.gcps]).T)
    return bounds_of(*grid.transform * _corners(window))


def _window_over(grid: Grid, window: Window, target: Grid) -> Window | None:
    """The pixels of `target` that cover a window of `grid`, with one to spare; None if there are none."""
    bounds = _world_bounds(grid, window)
    if grid.crs != target.crs:
        bounds = transform_bounds(grid.crs, target.crs, *bounds)
    west, south, east, north = bounds
    if not np.isfinite(bounds).all() or west > east:  # too wide for the target's CRS, or across the antimeridian
        return target.whole
    left, top, right, bottom = bounds_of(*~target.transform * _corners((north, west, south, east)))
    if left >= target.width or top >= target.height or right <= 0 or bottom <= 0:
        return None
    return target.padded(Window(floor(top), floor(left), ceil(bottom), ceil(right)), 1)


def _extent(bounds: Bounds, crs: CRS | None) -> str:
    label = "no CRS" if not crs else ":".join(crs.to_authority() or ("a custom CRS",))
    left, bottom, right, top = (f"{value:.9g}" for value in bounds)
    return f"x {left} to {right}, y {bottom} to {top} ({label})"
