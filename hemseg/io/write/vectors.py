"""Points and polygons with their attributes, as files and as GeoDataFrames."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import transform, warp

from hemseg.errors import HemsegError, import_extra
from hemseg.io.text import spreadsheet_text
from hemseg.io.write.targets import appearing_whole
from hemseg.samples.base import VectorLayer
from hemseg.tiling.grid import Grid


def check_layer_name(path: Path) -> None:
    if path.suffix.lower() not in (".gpkg", ".csv"):
        raise HemsegError(f"cannot tell the format of {path}; end its name in .gpkg or .csv")


def pixel_points(grid: Grid, places: np.ndarray, attributes: dict[str, np.ndarray]) -> VectorLayer:
    """Points in the centres of the pixels at (point, 2) rows and columns."""
    import shapely

    points = shapely.points(*transform.xy(list(grid.gcps) or grid.transform, *places.T))
    return VectorLayer("points", points, grid.crs, attributes, np.arange(len(points)), "index")


def write_layer(path: Path, layer: VectorLayer) -> None:
    """Write a GeoPackage or a CSV file, as the suffix says."""
    with appearing_whole(path) as draft:
        (_write_csv if path.suffix.lower() == ".csv" else _write_geopackage)(draft, layer)


def to_frame(layer: VectorLayer) -> Any:
    """The layer as a GeoDataFrame, in which masked values are null."""
    import pandas as pd

    geopandas = import_extra("geopandas", "geopandas")
    crs = layer.crs.to_wkt() if layer.crs else None
    columns = {
        name: pd.array(column.tolist()) if np.ma.is_masked(column) else np.ma.getdata(column)
        for name, column in layer.attributes.items()
    }
    frame = geopandas.GeoDataFrame(columns, geometry=layer.geometries, crs=crs)
    return frame.set_axis(layer.ids) if layer.id_name == "index" else frame


def _write_geopackage(path: Path, layer: VectorLayer) -> None:
    """A field of distinct whole numbers named fid stays the rows' key. Other reserved names gain a suffix."""
    from hemseg.io.write.geopackage import RESERVED_FIELDS, layer_name, write_features

    columns = {}
    for name, column in layer.attributes.items():
        is_key = name == "fid" and column.dtype.kind == "i" and len(np.unique(column[column >= 0])) == len(column)
        columns[f"{name}_1" if name.lower() in RESERVED_FIELDS and not is_key else name] = column
    write_features(path, layer_name(path), layer.geometries, columns, layer.crs)


def _write_csv(path: Path, layer: VectorLayer) -> None:
    """Points are in degrees where possible, since a CSV file cannot name its CRS. Polygons are well-known text."""
    import shapely

    located = shapely.get_type_id(layer.geometries) >= 0
    if (shapely.get_type_id(layer.geometries[located]) == shapely.GeometryType.POINT).all():
        names, places = ("x", "y"), shapely.bounds(layer.geometries)[:, :2].T
        if layer.crs and (layer.crs.is_projected or layer.crs.is_geographic):
            names, known = ("lon", "lat"), np.isfinite(places).all(axis=0)
            places[:, known] = np.round(warp.transform(layer.crs, "EPSG:4326", *places[:, known])[:2], 9)
        shapes = dict(zip(names, places, strict=True))
    else:
        shapes = {"WKT": shapely.to_wkt(layer.geometries, rounding_precision=-1)}
    first, *others = layer.attributes.items()
    columns = dict([first, *shapes.items(), *others])
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [columns, *zip(*(column.tolist() for column in columns.values()), strict=True)]
        csv.writer(file).writerows([None if cell != cell else spreadsheet_text(cell) for cell in row] for row in rows)
