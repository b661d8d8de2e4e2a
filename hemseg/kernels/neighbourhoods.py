"""Means over square neighbourhoods."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, load, maximum, spread, store


@kernel
def local_means(planes: np.ndarray, valid: np.ndarray, radius: int) -> np.ndarray:
    """Each (y, plane, x) value's mean over the valid pixels of the square within `radius`."""
    height, count, width = planes.shape
    means = np.empty_like(planes)
    columns = np.zeros((count + 1, width + 2 * LANES), np.float32)  # the last row counts valid pixels
    for y in range(height):
        first, last = max(y - radius, 0), min(y + radius + 1, height)
        for x in range(0, width, LANES):
            for plane in range(count + 1):
                total = spread(0)
                for row in range(first, last):
                    seen = load(valid, (row, x))
                    total += seen * load(planes, (row, plane, x)) if plane < count else seen
                store(columns, (plane, x + LANES), total)
        for x in range(0, width, LANES):
            share = spread(0)
            for plane in range(count, -1, -1):
                total = spread(0)
                for shift in range(-radius, radius + 1):
                    total += load(columns, (plane, x + LANES + shift))
                if plane == count:
                    share = 1 / maximum(total, 1)
                else:
                    store(means, (y, plane, x), total * share)
    return means
