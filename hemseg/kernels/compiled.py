"""How every kernel is compiled, and the exp, log and random numbers that kernels share.

numba's cache watches only a kernel's own file, so a kernel calls kernels of its own file and the inlined
functions of this folder, no others. After editing those, delete the `__pycache__` folders.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])
f32 = np.float32
ROOT_HALF_BITS = 0x3F3504F3

# NaN marks nodata, so the flags that assume finite numbers stay off.
_njit: Any = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})


def kernel(function: Function) -> Function:
    """A serial kernel that releases the GIL. A pixel's result does not depend on its place in the row."""
    try:
        return _njit(function, cache=True)
    except RuntimeError:  # no folder is writable, so nothing can be cached
        return _njit(function)


def inlined(function: Function) -> Function:
    """A small function for use inside kernels."""
    return _njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@inlined
def exp2_near_0(t: Any) -> Any:
    """2**t for t within ±½, to 3 parts in ten million."""
    tail = f32(0.0555071327) + t * (f32(0.00967554133) + t * f32(0.00132764720))
    return f32(1) + t * (f32(0.693146967) + t * (f32(0.240221197) + t * tail))


@inlined
def log2_near_1(mantissa: Any) -> Any:
    """log2 from 1/√2 to √2, to 2e-7."""
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    return s * (f32(2.88539129) + z * (f32(0.96147063) + z * f32(0.59897386)))


@inlined
def exp2(x: np.float32) -> np.float32:
    """2**x, with x clamped to ±60 so that products stay normal numbers."""
    x = min(max(x, f32(-60)), f32(60))
    whole = np.floor(x + f32(0.5))
    return exp2_near_0(x - whole) * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@inlined
def log2(x: np.float32) -> np.float32:
    """log2 of a positive normal number."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(bits - np.int32(ROOT_HALF_BITS)) >> np.int32(23)
    return f32(np.int32(exponent)) + log2_near_1(np.int32(bits - (exponent << np.int32(23))).view(np.float32))


@inlined
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(seed: int, sweep: int, y: int, x: int) -> np.float32:
    """A number in (0, 1) fixed by its arguments, so that a site draws the same in whatever tile it lies."""
    stream = _scramble((np.uint64(seed) << np.uint64(32)) + np.uint64(sweep) + np.uint64(0x9E3779B97F4A7C15))
    bits = _scramble(stream + (np.uint64(y) << np.uint64(32)) + np.uint64(x))
    return (f32(np.int32(bits >> np.uint64(41))) + f32(0.5)) * f32(2.0**-23)


@cache
def _announce() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this machine; later runs skip this step")


class _FirstCompilation(event.Listener):
    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("hemseg."):
            _announce()

    def on_end(self, compilation: event.Event) -> None:
        """Only the start is news."""


event.register("numba:compile", _FirstCompilation())
