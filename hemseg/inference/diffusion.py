"""Spread class probabilities among neighbouring pixels, but not across the scene's edges."""

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, load, spread, store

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
    looks = np.zeros((2, axes + 1, width + 2 * LANES), np.float32)
    links = np.zeros((sweeps + 1, 4, width + 2 * LANES), np.float32)
    for entering in range(height + sweeps):
        _copy_row(marginals, entering, rows[0, entering % 3])
        _copy_row(guide, entering, looks[entering % 2])
        if 0 < entering <= height:
            _link(looks[(entering - 1) % 2], looks[entering % 2], f32(step), links[(entering - 1) % len(links)])
        for sweep in range(sweeps):
            y = entering - 1 - sweep
            if not 0 <= y < height:
                continue
            above, own = links[(y + sweeps) % len(links)], links[y % len(links)]
            if sweep + 1 < sweeps:
                _average(rows[sweep], evidence, y, above, own, f32(share), rows[sweep + 1, y % 3], LANES)
            else:
                _average(rows[sweep], evidence, y, above, own, f32(share), marginals[y], 0)


@inlined
def _copy_row(planes: np.ndarray, y: int, row: np.ndarray) -> None:
    """Row `y`, between margins; zeros beyond the last."""
    for plane in range(len(row)):
        for x in range(0, planes.shape[2], LANES):
            store(row, (plane, x + LANES), load(planes, (y, plane, x)) if y < len(planes) else spread(0))


@inlined
def _link(own: np.ndarray, below: np.ndarray, step: np.float32, links: np.ndarray) -> None:
    """The weights between a row's pixels and their neighbours to the east, south-west, south and south-east."""
    for x in range(LANES, links.shape[1] - LANES, LANES):
        east = west = south = south_east = spread(step)
        for axis in range(1, len(own)):
            here = load(own, (axis, x))
            east += _squared(load(own, (axis, x + 1)) - here)
            west += _squared(load(below, (axis, x - 1)) - here)
            south += _squared(load(below, (axis, x)) - here)
            south_east += _squared(load(below, (axis, x + 1)) - here)
        scale = step * load(own, (0, x))
        store(links, (0, x), scale * load(own, (0, x + 1)) / east)
        store(links, (1, x), scale * load(below, (0, x - 1)) / west)
        store(links, (2, x), scale * load(below, (0, x)) / south)
        store(links, (3, x), scale * load(below, (0, x + 1)) / south_east)


@inlined
def _squared(value: Lanes) -> Lanes:
    return value * value


@inlined
def _average(
    rows: np.ndarray,
    evidence: np.ndarray,
    y: int,
    above: np.ndarray,
    links: np.ndarray,
    share: np.float32,
    target: np.ndarray,
    margin: int,
) -> None:
    """One sweep of row `y`, given its `links` and those of the row `above`. Weights are named by compass point."""
    north, own, south = rows[(y + 2) % 3], rows[y % 3], rows[(y + 1) % 3]
    for x in range(LANES, links.shape[1] - LANES, LANES):
        nw, n, ne = load(above, (3, x - 1)), load(above, (2, x)), load(above, (1, x + 1))
        w, e = load(links, (0, x - 1)), load(links, (0, x))
        sw, s, se = load(links, (1, x)), load(links, (2, x)), load(links, (3, x))
        total = (nw + n + ne + w) + (e + sw + s + se)
        scale = share / (total + _OWN_WEIGHT)
        rest = 1 - scale * total
        for k in range(len(target)):
            upper = nw * load(north, (k, x - 1)) + n * load(north, (k, x)) + ne * load(north, (k, x + 1))
            lower = sw * load(south, (k, x - 1)) + s * load(south, (k, x)) + se * load(south, (k, x + 1))
            heard = (upper + w * load(own, (k, x - 1))) + (lower + e * load(own, (k, x + 1)))
            store(target, (k, x - LANES + margin), scale * heard + rest * load(evidence, (y, k, x - LANES)))
