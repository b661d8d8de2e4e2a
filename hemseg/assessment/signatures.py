"""What the classes look like in each band, and what each band or date adds to telling them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hemseg.assessment.estimators.designs import Regions
from hemseg.assessment.estimators.estimates import Estimate
from hemseg.assessment.estimators.tally import Tally
from hemseg.legend import Legend
from hemseg.samples.base import UNLABELLED
from hemseg.samples.splits import Split
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import BandRecord, Scene

_PIXELS_PER_CLASS, _MOST_VALUES = 1000, 4_000_000
#: Pixels come from at least this many cells, so that they span the scene.
_LEAST_CELLS = 12
#: A whole cell of many bands would take too much memory.
_READ_SIDE = 256
#: More bands than this are judged in runs of neighbours, since each alone adds next to nothing.
_MOST_BANDS = 24


@dataclass(frozen=True)
class Signatures:
    """The (class, band) means of classes and, if they come from samples, standard deviations. NaN where unknown."""

    legend: Legend
    bands: Sequence[BandRecord]
    means: np.ndarray
    deviations: np.ndarray | None = None

    def to_dict(self) -> dict[str, Any]:
        bands = {"bands": [band.name for band in self.bands], "dates": [band.date or None for band in self.bands]}
        return {"classes": self.legend.names, **bands, "means": self.means, "standard_deviations": self.deviations}


class SamplePixels(NamedTuple):
    """Some labelled pixels: (pixel, band) values, class and group, and whether each split trains on them."""

    values: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    trained: np.ndarray

    @classmethod
    def read(cls, scene: Scene, splits: Sequence[Split]) -> "SamplePixels":
        """About as many of each class, from as few cells as hold them."""
        samples = splits[0].train.whole
        quota = min(_PIXELS_PER_CLASS, _MOST_VALUES / (len(samples.legend) * len(scene.bands)))
        cells, held = list(samples.counts), np.zeros(len(samples.legend))
        chosen: list[Window] = []
        for cell in (cells[index] for index in np.random.default_rng(0).permutation(len(cells))):
            if len(chosen) < _LEAST_CELLS or samples.counts[cell][held < quota].any():
                chosen.append(cell)
                held += samples.counts[cell]
        tiles = [tile for cell in sorted(chosen) for tile in scene.grid.tiles(_READ_SIDE, touching=cell)]
        parts = map_tiles(partial(_read_tile, scene, splits, quota / np.maximum(held, 1)), tiles, "Reading samples")
        return cls(*map(np.concatenate, zip(*filter(None, parts), strict=True)))

    def signatures(self, legend: Legend, bands: Sequence[BandRecord]) -> Signatures:
        by_class = [np.ma.masked_invalid(self.values[self.classes == index], False) for index in range(len(legend))]
        means, deviations = (
            np.array([np.ma.filled(figure(each.astype(float), axis=0), np.nan) for each in by_class])
            for figure in (np.ma.mean, np.ma.std)
        )
        return Signatures(legend, bands, means, deviations)


def _read_tile(scene: Scene, splits: Sequence[Split], chances: np.ndarray, tile: Window) -> SamplePixels | None:
    samples = splits[0].train.whole
    labels = samples.read(tile)
    rows, columns = np.nonzero(labels != UNLABELLED)
    drawn = np.random.default_rng(tile[:2]).random(len(rows)) < chances[labels[rows, columns]]
    if not drawn.any():
        return None
    rows, columns = rows[drawn], columns[drawn]
    box = Window(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)
    values = scene.observations(box.moved(tile.top, tile.left))[:, rows - box.top, columns - box.left].T
    valid = ~np.isnan(values).all(axis=1)
    places = rows[valid], columns[valid]
    regions = samples.regions(tile)[places]
    trained = np.transpose([split.train.holds(regions) for split in splits])
    return SamplePixels(values[valid], labels[places], samples.groups_of(regions), trained)


def bands_over_time(bands: Sequence[BandRecord]) -> dict[str, list[int]]:
    """The indices of each band on all its dates, in order of time, by the name that it has on every date."""
    uses, series = Counter((band.date, band.common_name) for band in bands), defaultdict(list)
    for index, band in enumerate(bands):
        own = re.sub(band.date.replace("-", r"\D?"), "", band.name).strip(" _-:/") or "value"
        series[band.common_name if band.common_name and uses[band.date, band.common_name] == 1 else own].append(index)
    return {name: sorted(indices, key=lambda index: bands[index].date) for name, indices in series.items()}


def band_sets(bands: Sequence[BandRecord]) -> dict[tuple[str, str], list[int]]:
    """The bands to judge together, by kind and name: in a series, each "date", and each "band" over all dates."""
    sets: dict[tuple[str, str], list[int]] = {}
    if len(dates := sorted({band.date for band in bands} - {""})) > 1:
        sets |= {("band", name): indices for name, indices in bands_over_time(bands).items()}
        sets |= {("date", date): [index for index, band in enumerate(bands) if band.date == date] for date in dates}
    else:
        for run in np.array_split(np.arange(len(bands)), min(len(bands), _MOST_BANDS)):
            sets["band", " to ".join(bands[index].name for index in sorted({run[0], run[-1]}))] = run.tolist()
    return {key: members for key, members in sets.items() if len(members) < len(bands)}


def band_gains(pixels: SamplePixels, bands: Sequence[BandRecord]) -> tuple[dict[str, Any], ...]:
    """For each of `band_sets`, the held-out accuracy that it gives "alone", and its "gain" over all other bands.

    Refitting the map's own model for each would take too long, so a linear discriminant of single pixels stands in.
    Every class weighs the same.
    """
    sets, values = band_sets(bands), np.ma.masked_invalid(pixels.values.astype(float))
    values = ((values - values.mean(axis=0)) / values.std(axis=0)).filled(0)  # gaps and constant bands say nothing
    right = np.zeros((1 + 2 * len(sets), len(values)), bool)
    scored = np.zeros(len(values), bool)
    for train in pixels.trained.T:
        test = ~train  # a model of single pixels needs no buffer
        if sets and train.any():
            predicted = _discriminate(values[train], pixels.classes[train], values[test], list(sets.values()))
            right[:, test], scored[test] = predicted == pixels.classes[test], True
    if not scored.any():
        return ()
    classes, (with_all, *others) = pixels.classes[scored], right[:, scored]
    sizes = np.bincount(classes)
    design = Regions(Tally({"region": pixels.groups[scored]}, {"pixels": sizes[sizes > 0].mean() / sizes[classes]}))
    gains = [design.difference(with_all, each) if (each != with_all).any() else Estimate(0.0) for each in others[1::2]]
    return tuple(
        {"kind": kind, "name": name, "alone": design.ratio(alone), "gain": gain}
        for (kind, name), alone, gain in zip(sets, others[::2], gains, strict=True)
    )


def _discriminate(train: np.ndarray, classes: np.ndarray, test: np.ndarray, sets: list[list[int]]) -> np.ndarray:
    """The (model, pixel) classes of `test`: from all bands, and then from each set alone and from all but it."""
    present, members, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    means = np.array([train[members == index].mean(axis=0) for index in range(len(present))])
    residuals = (train - means[members]) / np.sqrt(len(present) * sizes[members])[:, None]
    covariance = residuals.T @ residuals
    # Few pixels in many bands give a poor covariance, so its diagonal gains weight.
    covariance[np.diag_indices_from(covariance)] *= 1.001 + len(covariance) / len(train)
    covariance[np.diag_indices_from(covariance)] += 1e-6
    precision = np.linalg.inv(covariance)

    def predict(weights: np.ndarray, bands: Any = slice(None)) -> np.ndarray:
        return present[(test[:, bands] @ weights - (means[:, bands] * weights.T).sum(axis=1) / 2).argmax(axis=1)]

    weights = precision @ means.T
    predictions = [predict(weights)]
    for bands in sets:
        own = np.ix_(bands, bands)
        predictions.append(predict(np.linalg.solve(covariance[own], means.T[bands]), bands))
        # The inverse of the other bands' covariance follows from the whole one's, by its Schur complement.
        predictions.append(predict(weights - precision[:, bands] @ np.linalg.solve(precision[own], weights[bands])))
    return np.array(predictions)
