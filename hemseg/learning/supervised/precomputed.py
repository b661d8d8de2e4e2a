"""Another tool's probabilities as a scene: their classes without samples, and the check against samples."""

import re

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.classifiers.precomputed import Precomputed
from hemseg.errors import HemsegError
from hemseg.features.spec import Features
from hemseg.learning.defaults import potts_prior
from hemseg.learning.options import FitOptions
from hemseg.legend import Legend
from hemseg.model.ensemble import Ensemble, Mix
from hemseg.model.model import Classes


def classes_of_bands(bands: tuple[str, ...], options: FitOptions) -> Classes:
    """One class for each band, named after it. Codes run from 1, unless the names give them, as "class 20" does."""
    count = len(bands)
    if count < 2:
        raise HemsegError("one band of probabilities is too few; give one band for each class, also for two classes")
    numbers = [int(found[1]) for name in bands if (found := re.fullmatch(r"(?:class|cluster) (\d+)", name))]
    codes = numbers if len(numbers) == count and numbers == sorted(numbers) else range(1, count + 1)
    # The densities take no part; one feature keeps them cheap.
    mixture = Mixture(np.arange(count), np.ones(count), np.zeros((count, 1)), np.ones((count, 1, 1)))
    mix = Mix(np.array([0.0, 1.0]), np.zeros(count))
    return Classes(
        legend=Legend.of(codes, dict(zip(codes, bands, strict=True))),
        supervised=True,
        ensemble=Ensemble(Features(np.zeros(count), np.eye(1, count)), mixture, (Precomputed(),), mix, mix),
        prior=potts_prior(options, levels=2),
        calibration=None,
        means=np.eye(count),
        covariances=None,
        converged=True,
        history=[],
        record={},
    )


def check_band_order(values: np.ndarray, classes: np.ndarray, legend: Legend) -> None:
    """Refuse (pixel, band) probabilities whose bands plainly are not the pixels' `classes`, in order."""
    from scipy.optimize import linear_sum_assignment

    names = legend.names
    if (count := values.shape[1]) != len(names):
        raise HemsegError(f"there are {count} probability bands, but the samples have {len(names)} classes")
    # Each band's mean in each class, against its mean in all: a rare class need not win a pixel to show.
    means = np.array([values[classes == k].mean(0) for k in range(count)])
    lifts = means / np.maximum(means.sum(0), 1e-30)
    best = linear_sum_assignment(lifts, maximize=True)[1]
    if lifts[np.arange(count), best].sum() > lifts.trace() + 0.5:
        k = (lifts[np.arange(count), best] - lifts.diagonal()).argmax()
        raise HemsegError(
            f"{names[k]!r} should be probability band {k + 1}, but its samples favour band {best[k] + 1}; name the "
            f"bands after their classes, or use --bands to put them in this order: {', '.join(names)}"
        )
