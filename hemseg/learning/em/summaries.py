"""Describe EM's classes in the scene's own bands and units."""

from collections.abc import Sequence

import numpy as np

from hemseg.inference.hybrid import pixel_marginals
from hemseg.learning.em.iteration import Batch, State
from hemseg.learning.statistics import Moments
from hemseg.tiling.execution import map_threads

_VALUES = 2_000_000


def band_moments(state: State, batches: Sequence[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """(class, band) means and (class, band, band) covariances.

    They are EM's own where its features map back to bands. Otherwise they come from pixels that each draw a class
    from their marginals.
    """
    features, mixture = state.ensemble.features, state.ensemble.mixture
    unmixed = np.count_nonzero(features.projection) == len(features) and features.reduction is None
    if unmixed and features.dark is None and mixture.view == "components" and len(mixture.owners) == mixture.n_classes:
        back = features.projection.T / (features.projection**2).sum(1)
        return features.centre + mixture.means @ back.T, back @ mixture.covariances @ back.T
    stride = 1 + sum(batch.pixels.values.size for batch in batches) // _VALUES

    def draw(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        pixels = batch.pixels
        marginals = pixel_marginals(state.ensemble.evidence(pixels).beliefs, pixels.valid, state.prior, pixels.width)
        y, x = (places[::stride] for places in np.nonzero(batch.counted))
        dice = np.random.default_rng(state.prior.seed).random((len(y), 1))
        return pixels.values[:, y, x].T, (marginals[y, :-1, x].cumsum(1) < dice).sum(1)

    table, classes = (np.concatenate(column) for column in zip(*map_threads(draw, batches), strict=True))
    moments = Moments.of_table(table, classes, mixture.n_classes)
    return np.where(moments.counts[:, None] > 0, moments.means, features.centre), moments.covariances
