"""Choose pixels for someone to label: at random to assess a map, or where it is in doubt to improve it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.assessment.areas import PixelAreas
from hemseg.assessment.counting import TILE, MapCounter, mapped_areas
from hemseg.assessment.estimators.allocation import allocate
from hemseg.assessment.estimators.tally import Tally
from hemseg.assessment.lazy import open_probabilities, split_result
from hemseg.assessment.proposals import MAX_PROPOSALS, propose_points
from hemseg.errors import HemsegError, import_extra
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.write.claims import one_run
from hemseg.io.write.targets import check_targets
from hemseg.io.write.vectors import check_layer_name, pixel_points, to_frame, write_layer
from hemseg.legend import Legend
from hemseg.report.tables import Table
from hemseg.report.text import table_text
from hemseg.samples.base import ID_FIELD, STRATUM, UNCERTAIN, VectorLayer
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

MAX_POINTS = 1_000_000
#: Where pixels differ in area, this many times the points are drawn, and then thinned in proportion to area.
_CANDIDATES = 20


def sample(map: Any, output: str | Path | None = None, **options: Any) -> Any:
    """Choose points to label, as `hemseg sample` does.

    Parameters
    ----------
    map : a file, an array of class codes, or the result of `Segmenter.segment`.
    output : a .gpkg or .csv file to write as well.
    size : how many points. By default 600, or 30 with `uncertain`.
    uncertain : the map's probabilities, to propose training points where it is in doubt; True takes those of a
        `segment` result. Without it, the points are a stratified random sample to assess the map by.
    min_per_class : the least number of random points in a rare class.
    seed, overwrite : as on the command line.

    Returns
    -------
    A GeoDataFrame of points with a `sample_id` and an empty `class`.

    Examples
    --------
    >>> points = hemseg.sample("map.tif", size=100)
    >>> len(points), list(points.columns)
    (100, ['sample_id', 'class', 'geometry'])
    """
    import_extra("geopandas", "geopandas")
    return to_frame(choose_points(map, output, **options)[0])


@one_run()
def choose_points(
    map: Any,
    output: str | Path | None,
    *,
    size: int | None = None,
    uncertain: Any = None,
    min_per_class: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[VectorLayer, str]:
    """The points, and a summary for the terminal."""
    path, (labels, own_probabilities) = Path(output) if output else None, split_result(map)
    if path:
        check_layer_name(path)
    if uncertain is None or uncertain is False:
        classes, size = open_map(labels), _checked_size(size, 600, MAX_POINTS)
        check_targets([path], classes.sources, overwrite)
        points, table = _random_points(classes, size, min_per_class, seed)
    else:
        if min_per_class is not None:
            raise HemsegError("--min-per-class belongs to a random sample; drop it, or --uncertain")
        if uncertain is True and own_probabilities is None:
            raise HemsegError("this map holds no probabilities; give them as `uncertain`")
        classes, size = open_map(labels), _checked_size(size, 30, MAX_PROPOSALS)
        bands = open_probabilities(own_probabilities if uncertain is True else uncertain, classes)
        check_targets([path], [*classes.sources, *bands.sources], overwrite)
        points, table = _uncertain_points(classes, bands, size, seed)
    if path:
        write_layer(path, points)
    return points, table_text(replace(table, title=f"{len(points):,} points in {output}"))


def _checked_size(size: int | None, default: int, limit: int) -> int:
    if size is not None and not 0 < size <= limit:
        raise HemsegError(f"{size:,} points were asked for, but the limit is 1 to {limit:,}")
    return size or default


def _to_label(classes: ClassMap, places: np.ndarray, kinds: Sequence[str], **more: np.ndarray) -> VectorLayer:
    ids = np.array([f"{kind}_{number}" for number, kind in enumerate(kinds, start=1)], object)
    return pixel_points(classes.grid, places, {ID_FIELD: ids, "class": np.full(len(ids), None, object), **more})


def _uncertain_points(classes: ClassMap, probabilities: Scene, size: int, seed: int) -> tuple[VectorLayer, Table]:
    places, codes, doubt = propose_points(classes, probabilities, size, seed)
    found, counts = np.unique(codes, return_counts=True)
    legend = classes.legend.with_codes(found) if classes.legend else Legend.of(found)
    cells = [
        (name, str(code), f"{doubt[codes == code].mean():.2f}", f"{count:,}")
        for name, code, count in zip(legend.names, legend.codes, counts, strict=True)
    ]
    points = _to_label(classes, places, [UNCERTAIN] * len(places), doubt=doubt.astype(float).round(3))
    return points, Table("", ("Mapped as", "Code", "Mean doubt", "Points"), cells)


def _random_points(classes: ClassMap, size: int, floor: int | None, seed: int) -> tuple[VectorLayer, Table]:
    """`size` points, at least `floor` in each class, in random order."""
    counter, tiles = MapCounter(classes.name, classes.grid), classes.grid.tiles(TILE)
    counted = map_tiles(partial(counter.read_and_count, classes, None), tiles, "Counting")
    tallies = {tile: found["all"] for tile, (found, _) in zip(tiles, counted, strict=True)}
    mapped = mapped_areas(classes, Tally.merged(list(tallies.values())))
    quotas = allocate(size, mapped.areas, mapped.pixels, floor)
    if quotas.sum() < size:
        log.warning("%s has only %d pixels, so the sample holds them all", classes.name, quotas.sum())
    random = np.random.default_rng(seed)
    wanted = [(code, int(quota)) for code, quota in zip(mapped.legend.codes, quotas, strict=True) if quota]
    drawn = _draw(classes, counter.areas, tallies, wanted, random)[:, random.permutation(quotas.sum())]
    cells = [
        (row["name"], str(row["code"]), f"{100 * row['mapped_share']:.1f}", f"{quota:,}")
        for row, quota in zip(mapped.rows(), quotas, strict=True)
    ]
    points = _to_label(classes, drawn[1:].T, [f"{STRATUM}{code}" for code in drawn[0]])
    return points, Table("", ("Stratum", "Code", "Mapped %", "Points"), cells)


def _draw(
    classes: ClassMap,
    areas: PixelAreas,
    tallies: dict[Window, Tally],
    quotas: list[tuple[int, int]],
    random: np.random.Generator,
) -> np.ndarray:
    """(stratum, row, column) by point. Ranks among a class's pixels are drawn first; only their tiles are read."""
    wanted: dict[Window, list[tuple[int, np.ndarray]]] = {}
    for code, quota in quotas:
        starts = np.cumsum([0, *(tally.where(tally["map"] == code).pixels for tally in tallies.values())])
        count = quota if areas.constant else min(_CANDIDATES * quota, starts[-1])
        ranks = np.sort(random.choice(starts[-1], count, replace=False))
        for tile, start, own in zip(tallies, starts, np.split(ranks, ranks.searchsorted(starts[1:-1])), strict=False):
            if len(own):
                wanted.setdefault(tile, []).append((code, own - start))
    found = np.hstack(
        list(map_tiles(partial(_locate, classes), [(tile, wanted[tile]) for tile in sorted(wanted)], "Drawing"))
    )
    # Sorting by these keys draws pixels without replacement, in proportion to area.
    found = found[:, np.argsort(random.exponential(size=found.shape[1]) / areas.at(*found[1:]))]
    return np.hstack([found[:, found[0] == code][:, :quota] for code, quota in quotas])


def _locate(classes: ClassMap, request: tuple[Window, list[tuple[int, np.ndarray]]]) -> np.ndarray:
    window, wanted = request
    codes = classes.read(window)
    places = np.concatenate([np.flatnonzero(codes == code)[ranks] for code, ranks in wanted])
    rows, columns = np.divmod(places, window.shape[1])
    return np.array([codes[rows, columns], rows + window.top, columns + window.left], np.int64)
