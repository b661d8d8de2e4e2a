"""A scene made of bands from any sources: stored values in, physical float32 with NaN for nodata out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby, product
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hemseg.errors import HemsegError
from hemseg.io.read.blocks import Block, Reader, Source, union
from hemseg.io.read.regridding import resample
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.scene import MAX_BANDS, Scene


@dataclass(frozen=True)
class Band:
    """One band of a source. Its physical value is `scale` × stored + `offset`; `nodata` is a stored value."""

    source: Source
    index: int
    name: str = ""
    nodata: float | None = None
    scale: float = 1.0
    offset: float = 0.0


def require_real(name: str, dtype: DTypeLike) -> None:
    kind = np.dtype(dtype).kind
    if kind == "c":
        raise HemsegError(f"{name} holds complex values, but bands must be real; take the amplitude first")
    if kind not in "biuf":
        raise HemsegError(f"{name} holds values of type {np.dtype(dtype)}, but bands must be numbers")


class MemorySource(Source):
    """A (band, y, x) NumPy array, masked or not."""

    def __init__(self, name: str, array: np.ndarray, grid: Grid) -> None:
        require_real(name, array.dtype)
        self.name, self.array, self.grid, self.dtype = name, array, grid, array.dtype
        self.masked = np.ma.isMaskedArray(array)

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        return pick_bands(self.array[:, *window.slices], indices)

    def fingerprint(self) -> str:
        digest = sha256(repr((self.array.shape, self.dtype)).encode())
        for window in self.grid.tiles(512):
            for part in self.load(tuple(range(len(self.array))), window):
                digest.update(b"" if part is None else np.ascontiguousarray(part).data)
        return digest.hexdigest()


def pick_bands(array: np.ndarray, indices: tuple[int, ...]) -> Block:
    """Bands of a (band, y, x) array, uncopied if they are consecutive. What is masked is a gap."""
    span = range(indices[0], indices[-1] + 1)
    picked = array[span.start : span.stop] if indices == tuple(span) else array[list(indices)]
    gaps: Any = np.ma.getmaskarray(picked).any(0) if np.ma.is_masked(picked) else None
    return Block(np.ma.getdata(picked), gaps)


class SameGrid:
    """Reads bands that lie on one grid."""

    def __init__(self, members: Sequence[Band]) -> None:
        self.grid, self.count = members[0].source.grid, len(members)
        runs = [list(run) for _, run in groupby(members, lambda band: band.source)]
        self.readers = [Reader(run[0].source, [b.index for b in run], [b.nodata for b in run]) for run in runs]
        self.scale = np.array([band.scale for band in members], np.float32)[:, None, None]
        self.offset = np.array([band.offset for band in members], np.float32)[:, None, None]

    def stored(self, window: Window) -> Block:
        values, gaps, start = np.empty((self.count, *window.shape), np.float32), None, 0
        for reader in self.readers:
            gaps = reader.copy_to(values[start : start + len(reader.indices)], gaps, window)
            start += len(reader.indices)
        return Block(values, gaps)

    def read(self, window: Window, collar: tuple[float, ...] = ()) -> np.ndarray:
        values, gaps = self.stored(window)
        for fill in collar:
            if (values[0] == fill).any():
                gaps = union(gaps, (values == fill).all(0))
        if gaps is not None:
            np.copyto(values, np.nan, where=gaps)
        if (self.scale != 1).any():
            values *= self.scale
        if self.offset.any():
            values += self.offset
        return values

    def corners(self) -> Iterator[np.ndarray]:
        for row, column in product((0, self.grid.height - 1), (0, self.grid.width - 1)):
            yield self.stored(Window(row, column, row + 1, column + 1)).values.ravel()


class BandStack(Scene):
    """Named bands, brought to `grid`. Where `mask` has gaps, so has the scene."""

    def __init__(
        self, name: str, grid: Grid, members: Sequence[Band], mask: Band | None = None, find_collar: bool = True
    ) -> None:
        if len(members) > MAX_BANDS:
            raise HemsegError(
                f"{name} has {len(members):,} bands, but the limit is {MAX_BANDS:,}; pick some with --bands "
                "(a NumPy array must be laid out as band, y, x)"
            )
        if not (members and grid.height and grid.width):
            raise HemsegError(f"{name} is empty: {len(members)} bands of {grid.width} × {grid.height} pixels")
        self.name, self.grid, self.members, self.mask = name, grid, tuple(members), mask
        self.find_collar = find_collar
        self.known_collar: tuple[float, ...] | None = None
        self.bands = tuple(band.name for band in members)
        self.origins = tuple(dict.fromkeys(band.source for band in (*members, mask) if band))
        self.sources = tuple(dict.fromkeys(file for source in self.origins for file in source.files))
        shapes = [source.block_shape for source in self.origins if source.block_shape and source.grid == grid]
        self.block_shape = max(shapes, key=lambda shape: shape[1], default=Scene.block_shape)
        self.groups = [(places, SameGrid([members[place] for place in places])) for places in _by_grid(members)]
        self._screen = SameGrid([mask]) if mask else None

    def select(self, places: Sequence[int], names: Sequence[str]) -> Self:
        """Only these bands, under these names. Gaps in the others no longer count."""
        members = [replace(self.members[place], name=name) for place, name in zip(places, names, strict=True)]
        return type(self)(self.name, self.grid, members, self.mask, self.find_collar)

    @property
    def may_have_collar(self) -> bool:
        declared = any(band.nodata is not None or band.source.masked for band in self.members)
        return self.find_collar and self.grid.crs is not None and not declared

    @property
    def collar(self) -> tuple[float, ...]:
        """Undeclared fill values: those of the usual ones that a corner holds in every band."""
        # Python 3.11's cached_property locks, which stalls the cluster threads that must compute the corners.
        if self.known_collar is None:
            self.known_collar = self._corner_fills()
        return self.known_collar

    def _corner_fills(self) -> tuple[float, ...]:
        if not self.may_have_collar:
            return ()
        corners = np.hstack([list(group.corners()) for _, group in self.groups])
        fills = [-9999, -32768]
        if all(band.source.dtype.kind in "iu" for band in self.members):
            fills += [0, np.iinfo(self.members[0].source.dtype).max]
        return tuple(fill for fill in fills if (corners == np.float32(fill)).all(1).any())

    def read(self, window: Window) -> np.ndarray:
        if len(self.groups) == 1:
            values = self._on_grid(self.groups[0][1], window, self.collar)
        else:
            values, gaps = np.empty((len(self.bands), *window.shape), np.float32), np.zeros(window.shape, bool)
            for places, group in self.groups:
                values[places] = self._on_grid(group, window, self.collar)
                gaps |= np.isnan(values[places[0]])
            np.copyto(values, np.nan, where=gaps)
        if self._screen:
            np.copyto(values, np.nan, where=np.isnan(self._on_grid(self._screen, window, ())))
        return values

    def _on_grid(self, group: SameGrid, window: Window, collar: tuple[float, ...]) -> np.ndarray:
        if group.grid == self.grid:
            return group.read(window, collar)
        return resample(lambda part: group.read(part, collar), group.count, group.grid, self.grid, window)

    def fingerprint(self) -> str:
        bands = [(self.origins.index(b.source), b.index, b.nodata, b.scale, b.offset) for b in self.members]
        grid = (self.grid.shape, tuple(self.grid.transform), self.grid.crs and self.grid.crs.to_wkt())
        pixels = [source.fingerprint() for source in self.origins]
        return sha256(repr((pixels, bands, grid, self.find_collar)).encode()).hexdigest()


def _by_grid(members: Sequence[Band]) -> list[list[int]]:
    groups: dict[tuple, list[int]] = {}
    for place, band in enumerate(members):
        groups.setdefault((band.source.grid.shape, tuple(band.source.grid.transform)), []).append(place)
    return list(groups.values())
