"""Store non-negative floats as uint16 multiples of a precision."""

import numpy as np

from hemseg.kernels.compiled import f32, kernel

NODATA = 65535


def pack(values: np.ndarray, precision: float) -> np.ndarray:
    """The nearest multiples, with `NODATA` for NaN."""
    packed = np.empty(values.shape, np.uint16)
    _pack(np.ascontiguousarray(values, np.float32).reshape(-1), f32(1 / precision), packed.reshape(-1))
    return packed


@kernel
def _pack(values: np.ndarray, factor: np.float32, packed: np.ndarray) -> None:
    for i in range(values.size):
        steps = min(max(values[i] * factor + f32(0.5), f32(0)), f32(NODATA - 1))
        packed[i] = np.int32(f32(NODATA) if np.isnan(values[i]) else steps)
