"""The whole job of `hemseg polygons`: from a class map to a GeoPackage or a GeoDataFrame."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.assessment.counting import MapCounter, mapped_areas
from hemseg.assessment.lazy import open_probabilities, split_result
from hemseg.delivery.outlines import Outlines
from hemseg.delivery.parcels import classify_parcels
from hemseg.delivery.probabilities import Probabilities
from hemseg.errors import HemsegError, import_extra
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.labels.vectors import frame_layer, read_vectors
from hemseg.io.read.adapters import is_xarray
from hemseg.io.write import geopackage
from hemseg.io.write.claims import one_run
from hemseg.io.write.targets import appearing_whole, check_targets
from hemseg.io.write.vectors import to_frame
from hemseg.legend import NO_CLASS, Legend
from hemseg.samples.base import VectorLayer

log = logging.getLogger(__name__)


@one_run()
def polygons(
    map: Any,
    output: str | Path | None = None,
    *,
    parcels: Any = None,
    probabilities: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Any:
    """Turn a class map into polygons, or give each parcel a class.

    Parameters
    ----------
    map : a file, an array of class codes, or the result of `Segmenter.segment`, whose probabilities are used too.
    output : a GeoPackage to write. Without it the result is a GeoDataFrame, which needs the `geopandas` extra.
    parcels : polygons in a vector file or a GeoDataFrame. Each gets a class, and keeps its shape and fields.
    probabilities : one band for each class. They give each polygon a confidence, and decide the classes of parcels.
    layer, encoding : the parcels' layer, if their file has several, and the encoding of their text.
    overwrite : replace `output` if it exists.

    Returns
    -------
    The path written, or a GeoDataFrame with the columns `class`, `code` and `area_ha`. Probabilities or parcels add
    `confidence`, and parcels `pixels`.

    Examples
    --------
    >>> patches = hemseg.polygons("truth.tif")
    >>> round(patches.area_ha.sum())
    2621
    >>> hemseg.polygons("truth.tif", parcels=patches[:2])["confidence"].tolist()
    [1.0, 1.0]
    """
    if parcels is None and (layer or encoding):
        raise HemsegError(f"--{'layer' if layer else 'encoding'} needs --parcels")
    if output is None:
        import_extra("geopandas", "geopandas")
    elif Path(output).suffix.lower() != ".gpkg":
        raise HemsegError(f"cannot write {output}: polygons go to a GeoPackage; end its name in .gpkg")
    labels, own_probabilities = split_result(map)
    classes = open_map(labels.compute() if is_xarray(labels) else labels)
    if (classes.grid.gcps or classes.grid.rpcs) and classes.grid.transform.is_identity:
        raise HemsegError(f"{classes.name} has control points or RPCs, but no map grid; warp it first, with gdalwarp")
    bands = own_probabilities if probabilities is None else probabilities
    scene = None if bands is None else open_probabilities(bands, classes)
    fields = None if parcels is None else _open_parcels(parcels, layer, encoding)
    inputs = [file for each in (classes, scene, fields) if each for file in each.sources]
    check_targets([Path(output)] if output else [], inputs, overwrite)

    counts = MapCounter(classes.name, classes.grid).run(classes)["all"]
    legend = mapped_areas(classes, counts, len(scene.bands) if scene else 0).legend
    chances = Probabilities.of(scene, legend) if scene else None
    if fields:
        classified = _parcels(fields, classes, legend, chances)
        return _write([classified], Path(output), legend) if output else to_frame(classified)
    batches = _patches(classes, legend, chances)
    return _write(batches, Path(output), legend) if output else to_frame(_joined(list(batches)))


def _open_parcels(parcels: Any, layer: str | None, encoding: str | None) -> VectorLayer:
    if not isinstance(parcels, str | PathLike) and not hasattr(parcels, "active_geometry_name"):
        raise HemsegError(f"cannot read parcels from a {type(parcels).__name__}; give a vector file or a GeoDataFrame")
    found = read_vectors(str(parcels), layer, encoding) if isinstance(parcels, str | PathLike) else frame_layer(parcels)
    if not len(found):
        raise HemsegError(f"{found.name} holds no parcels; it needs at least one polygon")
    return found


def _patches(classes: ClassMap, legend: Legend, probabilities: Probabilities | None) -> Iterator[VectorLayer]:
    outlines = Outlines.of(classes, probabilities)
    for numbers, shapes in outlines.polygons(outlines.codes != classes.nodata):
        columns = _class_columns(legend, legend.indices(outlines.codes[numbers])) | {"area_ha": outlines.areas[numbers]}
        columns |= {"confidence": outlines.confidences[numbers]} if probabilities else {}
        yield VectorLayer(classes.name, shapes, classes.grid.crs, columns, numbers, "index")


def _parcels(
    parcels: VectorLayer, classes: ClassMap, legend: Legend, probabilities: Probabilities | None
) -> VectorLayer:
    found = classify_parcels(parcels, classes, legend, probabilities)
    if unmapped := np.count_nonzero(found.classes == NO_CLASS):
        log.warning("%s of %s parcels hold no mapped pixel, and get no class", f"{unmapped:,}", f"{len(parcels):,}")
    ours = _class_columns(legend, found.classes)
    ours |= {"area_ha": found.areas, "confidence": found.confidences, "pixels": found.pixels}
    theirs, taken = {}, {*ours, *geopackage.RESERVED_FIELDS, "geometry"}
    for name, column in parcels.attributes.items():
        while name.lower() in taken:
            name = f"parcel_{name}"
        theirs[name] = column
        taken.add(name.lower())
    return replace(parcels, attributes=theirs | ours)


def _class_columns(legend: Legend, indices: np.ndarray) -> dict[str, np.ndarray]:
    none = indices == NO_CLASS
    names = np.where(none, np.array(None), np.array(legend.names, object)[indices])
    return {"class": names, "code": np.ma.array(np.array(legend.codes, np.int32)[indices], mask=none)}


def _write(batches: Iterable[VectorLayer], output: Path, legend: Legend) -> Path:
    count, name = 0, geopackage.layer_name(output)
    with appearing_whole(output) as draft:
        for batch in batches:
            geopackage.write_features(draft, name, batch.geometries, batch.attributes, batch.crs)
            count += len(batch.geometries)
        geopackage.write_style(draft, name, "code", legend)
    log.info("%s: %s polygons", output.name, f"{count:,}")
    return output


def _joined(batches: list[VectorLayer]) -> VectorLayer:
    columns = {name: np.concatenate([batch.attributes[name] for batch in batches]) for name in batches[0].attributes}
    shapes = np.concatenate([batch.geometries for batch in batches])
    return replace(batches[0], geometries=shapes, attributes=columns, ids=np.arange(len(shapes)))
