"""Samples whose labels are in doubt, and classes that a model cannot tell apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hemseg.assessment.estimators.tally import Columns, Tally
from hemseg.legend import NO_CLASS
from hemseg.samples.base import Samples
from hemseg.samples.fields import row_ids

#: Two classes are confusable if, between the two, this share of them is taken for the other. Guessing gives half.
_CONFUSABLE = 0.3
#: One of them must also lose this share of all its pixels to the other.
_NOTABLE = 0.2
#: Fewer confused pixels than this may be chance.
_LEAST_CONFUSED = 5
_LEAST_USUAL = 1e-6


@dataclass(frozen=True)
class SampleScores:
    """What held-out models make of each sample: a row of the user's file or, in a raster, a patch.

    Classes are indices into the samples' legend. A sample that was not tested has `NO_CLASS`, and NaN for suspicion.
    """

    samples: Samples
    labelled: np.ndarray
    predicted: np.ndarray
    #: 1 minus the probability of the label, whose odds are first divided by the probability that is usual for its
    #: class. Otherwise the samples of a class that is hard to recognise would crowd out the mislabelled ones.
    suspicion: np.ndarray
    pixels: np.ndarray
    #: The (sample, 2) row and column of each one's middle.
    centres: np.ndarray

    @classmethod
    def of(cls, samples: Samples, patches: Tally) -> "SampleScores":
        """From what `count_patches` gave. A sample's probabilities are the means over its pixels."""
        owners, members, count = np.arange(len(patches)), np.arange(len(patches)), len(patches)
        if origin := samples.origin:
            tested = np.isin(origin.patches, patches["patch"])
            owners, count = origin.rows[tested], len(origin.layer)
            members = patches["patch"].searchsorted(origin.patches[tested])
        names = ["pixels", "row", "column", *(f"class {index}" for index in range(len(samples.legend)))]
        sums = np.array([np.bincount(owners, patches[name][members], count) for name in names]).T
        means, tested = sums[:, 1:] / np.maximum(sums[:, :1], 1), sums[:, 0] > 0
        labelled, probabilities = np.full(count, NO_CLASS), means[:, 2:]
        labelled[owners] = patches["truth"][members]
        predicted = np.where(tested, probabilities.argmax(axis=1), NO_CLASS)
        own, suspicion = probabilities[np.arange(count), labelled], np.full(count, np.nan)
        for members in (labelled == index for index in np.unique(labelled[tested])):
            # One imagined sample that is beyond doubt keeps a class of few from excusing them all.
            usual = max(float(np.median([*own[members], 1])), _LEAST_USUAL)
            suspicion[members] = 1 - own[members] / (usual + (1 - usual) * own[members])
        return cls(samples, labelled, predicted, suspicion.clip(0, 1), sums[:, 0], means[:, :2])

    def ranked(self) -> np.ndarray:
        """The indices of the samples that the models give another class, the most suspect first."""
        found = np.flatnonzero(self.predicted != self.labelled)
        return found[np.argsort(-self.suspicion[found], kind="stable")]

    def suspects(self) -> list[dict[str, Any]]:
        """Plain values for each of `ranked`."""
        found, names = self.ranked(), self.samples.legend.names
        if self.samples.origin:
            id_name, values = row_ids(self.samples.origin.layer)
            ids = values[found].tolist()
        else:
            id_name, ids = "row, column", [f"{row:.0f}, {column:.0f}" for row, column in self.centres[found]]
        return [
            {
                "id": each,
                "id_field": id_name,
                "class": names[self.labelled[index]],
                "predicted": names[self.predicted[index]],
                "suspicion": float(self.suspicion[index]),
                "pixels": int(self.pixels[index]),
            }
            for each, index in zip(ids, found, strict=True)
        ]


def count_patches(probabilities: np.ndarray, keys: Columns, places: np.ndarray) -> Tally:
    """Sum pixels' (class, pixel) probabilities and (pixel, 2) rows and columns by the `keys` "patch" and "truth"."""
    by_class = {f"class {index}": values for index, values in enumerate(probabilities)}
    return Tally.of(keys, row=places[:, 0], column=places[:, 1], **by_class)


def confusable_pairs(counts: np.ndarray, shares: np.ndarray) -> list[tuple[int, int, float, float]]:
    """(a, b, share of a mapped as b, share of b mapped as a), the worst first.

    `counts` is the (map, reference) confusion matrix, and `shares` the same as the design weights it.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        lost = shares / shares.sum(axis=0)
        head_to_head = np.nan_to_num(shares / (shares + shares.diagonal()))
    errors = (head_to_head + head_to_head.T) / 2
    found = (errors >= _CONFUSABLE) & (np.maximum(lost, lost.T) >= _NOTABLE) & (counts + counts.T >= _LEAST_CONFUSED)
    pairs = sorted(np.argwhere(np.triu(found, 1)).tolist(), key=lambda pair: -errors[*pair])
    return [(a, b, float(lost[b, a]), float(lost[a, b])) for a, b in pairs]
