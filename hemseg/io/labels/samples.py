"""Open labelled pixels from a mask, a vector file or a table of points."""

import logging
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS
from rasterio.errors import CRSError

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.read.adapters import grid_of
from hemseg.samples.base import Samples
from hemseg.samples.masks import mask_samples
from hemseg.samples.placement import place_mask
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

_VECTOR_SUFFIXES = (
    ".gpkg",
    ".shp",
    ".zip",
    ".geojson",
    ".json",
    ".fgb",
    ".kml",
    ".gdb",
    ".csv",
    ".tsv",
    ".txt",
)


def open_samples(
    source: Any, like: Any, field: str | None = None, layer: str | None = None, crs: Any = None
) -> Samples:
    """Labels on the grid of `like`, a scene or a map, reprojected as needed.

    `source` is a raster file or array of class codes, a file of polygons or points, or a CSV file of points.
    `field` and `layer` say where a vector file keeps its classes. `crs`, such as "EPSG:32633", is that of the
    source's coordinates, in place of any that it declares.
    """
    grid = grid_of(like)
    if isinstance(source, Samples):
        if source.grid != grid:
            raise HemsegError(f"{source.name} was opened for another grid; open it again, with this scene as `like`")
        return source
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in _VECTOR_SUFFIXES:
        from hemseg.io.labels.vectors import open_vectors

        samples = open_vectors(Path(source), grid, field, layer, _parse_crs(crs))
    else:
        samples = _open_mask(source, grid, _parse_crs(crs))
    totals = samples.totals
    log.info("%s (%s): %s labelled pixels in %d classes", samples.name, samples.kind, f"{totals.sum():,}", len(totals))
    if absent := [name for name, total in zip(samples.legend.names, totals, strict=True) if not total]:
        log.warning("%s labels no pixel of the scene as %s", samples.name, ", ".join(absent))
    return samples


def _open_mask(source: Any, grid: Grid, crs: CRS | None) -> Samples:
    codes = open_map(source.data if np.ma.isMaskedArray(source) and not np.ma.is_masked(source) else source)
    read, blank = codes.read, codes.nodata or 0
    if blank and not _declares_nodata(codes):
        read, blank = partial(_gaps_as_zero, codes), 0
    own_grid = replace(codes.grid, crs=crs or codes.grid.crs)
    samples = mask_samples(place_mask(codes.name, own_grid, read, blank, grid), codes.legend)
    samples.sources = tuple(codes.sources)
    return samples


def _declares_nodata(codes: ClassMap) -> bool:
    """A map of floats always has a code for NaN, even if its file declares no nodata."""
    reader = codes._reader
    declared = reader.nodata[0] is not None or reader.source.encoded_nodata is not None or reader.source.masked
    return declared or reader.source.dtype.kind != "f"


def _gaps_as_zero(codes: ClassMap, window: Window) -> np.ndarray:
    values = codes.read(window)
    values[values == codes.nodata] = 0
    return values


def _parse_crs(crs: Any) -> CRS | None:
    try:
        return None if crs is None else CRS.from_user_input(crs)
    except (CRSError, ValueError) as error:
        raise HemsegError(f"{crs!r} is not a known CRS; give a code such as EPSG:32633") from error
