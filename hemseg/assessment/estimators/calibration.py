"""Whether probabilities mean what they say."""

from dataclasses import dataclass

import numpy as np

from hemseg.assessment.estimators.tally import Columns, Tally
from hemseg.errors import HemsegError

BINS = 10
#: Stored probabilities are rounded, so their sums differ a little.
_SUM_TOLERANCE = 1.25


@dataclass(frozen=True)
class Bin:
    """Pixels whose largest probability lies in `low` to `high`: its mean, and how often that class is right."""

    low: float
    high: float
    pixels: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Calibration:
    """`error` is the mean gap between confidence and accuracy. `brier` is summed over classes, so lies in 0 to 2."""

    error: float
    brier: float
    bins: tuple[Bin, ...]


def normalised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """(band, pixel) probabilities from percentages or bytes, without the pixels that have none; and which remain."""
    sums = values.sum(0)
    known = slice(None) if (sums > 0).all() else sums > 0
    values, sums = values[:, known], sums[known]
    if sums.size and (len(values) < 2 or values.min() < 0 or sums.max() > _SUM_TOLERANCE * sums.min()):
        raise HemsegError(
            f"the {len(values)} bands are not probabilities: they sum to {sums.min():.4g} to {sums.max():.4g}, "
            f"with values from {values.min():.4g}; give one for each class, never negative and with the same sum"
        )
    return values / sums, known


def count_probabilities(probabilities: np.ndarray, keys: Columns) -> Tally:
    """Tally (band, pixel) probabilities by `keys`, which include "truth". Bands need not be tied to classes yet."""
    confidence = probabilities.max(0)
    bins = np.minimum(confidence * BINS, BINS - 1).astype(np.uint8)
    return Tally.of(
        {**keys, "bin": bins, "top": probabilities.argmax(0)},
        confidence=confidence,
        squares=np.einsum("bp,bp->p", probabilities, probabilities),
        **{f"band {band}": values for band, values in enumerate(probabilities)},
    )


def measure_calibration(tally: Tally, band_classes: np.ndarray, weights: np.ndarray | float = 1.0) -> Calibration:
    """`band_classes` gives each band's class, in the terms of the "truth" key. `weights` is a pixel's, by row."""
    pixels, truth = tally["pixels"], tally["truth"]
    for_truth = sum(tally[f"band {band}"] * (truth == index) for band, index in enumerate(band_classes))
    right = pixels * (band_classes[tally["top"]] == truth)
    mass, confidence, accuracy = (
        np.bincount(tally["bin"], weights * column, BINS) for column in (pixels, tally["confidence"], right)
    )
    counts = np.bincount(tally["bin"], pixels, BINS)
    return Calibration(
        error=float(np.abs(confidence - accuracy).sum() / mass.sum()),
        brier=float((weights * (tally["squares"] - 2 * for_truth + pixels)).sum() / mass.sum()),
        bins=tuple(
            Bin(i / BINS, (i + 1) / BINS, int(counts[i]), float(confidence[i] / mass[i]), float(accuracy[i] / mass[i]))
            for i in np.flatnonzero(counts).tolist()
        ),
    )
