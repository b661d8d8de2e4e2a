"""Kernels over a pixel's neighbours. Arrays are (y, plane, x) with padded rows."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, load, maximum, spread, store
from hemseg.kernels.neighbourhoods import weighted_means


def blurred(planes: np.ndarray, valid: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian means of the valid pixels. Invalid pixels beside valid ones get a mean too."""
    offsets = np.arange(-blur_radius(sigma), blur_radius(sigma) + 1)
    return weighted_means(planes, valid, np.exp(-0.5 * (offsets / sigma) ** 2).astype(np.float32))


def blur_radius(sigma: float) -> int:
    return round(2.5 * sigma)


@kernel
def squared_steps(planes: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The (y, x) mean squared distance from each pixel to those of its four neighbours that are valid."""
    height, count, width = planes.shape
    steps = np.empty((height, width), np.float32)
    row = np.zeros((count + 1, width + 2 * LANES), np.float32)  # between margins; the last plane is `valid`
    for y in range(height):
        north, south = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(0, width, LANES):
            store(row, (count, x + LANES), load(valid, (y, x)))
            for plane in range(count):
                store(row, (plane, x + LANES), load(planes, (y, plane, x)))
        for x in range(0, width, LANES):
            up, down = load(valid, (north, x)) * (y - north), load(valid, (south, x)) * (south - y)
            left, right, total = load(row, (count, x + LANES - 1)), load(row, (count, x + LANES + 1)), spread(0)
            for plane in range(count):
                own = load(planes, (y, plane, x))
                a, b = load(planes, (north, plane, x)) - own, load(planes, (south, plane, x)) - own
                c, d = load(row, (plane, x + LANES - 1)) - own, load(row, (plane, x + LANES + 1)) - own
                total += up * a * a + down * b * b + left * c * c + right * d * d
            store(steps, (y, x), total / maximum(up + down + left + right, 1))
    return steps


@kernel
def squared_distances(first: np.ndarray, second: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(y, x) |first - second - offsets|²."""
    height, count, width = first.shape
    distances = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            total = spread(0)
            for plane in range(count):
                gap = load(first, (y, plane, x)) - load(second, (y, plane, x)) - offsets[plane]
                total += gap * gap
            store(distances, (y, x), total)
    return distances
