"""Fit `Features` to a sample of the scene, and measure what kind of noise it has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.pixels import Features

MAX_UNREDUCED = 20
_COMPONENTS = 15
_SAMPLE = 30_000
_KNEE = 0.07
#: A `roughness` above this means noise that is independent from pixel to pixel, as the paper's model assumes.
WHITE = 0.9


def sample_runs(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """(3, pixel, band) float64: an even sample of valid pixels of (band, y, x) arrays, then each one's neighbours one
    and two steps along its row, which may be NaN.
    """
    places = [np.nonzero(np.isfinite(values[0])) for values in arrays]
    total = sum(len(rows) for rows, _ in places)
    stride = -(-total // min(_SAMPLE, 3_000_000 // len(arrays[0]))) | 1  # odd, so as not to keep to some columns
    runs = []
    for values, (rows, columns) in zip(arrays, places, strict=True):
        along = columns[::stride] + np.arange(3)[:, None]
        run = values[:, rows[::stride], along.clip(max=values.shape[2] - 1)].transpose(1, 2, 0).astype(np.float64)
        run[along >= values.shape[2]] = np.nan
        runs.append(run)
    return np.concatenate(runs, axis=1)


def linear_features(runs: np.ndarray, reduce: bool = True) -> Features:
    """Standardised bands, without constant ones; of many bands, the components with the most signal for their noise."""
    table = runs[0]
    # Clipping keeps a few wild values from setting the scale; a band that it flattens keeps its own.
    clipped = table.clip(*np.percentile(table, [0.1, 99.9], axis=0))
    clipped = np.where(np.ptp(clipped, axis=0) > 0, clipped, table)
    varies = np.ptp(table, axis=0) > 0
    centre, scale = clipped.mean(0), np.where(varies, clipped.std(0), 1)
    if not np.isfinite(scale.astype(np.float32) ** 2).all():
        raise HemsegError(
            f"the scene holds {table.flat[abs(table).argmax()]:g}; if that means nodata, give it as --nodata"
        )
    standard = np.diag(1 / scale)[varies if varies.any() else slice(1)]
    if reduce and len(standard) > MAX_UNREDUCED:
        standard = _noise_whitened(clipped - centre, runs[1].clip(clipped.min(0), clipped.max(0)) - clipped, standard)
    return Features(centre, standard)


def _noise_whitened(centred: np.ndarray, steps: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """The minimum noise fraction transform (Green et al. 1988), with neighbours' differences for noise."""
    table, steps = centred @ standard.T, steps[np.isfinite(steps[:, 0])] @ standard.T
    count = len(standard)
    noise = steps.T @ steps / max(len(steps), 1)
    share = count / (count + len(steps))  # few pixels cannot give a full covariance
    noise = (1 - share) * noise + np.diag(share * noise.diagonal() + 1e-6)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    variances, axes = np.linalg.eigh(whiten @ (table.T @ table / len(table)) @ whiten.T)
    axes = axes[:, ::-1][:, :_COMPONENTS] / np.sqrt(np.maximum(variances[::-1][:_COMPONENTS], 1))
    return axes.T @ whiten @ standard


def is_reduced(features: Features) -> bool:
    return int(np.count_nonzero(features.projection)) > len(features)


def project(features: Features, table: np.ndarray) -> np.ndarray:
    """(..., feature) linear features of (..., band) values."""
    return (table - features.centre) @ features.projection.T


def with_logs(features: Features, runs: np.ndarray) -> Features:
    """The same features, compressed above each band's dark value. Components have none, and stay as they are."""
    if is_reduced(features):
        return features
    dark, bright = np.percentile(project(features, runs[0]), [0.5, 99.5], axis=0)
    return replace(features, dark=dark, knee=_KNEE * np.maximum(bright - dark, 1))


def roughness(features: Features, runs: np.ndarray) -> float:
    """How much pixels differ from their neighbours, over how much they differ from those two steps away.

    Near 1 for flat regions under white noise, and well below for texture. Class borders are trimmed off.
    """
    here, *beyond = project(features, runs[:, np.isfinite(runs[:, :, 0]).all(0)])
    kept = int(0.7 * len(here))
    near, far = (np.sort(np.linalg.norm(there - here, axis=1))[:kept].sum() for there in beyond)
    return float(near / far) if far > 0 else 1.0
