"""Samples drawn in pixel coordinates, on the tests' UTM grid."""

import numpy as np
import pyogrio
import shapely
from pyproj import Transformer
from rasterio.crs import CRS

from hemseg.samples.base import CELL
from hemseg.tiling.grid import Grid
from tests.helpers import UTM


def utm_grid(height=60, width=80):
    return Grid(height, width, UTM["transform"], CRS.from_user_input(UTM["crs"]))


def in_world(shapes, crs=UTM["crs"]):
    """Shapes given by column and row, in the coordinates of `crs`."""
    project = Transformer.from_crs(UTM["crs"], crs, always_xy=True).transform
    return shapely.transform(shapes, lambda xy: np.column_stack(project(*UTM["transform"] * tuple(xy.T))))


def write_vectors(path, shapes, crs=UTM["crs"], layer=None, **fields):
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    geometries = shapely.to_wkb(in_world(shapes, crs))
    kind = shapes[0].geom_type if path.suffix == ".shp" else "Unknown"
    pyogrio.raw.write(path, geometries, columns, list(fields), layer=layer, crs=crs, geometry_type=kind)
    return path


def boxes(count):
    """Squares of 4 × 4 px in a row, 2 px apart."""
    return [shapely.box(6 * index, 2, 6 * index + 4, 6) for index in range(count)]


def codes_of(samples, blank=0):
    return np.array([*samples.legend.codes, blank])[samples.read(samples.grid.whole)]


def same_partition(a, b):
    return len(np.unique(a)) == len(np.unique(b)) == np.unique([a, b], axis=1).shape[1]


def check_contract(samples):
    """Counts and any window agree with the whole grid, and a region holds one class."""
    grid, rng = samples.grid, np.random.default_rng(0)
    labels, regions = samples.read(grid.whole), samples.regions(grid.whole)
    assert (labels.dtype, regions.dtype) == (np.int16, np.int64)
    cells = {cell: labels[cell.slices] for cell in grid.tiles(CELL)}
    counts = {cell: np.bincount(part[part >= 0], minlength=len(samples.legend)) for cell, part in cells.items()}
    expected = [(cell, count.tolist()) for cell, count in counts.items() if count.any()]
    assert [(cell, count.tolist()) for cell, count in samples.counts.items()] == expected
    assert same_partition(regions[labels >= 0], (256 * regions + labels)[labels >= 0])
    for _ in range(10):
        (top, bottom), (left, right) = (np.sort(rng.choice(side + 1, 2, replace=False)).tolist() for side in grid.shape)
        window = type(grid.whole)(top, left, bottom, right)
        part = labels[window.slices]
        assert np.array_equal(samples.read(window), part)
        assert np.array_equal(samples.regions(window)[part >= 0], regions[window.slices][part >= 0])
