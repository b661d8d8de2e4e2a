"""The evidence at the trees' leaves: a weighted geometric mean of class densities and a classifier."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hemseg.inference.decisions import softmax
from hemseg.likelihoods.features import Features, Pixels
from hemseg.likelihoods.mixture import Mixture


class Classifier(Protocol):
    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        """Add weight·log2 P(class | pixel) to (y, class, x) `scores`, up to a constant at each pixel."""


class Evidence(NamedTuple):
    """The paper's h, normalised over classes as (y, class, x), and the (y, x) log2 of the sums that normalised it."""

    beliefs: np.ndarray
    log_totals: np.ndarray


@dataclass(frozen=True, eq=False)
class Leaves:
    """log2 h = (1 - trust)·log2 density + trust·log2 P(class | pixel) + offsets. The offsets carry the class priors."""

    features: Features
    mixture: Mixture
    offsets: np.ndarray
    classifier: Classifier | None = None
    trust: float = 0.0

    @classmethod
    def plain(cls, features: Features, mixture: Mixture) -> "Leaves":
        """Densities alone, with equal priors."""
        return cls(features, mixture, np.zeros(mixture.n_classes))

    def evidence(self, pixels: Pixels) -> Evidence:
        if self.trust < 1:
            scores = self.mixture.score(pixels.own, 1.0 - self.trust)[0]
        else:
            scores = np.zeros((len(pixels.valid), len(self.offsets), pixels.valid.shape[1]), np.float32)
        if self.classifier:
            self.classifier.add_scores(scores, pixels, float(self.trust))
        return Evidence(scores, softmax(scores, self.offsets.astype(np.float32), pixels.valid))

    def distances(self, pixels: Pixels) -> np.ndarray:
        """(y, x) squared Mahalanobis distances to the nearest component."""
        return self.mixture.score(pixels.own)[1]
