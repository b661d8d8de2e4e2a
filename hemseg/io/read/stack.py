"""A scene made of bands from any sources: stored values in, physical float32 with NaN for gaps out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import groupby
from typing import Any, Self

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.blocks import GapTest, Invalid, Reader, Source, as_slice, share_cache, union
from hemseg.io.read.fill.search import Fill, Search, find_fill
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.resampling import Resampler
from hemseg.tiling.scene import MAX_BANDS, BandRecord, Scene, blank_incomplete


@dataclass(frozen=True)
class Band:
    """One band of a source. Its physical value is `scale` × stored + `offset`; `nodata` is a stored value."""

    source: Source
    index: int
    name: str = ""
    nodata: float | None = None
    scale: float = 1.0
    offset: float = 0.0
    #: As in `BandRecord`.
    common_name: str = ""
    date: str = ""
    units: str = ""
    side: bool = False
    #: Stored values that are gaps, beside `nodata`.
    invalid: Invalid = field(default_factory=Invalid)
    #: For a mask: the test for the pixels that it flags.
    flags: GapTest | None = None
    #: The masks that hide this band where they flag a pixel or do not reach.
    masks: tuple["Band", ...] = ()
    #: The same band in neighbouring tiles, which supply what this one lacks.
    neighbours: tuple["Band", ...] = ()
    #: Whether it is read unless `--bands` says otherwise.
    default: bool = True
    #: Its undeclared fill, if that is known and need not be searched for.
    fill: Fill | None = None
    #: The constants K1 and K2 that turn its radiance into a temperature.
    planck: tuple[float, float] | None = None

    @property
    def record(self) -> BandRecord:
        return BandRecord(self.name, self.common_name, self.date, self.units, self.side)

    @property
    def pieces(self) -> tuple["Band", ...]:
        return (self, *self.neighbours)

    @property
    def gap_test(self) -> GapTest:
        declared = () if self.nodata is None or np.isnan(self.nodata) else (self.nodata,)
        return self.flags or replace(self.invalid, values=declared + self.invalid.values)

    def each_piece(self, change: Callable[["Band"], "Band"]) -> "Band":
        return replace(change(self), neighbours=tuple(map(change, self.neighbours)))


class BandGroup:
    """Bands that share a grid, a date and masks. They are searched for fill together, and resampled together."""

    def __init__(self, members: Sequence[Band], readers: dict[Source, Reader], target: Grid, share: float) -> None:
        self.members, self.share, grid = tuple(members), share, members[0].source.grid
        self.resampler = Resampler(grid, target)
        #: The part of their own grid that the scene covers, and the part of the scene that they cover.
        self.extent = self.resampler.source_window(target.whole)
        self.footprint = self.extent and Resampler(target, grid).source_window(self.extent)
        self.runs = []
        for source, run in groupby(members, lambda band: band.source):
            entries = list(zip(readers[source].indices, readers[source].tests, strict=True))
            self.runs.append((readers[source], [entries.index((band.index, band.gap_test)) for band in run]))
        self.scale = np.array([band.scale for band in members], np.float32)[:, None, None]
        self.offset = np.array([band.offset for band in members], np.float32)[:, None, None]
        # No lock guards this: on a cluster, a thread that waited for it could be the one needed to compute the sample.
        self.known_fill = members[0].fill if self.extent else Fill()

    @property
    def fill(self) -> Fill:
        if self.known_fill is None:
            assert self.extent
            first = self.members[0]
            declared = first.nodata is not None or first.source.masked
            search = Search(first.source.dtype, len(self.members), self.share, declared, bool(first.date))
            self.known_fill = find_fill(self.stored, self.extent, search)
        return self.known_fill

    def stored(self, window: Window, out: np.ndarray | None = None) -> np.ndarray:
        """Stored values in a window of their own grid, with NaN for declared gaps."""
        out, start = np.empty((len(self.members), *window.shape), np.float32) if out is None else out, 0
        for reader, places in self.runs:
            reader.copy_to(out[start : start + len(places)], window, places, tests_only=bool(self.members[0].flags))
            start += len(places)
        return out

    def physical(self, window: Window, out: np.ndarray | None = None) -> np.ndarray:
        values = self.fill.blank(self.stored, window, self.extent or window, self.stored(window, out))
        if (self.scale != 1).any():
            values *= self.scale
        if self.offset.any():
            values += self.offset
        for band, member in zip(values, self.members, strict=True):
            if member.planck:
                band[:] = member.planck[1] / np.log1p(member.planck[0] / np.where(band > 0, band, np.nan))
        return values

    def covers(self, window: Window) -> bool:
        return self.footprint is not None and min(window.overlap(self.footprint).shape) > 0

    def read(self, window: Window, out: np.ndarray | None = None) -> np.ndarray:
        """Physical values in a window of the scene's grid."""
        out = np.empty((len(self.members), *window.shape), np.float32) if out is None else out
        if not self.covers(window):
            out[:] = np.nan
        elif self.resampler.shift is None:
            out[:] = self.resampler.average(self.physical, window)
        elif self.footprint:
            if (part := window.overlap(self.footprint)) != window:
                out[:] = np.nan
            self.physical(part.moved(*self.resampler.shift), out[:, *part.within(window)])
        return out


class BandStack(Scene):
    """Named bands, brought to `grid`."""

    def __init__(self, name: str, grid: Grid, members: Sequence[Band]) -> None:
        if len(members) > MAX_BANDS:
            raise HemsegError(
                f"{name} has {len(members):,} bands, but the limit is {MAX_BANDS:,}; pick some with --bands "
                "(a NumPy array must be laid out as band, y, x)"
            )
        if not (members and grid.height and grid.width):
            raise HemsegError(f"{name} is empty: {len(members)} bands of {grid.width} × {grid.height} pixels")
        self.name, self.grid, self.members = name, grid, tuple(members)
        self.bands = tuple(band.name for band in members)
        self.side = [band.side for band in members]
        pieces = [piece for band in members for piece in band.pieces]
        masks = list(dict.fromkeys(mask for piece in pieces for mask in piece.masks))
        readers = _readers([*pieces, *masks])
        share_cache(readers.values())
        self.origins = tuple(readers)
        self.sources = tuple(dict.fromkeys(file for source in self.origins for file in source.files))
        grouped = _grouped(members)
        self.groups = [BandGroup(list(found.values()), readers, grid, 1 / len(grouped)) for found in grouped.values()]
        #: For each group, the places of its bands, and whether it holds their first pieces rather than neighbours.
        self._places = [(as_slice(list(found)), not rank) for (rank, *_), found in grouped.items()]
        self.masks = {mask: BandGroup([mask], readers, grid, 0) for mask in masks}
        aligned = [group.members[0].source for group in self.groups if group.resampler.shift]
        shapes = [source.block_shape for source in aligned if source.block_shape]
        self.block_shape = max(shapes, key=lambda shape: shape[1], default=Scene.block_shape)

    @property
    def records(self) -> tuple[BandRecord, ...]:
        return tuple(band.record for band in self.members)

    def select(self, places: Sequence[int], names: Sequence[str]) -> Self:
        """Only these bands, under these names. Gaps in the others no longer count."""
        members = [replace(self.members[place], name=name) for place, name in zip(places, names, strict=True)]
        if list(places) != list(range(len(self.members))):
            return type(self)(self.name, self.grid, members)
        renamed = copy(self)  # with the blocks and the fill that it has found
        renamed.members, renamed.bands = tuple(members), tuple(names)
        return renamed

    def read(self, window: Window) -> np.ndarray:
        return blank_incomplete(self.observations(window))

    def observations(self, window: Window) -> np.ndarray:
        values = np.empty((len(self.bands), *window.shape), np.float32)
        flagged: dict[Band, np.ndarray] = {}
        for group, (places, first) in zip(self.groups, self._places, strict=True):
            if first and (not group.covers(window) or not self._read_group(group, window, values, places, flagged)):
                values[places] = np.nan
            elif not first and group.covers(window) and group.footprint:
                shared = window.overlap(group.footprint)
                found, held = (
                    np.empty((len(group.members), *shared.shape), np.float32),
                    values[:, *shared.within(window)],
                )
                if self._read_group(group, shared, found, slice(None), {}):
                    held[places] = np.where(np.isnan(held[places]), found, held[places])
        return blank_side_only(values, self.side)

    def _read_group(
        self,
        group: BandGroup,
        window: Window,
        out: np.ndarray,
        places: slice | list[int],
        flagged: dict[Band, np.ndarray],
    ) -> bool:
        """Put a group at `places` in `out`, unless its masks hide all of it. `flagged` keeps masks for the next."""
        hidden = None
        for mask in group.members[0].masks:
            if mask not in flagged:
                flagged[mask] = np.isnan(self.masks[mask].read(window)[0])
            hidden = union(hidden, flagged[mask] if flagged[mask].any() else None)
        if hidden is not None and hidden.all():
            return False
        part = group.read(window, out[places] if isinstance(places, slice) else None)
        if hidden is not None:
            np.copyto(part, np.nan, where=hidden)
        if not isinstance(places, slice):
            out[places] = part
        return True

    def fingerprint(self) -> str:
        numbers = {source: number for number, source in enumerate(self.origins)}
        bands = [with_sources(band, numbers.get) for band in self.members]
        grid = (self.grid.shape, tuple(self.grid.transform), self.grid.crs and self.grid.crs.to_wkt())
        pixels = [source.fingerprint() for source in self.origins]
        return sha256(repr((pixels, bands, grid)).encode()).hexdigest()


def with_sources(band: Band, exchange: Callable[[Any], Any]) -> Band:
    """The band, its masks and its neighbours, each with another source."""
    masks, neighbours = (tuple(with_sources(b, exchange) for b in some) for some in (band.masks, band.neighbours))
    return replace(band, source=exchange(band.source), masks=masks, neighbours=neighbours)


def blank_side_only(values: np.ndarray, side: Sequence[bool]) -> np.ndarray:
    """Make nodata of the pixels that only side layers cover, in place."""
    if any(side) and not all(side):
        empty = np.ones(values.shape[1:], bool)
        for band, is_side in zip(values, side, strict=True):
            if not is_side and not np.logical_and(empty, np.isnan(band), out=empty).any():
                return values
        np.copyto(values, np.nan, where=empty)
    return values


def _readers(bands: Iterable[Band]) -> dict[Source, Reader]:
    """One reader for each source, since a file's bands are often decoded together whichever are wanted."""
    entries: dict[Source, dict[tuple[int, GapTest], None]] = {}
    for band in bands:
        entries.setdefault(band.source, {})[band.index, band.gap_test] = None
    return {source: Reader(source, *zip(*found, strict=True)) for source, found in entries.items()}


def _grouped(members: Sequence[Band]) -> dict[tuple, dict[int, Band]]:
    """Bands by their places. A file with several bands is a group; files with one each make a group together."""
    sizes = Counter((piece.source, band.date) for band in members for piece in band.pieces)
    groups: dict[tuple, dict[int, Band]] = {}
    for place, band in enumerate(members):
        for rank, piece in enumerate(band.pieces):
            source, grid = piece.source, piece.source.grid
            own = source if sizes[source, band.date] > 1 else None
            key = (rank, grid.shape, grid.transform, str(grid.crs), band.date, band.side, piece.masks, own)
            groups.setdefault((*key, source.dtype), {})[place] = piece
    return dict(sorted(groups.items(), key=lambda item: item[0][0]))
