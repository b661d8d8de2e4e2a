"""Open labelled pixels from a label raster, a vector file, a table of points or a data frame."""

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
from hemseg.io.labels.background import unlabelled_values
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.read.adapters import grid_of
from hemseg.samples.base import Samples, VectorLayer
from hemseg.samples.masks import Mask, mask_samples
from hemseg.samples.options import SampleOptions
from hemseg.samples.placement import place_mask, window_used
from hemseg.settings import build, flag
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
#: These are never tried as vectors, which spares the import of a second GDAL.
_RASTER_SUFFIXES = (".tif", ".tiff", ".gtif", ".nc", ".zarr", ".img", ".png", ".jp2")
_VECTOR_SUFFIXES = (".shp", ".geojson", ".json", ".fgb", ".kml", ".kmz", ".gml")
#: What a file that cannot be read is, by suffix, and how to convert it.
_FOREIGN = {
    (".scp", ".scpx"): "a training input of QGIS's Semi-Automatic Classification Plugin; export it as a GeoPackage",
    (".roi", ".evf", ".xml"): "a file of ENVI's regions of interest, by its name; export them as a shapefile",
    (".aoi", ".sig", ".gsg", ".ecd"): "an ERDAS or ArcGIS training file; export its polygons as a shapefile",
    (".hdf", ".hdf4", ".he4"): "an HDF4 file, which this GDAL cannot read; convert it with gdal_translate",
    (".qgz", ".qgs", ".lyr", ".lyrx", ".aprx", ".mxd"): "a GIS project, not data; give the layer's own file",
    (".parquet", ".geoparquet", ".feather"): "an Arrow file, which this GDAL cannot read; save it as a GeoPackage",
}


def open_samples(
    source: Any, like: Any, field: str | None = None, layer: str | None = None, crs: Any = None, **options: Any
) -> Samples:
    """Lay labels on the grid of a scene or a map, reprojecting them as needed.

    Parameters
    ----------
    source : a raster file or array of class codes; polygons or points in any vector file, or as a GeoDataFrame;
        or points in a CSV file, workbook or DataFrame.
    like : the scene or map, as a path, array or xarray object.
    field : the field that holds the classes. By default, the only plausible one.
    layer : the layer or sheet, if the file has several.
    crs : the CRS of the source's coordinates, such as "EPSG:32633", in place of any that it declares.
    **options : `encoding`, `unlabelled`, `group`, `period` and `date_field`, as on the command line.

    Examples
    --------
    >>> samples = hemseg.open_samples("training.tif", like="scene.tif")
    >>> samples.kind, samples.legend.names
    ('sparse mask', ('water', 'forest', 'grass', 'crops', 'bare soil'))
    """
    grid, how = grid_of(like), build(SampleOptions, options | {"field": field, "layer": layer, "crs": crs})
    if isinstance(source, Samples):
        if source.grid != grid:
            raise HemsegError(f"{source.name} was opened for another grid; open it again, with this scene as `like`")
        return source
    found = _read(source, grid, how)
    if isinstance(found, VectorLayer):
        samples = _vector_samples(found, grid, how)
    else:
        scored = like if isinstance(like, ClassMap) else None
        samples = _raster_samples(found, grid, how, scored, isinstance(source, np.ndarray))
    samples.sources, totals = tuple(found.sources), samples.totals
    log.info("%s (%s): %s labelled pixels in %d classes", samples.name, samples.kind, f"{totals.sum():,}", len(totals))
    if absent := [name for name, total in zip(samples.legend.names, totals, strict=True) if not total]:
        log.warning("%s labels no pixel of the scene as %s", samples.name, ", ".join(absent))
    return samples


def _read(source: Any, grid: Grid, how: SampleOptions) -> VectorLayer | ClassMap:
    is_file, is_frame = isinstance(source, str | PathLike), hasattr(source, "columns")
    suffix = Path(source).suffix.lower() if is_file else ""
    if not (is_file or is_frame) or suffix in _RASTER_SUFFIXES:
        return open_map(source.data if np.ma.isMaskedArray(source) and not np.ma.is_masked(source) else source)
    if suffix in _TABLE_SUFFIXES or (is_frame and not hasattr(source, "to_crs")):
        from hemseg.io.labels.points import read_points

        prefer_xy = not grid.crs or bool((crs := _parse_crs(how.crs)) and crs.is_projected)
        return read_points(source if is_frame else Path(source), how.layer, how.encoding, prefer_xy)
    from hemseg.io.labels.vectors import NoVectorsError, frame_layer, read_vectors

    try:
        return frame_layer(source) if is_frame else read_vectors(source, how.layer, how.encoding)
    except NoVectorsError:
        if suffix in _VECTOR_SUFFIXES:
            raise
    try:
        return open_map(source)
    except HemsegError as error:
        what = next((text for suffixes, text in _FOREIGN.items() if suffix in suffixes), None)
        what = what or f"no file of polygons or points, and no label raster: {error}"
        raise HemsegError(f"{source} is {what}") from error


def _vector_samples(layer: VectorLayer, grid: Grid, how: SampleOptions) -> Samples:
    from hemseg.io.labels.periods import within_period
    from hemseg.samples.shapes import shape_samples

    if not len(layer):
        raise HemsegError(f"{layer.name} holds no samples; it needs at least one polygon or point")
    if how.period is not None:
        layer = within_period(layer, str(how.period), how.date_field)
    elif how.date_field:
        raise HemsegError("--date-field needs --period")
    return shape_samples(replace(layer, crs=_parse_crs(how.crs) or layer.crs), grid, how.field, how.group)


def _raster_samples(
    raster: ClassMap, grid: Grid, how: SampleOptions, scored: ClassMap | None, is_array: bool
) -> Samples:
    for name in ("group", "period"):
        if getattr(how, name) not in (None, "none"):
            raise HemsegError(f"{flag(name)} needs samples with fields, but {raster.name} is a raster; drop it")
    own_grid = replace(raster.grid, crs=_parse_crs(how.crs) or raster.grid.crs)
    window = window_used(raster.name, own_grid, grid)
    blank, *others = unlabelled_values(raster, window, how.unlabelled, scored, is_array) or [-1]
    mask = Mask(raster.name, own_grid, partial(_read_with_one_blank, raster, blank, others), blank, window)
    return mask_samples(place_mask(mask, grid), raster.legend, find_crowds=how.group != "none")


def _read_with_one_blank(raster: ClassMap, blank: int, others: list[int], window: Window) -> np.ndarray:
    codes = raster.read(window).astype(np.promote_types(raster.dtype, np.min_scalar_type(blank)), copy=False)
    for value in others:
        codes[codes == value] = blank
    return codes


def _parse_crs(crs: Any) -> CRS | None:
    try:
        return None if crs is None else CRS.from_user_input(crs)
    except (CRSError, ValueError) as error:
        raise HemsegError(f"{crs!r} is not a known CRS; give a code such as EPSG:32633") from error
