"""Gather labelled pixels from scenes of any size, deal them into folds, and choose patches to test on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features, View
from hemseg.learning import defaults
from hemseg.learning.extremes import Bounds
from hemseg.learning.sampling import has_many_gaps
from hemseg.legend import Legend, listed
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.folds import deal_folds
from hemseg.samples.joining import joint_legend
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

NEVER_HELD_OUT = -1
_MAX_VALUES = 16_000_000
_MIN_CELLS = 24
#: Labelled pixels are read in squares of at most this side, since a whole cell of many bands is too large.
_PIECE = 256
_PATCH, _MAX_PATCHES = 32, 96


class Rows(NamedTuple):
    """Labelled pixels: (pixel, band) values with NaN for gaps, then class index, region, row, column and scene."""

    values: np.ndarray
    classes: np.ndarray
    regions: np.ndarray
    y: np.ndarray
    x: np.ndarray
    scenes: np.ndarray


class Patch(NamedTuple):
    """A window of a scene, and the indices of the rows that lie in it."""

    scene: int
    window: Window
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Training:
    """`totals` counts each class's labelled pixels with data, and `rows` samples them. A unit is held out whole."""

    scenes: Sequence[Scene]
    legend: Legend
    totals: np.ndarray
    rows: Rows
    units: np.ndarray
    folds: np.ndarray
    patches: list[Patch]
    bounds: Bounds

    @property
    def dates(self) -> np.ndarray:
        """Each band's date, numbered from 0."""
        return np.unique([record.date for record in self.scenes[0].records], return_inverse=True)[1]

    @cached_property
    def expects_gaps(self) -> bool:
        """Whether the scene is a series, or gaps are common among its labelled pixels."""
        return bool(self.dates.any()) or has_many_gaps(self.rows.values)

    def read(self, patch: Patch, halo: int, period: int = 1) -> tuple[np.ndarray, Window]:
        """The values around a patch, with extreme pixels as nodata, and the window that they cover."""
        return _read(self.scenes, self.bounds, halo, period, patch)

    def table(self, features: Features, views: Sequence[View]) -> np.ndarray:
        """The rows' views as (pixel, input), computed just as a map's are."""
        if not features.halo:
            return Pixels(self.rows.values.T[:, None], features).table(views)
        pieces = _squares(self.rows, _PIECE)
        places = [(piece, self.rows.y[piece.rows], self.rows.x[piece.rows]) for piece in pieces]
        parts = map_tiles(partial(_views_at, self.scenes, self.bounds, features, views), places, "Reading samples")
        table = np.empty((len(self.folds), features.size(*views)), np.float32)
        for piece, part in zip(pieces, parts, strict=True):
            table[piece.rows] = part
        return table


def _read(scenes: Sequence[Scene], bounds: Bounds, halo: int, period: int, patch: Patch) -> tuple[np.ndarray, Window]:
    window = scenes[patch.scene].grid.padded(patch.window, halo, period)
    return bounds.blank(scenes[patch.scene].observations(window)), window


def _views_at(
    scenes: Sequence[Scene],
    bounds: Bounds,
    features: Features,
    views: Sequence[View],
    place: tuple[Patch, np.ndarray, np.ndarray],
) -> np.ndarray:
    piece, y, x = place
    values, window = _read(scenes, bounds, features.halo, features.period, piece._replace(window=_box(y, x)))
    return Pixels(values, features).table(views, (y - window.top, x - window.left))


def _box(y: np.ndarray, x: np.ndarray) -> Window:
    return Window(int(y.min()), int(x.min()), int(y.max()) + 1, int(x.max()) + 1)


def gather(scenes: Sequence[Scene], samples: Sequence[Samples], seed: int) -> Training:
    legend, lookups = joint_legend(samples)
    quota = min(defaults.PIXELS_PER_CLASS, _MAX_VALUES // (len(legend) * len(scenes[0].bands))) / len(scenes)
    labelled, totals, parts = np.zeros(len(legend)), np.zeros(len(legend)), []
    for index, (scene, labels, lookup) in enumerate(zip(scenes, samples, lookups, strict=True)):
        rows, shares = _rows_with_data(scene, labels, quota, seed)
        labelled[lookup] += labels.totals
        totals[lookup] += labels.totals * shares
        parts.append(rows._replace(classes=lookup[rows.classes], scenes=rows.scenes + index))
    rows = _joined(parts)
    present = _present_classes(legend, rows.classes, samples[0].name)
    _log_losses(legend, labelled, totals)
    bounds = Bounds.of(
        rows.values[:: 1 + len(rows.y) // 20_000], [rows.values[rows.classes == k][:999] for k in present]
    )
    rows = Rows(*(column[~bounds.exclude(rows.values)] for column in rows))
    rows = rows._replace(classes=np.searchsorted(present, rows.classes))
    budget = int(np.clip(min(1500 // len(present), 12_000 // len(scenes[0].bands)), 6, _MAX_PATCHES))
    patches = _choose_patches(rows, budget, seed)
    return Training(scenes, legend.subset(present.tolist()), totals[present], rows, *_deal(rows, seed), patches, bounds)


def _present_classes(legend: Legend, classes: np.ndarray, name: str) -> np.ndarray:
    present = np.unique(classes)
    if len(present) < 2:
        found = f"only {legend.names[present[0]]!r}" if len(present) else "no class"
        raise HemsegError(f"{name} labels {found} on the scene's valid pixels; training needs two classes or more")
    for index in np.setdiff1d(np.arange(len(legend)), present):
        log.warning("%r has no training pixel on valid data, and is left out of the map", legend.names[index])
    return present


def _log_losses(legend: Legend, labelled: np.ndarray, kept: np.ndarray) -> None:
    """The counts are exact up to a class's quota, and estimated beyond it."""
    rows = zip(legend.names, labelled, np.rint(labelled - kept), strict=True)
    if losses := [f"{name} {lost:,.0f} of {total:,.0f}" for name, total, lost in rows if lost]:
        log.warning("Training pixels lost to clouds or nodata: %s", listed(losses))


def _joined(parts: Sequence[Rows]) -> Rows:
    return Rows(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _rows_with_data(scene: Scene, samples: Samples, quota: float, seed: int) -> tuple[Rows, np.ndarray]:
    """A sample of the labelled pixels that have data, and by class the share that do."""
    quotas = np.full(len(samples.legend), quota)
    rows, shares = _draw_rows(scene, samples, quotas, seed)
    if ((shares < 0.25) & (samples.totals > quota)).any():  # a class lies mostly under cloud, so draw more of it
        return _draw_rows(scene, samples, quotas / shares.clip(0.02), seed)
    return rows, shares


def _draw_rows(scene: Scene, samples: Samples, quota: np.ndarray, seed: int) -> tuple[Rows, np.ndarray]:
    """Draw about `quota` pixels of each class, from as few cells as give them, but enough to span the scene."""
    cells, held = list(samples.counts), np.zeros(len(samples.legend))
    chosen: list[Window] = []
    for index in np.random.default_rng(seed).permutation(len(cells)):
        counts = samples.counts[cells[index]]
        if len(chosen) < _MIN_CELLS or (counts[held < quota] > 0).any():
            chosen.append(cells[index])
            held += counts
    chances = quota / np.maximum(held, 1)
    parts = list(map_tiles(partial(_read_cell, scene, samples, chances, seed), sorted(chosen), "Reading samples"))
    nothing = Rows(np.empty((0, len(scene.bands)), np.float32), *[np.empty(0, np.int64)] * 5)
    rows = _joined([nothing, *(piece for pieces, _ in parts for piece in pieces)])
    return rows, np.bincount(rows.classes, minlength=len(held)) / np.maximum(sum(drawn for _, drawn in parts), 1)


def _read_cell(
    scene: Scene, samples: Samples, chances: np.ndarray, seed: int, cell: Window
) -> tuple[list[Rows], np.ndarray]:
    """The pixels drawn in a cell that have data, and by class how many were drawn."""
    labels, regions = samples.read(cell), samples.regions(cell)
    y, x = np.nonzero(labels != UNLABELLED)
    picked = np.random.default_rng([seed, cell.top, cell.left]).random(len(y)) < chances[labels[y, x]]
    y, x = y[picked], x[picked]
    drawn = Rows(y, labels[y, x].astype(np.int64), regions[y, x], y + cell.top, x + cell.left, 0 * y)
    pieces = []
    for piece in _squares(drawn, _PIECE):
        rows = Rows(*(column[piece.rows] for column in drawn))
        box = _box(rows.y, rows.x)
        values = scene.observations(box)[:, rows.y - box.top, rows.x - box.left].T
        pieces.append(Rows(*(column[np.isfinite(values).any(1)] for column in rows._replace(values=values))))
    return pieces, np.bincount(drawn.classes, minlength=len(chances))


def _squares(rows: Rows, side: int) -> list[Patch]:
    """The squares of a grid that hold any rows."""
    if not len(rows.y):
        return []
    numbers = _numbered(rows.scenes, rows.y // side, rows.x // side)
    squares = []
    for members in np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1]):
        top, left = (int(each[members[0]]) // side * side for each in (rows.y, rows.x))
        squares.append(Patch(int(rows.scenes[members[0]]), Window(top, left, top + side, left + side), members))
    return squares


def _deal(rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's unit and fold. Units are regions; a class's only region is cut into blocks."""
    regions = _numbered(rows.scenes, rows.classes, rows.regions)
    lone = np.bincount(rows.classes[np.unique(regions, return_index=True)[1]])[rows.classes] == 1
    units = _numbered(regions, lone * (rows.y // _PATCH), lone * (rows.x // _PATCH))
    owners = rows.classes[np.unique(units, return_index=True)[1]]
    folds = np.where(np.bincount(owners)[owners] > 1, deal_folds(owners, defaults.FOLDS, seed), NEVER_HELD_OUT)
    # A classifier that trains on a unit's neighbour learns the place, so units in one square go together if they can.
    middles = (np.bincount(units, each) // np.bincount(units) // _PATCH for each in (rows.y, rows.x))
    squares = _numbered(*middles)
    together = np.random.default_rng(seed).permutation(squares.max() + 1)[squares] % defaults.FOLDS
    spread = np.bincount(owners * defaults.FOLDS + together, minlength=(owners.max() + 1) * defaults.FOLDS)
    folds = np.where((spread.reshape(-1, defaults.FOLDS).min(1) >= 2)[owners], together, folds)
    return units, folds[units]


def _numbered(*keys: np.ndarray) -> np.ndarray:
    """0, 1, ... for each distinct combination of `keys`."""
    numbers = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        if np.ptp(key):
            distinct, inverse = np.unique(key, return_inverse=True)
            numbers = np.unique(numbers * len(distinct) + inverse, return_inverse=True)[1]
    return numbers


def _choose_patches(rows: Rows, budget: int, seed: int) -> list[Patch]:
    """Up to `budget` squares that hold labelled pixels: a few for each class, and the rest at random."""
    squares, rng = _squares(rows, _PATCH), np.random.default_rng(seed)
    numbers = _numbered(rows.scenes, rows.y // _PATCH, rows.x // _PATCH)
    by_class = [rng.permutation(np.unique(numbers[rows.classes == k])) for k in rng.permutation(rows.classes.max() + 1)]
    wanted = [number for rank in range(3) for some in by_class for number in some[rank : rank + 1]]
    return [
        squares[number] for number in sorted(list(dict.fromkeys([*wanted, *rng.permutation(len(squares))]))[:budget])
    ]
