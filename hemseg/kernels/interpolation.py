"""Bilinear interpolation from a level of the quadtree to one that is two or four times as fine."""

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, load, store, stretched_2, stretched_4


@inlined
def row_buffer(planes: int, width: int, factor: int) -> np.ndarray:
    """Room for `blend_rows`, for a fine row of `width`. The last row holds each lane's share of its right node."""
    buffer = np.zeros((planes + 1, width // factor + 2 * LANES + 1), np.float32)
    for lane in range(LANES):
        buffer[planes, lane] = ((lane + factor // 2) % factor + 0.5) / factor
    return buffer


@inlined
def blend_rows(coarse: np.ndarray, y: int, factor: int, buffer: np.ndarray) -> None:
    """Interpolate (y, plane, x) `coarse` to the height of fine row `y`. The first node is repeated to its left."""
    below = (y + factor // 2) // factor
    above, share = max(below - 1, 0), f32(((y + factor // 2) % factor + 0.5) / factor)
    below = min(below, len(coarse) - 1)
    for plane in range(coarse.shape[1]):
        for x in range(0, min(coarse.shape[2], buffer.shape[1] - 2 * LANES), LANES):
            upper = load(coarse, (above, plane, x))
            store(buffer, (plane, x + 1), upper + share * (load(coarse, (below, plane, x)) - upper))
        buffer[plane, 0] = buffer[plane, 1]


@inlined
def blend_columns(buffer: np.ndarray, plane: int, x: int, factor: int) -> Lanes:
    """The fine pixels from `x` on, from what `blend_rows` left in `buffer`."""
    left, right = load(buffer, (plane, x // factor)), load(buffer, (plane, x // factor + 1))
    if factor == 2:
        left, right = stretched_2(left), stretched_2(right)
    else:
        left, right = stretched_4(left), stretched_4(right)
    return left + load(buffer, (len(buffer) - 1, 0)) * (right - left)


@kernel
def enlarge(coarse: np.ndarray, factor: int, height: int, width: int) -> np.ndarray:
    """(y, plane, x) `coarse` at `factor` times its resolution, in `height` rows of the padded `width`."""
    count = coarse.shape[1]
    fine, buffer = np.empty((height, count, width), np.float32), row_buffer(count, width, factor)
    for y in range(height):
        blend_rows(coarse, y, factor, buffer)
        for plane in range(count):
            for x in range(0, width, LANES):
                store(fine, (y, plane, x), blend_columns(buffer, plane, x, factor))
    return fine
