"""Turn whatever a user passes into a scene or a grid, importing xarray only for those who use it."""

import sys
from os import PathLike
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.bands import distinct_names
from hemseg.io.read.scenes import open_files
from hemseg.io.read.stack import Band, BandStack, MemorySource
from hemseg.tiling.grid import Grid
from hemseg.tiling.scene import Reading, Scene


def is_xarray(data: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.DataArray | xarray.Dataset)


def as_scene(data: Any, screen: bool = True, like: Reading | None = None) -> Scene:
    """A scene from a Scene, path(s), a (band, y, x) or (y, x) array, a DataArray or a Dataset.

    `screen` and `like` are as in `open_files`.
    """
    if isinstance(data, Scene):
        return data
    paths = [data] if isinstance(data, str | PathLike) else data
    if isinstance(paths, list | tuple) and all(isinstance(path, str | PathLike) for path in paths):
        return open_files(paths, screen=screen, like=like)
    if is_xarray(data) or hasattr(data, "dask"):
        from hemseg.io.read.arrays import scene_of

        return scene_of(data, screen)
    members = array_bands(data)
    if data.ndim == 3 and 1 < data.shape[2] <= 16 and min(data.shape[:2]) > 32:
        raise HemsegError(
            f"the array has shape {data.shape}, which looks like (y, x, band), but must be (band, y, x); "
            "use np.moveaxis(array, -1, 0), or a DataArray with named dimensions"
        )
    return BandStack("the array", members[0].source.grid, members)


def array_bands(array: Any) -> list[Band]:
    """The bands of a NumPy array."""
    if not isinstance(array, np.ndarray):
        raise HemsegError(f"cannot read a {type(array).__name__}; give a path, a NumPy array, a DataArray or a Dataset")
    require_image(array.shape)
    values = array if array.ndim == 3 else array[None]
    source = MemorySource("the array", values, Grid(*values.shape[1:]))
    return [Band(source, index, name) for index, name in enumerate(distinct_names([""] * len(values)))]


def require_image(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise HemsegError(f"the array has shape {shape}, but must be (band, y, x) or (y, x), and not empty")


def grid_of(data: Any) -> Grid:
    """The grid of a Grid, of anything that has one, or of anything that `as_scene` takes."""
    if isinstance(data, Grid):
        return data
    if is_xarray(data):
        from hemseg.io.read.coordinates import read_grid

        return read_grid(data)
    return data.grid if isinstance(getattr(data, "grid", None), Grid) else as_scene(data).grid
