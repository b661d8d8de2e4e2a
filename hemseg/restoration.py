"""Restore a scene with the edge model: remove noise and blur, keep edges, and map them."""

import hashlib
import logging
import pickle
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hemseg.edges import estimators
from hemseg.edges.restorer import Restorer, fit_restorer
from hemseg.errors import HemsegError
from hemseg.io.read.adapters import as_scene
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.sampling import far_apart_first
from hemseg.tiling.scene import Scene, blank_incomplete

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)

MAX_BLUR = 5
_WINDOW_SIDE = 64
_WINDOWS = 16
_MOST_SAMPLE_VALUES = 1 << 24
_MOST_READS = 256


def restore(
    scene: Any,
    *,
    estimator: str = "em",
    noise: float | Sequence[float] | None = None,
    blur: float = 0,
    tile: int | None = None,
    seed: int = 0,
) -> "xr.Dataset":
    """A lazy Dataset of `restored` (band, y, x) and `edges` (y, x), an edge strength from 0 to 1.

    The model is fitted at once, on a few small windows. A pixel that lacks some bands is nodata in the result, unless
    those bands are empty everywhere.

    Parameters
    ----------
    scene : a path, a list of paths, a NumPy array, a DataArray or a Dataset.
    estimator : "em", "sampled", "ambrosio-tortorelli" or "geman-geman".
    noise : its standard deviation in the scene's units, for all bands or for each. By default it is estimated.
    blur : the standard deviation, in pixels, of a Gaussian blur to undo.
    tile : the side of a tile, in pixels. By default, what fits in memory.
    seed : the seed of every random choice.

    Examples
    --------
    >>> result = hemseg.restore("scene.tif")
    >>> result.restored.dims, result.edges.dims
    (('band', 'y', 'x'), ('y', 'x'))
    """
    from hemseg.io.read.arrays import to_dataset

    job = restoration_job(as_scene(scene), estimator=estimator, noise=noise, blur=blur, tile=tile, seed=seed)
    return to_dataset(job, like=scene)


def restoration_job(
    scene: Scene,
    *,
    estimator: str = "em",
    noise: float | Sequence[float] | None = None,
    blur: float = 0,
    tile: int | None = None,
    seed: int = 0,
) -> Job:
    """Fit the model, and give the job behind `restore`."""
    _check_settings(estimator, blur, tile)
    levels = None if noise is None else _noise_levels(noise, scene)
    used = _bands_with_data(scene)
    restorer = fit_restorer(
        _fitting_windows(scene, used), estimator, None if levels is None else levels[used], blur, seed
    )
    _log_fit(restorer, [scene.bands[band] for band in used], estimated=noise is None)
    layers = (
        Layer("restored", "Scene restored with the edge model", bands=scene.bands),
        Layer("edges", "Edge strength, from 0 to 1"),
    )
    # Values, components, signal and their temporaries; deblurring holds twice as many. The halo adds half again.
    floats = (15 if blur else 8) * len(scene.bands) + 24
    settings = hashlib.sha256(pickle.dumps(restorer)).hexdigest()
    kernel = partial(_restore_tile, restorer, used)
    return Job(scene, layers, kernel, settings, tile or tile_size(floats), restorer.halo, step=2, takes_gaps=True)


def _restore_tile(restorer: Restorer, used: list[int], values: np.ndarray, window: Window) -> Tile:
    if len(used) == len(values):
        return restorer(blank_incomplete(values), window)
    tile = restorer(blank_incomplete(values[used]), window)
    values[:], values[used] = np.nan, tile["restored"]
    return tile | {"restored": values}


def _bands_with_data(scene: Scene) -> list[int]:
    """All but the empty bands, such as those on ENVI's bad-band list. Only if there are any is the scene read whole."""
    found = np.zeros(len(scene.bands), bool)
    for window in far_apart_first(scene.grid.tiles(tile_size(len(scene.bands)))):
        found |= ~np.isnan(scene.observations(window)).all((1, 2))
        if found.all():
            break
    if not found.any():
        raise HemsegError(f"every pixel of {scene.name} is nodata; check its nodata value and any mask")
    return np.flatnonzero(found).tolist()


def _check_settings(estimator: str, blur: float, tile: int | None) -> None:
    if estimator not in (names := estimators.named(seed=0)):
        raise HemsegError(f"there is no estimator {estimator!r}; choose one of {', '.join(names)}")
    if not 0 <= blur <= MAX_BLUR:
        raise HemsegError(f"blur is {blur}; give the blur's standard deviation in pixels, from 0 to {MAX_BLUR}")
    if blur and estimator == "sampled":
        raise HemsegError("the sampled estimator cannot undo a blur; use em, which approximates it, or leave blur out")
    if tile is not None and tile < 1:
        raise HemsegError(f"tile is {tile}; give a positive number of pixels, or leave it out")


def _noise_levels(noise: float | Sequence[float], scene: Scene) -> np.ndarray:
    levels = np.ravel(noise).astype(float)
    if len(levels) not in (1, len(scene.bands)):
        raise HemsegError(
            f"noise has {len(levels)} values but {scene.name} has {len(scene.bands)} bands; "
            "give one value for all bands, or one for each"
        )
    if (wrong := levels[~(np.isfinite(levels) & (levels > 0))]).size:
        raise HemsegError(
            f"noise is {wrong[0]:g}, but a standard deviation must be finite and above 0; "
            "give it in the scene's units, or leave it out to have it estimated"
        )
    return np.broadcast_to(levels, len(scene.bands))


def _fitting_windows(scene: Scene, used: list[int]) -> np.ndarray:
    """(band, window, y, x) values from all over the scene, preferring windows whose pixels vary."""
    wanted = min(_WINDOWS, _MOST_SAMPLE_VALUES // (len(scene.bands) * _WINDOW_SIDE**2))
    kept: list[tuple[float, np.ndarray]] = []
    for reads, window in enumerate(far_apart_first(scene.grid.tiles(_WINDOW_SIDE)), start=1):
        values = blank_incomplete(scene.observations(window)[used])
        if not np.isnan(values[0]).all():
            kept = sorted([*kept, (_variety(values), values)], key=lambda pair: -pair[0])[:wanted]
        if (len(kept) == wanted and kept[-1][0] == 1) or (kept and reads >= _MOST_READS):
            break
    if not kept:
        raise HemsegError(f"{scene.name} has no pixel with a value in every band; restore one date at a time")
    windows = np.full((len(used), len(kept), _WINDOW_SIDE, _WINDOW_SIDE), np.nan, np.float32)
    for index, (_, values) in enumerate(kept):
        windows[:, index, : values.shape[1], : values.shape[2]] = values
    return windows


def _variety(values: np.ndarray) -> float:
    """From 0 to 1, which it reaches when a quarter of a window's pixels differ from the one before."""
    pixels = values.reshape(len(values), -1)
    differs = ((pixels[:, 1:] > pixels[:, :-1]) | (pixels[:, 1:] < pixels[:, :-1])).any(axis=0)
    return min(1, 4 * int(differs.sum()) / _WINDOW_SIDE**2)


def _log_fit(restorer: Restorer, bands: Sequence[str], estimated: bool) -> None:
    noise, scales = restorer.components.noise, restorer.scales
    if estimated and len(noise) <= 16:
        log.info("Noise: %s", ", ".join(f"{band} {level:.3g}" for band, level in zip(bands, noise, strict=True)))
    elif estimated:
        log.info("Noise: %.3g to %.3g over %d bands", noise.min(), noise.max(), len(noise))
    if scales.smoothness:
        prior = min(scales.smoothness), max(scales.smoothness), scales.edge_cost, scales.edge_width
        log.info("Prior: smoothness %.3g to %.3g, edge cost %.3g, edge width %.2g px", *prior)
