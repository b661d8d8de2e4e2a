"""Where pixels come from, and the one cache that lets each block be decoded once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from threading import Condition
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache, cached

from hemseg.tiling.grid import Grid, Window

MIB = 1 << 20
_CACHE_FLOOR, _CACHE_CAP = 64 * MIB, 768 * MIB
_TILE, _LANE = 512, 4096
#: Nothing measured is this large: beyond it lie infinities and undeclared fill values such as -3.4e38.
_HUGE = 1e30


class Block(NamedTuple):
    """(band, y, x) values as stored, and the (y, x) pixels that are nodata, if any are."""

    values: np.ndarray
    gaps: np.ndarray | None = None


class Source(ABC):
    """Bands of one type on one grid, in a file or an array."""

    name: str
    grid: Grid
    dtype: np.dtype
    #: (rows, columns) of the pieces to decode and cache; None if the pixels are in memory already.
    block_shape: tuple[int, int] | None = None
    files: tuple[Path, ...] = ()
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


class Reader:
    """Some bands of a source, read through the cache."""

    def __init__(self, source: Source, indices: Sequence[int], nodata: Sequence[float | None] | None = None) -> None:
        self.source, self.indices = source, tuple(indices)
        self.nodata = tuple(nodata or [None] * len(indices))
        # Never derived from the file's name or date, so a rewritten file cannot meet its old blocks.
        self.key = uuid4().hex

    def pieces(self, window: Window) -> Iterator[tuple[tuple[slice, slice], Block]]:
        """The parts of `window`, each with its place in it. They belong to the cache: do not change them."""
        shape = self.source.block_shape
        if shape is None or self._is_many_whole_blocks(window, shape):
            yield window.within(window), self.decode(window)
            return
        for extent in self.source.grid.tiles(*shape, touching=window):
            values, gaps = _cached_block(self, extent)
            shared = extent.overlap(window)
            rows, columns = shared.within(extent)
            yield shared.within(window), Block(values[:, rows, columns], None if gaps is None else gaps[rows, columns])

    def _is_many_whole_blocks(self, window: Window, shape: tuple[int, int]) -> bool:
        """Such a read is part of one pass over the source, which the cache would only slow."""
        limits, sides = (0, 0, *self.source.grid.shape), shape * 2
        aligned = all(
            edge % side == 0 or edge == limit for edge, side, limit in zip(window, sides, limits, strict=True)
        )
        return aligned and window.shape[0] * window.shape[1] >= 16 * shape[0] * shape[1]

    def read(self, window: Window) -> Block:
        """A new copy of `window`."""
        values = np.empty((len(self.indices), *window.shape), self.source.dtype)
        return Block(values, self.copy_to(values, None, window))

    def copy_to(self, values: np.ndarray, gaps: np.ndarray | None, window: Window) -> np.ndarray | None:
        """Cast `window` into `values` in one pass, and return `gaps` with this window's added."""
        for place, piece in self.pieces(window):
            with np.errstate(over="ignore"):  # what overflows float32 is a gap
                values[:, *place] = piece.values
            if piece.gaps is not None:
                gaps = np.zeros(window.shape, bool) if gaps is None else gaps
                gaps[place] |= piece.gaps
        return gaps

    def decode(self, window: Window) -> Block:
        values, gaps = self.source.load(self.indices, window)
        for band, nodata in zip(values, self.nodata, strict=True):
            gaps = union(gaps, band_gaps(band, nodata))
        return Block(values, gaps if gaps is not None and gaps.any() else None)

    @property
    def lane_bytes(self) -> int:
        """What the cache must hold for no block to be decoded twice within a lane of tiles."""
        height, width = self.source.block_shape or (0, 0)
        rows = min(self.source.grid.height, max(_TILE, height) + 2 * height + min(height, _TILE))
        columns = min(self.source.grid.width, max(_LANE, width) + 2 * width)
        return rows * columns * len(self.indices) * self.source.dtype.itemsize


def band_gaps(band: np.ndarray, nodata: float | None) -> np.ndarray | None:
    """Where one band holds no measurement; None if that is plainly nowhere."""
    if band.dtype.kind != "f":
        return band == int(nodata) if nodata is not None and float(nodata).is_integer() else None
    with np.errstate(over="ignore"):
        usable = float(band.min()) > -_HUGE and float(band.max()) < _HUGE
        gaps = None if usable else ~(np.abs(band) < _HUGE)
        return union(gaps, band == nodata) if nodata is not None and abs(nodata) < _HUGE else gaps


def union(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first | second


def cache_shape(native: tuple[int, int], grid: Grid, pixel_bytes: int) -> tuple[int, int]:
    """Whole native blocks, grouped until a read is worth its overhead: strips by 64 rows, tiles to 256 a side."""
    height, width = native
    striped = width >= grid.width
    width = grid.width if striped else width * max(1, 256 // width)
    height = min(height, max(1, _CACHE_CAP // 3 // (width * pixel_bytes)))  # a file may be one huge block
    rows = min(64 if striped else 256, 16 * MIB // (width * pixel_bytes))
    return min(height * max(1, rows // height), grid.height), width


def sample_windows(grid: Grid, block_shape: tuple[int, int], pixel_bytes: int) -> list[Window]:
    """The whole of a small scene; of a large one, a few blocks spread over it."""
    if grid.height * grid.width * pixel_bytes <= 32 * MIB:
        return grid.tiles(_TILE)
    height, width = min(block_shape[0], _TILE), min(block_shape[1], _TILE)
    count = int(np.clip(32 * MIB // (block_shape[0] * block_shape[1] * pixel_bytes), 4, 16))
    steps = np.arange(count) + 0.5
    spots = zip((steps / count * grid.height).astype(int), (steps * 0.618034 % 1 * grid.width).astype(int), strict=True)
    pixels = [Window(int(row), int(column), int(row) + 1, int(column) + 1) for row, column in spots]
    return sorted({grid.tiles(height, width, touching=pixel)[0] for pixel in pixels})


def sample(source: Source, indices: Sequence[int]) -> np.ndarray:
    """(band, pixel) stored values from a bounded sample."""
    windows = sample_windows(source.grid, source.block_shape or (_TILE, _TILE), len(indices) * source.dtype.itemsize)
    return np.hstack([source.load(tuple(indices), window).values.reshape(len(indices), -1) for window in windows])


class _Blocks(LRUCache):
    """Holds no more than the readers now alive need, so that memory does not grow with the scene."""

    def __init__(self) -> None:
        super().__init__(_CACHE_CAP, getsizeof=lambda block: sum(part.nbytes for part in block if part is not None))
        self.readers: WeakValueDictionary[str, Reader] = WeakValueDictionary()
        self.budget = _CACHE_FLOOR

    def serve(self, reader: Reader) -> None:
        if reader.key not in self.readers:
            self.readers[reader.key] = reader
            self.budget = max(_CACHE_FLOOR, sum(alive.lane_bytes for alive in self.readers.values()))

    def __setitem__(self, key: Any, block: Block) -> None:
        super().__setitem__(key, block)
        while self.currsize > self.budget and len(self) > 1:
            self.popitem()


_blocks, _turn = _Blocks(), Condition()


@cached(_blocks, key=lambda reader, extent: (reader.key, extent), condition=_turn)
def _cached_block(reader: Reader, extent: Window) -> Block:
    with _turn:
        _blocks.serve(reader)
    return reader.decode(extent)
