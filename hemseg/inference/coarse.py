"""Marginals of the 4-neighbour Potts field on the coarse grid, whose sites carry their subtrees' beliefs.

Arrays are (y, class, x) float32 with padded rows. `coupling` is the paper's 2^N·α, the cost of unlike neighbours.
"""

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel, uniform
from hemseg.kernels.lanes import LANES, Lanes, load, normalise, spread, store

# Beyond this, a product of four links leaves float32's range; such neighbours never differ anyway.
MAX_COUPLING = 18.0

#: Where the row above, the row itself and the row below keep their messages.
Slots = tuple[int, int, int]


@kernel
def gibbs(
    beliefs: np.ndarray, width: int, coupling: float, burn_in: int, kept: int, seed: int, top: int, left: int
) -> tuple[np.ndarray, np.ndarray]:
    """Marginals by checkerboard Gibbs sampling, and the last sample, ringed by the label `classes`.

    A row has `width` sites before its padding, and (`top`, `left`) is the first site's place on the whole scene's
    coarse grid. The estimate averages each site's conditional distribution, which has the same mean as counting
    samples, less noise, and no false zeros.
    """
    height, classes, _ = beliefs.shape
    state = np.full((height + 2, width + 2), classes, np.uint8)
    marginals = np.zeros_like(beliefs)
    weights = np.empty(classes + 1, np.float32)
    bonus = f32(np.exp(coupling))
    for sweep in range(1 + burn_in + kept):
        pull = bonus if sweep else f32(1)  # the first sweep draws a start from the beliefs alone
        for colour in range(2):
            for y in range(height):
                for x in range((colour + y + top + left) % 2, width, 2):
                    for k in range(classes):
                        weights[k] = beliefs[y, k, x]
                    weights[classes] = 0
                    weights[state[y, x + 1]] *= pull
                    weights[state[y + 2, x + 1]] *= pull
                    weights[state[y + 1, x]] *= pull
                    weights[state[y + 1, x + 2]] *= pull
                    total = f32(0)
                    for k in range(classes):
                        total += weights[k]
                    remaining = total * uniform(seed, sweep, top + y, left + x)
                    drawn = 0
                    for k in range(classes - 1):
                        remaining -= weights[k]
                        drawn += remaining > 0
                    state[y + 1, x + 1] = drawn
                    if sweep > burn_in:
                        share = f32(1) / (total * f32(kept))
                        for k in range(classes):
                            marginals[y, k, x] += weights[k] * share
    return marginals, state


@kernel
def propagate(beliefs: np.ndarray, sites: int, coupling: float, sweeps: int) -> np.ndarray:
    """Marginals by loopy belief propagation, on rows of `sites`. A sweep updates the even rows, then the odd ones.

    All sweeps advance together, a row apart, so only a few rows of messages exist at a time, and they stay in cache.
    """
    height, classes, width = beliefs.shape
    leak, depth = f32(np.exp(-coupling)), 2 * sweeps + 5
    # What each site last sent south, north, east and west, between margins. A message of ones says nothing.
    sent = np.ones((depth, 4, classes, width + 2 * LANES), np.float32)
    work = np.empty((2, classes + 1, width), np.float32)
    marginals = np.empty_like(beliefs)
    for step in range(0, height + 2 * sweeps + 2, 2):
        for entering in (step, step + 1):
            sent[entering % depth].reshape(-1)[:] = 1
        for lag in range(2 * sweeps + 2):
            y = step - lag
            if 0 <= y < height:
                slots = (y - 1) % depth, y % depth, (y + 1) % depth
                if lag < 2 * sweeps:
                    _send_along(beliefs, sent, y, slots, sites, leak, work)
                    _send_across(beliefs, sent, y, slots, leak, work)
                else:
                    _conclude(beliefs, sent, y, slots, marginals)
    return marginals


@inlined
def _send_along(
    beliefs: np.ndarray, sent: np.ndarray, y: int, slots: Slots, sites: int, leak: np.float32, work: np.ndarray
) -> None:
    """Update a row's messages east and west, all at once, so that none depends on where its lanes start."""
    _, classes, width = beliefs.shape
    for x in range(0, width, LANES):
        to_east = to_west = spread(0)
        for k in range(classes):
            north, south, west, east = _heard(sent, slots, k, x)
            shared = load(beliefs, (y, k, x)) * north * south
            store(work, (0, k, x), shared * west)
            store(work, (1, k, x), shared * east)
            to_east, to_west = to_east + shared * west, to_west + shared * east
        store(work, (0, classes, x), (1 - leak) / to_east)
        store(work, (1, classes, x), (1 - leak) / to_west)
    for side in range(2):
        for k in range(classes):
            for x in range(0, width, LANES):
                message = leak + load(work, (side, classes, x)) * load(work, (side, k, x))
                store(sent, (slots[1], 2 + side, k, x + LANES), message)
    for k in range(classes):
        sent[slots[1], 3, k, sites + LANES] = 1  # padding is no neighbour


@inlined
def _send_across(
    beliefs: np.ndarray, sent: np.ndarray, y: int, slots: Slots, leak: np.float32, work: np.ndarray
) -> None:
    """Update a row's messages south and north."""
    _, classes, width = beliefs.shape
    for x in range(0, width, LANES):
        to_south = to_north = spread(0)
        for k in range(classes):
            north, south, west, east = _heard(sent, slots, k, x)
            shared = load(beliefs, (y, k, x)) * west * east
            store(work, (0, k, 0), shared * north)
            store(work, (1, k, 0), shared * south)
            to_south, to_north = to_south + shared * north, to_north + shared * south
        to_south, to_north = (1 - leak) / to_south, (1 - leak) / to_north
        for k in range(classes):
            store(sent, (slots[1], 0, k, x + LANES), leak + to_south * load(work, (0, k, 0)))
            store(sent, (slots[1], 1, k, x + LANES), leak + to_north * load(work, (1, k, 0)))


@inlined
def _conclude(beliefs: np.ndarray, sent: np.ndarray, y: int, slots: Slots, marginals: np.ndarray) -> None:
    _, classes, width = beliefs.shape
    for x in range(0, width, LANES):
        total = spread(0)
        for k in range(classes):
            north, south, west, east = _heard(sent, slots, k, x)
            product = load(beliefs, (y, k, x)) * north * south * west * east
            store(marginals, (y, k, x), product)
            total += product
        normalise(marginals, y, x, 1 / total)


@inlined
def _heard(sent: np.ndarray, slots: Slots, k: int, x: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The messages from the north, south, west and east."""
    above, own, below = slots
    return (
        load(sent, (above, 0, k, x + LANES)),
        load(sent, (below, 1, k, x + LANES)),
        load(sent, (own, 2, k, x + LANES - 1)),
        load(sent, (own, 3, k, x + LANES + 1)),
    )
