"""Restore a scene with the edge model: remove noise and blur, keep edges, and map them."""

import hashlib
import logging
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hemseg.edges import estimators
from hemseg.edges.restorer import Restorer, fit_restorer
from hemseg.errors import HemsegError
from hemseg.io.read.adapters import as_scene
from hemseg.tiling.job import Job, Layer, tile_size
from hemseg.tiling.sampling import far_apart_first
from hemseg.tiling.scene import Scene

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

    `scene` is a path, NumPy array, DataArray or Dataset. The model is fitted at once, on a few small windows.
    `estimator` is "em", "sampled", "ambrosio-tortorelli" or "geman-geman". `noise` is a standard deviation in the
    scene's units, for all bands or for each; it is estimated if not given. `blur` is the standard deviation, in
    pixels, of a Gaussian blur to undo.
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
    restorer = fit_restorer(_sample_windows(scene), estimator, levels, blur, seed)
    _log_fit(restorer, scene, estimated=noise is None)
    layers = (
        Layer("restored", "Scene restored with the edge model", bands=scene.bands),
        Layer("edges", "Edge strength, from 0 to 1"),
    )
    # Values, components, signal and their temporaries; deblurring holds twice as many. The halo adds half again.
    floats = (15 if blur else 8) * len(scene.bands) + 24
    settings = hashlib.sha256(pickle.dumps(restorer)).hexdigest()
    return Job(scene, layers, restorer, settings, tile or tile_size(floats), restorer.halo, step=2)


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


def _sample_windows(scene: Scene) -> np.ndarray:
    """(band, window, y, x) values from all over the scene, preferring windows that are neither nodata nor fill."""
    wanted = min(_WINDOWS, _MOST_SAMPLE_VALUES // (len(scene.bands) * _WINDOW_SIDE**2))
    kept: list[tuple[float, np.ndarray]] = []
    for reads, window in enumerate(far_apart_first(scene.grid.tiles(_WINDOW_SIDE)), start=1):
        values = scene.read(window)
        if not np.isnan(values[0]).all():
            kept = sorted([*kept, (_liveliness(values), values)], key=lambda pair: -pair[0])[:wanted]
        if (len(kept) == wanted and kept[-1][0] == 1) or (kept and reads >= _MOST_READS):
            break
    if not kept:
        raise HemsegError(f"{scene.name} has no valid pixel; check its nodata value and mask")
    windows = np.full((len(scene.bands), len(kept), _WINDOW_SIDE, _WINDOW_SIDE), np.nan, np.float32)
    for index, (_, values) in enumerate(kept):
        windows[:, index, : values.shape[1], : values.shape[2]] = values
    return windows


def _liveliness(values: np.ndarray) -> float:
    """From 0 to 1, which it reaches when a quarter of a window's pixels differ from the one before."""
    pixels = values.reshape(len(values), -1)
    differs = ((pixels[:, 1:] > pixels[:, :-1]) | (pixels[:, 1:] < pixels[:, :-1])).any(axis=0)
    return min(1, 4 * int(differs.sum()) / _WINDOW_SIDE**2)


def _log_fit(restorer: Restorer, scene: Scene, estimated: bool) -> None:
    noise, scales = restorer.components.noise, restorer.scales
    if estimated and len(noise) <= 16:
        log.info("Noise: %s", ", ".join(f"{band} {level:.3g}" for band, level in zip(scene.bands, noise, strict=True)))
    elif estimated:
        log.info("Noise: %.3g to %.3g over %d bands", noise.min(), noise.max(), len(noise))
    if scales.smoothness:
        prior = min(scales.smoothness), max(scales.smoothness), scales.edge_cost, scales.edge_width
        log.info("Prior: smoothness %.3g to %.3g, edge cost %.3g, edge width %.2g px", *prior)
