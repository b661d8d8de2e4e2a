"""What the values of each maker's cloud mask mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MEANINGS = ("fill", "cloud", "cirrus", "shadow", "margin")
Ring = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Flags:
    """The class codes, or with `bits` the bit positions, that make a pixel a gap.

    `margin` is the buffer that a maker draws around clouds and shadows. `nodata` is a whole value that means fill.
    """

    name: str
    bits: bool = False
    fill: tuple[int, ...] = ()
    cloud: tuple[int, ...] = ()
    cirrus: tuple[int, ...] = ()
    shadow: tuple[int, ...] = ()
    margin: tuple[int, ...] = ()
    nodata: int | None = None

    def gaps(self, values: np.ndarray, meanings: tuple[str, ...] = MEANINGS) -> np.ndarray:
        """Where the mask's stored values have any of these meanings. NaN is fill."""
        values = np.asarray(values)
        empty = np.isnan(values)
        if values.dtype.kind == "f":
            values = np.where(empty, 0, values).astype(np.int64)
        if self.nodata is not None:
            empty |= values == self.nodata
        codes = [code for meaning in meanings for code in getattr(self, meaning)]
        found = np.zeros(values.shape, bool)
        if self.bits:
            found |= values & np.uint16(sum({1 << bit for bit in codes})) != 0
        else:
            for code in codes:  # several times as fast as `isin` for so few
                found |= values == code
        return found | empty if "fill" in meanings else found & ~empty


# Snow, water and the shade of terrain are ground, and so are no gaps. SCL's 1 is "saturated or defective".
SCL = Flags("SCL", fill=(0, 1), cloud=(8, 9), cirrus=(10,), shadow=(3,))
QA_PIXEL = Flags("QA_PIXEL", bits=True, fill=(0,), margin=(1,), cirrus=(2,), cloud=(3,), shadow=(4,))
HLS_FMASK = Flags("Fmask", bits=True, cirrus=(0,), cloud=(1,), margin=(2,), shadow=(3,), nodata=255)
# The first two bands of Sentinel-2's MSK_CLASSI. The third is snow.
MSK_CLASSI = (Flags("MSK_CLASSI opaque", cloud=(1,)), Flags("MSK_CLASSI cirrus", cirrus=(1,)))


@dataclass(frozen=True)
class CloudOutlines:
    """Clouds as polygons, which is how Sentinel-2 gave them before processing baseline 04.00."""

    address: str
    crs: str
    polygons: tuple[tuple[Ring, ...], ...]

    def gaps(self, crs: Any, transform: Any, shape: tuple[int, int]) -> np.ndarray:
        """The pixels of a grid, or of a window of one, whose centres are under cloud."""
        from rasterio.features import geometry_mask
        from rasterio.warp import transform_geom

        if not self.polygons:
            return np.zeros(shape, bool)
        shapes = [{"type": "Polygon", "coordinates": rings} for rings in self.polygons]
        return geometry_mask(transform_geom(self.crs, crs, shapes), shape, transform, invert=True)
