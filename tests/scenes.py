"""Generated scenes with known truth."""

import numpy as np
from scipy import ndimage

from hemseg import Segmenter
from hemseg.features.spec import Features, Pyramid
from hemseg.kernels.lanes import LANES


def patches(seed, shape=(96, 96), classes=4, size=6):
    """Smooth-edged regions coded from 1."""
    fields = ndimage.gaussian_filter(np.random.default_rng([seed, 1]).normal(size=(classes, *shape)), (0, size, size))
    return fields.argmax(0).astype("uint8") + 1


def class_means(classes, bands, seed=0):
    """(class, band) means that lie at least 1 apart."""
    rng = np.random.default_rng(seed)
    if bands == 1:
        return np.arange(classes, dtype=float)[:, None]
    while True:
        means = rng.uniform(0, 1.5 * classes ** (1 / bands), (classes, bands))
        if (np.linalg.norm(means[:, None] - means, axis=2) + np.eye(classes)).min() >= 1:
            return means


def observe(truth, noise=0.5, bands=3, seed=0):
    """(band, y, x) float32 values under white Gaussian noise."""
    means = class_means(truth.max(), bands)
    return np.random.default_rng(seed).normal(means.T[:, truth - 1], noise).astype("float32")


def textured(truth, noise=0.5, bands=3, seed=0):
    """The same under smooth noise and multiplied shade, as in real scenes."""
    rng = np.random.default_rng(seed)
    grain = ndimage.gaussian_filter(rng.normal(size=(bands + 1, *truth.shape)), (0, 1.2, 1.2))
    grain /= grain.std()
    return ((2 + observe(truth, 0, bands) + noise * grain[1:]) * np.exp(0.05 * grain[0])).astype("float32")


def plots(truth, side=6, every=14):
    """The truth on a lattice of squares, and 0 elsewhere."""
    y, x = np.indices(truth.shape)
    return truth * ((y % every < side) & (x % every < side))


def layers(segmenter: Segmenter, scene, *names):
    """Layers as arrays, with the scene as one tile."""
    job = segmenter.job(scene, names or ("label",))
    found = list(job.compute(job.scene.grid.whole).values())
    return found if len(found) > 1 else found[0]


def matched_error(truth, clusters):
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    table = contingency_matrix(truth.ravel(), clusters.ravel())
    return 1 - table[linear_sum_assignment(-table)].sum() / truth.size


def as_planes(array, fill=0.0):
    """(plane, y, x) as the kernels' padded (y, plane, x)."""
    pad = ((0, 0), (0, 0), (0, -array.shape[2] % LANES))
    return np.ascontiguousarray(np.pad(array, pad, constant_values=fill).transpose(1, 0, 2), "float32")


def from_planes(planes, width):
    return planes[:, :, :width].transpose(1, 0, 2)


def pyramid_features(bands):
    """Compressed bands, and a pyramid of four levels on them as they are."""
    pyramid = Pyramid(np.eye(bands), np.zeros(bands), np.array([0.1, 0.2]), np.ones(2), 4, bands, 1.0)
    return Features(np.zeros(bands), np.eye(bands), np.full(bands, -2.0), np.ones(bands), pyramid=pyramid)
