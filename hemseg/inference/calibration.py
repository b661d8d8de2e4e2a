"""Probabilities that mean what they say.

The marginals are far too sure on real scenes, because neighbouring pixels are not independent evidence. Calibrated
probabilities are a softmax over the logs of four cues, whose weights come from held-out training regions.
"""

from collections.abc import Iterator

import numpy as np

from hemseg.inference.decisions import add_logs, keep_modes, softmax
from hemseg.kernels.neighbourhoods import local_means

#: Added to each cue before its log is taken, so that no one cue can rule a class out.
CUE_FLOORS = (1e-3, 1e-2, 1e-2, 1e-3)


def cues(marginals: np.ndarray, evidence: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
    """Four (y, class, x) views of a pixel's class: with and without context, at the pixel and around it."""
    yield marginals
    yield local_means(marginals, valid)
    yield evidence
    yield local_means(evidence, valid)


def calibrate(marginals: np.ndarray, evidence: np.ndarray, valid: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Calibrated (y, class, x) probabilities, whose modes are the marginals' own.

    `weights` holds one number for each cue, then a log2 offset for each class.
    """
    scores = np.zeros_like(marginals)
    for cue, floor, weight in zip(cues(marginals, evidence, valid), CUE_FLOORS, weights, strict=False):
        add_logs(scores, cue, floor, float(weight))
    softmax(scores, weights[len(CUE_FLOORS) :].astype(np.float32), valid)
    keep_modes(scores, marginals)
    return scores
