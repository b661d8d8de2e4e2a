"""The model that gives context to another tool's probabilities when there are no samples to tune it on."""

import numpy as np

from hemseg.errors import HemsegError
from hemseg.learning.model import Model
from hemseg.learning.settings import Settings
from hemseg.legend import Legend
from hemseg.likelihoods.classifiers import Precomputed
from hemseg.likelihoods.features import Features
from hemseg.likelihoods.leaves import Leaves
from hemseg.likelihoods.mixture import Mixture


def context_only(bands: tuple[str, ...], settings: Settings) -> Model:
    """One class for each band, coded from 1 and named after it."""
    count = len(bands)
    if count < 2:
        raise HemsegError("one band of probabilities is too few; give one band for each class, also for two classes")
    legend = Legend.of(range(1, count + 1), dict(enumerate(bands, 1)))
    # The densities take no part; one feature keeps them cheap.
    mixture = Mixture.gaussians(np.zeros((count, 1)), np.ones((count, 1, 1)))
    leaves = Leaves(Features(np.zeros(count), np.eye(1, count)), mixture, np.zeros(count), Precomputed(), 1.0)
    return Model(bands, legend, leaves, settings.prior(2), np.eye(count), np.zeros((count,) * 3), supervised=True)
