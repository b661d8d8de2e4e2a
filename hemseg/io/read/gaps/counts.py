"""Count a scene's gaps, for the log and for `hemseg info`."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.bands.derived import Derived
from hemseg.io.read.bands.names import listing
from hemseg.io.read.stack import BandStack
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window
from hemseg.tiling.sampling import CELL, far_apart_first, sample_cells
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GapCounts:
    """Pixels among those `seen`, which are all of a small scene's, or a sample."""

    seen: int
    sampled: bool
    nodata: int
    #: Pixels that lack some bands but not all, and how many of them each band lacks.
    incomplete: int
    by_band: np.ndarray
    #: Pixels that each mask flags, by its name and date.
    flagged: Counter[tuple[str, str]]


class _Counted(NamedTuple):
    nodata: int
    incomplete: int
    by_band: np.ndarray
    flagged: Counter[tuple[str, str]]


def stack_of(scene: Scene) -> BandStack | None:
    """The bands that a scene reads."""
    return stack_of(scene.base) if isinstance(scene, Derived) else scene if isinstance(scene, BandStack) else None


def count_gaps(scene: Scene, values: int) -> GapCounts:
    """Count in all of the scene if it has no more than so many `values`, and else in cells spread over it."""
    pixels = prod(scene.grid.shape)
    cells = int(np.clip(values // (16 * len(scene.bands) * prod(CELL)), 1, 256))  # each costs a whole block
    if (stack := stack_of(scene)) and any(reader.on_disk for group in stack.groups for reader, _ in group.runs):
        cells = max(cells, 9)  # their blocks are kept for the work that follows
    whole = pixels * len(scene.bands) <= values
    windows = scene.grid.tiles(512) if whole else sample_cells(scene.grid.whole, cells)
    nodata, incomplete, by_band, flagged = zip(*map_threads(partial(_count, scene), windows), strict=True)
    seen = sum(prod(window.shape) for window in windows)
    return GapCounts(seen, seen < pixels, sum(nodata), sum(incomplete), np.sum(by_band, 0), sum(flagged, Counter()))


def _count(scene: Scene, window: Window) -> _Counted:
    gaps = np.isnan(scene.observations(window))
    empty, stack = gaps.all(0), stack_of(scene)
    flagged: dict[tuple[str, str], np.ndarray] = {}
    for mask, group in stack.masks.items() if stack else ():
        # Of tiles that are joined, each mask hides all beyond its own tile.
        hidden = np.isnan(group.read(window)[0])
        flagged[mask.name, mask.date] = hidden & flagged.get((mask.name, mask.date), True)
    nodata, counts = int(np.count_nonzero(empty)), Counter({key: int(found.sum()) for key, found in flagged.items()})
    by_band = np.array([np.count_nonzero(band) for band in gaps]) - nodata
    return _Counted(nodata, int(np.count_nonzero(gaps.any(0))) - nodata, by_band, counts)


def describe_gaps(scene: Scene, counts: GapCounts) -> list[str]:
    """Sentences on fill, masks and nodata; none if the scene has no gaps."""
    stack, lines = stack_of(scene), []
    pixels = f"of {counts.seen:,} pixels" + " in a sample" * counts.sampled
    if fills := dict.fromkeys(value for group in (stack.groups if stack else ()) for value in group.fill.seen):
        lines.append(
            f"Undeclared fill of {' and '.join(f'{value:g}' for value in sorted(fills))} is nodata (see --nodata)"
        )
    for name in dict.fromkeys(mask.name for mask in (stack.masks if stack else ()) if mask.name != "--aoi"):
        dates = {mask.date for mask in stack.masks if mask.name == name} if stack else set()
        mean = sum(counts.flagged[name, date] for date in dates) / len(dates)
        each = f", on average over {len(dates)} dates" * (len(dates) > 1)
        remedy = "; --mask none keeps them" * (name != "--mask")
        lines.append(f"Masked by {name}: {mean:,.0f} {pixels} ({mean / counts.seen:.1%}){each}{remedy}")
    if counts.nodata or fills:
        lines.append(f"Nodata: {counts.nodata:,} {pixels} ({counts.nodata / counts.seen:.1%})")
    if counts.incomplete:
        worst = f"{scene.bands[counts.by_band.argmax()]} lacks the most, {counts.by_band.max():,}"
        lines.append(
            f"Gaps in some bands: {counts.incomplete:,} {pixels} ({counts.incomplete / counts.seen:.1%}); {worst}"
        )
    return lines


def log_scene(scene: Scene) -> None:
    count = f"{len(scene.bands)} band{'s' * (len(scene.bands) > 1)}"
    log.info("%s: %d × %d pixels, %s: %s", scene.name, scene.grid.width, scene.grid.height, count, listing(scene.bands))
    if len(dates := sorted({record.date for record in scene.records if record.date})) > 1:
        log.info("%d dates, from %s to %s", len(dates), dates[0], dates[-1])
    if side := [record.name for record in scene.records if record.side]:
        log.info("Side layers, which map no pixel by themselves: %s", listing(side))
    if log.isEnabledFor(logging.INFO) and _may_have_gaps(stack_of(scene)):
        for line in describe_gaps(scene, count_gaps(scene, 1 << 24)):
            log.info("%s", line)


def _may_have_gaps(stack: BandStack | None) -> bool:
    if stack is None or stack.masks or len(stack.groups) > 1 or stack.groups[0].fill.seen:
        return True
    return any(
        b.nodata is not None or b.source.dtype.kind == "f" or b.source.masked or b.invalid.low > 0
        for b in stack.members
    )


def require_data(scene: Scene) -> None:
    """Refuse a scene that is all nodata. Only such a scene is read whole."""
    side = 256 if len(scene.bands) < 64 else 128
    if all(np.isnan(scene.observations(tile)).all() for tile in far_apart_first(scene.grid.tiles(side))):
        raise HemsegError(f"every pixel of {scene.name} is nodata; check its nodata value and any mask")
