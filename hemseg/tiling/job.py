"""Work that turns a scene into layers on the same grid, one tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hemseg.legend import Legend
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

Tile = dict[str, np.ndarray]

#: Sides to try, each with the most that a tile's arrays may take. Up to 48 MiB they stay in cache and allocator.
_TILE_BYTES = {512: 48 << 20, 384: 48 << 20, 256: 256 << 20, 128: 256 << 20}
_WIDE_HALO_BYTES = {768: 128 << 20, 512: 160 << 20}
#: Tiles are taken in strips of this many columns.
STRIP_WIDTH = 4096


@dataclass(frozen=True)
class Layer:
    """One output: class codes if it has a legend, else float32 with NaN for nodata.

    Its arrays are (y, x), or (`axis`, y, x) if it has `bands`. With `precision`, its values are never negative and
    files may store them as uint16 multiples of that.
    """

    name: str
    description: str
    legend: Legend | None = None
    bands: tuple[str, ...] | None = None
    axis: str = "band"
    precision: float | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.legend.dtype if self.legend else np.dtype("float32")

    @property
    def nodata(self) -> float:
        return self.legend.nodata if self.legend else np.nan


def tile_size(floats_per_pixel: int, halo: int = 0) -> int:
    """The largest side at which one tile's arrays fit the memory budget. A wide `halo` makes larger tiles pay."""
    budgets = _TILE_BYTES | (_WIDE_HALO_BYTES if halo > 32 else {})
    return next(
        (side for side, most in sorted(budgets.items(), reverse=True) if 4 * floats_per_pixel * side**2 <= most), 64
    )


@dataclass(frozen=True)
class Job:
    """`kernel(values, padded)` takes the scene's values in a padded window and gives each layer over that window.

    The kernel must pickle, and may change `values`. `settings` is text that changes whenever its results may.
    With `takes_gaps`, the values are the scene's `observations`, in which each band has its own gaps.
    """

    scene: Scene
    layers: tuple[Layer, ...]
    kernel: Callable[[np.ndarray, Window], Tile]
    settings: str
    tile: int = 512
    halo: int = 0
    step: int = 1
    takes_gaps: bool = False

    def read(self, window: Window) -> np.ndarray:
        """The scene's values in the form that the kernel takes."""
        return self.scene.observations(window) if self.takes_gaps else self.scene.read(window)

    def padded(self, window: Window) -> Window:
        return self.scene.grid.padded(window, self.halo, self.step)

    def windows(self) -> list[Window]:
        """Every tile, strip by strip, so that the blocks that halos share are still cached however wide the scene.

        Within a row, consecutive tiles lie three apart, or one thread would wait for a block that another is decoding.
        """
        strip = max(STRIP_WIDTH, self.scene.block_shape[1])
        return sorted(self.scene.grid.tiles(self.tile), key=lambda w: (w.left // strip, w.top, w.left // self.tile % 3))

    def compute(self, window: Window) -> Tile:
        """Every layer over `window`, which need not be one of `windows`."""
        padded = self.padded(window)
        return run_kernel(self.kernel, self.read(padded), padded, window)


def run_kernel(
    kernel: Callable[[np.ndarray, Window], Tile], values: np.ndarray, padded: Window, window: Window
) -> Tile:
    """Run a job's kernel, and cut the halo off its layers."""
    core = (..., *window.within(padded))
    return {name: np.ascontiguousarray(layer[core]) for name, layer in kernel(values, padded).items()}
