"""The evidence at the trees' leaves: a weighted geometric mean of class densities and classifiers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hemseg.classifiers.base import Classifier
from hemseg.classifiers.mixture import Mixture
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features
from hemseg.inference.decisions import softmax
from hemseg.kernels.arrays import Array, require_shapes


class Evidence(NamedTuple):
    """The paper's h, normalised over classes as (y, class, x), and the (y, x) log2 of the sums that normalised it."""

    beliefs: np.ndarray
    log_totals: np.ndarray


@dataclass(frozen=True, eq=False)
class Mix:
    """log2 h = Σ weight·log2 score + offset. `weights` are the densities' and then each classifier's.

    `offsets` hold the log class priors, less those that the classifiers' probabilities assume.
    """

    weights: Array
    offsets: Array


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Class densities and classifiers, with their `mix`, and the mix for a pixel that is classified `alone`."""

    features: Features
    mixture: Mixture
    classifiers: tuple[Classifier, ...]
    mix: Mix
    alone: Mix

    @classmethod
    def plain(cls, features: Features, mixture: Mixture) -> "Ensemble":
        """Densities alone, with equal priors."""
        mix = Mix(np.ones(1), np.zeros(mixture.n_classes))
        return cls(features, mixture, (), mix, mix)

    def check(self, bands: int, classes: int) -> None:
        """Raise ValueError unless the parts, as a file gave them, fit each other."""
        self.features.check(bands)
        self.mixture.check(self.features.size(self.mixture.view), classes)
        for classifier in self.classifiers:
            classifier.check(self.features.size(*classifier.views), classes)
        for mix in (self.mix, self.alone):
            require_shapes(mix, weights=(1 + len(self.classifiers),), offsets=(classes,))

    def scaled(self, smoothing: float) -> "Ensemble":
        """With the part that reads a pixel's neighbours faded out, as `smoothing` falls from 1 to 0."""
        if smoothing >= 1:
            return self
        pairs = (self.mix.weights, self.alone.weights), (self.mix.offsets, self.alone.offsets)
        mix = Mix(*(smoothing * full + (1 - smoothing) * alone for full, alone in pairs))
        return replace(self, mix=mix, mixture=self.mixture if smoothing else self.mixture.per_pixel)

    def evidence(self, pixels: Pixels) -> Evidence:
        density_weight, *weights = self.mix.weights.tolist()
        if density_weight:
            scores = self.mixture.score(pixels.view(self.mixture.view), density_weight)[0]
        else:
            scores = self._blank(pixels)
        for classifier, weight in zip(self.classifiers, weights, strict=True):
            if weight:
                classifier.add_scores(scores, pixels, weight)
        return Evidence(scores, softmax(scores, self.mix.offsets.astype(np.float32), pixels.strength))

    def member_scores(self, pixels: Pixels) -> Iterator[np.ndarray]:
        """The (y, class, x) log2 scores of the densities, and of each classifier."""
        yield self.mixture.score(pixels.view(self.mixture.view))[0]
        for classifier in self.classifiers:
            classifier.add_scores(scores := self._blank(pixels), pixels, 1.0)
            yield scores

    def _blank(self, pixels: Pixels) -> np.ndarray:
        return np.zeros((len(pixels.valid), self.mixture.n_classes, pixels.valid.shape[1]), np.float32)

    def distances(self, pixels: Pixels) -> np.ndarray:
        """(y, x) squared Mahalanobis distances from each pixel's own values to the nearest component."""
        mixture = self.mixture.per_pixel
        return mixture.score(pixels.view(mixture.view))[1]
