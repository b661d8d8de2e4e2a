"""Means and variances over square neighbourhoods."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, load, maximum, spread, store

RADIUS = 2


@kernel
def local_means(planes: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each (y, plane, x) value's mean over the valid pixels of its 5×5 neighbourhood."""
    height, count, width = planes.shape
    means = np.empty_like(planes)
    columns = np.zeros((count + 1, width + 2 * LANES), np.float32)  # the last row counts valid pixels
    for y in range(height):
        first, last = max(y - RADIUS, 0), min(y + RADIUS + 1, height)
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
                for shift in range(-RADIUS, RADIUS + 1):
                    total += load(columns, (plane, x + LANES + shift))
                if plane == count:
                    share = 1 / maximum(total, 1)
                else:
                    store(means, (y, plane, x), total * share)
    return means


def local_variances(planes: np.ndarray, valid: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The variances that go with `local_means`. The planes must lie near 0, or their squares lose the digits."""
    return _less_squares(local_means(planes * planes, valid), means)


@kernel
def _less_squares(totals: np.ndarray, means: np.ndarray) -> np.ndarray:
    height, count, width = totals.shape
    for y in range(height):
        for plane in range(count):
            for x in range(0, width, LANES):
                mean = load(means, (y, plane, x))
                store(totals, (y, plane, x), maximum(load(totals, (y, plane, x)) - mean * mean, 0))
    return totals
