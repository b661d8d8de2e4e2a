"""Another tool's probabilities as a scene: the model without samples, and the check against them."""

import re

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.classifiers.trees import Precomputed
from hemseg.errors import HemsegError
from hemseg.features.pixels import Features
from hemseg.learning.settings import Settings
from hemseg.learning.supervised.training import Training
from hemseg.legend import Legend
from hemseg.model.leaves import Leaves
from hemseg.model.model import Model, Reference


def context_only(bands: tuple[str, ...], settings: Settings) -> Model:
    """One class for each band, named after it. Codes run from 1, unless the names give them, as "class 20" does."""
    count = len(bands)
    if count < 2:
        raise HemsegError("one band of probabilities is too few; give one band for each class, also for two classes")
    numbers = [int(found[1]) for name in bands if (found := re.fullmatch(r"(?:class|cluster) (\d+)", name))]
    codes = numbers if len(numbers) == count and numbers == sorted(numbers) else range(1, count + 1)
    legend = Legend.of(codes, dict(zip(codes, bands, strict=True)))
    # The densities take no part; one feature keeps them cheap.
    mixture = Mixture(np.arange(count), np.ones(count), np.zeros((count, 1)), np.ones((count, 1, 1)))
    leaves = Leaves(Features(np.zeros(count), np.eye(1, count)), mixture, np.zeros(count), Precomputed(), 1.0)
    reference = Reference(np.zeros(count), np.ones(count), np.zeros((2, count)))
    return Model(bands, legend, leaves, settings.prior(2), np.eye(count), None, supervised=True, reference=reference)


def check_band_order(training: Training) -> None:
    """Refuse probability bands that plainly are not the samples' classes, in order."""
    from scipy.optimize import linear_sum_assignment

    rows, names = training.rows, training.legend.names
    if (count := rows.values.shape[1]) != len(names):
        raise HemsegError(f"there are {count} probability bands, but the samples have {len(names)} classes")
    # Each band's mean in each class, against its mean in all: a rare class need not win a pixel to show.
    means = np.array([rows.values[rows.classes == k].mean(0) for k in range(count)])
    lifts = means / np.maximum(means.sum(0), 1e-30)
    best = linear_sum_assignment(lifts, maximize=True)[1]
    if lifts[np.arange(count), best].sum() > lifts.trace() + 0.5:
        k = (lifts[np.arange(count), best] - lifts.diagonal()).argmax()
        raise HemsegError(
            f"{names[k]!r} should be probability band {k + 1}, but its samples favour band {best[k] + 1}; name the "
            f"bands after their classes, or use --bands to put them in this order: {', '.join(names)}"
        )
