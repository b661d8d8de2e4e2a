"""One pass over a map's tiles, which counts all that a report needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from hemseg.assessment.areas import MappedAreas, PixelAreas
from hemseg.assessment.estimators.calibration import count_probabilities, normalised
from hemseg.assessment.estimators.tally import Columns, Tally, count_pixels
from hemseg.assessment.thumbnails import Marks, ThumbnailGrid
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap
from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend
from hemseg.samples.base import CELL, UNLABELLED, Samples
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import tile_size
from hemseg.tiling.scene import Scene

TILE = 1024
_MOST_UNMERGED = 32

TileCounts = tuple[Mapping[str, Tally], Mapping[str, Marks]]


class Counts:
    """Named tallies and thumbnails, gathered from tiles."""

    def __init__(self, thumbnail_grid: ThumbnailGrid, tiles: Iterable[TileCounts] = ()) -> None:
        self.thumbnail_grid = thumbnail_grid
        self._tallies: dict[str, list[Tally]] = defaultdict(list)
        self.thumbnails: dict[str, np.ndarray] = defaultdict(thumbnail_grid.blank)
        self.gather(tiles)

    def gather(self, tiles: Iterable[TileCounts]) -> None:
        for tallies, marks in tiles:
            for name, tally in tallies.items():
                self._tallies[name].append(tally)
                if len(self._tallies[name]) > _MOST_UNMERGED:
                    self._tallies[name] = [self[name]]
            for name, (cells, values) in marks.items():
                self.thumbnails[name].ravel()[cells] = values

    def __getitem__(self, name: str) -> Tally:
        self._tallies[name] = [Tally.merged(self._tallies[name])]
        return self._tallies[name][0]


@dataclass
class MapCounter:
    """Counts a map's tiles into these tallies, whose keys "map" and "stratum" are codes, and "truth" and "train" are
    indices into the samples' legends:

    - "all": every pixel, by map and stratum;
    - "labelled": what `truth` labels, by every key;
    - "points": the same point by point, if `truth` holds points, so that those which share a pixel each count;
    - "training": what `train` labels, by map and train;
    - "probabilities": as "labelled", for calibration.

    Its thumbnails are of the "map", and of the "truth" with the "map at truth".
    """

    name: str
    grid: Grid
    truth: Samples | None = None
    train: Samples | None = None
    strata: ClassMap | None = None
    by_region: bool = False

    def __post_init__(self) -> None:
        self.areas, self.thumbnail_grid = PixelAreas.of(self.grid), ThumbnailGrid.over(self.grid)

    def run(self, classes: ClassMap, probabilities: Scene | None = None) -> Counts:
        tiles = self.grid.tiles(tile_size(4 * len(probabilities.bands)) if probabilities else TILE)
        return Counts(
            self.thumbnail_grid, map_tiles(partial(self.read_and_count, classes, probabilities), tiles, "Counting")
        )

    def read_and_count(self, classes: ClassMap, probabilities: Scene | None, window: Window) -> TileCounts:
        values = probabilities.read(window) if probabilities and self._has_truth(window) else None
        return self.count(window, classes.read(window), values)

    def count(self, window: Window, codes: np.ndarray, probabilities: np.ndarray | None) -> TileCounts:
        """Count one tile, given its (y, x) codes and (band, y, x) probabilities."""
        layers = self._layers(window, codes)
        tally = count_pixels(layers, self.areas.by_row(window))
        tallies = {"all": tally.by("map", "stratum") if self.strata else tally.by("map")}
        _check_class_count(self.name, len(np.unique(tallies["all"]["map"])) - 1)
        marks = {"map": self.thumbnail_grid.sample(window, codes)}
        if self.train:
            tallies["training"] = tally.where(tally["train"] != UNLABELLED).by("map", "train")
        if "truth" in layers:
            tallies["labelled"] = tally.where(tally["truth"] != UNLABELLED)
            marks |= self._marks(window, layers)
            if (self.truth and self.truth.points) or probabilities is not None:
                tallies |= self._count_one_by_one(window, layers, probabilities)
        return tallies, marks

    def _has_truth(self, window: Window) -> bool:
        cells = self.grid.tiles(CELL, touching=window)
        return self.truth is not None and (bool(self.truth.points) or any(cell in self.truth.counts for cell in cells))

    def _layers(self, window: Window, codes: np.ndarray) -> dict[str, np.ndarray]:
        layers = {"map": codes}
        if self.strata:
            layers["stratum"] = self.strata.read(window)
        if self.train:
            layers["train"] = self.train.read(window)
        if self.truth and self._has_truth(window):
            layers["truth"] = self.truth.read(window)
            if self.by_region:
                groups = self.truth.groups_of(self.truth.regions(window))
                layers["region"] = np.where(layers["truth"] == UNLABELLED, 0, groups)
        return layers

    def _marks(self, window: Window, layers: Columns) -> dict[str, Marks]:
        scored = layers["truth"] != UNLABELLED
        if self.train:
            scored &= layers["train"] == UNLABELLED
        cells, pixels = self.thumbnail_grid.pick(window, scored)
        return {"truth": (cells, layers["truth"][pixels]), "map at truth": (cells, layers["map"][pixels])}

    def _count_one_by_one(self, window: Window, layers: Columns, probabilities: np.ndarray | None) -> dict[str, Tally]:
        if self.truth and (points := self.truth.points):
            rows, columns, (height, width) = points.rows - window.top, points.columns - window.left, window.shape
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            places, truth = rows[inside] * width + columns[inside], points.classes[inside]
            extra = {"truth": truth, "point": np.flatnonzero(inside)}
        else:
            places, extra = np.flatnonzero(layers["truth"] != UNLABELLED), {}
        keys = {name: layer.take(places) for name, layer in layers.items() if name != "region"}
        tallies = {"points": Tally.of(keys | extra)} if extra else {}
        if probabilities is not None:
            keys["truth"] = extra.get("truth", keys["truth"])
            values = probabilities.reshape(len(probabilities), -1).take(places, axis=1)
            values, known = normalised(values)
            tallies["probabilities"] = count_probabilities(values, {name: key[known] for name, key in keys.items()})
        return tallies


def mapped_areas(classes: ClassMap, every_pixel: Tally, n_bands: int = 0) -> MappedAreas:
    """The classes that a map holds or names. A bare palette adds none, unless it has one for each of `n_bands`."""
    found = every_pixel.by("map")
    found = found.where(found["map"] != classes.nodata)
    if not len(found):
        raise HemsegError(f"{classes.name} holds only nodata; give a map with classes")
    _check_class_count(classes.name, len(found))
    codes = set(found["map"].tolist())
    if min(codes) < 0 or max(codes) > MAX_CODE:
        raise HemsegError(
            f"{classes.name} holds values from {min(codes)} to {max(codes)}, but class codes must lie in 0 to "
            f"{MAX_CODE}; declare the odd one as the map's nodata value"
        )
    if (declared := classes.legend) and (declared.given_names or len(declared) == n_bands):
        codes.update(declared.codes)
    legend = declared.with_codes(codes) if declared else Legend.of(codes)
    indices = np.searchsorted(legend.codes, found["map"])
    pixels, areas = (np.bincount(indices, found[name], len(legend)) for name in ("pixels", "area"))
    return MappedAreas(legend, pixels, areas, PixelAreas.of(classes.grid).known)


def _check_class_count(name: str, found: int) -> None:
    if found > MAX_CLASSES:
        raise HemsegError(
            f"{name} holds at least {found:,} different values, but the limit is {MAX_CLASSES} classes; "
            "give a map of class codes, not of measurements or ids"
        )
