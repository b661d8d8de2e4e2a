"""What the rest of hemseg needs of a scene, wherever its pixels are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.tiling.grid import Grid, Window

MAX_BANDS = 2000


@dataclass(frozen=True)
class Reading:
    """How a scene's files were read. A model keeps it, to read such files the same way."""


class Scene(ABC):
    """Bands on a grid, read by window. Safe to share among threads, and to pickle for a worker."""

    name: str
    grid: Grid
    bands: tuple[str, ...]
    #: (rows, columns) of the pieces that are cheapest to read whole.
    block_shape: tuple[int, int] = (512, 512)
    #: The (band, y, x) float32 Dask array behind the scene, if reading means computing one.
    chunked: Any = None
    #: The files read.
    sources: tuple[Path, ...] = ()
    reading: Reading = Reading()

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """A new C-ordered (band, y, x) float32 array in physical units. A nodata pixel is NaN in every band."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the pixels may have."""
