"""Kernels for what a pixel's own bands give. Arrays are (y, plane, x) with padded rows, but for the bands."""

import numpy as np

from hemseg.features.spec import Features
from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, affine, if_greater, load, log2, maximum, minimum, store, two_dots


@kernel
def observed_shares(values: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """The (y, x) share of its bands that each pixel of (band, y, x) `values` has, in rows padded to `width`; and how
    many pixels have some but not all.
    """
    bands, height, filled = values.shape
    shares, partial = np.zeros((height, width), np.float32), 0
    for y in range(height):
        counts = shares[y]
        for band in range(bands):
            row = values[band, y]
            for x in range(filled):
                counts[x] += f32(row[x] == row[x])
        for x in range(filled):
            partial += (counts[x] > 0) & (counts[x] < f32(bands))
            counts[x] /= f32(bands)
    return shares, partial


def project(values: np.ndarray, valid: np.ndarray, features: Features, compressed: bool) -> np.ndarray:
    """The linear features of (band, y, x) `values`, or their `compressed` form; as if 0 where not `valid`."""
    matrix = features.projection
    weights = affine(matrix, np.zeros(len(matrix)))
    used = (weights[::2, :-1] != 0) | (weights[1::2, :-1] != 0)  # standardising needs only the diagonal
    spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
    logs = _log_scales(features) if compressed else np.empty((0, 2), np.float32)
    centre = features.centre.astype(np.float32)
    return _project(values, valid, centre, weights, spans, len(matrix), f32(features.clip), logs)


def _log_scales(features: Features) -> np.ndarray:
    """Each feature's dark value and the inverse of its knee; no rows if the features are linear."""
    if features.dark is None or features.knee is None:
        return np.empty((0, 2), np.float32)
    return np.c_[features.dark, 1 / features.knee].astype(np.float32)


@kernel
def _project(
    values: np.ndarray,
    valid: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    count: int,
    clip: np.float32,
    logs: np.ndarray,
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
        _compress_row(linear, y, logs)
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


def compress(linear: np.ndarray, features: Features) -> np.ndarray:
    """The compressed form of linear features, in place."""
    _compress(linear, _log_scales(features))
    return linear


@kernel
def _compress(linear: np.ndarray, logs: np.ndarray) -> None:
    for y in range(len(linear)):
        _compress_row(linear, y, logs)


@inlined
def _compress_row(linear: np.ndarray, y: int, logs: np.ndarray) -> None:
    for feature in range(len(logs)):
        for x in range(0, linear.shape[2], LANES):
            above = (load(linear, (y, feature, x)) - logs[feature, 0]) * logs[feature, 1]
            size = log2(f32(1) + maximum(above, 0 - above))
            store(linear, (y, feature, x), if_greater(above, 0, size, 0 - size))
