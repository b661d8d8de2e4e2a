"""Means and variances on the quadtree's levels. Arrays are (y, plane, x) with padded rows.

A level is held as *weighted planes*: each node's weight, which is 0 where there is no data, and then that weight
times its mean on each axis, two mean squares, and the log variances of the levels up to it. Halving these planes
pools only what is there, so nodata and the scene's edge bias nothing.
"""

import numpy as np

from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import LANES, evens, load, log2, maximum, odds, spread, store, two_dots


@kernel
def pixel_level(components: np.ndarray, valid: np.ndarray, axes: np.ndarray, count: int) -> np.ndarray:
    """The pixels' weighted planes, on the `count` axes of an `affine` map."""
    height, inputs, width = components.shape
    level = np.empty((height, count + 3, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            weight = load(valid, (y, x))
            store(level, (y, 0, x), weight)
            for row in range(0, count, 2):  # with an odd count, the spare row lands where a square will
                a, b = two_dots(axes, row, components, y, x, 0, inputs)
                store(level, (y, row + 1, x), weight * a)
                store(level, (y, row + 2, x), weight * b)
            first, others = load(level, (y, 1, x)), spread(0)
            for axis in range(1, count):
                others += load(level, (y, axis + 1, x)) * load(level, (y, axis + 1, x))
            store(level, (y, count + 1, x), first * first)
            store(level, (y, count + 2, x), others)
    return level


@kernel
def halve(level: np.ndarray, width: int) -> np.ndarray:
    """The next level's sums under the filter [1, 3, 3, 1] / 8, in rows of the padded `width`.

    A level of n nodes has n // 2 + 1 above it, so that every node has a parent on each side to interpolate between.
    """
    height, count, fine_width = level.shape
    sums = np.empty((height // 2 + 1, count, width), np.float32)
    row = np.zeros((1, max(2 * width, fine_width) + 2 * LANES), np.float32)
    shares, rows = np.empty(4, np.float32), np.empty(4, np.int64)
    for y in range(len(sums)):
        for tap in range(4):
            rows[tap] = min(max(2 * y + tap - 1, 0), height - 1)
            shares[tap] = (rows[tap] == 2 * y + tap - 1) * (3 if 0 < tap < 3 else 1) / 64
        for plane in range(count):
            for x in range(0, fine_width, LANES):
                total = spread(0)
                for tap in range(4):
                    total += shares[tap] * load(level, (rows[tap], plane, x))
                store(row, (0, x + 1), total)
            for x in range(0, width, LANES):
                a, b = load(row, (0, 2 * x)), load(row, (0, 2 * x + LANES))
                c, d = load(row, (0, 2 * x + 2)), load(row, (0, 2 * x + LANES + 2))
                store(sums, (y, plane, x), evens(a + 3 * c, b + 3 * d) + odds(3 * a + c, 3 * b + d))
    return sums


@kernel
def describe(sums: np.ndarray, count: int, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `halve`'s sums: the level's `count` means and log variances, finest first; and its weighted planes."""
    height, planes, width = sums.shape
    features = np.empty((height, planes - 1, width), np.float32)
    level = np.empty((height, planes + 2, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            weight = load(sums, (y, 0, x))
            inverse, first, others = 1 / maximum(weight, 1e-12), spread(0), spread(0)
            for plane in range(planes):
                store(level, (y, plane, x), load(sums, (y, plane, x)))
            for axis in range(count):
                mean = load(sums, (y, axis + 1, x)) * inverse
                store(features, (y, axis, x), mean)
                if axis:
                    others += mean * mean
                else:
                    first = mean * mean
            for plane in range(count + 3, planes):
                store(features, (y, plane - 3, x), load(sums, (y, plane, x)) * inverse)
            for group in range(2):
                square = others if group else first
                variance = maximum(load(sums, (y, count + 1 + group, x)) * inverse - square, 0)
                log_deviation = f32(0.5) * log2(1 + variance * (1 / floors[group]))
                store(features, (y, planes - 3 + group, x), log_deviation)
                store(level, (y, planes + group, x), weight * log_deviation)
                store(level, (y, count + 1 + group, x), weight * square)
    return features, level


@kernel
def keep_edges(smoothed: np.ndarray, level: np.ndarray, count: int, step: float) -> np.ndarray:
    """Move the first `count` planes back to the pixels' own, in `level`, where the two lie over √`step` apart."""
    height, _, width = smoothed.shape
    for y in range(height):
        for x in range(0, width, LANES):
            distance = spread(0)
            for axis in range(count):
                gap = load(smoothed, (y, axis, x)) - load(level, (y, axis + 1, x))
                distance += gap * gap * (1 / step)
            share = 1 / (1 + distance * distance)
            for axis in range(count):
                own = load(level, (y, axis + 1, x))
                store(smoothed, (y, axis, x), own + share * (load(smoothed, (y, axis, x)) - own))
    return smoothed
