"""Mean-field sweeps over the pixels, which smooth the blocky borders that the trees leave."""

import numpy as np

from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import LANES, load, normalise, rough_exp2, spread, store


@kernel
def sweep_pixels(marginals: np.ndarray, evidence: np.ndarray, valid: np.ndarray, weight: float, sweeps: int) -> None:
    """Repeat q ← h·exp(weight·Σq), normalised, over 8 neighbours, in place: even rows, then odd rows.

    `marginals` (q) and `evidence` (h) are (y, class, x). Where `valid` (y, x) is 0, q becomes 0 and votes no more.
    The exp is `rough_exp2`'s: the sweeps are a heuristic, and an exact one maps no better.
    """
    height, classes, width = marginals.shape
    columns = np.zeros((classes, width + 2 * LANES), np.float32)
    pull = f32(weight / np.log(2))
    for step in range(0, height + 2 * sweeps, 2):
        for lag in range(2 * sweeps):  # all sweeps advance together, a row apart, so that their rows stay in cache
            y = step - lag
            if not 0 <= y < height:
                continue
            north, south = max(y - 1, 0), min(y + 1, height - 1)
            has_north, has_south = f32(y > 0), f32(y < height - 1)
            for k in range(classes):
                for x in range(0, width, LANES):
                    ends = has_north * load(marginals, (north, k, x)) + has_south * load(marginals, (south, k, x))
                    store(columns, (k, x + LANES), ends + load(marginals, (y, k, x)))
            for x in range(0, width, LANES):
                total = spread(0)
                for k in range(classes):
                    sides = load(columns, (k, x + LANES - 1)) + load(columns, (k, x + LANES + 1))
                    votes = sides + (load(columns, (k, x + LANES)) - load(marginals, (y, k, x)))
                    product = load(evidence, (y, k, x)) * rough_exp2(votes, pull)
                    store(marginals, (y, k, x), product)
                    total += product
                normalise(marginals, y, x, load(valid, (y, x)) / total)
