"""A map's probabilities, read by window in the order of its classes."""

from dataclasses import dataclass

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import Legend, name_key
from hemseg.tiling.grid import Window
from hemseg.tiling.job import tile_size
from hemseg.tiling.scene import Scene


@dataclass(frozen=True)
class Probabilities:
    scene: Scene
    legend: Legend
    #: The band of each class.
    bands: list[int]

    @classmethod
    def of(cls, scene: Scene, legend: Legend) -> "Probabilities":
        """Bands are matched to classes by name, or else taken to be in ascending order of code."""
        named = {name_key(name): band for band, name in enumerate(scene.bands)}
        if all(name_key(name) in named for name in legend.names):
            return cls(scene, legend, [named[name_key(name)] for name in legend.names])
        if len(scene.bands) != len(legend):
            raise HemsegError(
                f"{scene.name} has {len(scene.bands)} bands, which are not named for the map's {len(legend)} classes; "
                "give this map's probabilities, with one band for each class in ascending order of code"
            )
        return cls(scene, legend, list(range(len(legend))))

    def read(self, window: Window) -> np.ndarray:
        """(class, y, x) probabilities, or NaN. Other tools store them on other scales, so they are made to sum to 1."""
        values = self.scene.read(window)
        if (values < 0).any():
            raise HemsegError(f"{self.scene.name} holds negative values; give the map's probabilities")
        with np.errstate(invalid="ignore"):
            values /= values.sum(axis=0)
        return values[self.bands]

    def of_codes(self, codes: np.ndarray, window: Window) -> np.ndarray:
        """The probability of the class that `codes` gives each pixel of a window."""
        own = np.empty(window.shape, np.float32)
        for tile in self.scene.grid.tiles(tile_size(4 * len(self.bands)), touching=window):
            part = tile.overlap(window)
            classes = self.legend.indices(codes[part.within(window)])
            own[part.within(window)] = np.take_along_axis(self.read(part), classes[None], axis=0)[0]
        return own
