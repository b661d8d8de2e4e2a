"""Change or no change, without samples: EM on the hybrid model, over how far each pixel departs from unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hemseg.change.comparison import Compared, Comparison, fit_comparison, sampled_rows
from hemseg.change.pair import Pair
from hemseg.classifiers.mixture import Mixture
from hemseg.errors import HemsegError
from hemseg.features.fitting import sample_triples
from hemseg.inference.calibration import Calibration
from hemseg.inference.decisions import class_planes, modes, softmax
from hemseg.inference.hybrid import Prior, pixel_marginals
from hemseg.kernels.lanes import padded
from hemseg.learning.extremes import Bounds
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.legend import Legend
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.survey import survey

LEGEND = Legend((1, 2), ("no change", "change"), ("#dddddd", "#cc3311"))
PRECISION = 1e-3
#: Weak links, since the blur has pooled neighbours already, and new roads are one pixel wide.
PRIOR = Prior(levels=1, betas=(1.5,), coupling=1.0, coarse_sweeps=2, pixel_sweeps=1, pixel_weight=0.5)
#: Change lies this many standard deviations above no change, at least and at most. Without the least, EM would split
#: the noise of an unchanged scene in two; without the most, stark change would hide faint change.
SEPARATION = 4.0, 7.0
#: Dates that are all but equal leave no noise to measure, so no change has at least this mean and variance.
LEAST_MEAN, LEAST_VARIANCE = 0.5, 0.02
#: The share of change counts to this power, since the context counts it too, and is never taken as less than this.
PRIOR_POWER, LEAST_SHARE = 0.5, 1e-4
#: The components of no change and of change in the dates' own values, and the pixels that each class needs for them.
COMPONENTS, LEAST_PIXELS = (8, 3), 100
#: Those densities have this share of the evidence, and so many bits at most: stark change of a new kind outvotes them.
DENSITY_WEIGHT, MOST_BITS = 0.5, 12.0
#: Marginals are too sure, because neighbours are not independent evidence.
CALIBRATION = Calibration(np.array([0.4, 0.2, 0, 0]), np.zeros(2), np.full(4, 1e-4))
_SHRINKAGE = Shrinkage(pixels=1, ridge=0.01)
_SURVEY, _MAX_ITER, _TOLERANCE = 300_000, 50, 1e-3


@dataclass(frozen=True, eq=False)
class Detector:
    """The log2 odds of change are `slope` × (magnitude - `threshold`), mixed with those of the `densities`."""

    comparison: Comparison
    threshold: float = np.log(3)
    slope: float = 20.0
    densities: Mixture | None = None
    iterations: int = 0

    @property
    def halo(self) -> int:
        return self.comparison.halo + PRIOR.halo

    @property
    def facts(self) -> dict[str, Any]:
        """What was chosen from the data."""
        return {
            "blur, px": self.comparison.blur,
            "shift of the second date, rows and columns": self.comparison.shift,
            "threshold, in multiples of the noise": round(float(np.expm1(self.threshold)), 2),
            "EM iterations": self.iterations,
        }

    def evidence(self, compared: Compared, magnitudes: np.ndarray) -> np.ndarray:
        """Normalised (y, class, x) likelihoods."""
        odds = float(self.slope) * (magnitudes - float(self.threshold))
        if self.densities:
            scores = self.densities.score(compared.planes)[0]
            odds += DENSITY_WEIGHT * ((scores[:, 1] - scores[:, 0]).clip(-MOST_BITS, MOST_BITS) - odds)
        scores = np.zeros((len(odds), 2, odds.shape[1]), np.float32)
        odds.clip(-2 * MOST_BITS, 2 * MOST_BITS, out=scores[:, 1])
        softmax(scores, np.zeros(2, np.float32), compared.valid)
        return scores

    def detect(self, layers: Sequence[str], values: np.ndarray, window: Window) -> Tile:
        """The "label" or "probability" of a pair's (band, y, x) values, which it registers in place."""
        compared, tile = self.comparison.compare(self.comparison.register(values)), {}
        evidence, valid = self.evidence(compared, self.comparison.magnitudes(compared)), compared.valid
        marginals = pixel_marginals(evidence, valid, PRIOR, compared.width, window.top, window.left)
        if "label" in layers:
            codes = np.array(LEGEND.codes, np.float32)
            tile["label"] = modes(marginals, valid, codes, float(LEGEND.nodata)).astype(LEGEND.dtype)
        if "probability" in layers:
            tile["probability"] = class_planes(CALIBRATION.apply(marginals, evidence, valid, valid), valid)
        return {name: layer[..., : compared.width] for name, layer in tile.items()}

    def job(self, pair: Pair, layers: Sequence[str], tile: int | None = None) -> Job:
        """The work of giving "label" and "probability"."""
        outputs = tuple(map(class_layers(LEGEND).__getitem__, layers))
        side, settings = tile or tile_size(4 * len(pair.bands)), repr((self.threshold, self.slope, self.facts))
        return Job(pair, outputs, partial(self.detect, tuple(layers)), settings, side, self.halo, PRIOR.period)


def class_layers(legend: Legend) -> dict[str, Layer]:
    return {
        "label": Layer("label", "change", legend),
        "probability": Layer("probability", "class probability", None, legend.names, "class", PRECISION),
    }


@threadpool_limits.wrap(1)  # the number of BLAS's threads would change the last digits
def fit_detector(pair: Pair) -> Detector:
    """Fit to a survey of the pair."""
    if not (arrays := [stack.values for stack in survey(pair, _SURVEY)]):
        raise HemsegError(f"in {pair.name}, no pixel has data on both dates; check their clouds, masks and nodata")
    bounds = Bounds.of(sample_triples(arrays)[0])
    arrays = [bounds.blank(values) for values in arrays]
    comparison, counted = fit_comparison(arrays, pair.split)
    batches = [(compared, comparison.magnitudes(compared)) for compared in map(comparison.compare, arrays)]
    detector, magnitudes = Detector(comparison), sampled_rows([each for _, each in batches], counted)
    for _ in range(_MAX_ITER):
        chances = list(map_threads(partial(_expect, detector), batches))
        last, detector = detector, _maximise(detector, magnitudes, sampled_rows(chances, counted))
        if abs(detector.threshold - last.threshold) < _TOLERANCE:
            break
    return replace(detector, densities=_fit_densities([compared for compared, _ in batches], chances))


def _expect(detector: Detector, batch: tuple[Compared, np.ndarray]) -> np.ndarray:
    """(y, x) P(change | all data)."""
    return pixel_marginals(detector.evidence(*batch), batch[0].valid, PRIOR, batch[0].width)[:, 1]


def _maximise(detector: Detector, magnitudes: np.ndarray, chances: np.ndarray) -> Detector:
    """Two Gaussians with one variance, the geometric mean of their own, so that the odds rise with the magnitude."""
    weights = np.array([1 - chances, chances]) + 1e-9
    low, high = weights @ magnitudes / weights.sum(1)
    variances = (weights * (magnitudes - np.array([[low], [high]])) ** 2).sum(1) / weights.sum(1)
    low, noise = max(low, LEAST_MEAN), max(variances[0], LEAST_VARIANCE)
    gap = np.clip(high - low, *np.multiply(SEPARATION, np.sqrt(noise)))
    slope = gap / np.sqrt(noise * np.clip(variances[1], noise, 16 * noise))
    share = np.clip(chances.mean(), LEAST_SHARE, 0.5)
    threshold = low + gap / 2 - PRIOR_POWER * np.log(share / (1 - share)) / slope
    return replace(detector, threshold=threshold, slope=slope / np.log(2), iterations=detector.iterations + 1)


def _fit_densities(batches: Sequence[Compared], chances: Sequence[np.ndarray]) -> Mixture | None:
    """What the two classes look like on both dates, with their shares in the weights. None if either is too rare."""
    masks = [
        [(each.valid > 0) & ((chance > 0.5) == changed) for each, chance in zip(batches, chances, strict=True)]
        for changed in (False, True)
    ]
    counts = np.array([sum(map(np.count_nonzero, each)) for each in masks])
    if counts.min() < LEAST_PIXELS:
        return None
    tables = [sampled_rows([each.planes for each in batches], chosen) for chosen in masks]
    first, second = map(_fit_components, tables, COMPONENTS)
    owners = np.repeat([0, 1], [len(first), len(second)])
    mixture = _SHRINKAGE.mixture(Moments.joined(first, second), owners)
    return replace(mixture, weights=mixture.weights * counts[owners] / counts.sum())


def _fit_components(table: np.ndarray, count: int) -> Moments:
    """Classification EM on (pixel, plane) rows, from equal slices along their longest axis."""
    along = table @ np.linalg.eigh(np.cov(table.T))[1][:, -1]
    classes = along.argsort().argsort() * count // len(table)
    planes = np.pad(table.T[None], [(0, 0), (0, 0), (0, padded(len(table)) - len(table))]).astype(np.float32, order="C")
    for _ in range(15):
        moments = Moments.of_table(table, classes, count)
        mixture = replace(_SHRINKAGE.mixture(moments, np.zeros(count, int)), owners=np.arange(count))
        classes = mixture.score(planes)[0][0, :, : len(table)].argmax(0)
    return moments[moments.counts > 0]
