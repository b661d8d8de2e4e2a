"""Score a way of fitting on held-out regions, inferring only around the test pixels."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from hemseg.assessment.counting import Counts, TileCounts
from hemseg.assessment.estimators.calibration import Calibration, count_probabilities, measure_calibration
from hemseg.assessment.estimators.clusters import many_to_one
from hemseg.assessment.estimators.tally import Tally, count_pixels
from hemseg.assessment.matching import overlap_table
from hemseg.assessment.suspects import count_patches
from hemseg.assessment.thumbnails import ThumbnailGrid
from hemseg.errors import HemsegError
from hemseg.legend import NO_CLASS, Legend
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.splits import Split
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

#: What one more window costs to read and set up, in pixels.
_WINDOW_COST = 96**2
Result = TypeVar("Result")


class Fitted(Protocol):
    """What validation needs of a fitted `Segmenter`."""

    legend_: Legend
    supervised_: bool

    def job(self, scene: Scene, layers: Sequence[str], context: bool = True) -> Job: ...


@dataclass(frozen=True)
class Validation:
    """The pooled test pixels of one or more splits."""

    legend: Legend
    #: Keyed by "region", and by the indices "truth", "map" and "per_pixel". The last two are `len(legend)` where a
    #: cluster matched no class. "found" is the index of the class or cluster in the fitted model.
    tally: Tally
    calibration: Calibration | None
    #: For an unsupervised fit, the (cluster, class) table of training pixels.
    cluster_table: np.ndarray | None
    left_out: dict[str, int]
    #: What `count_patches` gives; None for clusters, and for a dense map.
    patches: Tally | None
    splits: Sequence[Split]
    #: Thumbnails: 1 where a test pixel is wrong and 0 where right; 0 for training only, else the fold from 1.
    errors: np.ndarray
    split: np.ndarray


def validate(splits: Sequence[Split], fit: Callable[[Samples], Fitted], scene: Scene) -> Validation:
    """Fit on each split's training part, and classify its test part with and without context.

    Clusters owe nothing to the samples, so they are fitted once, and only matched to classes anew in each split.
    """
    first, counts, cluster_tables = splits[0], Counts(ThumbnailGrid.over(scene.grid)), []
    legend, clusters = first.test.legend, None
    for split in splits[:2]:  # between them, two folds train on every sample
        _mark_training(split.train, counts)
    for fold, split in enumerate(splits, start=1):
        log.info("Testing on %s", f"fold {fold} of {len(splits)}" if splits[1:] else "the held-out regions")
        if clusters is None:
            segmenter = fit(split.train)
            layers = ("label", "probability") if segmenter.supervised_ else ("label",)
            jobs = segmenter.job(scene, layers=layers), segmenter.job(scene, layers=("label",), context=False)
        if segmenter.supervised_:
            classes = legend.indices(np.array(segmenter.legend_.codes))
        else:
            clusters = clusters or _clusters_by_region(jobs[0], split.train.whole if splits[1:] else split.train)
            trained = clusters.where(split.train.holds(clusters["region"]))
            cluster_tables.append(overlap_table(trained, "truth", split.train, segmenter.legend_))
            classes = many_to_one(cluster_tables[-1])
        classes = np.where(classes == NO_CLASS, len(legend), classes)
        test = _Test(split.test, *jobs, segmenter.legend_, classes, counts.thumbnail_grid, fold)
        counts.gather(_around(split.test, jobs[0], test, "Testing"))
    on_data = counts["test"]["found"] >= 0
    if not on_data.any():
        raise HemsegError(f"every test pixel of {first.test.name} is nodata in {scene.name}; add samples on its data")
    return Validation(
        legend=legend,
        tally=counts["test"].where(on_data),
        calibration=None if cluster_tables else measure_calibration(counts["probabilities"], np.arange(len(legend))),
        cluster_table=np.sum(cluster_tables, axis=0) if cluster_tables else None,
        left_out={
            "near training pixels": sum(split.lost_to_buffer for split in splits),
            "on nodata": counts["test"].where(~on_data).pixels,
        },
        patches=None if cluster_tables or first.test.block else counts["patches"],
        splits=splits,
        errors=counts.thumbnails["errors"],
        split=counts.thumbnails["split"],
    )


@dataclass(frozen=True)
class _Test:
    """Counts one window of a test part. `classes` is the samples' index for each class of the `fitted` legend."""

    samples: Samples
    with_context: Job
    per_pixel: Job
    fitted: Legend
    classes: np.ndarray
    thumbnail_grid: ThumbnailGrid
    fold: int

    def __call__(self, window: Window) -> TileCounts:
        truth, result = self.samples.read(window), self.with_context.compute(window)
        tested = truth != UNLABELLED
        found, alone = (self.fitted.indices(each["label"]) for each in (result, self.per_pixel.compute(window)))
        layers = {"truth": truth, "found": found, "map": self.classes[found], "per_pixel": self.classes[alone]}
        layers["region"] = self.samples.groups_of(self.samples.regions(window))
        tallies = {"test": Tally.of({name: layer[tested] for name, layer in layers.items()})}
        tested &= found >= 0
        if "probability" in result:
            values = np.zeros((len(self.samples.legend), np.count_nonzero(tested)), np.float32)
            values[self.classes] = result["probability"][:, tested]
            tallies["probabilities"] = count_probabilities(values, {"truth": truth[tested]})
            if not self.samples.block:  # nobody labelled a dense map's blocks one by one
                keys = {"patch": self.samples.patches(window)[tested], "truth": truth[tested]}
                tallies["patches"] = count_patches(values, keys, np.argwhere(tested) + window[:2])
        cells, pixels = self.thumbnail_grid.pick(window, tested)
        wrong = layers["map"][pixels] != truth[pixels]
        return tallies, {"errors": (cells, wrong), "split": (cells, np.full(len(cells), self.fold))}


def _clusters_by_region(job: Job, samples: Samples) -> Tally:
    return Tally.merged(list(_around(samples, job, partial(_count_clusters, job, samples), "Matching clusters")))


def _count_clusters(job: Job, samples: Samples, window: Window) -> Tally:
    truth = samples.read(window)
    regions = np.where(truth == UNLABELLED, 0, samples.regions(window))
    return count_pixels({"map": job.compute(window)["label"], "truth": truth, "region": regions}, 1.0)


def _mark_training(train: Samples, counts: Counts) -> None:
    for cell in train.counts:
        cells, _ = counts.thumbnail_grid.pick(cell, train.read(cell) != UNLABELLED)
        counts.thumbnails["split"].ravel()[cells] = 0


def _around(samples: Samples, job: Job, count: Callable[[Window], Result], description: str) -> Iterator[Result]:
    windows = [box for cell in samples.counts for box in cover(samples.read(cell) != UNLABELLED, cell, job)]
    return map_tiles(count, windows, description)


def cover(wanted: np.ndarray, window: Window, job: Job) -> list[Window]:
    """Disjoint windows that hold every `wanted` pixel of `window`: one box, or its halves' covers if cheaper."""
    rows, columns = np.flatnonzero(wanted.any(1)), np.flatnonzero(wanted.any(0))
    if not len(rows):
        return []
    top, left = window.top + int(rows[0]), window.left + int(columns[0])
    box = Window(top, left, window.top + int(rows[-1]) + 1, window.left + int(columns[-1]) + 1)
    (height, width), fits = box.shape, max(box.shape) <= job.tile
    if fits and height * width <= _WINDOW_COST:
        return [box]
    if height >= width:
        halves = box._replace(bottom=top + height // 2), box._replace(top=top + height // 2)
    else:
        halves = box._replace(right=left + width // 2), box._replace(left=left + width // 2)
    parts = [part for half in halves for part in cover(wanted[half.within(window)], half, job)]
    return [box] if fits and _cost([box], job) <= _cost(parts, job) else parts


def _cost(windows: Sequence[Window], job: Job) -> int:
    return sum(_WINDOW_COST + height * width for height, width in (job.padded(each).shape for each in windows))
