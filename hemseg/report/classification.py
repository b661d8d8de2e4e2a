"""The report of a classification: mapped areas, held-out accuracy, and pictures of scene and model."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.assessment.areas import MappedAreas
from hemseg.assessment.counting import Counts, MapCounter, mapped_areas
from hemseg.assessment.estimators.clusters import many_to_one
from hemseg.assessment.estimators.designs import Regions
from hemseg.assessment.signatures import SamplePixels, Signatures, band_gains, bands_over_time
from hemseg.assessment.suspects import SampleScores
from hemseg.assessment.thumbnails import EMPTY, ThumbnailGrid
from hemseg.assessment.validation import Validation
from hemseg.io.labels.maps import open_map
from hemseg.legend import MAX_CLASSES, NO_CLASS, Legend, listed
from hemseg.report import charts, pictures
from hemseg.report.findings import cluster_rows, scored, unscored
from hemseg.report.pictures import Panel
from hemseg.report.report import Report
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Tile, run_kernel
from hemseg.tiling.scene import Scene

#: A scene with more pixels than this is pictured by one detail, so that the work is bounded.
_MOST_PICTURED = 1500**2
_DETAIL = 768


def classification_report(
    map_path: Path, scene: Scene, segmenter: Any, validation: Validation | None, settings: Mapping[str, Any]
) -> Report:
    """The report on the map that a fitted `Segmenter` made of `scene`. Pictures are drawn only for a page."""
    classes = open_map(map_path)
    counter = MapCounter(classes.name, classes.grid)
    counts = counter.run(classes)
    mapped = mapped_areas(classes, counts["all"], len(segmenter.legend_))
    job, plots = segmenter.job(scene, layers=("label", "entropy")), []
    model = dict(segmenter.evidence_["chosen"])
    if segmenter.history_:
        plots.append(charts.convergence([step["change"] for step in segmenter.history_], segmenter.converged_))
        model |= {"iterations": segmenter.n_iter_, "converged": segmenter.converged_}
    return Report(
        name=classes.name,
        **(_validated(validation, mapped) if validation else unscored(mapped)),
        **_about_bands(job.scene, segmenter, validation),
        settings=dict(settings),
        model={"bands": segmenter.bands_} | model,
        charts=plots,
        draw=partial(_panels, job, mapped.legend, counts, validation),
    )


def _about_bands(scene: Scene, segmenter: Any, validation: Validation | None) -> dict[str, Any]:
    if not (validation and segmenter.supervised_):
        return {"signatures": Signatures(segmenter.legend_, scene.records, segmenter.means_)}
    pixels = SamplePixels.read(scene, validation.splits)
    return {
        "signatures": pixels.signatures(validation.legend, scene.records),
        "band_gains": band_gains(pixels, scene.records),
    }


def _validated(validation: Validation, mapped: MappedAreas) -> dict[str, Any]:
    classes, tally, fields = validation.legend, validation.tally, {}
    notes = (
        [f"Too few regions to test: {listed(validation.splits[0].untested)}."] if validation.splits[0].untested else []
    )
    if validation.cluster_table is None:
        matches = classes.indices(np.array(mapped.legend.codes))
    else:
        matches = many_to_one(validation.cluster_table)
        fields = {"clusters": cluster_rows(mapped, classes, matches), "matching": "many-to-one"}
        notes.append("Clusters were matched to classes on the training regions alone.")
    if (matches == NO_CLASS).any() or (tally["map"] == len(classes)).any():
        classes = Legend(
            (*classes.codes, classes.codes[-1] + 1), (*classes.names, "unmatched"), (*classes.colours, "#dddddd")
        )
    design = Regions(tally)
    right, alone = (tally[name] == tally["truth"] for name in ("map", "per_pixel"))
    return fields | {
        **scored(design, mapped.regrouped(classes, matches % len(classes)), validation.left_out, notes),
        "reference": validation.splits[0].description,
        "calibration": validation.calibration,
        "suspects": tuple(SampleScores.of(validation.splits[0].test, validation.patches).suspects())
        if validation.patches
        else (),
        "per_pixel_accuracy": design.ratio(alone),
        "context_gain": design.difference(right, alone),
    }


def _panels(job: Job, legend: Legend, counts: Counts, validation: Validation | None) -> list[Panel]:
    grid, codes, step = job.scene.grid, counts.thumbnails["map"], counts.thumbnail_grid.step
    whole = grid.height * grid.width <= _MOST_PICTURED
    window = grid.whole if whole else _busiest_window(codes, legend, step, grid)
    series = bands_over_time(job.scene.records)
    names = display_bands(list(series))
    shown = _picture_layers(job, window, [series[name] for name in names])
    part = "" if whole else f"The outlined part, {window.shape[1]} × {window.shape[0]} px. "
    seen_as = f"{', '.join(names)} as red, green and blue" if len(set(names)) > 1 else f"{names[0]} in grey"
    seen_as += ", averaged over the clear dates." if len(series[names[0]]) > 1 else "."
    outline = None if whole else Window(*(edge // step for edge in window))
    overview = pictures.map_panel(codes, legend, f"{grid.width:,} × {grid.height:,} px.", outline)
    scene = Panel("Scene", part + seen_as, pictures.stretch(shown["scene"]))
    doubt = pictures.entropy_panel(shown["entropy"], part)
    panels = (
        [scene, overview, doubt]
        if whole
        else [scene, pictures.map_panel(shown["label"], legend, part), doubt, overview]
    )
    if validation:
        panels += [pictures.errors_panel(validation.errors, overview.rgba), _split_panel(validation, overview.rgba)]
    return panels


def _split_panel(validation: Validation, under: np.ndarray) -> Panel:
    folds, method = len(validation.splits), validation.splits[0].description
    tests = [f"fold {fold + 1}" for fold in range(folds)] if folds > 1 else ["test"]
    colours = Legend.of(range(min(folds, MAX_CLASSES))).colours if folds > 1 else ["#ee7733"]
    key = [("#555555", "training only"), *zip(cycle(colours), tests)]
    return pictures.marks_panel("Split", f"{method}.", validation.split, key, under)


def _busiest_window(codes: np.ndarray, legend: Legend, step: int, grid: Grid) -> Window:
    """The tile in which the map has the most borders between classes."""
    indices = legend.indices(codes)
    borders = (indices[:, 1:] != indices[:, :-1]) & (indices[:, 1:] != EMPTY)
    return max(
        grid.tiles(_DETAIL), key=lambda tile: np.count_nonzero(borders[Window(*(edge // step for edge in tile)).slices])
    )


def display_bands(names: list[str]) -> list[str]:
    """Red, green and blue if the names tell which they are; else three bands spread over the scene's."""
    for patterns in (("red", "green", "blue"), ("b0?4", "b0?3", "b0?2")):
        found = [[name for name in names if re.fullmatch(rf"(.*_)?{each}", name, re.I)] for each in patterns]
        if all(found):
            return [matches[0] for matches in found]
    count = len(names)
    return names if count == 3 else [names[index] for index in (2 * count // 3, count // 3, count // 10)]


def _picture_layers(job: Job, window: Window, bands: list[list[int]]) -> Tile:
    """The job's layers and the "scene" in three bands over `window`, thinned to the size of a picture."""
    thumbnail_grid = ThumbnailGrid.over(Grid(*window.shape))
    tiles = [tile.overlap(window) for tile in job.scene.grid.tiles(job.tile, touching=window)]
    layers: Tile = {}
    for tile, parts in zip(tiles, map_tiles(partial(_picture_tile, job, bands), tiles, "Drawing"), strict=True):
        for name, part in parts.items():
            if name not in layers:
                layers[name] = np.empty((*part.shape[:-2], *window.shape), part.dtype)
            layers[name][(..., *tile.within(window))] = part
    return {name: layer[..., :: thumbnail_grid.step, :: thumbnail_grid.step] for name, layer in layers.items()}


def _picture_tile(job: Job, bands: list[list[int]], window: Window) -> Tile:
    padded = job.padded(window)
    values = job.read(padded)
    channels = (np.ma.masked_invalid(values[(dates, *window.within(padded))]) for dates in bands)
    scene = np.array([channel.mean(axis=0).filled(np.nan) for channel in channels], np.float32)
    return run_kernel(job.kernel, values, padded, window) | {"scene": scene}
