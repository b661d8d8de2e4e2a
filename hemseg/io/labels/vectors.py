"""Polygons and points from vector files, tables and data frames."""

import json
import logging
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from hemseg.errors import HemsegError
from hemseg.io.read.rasters import is_address
from hemseg.io.text import check_encoding
from hemseg.samples.base import VectorLayer
from hemseg.samples.fields import FOLDER

log = logging.getLogger(__name__)

_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
#: The fields in which GDAL says how a KML placemark is drawn.
_KML_DISPLAY = ("altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon", "snippet")


class NoVectorsError(HemsegError):
    """A file in which GDAL finds no polygons or points. It may be a raster."""


def read_vectors(path: str | Path, layer: str | None = None, encoding: str | None = None) -> VectorLayer:
    """One layer of any vector file that GDAL reads. The folders of a KML file make one layer, with a field for them."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    file, suffix = Path(path), Path(path).suffix.lower()
    if not is_address(path) and not file.exists():
        raise HemsegError(f"{path} does not exist; check its name and folder")
    check_encoding(encoding)
    try:
        source = _source(file) if file.is_file() else str(path)
        names = [name for name, geometry in pyogrio.list_layers(source) if geometry]
        if not names:
            raise NoVectorsError(f"{path} has no layer of polygons or points")
        if suffix in (".kml", ".kmz"):
            wanted = [choose_layer(file, names, layer)] if layer else names
            found = _join_folders({name: _read_layer(file.name, source, name, None) for name in wanted})
        else:
            found = _read_layer(file.name, source, choose_layer(file, names, layer), encoding)
    except (DataSourceError, DataLayerError) as error:
        cause = str(error).partition("; It might help")[0]
        raise NoVectorsError(f"cannot read polygons or points from {path}: {cause}") from error
    except UnicodeDecodeError as error:
        raise HemsegError(f"{path} has text in another encoding; name it with --encoding, such as cp1252") from error
    if suffix == ".shp" and not found.attributes:
        raise HemsegError(f"{path} has no attributes; keep its .dbf file beside it")
    parts = map(file.with_suffix, _SHAPEFILE_PARTS) if suffix == ".shp" else [file]
    return replace(found, sources=tuple(part for part in parts if part.exists()))


def frame_layer(frame: Any) -> VectorLayer:
    """The rows of a GeoDataFrame. Its index gives their ids."""
    columns = {str(name): frame[name].to_numpy() for name in frame.columns if name != frame.geometry.name}
    crs = CRS.from_wkt(frame.crs.to_wkt()) if frame.crs else None
    return VectorLayer("the GeoDataFrame", frame.geometry.to_numpy(), crs, columns, frame.index.to_numpy(), "index")


def choose_layer(path: Path, layers: list[str], wanted: str | None) -> str:
    if wanted in layers or (wanted is None and len(layers) == 1):
        return wanted or layers[0]
    problem = "has several layers" if wanted is None else f"has no layer {wanted!r}"
    raise HemsegError(f"{path} {problem}; name one with --layer: {', '.join(layers)}")


def _read_layer(name: str, source: str | bytes, layer: str, encoding: str | None) -> VectorLayer:
    import pyogrio.raw

    # GDAL warns of unclosed rings, which are closed below, and of broken shapes, which are counted later.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        about, ids, shapes, columns = pyogrio.raw.read(
            source, layer=layer, encoding=encoding, force_2d=True, return_fids=True
        )
    attributes = {field: _without_lists(column) for field, column in zip(about["fields"], columns, strict=True)}
    if about["encoding"] == "ISO-8859-1" and not encoding:  # GDAL's stand-in where a file declares none
        texts = (value for column in attributes.values() if column.dtype == object for value in column)
        if odd := next((text for text in texts if isinstance(text, str) and not text.isascii()), None):
            log.warning("%s declares no encoding; if %r looks wrong, give --encoding, such as utf-8", name, odd)
    crs = CRS.from_user_input(about["crs"]) if about["crs"] else None
    return VectorLayer(name, shapely.from_wkb(shapes, on_invalid="fix"), crs, attributes, ids, "fid")


def _without_lists(column: np.ndarray) -> np.ndarray:
    """Lists as JSON text. One list makes GDAL read a whole field as lists, so a list of one is its item."""
    for row, value in enumerate(column if column.dtype == object else ()):
        if isinstance(value, np.ndarray):
            column[row] = str(value[0]) if len(value) == 1 else json.dumps(value.tolist(), ensure_ascii=False)
    return column


def _join_folders(folders: dict[str, VectorLayer]) -> VectorLayer:
    layers, sizes = list(folders.values()), [len(layer) for layer in folders.values()]
    fields = dict.fromkeys(field for layer in layers for field in layer.attributes if field not in _KML_DISPLAY)
    columns = {
        field: np.concatenate([each.attributes.get(field, np.full(len(each), None)) for each in layers], dtype=object)
        for field in fields
    }
    if "Name" in columns:  # Google Earth's default names say nothing
        columns["Name"][[str(name).startswith("Untitled ") for name in columns["Name"]]] = None
    columns = {field: column for field, column in columns.items() if any(value is not None for value in column)}
    if np.count_nonzero(sizes) > 1 or not columns:
        columns[FOLDER] = np.repeat(np.array([re.sub(r" \(#\d+\)$", "", name) for name in folders], object), sizes)
    shapes = np.concatenate([layer.geometries for layer in layers])
    return VectorLayer(layers[0].name, shapes, layers[0].crs, columns, np.arange(len(shapes)) + 1, "placemark")


def _source(path: Path) -> str | bytes:
    """What to hand to GDAL for a file."""
    if path.suffix.lower() == ".zip":
        return _within_archive(path)
    if path.suffix.lower() in (".geojson", ".json"):
        # GDAL silently skips a feature whose "type" is misspelt or missing. Other faults are its to report.
        with suppress(ValueError, KeyError, TypeError):
            collection = json.loads(path.read_bytes())
            features = [each for each in collection["features"] if isinstance(each, dict)]
            if collection["type"] == "FeatureCollection" and any(each.get("type") != "Feature" for each in features):
                collection["features"] = [each | {"type": "Feature"} for each in features]
                return json.dumps({"name": path.stem} | collection).encode()
    return str(path)


def _within_archive(path: Path) -> str:
    """GDAL's name for the vector file in a zip file, or for its folder of shapefiles, however deep."""
    from zipfile import BadZipFile, ZipFile

    try:
        with ZipFile(path) as archive:
            members = [Path(name) for name in archive.namelist() if not name.startswith("__MACOSX")]
    except BadZipFile as error:
        raise HemsegError(f"{path} is not a whole zip file; copy or download it again") from error
    found = {member.parent for member in members if member.suffix.lower() in (".shp", ".tab", ".gdbtable")}
    found |= {member for member in members if member.suffix.lower() in (".gpkg", ".geojson", ".kml", ".gml", ".fgb")}
    if len(found) != 1:
        raise HemsegError(f"{path} holds {len(found)} vector data sets, not one; unzip it, and name the file to use")
    return f"/vsizip/{path.resolve() / found.pop()}"
