"""Samples from polygons and points. A polygon labels the pixels whose centres it holds."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from rasterio.crs import CRS
from shapely import GeometryType

from hemseg.errors import HemsegError
from hemseg.legend import Legend
from hemseg.samples.base import CELL, Points, Samples
from hemseg.samples.placement import crs_to_assume, misplaced, to_pixels
from hemseg.samples.runs import Runs, RunSamples, components, spans, stride
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

# Rows are scanned in strips, which bounds the memory that crossings take.
_STRIP = 128


@dataclass(frozen=True)
class Features:
    """A vector file's rows: shapely geometries (None where missing), and attribute columns by name."""

    name: str
    geometries: np.ndarray
    crs: CRS | None
    attributes: dict[str, np.ndarray]


def shape_samples(features: Features, legend: Legend, classes: np.ndarray, grid: Grid) -> Samples:
    """Lay features on a grid. `classes` holds each one's class index, or a negative number to skip it."""
    name = features.name
    shapes, owners = _single_parts(features, classes >= 0)
    bounds = tuple(shapely.total_bounds(shapes))
    crs = crs_to_assume(name, bounds, features.crs, grid)
    shapes = shapely.transform(shapes, partial(to_pixels, crs=crs, grid=grid))
    runs = _cover(shapes, grid)
    if not len(runs.starts):
        raise misplaced(name, bounds, features.crs, grid)
    only_points = (shapely.get_type_id(shapes) == GeometryType.POINT).all()
    kind = "points" if only_points else "polygons"
    if outside := len(shapes) - np.count_nonzero(np.bincount(runs.values)):
        log.info("%s of the %s %s in %s lie outside the scene", f"{outside:,}", f"{len(shapes):,}", kind, name)
    agreed, groups = _settle(runs, classes[owners], name, legend)
    samples = RunSamples(name, "points" if only_points else "polygons", grid, legend, agreed, groups)
    if only_points:
        rows, columns = np.divmod(runs.starts, stride(grid))
        attributes = {field: values[owners[runs.values]] for field, values in features.attributes.items()}
        samples.points = Points(rows, columns, classes[owners[runs.values]], attributes)
    return samples


def _single_parts(features: Features, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polygons and points within the wanted features, and the feature that each belongs to."""
    owners = np.flatnonzero(wanted)
    shapes = features.geometries[owners]
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, parents = shapely.get_parts(shapes, return_index=True)
        owners = owners[parents]
    if (shapely.get_type_id(shapes) == GeometryType.LINESTRING).any():
        raise HemsegError(f"{features.name} holds lines, but samples must be polygons or points; buffer the lines")
    present = np.isfinite(shapely.bounds(shapes)).all(axis=1)
    if not present.any():
        raise HemsegError(f"no labelled feature of {features.name} has a location; samples are polygons or points")
    if missing := wanted.sum() - len(np.unique(owners[present])):
        log.warning("Skipped %d features of %s that have no location", missing, features.name)
    return shapes[present], owners[present]


def _cover(shapes: np.ndarray, grid: Grid) -> Runs:
    """The pixels of shapes given in pixel coordinates, as runs whose values index `shapes`."""
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    placed = np.bincount(owners, ~np.isfinite(coordinates).all(axis=1), len(shapes)) == 0
    left, top, right, bottom = shapely.bounds(shapes).T
    near = placed & (right >= 0) & (left < grid.width) & (bottom >= 0) & (top < grid.height)
    areas = near & (shapely.get_type_id(shapes) == GeometryType.POLYGON)

    def scan(strip: Window) -> Runs:
        chosen = np.flatnonzero(areas & (bottom >= strip.top) & (top < strip.bottom))
        runs = _scan_lines(shapes[chosen], strip, grid)
        return runs._replace(values=chosen[runs.values].astype(np.int32))

    runs = Runs.joined(list(map_threads(scan, grid.tiles(_STRIP, grid.width))))
    small = np.flatnonzero(near & (np.bincount(runs.values, minlength=len(shapes)) == 0))
    inner, found = shapely.get_coordinates(shapely.point_on_surface(shapes[small]), return_index=True)
    columns, rows = np.floor(inner).astype(np.int64).T
    singles = Runs(rows * stride(grid) + columns, np.ones(len(rows), np.int16), small[found].astype(np.int32))
    on_grid = (rows >= 0) & (rows < grid.height) & (columns >= 0) & (columns < grid.width)
    return Runs.joined([runs, singles.select(on_grid)])


def _scan_lines(polygons: np.ndarray, strip: Window, grid: Grid) -> Runs:
    """Cross every row's centre line with every edge at once; a polygon's crossings pair up into runs."""
    rings, polygon_of = shapely.get_rings(polygons, return_index=True)
    vertices, ring_of = shapely.get_coordinates(rings, return_index=True)
    firsts = np.flatnonzero(ring_of[:-1] == ring_of[1:])
    # Every edge points down, so that neighbours who share one find exactly the same crossings.
    rising = vertices[firsts, 1] > vertices[firsts + 1, 1]
    (x0, y0), (x1, y1) = vertices[firsts + rising].T, vertices[firsts + ~rising].T
    edges, rows = spans(*(_next_centre(y, strip.top, strip.bottom) for y in (y0, y1)))
    xs = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    size = stride(grid) * grid.height
    crossings = polygon_of[ring_of[firsts]][edges] * size + rows * stride(grid) + _next_centre(xs, 0, grid.width)
    owners, positions = np.divmod(np.sort(crossings), size)
    runs = Runs(positions[::2], positions[1::2] - positions[::2], owners[::2])
    return _cut_at_cells(runs.select(runs.lengths > 0), grid)


def _next_centre(coordinates: np.ndarray, low: int, high: int) -> np.ndarray:
    """The first row or column whose centre lies beyond each coordinate."""
    return np.floor(coordinates + 0.5).clip(low, high).astype(np.int64)


def _cut_at_cells(runs: Runs, grid: Grid) -> Runs:
    left = runs.starts % stride(grid)
    right = left + runs.lengths
    cut, cells = spans(left // CELL, (right - 1) // CELL + 1)
    first, end = np.maximum(left[cut], cells * CELL), np.minimum(right[cut], (cells + 1) * CELL)
    return Runs(runs.starts[cut] + first - left[cut], (end - first).astype(np.int16), runs.values[cut])


def _settle(runs: Runs, classes: np.ndarray, name: str, legend: Legend) -> tuple[Runs, np.ndarray]:
    """Sorted runs of class indices, less the pixels that classes dispute, and a region number for each.

    Shapes of one class that share a pixel are one region, since neither could test the other.
    """
    pieces = _cut_at_overlaps(runs.select(runs.starts.argsort()))
    a, b = pieces.values[:-1], pieces.values[1:]
    shared = pieces.starts[:-1] == pieces.starts[1:]
    clash = shared & (classes[a] != classes[b])
    groups = components(len(classes), a[shared & ~clash], b[shared & ~clash])
    leading = np.append(True, ~shared)
    disputed = np.isin(pieces.starts, pieces.starts[1:][clash], kind="sort") if clash.any() else np.zeros_like(leading)
    if disputed.all():
        raise HemsegError(f"every sample pixel of {name} is claimed by two classes; remove the duplicate features")
    if disputed.any():
        log.warning(
            "Left out %s pixels of %s where samples of different classes overlap (%s)",
            f"{pieces.lengths[disputed & leading].sum():,}",
            name,
            ", ".join(legend.names[index] for index in np.unique(classes[pieces.values[disputed]])),
        )
    agreed = pieces.select(leading & ~disputed)
    return agreed._replace(values=classes.astype(np.int16)[agreed.values]), groups[agreed.values]


def _cut_at_overlaps(runs: Runs) -> Runs:
    """Cut sorted runs so that any two are apart or cover the same pixels. They stay sorted."""
    overlaps = runs.starts[1:] < np.maximum.accumulate(runs.stops)[:-1]
    involved = np.append(overlaps, False) | np.append(False, overlaps)
    tangled = runs.select(involved)
    ends = np.union1d(tangled.starts, tangled.stops)
    cut, stretches = spans(ends.searchsorted(tangled.starts), ends.searchsorted(tangled.stops))
    pieces = Runs(ends[stretches], np.diff(ends).astype(np.int16)[stretches], tangled.values[cut])
    runs = Runs.joined([runs.select(~involved), pieces])
    return runs.select(runs.starts.argsort(kind="stable"))
