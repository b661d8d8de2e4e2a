"""Each band's noise level, from fine detail in the smoothest parts of some windows."""

import numpy as np

_BLOCK = 8
_SMOOTH_SHARE = 0.3
_FEWEST_BLOCKS = 8
_MOST_EXPLAINED = 0.9  # of a band's fine detail; past that, the bands likely share their noise too
_MEDIAN_STEP = 0.9539  # between two standard normal numbers
_CLEAN = 1e-4  # the noise assumed for a band that shows none, as a share of its median step


def estimate_noise(windows: np.ndarray) -> np.ndarray:
    """The standard deviation of white noise in each band of (band, window, y, x). No band may be constant."""
    blocks = _whole_blocks(windows)
    # Saturated, filled and noise-free areas repeat their values, and say nothing of the noise elsewhere.
    varied = np.mean(blocks[..., 1:, 1:] != blocks[..., :-1, :-1], axis=(2, 3)) > 0.5
    noisy = varied.sum(axis=1) >= max(_FEWEST_BLOCKS, varied.shape[1] / 20)
    shared = varied[noisy].all(axis=0)
    noise = np.zeros(len(windows))
    if noisy.any() and shared.sum() >= _FEWEST_BLOCKS:
        noise[noisy] = _own_part(_smooth_detail(blocks[np.ix_(noisy, shared)]))
    for band in np.flatnonzero(noise == 0):
        noise[band] = _from_differences(windows[band])
    return noise


def _whole_blocks(windows: np.ndarray) -> np.ndarray:
    """(band, block, y, x), of the blocks without nodata."""
    bands, count, height, width = windows.shape
    rows, columns = height // _BLOCK, width // _BLOCK
    blocks = windows[..., : rows * _BLOCK, : columns * _BLOCK].reshape(bands, count, rows, _BLOCK, columns, _BLOCK)
    blocks = blocks.swapaxes(3, 4).reshape(bands, count * rows * columns, _BLOCK, _BLOCK)
    return blocks[:, ~np.isnan(blocks[:1]).any(axis=(0, 2, 3))]


def _smooth_detail(blocks: np.ndarray) -> np.ndarray:
    """(band, sample) high-frequency cosine coefficients of the blocks with the least low-frequency energy.

    White noise is independent between the two, so choosing by one does not bias the other.
    """
    frequency = np.arange(_BLOCK)
    cosines = np.cos(np.pi / _BLOCK * np.outer(frequency, frequency + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    basis = np.kron(cosines, cosines).astype(np.float32)
    order = np.add.outer(frequency, frequency).ravel()
    pixels = (blocks - blocks[..., :1, :1]).reshape(*blocks.shape[:2], -1)
    energy = np.square(pixels @ basis[(order > 0) & (order < _BLOCK)].T, dtype=float).sum(axis=2)
    texture = np.mean(energy / np.median(energy, axis=1, keepdims=True), axis=0)
    smooth = np.argsort(texture, kind="stable")[: max(4 * _FEWEST_BLOCKS, int(_SMOOTH_SHARE * len(texture)))]
    return (pixels[:, smooth] @ basis[order >= _BLOCK].T).reshape(len(blocks), -1).astype(float)


def _own_part(detail: np.ndarray) -> np.ndarray:
    """The deviation of the part of each band's detail that is its own: texture shows in other bands too."""
    bands, samples = detail.shape
    total = np.sqrt(np.mean(detail**2, axis=1))
    if samples < 2 * bands or not total.all():
        return total
    detail = detail / total[:, None]
    precision = np.linalg.inv(detail @ detail.T / samples + 1e-6 * np.eye(bands))
    residual = 1 / np.diag(precision)
    # A band's regression residual holds its own noise and that of its predictors, by their squared coefficients.
    leak = (precision * residual[:, None]) ** 2
    residual = residual * (samples / (samples - bands + 1)) ** 2
    share = residual.copy()
    for _ in range(5):
        share *= residual / (leak @ share)
    return total * np.sqrt(np.clip(share, 1 - _MOST_EXPLAINED, 1))


def _from_differences(band: np.ndarray) -> float:
    """A rougher estimate for where whole blocks are lacking: from the median step between neighbours."""
    steps = np.abs(np.concatenate([np.diff(band, axis=axis).ravel() for axis in (1, 2)]), dtype=float)
    steps = steps[~np.isnan(steps)]
    return float(np.median(steps) / _MEDIAN_STEP or _CLEAN * np.median(steps[steps > 0]))
