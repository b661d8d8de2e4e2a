"""Two dates as one scene."""

import logging
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.resampling import Resampler
from hemseg.tiling.scene import BandRecord, Scene, blank_incomplete

log = logging.getLogger(__name__)

#: Projection alone changes a pixel's size by a few per cent.
_COARSER = 1.25


class Pair(Scene):
    """The bands of `before` and then those of `after`, on one grid. A gap in any band of either is nodata."""

    def __init__(self, before: Scene, after: Scene) -> None:
        self.grid = _shared_grid(before, after)
        self.before, self.after = (s if s.grid == self.grid else _Regridded(s, self.grid) for s in (before, after))
        self.name = f"{before.name} with {after.name}"
        self.bands = (*(f"before {band}" for band in before.bands), *(f"after {band}" for band in after.bands))
        self.sources = tuple(dict.fromkeys((*before.sources, *after.sources)))
        self.block_shape = max(self.before.block_shape, self.after.block_shape, key=lambda shape: shape[1])

    @property
    def split(self) -> int:
        """The place of the second date's first band."""
        return len(self.before.bands)

    def read(self, window: Window) -> np.ndarray:
        return _joined(self.before.observations(window), self.after.observations(window))

    @property
    def chunked_observations(self) -> Any:
        dates = [(scene, scene.chunked_observations) for scene in (self.before, self.after)]
        if not (chunks := next((array.chunks[1:] for _, array in dates if array is not None), None)):
            return None
        from hemseg.io.read.chunked import scene_array

        first, second = (scene_array(s, (-1, *chunks)) if a is None else a.rechunk((-1, *chunks)) for s, a in dates)
        return first.map_blocks(_joined, second, chunks=((len(self.bands),), *chunks), meta=np.empty((0, 0, 0), "f"))

    def fingerprint(self) -> str:
        return f"{self.before.fingerprint()} {self.after.fingerprint()}"


def _joined(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return blank_incomplete(np.concatenate([before, after]))


class _Regridded(Scene):
    """A scene on another grid. If either lacks georeferencing, the two match pixel for pixel."""

    def __init__(self, scene: Scene, grid: Grid) -> None:
        self.scene, self.grid = scene, grid
        self.name, self.bands, self.sources = scene.name, scene.bands, scene.sources
        self.resampler = Resampler(scene.grid if _is_placed(scene.grid) else grid, grid)

    @property
    def records(self) -> tuple[BandRecord, ...]:
        return self.scene.records

    def read(self, window: Window) -> np.ndarray:
        return blank_incomplete(self.observations(window))

    def observations(self, window: Window) -> np.ndarray:
        return np.ascontiguousarray(self.resampler.average(self.scene.observations, window), np.float32)

    def fingerprint(self) -> str:
        return f"{self.scene.fingerprint()} {self.grid}"


def _is_placed(grid: Grid) -> bool:
    return not grid.transform.is_identity


def _shared_grid(before: Scene, after: Scene) -> Grid:
    """The first date's grid, unless the second is coarser: detail that only one date shows would pass for change."""
    first, second = before.grid, after.grid
    if not (_is_placed(first) and _is_placed(second)):
        if first.shape != second.shape:
            raise HemsegError(
                f"{before.name} is {first.width} × {first.height} pixels and {after.name} is {second.width} × "
                f"{second.height}; without georeferencing they must be the same size"
            )
        return second if _is_placed(second) else first
    resampler = Resampler(second, first)
    if not (shared := resampler.source_window(first.whole)):
        raise HemsegError(f"{before.name} and {after.name} show no ground in common; check each one's CRS")
    if resampler.pixel_ratio() > 1 / _COARSER:
        return first
    log.info("%s has the larger pixels, so the dates are compared on its grid", after.name)
    return second.part(shared)
