"""Name and merge the clusters of a map, from samples or from a table of names."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.assessment.counting import MapCounter, mapped_areas
from hemseg.assessment.estimators.clusters import many_to_one
from hemseg.assessment.matching import Correspondence, name_clusters, overlap_table
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.labels.names import read_names
from hemseg.io.labels.samples import open_samples
from hemseg.io.write.outputs import check_formats, write_job
from hemseg.io.write.targets import check_targets
from hemseg.legend import MAX_CODE, NO_CLASS, Legend, listed
from hemseg.report.tables import UNDEFINED, Table
from hemseg.report.text import table_text
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)


def label_clusters(
    source: Path,
    output: Path,
    *,
    truth: Path | None = None,
    names: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> str:
    """Write `source` with its clusters named and merged. Returns a table of what became of each."""
    if (truth is None) == (names is None):
        raise HemsegError("give either --truth, to name clusters after samples, or --names, to name them from a table")
    check_formats({"label": output})
    clusters = open_map(source)
    samples = open_samples(truth, clusters.grid, **options) if truth else None
    check_targets([output], [*clusters.sources, *(samples.sources if samples else filter(None, [names]))], overwrite)
    counter = MapCounter(clusters.name, clusters.grid, samples)
    counts = counter.run(clusters)
    legend = mapped_areas(clusters, counts["all"]).legend
    support: dict[str, list[str]] = {}
    if samples:
        table = overlap_table(counts["labelled"], "truth", samples, legend)
        classes, matches = samples.legend, many_to_one(table)
        support["Labelled px"] = [f"{row.sum():,.0f}" for row in table]
        support["% in class"] = [f"{100 * row.max() / row.sum():.1f}" if row.any() else UNDEFINED for row in table]
    else:
        assert names is not None
        classes, matches = read_names(names, legend, options.get("layer"), options.get("encoding"))
    named = name_clusters(legend, classes, matches)
    _warn_of_gaps(legend, named, matches)
    write_job(_recoding(clusters, legend, named), {"label": output}, "Labelling")
    new_names, new_codes = (
        np.take(each, named.of_map).astype(str) for each in (named.legend.names, named.legend.codes)
    )
    rows = list(zip(legend.names, new_names, new_codes, *support.values(), strict=True))
    return table_text(Table(str(output), ("Cluster", "Class", "Code", *support), rows))


def _warn_of_gaps(clusters: Legend, named: Correspondence, matches: np.ndarray) -> None:
    if spare := [clusters.names[index] for index in np.flatnonzero(matches == NO_CLASS)]:
        log.warning("Nothing names %s; each stays a class of its own", listed(spare))
    if missed := [named.legend.names[index] for index in named.one_sided()[1]]:
        log.warning("No cluster is mostly %s; classify with more clusters to find it", listed(missed))


def _recoding(clusters: ClassMap, legend: Legend, named: Correspondence) -> Job:
    table = np.full(MAX_CODE + 2, named.legend.nodata, named.legend.dtype)
    table[list(legend.codes)] = np.take(named.legend.codes, named.of_map)
    layer = Layer("label", "class", named.legend)
    return Job(_Codes(clusters), (layer,), partial(_recode, table), repr((named.legend, named.of_map.tolist())))


def _recode(table: np.ndarray, values: np.ndarray, padded: Window) -> Tile:
    return {"label": table.take(np.fmin(values[0], np.float32(len(table) - 1)).astype(np.uint16))}  # fmin drops NaN


class _Codes(Scene):
    """A map as a scene of one band."""

    def __init__(self, classes: ClassMap) -> None:
        self.name, self.grid, self.bands = classes.name, classes.grid, ("code",)
        self._classes = classes

    def read(self, window: Window) -> np.ndarray:
        codes = self._classes.read(window)
        return np.where(codes == self._classes.nodata, np.float32("nan"), codes.astype(np.float32))[None]

    def fingerprint(self) -> str:
        return self._classes.fingerprint()
