"""Polygons as masks: an area of interest, or the outlines of clouds."""

from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import geometry_mask

from hemseg.errors import HemsegError
from hemseg.io.read.blocks import Block, Invalid, Source
from hemseg.io.read.fill.search import Fill
from hemseg.io.read.stack import Band
from hemseg.tiling.grid import Grid, Window


class _Outline(Source):
    """1 at the pixels whose centres lie in a shape, which is given in the grid's columns and rows."""

    dtype, block_shape = np.dtype("uint8"), (512, 512)

    def __init__(self, name: str, shape: Any, grid: Grid, files: tuple[Path, ...]) -> None:
        self.name, self.shape, self.grid, self.files = name, shape, grid, files

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        import shapely

        near = shapely.clip_by_rect(self.shape, window.left - 1, window.top - 1, window.right + 1, window.bottom + 1)
        place = Affine.translation(window.left, window.top)
        inside = (
            np.zeros(window.shape, bool) if near.is_empty else geometry_mask([near], window.shape, place, invert=True)
        )
        return Block(inside.astype(self.dtype)[None])

    def fingerprint(self) -> str:
        return sha256(self.shape.wkb).hexdigest()


def cloud_mask(polygons: Any, crs: Any, grid: Grid) -> Band:
    """The mask that hides these polygons, each a sequence of rings."""
    import shapely

    shape = _in_pixels([shapely.Polygon(rings[0], rings[1:]) for rings in polygons], CRS.from_user_input(crs), grid)
    source = _Outline("cloud outlines", shape, grid, ())
    return Band(source, 0, source.name, flags=Invalid((1,)), fill=Fill())


def clip(grid: Grid, area: Any, scene: str) -> tuple[Grid, Band]:
    """The part of `grid` around an area of interest, and the mask that hides what lies outside the area."""
    import shapely

    name, shapes, crs, files = _read_area(area)
    if grid.gcps or (crs and (grid.transform.is_identity or not grid.crs)):
        raise HemsegError(f"--aoi needs a scene with a CRS and a geotransform, which {scene} lacks; warp it first")
    whole = _in_pixels(shapes, crs, grid)
    shape = shapely.intersection(whole, shapely.box(0, 0, grid.width, grid.height))
    if not shape.area:
        extents = shapely.total_bounds(shapes), (*grid.transform * (0, grid.height), *grid.transform * (grid.width, 0))
        own, its = (", ".join(f"{edge:.9g}" for edge in extent) for extent in extents)
        raise HemsegError(
            f"{name} lies wholly outside {scene}; check that they belong together, and each one's CRS\n"
            f"  area:  {own} ({crs or 'no CRS'})\n  scene: {its} ({grid.crs or 'no CRS'})"
        )
    left, top = (int(np.floor(edge + 0.01)) for edge in shape.bounds[:2])
    right, bottom = (int(np.ceil(edge - 0.01)) for edge in shape.bounds[2:])
    part = grid.part(Window(top, left, max(bottom, top + 1), max(right, left + 1)))
    source = _Outline(name, shapely.transform(whole, lambda points: points - (left, top)), part, files)
    return part, Band(source, 0, "--aoi", flags=Invalid((0,)), fill=Fill())


def _read_area(area: Any) -> tuple[str, np.ndarray, CRS | None, tuple[Path, ...]]:
    """The name, polygons, CRS and file of a vector file, a GeoDataFrame, a GeoSeries or a shapely geometry."""
    import shapely

    name, files = "the area of interest", ()
    if isinstance(area, str | PathLike):
        shapes, crs, path = _read_file(str(area))
        name, files = path.name, (path.resolve(),) * path.exists()  # type: ignore[assignment]
    elif isinstance(area, shapely.Geometry):
        shapes, crs = np.array([area]), None
    elif hasattr(area, "geometry") and hasattr(area, "crs"):
        shapes, crs = np.asarray(area.geometry), area.crs
    else:
        raise HemsegError(f"aoi is a {type(area).__name__}; give a vector file, a GeoDataFrame or a shapely polygon")
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapes)))
    if not (polygons := parts[shapely.area(parts) > 0]).size:
        raise HemsegError(f"{name} holds no polygon; --aoi needs the outline of an area")
    return name, polygons, CRS.from_user_input(crs) if crs else None, files


def _read_file(address: str) -> tuple[np.ndarray, str | None, Path]:
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    path, _, layer = address.rpartition(":")
    if not (path and Path(path).is_file()):
        path, layer = address, ""
    try:
        layers = [
            name for name, kind in pyogrio.list_layers(path) if kind and not kind.count("Point") + kind.count("Line")
        ]
        if not layer and len(layers) > 1:
            raise HemsegError(f"{path} has the layers {', '.join(layers)}; name one, as in --aoi {path}:{layers[0]}")
        about, _, shapes, _ = pyogrio.raw.read(path, layer=layer or (*layers, 0)[0], columns=[], force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        cause = str(error).partition("; It might help")[0].rstrip(".")
        raise HemsegError(f"cannot read the area of interest ({cause}); give a vector file of polygons") from error
    return shapely.from_wkb([] if shapes is None else shapes, on_invalid="ignore"), about["crs"], Path(path)


def _in_pixels(polygons: Any, crs: CRS | None, grid: Grid) -> Any:
    """The union of polygons, in the columns and rows of `grid`. Those that its CRS has no place for are left out."""
    import shapely
    from pyproj import Transformer

    polygons = np.asarray(polygons)
    if crs and grid.crs and crs != grid.crs:
        transformer = Transformer.from_crs(crs.to_wkt(), grid.crs.to_wkt(), always_xy=True)
        polygons = shapely.segmentize(polygons, shapely.length(polygons) / 256)  # straight edges bend
        polygons = shapely.transform(polygons, lambda points: np.column_stack(transformer.transform(*points.T)))
        polygons = polygons[np.isfinite(shapely.bounds(polygons)).all(1)]
    placed = shapely.transform(polygons, lambda points: np.column_stack(~grid.transform * tuple(points.T)))
    return shapely.union_all(shapely.make_valid(placed))
