"""Score any tool's map against reference samples."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hemseg.assessment.areas import MappedAreas
from hemseg.assessment.counting import Counts, MapCounter, mapped_areas
from hemseg.assessment.estimators.calibration import Calibration, measure_calibration
from hemseg.assessment.estimators.designs import Census, Design, Regions, Stratified
from hemseg.assessment.estimators.tally import Tally
from hemseg.assessment.lazy import count_once, on_grid_of, open_probabilities, split_result
from hemseg.assessment.matching import (
    CLUSTER_MATCHINGS,
    MATCHINGS,
    Correspondence,
    check_pairing,
    choose_matching,
    match_clusters,
    overlap_table,
    pair_classes,
)
from hemseg.assessment.strata import count_uncertain, drawn_by_stratum, stratified_design
from hemseg.assessment.thumbnails import EMPTY
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.labels.samples import open_samples
from hemseg.legend import listed
from hemseg.pipeline.publishing import publishable
from hemseg.report import pictures
from hemseg.report.findings import cluster_rows, scored, unscored
from hemseg.report.pictures import Panel
from hemseg.report.report import Report
from hemseg.samples.base import UNLABELLED, Samples, drawn_strata
from hemseg.samples.options import SampleOptions
from hemseg.settings import flag
from hemseg.tiling.grid import Grid
from hemseg.tiling.scene import Scene

DESIGNS = ("regions", "stratified", "census")
#: A reference that labels this share of a map is wall to wall.
_WALL_TO_WALL = 0.9


def assess(
    map: Any,
    truth: Any = None,
    *,
    design: str | None = None,
    strata: Any = None,
    probabilities: Any = None,
    train: Any = None,
    match: str | None = None,
    **options: Any,
) -> Report:
    """Measure the areas of a map from any tool and, given a reference, its accuracy.

    Parameters
    ----------
    map : a file, an array of class codes, or the result of `Segmenter.segment`, whose probabilities are scored too.
    truth : the reference; anything that `open_samples` takes.
    design : how the reference was chosen: "regions", "stratified" or "census". By default it follows from the inputs.
    strata : the map that a stratified sample was drawn from, if not this one.
    probabilities : one band for each class, to score calibration.
    train : training samples. Their pixels are not scored, and clusters are matched on them.
    match : how classes pair: "name", "code", "many-to-one" or "one-to-one". By default it follows from the inputs.
    **options : how to read `truth`: `field`, `layer`, `crs` and the other keywords of `open_samples`.

    Examples
    --------
    >>> report = hemseg.assess("map.tif", "truth.tif", train="training.tif")
    >>> report.design, report.overall_accuracy.estimate > 0.9
    ('census', True)
    """
    given = {"map": map, "truth": truth, **options, "design": design, "strata": strata}
    given |= {"probabilities": probabilities, "train": train, "match": match}
    _check_options(given)
    labels, own_probabilities = split_result(map)
    if probabilities is None and truth is not None:
        probabilities = own_probabilities
    classes = open_map(labels)
    if truth is not None:  # a cluster numbered 0 does not make 0 a class of the reference
        truth = open_samples(truth, classes.grid if match in CLUSTER_MATCHINGS else classes, **options)
        design = design or _plain_design(truth, strata)
    counter = MapCounter(
        classes.name,
        classes.grid,
        truth,
        train=None if train is None else _open_training(train, classes.grid, options),
        strata=None if strata is None else on_grid_of(classes, open_map(strata)),
        by_region=design in (None, "regions"),
    )
    bands = None if probabilities is None else open_probabilities(probabilities, classes)
    counts = count_once(counter, labels, classes, bands)
    mapped = mapped_areas(classes, counts["all"], len(bands.bands) if bands else 0)
    named = {name: value for name, value in given.items() if isinstance(value, str | os.PathLike)}
    settings = publishable(named, SampleOptions)
    if truth is None:
        return Report(name=classes.name, **unscored(mapped), settings=settings, draw=partial(_panels, counts, mapped))
    return _Assessment(counter, counts, mapped, truth, classes.nodata, bands).report(design, match, settings)


def _open_training(train: Any, grid: Grid, options: dict[str, Any]) -> Samples:
    """The reference's field and encoding apply too. Training samples never label every pixel, so "none" does not."""
    shared = {
        name: options[name] for name in ("field", "encoding", "unlabelled") if options.get(name, "none") != "none"
    }
    return open_samples(train, grid, **shared, group="none")


def _check_options(given: dict[str, Any]) -> None:
    for name, choices in (("design", DESIGNS), ("match", MATCHINGS)):
        if given[name] not in (None, *choices):
            raise HemsegError(f"{name} is {given[name]!r}, but must be one of {', '.join(choices)}")
    idle = [flag(name) for name, value in given.items() if value is not None and name != "map"]
    if given["truth"] is None and idle:
        raise HemsegError(f"{', '.join(idle)} cannot be used without a reference; give one with --truth")
    if given["strata"] is not None and given["design"] not in (None, "stratified"):
        raise HemsegError(f"--strata belongs to --design stratified, not {given['design']}; drop one of them")


def _plain_design(truth: Samples, strata: Any) -> str | None:
    """The design, if it can be told without counting the map."""
    if strata is not None or (truth.points and drawn_strata(truth.points.attributes) is not None):
        return "stratified"
    return "census" if truth.totals.sum() >= _WALL_TO_WALL * truth.grid.height * truth.grid.width else None


@dataclass
class _Assessment:
    counter: MapCounter
    counts: Counts
    mapped: MappedAreas
    truth: Samples
    nodata: int | None
    probabilities: Scene | None

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.fields: dict[str, Any] = {}

    def report(self, design_name: str | None, match: str | None, settings: dict[str, str]) -> Report:
        if design_name is None and self.truth.points and match not in CLUSTER_MATCHINGS:
            design_name = self._design_of_points()
        by_point = design_name == "stratified" and self.truth.points
        labelled, name = self.counts["points" if by_point else "labelled"], self.counter.name
        on_map = overlap_table(labelled, "truth", self.truth, self.mapped.legend).sum()
        tally = self._scorable(labelled)
        if not len(tally):
            raise HemsegError(f"every pixel of {self.truth.name} was trained on; give a reference apart from --train")
        left_out = {"on nodata": labelled.pixels - int(on_map), "used in training": int(on_map) - tally.pixels}
        how = match or choose_matching(self.mapped.legend, name, self.truth)
        pairing = self._match_clusters(tally, how) if how in CLUSTER_MATCHINGS else self._pair(tally, how, not match)
        wall_to_wall = on_map >= _WALL_TO_WALL * self.mapped.pixels.sum()
        design = self._design(design_name or ("census" if wall_to_wall else "regions"), self._indexed(tally, pairing))
        if design.name == "census" and not wall_to_wall:
            self.notes.append(f"The census covers only {on_map / self.mapped.pixels.sum():.1%} of the map.")
        if design.name == "regions" and self.truth.points:
            self._note_how_points_were_chosen(design)
        calibration = None if how in CLUSTER_MATCHINGS else self._calibration(pairing, design)
        return Report(
            name=name,
            **scored(design, self.mapped.regrouped(pairing.legend, pairing.of_map), left_out, self.notes),
            **self.fields,
            reference=f"{self.truth.name} ({self.truth.kind})",
            matching=how,
            calibration=calibration,
            settings=settings | {"design": design.name, "match": how},
            draw=partial(_panels, self.counts, self.mapped, pairing),
        )

    def _design_of_points(self) -> str | None:
        points, legend = self._scorable(self.counts["points"]), self.mapped.legend
        points = points.with_keys(found=legend.indices(points["map"]))
        if not len(points) or count_uncertain(self.truth):
            return None
        if sign := drawn_by_stratum(self.truth, points, legend, int((self.mapped.pixels > 0).sum())):
            self.notes.append(f"The points were taken as drawn by stratum, since {sign}; else give --design regions.")
        return "stratified" if sign else None

    def _note_how_points_were_chosen(self, design: Design) -> None:
        """Say so if the choice of design decides the accuracy."""
        if count := count_uncertain(self.truth):
            self.notes.append(f"{count:,} points were chosen where a map is uncertain, so these figures run low.")
            return
        tally = design.tally
        strata = Stratified(tally, dict(zip(self.mapped.legend.codes, self.mapped.areas, strict=True)))
        plain, weighted = (each.ratio(tally["map"] == tally["truth"]) for each in (design, strata))
        if not (plain.low or 0) <= float(weighted) <= (plain.high or 1):
            self.notes.append(
                f"If the points were drawn at random within the map's classes, give --design stratified: "
                f"weighted by area, the overall accuracy is {float(weighted):.1%}."
            )

    def _scorable(self, tally: Tally) -> Tally:
        keep = tally["map"] != self.nodata
        return tally.where(keep & (tally["train"] == UNLABELLED) if self.counter.train else keep)

    def _indexed(self, tally: Tally, pairing: Correspondence) -> Tally:
        found = self.mapped.legend.indices(tally["map"])
        strata = tally["stratum" if self.counter.strata else "map"]
        return tally.with_keys(
            found=found, map=pairing.of_map[found], truth=pairing.of_truth[tally["truth"]], stratum=strata
        )

    def _pair(self, tally: Tally, by: str, check: bool) -> Correspondence:
        if by == "code" and not self.truth.coded:
            raise HemsegError(f"{self.truth.name} has text labels, so cannot match by code; choose a --field of codes")
        pairing = pair_classes(self.mapped.legend, self.truth.legend, by)
        if check:
            confusion = self._indexed(tally, pairing).table("map", "truth", (len(pairing.legend),) * 2)
            check_pairing(pairing, confusion, by, f"{self.counter.name} and {self.truth.name}")
        sides = zip(("map", "reference"), pairing.one_sided(), strict=True)
        only = [
            f"Only the {side} has {listed([pairing.legend.names[i] for i in own])}." for side, own in sides if len(own)
        ]
        self.notes.append(" ".join([f"Classes were matched by {by}.", *only]))
        return pairing

    def _match_clusters(self, tally: Tally, how: str) -> Correspondence:
        clusters, train = self.mapped.legend, self.counter.train
        if train:
            table = overlap_table(self.counts["training"], "train", train, clusters)
            self.notes.append(f"Clusters were matched to classes on {train.name}.")
        else:
            table = overlap_table(tally, "truth", self.truth, clusters)
            self.notes.append("Clusters were matched on the scored pixels, which flatters them; --train avoids that.")
        matches = CLUSTER_MATCHINGS[how](table)
        pairing = match_clusters(clusters, train or self.truth, matches, self.truth)
        if len(missed := pairing.one_sided()[1]):
            self.notes.append(f"No cluster matches {listed([pairing.legend.names[index] for index in missed])}.")
        self.fields["clusters"] = cluster_rows(self.mapped, (train or self.truth).legend, matches)
        return pairing

    def _design(self, name: str, tally: Tally) -> Design:
        if name == "stratified":
            every_pixel = self.counts["all"]
            return stratified_design(
                tally, self.counter, every_pixel.where(every_pixel["map"] != self.nodata), self.notes
            )
        return Census(tally) if name == "census" else Regions(tally)

    def _calibration(self, pairing: Correspondence, design: Design) -> Calibration | None:
        if self.probabilities is None:
            return None
        name, tally = self.probabilities.name, self._scorable(self.counts["probabilities"])
        n_bands = len(self.probabilities.bands)
        # A map that declares no classes may lack one that the model knew.
        band_classes = pairing.of_map if n_bands == len(pairing.of_map) else np.arange(len(pairing.legend))
        if n_bands != len(band_classes):
            raise HemsegError(
                f"{name} has {n_bands} bands, but the map has {len(self.mapped.legend)} classes; "
                "give one band for each class, in ascending order of code"
            )
        tally = self._indexed(tally, pairing)
        if 2 * tally.where(band_classes[tally["top"]] == tally["map"]).pixels <= tally.pixels:
            raise HemsegError(
                f"the likeliest class in {name} is mostly not the map's; "
                "give this map's probabilities, with bands in ascending order of code"
            )
        return measure_calibration(tally, band_classes, design.pixel_weights(tally))


def _panels(counts: Counts, mapped: MappedAreas, pairing: Correspondence | None = None) -> list[Panel]:
    overview = pictures.map_panel(counts.thumbnails["map"], mapped.legend)
    if pairing is None:
        return [overview]
    truth, found = counts.thumbnails["truth"], mapped.legend.indices(counts.thumbnails["map at truth"])
    truth = np.where((truth == EMPTY) | (found == EMPTY), EMPTY, pairing.of_truth[truth])
    wrong = np.where(truth == EMPTY, EMPTY, pairing.of_map[found] != truth)
    key = list(zip(pairing.legend.colours, pairing.legend.names, strict=True))
    reference = pictures.marks_panel("Reference", "", truth, key, overview.rgba)
    return [overview, reference, pictures.errors_panel(wrong, overview.rgba)]
