"""Where samples lie on a scene's grid, and what to say when they lie elsewhere."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from affine import Affine
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer
from rasterio.warp import transform_bounds

from hemseg.errors import HemsegError, SamplesElsewhereError
from hemseg.samples.masks import Mask
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.resampling import Resampler

log = logging.getLogger(__name__)

Extent = tuple[float, float, float, float]


def bounds_of(xs: np.ndarray, ys: np.ndarray) -> Extent:
    return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())


def misplaced(name: str, bounds: Extent, crs: CRS | None, grid: Grid) -> HemsegError:
    """The error for samples that cannot be laid on the scene. It shows both extents."""
    if crs and not grid.crs:
        problem, remedy = "has a CRS, but the scene has none", "georeference the scene, or use a mask on its grid"
    elif grid.crs and not crs:
        problem, remedy = "has no CRS, and is not in the scene's", "name the CRS that its coordinates are in with --crs"
    else:
        problem, remedy = "lies wholly outside the scene", "check that the files belong together, and each one's CRS"
    lines = [f"{name} {problem}; {remedy}", f"  samples: {_extent(bounds, crs)}"]
    if crs and grid.crs and crs != grid.crs:
        with suppress(CPLE_BaseError):
            lines.append(f"       or: {_extent(transform_bounds(crs, grid.crs, *bounds), grid.crs)}")
    kind = SamplesElsewhereError if bool(crs) == bool(grid.crs) else HemsegError
    return kind("\n".join([*lines, f"  scene:   {_extent(_world_bounds(grid), grid.crs)}"]))


def crs_to_assume(name: str, bounds: Extent, crs: CRS | None, grid: Grid) -> CRS | None:
    """The samples' CRS. Without one they are taken to be in the scene's, if they then overlap the scene."""
    if bool(crs) == bool(grid.crs):
        return crs or None
    left, bottom, right, top = _world_bounds(grid)
    overlap = bounds[0] <= right and bounds[2] >= left and bounds[1] <= top and bounds[3] >= bottom
    if not overlap or (crs and grid.transform.is_identity):  # degrees can pass for pixel numbers
        raise misplaced(name, bounds, crs, grid)
    log.warning("Only one of %s and the scene has a CRS; their coordinates overlap, so it is taken for both", name)
    return grid.crs


def usable_crs(crs: CRS | None, coordinates: np.ndarray) -> CRS | None:
    """None in place of a CRS that is undefined, or that is in degrees where the (n, 2) coordinates are not.

    GDAL takes any GeoJSON file that names no CRS to be in degrees.
    """
    if not crs or not (crs.is_projected or crs.is_geographic) or '["Undefined' in crs.to_wkt()[:24]:
        return None
    return None if crs.is_geographic and np.median(np.abs(coordinates).max(axis=1)) > 360 else crs


def _beside_scene(longitudes: np.ndarray, owners: np.ndarray, grid: Grid) -> np.ndarray:
    """Each shape's longitudes, moved by whole turns to lie nearest the scene, and unbroken at the antimeridian."""
    starts, (west, _, east, _) = np.flatnonzero(np.diff(owners, prepend=-1)), _world_bounds(grid)
    both = np.array([longitudes, longitudes % 360]).T
    widths, eastward = (np.maximum.reduceat(both, starts) - np.minimum.reduceat(both, starts)).T
    crosses = (widths > 180) & (eastward > 0) & (eastward < 90)
    longitudes = np.where(crosses[owners], longitudes % 360, longitudes)
    middles = (np.maximum.reduceat(longitudes, starts) + np.minimum.reduceat(longitudes, starts)) / 2
    return longitudes - 360 * np.round((middles - (west + east) / 2) / 360)[owners]


def to_pixels(coordinates: np.ndarray, owners: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """(n, 2) x and y as fractional columns and rows; NaN where the scene's CRS has no place for them.

    `owners` numbers each vertex's shape, in ascending order from 0.
    """
    xs, ys = coordinates.T
    if crs != grid.crs and crs and grid.crs:
        from pyproj import Transformer
        from pyproj.exceptions import ProjError

        try:
            xs, ys = Transformer.from_crs(crs.to_wkt(), grid.crs.to_wkt(), always_xy=True).transform(xs, ys)
        except ProjError as error:
            raise HemsegError(f"cannot project the samples to the scene's CRS ({error}); check both") from error
        xs, ys = (np.where(np.isfinite(each), each, np.nan) for each in (xs, ys))
    if grid.crs and grid.crs.is_geographic:
        xs = _beside_scene(xs, owners, grid)
    if grid.gcps:
        with GCPTransformer(list(grid.gcps)) as transformer:
            return np.column_stack(transformer.rowcol(xs, ys, op=np.positive)[::-1])
    return np.column_stack(~grid.transform * (xs, ys))


def window_used(name: str, source: Grid, grid: Grid) -> Window:
    """The part of a raster on `source` that lies over `grid`."""
    if coincide(source, grid):
        return source.whole
    if source.transform.is_identity or grid.transform.is_identity:
        raise HemsegError(
            f"{name} is {source.width} × {source.height} px and the scene {grid.width} × {grid.height}; "
            "unless both have a geotransform, they must be the same size"
        )
    bounds = _world_bounds(source)
    crs_to_assume(name, bounds, source.crs, grid)
    if (used := Resampler(_aligned(source, grid), grid).source_window(grid.whole)) is None:
        raise misplaced(name, bounds, source.crs, grid)
    return used


def place_mask(mask: Mask, grid: Grid) -> Mask:
    """A mask as it lies on `grid`: as it is if it is on that grid, else resampled by nearest neighbour."""
    if coincide(mask.grid, grid):
        return replace(mask, grid=grid)
    log.info("Resampling %s to the scene's grid by nearest neighbour", mask.name)
    source = _aligned(mask.grid, grid)
    read = partial(Resampler(source, grid).nearest, mask.read, blank=mask.blank)
    return Mask(mask.name, grid, read, mask.blank, Resampler(grid, source).source_window(mask.footprint) or grid.whole)


def _aligned(source: Grid, grid: Grid) -> Grid:
    """`source`, moved to the scene's side of the antimeridian if both are in degrees."""
    if not (source.crs and grid.crs and source.crs.is_geographic and grid.crs.is_geographic):
        return source
    middle = np.array([(source.transform * (source.width / 2, source.height / 2))[0]])
    turns = (_beside_scene(middle, np.zeros(1, int), grid) - middle)[0]
    return replace(source, transform=Affine.translation(turns, 0) * source.transform)


def coincide(source: Grid, grid: Grid) -> bool:
    """Whether two grids have the same pixels, as far as their georeferencing can tell."""
    if source.shape != grid.shape:
        return False
    return source.transform.is_identity or grid.transform.is_identity or Resampler(source, grid).shift == (0, 0)


def _world_bounds(grid: Grid) -> Extent:
    if grid.gcps:
        return bounds_of(*np.array([(point.x, point.y) for point in grid.gcps]).T)
    return bounds_of(*np.transpose([grid.transform * corner for corner in product((0, grid.width), (0, grid.height))]))


def _extent(bounds: Extent, crs: CRS | None) -> str:
    label = "no CRS" if not crs else ":".join(crs.to_authority() or ("a custom CRS",))
    left, bottom, right, top = (f"{value:.9g}" for value in bounds)
    return f"x {left} to {right}, y {bottom} to {top} ({label})"
