"""Evidence, without labels, for the number of classes and the number of levels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hemseg.inference.hybrid import Prior, context_gain, pixel_marginals
from hemseg.learning.em.iteration import Batch
from hemseg.model.ensemble import Ensemble
from hemseg.tiling.execution import map_threads

_HIDDEN_EVERY = 5
_BETAS = ((3.0, 2.5, 2.0), (4.0, 3.5, 3.0), (5.0, 4.5, 4.0, 3.5), (6.5, 5.5, 5.0, 4.0))


def log_likelihood(ensemble: Ensemble, batches: Sequence[Batch]) -> float:
    """Nats for each pixel under full trees, up to a constant: exact, where the hybrid's likelihood is intractable.

    β is the likeliest of a few, or else a spare class would earn its place by softening borders.
    """

    def of_batch(batch: Batch) -> np.ndarray:
        beliefs, log_totals = ensemble.evidence(batch.pixels)
        alone = (log_totals[batch.pixels.valid > 0].astype(np.float64) - np.log2(beliefs.shape[1])).sum() * np.log(2)
        return alone + np.array([context_gain(beliefs, Prior(betas=betas)) for betas in _BETAS])

    return float(
        np.sum(list(map_threads(of_batch, batches)), 0).max() / sum(int(batch.pixels.valid.sum()) for batch in batches)
    )


def hidden_pixel_scores(ensemble: Ensemble, priors: Sequence[Prior], batches: Sequence[Batch]) -> np.ndarray:
    """(prior, pixel): hide some pixels, and give the chance, by its own value, of the class that context gives each."""
    return np.concatenate(list(map_threads(partial(_predict_hidden, ensemble, priors), batches)), axis=1)


def _predict_hidden(ensemble: Ensemble, priors: Sequence[Prior], batch: Batch) -> np.ndarray:
    evidence = ensemble.evidence(batch.pixels).beliefs
    classes = evidence.shape[1]
    y, x = (_HIDDEN_EVERY * places for places in np.nonzero(batch.counted[::_HIDDEN_EVERY, ::_HIDDEN_EVERY]))
    hidden = evidence[y, :, x]
    evidence[y, :, x] = 1 / classes
    guesses = (pixel_marginals(evidence, batch.pixels.valid, prior, batch.pixels.width)[y, :, x] for prior in priors)
    return np.array([hidden[np.arange(len(y)), guess.argmax(1)] for guess in guesses], np.float64)
