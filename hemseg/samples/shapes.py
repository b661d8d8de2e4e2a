"""Samples from polygons and points. A polygon labels the pixels whose centres it holds."""

import logging
from dataclasses import replace

import numpy as np
import shapely
from shapely import GeometryType

from hemseg.errors import HemsegError
from hemseg.legend import Legend, listed
from hemseg.samples.base import CELL, UNLABELLED, Kind, Origin, Points, Samples, VectorLayer, drawn_strata
from hemseg.samples.crowds import group_crowds
from hemseg.samples.fields import distinct_values, find_field, read_classes
from hemseg.samples.placement import bounds_of, crs_to_assume, misplaced, to_pixels, usable_crs
from hemseg.samples.runs import Runs, RunSamples, components, numbered_by_first_pixel, spans, stride
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

# Rows are scanned in strips, which bounds the memory that crossings take.
_STRIP = 128


def shape_samples(layer: VectorLayer, grid: Grid, field: str | None, group: str | None) -> Samples:
    """Lay a layer's polygons and points on a grid. `field` holds their classes, and `group` their groups."""
    group = find_field(layer, group, "--group") if group and (group != "none" or group in layer.attributes) else group
    classes = read_classes(layer, field, other_than=group)
    shapes, rows = single_parts(layer, classes.indices != UNLABELLED)
    kind: Kind = "points" if (shapely.get_type_id(shapes) == GeometryType.POINT).all() else "polygons"
    runs = place_shapes(layer, shapes, grid, kind)
    agreed, merged = _resolve_overlaps(runs, classes.indices[rows], layer.name, classes.legend)
    patch_of = numbered_by_first_pixel(merged[agreed.values], len(shapes))[merged]
    by_class = agreed._replace(values=classes.indices[rows][agreed.values])
    samples = RunSamples(layer.name, kind, grid, classes.legend, by_class, patch_of[agreed.values])
    placed = patch_of < len(samples.region_of_patch)
    located = replace(layer, crs=usable_crs(layer.crs, shapely.get_coordinates(shapes)) or grid.crs)
    samples.coded, samples.unit = classes.coded, kind
    samples.origin = Origin(located, rows[placed], patch_of[placed], classes.has_codes)
    if kind == "points":
        owners = rows[runs.values]
        attributes = {name: values[owners] for name, values in layer.attributes.items() if name != classes.field}
        samples.points = Points(*np.divmod(runs.starts, stride(grid)), classes.indices[owners], attributes)
    if group and group in layer.attributes:
        _group_by_field(samples, samples.origin, group)
    elif group is None and drawn_strata(layer.attributes) is None:  # points drawn at random are independent
        group_crowds(samples)
    return samples


def _group_by_field(samples: RunSamples, origin: Origin, field: str) -> None:
    """A row whose field is empty stays alone."""
    values, count = distinct_values(origin.layer.attributes[field])[origin.rows], len(samples.region_of_patch)
    given = values != UNLABELLED
    groups = components(count + values.max() + 1, origin.patches[given], count + values[given])[:count]
    samples.region_of_patch = groups * len(samples.legend) + samples.patch_table()[0]
    samples.grouped, samples.unit = True, f"groups by {field!r}"


def place_shapes(layer: VectorLayer, shapes: np.ndarray, grid: Grid, kind: Kind) -> Runs:
    """The pixels of `shapes`, as runs whose values index them."""
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    bounds, declared = bounds_of(*coordinates.T), usable_crs(layer.crs, coordinates)
    pixels = to_pixels(coordinates, owners, crs_to_assume(layer.name, bounds, declared, grid), grid)
    lost = np.bincount(owners, ~np.isfinite(pixels).all(axis=1)) > 0
    shapes = shapes.copy()
    shapes[lost] = None
    runs = _rasterise(shapely.set_coordinates(shapes, pixels[~lost[owners]]), grid)
    if not len(runs.starts):
        raise misplaced(layer.name, bounds, declared, grid)
    if outside := len(shapes) - np.count_nonzero(np.bincount(runs.values)):
        log.info("%s of the %s %s in %s lie outside the scene", f"{outside:,}", f"{len(shapes):,}", kind, layer.name)
    return runs


def single_parts(layer: VectorLayer, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polygons and points within the wanted rows, and the row that each belongs to."""
    rows = np.flatnonzero(wanted)
    shapes = layer.geometries[rows]
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, parents = shapely.get_parts(shapes, return_index=True)
        rows = rows[parents]
    if np.isin(shapely.get_type_id(shapes), (GeometryType.LINESTRING, GeometryType.LINEARRING)).any():
        raise HemsegError(f"{layer.name} holds lines, but samples must be polygons or points; buffer the lines")
    present = np.isfinite(shapely.bounds(shapes)).all(axis=1)
    if not present.any():
        raise HemsegError(f"no labelled feature of {layer.name} has a location; samples are polygons or points")
    if len(missing := np.setdiff1d(np.flatnonzero(wanted), rows[present])):
        which = f"{layer.id_name} {listed(layer.ids[missing].astype(str).tolist())}"
        log.warning(
            "Skipped %d features of %s that have no location, or a broken one: %s", len(missing), layer.name, which
        )
    return shapes[present], rows[present]


def _rasterise(shapes: np.ndarray, grid: Grid) -> Runs:
    """The pixels of shapes given in pixel coordinates, as runs whose values index `shapes`."""
    left, top, right, bottom = shapely.bounds(shapes).T
    near = (right >= 0) & (left < grid.width) & (bottom >= 0) & (top < grid.height)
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


def _resolve_overlaps(runs: Runs, classes: np.ndarray, name: str, legend: Legend) -> tuple[Runs, np.ndarray]:
    """The runs in order, less the pixels that classes dispute, and a patch number for each shape.

    Shapes of one class that share a pixel are one patch, since neither could test the other.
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
    return pieces.select(leading & ~disputed), groups


def _cut_at_overlaps(runs: Runs) -> Runs:
    """Cut sorted runs so that any two are apart or cover the same pixels. They stay sorted."""
    overlaps = runs.starts[1:] < np.maximum.accumulate(runs.stops)[:-1]
    involved = np.append(overlaps, False) | np.append(False, overlaps)
    overlapping = runs.select(involved)
    ends = np.union1d(overlapping.starts, overlapping.stops)
    cut, stretches = spans(ends.searchsorted(overlapping.starts), ends.searchsorted(overlapping.stops))
    pieces = Runs(ends[stretches], np.diff(ends).astype(np.int16)[stretches], overlapping.values[cut])
    runs = Runs.joined([runs.select(~involved), pieces])
    return runs.select(runs.starts.argsort(kind="stable"))
