"""The whole job of `hemseg info`: say what would be read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import hypot, isnan
from typing import Any

from hemseg.io.read.bands.names import band_key
from hemseg.io.read.gaps.counts import GapCounts, count_gaps, describe_gaps, stack_of
from hemseg.io.read.inputs import open_inputs
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import all_bands, scene_of_files
from hemseg.io.read.stack import Band
from hemseg.settings import build
from hemseg.tiling.grid import Grid
from hemseg.tiling.scene import BandRecord, Scene

#: Gaps are counted in all of a scene with up to so many values, and else in a sample.
_VALUES_COUNTED = 1 << 27


@dataclass(frozen=True, repr=False)
class SceneInfo:
    """What a scene holds. Printed, it is the text of `hemseg info`."""

    grid: Grid
    bands: tuple[BandRecord, ...]
    dates: tuple[str, ...]
    #: The share of pixels that are nodata, and for each band the share that lack it, nodata included.
    nodata: float
    gaps: tuple[float, ...]
    text: str

    def __repr__(self) -> str:
        return self.text


def info(scene: Any, **read_options: Any) -> SceneInfo:
    """Describe the scene that some files or products make: grid, bands, dates, units, clouds and gaps.

    Parameters
    ----------
    scene : a path, pattern, URL or STAC item, or a list of them.
    **read_options : the keywords of `open_scene`, such as `bands`, `aoi` and `mask`.

    Examples
    --------
    >>> found = hemseg.info("scene.tif")
    >>> [band.common_name for band in found.bands]
    ['blue', 'green', 'red', 'nir']
    """
    options = build(ReadOptions, read_options)
    inputs = open_inputs(list(scene) if isinstance(scene, list | tuple) else [scene])
    opened = scene_of_files(inputs, options, screen=True, like=None)
    counts = count_gaps(opened, _VALUES_COUNTED)
    gaps = tuple(float(count + counts.nodata) / counts.seen for count in counts.by_band)
    dates = tuple(sorted({record.date for record in opened.records if record.date}))
    sections = [
        [opened.name, *_grid_lines(opened.grid), *([f"Date: {dates[0]}"] if len(dates) == 1 else [])],
        _band_lines(opened, all_bands(inputs, options), gaps, series=len(dates) > 1),
        _date_lines(opened, dates, gaps, counts) if len(dates) > 1 else [],
        describe_gaps(opened, counts) or ["No gaps" + " in a sample" * counts.sampled],
    ]
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    return SceneInfo(opened.grid, opened.records, dates, counts.nodata / counts.seen, gaps, text)


def _grid_lines(grid: Grid) -> list[str]:
    size = f"Grid: {grid.width:,} × {grid.height:,} pixels"
    if grid.transform.is_identity:
        placed = f"{len(grid.gcps)} control points" if grid.gcps else "RPCs" if grid.rpcs else "no georeferencing"
        return [f"{size}, with {placed}"]
    xs, ys = zip(*(grid.transform * (x, y) for x in (0, grid.width) for y in (0, grid.height)), strict=True)
    crs = ":".join(grid.crs.to_authority() or ("a custom CRS",)) if grid.crs else "no CRS"
    return [
        f"{size} of {_pixel(grid)}, in {crs}",
        f"Extent: x {min(xs):.9g} to {max(xs):.9g}, y {min(ys):.9g} to {max(ys):.9g}",
    ]


def _pixel(grid: Grid) -> str:
    transform = grid.transform
    sides = dict.fromkeys(f"{side:.4g}" for side in (hypot(transform.a, transform.d), hypot(transform.b, transform.e)))
    unit = {"metre": " m", "degree": "°", "": ""}.get(grid.unit, f" {grid.unit}")
    return "" if transform.is_identity else " × ".join(sides) + unit


def _band_lines(scene: Scene, offered: Sequence[Band], gaps: Sequence[float], series: bool) -> list[str]:
    """A row for each band; in a series, one for each band that its dates repeat."""
    numbers = {band.name: number for number, band in enumerate(offered, 1)}
    stack = stack_of(scene)
    read = {band.name: band for band in (stack.members if stack else ())}
    kinds: dict[Any, list[int]] = {}
    for place, record in enumerate(scene.records):
        repeated = series and record.date and band_key(record.name)
        kinds.setdefault((repeated, record.common_name) if repeated else place, []).append(place)
    rows = [["#", "band", "common name", "units", "pixel", "stored as", "gaps"]]
    for places in kinds.values():
        record = scene.records[places[0]]
        band = read.get(record.name)
        name = record.name.replace(record.date, "").strip(" _") if len(places) > 1 else record.name
        rows.append(
            [
                f"{len(places)}×" if len(places) > 1 else str(numbers.get(record.name, "")),
                name + " (side layer)" * record.side,
                record.common_name,
                record.units,
                _pixel(band.source.grid) if band else "",
                " or ".join(dict.fromkeys(_stored(read.get(scene.bands[place])) for place in places)),
                f"{sum(gaps[place] for place in places) / len(places):.1%}",
            ]
        )
    return _table(rows)


def _stored(band: Band | None) -> str:
    if band is None:
        return "computed"
    scale, offset = f" × {band.scale:g}" * (band.scale != 1), f" {band.offset:+g}" * (band.offset != 0)
    values = dict.fromkeys(
        f"{value:g}" for value in (band.nodata, *band.invalid.values) if value is not None and not isnan(value)
    )
    return f"{band.source.dtype}{scale}{offset}" + f", nodata {' and '.join(values)}" * bool(values)


def _date_lines(scene: Scene, dates: Iterable[str], gaps: Sequence[float], counts: GapCounts) -> list[str]:
    rows, records = [["date", "bands", "masked", "gaps"]], scene.records
    for date in dates:
        shares = [share for share, record in zip(gaps, records, strict=True) if record.date == date]
        flagged = max((count for (_, day), count in counts.flagged.items() if day == date), default=None)
        masked = "" if flagged is None else f"{flagged / counts.seen:.1%}"
        rows.append([date, str(len(shares)), masked, f"{sum(shares) / len(shares):.1%}"])
    return _table(rows)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned text, without the columns that hold only their heading."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
