"""Make a lazy result fail, when it is computed, on a scene that its model does not fit."""

from functools import partial
from operator import call

import dask
import dask.array as da
import numpy as np
import xarray as xr

from hemseg.model.checks import check_arrays, check_scene, check_windows_of
from hemseg.model.model import Model
from hemseg.tiling.scene import Scene


def guarded(result: xr.Dataset, model: Model, scene: Scene) -> xr.Dataset:
    """`result`, with every chunk waiting on one check of a few windows."""
    if scene.chunked_observations is None:
        verdict = dask.delayed(call)(partial(check_scene, model, scene))
    else:
        pieces = [scene.chunked_observations[:, *window.slices] for window in check_windows_of(scene.grid)]
        verdict = dask.delayed(call)(partial(check_arrays, model, scene.name), dask.delayed(pieces))
    waiting = {
        name: da.map_blocks(_after, layer.data, verdict, meta=np.empty((0,) * layer.ndim, layer.dtype))
        for name, layer in result.items()
    }
    return result.copy(data=waiting)


def _after(chunk: np.ndarray, verdict: None) -> np.ndarray:
    return chunk
