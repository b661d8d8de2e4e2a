"""Thirty-two float32 pixels as one numba value, so that a kernel's sums over classes and bands stay in registers.

LLVM vectorises only innermost loops, and ours run over classes. With lanes the loop over pixels goes outside, as in
the equations, and LLVM maps each operation to the machine's own vector width. `load` and `store` check no bounds:
arrays are C-ordered float32, and their rows are `padded`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hemseg.kernels.compiled import ROOT_HALF_BITS, exp2_near_0, inlined, log2_near_1

LANES = 32
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

Lanes = Any


class LanesType(types.Type):
    """What numba calls the value."""


_lanes = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _intrinsic(typing: Callable) -> Callable[..., Any]:
    return extending.intrinsic(typing)


def padded(width: int) -> int:
    """The least multiple of `LANES` that holds `width` pixels."""
    return -(-width // LANES) * LANES


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTEGERS, [int(pick) for pick in picks]))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _define(function: Callable, arity: int, emit: Callable) -> None:
    """Let `function` take lanes, or lanes mixed with numbers, and give `emit(builder, *operands)`."""

    def result(*kinds: Any) -> Any:
        return _lanes if _lanes in kinds and all(k == _lanes or isinstance(k, types.Number) for k in kinds) else None

    typers: dict[int, Any] = {
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        4: lambda a, b, c, d: result(a, b, c, d),
    }
    type_callable(function)(lambda context: typers[arity])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    for rest in range(arity):  # the first lanes operand is at `rest`
        lower_builtin(function, *[types.Number] * rest, LanesType, *[types.Any] * (arity - rest - 1))(lower)


def _operation(emit: Callable) -> Callable[..., Lanes]:
    """Turn a function that emits instructions into one that kernels call without its `builder`."""
    _define(emit, emit.__code__.co_argcount - 1, emit)
    return emit


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name),
            2,
            lambda builder, a, b, op="f" + _name[-3:]: getattr(builder, op)(a, b, flags=["contract"]),
        )


@_operation
def if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, and `otherwise` elsewhere, NaN included."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@_operation
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger, or b if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation
def evens(builder: Any, a: Any, b: Any) -> Any:
    """Every other pixel of a followed by b, from the first."""
    return _shuffle(builder, a, b, 2 * np.arange(LANES))


@_operation
def odds(builder: Any, a: Any, b: Any) -> Any:
    return _shuffle(builder, a, b, 2 * np.arange(LANES) + 1)


@_operation
def doubled(builder: Any, a: Any) -> Any:
    """The first half of the pixels, each twice."""
    return _shuffle(builder, a, a, np.arange(LANES) // 2)


@_operation
def stretched_2(builder: Any, a: Any) -> Any:
    """For each pixel, the left one of the two nodes, twice as wide, that it lies between."""
    return _shuffle(builder, a, a, (np.arange(LANES) + 1) // 2)


@_operation
def stretched_4(builder: Any, a: Any) -> Any:
    """The same for nodes four times as wide."""
    return _shuffle(builder, a, a, (np.arange(LANES) + 2) // 4)


def _each(number: int) -> Any:
    return ir.Constant(_INTEGERS, [number] * LANES)


@_operation
def _add_to_exponent(builder: Any, value: Any, low_bits: Any) -> Any:
    shifted = builder.shl(builder.bitcast(low_bits, _INTEGERS), _each(23))
    return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), shifted), _FLOATS)


def _exponent_bits(builder: Any, value: Any) -> Any:
    """The power of two that leaves a mantissa in [1/√2, √2)."""
    return builder.ashr(builder.sub(builder.bitcast(value, _INTEGERS), _each(ROOT_HALF_BITS)), _each(23))


@_operation
def _exponent(builder: Any, value: Any) -> Any:
    return builder.sitofp(_exponent_bits(builder, value), _FLOATS)


@_operation
def _mantissa(builder: Any, value: Any) -> Any:
    shifted = builder.shl(_exponent_bits(builder, value), _each(23))
    return builder.bitcast(builder.sub(builder.bitcast(value, _INTEGERS), shifted), _FLOATS)


@_operation
def _whole_as_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.fptosi(value, _INTEGERS), _FLOATS)


@_intrinsic
def spread(typing: Any, number: Any) -> Any:
    """One number in every lane."""
    return _lanes(number), lambda context, builder, signature, values: _spread(context, builder, values[0], number)


@_intrinsic
def add_up(typing: Any, value: Any) -> Any:
    """The sum over the lanes, in pairs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, half = values[0], LANES
        while half := half // 2:
            total = builder.fadd(total, _shuffle(builder, total, total, (np.arange(LANES) + half) % LANES))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_lanes), emit


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index_kinds = signature.args[:2]
    indices = cgutils.unpack_tuple(builder, values[1])
    indices = [context.cast(builder, *pair, types.intp) for pair in zip(indices, index_kinds, strict=True)]
    array = context.make_array(kind)(context, builder, values[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, indices), _FLOATS.as_pointer())


def _addressable(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index)


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The pixels from `array[index]` on along the row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_lanes(array, index), emit) if _addressable(array, index) else None


@_intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the pixels from `array[index]` on along the row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, index, _lanes), emit) if _addressable(array, index) else None


@inlined
def exp2(x: Lanes) -> Lanes:
    """2**x, for x up to 120. It never falls below 2**-60, so products stay normal numbers."""
    x = maximum(x, -60.0)
    rounded = x + 12582912.0  # adding 1.5·2²³ leaves the nearest integer in the low bits
    return _add_to_exponent(exp2_near_0(x - (rounded - 12582912.0)), rounded)


@inlined
def rough_exp2(x: Lanes, scale: np.float32) -> Lanes:
    """2**(scale·x), in straight lines between whole powers: within 6%, in two instructions."""
    return _whole_as_bits(x * (scale * np.float32(1 << 23)) + (127 << 23))


@inlined
def log2(x: Lanes) -> Lanes:
    """log2 of a positive number; -127 for 0."""
    return _exponent(x) + log2_near_1(_mantissa(x))


@inlined
def normalise(array: np.ndarray, y: int, x: int, scale: Lanes) -> None:
    """Multiply every class of these pixels of a (y, class, x) array by `scale`."""
    for k in range(array.shape[1]):
        store(array, (y, k, x), load(array, (y, k, x)) * scale)


@inlined
def two_dots(
    weights: np.ndarray, row: int, inputs: np.ndarray, y: int, x: int, first: int, last: int
) -> tuple[Lanes, Lanes]:
    """Two rows of an `affine` map, over features `first` to `last` of (y, feature, x) inputs.

    Two at a time share each load, and keep the multipliers busy.
    """
    upper, lower, end = np.uint64(row), np.uint64(row + 1), np.uint64(weights.shape[1] - 1)  # unsigned: no wraparound
    a, b = spread(weights[upper, end]), spread(weights[lower, end])
    for feature in range(np.uint64(first), np.uint64(last)):
        value = load(inputs, (y, feature, x))
        a += weights[upper, feature] * value
        b += weights[lower, feature] * value
    return a, b


def affine(matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(..., row, feature) and (..., row) as `two_dots` takes them: offsets last, and an even number of rows."""
    *lead, rows, features = matrix.shape
    packed = np.zeros((*lead, rows + rows % 2, features + 1), np.float32)
    packed[..., :rows, :-1], packed[..., :rows, -1] = matrix, offset
    return packed
