"""Scenes and results as lazy xarray objects."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hemseg.errors import HemsegError
from hemseg.io.read.adapters import is_xarray, require_image
from hemseg.io.read.bands import distinct_names
from hemseg.io.read.chunked import ChunkedStack, job_arrays, scene_array, scene_behind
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
from hemseg.io.read.scenes import open_files
from hemseg.io.read.screening import without_quality_bands
from hemseg.io.read.stack import BandStack
from hemseg.io.read.variables import variable_bands
from hemseg.tiling.job import Job
from hemseg.tiling.scene import Scene

_DIMS = ("band", "y", "x")


def open_scene(paths: str | Path | Sequence[str | Path], *, chunks: Any = None, **read_options: Any) -> xr.DataArray:
    """Open files as one lazy (band, y, x) float32 array in physical units, with NaN for nodata.

    `chunks` is the side of a chunk, a mapping such as {"y": 1024, "x": 1024}, or any form that Dask takes.
    `read_options` are bands, nodata, mask, mask_values, mask_bits, scale, offset and resolution.
    """
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(set(read_options) - set(known)):
        raise HemsegError(f"open_scene has no option {unknown[0]!r}; it takes chunks, {', '.join(known)}")
    scene = open_files([paths] if isinstance(paths, str | PathLike) else list(paths), ReadOptions(**read_options))
    coordinates = grid_coordinates(scene.grid).assign_coords(band=list(scene.bands)).coords
    array = xr.DataArray(scene_array(scene, _chunk_sizes(chunks)), coordinates, _DIMS, attrs={"_FillValue": np.nan})
    array.name = None  # xarray would take Dask's
    array.encoding["grid_mapping"] = GRID_MAPPING
    return array


def _chunk_sizes(chunks: Any) -> Any:
    if isinstance(chunks, Mapping):
        if unknown := set(chunks) - set(_DIMS):
            raise HemsegError(f"chunks names the dimension {unknown.pop()!r}, but a scene has band, y and x")
        return chunks.get("band", -1), chunks.get("y", "auto"), chunks.get("x", "auto")
    if chunks is True or chunks == "auto":
        return None
    return (-1, chunks, chunks) if isinstance(chunks, int) else chunks


def scene_of(data: Any, screen: bool) -> Scene:
    """The scene in a DataArray, a Dataset or a bare Dask array: the files themselves, if nothing was changed."""
    if not is_xarray(data):
        require_image(data.shape)
        data = xr.DataArray(data, dims=_DIMS[-data.ndim :]).rename(None)
    members = variable_bands(data, "the array")
    names = distinct_names([band.name for band in members])
    members = [replace(band, name=name) for band, name in zip(members, names, strict=True)]
    grid = read_grid(data)
    files = scene_behind(data.data) if isinstance(data, xr.DataArray) and data.chunks and data.dims == _DIMS else None
    as_opened = all((band.nodata, band.scale, band.offset) == (None, 1, 0) for band in members)
    if files and as_opened and files.grid == grid and files.bands == tuple(np.ravel(data["band"])):
        return files
    arrays = [data] if isinstance(data, xr.DataArray) else data.data_vars.values()
    kind = ChunkedStack if any(array.chunks for array in arrays) else BandStack
    return kind("the array", grid, without_quality_bands(members) if screen else members)


def to_dataset(job: Job, like: Any = None) -> xr.Dataset:
    """A job's layers, not yet computed. If `like` is an xarray object, its spatial names and coordinates are kept."""
    if is_xarray(like):
        dims, like = spatial_dims(like), with_grid_mapping(like)
        mapping = like.rio.grid_mapping
        frame = {
            name: coordinate.variable
            for name, coordinate in like.coords.items()
            if name == mapping or (coordinate.dims and set(coordinate.dims) <= set(dims))
        }
        if mapping in frame:  # slicing leaves the stored transform behind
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
