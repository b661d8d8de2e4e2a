"""Starting values for EM: more clusters than asked for, then merged in pairs.

The spare clusters find small classes and make the outcome nearly independent of the seed.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from hemseg.learning.em import Batch
from hemseg.learning.statistics import Moments, Shrinkage

_SAMPLE = 20_000
_WINDOW = 25
#: 0 would merge by likelihood alone, and swallow small classes; 1 by overlap alone, and keep every speck.
_FAVOUR_SMALL = 0.25


def first_clusters(batches: Sequence[Batch], count: int, least: int, seed: int) -> Moments:
    """Between `least` and `count` clusters, by k-means on local means, which single pixels' noise cannot stall."""
    from scipy.cluster.vq import kmeans2

    stride = -(-sum(int(batch.counted.sum()) for batch in batches) // _SAMPLE) | 1
    own, around = [], []
    for batch in batches:
        y, x = (places[::stride] for places in np.nonzero(batch.counted))
        own.append(batch.pixels.own[y, :, x])
        around.append(batch.pixels.around[y, :, x])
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
            return some.counts * np.log(np.diagonal(covariances, axis1=1, axis2=2)).sum(1) / 2
        return some.counts * np.linalg.slogdet(covariances)[1] / 2

    while len(moments) > remaining:
        first, second = np.triu_indices(len(moments), 1)
        pairs, alone = moments[first] + moments[second], cost(moments)
        a, b = moments.counts[first] + 1e-9, moments.counts[second] + 1e-9
        entropy = a * np.log1p(b / a) + b * np.log1p(a / b)
        best = ((cost(pairs) - alone[first] - alone[second]) / entropy**_FAVOUR_SMALL).argmin()
        others = np.setdiff1d(np.arange(len(moments)), [first[best], second[best]])
        moments = Moments.joined(moments[others], pairs[[best]])
    return moments
