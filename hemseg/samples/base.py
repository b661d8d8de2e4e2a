"""What fitting and scoring need of labelled pixels, wherever they come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from hemseg.legend import Legend
from hemseg.tiling.grid import Grid, Window

UNLABELLED = -1
#: The side of the tiles by which samples are counted.
CELL = 512

Kind = Literal["polygons", "points", "sparse mask", "dense map"]


@dataclass(frozen=True)
class Points:
    """One entry for each labelled point on the grid, also where several share a pixel."""

    rows: np.ndarray
    columns: np.ndarray
    #: Indices into the legend.
    classes: np.ndarray
    #: The file's other columns, by name. Those of a CSV file are text.
    attributes: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: np.ndarray) -> "Points":
        attributes = {name: values[which] for name, values in self.attributes.items()}
        return Points(self.rows[which], self.columns[which], self.classes[which], attributes)


class Samples(ABC):
    """Labels on a scene's grid, read by window. Safe to share among threads, and to pickle for a worker."""

    name: str
    grid: Grid
    legend: Legend
    #: Labelled pixels by class index, for each of `grid.tiles(CELL)` that holds any, row by row.
    counts: dict[Window, np.ndarray]
    kind: Kind = "sparse mask"
    #: The side of the spatial blocks, if regions are cut from blocks.
    block: int | None = None
    #: False if the codes were made up for text labels, so that only the names identify the classes.
    coded: bool = True
    #: The points one by one, if the kind is "points".
    points: Points | None = None
    #: The files read.
    sources: tuple[Path, ...] = ()

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """(y, x) int16 indices into the legend, or `UNLABELLED`."""

    @abstractmethod
    def regions(self, window: Window) -> np.ndarray:
        """(y, x) int64 ids, the same in any window, that mean something only where `read` has a label.

        A region holds one class and is the unit of splitting and resampling: a polygon, a point, a connected patch
        of a sparse mask, or a class's part of one spatial block of a dense map.
        """

    @property
    def totals(self) -> np.ndarray:
        """Labelled pixels by class index."""
        return sum(self.counts.values(), np.zeros(len(self.legend), np.int64))

    def __repr__(self) -> str:
        totals, width = self.totals, max(map(len, self.legend.names))
        blocks = f" in blocks of {self.block} px" if self.block else ""
        heading = (
            f"<Samples {self.name}: {self.kind}{blocks}, {totals.sum():,} of {self.grid.width} × {self.grid.height} px>"
        )
        classes = zip(self.legend.codes, self.legend.names, totals, strict=True)
        return "\n".join([heading, *(f"{code:>7}  {name:<{width}}  {total:>11,} px" for code, name, total in classes)])
