"""What the rest of hemseg needs of a scene, wherever its pixels are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.tiling.grid import Grid, Window

MAX_BANDS = 2000


@dataclass(frozen=True)
class BandRecord:
    """What a band measures. A model keeps these, to find its bands in another scene."""

    name: str
    #: The name that sensors share, such as "red"; "" if unknown.
    common_name: str = ""
    #: The day of the observation, as "2024-05-01"; "" if unknown.
    date: str = ""
    units: str = ""
    #: Whether it is a side layer, such as elevation. A pixel that has nothing else is nodata.
    side: bool = False


@dataclass(frozen=True)
class Rescaling:
    """The scale and offset that a band was read with, in place of those in its file."""

    band: str
    scale: float
    offset: float
    #: What the file gave. A file that differs in these is in other units, and is left as it is.
    dtype: str
    file_scale: float
    file_offset: float


@dataclass(frozen=True)
class Reading:
    """How a scene's files were read. A model keeps it, to read such files the same way."""

    bands: tuple[BandRecord, ...] = ()
    #: If `--bands` picked them: their numbers, from 1, among the `band_count` that the files have.
    numbers: tuple[int, ...] = ()
    band_count: int = 0
    #: The items of `--bands` that gave a band a common name, such as "nir=4".
    aliases: tuple[str, ...] = ()
    rescalings: tuple[Rescaling, ...] = ()
    #: `--nodata`, with no values for "none", and the data types that it was given for.
    nodata: tuple[float, ...] | None = None
    dtypes: tuple[str, ...] = ()
    resolution: float | None = None
    #: The unit of `resolution`, such as "metre".
    resolution_unit: str = ""
    #: False after `--mask none`.
    quality_masks: bool = True
    #: Whether files under their makers' names are products, in reflectance. For version 1 models they were not.
    products: bool = False


class Scene(ABC):
    """Bands on a grid, read by window. Safe to share among threads, and to pickle for a worker."""

    name: str
    grid: Grid
    bands: tuple[str, ...]
    #: (rows, columns) of the pieces that are cheapest to read whole.
    block_shape: tuple[int, int] = (512, 512)
    #: The files read.
    sources: tuple[Path, ...] = ()
    reading: Reading = Reading()

    @property
    def records(self) -> tuple[BandRecord, ...]:
        return tuple(map(BandRecord, self.bands))

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """A new C-ordered (band, y, x) float32 array in physical units. A gap in any band is NaN in every band."""

    def observations(self, window: Window) -> np.ndarray:
        """As `read`, but with NaN only in the bands that lack a value. A nodata pixel is NaN in every band."""
        return self.read(window)

    @property
    def chunked_observations(self) -> Any:
        """The `observations` as a Dask array with one chunk of bands, if reading means computing one; else None."""
        return None

    @property
    def chunked(self) -> Any:
        """As `chunked_observations`, with the values that `read` gives."""
        array = self.chunked_observations
        return None if array is None else array.map_blocks(_complete_copy, dtype=np.float32)

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the pixels may have."""


def blank_incomplete(values: np.ndarray) -> np.ndarray:
    """Set every band of a (band, y, x) array to NaN where any is, in place."""
    if len(values) > 1 and values.size and np.isnan(values.min()):
        np.copyto(values, np.nan, where=np.isnan(values).any(0))
    return values


def _complete_copy(values: np.ndarray) -> np.ndarray:
    return blank_incomplete(values.copy())
