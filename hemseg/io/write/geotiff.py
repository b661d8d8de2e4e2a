"""Write a layer as a Cloud Optimized GeoTIFF, compressing each block once, on the worker that computed it.

Blocks wait in a scratch file, and are copied into the format's order at the end. GDAL cannot take compressed blocks:
its own way is to store the raw values, read them for the overviews, and read them again to compress them, mostly on
one thread. On two threads that takes twice as long (workflows/geotiff_writing.py).
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hemseg.io.write.cog import CogLayout
from hemseg.io.write.writers import StoredTile, Writer, deflate, padded, stored_dtype
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Layer

_SMALLEST_OVERVIEW = 512


class _Piece(NamedTuple):
    """A whole block, compressed band by band; or, if it has a `part`, the raw values of all bands there."""

    level: int
    block: Window
    streams: list[bytes]
    part: Window | None = None


@dataclass(frozen=True)
class _Pyramid:
    """The image and its overviews. Each level keeps every few rows and columns of the last, so only real values."""

    levels: tuple[Grid, ...]
    #: How many times smaller the level after each one is.
    steps: tuple[int, ...]
    side: int

    def __call__(self, tile: StoredTile) -> list[_Piece]:
        return self.encode(tile.window, tile.values, 0)

    def encode(self, window: Window, values: np.ndarray, first_level: int) -> list[_Piece]:
        """Compress a window at each level in turn, up to the first whose blocks it shares with other windows."""
        values, pieces = values.reshape(-1, *window.shape), []
        for level, grid in list(enumerate(self.levels))[first_level:]:
            fills_blocks = grid.padded(window, 0, self.side) == window
            for block in grid.tiles(self.side, touching=window):
                part = block.overlap(window)
                bands = values[:, *part.within(window)]
                if fills_blocks:
                    pieces.append(_Piece(level, block, [deflate(padded(band, (self.side,) * 2)) for band in bands]))
                else:
                    pieces.append(_Piece(level, block, [bands.tobytes()], part))
            if not fills_blocks:
                break
            step = self.steps[level]
            window, values = _shrunk(window, step), values[:, ::step, ::step]
        return pieces


def _shrunk(window: Window, step: int) -> Window:
    return Window(*(-(-edge // step) for edge in window))


class GeoTiffWriter(Writer):
    def __init__(self, job: Job, layer: Layer, target: Path, draft: Path) -> None:
        super().__init__(job, layer, target, draft)
        # Measurements compress badly, so they go without the largest overview, which would add a quarter.
        levels, steps = [Grid(*self.grid.shape)], [2 if layer.legend else 4]
        while max(levels[-1].shape) > _SMALLEST_OVERVIEW:
            levels.append(Grid(*_shrunk(levels[-1].whole, steps[-1]).shape))
            steps.append(2)
        side = next((side for side in (256, 192, 128, 64) if job.tile % side == 0), 128)  # tiles fill whole blocks
        self.encode = self.pyramid = _Pyramid(tuple(levels), tuple(steps), side)
        self.n_bands = len(layer.bands) if layer.bands else 1
        #: For each level, the (band, row, column, 2) start and size of its blocks in the scratch file.
        self.extents = [np.zeros((self.n_bands, *(-(-n // side) for n in grid.shape), 2), np.int64) for grid in levels]
        #: For each level and unfinished block, the window, start and size of its parts.
        self.parts: list[dict[Window, list[tuple[Window, int, int]]]] = [defaultdict(list) for _ in levels]
        folder = draft.with_name("scratch")
        folder.mkdir()
        self.layout = CogLayout(self.grid, layer, [grid.shape for grid in levels], side, folder)
        self.scratch = (folder / "blocks").open("w+b")

    def write(self, encoded: list[_Piece]) -> None:
        for level, block, streams, part in encoded:
            extents = [(self.scratch.tell(), self.scratch.write(stream)) for stream in streams]
            if part:
                self.parts[level][block].append((part, *extents[0]))
            else:
                self.extents[level][:, block.top // self.pyramid.side, block.left // self.pyramid.side] = extents

    def finish(self) -> None:
        for level, unfinished in enumerate(self.parts):
            self.scratch.flush()
            for pieces in map_threads(partial(self._join, level), list(unfinished)):
                self.write(pieces)
        self.scratch.close()
        self.layout.write(self.draft, Path(self.scratch.name), self.extents)

    def _join(self, level: int, block: Window) -> list[_Piece]:
        """Put a block together from its parts, and encode it."""
        values = np.empty((self.n_bands, *block.shape), stored_dtype(self.layer))
        with Path(self.scratch.name).open("rb") as scratch:
            for part, start, size in self.parts[level][block]:
                scratch.seek(start)
                stored = np.frombuffer(scratch.read(size), values.dtype)
                values[:, *part.within(block)] = stored.reshape(-1, *part.shape)
        return self.pyramid.encode(block, values, level)

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # a full disk, which a write has reported
            self.scratch.close()
