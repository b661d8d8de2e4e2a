"""What fitting and scoring need of labelled pixels, wherever they come from."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from rasterio.crs import CRS

from hemseg.legend import Legend
from hemseg.tiling.grid import Grid, Window

UNLABELLED = -1
#: The side of the tiles by which samples are counted.
CELL = 512
#: In this field, `hemseg sample` says how it chose each point: "stratum3_17", or "uncertain_17".
ID_FIELD, STRATUM, UNCERTAIN = "sample_id", "stratum", "uncertain"

Kind = Literal["polygons", "points", "sparse mask", "dense map"]


@dataclass(frozen=True)
class VectorLayer:
    """The rows of a vector file or table: shapely geometries (None where missing), and columns by name."""

    name: str
    geometries: np.ndarray
    crs: CRS | None
    attributes: dict[str, np.ndarray]
    #: What the user would look a row up by, and what that is called: a "fid", a "line" or an "index".
    ids: np.ndarray
    id_name: str
    sources: tuple[Path, ...] = ()

    def __len__(self) -> int:
        return len(self.geometries)

    def select(self, which: np.ndarray) -> "VectorLayer":
        attributes = {name: values[which] for name, values in self.attributes.items()}
        return replace(self, geometries=self.geometries[which], attributes=attributes, ids=self.ids[which])


@dataclass(frozen=True)
class Origin:
    """The layer that samples came from. Its row `rows[i]` covers the patch `patches[i]`."""

    layer: VectorLayer
    rows: np.ndarray
    patches: np.ndarray
    #: Whether the field of classes holds codes, and not names.
    has_codes: bool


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
    #: What is held out whole, in words.
    unit: str = "connected patches"
    #: Whether regions of several classes form groups, as those of one block do. `region // len(legend)` numbers them.
    grouped: bool = False
    origin: Origin | None = None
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

        A region holds one class, and is never split between training and test. It is one patch, or several that
        belong together: points that crowd a field, or the samples of one group.
        """

    def patches(self, window: Window) -> np.ndarray:
        """As `regions`, but for each polygon, point, connected part of a sparse mask, or class's part of a block."""
        return self.regions(window)

    def groups_of(self, regions: np.ndarray) -> np.ndarray:
        """For region ids, one id for all that is held out together, whatever its classes."""
        return regions // len(self.legend) if self.grouped else regions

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


def sample_ids(attributes: dict[str, np.ndarray]) -> list[str]:
    """Each row's `ID_FIELD` in lower case; none if there is no such field."""
    ids = next((values for name, values in attributes.items() if name.casefold() == ID_FIELD), ())
    return [str(each).strip().casefold() for each in ids]


def drawn_strata(attributes: dict[str, np.ndarray]) -> np.ndarray | None:
    """The stratum in which `hemseg sample` drew each row, and -1 for other rows. None if it drew none."""
    found = [re.fullmatch(rf"{STRATUM}(\d+)_\d+", each) for each in sample_ids(attributes)]
    return np.array([int(match[1]) if match else -1 for match in found]) if any(found) else None
