"""What became what, from samples of the first date alone.

With a and b the two dates' class probabilities at a pixel, and c the probability that its ground was disturbed,

    P(from i to j | data) ∝ a[i] · ((1 - c) · [i = j] + c · T[i, j] · b[j] / s[j]).

Undisturbed ground keeps its class, and trains the second date's model. EM learns T, the probability that disturbed
ground of class i ends as j. It takes the place of s, the classes' shares, which b holds as its prior.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import lcm
from typing import Any

import numpy as np

from hemseg.change.detector import Detector, class_layers
from hemseg.change.filters import blur_radius, blurred
from hemseg.change.pair import Pair
from hemseg.features.pixels import Pixels
from hemseg.kernels.compiled import f32, kernel
from hemseg.kernels.lanes import padded
from hemseg.learning.fitting import fit_model
from hemseg.learning.options import FitOptions
from hemseg.legend import MAX_CLASSES, Legend, listed
from hemseg.model.ensemble import Ensemble
from hemseg.model.model import Model
from hemseg.samples.base import CELL, UNLABELLED, Samples
from hemseg.samples.masks import Mask, mask_samples
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.sampling import far_apart_first

log = logging.getLogger(__name__)

Kernel = Callable[[np.ndarray, Window], Tile]

#: Ground that is disturbed with no more than this probability keeps its class, and teaches the second date.
UNDISTURBED = 0.1
#: Each row of T keeps this much of s, so that a transition which the fit never met can still be mapped.
KEPT_SHARE = 0.5
#: A new patch's surroundings are other ground, so b has only the patch for context: its pixels' evidence is blurred
#: among them, by this many times the detector's blur.
PATCH_BLUR = 1.5
#: This is added to probabilities before their logs are blurred, so that no one pixel rules a class out.
_FLOOR = 0.02
#: The fit reads this many cells from all over the scene, beside the cell that holds the most samples of each class.
_CELLS = 9
_LEAST_SHARE, _IMAGINED_PIXELS = 0.005, 100
_EM_PIXELS, _MAX_ITER, _TOLERANCE = 50_000, 200, 1e-4


@dataclass(frozen=True, eq=False)
class Transitions:
    """`table` is T, and `pairs` holds the (from, to) class indices of each class of the map.

    `evidence` is the job that gives a, b / s and c.
    """

    detector: Detector
    evidence: Job
    classes: Legend
    table: np.ndarray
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
        floats = 2 * len(pair.bands) + 3 * len(self.classes) + len(self.pairs) * ("probability" in layers)
        side = tile or tile_size(floats)
        classify = partial(
            _classify, self.evidence.kernel, self.table.astype(np.float32), self.pairs, self._codes(outputs)
        )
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
    table: np.ndarray,
    pairs: np.ndarray,
    codes: Mapping[str, np.ndarray | None],
    values: np.ndarray,
    window: Window,
) -> Tile:
    first, second, disturbed = map(np.ascontiguousarray, evidence(values, window).values())
    found, chances = _joint(first, second, disturbed, table, pairs, "probability" in codes)
    return {name: chances if lookup is None else lookup.take(found) for name, lookup in codes.items()}


def _evidence_job(pair: Pair, detector: Detector, before: Model, after: Model, shares: np.ndarray) -> Job:
    layers = ["probability"]
    jobs = detector.job(pair, layers), before.job(pair.before, layers), after.job(pair.after, layers)
    taught, blur = before.legend.indices(np.array(after.legend.codes)), PATCH_BLUR * detector.comparison.blur
    needed, step = detector.halo + blur_radius(blur), lcm(jobs[0].step, jobs[1].step)
    halo = max(needed, jobs[1].halo)
    detect = partial(_disturbed, jobs[0].kernel, pair.grid.whole, (halo - needed) // jobs[0].step * jobs[0].step)
    evidence = _Evidence(detect, jobs[1].kernel, after.smoothed(0).ensemble, pair.split, taught, shares, blur)
    return Job(pair, (), evidence, " ".join(job.settings for job in jobs), CELL, halo, step)


def _disturbed(detect: Kernel, whole: Window, rim: int, values: np.ndarray, window: Window) -> np.ndarray:
    """(y, x) c, and 0 in the `rim` of the halo that only the first date's model needs."""
    edges = zip(window, (rim, rim, -rim, -rim), whole, strict=True)
    inner = Window(*(edge if edge == limit else edge + step for edge, step, limit in edges))
    disturbed, (rows, columns) = np.zeros(window.shape, np.float32), inner.within(window)
    disturbed[rows, columns] = detect(values[:, rows, columns], inner)["probability"][1]
    return disturbed


@dataclass(frozen=True, eq=False)
class _Evidence:
    """`after` classifies pixels alone, into the classes at the indices `taught`."""

    detect: Callable[[np.ndarray, Window], np.ndarray]
    before: Kernel
    after: Ensemble
    split: int
    taught: np.ndarray
    shares: np.ndarray
    blur: float

    def __call__(self, values: np.ndarray, window: Window) -> Tile:
        """(class, y, x) a and b / s, and (y, x) c. On undisturbed ground b is not needed, and is taken as s."""
        disturbed = self.detect(values, window)  # this registers the second date
        first, (y, x) = self.before(values[: self.split], window)["probability"], np.nonzero(disturbed > UNDISTURBED)
        second = np.ones(first.shape, np.float32)
        if len(y):
            pixels = Pixels(values[self.split :, y, x][:, None], self.after.features)
            alone = self.after.evidence(pixels).beliefs[0, :, : len(y)]
            chances = np.zeros((len(first), len(y)), np.float32)
            chances[self.taught] = self._within_patches(alone, y, x, disturbed)
            second[:, y, x] = chances / self.shares[:, None]
        return {"first": first, "second": second, "disturbed": disturbed}

    def _within_patches(self, chances: np.ndarray, y: np.ndarray, x: np.ndarray, disturbed: np.ndarray) -> np.ndarray:
        """The (class, pixel) probabilities at these places, as geometric means over their disturbed neighbours."""
        # Rows without such pixels are left out, but for enough to keep the others out of each other's reach.
        rows, places = np.unique(y, return_inverse=True)
        rows = np.diff(rows, prepend=rows[0]).clip(max=blur_radius(self.blur) + 1).cumsum()[places]
        height, width = rows[-1] + 1, padded(disturbed.shape[1])
        logs, weights = np.zeros((height, len(chances), width), np.float32), np.zeros((height, width), np.float32)
        logs[rows, :, x], weights[rows, x] = np.log(chances.T + _FLOOR), disturbed[y, x]
        means = np.maximum(np.exp(blurred(logs, weights, self.blur)[rows, :, x].T) - _FLOOR, 1e-6)
        return means / means.sum(0)


def _tinted(colour: str, tint: str, share: float) -> str:
    channels = zip(bytes.fromhex(colour[1:7]), bytes.fromhex(tint[1:7]), strict=True)
    return "#" + bytes(round(own + share * (other - own)) for own, other in channels).hex()


@kernel
def _joint(
    first: np.ndarray, second: np.ndarray, disturbed: np.ndarray, table: np.ndarray, pairs: np.ndarray, wanted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (y, x) index of the likeliest pair, or -1 for nodata, and if `wanted` the (pair, y, x) probabilities."""
    height, width = disturbed.shape
    found = np.full((height, width), -1, np.int32)
    chances = np.empty((len(pairs), height if wanted else 1, width), np.float32)
    best, total = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        best[:], total[:] = 0, 0
        row = y if wanted else 0
        movable = np.flatnonzero(disturbed[y] > UNDISTURBED)  # elsewhere no change of class can be the likeliest
        start, stop = (movable[0], movable[-1] + 1) if len(movable) else (0, 0)
        for index in range(len(pairs)):
            i, j = pairs[index, 0], pairs[index, 1]
            part = slice(0, width) if wanted or i == j else slice(start, stop)
            a, b, c, stays, moves = first[i, y][part], second[j, y][part], disturbed[y][part], f32(i == j), table[i, j]
            weights, sums, tops, indices = chances[index, row][part], total[part], best[part], found[y][part]
            for x in range(len(a)):
                weights[x] = a[x] * (stays * (f32(1) - c[x]) + c[x] * moves * b[x])
                sums[x] += weights[x]
            for x in range(len(a)):
                leads = weights[x] > tops[x]
                indices[x], tops[x] = np.int32(index) if leads else indices[x], weights[x] if leads else tops[x]
        for index in range(len(pairs) if wanted else 0):
            weights = chances[index, row]
            for x in range(width):
                weights[x] /= total[x]
    return found, chances


def fit_transitions(pair: Pair, detector: Detector, samples: Samples, seed: int) -> Transitions:
    options, cells = FitOptions(random_state=seed), _cells_to_read(pair, samples)
    before = fit_model([pair.before], [samples], options)
    unchanged, classes = _unchanged_samples(pair, detector, before, samples, cells), before.legend
    after = fit_model([pair.after], [unchanged], replace(options, smoothing=0))
    if untaught := [name for name in classes.names if name not in after.legend.names]:
        log.warning("No unchanged ground shows %s on the second date, so nothing can become that", listed(untaught))
    shares = np.bincount(classes.indices(np.array(unchanged.legend.codes)), unchanged.totals, len(classes))
    shares = (shares / shares.sum()).clip(_LEAST_SHARE)
    evidence = _evidence_job(pair, detector, before, after, shares)
    parts = map_tiles(partial(_disturbed_pixels, evidence, _EM_PIXELS // len(cells)), cells, "Learning transitions")
    first, second, disturbed = (np.concatenate(each, axis=-1, dtype=float) for each in zip(*parts, strict=True))
    counts = expected_transitions(first, second, disturbed, shares)
    return Transitions(detector, evidence, classes, _transition_table(counts, shares), _commonest_pairs(counts))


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


def _disturbed_pixels(evidence: Job, most: int, cell: Window) -> list[np.ndarray]:
    """a, b / s and c at some of the pixels that may be disturbed, since no others bear on T."""
    tile = evidence.compute(cell)
    y, x = np.nonzero(tile["disturbed"] > UNDISTURBED)
    return [layer[..., y[:: 1 + len(y) // most], x[:: 1 + len(y) // most]] for layer in tile.values()]


def expected_transitions(
    first: np.ndarray, second: np.ndarray, disturbed: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """By EM on (class, pixel) a and b / s, on c and on s: how many pixels were disturbed and went from i to j."""
    counts = np.zeros((len(first), len(first)))
    for _ in range(_MAX_ITER):
        table = _transition_table(counts, shares)
        totals = 1 - disturbed + disturbed * (first * (table @ second)).sum(0)
        counts = table * ((first * disturbed / totals) @ second.T)
        if abs(_transition_table(counts, shares) - table).max() < _TOLERANCE:
            break
    return counts


def _transition_table(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The M-step. A row with few pixels stays near `shares`, since a patch's pixels are far from independent."""
    rows = counts + _IMAGINED_PIXELS * shares
    return (1 - KEPT_SHARE) * rows / rows.sum(1, keepdims=True) + KEPT_SHARE * shares
