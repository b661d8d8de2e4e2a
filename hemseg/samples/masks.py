"""Samples from a raster of class codes: a sparse training mask, or a dense reference map."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt, prod
from operator import attrgetter
from threading import Lock
from uuid import uuid4

import numpy as np
from cachetools import LRUCache, cached

from hemseg.errors import HemsegError, SamplesElsewhereError
from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend
from hemseg.samples.base import CELL, UNLABELLED, Kind, Samples
from hemseg.samples.crowds import group_crowds
from hemseg.samples.runs import Runs, RunSamples, connected, encode, numbered_by_first_pixel, stride
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window

#: A mask is dense if it labels more than this share of the cells that it labels at all.
DENSE_SHARE = 0.3
#: A sparse mask with more runs than this stays on disk, and is cut into blocks like a dense one.
MAX_RUNS = 1_000_000
_BLOCKS_WANTED = 400
_BLOCK_SIDES = (256, 128, 64, 32, 16)
# Cells are decoded side by side, so that a striped file's rows are decoded only once.
_SCAN_WIDTH = 24 * CELL
#: Recently read windows of all dense maps. They must not be changed.
_RECENT: LRUCache = LRUCache(32 << 20, getsizeof=attrgetter("nbytes"))


@dataclass(frozen=True)
class Mask:
    """Integer codes on a grid. `blank` means unlabelled, and fills all that lies outside `footprint`."""

    name: str
    grid: Grid
    read: Callable[[Window], np.ndarray]
    blank: int
    footprint: Window


class BlockSamples(Samples):
    """Samples that stay in their raster. A region is one class's part of one block."""

    block: int
    grouped = True

    def __init__(self, mask: Mask, kind: Kind, legend: Legend, counts: dict[Window, np.ndarray], block: int) -> None:
        self.name, self.grid, self.kind = mask.name, mask.grid, kind
        self.legend, self.counts, self.block = legend, counts, block
        self.unit = f"blocks of {block} px"
        self._mask, self._identity = mask, uuid4()
        self._indices = np.full(legend.codes[-1] + 2, UNLABELLED, np.int16)
        self._indices[list(legend.codes)] = np.arange(len(legend))

    def read(self, window: Window) -> np.ndarray:
        return self._decode(window).copy()

    def regions(self, window: Window) -> np.ndarray:
        per_block = len(self.legend)
        per_row = per_block * -(-self.grid.width // self.block)
        ids = self._decode(window) + np.arange(*window.ranges[1]) // self.block * per_block
        ids += np.arange(*window.ranges[0])[:, None] // self.block * per_row
        return ids

    @cached(_RECENT, key=lambda self, window: (self._identity, window), lock=Lock())
    def _decode(self, window: Window) -> np.ndarray:
        codes = self._mask.read(window)
        indices = self._indices.take(codes, mode="clip")
        if self._mask.blank < 0:  # clipped to 0, which may be a class
            indices[codes < 0] = UNLABELLED
        return indices


def mask_samples(mask: Mask, declared: Legend | None, find_crowds: bool) -> Samples:
    """Scan a mask once. Its classes are the codes found, with the names and colours that its file declares."""
    tallies, pieces = _scan(mask)
    if not (codes := set().union(*tallies.values())):
        raise SamplesElsewhereError(f"{mask.name} labels no pixel of the scene; give each sample pixel a class code")
    legend = declared.with_codes(codes) if declared else Legend.of(codes)
    counts = {cell: np.array([tallies[cell].get(code, 0) for code in legend.codes]) for cell in sorted(tallies)}
    area = sum(prod(cell.overlap(mask.footprint).shape) for cell in counts)
    dense = sum(count.sum() for count in counts.values()) > DENSE_SHARE * area
    if dense or pieces is None:
        block = next((side for side in _BLOCK_SIDES if side <= isqrt(area // _BLOCKS_WANTED)), _BLOCK_SIDES[-1])
        return BlockSamples(mask, "dense map" if dense else "sparse mask", legend, counts, block)
    runs = Runs.joined(pieces)
    runs = runs._replace(values=np.searchsorted(legend.codes, runs.values)).select(runs.starts.argsort(kind="stable"))
    parts = connected(runs, mask.grid)
    patches = numbered_by_first_pixel(parts, len(parts))[parts]
    samples = RunSamples(mask.name, "sparse mask", mask.grid, legend, runs, patches)
    if find_crowds:
        group_crowds(samples)
    return samples


def _scan(mask: Mask) -> tuple[dict[Window, dict[int, int]], list[Runs] | None]:
    """Pixels by code for each labelled cell, and the labelled runs unless there are too many."""
    tallies: dict[Window, dict[int, int]] = {}
    pieces: list[Runs] = []
    codes: set[int] = set()
    room = MAX_RUNS

    def scan_strip(strip: Window) -> list[tuple[Window, dict[int, int], Runs | None]]:
        values, found = mask.read(strip), []
        labelled = (values != mask.blank).any(axis=0)
        for cell in mask.grid.tiles(CELL, touching=strip):
            if labelled[cell.within(strip)[1]].any():
                runs = encode(values[cell.within(strip)])
                runs = runs.select(runs.values != mask.blank)
                found.append((cell, _tally(runs, mask.name), _placed(runs, cell, mask.grid) if room >= 0 else None))
        return found

    for found in map_threads(scan_strip, mask.grid.tiles(CELL, _SCAN_WIDTH, touching=mask.footprint)):
        for cell, tallies[cell], runs in found:
            codes.update(tallies[cell])
            if runs is not None and room >= 0:
                pieces.append(runs)
                room -= len(runs.starts)
        if len(codes) > MAX_CLASSES:
            raise HemsegError(
                f"{mask.name} holds at least {len(codes)} different values, but the limit is {MAX_CLASSES} classes; "
                "give a raster of class codes, not of measurements or ids"
            )
    return tallies, pieces if room >= 0 else None


def _tally(runs: Runs, name: str) -> dict[int, int]:
    for extreme in (int(runs.values.min()), int(runs.values.max())):
        if not 0 <= extreme <= MAX_CODE:
            raise HemsegError(
                f"{name} holds the value {extreme}, but class codes must lie in 0 to {MAX_CODE}; "
                f"if it marks pixels without a label, give --unlabelled={extreme}, or declare it as nodata"
            )
    pixels = np.bincount(runs.values.astype(np.intp), runs.lengths)
    return {int(code): int(pixels[code]) for code in np.flatnonzero(pixels)}


def _placed(runs: Runs, cell: Window, grid: Grid) -> Runs:
    rows, columns = np.divmod(runs.starts, cell.shape[1])
    return Runs((rows + cell.top) * stride(grid) + columns + cell.left, runs.lengths.astype(np.int16), runs.values)
