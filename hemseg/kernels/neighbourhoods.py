"""Means over square neighbourhoods."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, load, maximum, spread, store


def local_means(planes: np.ndarray, valid: np.ndarray, radius: int) -> np.ndarray:
    """Each (y, plane, x) value's mean over the valid pixels of the square within `radius`."""
    return weighted_means(planes, valid, np.ones(2 * radius + 1, np.float32))


@kernel
def weighted_means(planes: np.ndarray, valid: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """The same, with the weights `taps` along both rows and columns."""
    (height, count, width), radius = planes.shape, len(taps) // 2
    means = np.empty_like(planes)
    columns = np.zeros((count + 1, width + 2 * LANES), np.float32)  # the last row sums the weights
    for y in range(height):
        for plane in range(count + 1):
            for x in range(0, width, LANES):
                total = spread(0)
                for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                    weight = taps[row - y + radius] * load(valid, (row, x))
                    total += weight * load(planes, (row, plane, x)) if plane < count else weight
                store(columns, (plane, x + LANES), total)
        for x in range(0, width, LANES):
            share = spread(0)
            for plane in range(count, -1, -1):
                total = spread(0)
                for tap in range(len(taps)):
                    total += taps[tap] * load(columns, (plane, x + LANES + tap - radius))
                if plane == count:
                    share = 1 / maximum(total, 1e-9)
                else:
                    store(means, (y, plane, x), total * share)
    return means
