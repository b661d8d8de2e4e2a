"""Upward and downward sweeps on the quadtrees (Chardin and Pérez, table 1).

Beliefs are (y, class, x) float32 arrays with padded rows, and sum to 1 over classes. With a Potts link of strength β
and `leak` = exp(-β), a node with belief b sends its parent F = leak + (1 - leak)·b. A uniform belief, as at nodata
and padding, tells its parent nothing.
"""

import numpy as np

from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import LANES, doubled, evens, load, normalise, odds, spread, store


@kernel
def sweep_up(beliefs: np.ndarray, leak: np.float32) -> tuple[np.ndarray, np.ndarray]:
    """P(parent's class | data below it), and the (y, x) sums that normalised it."""
    height, classes, width = beliefs.shape
    half = (width // LANES + 1) // 2 * LANES
    parents = np.empty(((height + 1) // 2, classes, half), np.float32)
    masses = np.empty((len(parents), half), np.float32)
    keep, silent = f32(1) - leak, spread(leak + (1 - leak) / classes)
    for y in range(len(parents)):
        for x in range(0, half, LANES):
            mass = spread(0)
            for k in range(classes):
                product = spread(1)
                for row in (2 * y, 2 * y + 1):
                    left = right = silent
                    if row < height:
                        left = leak + keep * load(beliefs, (row, k, 2 * x))
                        if 2 * x + LANES < width:
                            right = leak + keep * load(beliefs, (row, k, 2 * x + LANES))
                    product *= evens(left, right) * odds(left, right)
                store(parents, (y, k, x), product)
                mass += product
            store(masses, (y, x), mass)
            normalise(parents, y, x, 1 / mass)
    return parents, masses


@kernel
def sweep_down(parents: np.ndarray, beliefs: np.ndarray, leak: np.float32) -> np.ndarray:
    """P(child's class | all data). With r = P(parent's class | all data) / F, that is b·(leak·Σr + (1 - leak)·r)."""
    height, classes, width = beliefs.shape
    marginals = np.empty_like(beliefs)
    above = np.zeros((classes, parents.shape[2] + LANES), np.float32)  # room to load from the row's last half-lanes
    keep = f32(1) - leak
    for y in range(height):
        if y % 2 == 0:
            for k in range(classes):
                for x in range(0, parents.shape[2], LANES):
                    store(above, (k, x), load(parents, (y // 2, k, x)))
        for x in range(0, width, LANES):
            total = spread(0)
            for k in range(classes):
                ratio = doubled(load(above, (k, x // 2))) / (leak + keep * load(beliefs, (y, k, x)))
                store(marginals, (y, k, x), ratio)
                total += ratio
            for k in range(classes):
                ratio = load(marginals, (y, k, x))
                store(marginals, (y, k, x), load(beliefs, (y, k, x)) * (leak * total + keep * ratio))
    return marginals
