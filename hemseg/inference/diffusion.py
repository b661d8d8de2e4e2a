"""Spread class probabilities among neighbouring pixels, but not across the scene's edges."""

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, load, spread, store

#: The weight of a pixel's own evidence, beside those of its neighbours. A neighbour that looks the same weighs 1.
_OWN_WEIGHT = 0.1


@kernel
def diffuse(
    marginals: np.ndarray, evidence: np.ndarray, guide: np.ndarray, axes: int, step: float, share: float, sweeps: int
) -> None:
    """Repeat q ← a mean of the 8 neighbours' q and the pixel's own evidence, in place. Arrays are (y, plane, x).

    `guide` holds 1 or 0 for valid or not, and then `axes` planes. A neighbour at squared distance d in these weighs
    1 / (1 + d / `step`), so a road hears the road and not the fields beside it. Neighbours get at most `share`.
    """
    height, classes, width = marginals.shape
    # All sweeps advance together, a row apart, so each needs only three rows, which stay in cache.
    rows = np.zeros((sweeps, 3, classes, width + 2 * LANES), np.float32)
    looks = np.zeros((3, axes + 1, width + 2 * LANES), np.float32)
    weights = np.empty((sweeps, 9, width), np.float32)
    for entering in range(height + sweeps):
        _copy_row(marginals, entering, rows[0, entering % 3])
        _copy_row(guide, entering, looks[entering % 3])
        if 0 < entering <= height:
            _weigh(looks, entering - 1, f32(step), f32(share), weights[(entering - 1) % sweeps])
        for sweep in range(sweeps):
            y = entering - 1 - sweep
            if not 0 <= y < height:
                continue
            if sweep + 1 < sweeps:
                _average(rows[sweep], evidence, y, weights[y % sweeps], rows[sweep + 1, y % 3], LANES)
            else:
                _average(rows[sweep], evidence, y, weights[y % sweeps], marginals[y], 0)


@inlined
def _copy_row(planes: np.ndarray, y: int, row: np.ndarray) -> None:
    """Row `y`, between margins; zeros beyond the last."""
    for plane in range(len(row)):
        for x in range(0, planes.shape[2], LANES):
            store(row, (plane, x + LANES), load(planes, (y, plane, x)) if y < len(planes) else spread(0))


@inlined
def _weigh(looks: np.ndarray, y: int, step: np.float32, share: np.float32, weights: np.ndarray) -> None:
    """The 3 × 3 weights of each pixel of a row. They sum to 1, and the middle one is for its own evidence."""
    for x in range(0, weights.shape[1], LANES):
        total = spread(0)
        for place in range(9):
            if place != 4:
                slot, column, distance = (y + 2 + place // 3) % 3, x + LANES - 1 + place % 3, spread(step)
                for axis in range(1, looks.shape[1]):
                    gap = load(looks, (slot, axis, column)) - load(looks, (y % 3, axis, x + LANES))
                    distance += gap * gap
                weight = step * load(looks, (slot, 0, column)) / distance
                store(weights, (place, x), weight)
                total += weight
        scale = share / (total + _OWN_WEIGHT)
        for place in range(9):
            store(weights, (place, x), 1 - scale * total if place == 4 else scale * load(weights, (place, x)))


@inlined
def _average(
    rows: np.ndarray, evidence: np.ndarray, y: int, weights: np.ndarray, target: np.ndarray, margin: int
) -> None:
    north, own, south = (y + 2) % 3, y % 3, (y + 1) % 3
    for x in range(0, weights.shape[1], LANES):
        at = x + LANES
        a, b, c = load(weights, (0, x)), load(weights, (1, x)), load(weights, (2, x))
        d, e, f = load(weights, (3, x)), load(weights, (4, x)), load(weights, (5, x))
        g, h, i = load(weights, (6, x)), load(weights, (7, x)), load(weights, (8, x))
        for k in range(len(target)):
            above = a * load(rows, (north, k, at - 1)) + b * load(rows, (north, k, at)) + c * load(rows, (north, k, at + 1))
            beside = d * load(rows, (own, k, at - 1)) + e * load(evidence, (y, k, x)) + f * load(rows, (own, k, at + 1))
            below = g * load(rows, (south, k, at - 1)) + h * load(rows, (south, k, at)) + i * load(rows, (south, k, at + 1))
            store(target, (k, x + margin), above + beside + below)
