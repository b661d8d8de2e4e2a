"""Lay a scene's files on one grid: join neighbouring tiles, and choose the pixel size and the extent."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from math import ceil, hypot, prod

import numpy as np
from affine import Affine

from hemseg.errors import HemsegError
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.bands.names import band_key, is_placeholder, is_sensor_band
from hemseg.io.read.blocks import Source
from hemseg.io.read.stack import Band
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.resampling import Resampler

log = logging.getLogger(__name__)

_MAX_ENLARGEMENT = 100
#: Files that would leave their mosaic emptier than one part in so many are not neighbours.
_MAX_EMPTINESS = 50


def joined(inputs: Sequence[Input]) -> list[Input]:
    """The inputs, with neighbouring tiles of the same bands as one."""
    kinds: dict[tuple, list[int]] = {}
    for number, each in enumerate(inputs):
        kinds.setdefault(_kind(each) if _is_placed(each.bands[0].source.grid) else (number,), []).append(number)
    mosaics = [mosaic for numbers in kinds.values() for mosaic in _mosaics(inputs, numbers)]
    return [_join([inputs[number] for number in mosaic]) for mosaic in sorted(mosaics)]


def _is_placed(grid: Grid) -> bool:
    return not grid.transform.is_identity


def _kind(each: Input) -> tuple:
    """What tiles of one mosaic share. A product that lacks some of its files is still a tile of its kind."""
    if each.product:
        return ("product", *{band.common_name: band.name for band in each.bands if band.common_name == "nir"}.values())
    first, name = each.bands[0], each.name_of(each.bands[0])
    if len(each.bands) == 1 and is_placeholder(first.name):
        return band_key(name) if is_sensor_band(name) else first.common_name, first.side, first.default
    return tuple(band_key(band.name) for band in each.bands)


def _mosaics(inputs: Sequence[Input], numbers: list[int]) -> list[list[int]]:
    """Files that show the same ground are dates or bands, and files that do not are tiles."""
    if len(numbers) == 1:
        return [numbers]
    same = _same_ground([inputs[number].bands[0].source.grid for number in numbers])
    if same.sum() == len(numbers):  # tiles that were flown on different days too, since no ground is seen twice
        return [numbers]
    mosaics: dict[str, list[list[int]]] = {}
    for place, number in enumerate(numbers):
        on_day = mosaics.setdefault(inputs[number].bands[0].date, [])
        apart = (mosaic for mosaic in on_day if inputs[number].product or not same[place, mosaic].any())
        if (mosaic := next(apart, None)) is None:
            on_day.append(mosaic := [])
        mosaic.append(place)
    return [[numbers[place] for place in mosaic] for on_day in mosaics.values() for mosaic in on_day]


def _same_ground(grids: Sequence[Grid]) -> np.ndarray:
    """For each pair, whether each covers half of the other, or one lies within the other."""
    boxes = np.array([Resampler(grids[0], grid).source_box(grid.whole) or (0, 0, 0, 0) for grid in grids], float)
    starts, stops = boxes[:, :2], boxes[:, 2:]
    sides = np.minimum(stops, stops[:, None]) - np.maximum(starts, starts[:, None])
    covered = sides.clip(0).prod(2) / np.maximum((stops - starts).prod(1), 1)
    return (
        (np.minimum(covered, covered.T) >= 0.5)
        | (np.maximum(covered, covered.T) >= 0.9)
        | np.eye(len(grids), dtype=bool)
    )


def _covered(grid: Grid, by: Grid) -> float:
    """The share of `grid` that the other covers."""
    if grid == by:
        return 1
    seen = Resampler(by, grid).source_window(grid.whole)  # first this way: a world map has no place in a local CRS
    shared = seen and Resampler(grid, by).source_window(seen)
    return prod(shared.shape) / prod(grid.shape) if shared else 0


def _join(tiles: Sequence[Input]) -> Input:
    if len(tiles) == 1:
        return tiles[0]
    log.info("Joining %s and %d more, as tiles of one mosaic", tiles[0].stem, len(tiles) - 1)
    pieces: dict[str | int, list[Band]] = {}
    for tile in tiles:
        for place, band in enumerate(tile.bands):
            pieces.setdefault(band.name if tile.product else place, []).append(band)
    bands = [replace(first, neighbours=tuple(others)) for first, *others in pieces.values()]
    return tiles[0]._replace(bands=bands)


def common_grid(bands: Sequence[Band], resolution: float | None) -> Grid:
    """The finest file's grid, grown to hold its neighbouring tiles; at `resolution`, if that is given."""
    main = [band for band in bands if not band.side] or list(bands)
    finest = _finest([band.source for band in main])
    grid = finest.grid
    # Dates of a series may come from different tiles, and then each counts in full.
    tiles = [
        p.source for b in main for p in b.pieces if b.neighbours or (b.date and _is_elsewhere(p.source.grid, grid))
    ]
    if tiles:
        grid = _holding(grid, list(dict.fromkeys(tiles)))
    for band in bands:
        if not band.neighbours and band.source not in tiles:
            align(band.source, finest, grid, least=0 if band.side or tiles else 0.5)
    finer = _finest([finest, *(band.source for band in bands if Resampler(band.source.grid, grid).parallel)])
    if finer is not finest and (box := Resampler(finer.grid, grid).source_box(grid.whole)):
        grid = finer.grid.part(box)
    return grid if resolution is None else _at_resolution(grid, resolution, finest.name)


def _finest(sources: Sequence[Source]) -> Source:
    """The first of those with the smallest pixels. Projection alone changes a pixel's size by a few per cent."""
    best, *others = sorted(dict.fromkeys(sources), key=lambda source: not _is_placed(source.grid))
    for source in others:
        if _is_placed(source.grid) and source.grid != best.grid:
            resampler = Resampler(source.grid, best.grid)
            if resampler.pixel_ratio() > (1 + 1e-5 if resampler.same_crs else 1.25):
                best = source
    return best


def _is_elsewhere(other: Grid, grid: Grid) -> bool:
    return _is_placed(other) and _is_placed(grid) and _covered(grid, other) < 0.5


def _holding(grid: Grid, tiles: Sequence[Source]) -> Grid:
    boxes = [grid.whole, *(Resampler(grid, tile.grid).source_box(tile.grid.whole) for tile in tiles)]
    tops, lefts, bottoms, rights = zip(*filter(None, boxes), strict=True)
    extent = Window(min(tops), min(lefts), max(bottoms), max(rights))
    if None in boxes or prod(extent.shape) > _MAX_EMPTINESS * sum(prod(box.shape) for box in set(boxes) if box):
        raise HemsegError(
            f"{tiles[0].name} and the scene's other files lie too far apart to be tiles of one mosaic; "
            "check each one's CRS, or classify them one by one with --each"
        )
    return grid.part(extent)


def align(source: Source, to: Source, grid: Grid, least: float) -> None:
    """Check that `source` covers more than nothing, and the `least` share, of the scene's `grid`.

    A source with no geotransform is given the grid of `to`.
    """
    if not (_is_placed(source.grid) and _is_placed(to.grid)):
        if source.grid.shape != to.grid.shape:
            raise HemsegError(
                f"{source.name} is {source.grid.width} × {source.grid.height} pixels and {to.name} is "
                f"{to.grid.width} × {to.grid.height}; without georeferencing they must be the same size"
            )
        source.grid = to.grid
    elif (covered := _covered(grid, source.grid)) < least or not covered:
        raise HemsegError(
            f"{source.name} covers {covered:.0%} of {to.name}, but the files of a scene must show one area, or be "
            "tiles with the same bands; check each one's CRS, or classify them one by one with --each"
        )


def _at_resolution(grid: Grid, resolution: float, name: str) -> Grid:
    transform = grid.transform
    if grid.gcps or (grid.rpcs and not _is_placed(grid)):
        raise HemsegError(f"--resolution needs a pixel size, but {name} has only control points or RPCs; leave it out")
    size = hypot(transform.a, transform.d), hypot(transform.b, transform.e)
    across, down = resolution / size[0], resolution / size[1]
    if across < 1 / _MAX_ENLARGEMENT or across > grid.width:
        raise HemsegError(
            f"--resolution is {resolution:g}, but {name} is {grid.width} pixels of {size[0]:g} across; "
            "give it in the units of the scene's CRS"
        )
    height, width = (max(1, ceil(count - 0.5 - 1e-6)) for count in (grid.height / down, grid.width / across))
    return Grid(height, width, transform * Affine.scale(across, down), grid.crs)
