"""Kernels for what a pixel's own bands give. Arrays are (y, plane, x) with padded rows, but for the bands."""

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, affine, if_greater, load, log2, maximum, minimum, store, two_dots


@kernel
def observed_shares(values: np.ndarray, width: int) -> np.ndarray:
    """The (y, x) share of its bands that each pixel of (band, y, x) `values` has, in rows padded to `width`."""
    bands, height, filled = values.shape
    shares = np.zeros((height, width), np.float32)
    for y in range(height):
        counts = shares[y]
        for band in range(bands):
            row = values[band, y]
            for x in range(filled):
                counts[x] += f32(row[x] == row[x])
        for x in range(filled):
            counts[x] /= f32(bands)
    return shares


def project(values: np.ndarray, valid: np.ndarray, centre: np.ndarray, matrix: np.ndarray, clip: float) -> np.ndarray:
    """matrix @ (pixel - centre) for (band, y, x) `values`, cut off at ±`clip`; 0 where not `valid`."""
    weights = affine(matrix, np.zeros(len(matrix)))
    used = (weights[::2, :-1] != 0) | (weights[1::2, :-1] != 0)  # standardising needs only the diagonal
    spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
    return _project(values, valid, centre.astype(np.float32), weights, spans, len(matrix), f32(clip))


@kernel
def _project(
    values: np.ndarray,
    valid: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    count: int,
    clip: np.float32,
) -> np.ndarray:
    (bands, height, filled), width = values.shape, valid.shape[1]
    linear = np.empty((height, count, width), np.float32)
    centred = np.zeros((1, bands, width), np.float32)
    for y in range(height):
        for band in range(bands):
            source, target, middle = values[band, y], centred[0, band], centre[band]
            for x in range(filled):
                target[x] = source[x] - middle
        for x in range(0, width, LANES):
            seen = load(valid, (y, x))
            for row in range(0, count, 2):
                a, b = two_dots(weights, row, centred, 0, x, spans[row // 2, 0], spans[row // 2, 1])
                store(linear, (y, row, x), seen * _clipped(a, clip))
                if row + 1 < count:
                    store(linear, (y, row + 1, x), seen * _clipped(b, clip))
    return linear


@inlined
def _clipped(value: Lanes, clip: np.float32) -> Lanes:
    """Also turns NaN into a number."""
    return maximum(minimum(value, clip), -clip)


def transform(planes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """matrix @ pixel."""
    return _transform(planes, affine(matrix, np.zeros(len(matrix))), len(matrix))


@kernel
def _transform(planes: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    height, inputs, width = planes.shape
    result = np.empty((height, count, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            for row in range(0, count, 2):
                a, b = two_dots(weights, row, planes, y, x, 0, inputs)
                store(result, (y, row, x), a)
                if row + 1 < count:
                    store(result, (y, row + 1, x), b)
    return result


@kernel
def compress(linear: np.ndarray, dark: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """±log2(1 + gain·|linear - dark|), in place."""
    height, count, width = linear.shape
    for y in range(height):
        for feature in range(count):
            for x in range(0, width, LANES):
                above = (load(linear, (y, feature, x)) - dark[feature]) * gain[feature]
                size = log2(f32(1) + maximum(above, 0 - above))
                store(linear, (y, feature, x), if_greater(above, 0, size, 0 - size))
    return linear
