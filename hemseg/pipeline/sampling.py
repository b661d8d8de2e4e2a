"""Draw a stratified random sample of a map's pixels, for someone to label."""

import csv
import logging
from functools import partial
from pathlib import Path

import numpy as np
from rasterio import transform, warp

from hemseg.assessment.areas import PixelAreas
from hemseg.assessment.counting import TILE, MapCounter, mapped_areas
from hemseg.assessment.estimators.allocation import allocate
from hemseg.assessment.estimators.tally import Tally
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.write.targets import appearing_whole, check_targets
from hemseg.report.tables import Table
from hemseg.report.text import table_text
from hemseg.samples.base import ID_FIELD, STRATUM
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Grid, Window

log = logging.getLogger(__name__)

MAX_POINTS = 1_000_000
#: Where pixels differ in area, this many times the points are drawn, and then thinned in proportion to area.
_CANDIDATES = 20
_CLASS_FIELD = "class"


def draw_sample(
    source: Path, output: Path, size: int, floor: int | None = None, seed: int = 0, overwrite: bool = False
) -> str:
    """Write `size` points, at least `floor` in each class, in random order. Returns the allocation as a table."""
    write = {".gpkg": _write_geopackage, ".csv": _write_csv}.get(output.suffix.lower())
    if write is None:
        raise HemsegError(f"cannot tell the format of {output}; end its name in .gpkg or .csv")
    if size > MAX_POINTS:
        raise HemsegError(f"{size:,} points were asked for, but the limit is {MAX_POINTS:,}")
    classes = open_map(source)
    check_targets([output], classes.sources, overwrite)
    counter, tiles = MapCounter(classes.name, classes.grid), classes.grid.tiles(TILE)
    counted = map_tiles(partial(counter.read_and_count, classes, None), tiles, "Counting")
    tallies = {tile: found["all"] for tile, (found, _) in zip(tiles, counted, strict=True)}
    mapped = mapped_areas(classes, Tally.merged(list(tallies.values())))
    quotas = allocate(size, mapped.areas, mapped.pixels, floor)
    if quotas.sum() < size:
        log.warning("%s has only %d pixels, so the sample holds them all", source.name, quotas.sum())
    random = np.random.default_rng(seed)
    drawn = [(code, int(quota)) for code, quota in zip(mapped.legend.codes, quotas, strict=True) if quota]
    strata, rows, columns = _draw(classes, counter.areas, tallies, drawn, random)[:, random.permutation(quotas.sum())]
    ids = [f"{STRATUM}{stratum}_{number}" for number, stratum in enumerate(strata, start=1)]
    with appearing_whole(output) as temporary:
        write(temporary, output.stem, ids, _centres(classes.grid, rows, columns), classes.grid)
    cells = [
        (row["name"], str(row["code"]), f"{100 * row['mapped_share']:.1f}", f"{quota:,}")
        for row, quota in zip(mapped.rows(), quotas, strict=True)
    ]
    return table_text(Table(f"{len(ids):,} points in {output}", ("Stratum", "Code", "MappedAreas %", "Points"), cells))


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


def _centres(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.array(transform.xy(list(grid.gcps) or grid.transform, rows, columns))


def _write_geopackage(path: Path, layer: str, ids: list[str], xy: np.ndarray, grid: Grid) -> None:
    import pyogrio.raw
    import shapely

    columns = [np.array(ids, object), np.full(len(ids), None, object)]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(shapely.points(xy.T)),
        columns,
        [ID_FIELD, _CLASS_FIELD],
        layer=layer,
        driver="GPKG",
        geometry_type="Point",
        crs=grid.crs.to_wkt() if grid.crs else None,
        dataset_options={"VERSION": "1.2"},  # older GIS programs warn of later versions
    )


def _write_csv(path: Path, layer: str, ids: list[str], xy: np.ndarray, grid: Grid) -> None:
    """In degrees where possible, since a CSV file cannot name its CRS."""
    axes = ("x", "y")
    if grid.crs and (grid.crs.is_projected or grid.crs.is_geographic):
        axes, xy = ("lon", "lat"), np.round(warp.transform(grid.crs, "EPSG:4326", *xy)[:2], 9)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [(ID_FIELD, *axes, _CLASS_FIELD), *zip(ids, *xy.tolist(), [""] * len(ids), strict=True)]
        )
