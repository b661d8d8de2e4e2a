"""Starting values for EM: more clusters than asked for, then merged in pairs.

The spare clusters find small classes and make the outcome nearly independent of the seed.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from hemseg.features.spec import CONTEXTUAL, View
from hemseg.kernels.neighbourhoods import local_means
from hemseg.learning.em.iteration import Batch
from hemseg.learning.statistics import Moments, Shrinkage

_SAMPLE = 20_000
_WINDOW = 25
#: 0 would merge by likelihood alone, and swallow small classes; 1 by overlap alone, and keep every speck.
_FAVOUR_SMALL = 0.25


def first_clusters(batches: Sequence[Batch], count: int, least: int, view: View, seed: int) -> Moments:
    """Between `least` and `count` clusters, by k-means on local means, which single pixels' noise cannot stall."""
    from scipy.cluster.vq import kmeans2

    stride = -(-sum(int(batch.counted.sum()) for batch in batches) // _SAMPLE) | 1
    own, around = [], []
    for batch in batches:
        y, x = (places[::stride] for places in np.nonzero(batch.counted))
        planes = batch.pixels.view(view)
        own.append(planes[y, :, x])
        around.append((planes if view in CONTEXTUAL else local_means(planes, batch.pixels.valid, 2))[y, :, x])
    pixels, table = np.concatenate(own), np.concatenate(around)
    if len(table) < _WINDOW * count:  # too small a scene for its windows to differ
        table = pixels
    distinct = len(np.unique(table @ np.random.default_rng(0).random(table.shape[1])))
    count = min(count, max(least, len(table) // _WINDOW), distinct)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        clusters = kmeans2(table, count, 8, minit="++", seed=seed, check_finite=False)[1]
    return Moments.of_table(pixels, clusters, max(count, least))


def merge_closest(moments: Moments, shrinkage: Shrinkage, remaining: int) -> Moments:
    """Merge the pairs that one Gaussian describes with the least loss of likelihood, until `remaining` are left."""
    pooled = moments.pooled_covariance
    floor = shrinkage.floor(pooled) + 0.05 * pooled  # tight specks are no bargain

    def cost(some: Moments) -> np.ndarray:
        covariances = some.covariances + floor
        if shrinkage.diagonal:
            return some.counts * np.log(abs(np.diagonal(covariances, axis1=1, axis2=2))).sum(1) / 2
        return some.counts * np.linalg.slogdet(covariances)[1] / 2

    def losses(one: Moments, others: Moments) -> np.ndarray:
        a, b = one.counts + 1e-9, others.counts + 1e-9
        entropy = a * np.log1p(b / a) + b * np.log1p(a / b)
        return (cost(one + others) - cost(one) - cost(others)) / entropy**_FAVOUR_SMALL

    while (count := len(moments)) > remaining:
        table = np.concatenate([losses(moments[[k]], moments[k + 1 :]) for k in range(count - 1)])
        first, second = (side[[table.argmin()]] for side in np.triu_indices(count, 1))
        others = np.setdiff1d(np.arange(count), [first, second])
        moments = Moments.joined(moments[others], moments[first] + moments[second])
    return moments
