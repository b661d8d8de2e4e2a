"""A bounded look at a scene: windows spread evenly over it, stacked into arrays that inference can run on."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.sampling import sample_windows
from hemseg.tiling.scene import Scene

#: So many windows meet nearly any compact patch that is 0.5% of the scene.
_WINDOWS = 256
_MAX_VALUES = 48_000_000
_STACK_PIXELS = 40_000
_GAP = 8


class Stack(NamedTuple):
    """(band, y, x) windows one above another with nodata between, and each window with its first row in the stack."""

    values: np.ndarray
    places: list[tuple[Window, int]]

    def lay(self, arrays: Sequence[np.ndarray], fill: float) -> np.ndarray:
        """Lay out a (y, x) array for each window in the same way."""
        return _lay(arrays, self.places, self.values.shape[1:], fill)


def _lay(
    arrays: Sequence[np.ndarray], places: list[tuple[Window, int]], shape: tuple[int, ...], fill: float
) -> np.ndarray:
    laid = np.full(shape, fill, arrays[0].dtype)
    for array, (window, top) in zip(arrays, places, strict=True):
        laid[..., top : top + window.shape[0], : window.shape[1]] = array
    return laid


def read_stack(scene: Scene, windows: Sequence[Window]) -> Stack:
    tops = np.cumsum([0, *(-(-window.shape[0] // _GAP) * _GAP + _GAP for window in windows)])
    places = list(zip(windows, tops.tolist(), strict=False))
    shape = len(scene.bands), places[-1][1] + windows[-1].shape[0], max(window.shape[1] for window in windows)
    return Stack(_lay([scene.observations(window) for window in windows], places, shape, np.nan), places)


def read_stacks(scene: Scene, windows: Sequence[Window], description: str | None = None) -> list[Stack]:
    """Read `windows` in groups that are each worth one task."""
    largest = max(window.shape[0] * window.shape[1] for window in windows)
    group = max(1, min(_STACK_PIXELS // largest, len(windows) // 4))
    groups = [windows[start : start + group] for start in range(0, len(windows), group)]
    return list(map_tiles(partial(read_stack, scene), groups, description))


def survey(scene: Scene, pixels: int, count: int = _WINDOWS) -> list[Stack]:
    """About `pixels` of the scene, the same whatever its tiles or chunks. Each stack has a valid pixel."""
    pixels = min(pixels, _MAX_VALUES // len(scene.bands))
    stacks = read_stacks(scene, sample_windows(scene.grid, pixels, count), "Surveying")
    found = sum(int(np.isfinite(stack.values).any(0).sum()) for stack in stacks)
    if found < pixels // 20 and scene.grid.height * scene.grid.width > pixels:
        stacks = _search(scene, pixels)
    return [stack for stack in stacks if np.isfinite(stack.values).any(0).any()]


def _search(scene: Scene, pixels: int) -> list[Stack]:
    """The survey of a scene that is nearly all nodata: a spread of the windows that hold any data."""
    found = map_tiles(partial(_windows_with_data, scene), scene.grid.tiles(256), "Looking for data")
    windows = [window for some in found for window in some]
    kept = windows[:: -(-len(windows) * 64**2 // pixels)] if windows else []
    return read_stacks(scene, kept) if kept else []


def _windows_with_data(scene: Scene, tile: Window) -> list[Window]:
    valid = np.isfinite(scene.observations(tile)).any(0)
    return [window for window in scene.grid.tiles(64, touching=tile) if valid[window.within(tile)].any()]
