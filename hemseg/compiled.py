"""How every kernel is compiled, and the exp, log and random numbers that kernels share.

numba's cache watches only a kernel's own file, so a kernel calls kernels of its own file and the functions here, no
others. After editing this file, delete the `__pycache__` folders.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])
f32 = np.float32

# NaN marks nodata, so the flags that assume finite numbers stay off.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


def _compile(function: Function, **options: Any) -> Any:
    try:
        return numba.njit(function, cache=True, **_OPTIONS | options)
    except RuntimeError:  # no folder is writable, so nothing can be cached
        return numba.njit(function, **_OPTIONS | options)


def kernel(function: Function) -> Function:
    """A serial kernel that releases the GIL. A pixel's result does not depend on its place in the row."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them vectorise."""
    return _compile(function, fastmath=_OPTIONS["fastmath"] | {"reassoc"})


def inlined(function: Function) -> Function:
    """A small function for use inside kernels."""
    return numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS
    )


@inlined
def exp2(x: np.float32) -> np.float32:
    """2**x to 3 parts in ten million, with x clamped to ±60 so that products stay normal numbers."""
    x = min(max(x, f32(-60)), f32(60))
    whole = np.floor(x + f32(0.5))
    t = x - whole
    tail = f32(0.0555071327) + t * (f32(0.00967554133) + t * f32(0.00132764720))
    fraction = f32(1) + t * (f32(0.693146967) + t * (f32(0.240221197) + t * tail))
    return fraction * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@inlined
def log2(x: np.float32) -> np.float32:
    """log2 of a positive normal number, to 2e-7 plus rounding."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # leaves a mantissa in [1/√2, √2)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    return f32(np.int32(exponent)) + s * (f32(2.88539129) + z * (f32(0.96147063) + z * f32(0.59897386)))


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
