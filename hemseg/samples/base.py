"""What fitting and scoring need of labelled pixels, wherever they come from."""

from abc import ABC, abstractmethod

import numpy as np

from hemseg.legend import Legend
from hemseg.tiling.grid import Grid, Window

UNLABELLED = -1
#: The side of the tiles by which samples are counted.
CELL = 512


class Samples(ABC):
    """Labels on a scene's grid, read by window. Safe to share among threads, and to pickle for a worker."""

    name: str
    grid: Grid
    legend: Legend
    #: Labelled pixels by class index, for each of `grid.tiles(CELL)` that holds any, row by row.
    counts: dict[Window, np.ndarray]

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """(y, x) int16 indices into the legend, or `UNLABELLED`."""

    @abstractmethod
    def regions(self, window: Window) -> np.ndarray:
        """(y, x) int64 ids, the same in any window, that mean something only where `read` has a label.

        A region holds one class and is the unit of splitting and resampling: a polygon, a point, a connected patch
        of a sparse mask, or a class's part of one spatial block of a dense map.
        """
