"""Where pixels come from, and the one cache that lets each block be decoded once.

GDAL's own cache belongs to a handle. With a handle for each thread, the blocks under tiles' halos are decoded again by
each, which took 1.3 to 1.6 times as long on two threads. One shared handle decodes on one thread at a time.

Blocks stay in memory while a strip of tiles needs them. They go to a temporary file instead if a strip would not fit,
as in a long series, or if they cost so much to get that fitting and mapping should share them.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from math import inf, prod
from pathlib import Path
from threading import Condition
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import DTypeLike

from hemseg.errors import HemsegError
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import STRIP_WIDTH
from hemseg.tiling.spilling import Spilled, room, spill

MIB = 1 << 20
_CACHE_FLOOR, _CACHE_CAP = 64 * MIB, 768 * MIB
#: A scene whose strips of tiles need more than this keeps its blocks on disk.
_MOST_IN_MEMORY = 384 * MIB
_TILE = 512
#: Nothing measured is this large: beyond it lie infinities and undeclared fill values such as -3.4e38.
_HUGE = 1e30

#: Takes stored values, and gives where they are gaps; None if that is plainly nowhere.
GapTest = Callable[[np.ndarray], np.ndarray | None]


@dataclass(frozen=True)
class Invalid:
    """The `GapTest` for these `values`, and any below `low` or above `high`. NaN needs no test."""

    values: tuple[float, ...] = ()
    low: float = -inf
    high: float = inf

    def __call__(self, band: np.ndarray) -> np.ndarray | None:
        floats = band.dtype.kind == "f"
        if not (floats or self.values or self.low > -inf or self.high < inf):
            return None
        low, high, gaps = max(self.low, -_HUGE), min(self.high, _HUGE), None
        least, most = np.fmin.reduce(band, None), np.fmax.reduce(band, None)
        with np.errstate(over="ignore"):
            if float(least) < low or float(most) > high:
                gaps = (band < low) | (band > high) | np.isinf(band)
            for value in self.values:
                if least <= value <= most and (floats or float(value).is_integer()):
                    gaps = union(gaps, band == (value if floats else int(value)))
        return gaps


def union(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first | second


class Block(NamedTuple):
    """(band, y, x) values as stored, and their gaps if there are any: (y, x) for all bands, or (band, y, x)."""

    values: np.ndarray
    gaps: np.ndarray | None = None

    def part(self, bands: slice | list[int], rows: slice = slice(None), columns: slice = slice(None)) -> "Block":
        gaps = None if self.gaps is None else self.gaps[..., rows, columns]
        return Block(self.values[bands, rows, columns], gaps[bands] if gaps is not None and gaps.ndim == 3 else gaps)


def as_slice(places: Sequence[int]) -> slice | list[int]:
    """An index for these places that makes no copy if they are consecutive."""
    span = range(places[0], places[-1] + 1)
    return slice(span.start, span.stop) if tuple(places) == tuple(span) else list(places)


class Source(ABC):
    """Bands of one type on one grid, in a file or an array."""

    name: str
    grid: Grid
    dtype: np.dtype
    #: (rows, columns) of the pieces to decode and cache; None if the pixels are in memory already.
    block_shape: tuple[int, int] | None = None
    #: The path or URL that it is read from, and the files on disk behind that. An array has neither.
    address: str = ""
    files: tuple[Path, ...] = ()
    #: Whether a block costs far more to get than to copy, as from JPEG 2000 or a server.
    costly: bool = False
    #: Whether `load` may report gaps, from a mask or alpha band.
    masked: bool = False
    #: An xarray variable's attributes, and the value that stood for nodata before xarray turned it into NaN.
    attributes: Mapping[str, Any] = {}
    encoded_nodata: float | None = None

    @abstractmethod
    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        """These bands, counted from 0, with the gaps that the source's own mask gives."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the pixels may have."""


def require_real(name: str, dtype: DTypeLike) -> None:
    kind = np.dtype(dtype).kind
    if kind == "c":
        raise HemsegError(f"{name} holds complex values, but bands must be real; take the amplitude first")
    if kind not in "biuf":
        raise HemsegError(f"{name} holds values of type {np.dtype(dtype)}, but bands must be numbers")


class MemorySource(Source):
    """A (band, y, x) NumPy array, masked or not, whose first pixel lies at the (row, column) `origin` of the grid."""

    def __init__(self, name: str, array: np.ndarray, grid: Grid, origin: tuple[int, int] = (0, 0)) -> None:
        require_real(name, array.dtype)
        self.name, self.array, self.grid, self.dtype, self.origin = name, array, grid, array.dtype, origin
        self.masked = np.ma.isMaskedArray(array)

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        return unmasked(self.array[as_slice(indices), *window.moved(-self.origin[0], -self.origin[1]).slices])

    def fingerprint(self) -> str:
        digest = sha256(repr((self.array.shape, self.dtype)).encode())
        for window in self.grid.tiles(_TILE):
            for part in self.load(tuple(range(len(self.array))), window):
                digest.update(b"" if part is None else np.ascontiguousarray(part).data)
        return digest.hexdigest()


def unmasked(array: np.ndarray) -> Block:
    return Block(np.ma.getdata(array), np.ma.getmaskarray(array) if np.ma.is_masked(array) else None)


class Reader:
    """Some bands of a source, read through the cache. Each has a nodata value, or a test for its gaps."""

    def __init__(self, source: Source, indices: Sequence[int], nodata: Sequence[GapTest | float | None] = ()) -> None:
        self.source, self.indices = source, tuple(indices)
        self.tests = [
            test if callable(test) else Invalid(() if test is None else (test,))
            for test in nodata or [None] * len(indices)
        ]
        # Never derived from the file's name or date, so a rewritten file cannot meet its old blocks.
        self.key = uuid4().hex
        self.on_disk = False

    def read(self, window: Window) -> Block:
        """A new copy of `window` as stored, and the (y, x) pixels that have a gap in any band."""
        values, gaps = np.empty((len(self.indices), *window.shape), self.source.dtype), np.zeros(window.shape, bool)
        for place, piece in self.pieces(window, range(len(self.indices))):
            values[:, *place] = piece.values
            if piece.gaps is not None:
                gaps[place] = piece.gaps if piece.gaps.ndim == 2 else piece.gaps.any(0)
        for band, test in zip(values, self.tests, strict=True):
            for found in (test(band), np.isnan(band) if band.dtype.kind == "f" else None):
                gaps |= False if found is None else found
        return Block(values, gaps if gaps.any() else None)

    def copy_to(self, out: np.ndarray, window: Window, places: Sequence[int], tests_only: bool = False) -> None:
        """Cast the bands at these `places` among `indices` into the float array `out`, with NaN for gaps.

        With `tests_only`, as for a mask, `out` is NaN where the bands' tests say so, and 0 elsewhere.
        """
        for place, piece in self.pieces(window, places):
            part = out[:, *place]
            with np.errstate(over="ignore"):  # what overflows float32 is a gap
                part[:] = 0 if tests_only else piece.values
            if piece.gaps is not None and not tests_only:
                np.copyto(part, np.nan, where=piece.gaps)
            for bands, test in self._runs_of_tests(places):
                if (gaps := test(piece.values[bands])) is not None:
                    np.copyto(part[bands], np.nan, where=gaps)

    def _runs_of_tests(self, places: Sequence[int]) -> Iterator[tuple[slice, GapTest]]:
        """Neighbouring bands with the same test take it together."""
        start = 0
        for test, run in groupby(self.tests[place] for place in places):
            yield slice(start, start := start + len(list(run))), test

    def pieces(self, window: Window, places: Sequence[int]) -> Iterator[tuple[tuple[slice, slice], Block]]:
        """The parts of `window`, each with its place in it. They belong to the cache: do not change them."""
        shape = self.source.block_shape
        one_pass = shape and not self.on_disk and self._is_many_whole_blocks(window, shape)
        if shape is None or (one_pass and len(places) == len(self.indices)):
            yield window.within(window), self.source.load(tuple(self.indices[place] for place in places), window)
            return
        for extent in self.source.grid.tiles(*shape, touching=window):
            shared = extent.overlap(window)
            yield shared.within(window), self._block(extent).part(as_slice(places), *shared.within(extent))

    def _block(self, extent: Window) -> Block:
        if self.on_disk:
            try:
                return Block(*(part.array() for part in _spilled_block(self, extent)))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT):
                    raise
                self.on_disk = False  # slower, but as right
        return _cached_block(self, extent)

    def decode(self, extent: Window) -> Block:
        values, gaps = self.source.load(self.indices, extent)
        return Block(values, gaps if gaps is not None and gaps.any() else None)

    def _is_many_whole_blocks(self, window: Window, shape: tuple[int, int]) -> bool:
        """Such a read is part of one pass over the source, which the cache would only slow."""
        limits, sides = (0, 0, *self.source.grid.shape), shape * 2
        aligned = all(
            edge % side == 0 or edge == limit for edge, side, limit in zip(window, sides, limits, strict=True)
        )
        return aligned and window.shape[0] * window.shape[1] >= 16 * shape[0] * shape[1]

    @property
    def strip_bytes(self) -> int:
        """What the cache must hold for no block to be decoded twice within a strip of tiles."""
        height, width = self.source.block_shape or (0, 0)
        rows = min(self.source.grid.height, max(_TILE, height) + 2 * height + min(height, _TILE))
        columns = min(self.source.grid.width, max(STRIP_WIDTH, width) + 2 * width)
        return rows * columns * len(self.indices) * self.source.dtype.itemsize


def share_cache(readers: Collection[Reader]) -> None:
    """Decide which of one scene's readers keep their blocks on disk."""
    blocked = [reader for reader in readers if reader.source.block_shape]
    crowded = sum(reader.strip_bytes for reader in blocked) > _MOST_IN_MEMORY
    sizes = (prod(reader.source.grid.shape) * len(reader.indices) * reader.source.dtype.itemsize for reader in blocked)
    large = sum(sizes) > _CACHE_FLOOR
    for reader in blocked:
        reader.on_disk = bool(reader.source.address) and (crowded or (large and reader.source.costly))


def cache_shape(native: tuple[int, int], grid: Grid, pixel_bytes: int) -> tuple[int, int]:
    """Whole native blocks, grouped until a read is worth its overhead: strips by 64 rows, tiles to 256 a side."""
    height, width = native
    striped = width >= grid.width
    width = grid.width if striped else width * max(1, 256 // width)
    height = min(height, max(1, _CACHE_CAP // 3 // (width * pixel_bytes)))  # a file may be one huge block
    rows = min(64 if striped else 256, 16 * MIB // (width * pixel_bytes))
    return min(height * max(1, rows // height), grid.height), width


class _Blocks(LRUCache):
    """Holds the blocks of the readers now alive, within the budget that `budget_for` gives for them."""

    def __init__(self, budget_for: Callable[[Collection[Reader]], int]) -> None:
        super().__init__(inf, getsizeof=lambda block: sum(part.nbytes for part in block if part is not None))
        self.readers: WeakValueDictionary[str, Reader] = WeakValueDictionary()
        self.budget_for, self.budget = budget_for, 0

    def serve(self, reader: Reader) -> None:
        with _turn:
            if reader.key not in self.readers:
                for key in [key for key in self if key[0] not in self.readers]:
                    del self[key]
                self.readers[reader.key] = reader
                self.budget = self.budget_for(list(self.readers.values()))

    def __setitem__(self, key: Any, block: Any) -> None:
        super().__setitem__(key, block)
        while self.currsize > self.budget and len(self) > 1:
            self.popitem()


_turn = Condition()
_blocks = _Blocks(lambda readers: min(max(_CACHE_FLOOR, sum(each.strip_bytes for each in readers)), _CACHE_CAP))
_spilled = _Blocks(lambda readers: room())


@cached(_blocks, key=lambda reader, extent: (reader.key, extent), condition=_turn)
def _cached_block(reader: Reader, extent: Window) -> Block:
    _blocks.serve(reader)
    return reader.decode(extent)


@cached(_spilled, key=lambda reader, extent: (reader.key, extent), condition=_turn)
def _spilled_block(reader: Reader, extent: Window) -> list[Spilled]:
    _spilled.serve(reader)
    return [spill(part) for part in reader.decode(extent) if part is not None]
