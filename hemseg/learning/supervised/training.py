"""Gather what a supervised fit needs from scenes of any size: a table of labelled pixels, and patches to test on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hemseg.errors import HemsegError
from hemseg.kernels.lanes import padded
from hemseg.kernels.neighbourhoods import RADIUS, local_means, local_variances
from hemseg.learning.survey import Stack, read_stacks
from hemseg.learning.wild import Bounds
from hemseg.legend import Legend
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.folds import deal_folds
from hemseg.samples.joining import joint_legend
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

FOLDS = 3
NEVER_HELD_OUT = -1
_PIXELS_PER_CLASS = 20_000
_MAX_VALUES = 16_000_000
_MIN_CELLS = 24
_SQUARABLE = 1e18
_BANDS_AT_ONCE = 16
_CORE, _HALO, _MAX_CORES = 32, 8, 96


class Rows(NamedTuple):
    """Labelled pixels: (pixel, band) values, 5×5 means and variances, then class index, region, row and column."""

    values: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    classes: np.ndarray
    regions: np.ndarray
    y: np.ndarray
    x: np.ndarray


class Patch(NamedTuple):
    """A stack of windows around labelled pixels, with the table's rows that lie in their cores, and where."""

    stack: Stack
    rows: np.ndarray
    y: np.ndarray
    x: np.ndarray


@dataclass(frozen=True, eq=False)
class Training:
    """`totals` counts each class's labelled pixels with data, and `rows` samples them. A unit is held out whole."""

    legend: Legend
    totals: np.ndarray
    rows: Rows
    units: np.ndarray
    folds: np.ndarray
    patches: list[Patch]


def gather(scenes: Sequence[Scene], samples: Sequence[Samples], seed: int) -> Training:
    legend, lookups = joint_legend(samples)
    quota = min(_PIXELS_PER_CLASS, _MAX_VALUES // (len(legend) * len(scenes[0].bands))) / len(scenes)
    totals, parts = np.zeros(len(legend)), []
    for scene, labels, lookup in zip(scenes, samples, lookups, strict=True):
        rows, counts = _valid_rows(scene, labels, quota, seed)
        totals[lookup] += counts
        parts.append(rows._replace(classes=lookup[rows.classes]))
    rows, source = _joined(parts), np.repeat(np.arange(len(parts)), [len(part.classes) for part in parts])
    present = _present_classes(legend, rows.classes, samples[0].name)
    thinned = rows.values[:: 1 + len(source) // 20_000]
    bounds = Bounds.of(thinned, np.array([np.median(rows.values[rows.classes == k][:999], axis=0) for k in present]))
    tame = ~bounds.exclude(rows.values)
    rows, source = Rows(*(column[tame] for column in rows)), source[tame]
    beside_wild = bounds.exclude(rows.means)
    rows.means[beside_wild], rows.variances[beside_wild] = rows.values[beside_wild], 0
    rows = rows._replace(classes=np.searchsorted(present, rows.classes))
    units, folds = _deal(rows, source, seed)
    budget = int(np.clip(min(1500 // len(present), 12_000 // len(scenes[0].bands)), 6, _MAX_CORES))
    patches = [
        patch
        for index, scene in enumerate(scenes)
        for patch in _patches(scene, rows, np.flatnonzero(source == index), -(-budget // len(scenes)), seed)
    ]
    for patch in patches:
        bounds.blank(patch.stack.values)
    return Training(legend.subset(present.tolist()), totals[present], rows, units, folds, patches)


def _present_classes(legend: Legend, classes: np.ndarray, name: str) -> np.ndarray:
    present = np.unique(classes)
    if len(present) < 2:
        found = f"only {legend.names[present[0]]!r}" if len(present) else "no class"
        raise HemsegError(f"{name} labels {found} on the scene's valid pixels; training needs two classes or more")
    for index in np.setdiff1d(np.arange(len(legend)), present):
        log.warning("%r has no training pixel on valid data, and is left out of the map", legend.names[index])
    return present


def _joined(parts: Sequence[Rows]) -> Rows:
    return Rows(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _valid_rows(scene: Scene, samples: Samples, quota: float, seed: int) -> tuple[Rows, np.ndarray]:
    """A sample of the labelled pixels that have data, and an estimate of how many each class has."""
    totals, quotas = samples.totals, np.full(len(samples.legend), quota)
    rows, shares = _read_rows(scene, samples, quotas, seed)
    if ((shares < 0.25) & (totals > quota)).any():  # a class lies mostly under cloud, so draw more of it
        rows, shares = _read_rows(scene, samples, quotas / shares.clip(0.02), seed)
    return rows, totals * shares


def _read_rows(scene: Scene, samples: Samples, quota: np.ndarray, seed: int) -> tuple[Rows, np.ndarray]:
    """Draw about `quota` pixels of each class, from as few cells as give them, but enough to span the scene.

    Gives those that have data, and by class the share that do.
    """
    cells, held = list(samples.counts), np.zeros(len(samples.legend))
    chosen: list[Window] = []
    for index in np.random.default_rng(seed).permutation(len(cells)):
        counts = samples.counts[cells[index]]
        if len(chosen) < _MIN_CELLS or (counts[held < quota] > 0).any():
            chosen.append(cells[index])
            held += counts
    chances = quota / np.maximum(held, 1)
    parts = list(map_tiles(partial(_read_cell, scene, samples, chances, seed), sorted(chosen), "Reading samples"))
    nothing = Rows(*[np.empty((0, len(scene.bands)), np.float32)] * 3, *[np.empty(0, np.int64)] * 4)
    rows = _joined([nothing, *(piece for pieces, _ in parts for piece in pieces)])
    return rows, np.bincount(rows.classes, minlength=len(held)) / np.maximum(sum(drawn for _, drawn in parts), 1)


def _read_cell(
    scene: Scene, samples: Samples, chances: np.ndarray, seed: int, cell: Window
) -> tuple[list[Rows], np.ndarray]:
    labels, regions = samples.read(cell), samples.regions(cell)
    y, x = np.nonzero(labels != UNLABELLED)
    picked = np.random.default_rng([seed, cell.top, cell.left]).random(len(y)) < chances[labels[y, x]]
    y, x = y[picked], x[picked]
    pieces = []
    for quarter in np.unique(quarters := y // 256 * 2 + x // 256):  # a whole cell of many bands is too large
        rows, columns = y[quarters == quarter], x[quarters == quarter]
        places = rows + cell.top, columns + cell.left
        values, *around = _read_pixels(scene, *places)
        columns_of_rows = values, *around, labels[rows, columns].astype(np.int64), regions[rows, columns], *places
        pieces.append(Rows(*(column[np.isfinite(values[:, 0])] for column in columns_of_rows)))
    return pieces, np.bincount(labels[y, x], minlength=len(chances))


def _read_pixels(scene: Scene, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """These pixels, their local means and their local variances, each as (pixel, band)."""
    window = scene.grid.padded(Window(int(y.min()), int(x.min()), int(y.max()) + 1, int(x.max()) + 1), RADIUS)
    values = scene.read(window)
    y, x = y - window.top, x - window.left
    groups = [
        _surroundings(values[band : band + _BANDS_AT_ONCE], y, x) for band in range(0, len(values), _BANDS_AT_ONCE)
    ]
    return values[:, y, x].T, *(np.hstack(column) for column in zip(*groups, strict=True))


def _surroundings(values: np.ndarray, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Local means and variances at these pixels, taken about a typical one so that squares keep their digits."""
    height, width = values.shape[1:]
    own = values[:, y, x].T
    some = own[np.isfinite(own[:, 0])][:99]
    centre = np.sort(some, axis=0)[len(some) // 2] if len(some) else np.zeros(len(values), np.float32)
    planes = np.full((height, len(values), padded(width)), np.nan, np.float32)
    np.subtract(values.transpose(1, 0, 2), centre[:, None], out=planes[:, :, :width])
    valid = np.isfinite(planes[:, 0]).astype(np.float32)
    np.copyto(planes, 0, where=valid[:, None] == 0)
    means = local_means(planes.clip(-_SQUARABLE, _SQUARABLE, out=planes), valid)
    return centre + means[y, :, x], local_variances(planes, valid, means)[y, :, x]


def _deal(rows: Rows, source: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's unit and fold. Units are regions; a class's only region is cut into blocks."""
    regions = _numbered(source, rows.classes, rows.regions)
    lone = _units_by_class(regions, rows.classes)[rows.classes] == 1
    units = _numbered(regions, lone * (rows.y // _CORE), lone * (rows.x // _CORE))
    owners = rows.classes[np.unique(units, return_index=True)[1]]
    folds = np.where(np.bincount(owners)[owners] > 1, deal_folds(owners, FOLDS, seed), NEVER_HELD_OUT)
    return units, folds[units]


def _numbered(*keys: np.ndarray) -> np.ndarray:
    """0, 1, ... for each distinct combination of `keys`."""
    numbers = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        if np.ptp(key):
            distinct, inverse = np.unique(key, return_inverse=True)
            numbers = np.unique(numbers * len(distinct) + inverse, return_inverse=True)[1]
    return numbers


def _units_by_class(units: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.bincount(classes[np.unique(units, return_index=True)[1]])


def _patches(scene: Scene, rows: Rows, members: np.ndarray, budget: int, seed: int) -> list[Patch]:
    """Up to `budget` cores that hold labelled pixels: a few for each class, and the rest at random."""
    if not len(members):
        return []
    across = -(-scene.grid.width // _CORE)
    cores = rows.y[members] // _CORE * across + rows.x[members] // _CORE
    rng, classes = np.random.default_rng(seed), rows.classes[members]
    by_class = [rng.permutation(np.unique(cores[classes == k])) for k in rng.permutation(np.unique(classes))]
    wanted = [*(core for rank in range(3) for some in by_class for core in some[rank : rank + 1])]
    chosen = sorted(list(dict.fromkeys([*wanted, *rng.permutation(np.unique(cores))]))[:budget])
    corners = [(int(core) // across * _CORE, int(core) % across * _CORE) for core in chosen]
    windows = [scene.grid.padded(Window(top, left, top + _CORE, left + _CORE), _HALO) for top, left in corners]
    inside = (members[cores == core] for core in chosen)
    patches = []
    for stack in read_stacks(scene, windows):
        placed = [
            (some, rows.y[some] - window.top + top, rows.x[some] - window.left)
            for (window, top), some in zip(stack.places, inside, strict=False)
        ]
        patches.append(Patch(stack, *(np.concatenate(column) for column in zip(*placed, strict=True))))
    return patches
