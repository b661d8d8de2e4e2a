"""What became what, from samples of the first date alone.

With a and b the two dates' class probabilities at a pixel, and c the probability that its ground was disturbed,

    P(from i to j | data) ∝ (1 - c) · [i = j] · √(a[i] · b[i])  +  c · a[i] · T[i, j] · b[j] / s[j].

On undisturbed ground the dates must agree, and are two looks at one thing. EM learns T, the probability that disturbed
ground of class i ends as j. It takes the place of s, the second date's class shares, which b holds as its prior.
Undisturbed ground, labelled by the first date's model, trains the second date's.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import Any

import numpy as np

from hemseg.change.comparison import MAX_SHIFT
from hemseg.change.detector import Detector, class_layers
from hemseg.change.filters import blur_radius, blurred
from hemseg.change.pair import Pair
from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import padded
from hemseg.learning.fitting import fit_model
from hemseg.learning.options import FitOptions
from hemseg.legend import MAX_CLASSES, Legend, listed
from hemseg.model.model import Model
from hemseg.samples.base import CELL, UNLABELLED, Samples
from hemseg.samples.masks import Mask, mask_samples
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.sampling import far_apart_first

log = logging.getLogger(__name__)

Kernel = Callable[[np.ndarray, Window], Tile]

#: Ground teaches the second date if it is disturbed with less than this probability.
UNDISTURBED = 0.1
#: Each row of T keeps this much of s, so that a transition which the fit never met can still be mapped.
KEPT_SHARE = 0.5
#: The second date's model leans on a pixel's surroundings, which for a new patch are other ground. So on disturbed
#: ground, this share of b is from the pixels' own values, blurred within the patch by this many of the detector's blur.
PATCH_SHARE, PATCH_BLUR = 0.7, 2.0
#: No class probability counts as less than this, so that the dates can always agree on something.
_FLOOR = 1e-4
#: The fit reads this many cells from all over the scene, beside the cell that holds the most samples of each class.
_CELLS = 9
_LEAST_SHARE, _IMAGINED_PIXELS = 0.005, 100
_EM_PIXELS, _MAX_ITER, _TOLERANCE = 50_000, 200, 1e-4


@dataclass(frozen=True, eq=False)
class Transitions:
    """`table` is T and `shares` is s. `pairs` holds the (from, to) class indices of each class of the map.

    `evidence` is the job that gives a, b and c.
    """

    detector: Detector
    evidence: Job
    classes: Legend
    table: np.ndarray
    shares: np.ndarray
    pairs: np.ndarray

    @property
    def legend(self) -> Legend:
        """Unchanged ground is pale, and changed ground has mostly the colour of its new class."""
        names, colours = self.classes.names, self.classes.colours
        return Legend(
            tuple((self.pairs @ [len(names), 1] + 1).tolist()),
            tuple(f"{names[i]} to {names[j]}" for i, j in self.pairs),
            tuple(_tinted(colours[j], *(("#ffffff", 0.7) if i == j else (colours[i], 0.2))) for i, j in self.pairs),
        )

    @property
    def facts(self) -> dict[str, Any]:
        rows = zip(self.classes.names, self.table.round(2).tolist(), strict=True)
        return self.detector.facts | {"where disturbed ground goes, by class": dict(rows)}

    def job(self, pair: Pair, layers: Sequence[str], tile: int | None = None) -> Job:
        """The work of giving "label" and "probability", and each date's classes as "before" and "after"."""
        known = class_layers(self.legend) | {name: Layer(name, "class", self.classes) for name in ("before", "after")}
        outputs, settings = tuple(known[name] for name in layers), repr((self.evidence.settings, self.table.tolist()))
        side = tile or tile_size(
            2 * len(pair.bands) + 3 * len(self.classes) + len(self.pairs) * ("probability" in layers)
        )
        lifts = (self.table / self.shares).astype(np.float32)
        classify = partial(_classify, self.evidence.kernel, lifts, self.pairs, self._codes(outputs))
        return Job(pair, outputs, classify, settings, side, self.evidence.halo, self.evidence.step)

    def _codes(self, layers: Sequence[Layer]) -> dict[str, np.ndarray | None]:
        """Each layer's code for each pair and then for nodata; None for the probabilities."""
        origins, ends = np.take(self.classes.codes, self.pairs.T)
        codes = {"label": np.array(self.legend.codes), "before": origins, "after": ends}
        return {
            layer.name: None if layer.bands else np.append(codes[layer.name], layer.nodata).astype(layer.dtype)
            for layer in layers
        }


def _classify(
    evidence: Kernel,
    lifts: np.ndarray,
    pairs: np.ndarray,
    codes: Mapping[str, np.ndarray | None],
    values: np.ndarray,
    window: Window,
) -> Tile:
    first, second, disturbed = map(np.ascontiguousarray, evidence(values, window).values())
    found, chances = _joint(first, second, disturbed, lifts, pairs, "probability" in codes)
    return {name: chances if lookup is None else lookup.take(found) for name, lookup in codes.items()}


def _evidence_job(pair: Pair, detector: Detector, before: Model, after: Model) -> Job:
    layers = ["probability"]
    jobs = [detector.job(pair, layers), before.job(pair.before, layers)]
    jobs += [model.job(pair.after, layers) for model in (after, after.smoothed(0))]
    taught = before.legend.indices(np.array(after.legend.codes))
    evidence = _Evidence([job.kernel for job in jobs], pair.split, taught, PATCH_BLUR * detector.comparison.blur)
    halo = max(detector.halo + blur_radius(evidence.blur), MAX_SHIFT + max(job.halo for job in jobs[1:]))
    return Job(pair, (), evidence, " ".join(job.settings for job in jobs), CELL, halo, lcm(*(job.step for job in jobs)))


@dataclass(frozen=True, eq=False)
class _Evidence:
    """`kernels` are the detector's, each date's, and the second date's for pixels alone. That date has the classes at
    the indices `taught`.
    """

    kernels: Sequence[Kernel]
    split: int
    taught: np.ndarray
    blur: float

    def __call__(self, values: np.ndarray, window: Window) -> Tile:
        """a and b as (class, y, x), and c as (y, x). The detector runs first, since it registers the dates."""
        before, after = values[: self.split], values[self.split :]
        inputs = zip(self.kernels, (values, before, after), strict=False)
        (_, disturbed), first, second = (run(bands, window)["probability"] for run, bands in inputs)
        y, x = np.nonzero(disturbed > UNDISTURBED)
        if len(y):
            within = self._within_patches(after[:, y, x], y, x, disturbed)
            second[:, y, x] += PATCH_SHARE * disturbed[y, x] * (within - second[:, y, x])
        if len(second) < len(first):  # for a class that nothing taught, the first date speaks for both
            known, second = second, first.copy()
            second[self.taught] = known
        return {"first": first, "second": second, "disturbed": disturbed}

    def _within_patches(self, table: np.ndarray, y: np.ndarray, x: np.ndarray, disturbed: np.ndarray) -> np.ndarray:
        """(class, pixel) probabilities of the disturbed (band, pixel) `table`, with only each other for context."""
        height, width = disturbed.shape
        alone = self.kernels[-1](table[:, None], Window(0, 0, 1, len(y)))["probability"][:, 0]
        planes, weights = (np.zeros((height, *count, padded(width)), np.float32) for count in ([len(alone)], []))
        planes[y, :, x], weights[y, x] = alone.T, disturbed[y, x]
        return blurred(planes, weights, self.blur)[y, :, x].T


def _tinted(colour: str, tint: str, share: float) -> str:
    channels = zip(bytes.fromhex(colour[1:7]), bytes.fromhex(tint[1:7]), strict=True)
    return "#" + bytes(round(own + share * (other - own)) for own, other in channels).hex()


@kernel
def _joint(
    first: np.ndarray, second: np.ndarray, disturbed: np.ndarray, lifts: np.ndarray, pairs: np.ndarray, wanted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (y, x) index of the likeliest pair, or -1 for nodata, and if `wanted` the (pair, y, x) probabilities."""
    height, width = disturbed.shape
    found = np.full((height, width), -1, np.int32)
    chances = np.empty((len(pairs), height if wanted else 1, width), np.float32)
    best, total = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        best[:], total[:] = 0, 0
        c, indices, row = disturbed[y], found[y], y if wanted else 0
        for index in range(len(pairs)):
            i, j = pairs[index, 0], pairs[index, 1]
            a, b, weights, lift = first[i, y], second[j, y], chances[index, row], lifts[i, j]
            for x in range(width):
                both = (a[x] + f32(_FLOOR)) * (b[x] + f32(_FLOOR))
                weights[x] = c[x] * lift * both + ((f32(1) - c[x]) * np.sqrt(both) if i == j else f32(0))
                total[x] += weights[x]
            for x in range(width):
                leads = weights[x] > best[x]
                indices[x], best[x] = np.int32(index) if leads else indices[x], weights[x] if leads else best[x]
        for index in range(len(pairs) if wanted else 0):
            weights = chances[index, row]
            for x in range(width):
                weights[x] /= total[x]
    return found, chances


def fit_transitions(pair: Pair, detector: Detector, samples: Samples, seed: int) -> Transitions:
    options, cells = FitOptions(random_state=seed), _cells_to_read(pair, samples)
    before = fit_model([pair.before], [samples], options)
    after = fit_model([pair.after], [_unchanged_samples(pair, detector, before, samples, cells)], options)
    classes, evidence = before.legend, _evidence_job(pair, detector, before, after)
    if untaught := [name for name in classes.names if name not in after.legend.names]:
        log.warning("No unchanged ground shows %s on the second date, so nothing can become that", listed(untaught))
    parts = map_tiles(partial(_some_pixels, evidence, _EM_PIXELS // len(cells)), cells, "Learning transitions")
    first, second, disturbed, totals = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    shares = (totals.sum(1) / totals.sum()).clip(_LEAST_SHARE)
    counts = expected_transitions(first, second, disturbed, shares)
    return Transitions(detector, evidence, classes, _transition_table(counts, shares), shares, _commonest_pairs(counts))


def _commonest_pairs(counts: np.ndarray) -> np.ndarray:
    """Every (from, to) pair in order, or as many as a map can hold."""
    ranks = np.argsort(-np.where(np.eye(len(counts)), np.inf, counts), axis=None, kind="stable")
    if counts.size > MAX_CLASSES:
        log.warning(
            "A map holds %d classes, so the rarest of the %d transitions are left out", MAX_CLASSES, counts.size
        )
    return np.stack(np.divmod(np.sort(ranks[:MAX_CLASSES]), len(counts)), axis=1)


def _unchanged_samples(pair: Pair, detector: Detector, before: Model, drawn: Samples, cells: list[Window]) -> Samples:
    """Samples of the second date: the first date's classes, wherever the ground in these cells is undisturbed."""
    jobs = before.job(pair.before, ["label"]), detector.job(pair, ["probability"])
    codes = map_tiles(partial(_undisturbed_codes, *jobs, before.legend, drawn), cells, "Finding unchanged ground")
    read = partial(_laid, dict(zip(cells, codes, strict=True)), detector.comparison.shift)
    mask = Mask("the unchanged ground", pair.grid, read, UNLABELLED, pair.grid.whole)
    return mask_samples(mask, before.legend, find_crowds=False)


def _cells_to_read(pair: Pair, samples: Samples) -> list[Window]:
    richest = np.argmax(list(samples.counts.values()), axis=0)
    cells = [list(samples.counts)[index] for index in richest] + far_apart_first(pair.grid.tiles(CELL))[:_CELLS]
    return list(dict.fromkeys(cells))


def _undisturbed_codes(classify: Job, detect: Job, classes: Legend, samples: Samples, cell: Window) -> np.ndarray:
    """Class codes from the samples, or else from the first date's model; `UNLABELLED` where the ground changed."""
    drawn = samples.read(cell)
    codes = np.where(drawn == UNLABELLED, classify.compute(cell)["label"], np.take(samples.legend.codes, drawn))
    known = np.isin(codes, classes.codes)
    return np.where(known & (detect.compute(cell)["probability"][1] < UNDISTURBED), codes, UNLABELLED).astype(np.int32)


def _laid(cells: Mapping[Window, np.ndarray], shift: tuple[int, int], window: Window) -> np.ndarray:
    """The cells' codes, where the second date shows their ground."""
    codes = np.full(window.shape, UNLABELLED, np.int32)
    for cell, values in cells.items():
        if min((part := cell.moved(*shift).overlap(window)).shape) > 0:
            codes[part.within(window)] = values[part.within(cell.moved(*shift))]
    return codes


def _some_pixels(evidence: Job, most: int, cell: Window) -> list[np.ndarray]:
    """a, b and c at some of the pixels that may be disturbed, since no others bear on T; then b's sum over all."""
    tile = evidence.compute(cell)
    y, x = np.nonzero(tile["disturbed"] > UNDISTURBED)
    chosen = (..., y[:: 1 + len(y) // most], x[:: 1 + len(y) // most])
    return [*(layer[chosen] for layer in tile.values()), np.nansum(tile["second"], (1, 2), float)[:, None]]


def expected_transitions(
    first: np.ndarray, second: np.ndarray, disturbed: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """By EM on (class, pixel) a and b, on c and on s: how many of the pixels were disturbed and went from i to j."""
    first, second, counts = first.astype(float) + _FLOOR, second.astype(float) + _FLOOR, np.zeros((len(first),) * 2)
    undisturbed, likelihoods = (1 - disturbed) * np.sqrt(first * second).sum(0), second / shares[:, None]
    for _ in range(_MAX_ITER):
        table = _transition_table(counts, shares)
        totals = undisturbed + disturbed * (first * (table @ likelihoods)).sum(0)
        counts = table * ((first * disturbed / totals) @ likelihoods.T)
        if abs(_transition_table(counts, shares) - table).max() < _TOLERANCE:
            break
    return counts


def _transition_table(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The M-step. A row with few pixels stays near `shares`, since a patch's pixels are far from independent."""
    rows = counts + _IMAGINED_PIXELS * shares
    return (1 - KEPT_SHARE) * rows / rows.sum(1, keepdims=True) + KEPT_SHARE * shares
