"""Generated pairs of dates."""

import numpy as np
from scipy import ndimage

from tests.helpers import hemseg, write_raster

SHAPE = (192, 200)
NAMES = ("water", "forest", "pasture", "town")
_SPECTRA = np.array([[5, 5, 3, 2], [3, 6, 4, 30], [7, 12, 10, 40], [16, 17, 19, 23]]) / 100


def dates(seed=0):
    """Two dates, and their class codes: a forest is cleared, and a town is built on pasture."""
    rng = np.random.default_rng(seed)
    first = np.kron(rng.integers(1, 5, (12, 10)), np.ones((16, 20), int))
    first[32:80, 40:100], first[112:160, 120:180] = 2, 3
    second = first.copy()
    second[40:72, 50:90], second[120:150, 130:170] = 3, 4
    shade = np.exp(0.5 * ndimage.gaussian_filter(rng.normal(size=(4, *SHAPE)), (1, 1.5, 1.5)))
    before, after = ((_SPECTRA.T[:, classes - 1] * shade).astype("f") for classes in (first, second))
    return before, after, first.astype("uint8"), second.astype("uint8")


def relit(values, gain=1.3, offset=0.04):
    return (gain * values + offset + np.random.default_rng(9).normal(0, 0.005, values.shape)).astype("f")


def run(folder, before, after, *options, code=0):
    paths = write_raster(folder / "before.tif", before), write_raster(folder / "after.tif", after)
    return hemseg("change", *paths, "-o", folder / "change.tif", *options, code=code)
