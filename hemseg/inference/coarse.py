"""Marginals of the 4-neighbour Potts field on the coarse grid, whose sites carry their subtrees' beliefs.

Arrays are (y, class, x) float32 with padded rows. `coupling` is the paper's 2^N·α: the cost of two neighbours that differ.
"""

import numpy as np

from hemseg.compiled import f32, inlined, kernel, uniform
from hemseg.lanes import LANES, Lanes, load, normalise, spread, store

# Beyond this, a product of four links leaves float32's range; such neighbours never differ anyway.
MAX_COUPLING = 18.0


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
    """Marginals by loopy belief propagation, on rows of `sites`. A sweep updates the even rows, then the odd ones."""
    height, classes, width = beliefs.shape
    leak = f32(np.exp(-coupling))
    keep = f32(1) - leak
    # What each site last sent south, north, east and west, inside a ring of messages that say nothing.
    sent = np.ones((height + 2, 4, classes, width + 2 * LANES), np.float32)
    cavities = np.empty((classes, 4, LANES), np.float32)
    fresh = np.empty((2, classes, width), np.float32)
    for step in range(0, height + 2 * sweeps, 2):
        for lag in range(2 * sweeps):  # all sweeps advance together, a row apart, so that their rows stay in cache
            y = step - lag
            if not 0 <= y < height:
                continue
            for x in range(0, width, LANES):
                to_south = to_north = to_east = to_west = spread(0)
                for k in range(classes):
                    north, south, west, east = _heard(sent, y, k, x)
                    belief = load(beliefs, (y, k, x))
                    across, along = belief * west * east, belief * north * south
                    store(cavities, (k, 0, 0), across * north)
                    store(cavities, (k, 1, 0), across * south)
                    store(cavities, (k, 2, 0), along * west)
                    store(cavities, (k, 3, 0), along * east)
                    to_south += across * north
                    to_north += across * south
                    to_east += along * west
                    to_west += along * east
                to_south, to_north, to_east, to_west = keep / to_south, keep / to_north, keep / to_east, keep / to_west
                for k in range(classes):
                    store(sent, (y + 1, 0, k, x + LANES), leak + to_south * load(cavities, (k, 0, 0)))
                    store(sent, (y + 1, 1, k, x + LANES), leak + to_north * load(cavities, (k, 1, 0)))
                    store(fresh, (0, k, x), leak + to_east * load(cavities, (k, 2, 0)))
                    store(fresh, (1, k, x), leak + to_west * load(cavities, (k, 3, 0)))
            for k in range(classes):  # held back until now, so that no site's update depends on where its lanes start
                for x in range(0, width, LANES):
                    store(sent, (y + 1, 2, k, x + LANES), load(fresh, (0, k, x)))
                    store(sent, (y + 1, 3, k, x + LANES), load(fresh, (1, k, x)))
                sent[y + 1, 3, k, sites + LANES] = 1  # padding is no neighbour
    marginals = np.empty_like(beliefs)
    for y in range(height):
        for x in range(0, width, LANES):
            total = spread(0)
            for k in range(classes):
                north, south, west, east = _heard(sent, y, k, x)
                product = load(beliefs, (y, k, x)) * north * south * west * east
                store(marginals, (y, k, x), product)
                total += product
            normalise(marginals, y, x, 1 / total)
    return marginals


@inlined
def _heard(sent: np.ndarray, y: int, k: int, x: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The messages from the north, south, west and east."""
    return (
        load(sent, (y, 0, k, x + LANES)),
        load(sent, (y + 2, 1, k, x + LANES)),
        load(sent, (y + 1, 2, k, x + LANES - 1)),
        load(sent, (y + 1, 3, k, x + LANES + 1)),
    )
