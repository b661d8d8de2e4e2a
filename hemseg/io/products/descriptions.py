"""A product, its bands and its masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.products.quality import CloudOutlines, Flags
from hemseg.io.products.sensors import SensorBand, find_band, is_thermal

Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class Calibration:
    """From stored values to `unit`: value × scale + offset. "counts" are values whose calibration is unknown.

    With `planck`, the constants K1 and K2, that sum is a radiance L, and the result is K2 / ln(K1 / L + 1).
    """

    unit: Literal["reflectance", "kelvin", "counts"] = "counts"
    scale: float = 1.0
    offset: float = 0.0
    nodata: float | None = None
    saturated: float | None = None
    planck: tuple[float, float] | None = None

    def apply(self, stored: np.ndarray) -> np.ndarray:
        """Float32 values in `unit`, with NaN for nodata and saturation."""
        values = np.multiply(stored, self.scale, dtype=np.float32)
        values += np.float32(self.offset)
        if self.planck:
            k1, k2 = self.planck
            values = k2 / np.log1p(k1 / np.where(values > 0, values, np.float32("nan")))
        for special in (self.nodata, self.saturated):
            if special is not None:
                values[stored == special] = np.nan
        return values


@dataclass(frozen=True)
class Band:
    """One spectral band: band `index`, from 1, of the file that GDAL opens as `address`."""

    name: str
    common_name: str | None
    wavelength: float | None  # micrometres
    resolution: float | None  # metres, as the maker states it; the file has the last word
    address: str
    calibration: Calibration
    index: int = 1
    default: bool = True  # whether it is read when no bands are asked for

    @classmethod
    def of(cls, band: SensorBand, address: str, calibration: Calibration) -> "Band":
        default = band.common_name != "pan" and not is_thermal(band.common_name)
        return cls(*band, address, calibration, default=default)


@dataclass(frozen=True)
class Mask:
    """A cloud mask: band `index`, from 1, of the file that GDAL opens as `address`."""

    address: str
    flags: Flags
    index: int = 1


@dataclass(frozen=True)
class Product:
    """One acquisition of one tile. A pixel is a gap if any of `masks`, or `outlines`, says so."""

    name: str
    kind: str  # such as "Sentinel-2 L2A"
    platform: str | None  # as in STAC: "sentinel-2a", "landsat-8"
    acquired: datetime | None  # in UTC
    bands: tuple[Band, ...]
    masks: tuple[Mask, ...] = ()
    outlines: CloudOutlines | None = None
    tile: str | None = None  # "T33TWL", or Landsat's path and row, "008059"
    bounds: Bounds | None = None  # west, south, east, north, in degrees
    missing: tuple[str, ...] = ()  # bands that a complete download would have
    warnings: tuple[str, ...] = ()  # whole sentences, for the user

    def find(self, name: str) -> Band | None:
        """The band with this name, in any spelling, or with this common name."""
        place = find_band(name, [band.name for band in self.bands], [band.common_name for band in self.bands])
        return None if place is None else self.bands[place]

    def band(self, name: str) -> Band:
        """As `find`, but a band that is not there is an error."""
        if found := self.find(name):
            return found
        offered = ", ".join(f"{b.name} ({b.common_name})" if b.common_name else b.name for b in self.bands)
        absent = f"; its download lacks {', '.join(self.missing)}" if self.missing else ""
        raise HemsegError(f"{self.name} has no band {name!r}{absent}; choose from {offered}")


def with_warnings(product: Product) -> Product:
    """The product, with a warning for each thing that it lacks. One with no bands is an error."""
    if not product.bands:
        raise HemsegError(f"{product.name} has none of its band files; download them into the product's folder")
    warnings = list(product.warnings)
    if product.missing:
        warnings.append(f"{product.name} lacks the files of {', '.join(product.missing)}; its other bands are read")
    if not product.masks and not product.outlines:
        warnings.append(
            f"{product.name} has no cloud mask, so its clouds count as ground; download the mask, or give --mask"
        )
    return replace(product, warnings=tuple(warnings))


def utc(text: str) -> datetime:
    """An ISO 8601 date or time. One with no zone is in UTC."""
    time = datetime.fromisoformat(text.strip().upper())
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def bounds_of(longitudes: Sequence[Any], latitudes: Sequence[Any]) -> Bounds | None:
    x, y = [float(value) for value in longitudes], [float(value) for value in latitudes]
    return (min(x), min(y), max(x), max(y)) if x and y else None
