"""Whether probabilities mean what they say."""

from dataclasses import dataclass

import numpy as np

from hemseg.assessment.estimators.tally import Columns, Tally

BINS = 10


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
