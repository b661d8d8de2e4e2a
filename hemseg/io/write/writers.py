"""What every output format's writer has in common."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer


def stored_dtype(layer: Layer) -> np.dtype:
    return np.dtype("uint16") if layer.precision else layer.dtype


def stored_nodata(layer: Layer) -> float:
    return np.iinfo(np.uint16).max if layer.precision else layer.nodata


def chunk_shape(job: Job, layer: Layer) -> tuple[int, ...]:
    """Chunks that no two tiles share, so that each is written once, by one worker."""
    grid = job.scene.grid
    divisors = (side for side in range(min(job.tile, 1024), 127, -1) if job.tile % side == 0)
    side = 512 if job.tile >= max(grid.shape) else next(divisors, job.tile)
    return *([min(len(layer.bands), 8)] if layer.bands else []), min(side, grid.height), min(side, grid.width)


def padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`values` in the corner of a block of this shape. Files store whole blocks, also at their edges."""
    if values.shape == shape:
        return values
    return np.pad(values, [(0, whole - part) for whole, part in zip(shape, values.shape, strict=True)])


def deflate(values: np.ndarray) -> bytes:
    """A zlib stream, which every reader knows. ISA-L is four times as fast as zlib, and as fast as Zstandard."""
    return isal_zlib.compress(np.ascontiguousarray(values).data, 1)


class StoredTile(NamedTuple):
    """One layer's values in a window, as files hold them. `shown` has a bit for each class of the map there."""

    window: Window
    values: np.ndarray
    shown: int


class Writer(AbstractContextManager):
    """Takes one layer's tiles in any order, and leaves the finished output at `draft`, which will become `target`.

    Leaving its `with` block closes its files, finished or not.
    """

    #: The part of the work that workers do. It must pickle.
    encode: Callable[[StoredTile], Any]

    def __init__(self, job: Job, layer: Layer, target: Path, draft: Path) -> None:
        self.layer, self.target, self.draft, self.grid = layer, target, draft, job.scene.grid

    def finished_tiles(self) -> dict[tuple[int, int], int]:
        """The tiles that are already written, by top and left, each with its `shown`."""
        return {}

    @abstractmethod
    def write(self, encoded: Any) -> None:
        """Store what `encode` gave for one tile."""

    @abstractmethod
    def finish(self) -> None:
        """Complete the output, or raise OSError."""
