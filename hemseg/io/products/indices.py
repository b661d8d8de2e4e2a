"""Spectral indices, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Index:
    """A formula over the bands with these common names.

    Unless it is `scale_free`, it holds only for reflectance from 0 to 1. None holds for values with an offset left in.
    """

    name: str
    bands: tuple[str, ...]
    formula: Callable[..., np.ndarray]
    scale_free: bool = False

    def __call__(self, *reflectances: np.ndarray) -> np.ndarray:
        """The index in float32, from one array for each of `bands`. It is NaN where it is undefined."""
        with np.errstate(all="ignore"):
            values = self.formula(*(np.asarray(band, np.float32) for band in reflectances))
        return np.where(np.isfinite(values), values, np.float32("nan"))


def _normalised_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first - second) / (first + second)


def _evi(nir: np.ndarray, red: np.ndarray, blue: np.ndarray) -> np.ndarray:
    return 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)


def _evi2(nir: np.ndarray, red: np.ndarray) -> np.ndarray:
    return 2.5 * (nir - red) / (nir + 2.4 * red + 1)


def _savi(nir: np.ndarray, red: np.ndarray) -> np.ndarray:
    return 1.5 * (nir - red) / (nir + red + 0.5)


def _msavi(nir: np.ndarray, red: np.ndarray) -> np.ndarray:
    return nir + 0.5 - np.sqrt((nir + 0.5) ** 2 - 2 * (nir - red))


def _bsi(swir16: np.ndarray, red: np.ndarray, nir: np.ndarray, blue: np.ndarray) -> np.ndarray:
    return _normalised_difference(swir16 + red, nir + blue)


_DIFFERENCES = {
    "NDVI": ("nir", "red"),
    "GNDVI": ("nir", "green"),
    "NDRE": ("nir", "rededge1"),
    "NDWI": ("green", "nir"),
    "MNDWI": ("green", "swir16"),
    "NDMI": ("nir", "swir16"),
    "NDCI": ("rededge1", "red"),
    "NBR": ("nir", "swir22"),
    "NBR2": ("swir16", "swir22"),
    "NDBI": ("swir16", "nir"),
    "NDSI": ("green", "swir16"),
}
INDICES = {
    index.name: index
    for index in (
        *(Index(name, bands, _normalised_difference, scale_free=True) for name, bands in _DIFFERENCES.items()),
        Index("BSI", ("swir16", "red", "nir", "blue"), _bsi, scale_free=True),
        Index("EVI", ("nir", "red", "blue"), _evi),
        Index("EVI2", ("nir", "red"), _evi2),
        Index("SAVI", ("nir", "red"), _savi),
        Index("MSAVI", ("nir", "red"), _msavi),
    )
}


def find_index(name: str) -> Index | None:
    """The index with this name, in either case."""
    return INDICES.get(name.strip().upper())
