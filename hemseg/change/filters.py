"""Kernels over a pixel's neighbours. Arrays are (y, plane, x) with padded rows."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, load, maximum, spread, store


def blurred(planes: np.ndarray, valid: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian means of the valid pixels. Invalid pixels beside valid ones get a mean too."""
    offsets = np.arange(-blur_radius(sigma), blur_radius(sigma) + 1)
    return _weighted_means(planes, valid, np.exp(-0.5 * (offsets / sigma) ** 2).astype(np.float32))


def blur_radius(sigma: float) -> int:
    return round(2.5 * sigma)


@kernel
def _weighted_means(planes: np.ndarray, valid: np.ndarray, taps: np.ndarray) -> np.ndarray:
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
