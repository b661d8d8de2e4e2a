"""The evidence at the trees' leaves: a weighted geometric mean of class densities and a classifier."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.features.pixels import Features, Pixels
from hemseg.inference.decisions import softmax


class Classifier(Protocol):
    @property
    def on_features(self) -> bool:
        """Whether it reads `Pixels.inputs`, and so a pixel's neighbours, instead of the raw bands."""

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        """Add weight·log2 P(class | pixel) to (y, class, x) `scores`, up to a constant at each pixel."""


class Evidence(NamedTuple):
    """The paper's h, normalised over classes as (y, class, x), and the (y, x) log2 of the sums that normalised it."""

    beliefs: np.ndarray
    log_totals: np.ndarray


@dataclass(frozen=True, eq=False)
class Leaves:
    """log2 h = (1 - trust)·log2 density + trust·(log2 P(class | pixel) - assumed) + offsets.

    `offsets` are the logs of the class priors, and `assumed` of those that the classifier's probabilities hold already.
    """

    features: Features
    mixture: Mixture
    offsets: np.ndarray
    classifier: Classifier | None = None
    trust: float = 0.0
    assumed: np.ndarray | None = None

    @classmethod
    def plain(cls, features: Features, mixture: Mixture) -> "Leaves":
        """Densities alone, with equal priors."""
        return cls(features, mixture, np.zeros(mixture.n_classes))

    def per_pixel(self) -> "Leaves":
        """Without a classifier that reads a pixel's neighbours."""
        if self.classifier and self.classifier.on_features:
            return Leaves(self.features, self.mixture, self.offsets)
        return self

    def evidence(self, pixels: Pixels) -> Evidence:
        if self.trust < 1:
            scores = self.mixture.score(pixels.own, 1.0 - self.trust)[0]
        else:
            scores = np.zeros((len(pixels.valid), len(self.offsets), pixels.valid.shape[1]), np.float32)
        if self.classifier:
            self.classifier.add_scores(scores, pixels, float(self.trust))
        offsets = self.offsets if self.assumed is None else self.offsets - self.trust * self.assumed
        return Evidence(scores, softmax(scores, offsets.astype(np.float32), pixels.valid))

    def distances(self, pixels: Pixels) -> np.ndarray:
        """(y, x) squared Mahalanobis distances to the nearest component."""
        return self.mixture.score(pixels.own)[1]
