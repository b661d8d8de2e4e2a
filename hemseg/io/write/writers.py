"""What every output format's writer has in common."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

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


class Writer(ABC):
    """Takes one layer's tiles, as stored, in any order, and leaves the finished output at `draft`."""

    def __init__(self, job: Job, layer: Layer, draft: Path) -> None:
        self.layer, self.draft, self.grid = layer, draft, job.scene.grid

    @abstractmethod
    def write(self, window: Window, values: np.ndarray) -> None:
        """Store one tile."""

    @abstractmethod
    def finish(self) -> None:
        """Complete the output, or raise OSError."""

    @abstractmethod
    def close(self) -> None:
        """Let go of open files, finished or not."""
