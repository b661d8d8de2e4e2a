"""A stand-in for `Segmenter`, so simple that its held-out figures can be worked out apart."""

import numpy as np
from scipy import ndimage, special

from hemseg.legend import Legend
from hemseg.tiling.job import Job, Layer


class NearestMean:
    """Context is the mean distance over 3 × 3 pixels."""

    def __init__(self, scene, means, legend, supervised):
        self.means_, self.legend_, self.supervised_, self.bands_ = means, legend, supervised, scene.bands
        self.history_ = [] if supervised else [{"change": 0.4**step} for step in range(9)]
        self.n_iter_, self.converged_, self.evidence_ = len(self.history_), True, {"chosen": {"window": 3}}
        self.inferred = 0

    @classmethod
    def trained(cls, scene, samples):
        values, labels = scene.read(scene.grid.whole), samples.read(scene.grid.whole)
        present = np.unique(labels[labels >= 0])
        means = np.array([np.nanmean(values[:, labels == index], axis=1) for index in present])
        return cls(scene, means, samples.legend.subset(present), supervised=True)

    @classmethod
    def clustered(cls, scene, means):
        names = {code: f"cluster {code}" for code in range(1, len(means) + 1)}
        return cls(scene, means, Legend.of(names, names), supervised=False)

    def job(self, scene, layers=("label", "probability", "entropy"), context=True):
        def kernel(values, padded):
            self.inferred += values[0].size
            gaps, side = np.isnan(values[0]), 3 if context else 1
            distances = np.array([np.nansum((values - mean[:, None, None]) ** 2, axis=0) for mean in self.means_])
            probability = special.softmax(-ndimage.uniform_filter(distances, (1, side, side)) / 2, axis=0)
            label = np.where(gaps, 0, np.take(self.legend_.codes, probability.argmax(0))).astype(self.legend_.dtype)
            probability[:, gaps] = np.nan
            found = {"label": label, "probability": probability, "entropy": special.entr(probability).sum(0)}
            return {name: found[name] for name in layers}

        known = (
            Layer("label", "", self.legend_),
            Layer("probability", "", bands=self.legend_.names),
            Layer("entropy", ""),
        )
        return Job(scene, tuple(layer for layer in known if layer.name in layers), kernel, "", halo=1)
