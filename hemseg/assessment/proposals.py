"""Where one more label would help a map most."""

from functools import partial

import numpy as np

from hemseg.assessment.estimators.calibration import normalised
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import tile_size
from hemseg.tiling.scene import Scene

MAX_PROPOSALS = 2000
#: About this many pixels, spread over the map, are considered.
_CANDIDATES = 30_000
#: For each point wanted, this many candidates are drawn by their doubt, and then clustered.
_DRAWN_EACH, _MOST_DRAWN = 80, 20_000
#: Points keep this share of the distance that a regular grid of them would.
_SPACING = 0.3
_NEIGHBOURS = np.indices((3, 3)).reshape(2, -1, 1) - 1


def propose_points(classes: ClassMap, probabilities: Scene, count: int, seed: int) -> tuple[np.ndarray, ...]:
    """The (point, 2) rows and columns of pixels to label, with their codes and doubt; the most doubtful first.

    Candidates lie inside patches of the map, where a label is unambiguous. Their doubt is 1 minus the lead of the
    likeliest class over the next. Those drawn in proportion to it are clustered by probabilities and by place, and
    each cluster gives its most typical member, so that no two points ask the same question.
    """
    from sklearn.cluster import KMeans

    places, codes, means = _candidates(classes, probabilities, seed)
    if len(places) < count:
        raise HemsegError(f"only {len(places)} pixels of {classes.name} lie inside its patches; ask for fewer points")
    second, first = np.partition(means, -2, axis=1)[:, -2:].T
    doubt, random = (1 - first + second).clip(1e-4, 1), np.random.default_rng(seed)
    _, of_class, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    weights = doubt / sizes[of_class]  # a rare class matters as much as a common one
    drawn = np.argsort(random.exponential(size=len(doubt)) / weights)[: min(_DRAWN_EACH * count, _MOST_DRAWN)]
    features = np.hstack([np.sqrt(means[drawn]), places[drawn] / np.ptp(places, axis=0).max(initial=1)])
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=seed % 2**32).fit(
        features, sample_weight=weights[drawn]
    )
    by_typicality = np.argsort(np.linalg.norm(features - clusters.cluster_centers_[clusters.labels_], axis=1))
    members = [drawn[by_typicality[clusters.labels_[by_typicality] == label]] for label in np.unique(clusters.labels_)]
    chosen = _one_of_each(members, places, _SPACING * np.sqrt(np.ptp(places[drawn], axis=0).prod() / count))
    chosen = chosen[np.argsort(-doubt[chosen], kind="stable")]
    return places[chosen], codes[chosen], doubt[chosen]


def _one_of_each(members: list[np.ndarray], places: np.ndarray, spacing: float) -> np.ndarray:
    """From each list, the first that lies `spacing` from those already chosen, or else the farthest."""
    chosen: list[int] = []
    for some in members:
        apart = np.linalg.norm(places[some, None] - places[chosen], axis=2).min(axis=1, initial=spacing)
        chosen.append(some[apart.argmax()])
    return np.array(chosen)


def _candidates(classes: ClassMap, probabilities: Scene, seed: int) -> tuple[np.ndarray, ...]:
    """Places, their codes, and the (place, class) mean probabilities of the 3 × 3 pixels around each."""
    tiles = classes.grid.tiles(tile_size(2 * len(probabilities.bands)))
    share = _CANDIDATES / np.prod(classes.grid.shape)
    found = list(map_tiles(partial(_tile_candidates, classes, probabilities, share, seed), tiles, "Searching"))
    places, codes, means = map(np.concatenate, zip(*found, strict=True))
    means, known = normalised(means.T)
    return places[known], codes[known], means.T


def _tile_candidates(
    classes: ClassMap, probabilities: Scene, share: float, seed: int, tile: Window
) -> tuple[np.ndarray, ...]:
    padded = classes.grid.padded(tile, 1)
    codes = classes.read(padded)
    (height, width), middle = codes.shape, codes[1:-1, 1:-1]
    inside = middle != classes.nodata
    for down, across in np.ndindex(3, 3):
        inside &= codes[down : height - 2 + down, across : width - 2 + across] == middle
    places = np.argwhere(inside) + 1
    if not len(places):
        return places, np.zeros(0, codes.dtype), np.zeros((0, len(probabilities.bands)), np.float32)
    wanted = int(np.ceil(share * np.prod(tile.shape)))
    places = places[np.random.default_rng([seed, *tile[:2]]).choice(len(places), min(wanted, len(places)), False)]
    means = probabilities.read(padded)[:, *(places.T[:, None] + _NEIGHBOURS)].mean(axis=1).T
    return places + padded[:2], codes[*places.T], means
