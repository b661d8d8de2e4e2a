"""The ground area of pixels, and of a map's classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio import warp
from rasterio._err import CPLE_BaseError

from hemseg.legend import Legend
from hemseg.tiling.grid import Grid, Window

_HECTARE = 1e4
_WGS84_RADIUS, _WGS84_ECCENTRICITY2 = 6378137.0, 0.00669437999014
#: A projection that distorts areas less than this, as UTM does, keeps its nominal pixel size.
_TOLERATED_DISTORTION = 0.02


@dataclass(frozen=True)
class MappedAreas:
    """What a map holds, by class index. `areas` are in hectares if `in_hectares`, else in pixels."""

    legend: Legend
    pixels: np.ndarray
    areas: np.ndarray
    in_hectares: bool

    def regrouped(self, legend: Legend, indices: np.ndarray) -> "MappedAreas":
        """With each class moved to its index in another legend."""
        pixels, areas = (np.bincount(indices, each, len(legend)) for each in (self.pixels, self.areas))
        return MappedAreas(legend, pixels, areas, self.in_hectares)

    def rows(self) -> list[dict[str, Any]]:
        """Plain values for each class."""
        legend = self.legend
        return [
            {
                "code": legend.codes[index],
                "name": legend.names[index],
                "colour": legend.colours[index],
                "mapped_pixels": int(self.pixels[index]),
                "mapped_share": float(self.areas[index] / self.areas.sum()),
                "mapped_area_ha": float(self.areas[index]) if self.in_hectares else None,
            }
            for index in range(len(legend))
        ]


@dataclass(frozen=True)
class PixelAreas:
    """Areas in hectares if `known`, else in pixels. `constant` is None where they vary over the grid."""

    grid: Grid
    known: bool
    constant: float | None

    @classmethod
    def of(cls, grid: Grid) -> "PixelAreas":
        crs = grid.crs
        if not crs or grid.gcps or grid.transform.is_identity or not (crs.is_projected or crs.is_geographic):
            return cls(grid, known=False, constant=1.0)
        if crs.is_geographic:
            return cls(grid, known=True, constant=None)
        nominal = abs(grid.transform.determinant) * crs.linear_units_factor[1] ** 2 / _HECTARE
        rows, columns = np.meshgrid(*(np.linspace(0, size - 1, 3) for size in grid.shape))
        try:
            distortion = np.abs(ground_areas(grid, rows.ravel(), columns.ravel()) / nominal - 1)
        except CPLE_BaseError:  # a corner lies off the globe, or the CRS is of another one
            return cls(grid, known=True, constant=nominal)
        varies = np.isfinite(distortion).all() and distortion.max() > _TOLERATED_DISTORTION
        return cls(grid, known=True, constant=None if varies else nominal)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.constant) if self.constant else ground_areas(self.grid, rows, columns)

    def by_row(self, window: Window) -> np.ndarray | float:
        """A pixel's area in each row, taken in the middle column: exact if it depends on latitude alone."""
        rows = np.arange(window.top, window.bottom)
        return self.constant or self.at(rows, np.full(len(rows), (window.left + window.right - 1) / 2))


def ground_areas(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Hectares on the WGS 84 ellipsoid: half the cross product of each pixel's diagonals."""
    assert grid.crs is not None
    x, y = grid.transform * (np.add.outer([0, 1, 1, 0], columns), np.add.outer([0, 0, 1, 1], rows))
    if grid.crs.is_geographic:
        longitude, latitude = np.array([x, y]) * grid.crs.units_factor[1]
    else:
        degrees = warp.transform(grid.crs, "EPSG:4326", np.ravel(x), np.ravel(y))
        longitude, latitude = np.radians(degrees).reshape(2, 4, -1)
    with np.errstate(invalid="ignore"):
        a, b, c, d = _in_space(longitude, latitude.clip(-np.pi / 2, np.pi / 2))
    return np.linalg.norm(np.cross(c - a, d - b), axis=-1) / 2 / _HECTARE


def _in_space(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    normal = _WGS84_RADIUS / np.sqrt(1 - _WGS84_ECCENTRICITY2 * np.sin(latitude) ** 2)
    off_axis, height = normal * np.cos(latitude), normal * (1 - _WGS84_ECCENTRICITY2) * np.sin(latitude)
    return np.stack([off_axis * np.cos(longitude), off_axis * np.sin(longitude), height], axis=-1)
