"""Scenes and results as lazy xarray objects."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import xarray as xr

from hemseg.errors import HemsegError
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.chunked import ChunkedStack, job_arrays, scene_array
from hemseg.io.read.coordinates import (
    GRID_MAPPING,
    grid_coordinates,
    layer_attributes,
    layer_dims,
    read_grid,
    spatial_dims,
    with_grid_mapping,
)
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.rasters import is_address
from hemseg.io.read.scenes import assemble, open_files
from hemseg.io.read.stack import BandStack
from hemseg.io.read.variables import variable_bands
from hemseg.tiling.job import Job
from hemseg.tiling.scene import Reading, Scene

_DIMS = ("band", "y", "x")
#: The scenes behind `open_scene`'s arrays, by Dask's name for each, which any change to an array replaces.
_scenes: WeakValueDictionary[str, Scene] = WeakValueDictionary()
#: What each of them was opened from, so that a saved model can have them read its own way.
_origins: WeakKeyDictionary[Scene, tuple[list[Any], ReadOptions]] = WeakKeyDictionary()


def open_scene(paths: Any, *, chunks: Any = None, **read_options: Any) -> xr.DataArray:
    """Open files or products as one lazy (band, y, x) float32 array in physical units, with NaN for gaps.

    Parameters
    ----------
    paths : a path, pattern, URL or STAC item, or a list of them.
    chunks : the side of a chunk, a mapping such as {"y": 1024, "x": 1024}, or any form that Dask takes.
    **read_options : bands, aoi, nodata, mask, mask_values, mask_bits, scale, offset and resolution, as on the command
        line. `aoi` may also be a GeoDataFrame or a shapely polygon.

    Examples
    --------
    >>> scene = hemseg.open_scene("scene.tif", bands=["red", "nir", "NDVI"])
    >>> scene.band.values.tolist()
    ['red', 'near infrared', 'NDVI']
    """
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(set(read_options) - set(known)):
        raise HemsegError(f"open_scene has no option {unknown[0]!r}; it takes chunks, {', '.join(known)}")
    options = ReadOptions(**read_options)
    paths = list(paths) if isinstance(paths, list | tuple) else [paths]
    scene = open_files(paths, options)
    values = scene_array(scene, _chunk_sizes(chunks))
    _scenes[values.name], _origins[scene] = scene, (list(map(_anchored, paths)), options)
    details = {key: [getattr(record, key) for record in scene.records] for key in ("common_name", "date", "side")}
    labels = {"band": list(scene.bands)} | {key: ("band", column) for key, column in details.items() if any(column)}
    attributes: dict[str, Any] = {"_FillValue": np.nan} | ({"nodata": "none"} if options.nodata == "none" else {})
    array = xr.DataArray(values, grid_coordinates(scene.grid).assign_coords(labels).coords, _DIMS, attrs=attributes)
    array.name = None  # xarray would take Dask's
    array.encoding["grid_mapping"] = GRID_MAPPING
    return array


def _anchored(path: Any) -> Any:
    """The path as it is now, whatever the working folder becomes."""
    return Path(path).expanduser().absolute() if isinstance(path, str | PathLike) and not is_address(path) else path


def _chunk_sizes(chunks: Any) -> Any:
    if isinstance(chunks, Mapping):
        if unknown := set(chunks) - set(_DIMS):
            raise HemsegError(f"chunks names the dimension {unknown.pop()!r}, but a scene has band, y and x")
        return chunks.get("band", -1), chunks.get("y", "auto"), chunks.get("x", "auto")
    if chunks is True or chunks == "auto":
        return None
    return (-1, chunks, chunks) if isinstance(chunks, int) else chunks


def scene_of(items: Sequence[Any], screen: bool, like: Reading | None) -> Scene:
    """The scene in some DataArrays, Datasets or bare arrays on one grid."""
    if len(items) == 1 and (files := _untouched(items[0])):
        paths, options = _origins[files]
        return files if screen and like in (None, files.reading) else open_files(paths, options, screen, like)
    labelled = [
        item
        if isinstance(item, xr.DataArray | xr.Dataset)
        else xr.DataArray(item, dims=_DIMS[-item.ndim :]).rename(None)
        for item in items
    ]
    bands = [band for data in labelled for band in variable_bands(data, "the array")]
    kind = ChunkedStack if any(data.chunks for data in labelled) else BandStack
    placed = [band.source.grid for band in bands if not band.source.grid.transform.is_identity]
    if any(grid != placed[0] for grid in placed):
        raise HemsegError("the bands in the list lie on different grids; bring them to one with rio.reproject_match")
    return assemble("the array", [Input("", bands)], ReadOptions(), screen, like, kind)


def _untouched(data: Any) -> Scene | None:
    """The scene of an `open_scene` array whose values, names, grid and units are as it gave them."""
    if not (isinstance(data, xr.DataArray) and data.dims == _DIMS and data.chunks):
        return None
    if not (files := _scenes.get(data.data.name)) or "band" not in data.coords:
        return None
    as_opened = all((band.nodata, band.scale, band.offset) == (None, 1, 0) for band in variable_bands(data, ""))
    return files if as_opened and files.grid == read_grid(data) and files.bands == tuple(data["band"].values) else None


def to_dataset(job: Job, like: Any = None) -> xr.Dataset:
    """A job's layers, not yet computed. If `like` is an xarray object, its spatial names and coordinates are kept."""
    like = like[0] if isinstance(like, list | tuple) else like
    if isinstance(like, xr.DataArray | xr.Dataset) and read_grid(like) == job.scene.grid:
        dims, like = spatial_dims(like), with_grid_mapping(like)
        mapping = like.rio.grid_mapping
        frame = {
            name: coordinate.variable
            for name, coordinate in like.coords.items()
            if name in (mapping, "epsg") or (coordinate.dims and set(coordinate.dims) <= set(dims))
        }
        if mapping in frame or job.scene.grid.crs:  # slicing leaves the stored transform behind
            fresh = grid_coordinates(job.scene.grid)
            frame[mapping] = fresh[GRID_MAPPING].variable
            frame |= {
                name: (dim, fresh[name].data)
                for name, dim in zip(("row", "column"), dims, strict=True)
                if name in fresh.coords
            }
    else:
        dims, mapping, frame = ("y", "x"), GRID_MAPPING, dict(grid_coordinates(job.scene.grid).coords.variables)
    arrays, variables = job_arrays(job), {}
    for layer in job.layers:
        attributes = layer_attributes(layer) | {"_FillValue": layer.dtype.type(layer.nodata)}
        encoding = {"grid_mapping": mapping} if mapping in frame else {}
        variables[layer.name] = xr.Variable(layer_dims(layer, *dims), arrays[layer.name], attributes, encoding)
    return xr.Dataset(variables, frame | {layer.axis: list(layer.bands) for layer in job.layers if layer.bands})
