"""Write features to a GeoPackage, with the style in which QGIS opens them."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from hemseg.io import legends
from hemseg.legend import Legend

#: The columns that a GeoPackage has of its own.
RESERVED_FIELDS = ("fid", "geom")


def layer_name(path: Path) -> str:
    """The file's own name, if a GeoPackage allows it for a layer."""
    reserved = path.stem.lower().startswith(("gpkg", "sqlite_", "layer_styles"))
    return path.stem if path.stem[0].isalpha() and not reserved else "features"


def write_features(
    path: Path, layer: str, geometries: np.ndarray, columns: Mapping[str, np.ndarray], crs: CRS | None
) -> None:
    """Add features to a layer, which the first call creates. NaN, None and masked values become nulls."""
    kinds = {shapely.GeometryType(kind).name for kind in np.unique(shapely.get_type_id(geometries))} - {"MISSING"}
    options = [{"Polygon"}, {"Point"}, {"Polygon", "MultiPolygon"}, {"Point", "MultiPoint"}]
    kind = next((min(names) for names in options if kinds <= set(map(str.upper, names))), "Unknown")
    how = {"geometry_type": kind, "promote_to_multi": kind.startswith("Multi"), "crs": crs.to_wkt() if crs else None}
    _write(path, layer, shapely.to_wkb(geometries, output_dimension=2), columns, append=path.exists(), **how)


def write_style(path: Path, layer: str, field: str, legend: Legend) -> None:
    """Have QGIS colour a layer of polygons by the codes in `field`, and name them."""
    row = {"f_table_catalog": "", "f_table_schema": "", "f_table_name": layer, "f_geometry_column": "geom"}
    row |= {"styleName": "classes", "styleQML": _style(field, legend), "styleSLD": "", "description": "", "owner": ""}
    columns = {name: np.array([text], object) for name, text in row.items()} | {"useAsDefault": np.array([True])}
    _write(path, "layer_styles", None, columns | {"update_time": np.array(["NaT"], "datetime64[s]")})


def _write(path: Path, layer: str, shapes: np.ndarray | None, columns: Mapping[str, np.ndarray], **how: Any) -> None:
    values = [np.ma.getdata(column) for column in columns.values()]
    masks = [np.ma.getmaskarray(column) if np.ma.is_masked(column) else None for column in columns.values()]
    how |= {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}}  # an older GDAL warns of later versions
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a layer with no CRS
            pyogrio.raw.write(path, shapes, values, list(columns), field_mask=masks, layer=layer, **how)
    except (DataLayerError, DataSourceError) as error:
        raise OSError(f"cannot write {path.name} ({error}); check that its disk has room") from error


def _style(field: str, legend: Legend) -> str:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for code, name, colour in zip(map(str, legend.codes), legend.names, legend.colours, strict=True):
        SubElement(categories, "category", value=code, symbol=code, label=" ".join(name.split()), render="true")
        fill = SubElement(SubElement(symbols, "symbol", type="fill", name=code), "layer", {"class": "SimpleFill"})
        properties = SubElement(fill, "Option", type="Map")
        for key, value in {"color": ",".join(map(str, (*legends.rgb(colour), 255))), "outline_style": "no"}.items():
            SubElement(properties, "Option", type="QString", name=key, value=value)
    SubElement(root, "layerGeometryType").text = "2"
    return tostring(root, "unicode")
