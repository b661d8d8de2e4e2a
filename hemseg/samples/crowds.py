"""Find the points that crowd one field, so that they can be held out together.

Such points are near copies: testing one on a model that was trained on the others says little about other fields.
They show in the labels themselves, since neighbours then nearly always share their class.
"""

import logging

import numpy as np

from hemseg.samples.runs import RunSamples, components
from hemseg.tiling.grid import Grid

log = logging.getLogger(__name__)

#: A patch this small is a point, also if it was buffered or rasterised.
_POINT_PIXELS = 12
#: Neighbours crowd a field at the distances where they agree with a kappa above this.
_KAPPA = 0.6
#: Their agreement must also exceed chance by this many standard errors.
_SIGNIFICANT = 4
#: Points further apart than both of these lie in different fields, however alike their labels.
_MOST_METRES, _MOST_PIXELS = 300, 10
_METRES_PER_DEGREE = 111_000
#: A crowd that spans this share of the sampled area both ways is a landscape's main cover, and is cut into blocks.
_WIDEST, _BLOCKS_ACROSS = 0.5, 8


def group_crowds(samples: RunSamples) -> None:
    """Make each crowd one region, if the samples are mostly points."""
    classes, sizes, centres = samples.patch_table()
    points = np.flatnonzero(sizes <= _POINT_PIXELS)
    if 2 * sizes[points].sum() <= sizes.sum():
        return
    samples.region_of_patch[points] = points[_find_crowds(centres[points], classes[points], samples.grid)]
    if (regions := len(np.unique(samples.region_of_patch))) < len(sizes):
        samples.unit = "groups of neighbouring points"
        log.info("The %d samples of %s crowd into %d groups, each held out whole", len(sizes), samples.name, regions)


def _find_crowds(places: np.ndarray, classes: np.ndarray, grid: Grid) -> np.ndarray:
    """For points at (n, 2) pixel positions, the index of the first point of each one's crowd."""
    count, chance = len(classes), float(((np.bincount(classes) / len(classes)) ** 2).sum())
    if count < 5 or chance == 1:
        return np.arange(count)
    a, b = _neighbours(places)
    lengths, alike = np.linalg.norm(places[a] - places[b], axis=1), classes[a] == classes[b]
    near = lengths <= _farthest_link(grid)
    linked = alike & (lengths <= _reach(lengths[near], alike[near], chance))
    crowds = components(count, a[linked], b[linked])
    low, high = np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.minimum.at(low, crowds, places)
    np.maximum.at(high, crowds, places)
    extent = np.ptp(places, axis=0)
    sprawling = (high - low > _WIDEST * extent).all(axis=1)[crowds]
    blocks = places // (extent.max() / _BLOCKS_ACROSS) * sprawling[:, None]
    linked &= (blocks[a] == blocks[b]).all(axis=1)
    return components(count, a[linked], b[linked])


def _neighbours(places: np.ndarray) -> np.ndarray:
    """The (2, edge) ends of the Delaunay triangulation's edges, which pass over no other point."""
    from scipy.spatial import Delaunay

    # "QJ" shakes the points a little, so that those along a straight road have triangles too.
    starts, others = Delaunay(places - places.mean(axis=0), qhull_options="QJ").vertex_neighbor_vertices
    edges = np.array([np.repeat(np.arange(len(places)), np.diff(starts)), others])
    return edges[:, edges[0] < edges[1]]


def _reach(lengths: np.ndarray, alike: np.ndarray, chance: float) -> float:
    """The distance up to which neighbours agree nearly always; 0 if there is none."""
    distances, rank = np.unique(lengths, return_inverse=True)
    pairs, agreeing = np.bincount(rank).cumsum(), np.bincount(rank, alike).cumsum()
    gain = agreeing - pairs * (chance + _KAPPA * (1 - chance))
    significant = agreeing - pairs * chance > _SIGNIFICANT * np.sqrt(pairs * chance * (1 - chance))
    usable = significant & (gain > 0)
    return float(distances[usable][gain[usable].argmax()]) if usable.any() else 0


def _farthest_link(grid: Grid) -> float:
    """In pixels. Those of a grid without a CRS are taken for 10 m."""
    side, crs = abs(grid.transform.determinant) ** 0.5, None if grid.transform.is_identity else grid.crs
    if crs and (crs.is_projected or crs.is_geographic):
        metres = side * (crs.linear_units_factor[1] if crs.is_projected else _METRES_PER_DEGREE)
    else:
        metres = 10
    return max(_MOST_PIXELS, _MOST_METRES / metres)
