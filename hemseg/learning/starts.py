"""Starting values for EM: more clusters than asked for, then merged in pairs.

The spare clusters find small classes and make the outcome nearly independent of the seed.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from hemseg.learning.em import Batch
from hemseg.learning.statistics import Moments, Shrinkage

_SAMPLE = 20_000
KNOB = dict(gamma=0.25, ridge=0.0, kit=8)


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
    if len(table) < 25 * count:  # too small a scene for its windows to differ
        table = pixels
    count = min(count, max(least, len(table) // 25), len(np.unique(table.sum(1, dtype=np.float64))))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        clusters = kmeans2(table, count, KNOB["kit"], minit="++", seed=seed, check_finite=False)[1]
    return Moments.of_table(pixels, clusters, max(count, least))


def merge_closest(moments: Moments, shrinkage: Shrinkage, remaining: int) -> Moments:
    """Merge the pairs that one Gaussian describes with the least loss of likelihood, until `remaining` are left."""
    floor = np.eye(moments.means.shape[1]) * (
        shrinkage.ridge
        + KNOB["ridge"]
        + shrinkage.sphere
        * np.average(moments.covariances, 0, np.sqrt(moments.counts)).trace()
        / moments.means.shape[1]
    ) + 0.05 * np.average(moments.covariances, 0, moments.counts)

    def cost(some: Moments) -> np.ndarray:
        covariances = some.covariances + floor
        if shrinkage.diagonal:
            return some.counts * np.log(np.diagonal(covariances, axis1=1, axis2=2)).sum(1) / 2
        return some.counts * np.linalg.slogdet(covariances)[1] / 2

    while len(moments) > remaining:
        first, second = np.triu_indices(len(moments), 1)
        pairs, alone = moments[first] + moments[second], cost(moments)
        losses = cost(pairs) - alone[first] - alone[second]
        a, b = moments.counts[first] + 1e-9, moments.counts[second] + 1e-9
        entropy = a * np.log1p(b / a) + b * np.log1p(a / b)
        best = (losses / entropy ** KNOB["gamma"]).argmin()
        others = np.setdiff1d(np.arange(len(moments)), [first[best], second[best]])
        moments = Moments.joined(moments[others], pairs[[best]])
    return moments
