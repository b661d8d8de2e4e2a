"""Probabilities that mean what they say.

Marginals are too sure on real scenes, because neighbouring pixels are not independent evidence. Calibrated
probabilities are a softmax over the logs of four cues, whose weights come from held-out training regions.
"""

from dataclasses import dataclass

import numpy as np

from hemseg.inference.decisions import add_logs, keep_modes, softmax
from hemseg.kernels.arrays import Array, require_shapes
from hemseg.kernels.neighbourhoods import local_means

CUES = ("marginals", "mean marginals", "evidence", "mean evidence")


@dataclass(frozen=True, eq=False)
class Calibration:
    """A weight for each of the `CUES`, and a log2 offset for each class. Means are over squares of this `radius`.

    `floors` are added to the cues before their logs are taken, so that no one cue can rule a class out.
    """

    weights: Array
    offsets: Array
    floors: Array
    radius: int = 2

    def check(self, classes: int) -> None:
        require_shapes(self, weights=(len(CUES),), offsets=(classes,), floors=(len(CUES),))
        if not 0 <= self.radius <= 16:
            raise ValueError("the calibration's radius must lie in 0 to 16")

    def cue(self, index: int, marginals: np.ndarray, evidence: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """One of the `CUES`, as (y, class, x)."""
        planes = evidence if "evidence" in CUES[index] else marginals
        return local_means(planes, valid, self.radius) if "mean" in CUES[index] else planes

    def apply(self, marginals: np.ndarray, evidence: np.ndarray, valid: np.ndarray, strength: np.ndarray) -> np.ndarray:
        """Calibrated (y, class, x) probabilities, whose modes are the marginals' own. `strength` scales their logs."""
        scores = np.zeros_like(marginals)
        for index in np.flatnonzero(self.weights).tolist():
            cue = self.cue(index, marginals, evidence, valid)
            add_logs(scores, cue, float(self.floors[index]), float(self.weights[index]))
        softmax(scores, self.offsets.astype(np.float32), strength)
        keep_modes(scores, marginals)
        return scores
