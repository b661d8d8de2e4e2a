"""Open files and products, each as a list of bands."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from glob import glob
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.products import Product, find_products
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.bands.names import listing
from hemseg.io.read.blocks import Invalid
from hemseg.io.read.fill.search import Fill
from hemseg.io.read.gaps.outlines import cloud_mask
from hemseg.io.read.gaps.quality import as_mask
from hemseg.io.read.rasters import PICTURE_SUFFIXES, file_name, is_address, raster_bands
from hemseg.io.read.stack import Band
from hemseg.tiling.execution import map_threads
from hemseg.tiling.sampling import sample_cells

log = logging.getLogger(__name__)

NETCDF_SUFFIXES = (".nc", ".nc4")
#: A URL as `Path` leaves it, with one slash.
_ZARR_IN_BUCKET = re.compile(r"(s3|gs|gcs|az|abfs):/(.+\.zarr)")
#: What a pattern catches beside band files. The first kind are rasters too; of the second, a few are.
_RASTER_SIDECARS = (".ovr", ".msk", ".aux", ".rrd", ".enp")
_TEXT_SIDECARS = (
    *(".txt", ".xml", ".json", ".hdr", ".prj", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".qml", ".md5", ".md", ".log"),
    *(".csv", ".sta", ".stx", ".roi", ".html", ".pdf", ".dbf", ".cpg", ".rpb", ".imd", ".kml"),
)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).is_file() for marker in ("zarr.json", ".zgroup", ".zarray"))


def file_bands(path: str | Path, colours: bool = False) -> list[Band]:
    """Every band of one file or store, whatever its format. `colours` expands a picture's palette."""
    in_bucket = _ZARR_IN_BUCKET.fullmatch(Path(path).as_posix())
    if in_bucket or is_zarr(Path(path)) or (Path(path).suffix.lower() in NETCDF_SUFFIXES and Path(path).is_file()):
        from hemseg.io.read.variables import stored_bands

        return stored_bands(Path(path), "://".join(in_bucket.groups()) if in_bucket else "")
    if Path(path).is_dir() and Path(path).name.lower().endswith((".zarr", ".zarr.partial")):
        raise HemsegError(f"{path} is not a finished Zarr store; repeat the run that writes it")
    return raster_bands(path, colours)


def expand_patterns(paths: Sequence[Any]) -> list[Any]:
    """Expand the patterns that no shell has."""
    if not paths:
        raise HemsegError("no scene was given; name one or more raster files")
    expanded = []
    for path in paths:
        literal = not isinstance(path, str | PathLike) or is_address(path) or Path(path).exists()
        expanded += [path] if literal else sorted(glob(str(Path(path).expanduser()), recursive=True)) or [path]  # noqa: PTH207
    return expanded


def scene_stem(path: Any) -> str:
    """The name that stands for a scene in the paths of its outputs."""
    return Path(file_name(path)).stem if isinstance(path, str | PathLike) else "scene"


def without_sidecars(paths: Sequence[Any]) -> list[Any]:
    """Leave out what a pattern caught beside rasters: files that share a raster's name, and are none themselves."""
    rasters = [
        str(path) for path in paths if _suffix(path) not in (*_RASTER_SIDECARS, *_TEXT_SIDECARS, *PICTURE_SUFFIXES)
    ]
    stems = {path.removesuffix(Path(path).suffix) for path in rasters} | set(rasters)

    def is_sidecar(path: Any) -> bool:
        beside = re.sub(r"(\.aux\.xml|\.\w+)$", "", str(path)) in stems and str(path) not in rasters
        return beside or (_suffix(path) in _RASTER_SIDECARS and any(_suffix(p) != _suffix(path) for p in paths))

    return [path for path in paths if not is_sidecar(path)]


def _suffix(path: Any) -> str:
    return Path(file_name(path)).suffix.lower() if isinstance(path, str | PathLike) else ""


def open_inputs(paths: Sequence[Any], products: bool = True) -> list[Input]:
    """The products and raster files among `paths`. Metadata, notes and previews beside them are skipped."""
    found = find_products(expand_patterns(paths)) if products else expand_patterns(paths)
    kept = without_sidecars([each for each in found if not isinstance(each, Product)])
    inputs, skipped, failure = [], [], None
    for each in found:
        try:
            if isinstance(each, Product):
                inputs.append(_product(each))
            elif each in kept and not isinstance(each, str | PathLike):
                raise HemsegError(f"cannot read a {type(each).__name__} among files; give a path or a STAC item")
            elif each in kept:
                inputs.append(Input(scene_stem(each), file_bands(each, colours=True), folder=Path(each).parent.name))
            else:
                skipped.append(file_name(each))
        except HemsegError as error:
            if _suffix(each) not in _TEXT_SIDECARS or not Path(each).exists():
                raise
            failure, skipped = failure or error, [*skipped, file_name(each)]
    if not inputs:
        raise failure or HemsegError(f"{paths[0]} is a sidecar; give the raster that it belongs to")
    previews = [each for each in inputs if _is_preview(each, inputs)]
    if skipped := skipped + [each.bands[0].source.name for each in previews]:
        log.info("Skipped, as holding no bands: %s", listing(skipped))
    return [each for each in inputs if each not in previews]


def open_masks(masks: Sequence[str | Path]) -> list[tuple[Input, str]]:
    """The files that FILE[:BAND] stand for, each with its BAND or ""."""
    opened = []
    for mask in map(str, masks):
        path, _, band = mask.rpartition(":")
        names_file = path and (Path(path).exists() or is_address(path) or "*" in path)
        if not names_file or set(band) & set("/\\") or Path(mask).exists():
            path, band = mask, ""
        files = without_sidecars(expand_patterns([path]))
        opened += [(Input(scene_stem(file), file_bands(file)), band) for file in files]
    return opened


def _is_preview(each: Input, inputs: Sequence[Input]) -> bool:
    """Whether this is a picture with no place, among rasters of other sizes."""
    source = each.bands[0].source
    if _suffix(source.name) not in PICTURE_SUFFIXES or not source.grid.transform.is_identity:
        return False
    rasters = [other.bands[0].source for other in inputs if _suffix(other.bands[0].source.name) not in PICTURE_SUFFIXES]
    return bool(rasters) and all(raster.grid.shape != source.grid.shape for raster in rasters)


def _is_calibrated(band: Band) -> bool:
    """Makers store whole numbers. A file of fractions under a maker's name has been converted since."""
    if band.source.dtype.kind != "f":
        return False
    blocks = (band.source.load((band.index,), cell) for cell in sample_cells(band.source.grid.whole, 9))
    return any((np.nan_to_num(block.values) % 1).any() for block in blocks)


def _product(product: Product) -> Input:
    for warning in product.warnings:
        log.warning("%s", warning)
    addresses = list(dict.fromkeys([band.address for band in product.bands] + [mask.address for mask in product.masks]))
    files = dict(zip(addresses, map_threads(file_bands, addresses), strict=True))

    def stored(address: str, number: int) -> Band:
        if number > len(files[address]):
            raise HemsegError(f"{file_name(address)} has no band {number}, which {product.name} lists; fetch it again")
        return files[address][number - 1]

    date = product.acquired.date().isoformat() if product.acquired else ""
    masks = [
        as_mask(replace(stored(mask.address, mask.index), date=date), mask.flags.name, mask.flags.gaps)
        for mask in product.masks
    ]
    bands = []
    for band in product.bands:
        file, units = stored(band.address, band.index), band.calibration
        if units.unit != "counts" and not _is_calibrated(file):
            file = replace(file, scale=units.scale, offset=units.offset, planck=units.planck)
        file = replace(file, units=units.unit)
        special = tuple(value for value in (units.nodata, units.saturated) if value is not None)
        meaning = {"name": band.name, "common_name": band.common_name or "", "date": date, "default": band.default}
        bands.append(replace(file, **meaning, invalid=Invalid(special), fill=None if units.nodata is None else Fill()))  # type: ignore[arg-type]
    if product.outlines and product.outlines.polygons:
        finest = max((band.source.grid for band in bands), key=lambda grid: grid.width)
        masks.append(replace(cloud_mask(product.outlines.polygons, product.outlines.crs, finest), date=date))
    return Input(product.name, [replace(band, masks=tuple(masks)) for band in bands], product=True)
