"""Bands turned into components that have unit noise and uncorrelated detail, so each can have its own smoothness."""

from dataclasses import dataclass

import numpy as np

from hemseg.edges.field import Domain
from hemseg.edges.noise import estimate_noise
from hemseg.kernels.compiled import f32

_COPY_RESIDUAL = 1e-6
_REACH = 1e6  # noise deviations from the centre; clipping there keeps float32 squares finite


@dataclass(frozen=True)
class Components:
    """Components are `forward @ (bands - centre)`; a change in them is `back @ change` in the bands.

    `noise` is each band's standard deviation, 0 for a constant band, which no component touches.
    """

    centre: np.ndarray
    noise: np.ndarray
    forward: np.ndarray
    back: np.ndarray

    def of(self, values: np.ndarray, domain: Domain) -> np.ndarray:
        """The packed components of (band, y, x) values, 0 where there is no pixel."""
        planes = domain.lattice.pack(values)
        centre, reach = self.centre[:, None, None], f32(_REACH) * self.noise[:, None, None]
        planes -= centre
        # Unlike clip, these also turn NaN into a number.
        np.fmin(np.fmax(planes, -reach, out=planes), reach, out=planes)
        planes *= domain.valid
        return np.tensordot(self.forward, planes, 1)

    def in_bands(self, change: np.ndarray, domain: Domain) -> np.ndarray:
        """A packed change in the components, as a (band, y, x) change in the bands."""
        return domain.lattice.unpack(np.tensordot(self.back, change, 1))


def find_components(windows: np.ndarray, noise: np.ndarray | None = None) -> Components:
    """Fit to (band, window, y, x) values with NaN for nodata, estimating the noise unless it is given."""
    covariance = _step_covariance(windows)
    distinct, copies = _distinct_bands(covariance)
    noise = estimate_noise(windows[distinct]) if noise is None else noise[distinct]
    axes = np.linalg.eigh(covariance[np.ix_(distinct, distinct)] / np.outer(noise, noise))[1][:, ::-1]
    forward = np.zeros((len(distinct), len(windows)))
    forward[:, distinct] = axes.T / noise
    centre = np.nanmedian(windows.reshape(len(windows), -1), axis=1)
    parts = centre, np.abs(copies) @ noise, forward, copies @ (noise[:, None] * axes)
    return Components(*(part.astype(f32) for part in parts))


def _step_covariance(windows: np.ndarray) -> np.ndarray:
    """Of the steps between nearby pixels, with the largest shrunk so that a few extreme pixels decide nothing."""
    lines = windows[:, :, ::4], windows.swapaxes(2, 3)[:, :, ::4]
    steps = [np.subtract(line[..., lag:], line[..., :-lag], dtype=float) for line in lines for lag in (1, 4)]
    sample = np.concatenate([step.reshape(len(windows), -1) for step in steps], axis=1)
    sample = sample[:, np.abs(sample).sum(axis=0) > 0]
    if not sample.size:
        return np.zeros((len(windows), len(windows)))
    typical = [np.median(np.abs(band[band != 0])) if band.any() else 1 for band in sample]
    size = np.linalg.norm(sample / np.c_[typical], axis=0)
    sample *= np.minimum(1, 3 * np.quantile(size, 0.75) / size)
    return sample @ sample.T / sample.shape[1]


def _distinct_bands(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bands that vary and copy no earlier one, and the (band, distinct band) gains that rebuild all bands.

    A copy carries the same noise as its original, which would pass for signal that the two agree on.
    """
    variance = np.diag(covariance)
    same = covariance**2 > (1 - _COPY_RESIDUAL) * np.outer(variance, variance)
    source = same.argmax(axis=1)
    distinct = np.unique(source[variance > 0])
    return distinct, (source[:, None] == distinct) * covariance[:, distinct] / variance[distinct]
