"""Samples from vector files and tables of points."""

import re
from dataclasses import replace
from pathlib import Path

import shapely
from rasterio.crs import CRS

from hemseg.errors import HemsegError
from hemseg.samples.base import Samples
from hemseg.samples.fields import read_classes
from hemseg.samples.shapes import Features, shape_samples
from hemseg.tiling.grid import Grid

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_PROJECTED = (r"(point|coord|utm)?(x|easting)(coord(inate)?)?m?", r"(point|coord|utm)?(y|northing)(coord(inate)?)?m?")
_DEGREES = tuple(
    rf"(decimal|gps)?({axis})(dd|deg(rees)?|wgs84)?" for axis in ("lon|long|lng|longitude", "lat|latitude")
)


def open_vectors(path: Path, grid: Grid, field: str | None, layer: str | None, crs: CRS | None) -> Samples:
    """Read polygons or points, and lay them on `grid`. `crs` replaces the one that the file gives."""
    if not path.exists():
        raise HemsegError(f"{path} does not exist; check its name and folder")
    features = _read_csv(path, crs, grid) if path.suffix.lower() in _TABLE_SUFFIXES else _read_layer(path, layer)
    if not len(features.geometries):
        raise HemsegError(f"{path} holds no samples; it needs at least one polygon or point")
    classes = read_classes(features.name, features.attributes, field)
    others = {name: values for name, values in features.attributes.items() if name != classes.field}
    features = replace(features, crs=crs or features.crs, attributes=others)
    samples = shape_samples(features, classes.legend, classes.indices, grid)
    samples.coded, samples.sources = classes.coded, _files(path)
    return samples


def _files(path: Path) -> tuple[Path, ...]:
    parts = map(path.with_suffix, _SHAPEFILE_PARTS) if path.suffix == ".shp" else [path]
    return tuple(part for part in parts if part.exists())


def _read_layer(path: Path, layer: str | None) -> Features:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        source = _within_archive(path) if path.suffix.lower() == ".zip" else str(path)
        layers = [name for name, geometry in pyogrio.list_layers(source) if geometry]
        about, _, geometries, columns = pyogrio.raw.read(source, layer=_choose(path, layers, layer), force_2d=True)
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        raise HemsegError(f"cannot read polygons or points from {path}: {error}") from error
    if path.suffix.lower() == ".shp" and not len(columns):
        raise HemsegError(f"{path} has no attributes; keep its .dbf file beside it")
    crs = CRS.from_user_input(about["crs"]) if about["crs"] else None
    shapes = shapely.from_wkb(geometries, on_invalid="ignore")
    return Features(path.name, shapes, crs, dict(zip(about["fields"], columns, strict=True)))


def _within_archive(path: Path) -> str:
    """GDAL's name for the vector file in a zip file, or for its folder of shapefiles, however deep."""
    from zipfile import BadZipFile, ZipFile

    try:
        with ZipFile(path) as archive:
            members = [Path(name) for name in archive.namelist() if not name.startswith("__MACOSX")]
    except BadZipFile as error:
        raise HemsegError(f"{path} is not a whole zip file; copy or download it again") from error
    found = {member.parent for member in members if member.suffix.lower() == ".shp"}
    found |= {member for member in members if member.suffix.lower() in (".gpkg", ".geojson", ".kml")}
    if len(found) != 1:
        raise HemsegError(f"{path} holds {len(found)} vector data sets, not one; unzip it, and name the file to use")
    return f"/vsizip/{path.resolve() / found.pop()}"


def _choose(path: Path, layers: list[str], wanted: str | None) -> str:
    if wanted in layers or (wanted is None and len(layers) == 1):
        return wanted or layers[0]
    if not layers:
        raise HemsegError(f"{path} has no layer of polygons or points")
    problem = "has several layers" if wanted is None else f"has no layer {wanted!r}"
    raise HemsegError(f"{path} {problem}; name one with --layer: {', '.join(layers)}")


def _read_csv(path: Path, crs: CRS | None, grid: Grid) -> Features:
    from hemseg.io.labels.tables import read_numbers, read_table

    table = read_table(path)
    projected, degrees = (_columns_like(patterns, list(table.columns)) for patterns in (_PROJECTED, _DEGREES))
    # Where both are given, degrees need no guess at a CRS.
    axes = projected if projected and ((crs and crs.is_projected) or not grid.crs) else degrees or projected
    if not axes:
        raise HemsegError(
            f"{path} needs columns headed lon and lat, or x and y; its header is: {', '.join(table.columns)}"
        )
    points = shapely.points(read_numbers(table[axes], str(path)))
    attributes = {name: table[name].to_numpy(object) for name in table if name not in (*projected, *degrees)}
    return Features(path.name, points, CRS.from_epsg(4326) if axes is degrees else None, attributes)


def _columns_like(patterns: tuple[str, ...], names: list[str]) -> list[str]:
    """The one column that matches each pattern, whatever its case and punctuation; else none."""
    matches = [[name for name in names if re.fullmatch(each, re.sub(r"[\W_]", "", name.lower()))] for each in patterns]
    return [found[0] for found in matches] if all(len(found) == 1 for found in matches) else []
