"""Turn whatever a user passes into a scene or a grid, importing xarray only for those who use it."""

import sys
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.bands.names import distinct_names
from hemseg.io.read.blocks import MemorySource
from hemseg.io.read.gaps.counts import require_data
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import assemble, open_files
from hemseg.io.read.stack import Band
from hemseg.tiling.grid import Grid
from hemseg.tiling.scene import Reading, Scene


def is_xarray(data: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.DataArray | xarray.Dataset)


def is_file(data: Any) -> bool:
    """Whether this is a path, or a STAC item or item collection, rather than pixels."""
    is_stac = isinstance(data, Mapping) and "type" in data and not is_xarray(data)
    return isinstance(data, str | PathLike) or is_stac or type(data).__module__.startswith("pystac")


def is_one_scene(items: list | tuple) -> bool:
    """Whether a list holds the files or the single bands of one scene, rather than several scenes."""
    if all(map(is_file, items)):
        return True
    return len(items) > 1 and all(getattr(item, "ndim", 0) == 2 and item.shape == items[0].shape for item in items)


def as_scene(data: Any, screen: bool = True, like: Reading | None = None) -> Scene:
    """A scene from a Scene, files, a (band, y, x) or (y, x) array, a list of bands, a DataArray or a Dataset.

    `screen` and `like` are as in `open_files`. A scene that is all nodata is refused: on Dask, once it is computed.
    """
    if isinstance(data, Scene):
        return data
    scene = _open(data, screen, like)
    if screen and scene.chunked_observations is None:
        require_data(scene)
    return scene


def _open(data: Any, screen: bool, like: Reading | None) -> Scene:
    items = list(data) if isinstance(data, list | tuple) else [data]
    if all(map(is_file, items)):
        return open_files(items, screen=screen, like=like)
    if len(items) > 1 and not is_one_scene(items):
        shapes = ", ".join(str(getattr(item, "shape", type(item).__name__)) for item in items[:4])
        raise HemsegError(
            f"a list must hold the files of one scene, or its bands as (y, x) arrays of one size: {shapes}"
        )
    for item in items:
        if not is_xarray(item):
            _require_bands_first(item)
    if any(is_xarray(item) or hasattr(item, "dask") for item in items):
        from hemseg.io.read.arrays import scene_of

        return scene_of(items, screen, like)
    bands = array_bands(items[0] if len(items) == 1 else np.ma.stack(items))
    return assemble("the array", [Input("", bands)], ReadOptions(), screen, like)


def _require_image(array: Any) -> None:
    if not isinstance(array, np.ndarray) and not hasattr(array, "dask"):
        raise HemsegError(f"cannot read a {type(array).__name__}; give a path, a NumPy array, a DataArray or a Dataset")
    if array.ndim not in (2, 3) or 0 in array.shape:
        raise HemsegError(f"the array has shape {array.shape}, but must be (band, y, x) or (y, x), and not empty")


def _require_bands_first(array: Any) -> None:
    _require_image(array)
    if array.ndim == 3 and _has_bands_last(array):
        raise HemsegError(
            f"the array has shape {array.shape}, which looks like (y, x, band), but must be (band, y, x); "
            "use np.moveaxis(array, -1, 0), or a DataArray with named dimensions"
        )


def _has_bands_last(array: Any) -> bool:
    """By its shape or, where that cannot tell, as for 145 × 145 × 200, by the axis along which its means differ."""
    first, middle, last = array.shape
    if last <= 16:
        return min(first, middle) > (16 if last > 1 else 64)
    if min(first, middle) <= 32 or not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf":
        return False
    part = np.ma.masked_invalid(array[tuple(slice(None, None, size // 64 + 1) for size in array.shape)])
    # From band to band the mean jumps, where from row to row or column to column it drifts.
    jumps = [np.ma.median(np.abs(np.ma.diff(part.mean(others)))) for others in ((1, 2), (0, 2), (0, 1))]
    return bool(jumps[2] > 3 * max(jumps[:2]))


def array_bands(array: Any) -> list[Band]:
    """The bands of a NumPy array."""
    _require_image(array)
    values = np.asanyarray(array if array.ndim == 3 else array[None])
    source = MemorySource("the array", values, Grid(*values.shape[1:]))
    return [Band(source, index, name) for index, name in enumerate(distinct_names([""] * len(values)))]


def grid_of(data: Any) -> Grid:
    """The grid of a Grid, of anything that has one, or of anything that `as_scene` takes."""
    if isinstance(data, Grid):
        return data
    if is_xarray(data):
        from hemseg.io.read.coordinates import read_grid

        return read_grid(data)
    return data.grid if isinstance(getattr(data, "grid", None), Grid) else _open(data, True, None).grid
