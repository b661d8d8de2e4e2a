"""Give each parcel a class, from the pixels whose centres it holds."""

from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from hemseg.delivery.patches import AreaTable
from hemseg.delivery.probabilities import Probabilities
from hemseg.io.labels.maps import ClassMap
from hemseg.legend import NO_CLASS, Legend
from hemseg.samples.base import CELL, VectorLayer
from hemseg.samples.placement import to_pixels, usable_crs
from hemseg.samples.runs import Runs, spans, stride
from hemseg.samples.shapes import place_shapes, single_parts
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window


class ParcelClasses(NamedTuple):
    """For each parcel: its class's index, or `NO_CLASS` with no mapped pixel; and that class's share of the votes."""

    classes: np.ndarray
    confidences: np.ndarray
    pixels: np.ndarray
    areas: np.ndarray


def classify_parcels(
    parcels: VectorLayer, classes: ClassMap, legend: Legend, probabilities: Probabilities | None
) -> ParcelClasses:
    """Each pixel has one vote: for its class or, given probabilities, shared among the classes as they say."""
    shapes, owners = single_parts(parcels, np.ones(len(parcels), bool))
    runs = place_shapes(parcels, shapes, classes.grid, "polygons")
    cells = _by_cell(runs._replace(values=owners[runs.values]), classes.grid)
    votes = np.zeros((len(parcels), len(legend)))
    for present, counts in map_threads(partial(_count_votes, classes, legend, probabilities), cells):
        votes[present] += counts
    pixels = np.rint(votes.sum(axis=1))
    with np.errstate(invalid="ignore"):
        confidences = votes.max(axis=1) / votes.sum(axis=1)
    areas = np.bincount(owners, _hectares(parcels, shapes, classes.grid), len(parcels))
    return ParcelClasses(np.where(pixels > 0, votes.argmax(axis=1), NO_CLASS), confidences, pixels.astype(int), areas)


def _by_cell(runs: Runs, grid: Grid) -> list[tuple[Window, Runs]]:
    """The cells that hold runs, each with its own. No run of a shape crosses the edge of a cell."""
    rows, columns = np.divmod(runs.starts, stride(grid))
    cells, windows = rows // CELL * -(-grid.width // CELL) + columns // CELL, grid.tiles(CELL)
    order = cells.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
    return [(windows[cells[group[0]]], runs.select(group)) for group in groups]


def _count_votes(
    classes: ClassMap, legend: Legend, probabilities: Probabilities | None, cell: tuple[Window, Runs]
) -> tuple[np.ndarray, np.ndarray]:
    """The parcels in a cell, and their (parcel, class) votes there."""
    window, runs = cell
    rows, columns = np.divmod(runs.starts, stride(classes.grid))
    starts = (rows - window.top) * window.shape[1] + columns - window.left
    present, owners = np.unique(runs.values, return_inverse=True)
    owners, pixels = owners.repeat(runs.lengths), spans(starts, starts + runs.lengths)[1]
    codes = classes.read(window).take(pixels)
    mapped = codes != classes.nodata
    if not probabilities:
        keys = owners[mapped] * len(legend) + legend.indices(codes[mapped])
        return present, np.bincount(keys, minlength=len(present) * len(legend)).reshape(len(present), -1)
    values = probabilities.read(window)
    mapped &= values[0].take(pixels) >= 0
    owners, pixels = owners[mapped], pixels[mapped]
    return present, np.transpose([np.bincount(owners, band.take(pixels), len(present)) for band in values])


def _hectares(parcels: VectorLayer, shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """Each shape's whole area, measured in the map's pixels."""
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    pixels = to_pixels(coordinates, owners, usable_crs(parcels.crs, coordinates), grid)
    lost = np.bincount(owners, ~np.isfinite(pixels).all(axis=1)) > 0
    shapes = shapely.set_coordinates(shapes.copy(), np.where(lost[owners, None], 0, pixels))
    left, top, right, bottom = shapely.bounds(shapes).T
    sizes = AreaTable.of(grid).at(((top + bottom) // 2).astype(int), ((left + right) // 2).astype(int))
    return np.where(lost, np.nan, shapely.area(shapes) * sizes)
