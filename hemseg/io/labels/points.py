"""Samples from a table whose columns give coordinates."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import shapely
from rasterio.crs import CRS

from hemseg.errors import HemsegError
from hemseg.io.labels.tables import read_numbers, read_table
from hemseg.samples.base import VectorLayer
from hemseg.samples.fields import column_text

_PROJECTED = (r"(point|coord|utm)?(x|easting)(coord(inate)?)?m?", r"(point|coord|utm)?(y|northing)(coord(inate)?)?m?")
_DEGREES = tuple(
    rf"(decimal|gps)?({axis})(dd|deg(rees)?|wgs84)?" for axis in ("lon|long|lng|longitude", "lat|latitude")
)
_WKT = (r"wkt(geom)?|geom(etry)?",)


def read_points(source: Path | pd.DataFrame, sheet: str | None, encoding: str | None, prefer_xy: bool) -> VectorLayer:
    """The rows of a CSV file, workbook or DataFrame. Where a table has both, degrees win unless `prefer_xy`."""
    if isinstance(source, Path):
        return replace(_located(read_table(source, sheet, encoding), source.name, prefer_xy), sources=(source,))
    table = pd.DataFrame({str(name): column_text(source[name].to_numpy()) for name in source}, source.index)
    return replace(_located(table, "the DataFrame", prefer_xy), id_name="index")


def _located(table: pd.DataFrame, name: str, prefer_xy: bool) -> VectorLayer:
    projected, degrees, wkt = (_columns_like(each, list(table.columns)) for each in (_PROJECTED, _DEGREES, _WKT))
    if axes := projected if projected and prefer_xy else degrees or projected:
        shapes = shapely.points(read_numbers(table[axes], name))
    elif wkt:
        shapes = shapely.from_wkt(table[wkt[0]].to_numpy(object), on_invalid="fix")
    else:
        raise HemsegError(
            f"{name} needs columns headed lon and lat, or x and y; its header is: {', '.join(table.columns)}"
        )
    attributes = {field: table[field].to_numpy(object) for field in table if field not in (*projected, *degrees, *wkt)}
    crs = CRS.from_epsg(4326) if axes and axes is degrees else None
    return VectorLayer(name, shapes, crs, attributes, table.index.to_numpy(), "line")


def _columns_like(patterns: tuple[str, ...], names: list[str]) -> list[str]:
    """The one column that matches each pattern, whatever its case and punctuation; else none."""
    matches = [[name for name in names if re.fullmatch(each, re.sub(r"[\W_]", "", name.lower()))] for each in patterns]
    return [found[0] for found in matches] if all(len(found) == 1 for found in matches) else []
