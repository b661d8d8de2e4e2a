"""STAC items, and collections of them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hemseg.errors import HemsegError
from hemseg.io.products import hls, landsat, sentinel2
from hemseg.io.products.descriptions import Band, Calibration, Mask, Product, utc
from hemseg.io.products.locations import is_local, name_of, parsing, read_bytes, shown
from hemseg.io.products.quality import HLS_FMASK, QA_PIXEL, SCL, Flags
from hemseg.io.products.sensors import Sensor, SensorBand, band_number, find_common_name, is_thermal
from hemseg.io.products.stac_assets import Json, Layer, asset_addresses, layers_of

_API_ADDRESS = re.compile(r"/vsicurl/[^?]*/(collections/[^/?]+/items(/[^/?]+)?|search)(\?.*)?")
_MEANINGS = {
    "shadow": r"cloud.?shadows?|shadows?",
    "cirrus": r"(thin.?)?cirrus",
    "cloud": r"((opaque|thick|thin).?)?clouds?(.?(high|medium).?probability)?|cloudy",
    "margin": r"dilated.?cloud",
    "fill": r"fill|no.?data",
}


class _Maker(NamedTuple):
    """What is known of an item's product beyond what the item says."""

    kind: str
    sensor: Sensor = ()
    calibrate: Callable[[SensorBand, Layer], Calibration | None] = lambda band, layer: _declared(layer)
    tile: str | None = None
    warnings: tuple[str, ...] = ()


def is_stac_object(source: object) -> bool:
    """Whether this is an item or item collection, as a dict or from pystac."""
    if isinstance(source, Mapping):
        return "assets" in source or "stac_version" in source or source.get("type") == "FeatureCollection"
    return type(source).__module__.partition(".")[0] == "pystac"


def read_document(address: str) -> Json | None:
    """The STAC document at an address, if that is what it holds."""
    if not name_of(address).lower().endswith((".json", ".geojson")) and not _API_ADDRESS.fullmatch(address):
        return None
    if is_local(address) and not Path(address).is_file():
        return None
    data = read_bytes(address)
    if not re.search(rb'"(stac_version|assets)"|"features"\s*:\s*\[\s*\]', data):
        return None
    with parsing(address):
        document = json.loads(data)
    return {"features": document} if isinstance(document, list) else document


def describe(document: Any, source: str | None = None) -> list[Product]:
    """A product for each item. `source` is the address that the document came from."""
    if not isinstance(document, Mapping):
        document = document.to_dict(transform_hrefs=False)  # which would fetch the item's catalogue
    label = shown(source) if source else document.get("id", "the STAC input")
    if document.get("type") in ("Catalog", "Collection"):
        raise HemsegError(f"{label} is a STAC {document['type'].lower()}; give its items, or the result of a search")
    if not (items := document.get("features", [document])):
        raise HemsegError(f"{label} holds no STAC items; widen the search that made it")
    if source and not is_local(source) and any(link.get("rel") == "next" for link in document.get("links", [])):
        raise HemsegError(f"{label} is one page of a longer search; save all of its items with pystac-client")
    with parsing(label):
        return [_product(item, source) for item in items]


def _product(item: Json, source: str | None) -> Product:
    properties, addresses = item.get("properties", {}), asset_addresses(item, source)
    layers = list(layers_of(item, addresses))
    maker = _maker(item, addresses)
    masks = [(layer, flags) for layer in layers if (flags := _flags(layer, maker))]
    layers = [layer for layer in layers if not any(layer is mask for mask, _ in masks)]
    copies = list(_known_bands(layers, maker)) or list(_other_bands(layers))
    if not copies:
        raise HemsegError(f"the STAC item {item['id']} has no GeoTIFF or JPEG 2000 assets that hold bands")
    bands: dict[str, Band] = {}
    for band, layer in copies:
        if layer.present:
            bands.setdefault(band.name, band)
    usable = sorted((pair for pair in masks if pair[0].present), key=lambda pair: _preference(pair[0], None))
    best = {flags.name: Mask(layer.address, flags, layer.index) for layer, flags in reversed(usable)}
    time = properties.get("datetime") or properties.get("start_datetime")
    platform, box = properties.get("platform") or properties.get("eo:platform"), item.get("bbox")
    return Product(
        name=item["id"],
        kind=maker.kind,
        platform=platform and platform.lower().replace("_", "-"),
        acquired=utc(time) if time else None,
        bands=tuple(bands.values()),
        masks=tuple(best.values()),
        tile=maker.tile,
        bounds=(box[0], box[1], box[len(box) // 2], box[len(box) // 2 + 1]) if box else None,
        missing=tuple(dict.fromkeys(band.name for band, _ in copies if band.name not in bands)),
        warnings=maker.warnings + _doubts(item["id"], copies),
    )


def _doubts(name: str, copies: list[tuple[Band, Layer]]) -> tuple[str, ...]:
    if any(band.common_name and band.calibration.unit == "counts" for band, _ in copies):
        return (f"{name} does not say how its values give reflectance, so they are read as stored",)
    if bare := [layer.key for band, layer in copies if not band.common_name and not layer.count]:
        return (f"{name} does not list the bands of {', '.join(bare)}, so the first of each is read",)
    return ()


def _maker(item: Json, addresses: dict[str, str]) -> _Maker:
    names = " ".join([item["id"], *map(name_of, addresses.values())])
    if granule := hls.GRANULE.search(names):
        sensor = granule["sensor"]
        return _Maker(f"HLS {sensor}", hls.SENSORS[sensor], lambda band, _: hls.calibration(band), granule["tile"])
    if scene := landsat.SCENE.search(names):
        return _landsat(scene[0], addresses)
    said = " ".join(str(item.get("properties", {}).get(key)) for key in ("platform", "constellation", "eo:platform"))
    if re.search(r"sentinel.?2", said, re.IGNORECASE) or re.match(r"S2[A-D]_", item["id"]):
        return _sentinel2(item, names)
    return _Maker("STAC item")


def _landsat(scene: str, addresses: dict[str, str]) -> _Maker:
    """Level 1 needs its MTL file: the scale that an item declares for it gives radiance."""
    level, metadata = landsat.level_of(scene), None
    sources = [address for address in addresses.values() if re.search(r"MTL\.\w+$", name_of(address))]
    if level == 1 and (source := next((a for a in sources if not is_local(a) or Path(a).is_file()), None)):
        with parsing(source):
            metadata = landsat.read_metadata(source)

    def calibrate(band: SensorBand, layer: Layer) -> Calibration | None:
        standard = landsat.calibration(band, metadata)
        return _declared(layer, standard) if level == 2 else standard

    return _Maker(f"Landsat Collection 2 L{level}", landsat.sensor_of(scene), calibrate, scene[10:16])


def _sentinel2(item: Json, names: str) -> _Maker:
    properties = {key.rpartition(":")[2]: value for key, value in item.get("properties", {}).items()}
    text = f"{names} {item.get('collection')} {properties}"
    stated = properties.get("processing_baseline")
    baseline = float(str(stated).lstrip("N")) if stated else sentinel2.baseline_in(text)
    applied = properties.get("boa_offset_applied")

    def calibrate(band: SensorBand, layer: Layer) -> Calibration:
        found = _declared(layer, sentinel2.standard_calibration(0 if applied else baseline))
        if not applied:
            return found
        # Earth Search takes the offset out of its GeoTIFFs and still declares it. Its JPEG 2000s are ESA's own.
        return replace(found, offset=-0.1 if layer.key.endswith("-jp2") else 0.0)

    warnings: tuple[str, ...] = ()
    if applied is False and (baseline or 0) >= 4:
        warnings = (
            f"{item['id']} says that its offset is not yet applied, which Earth Search has said wrongly of some "
            "items; if dark ground comes out negative, use the collection sentinel-2-c1-l2a",
        )
    level = "L1C" if "L1C" in f"{item['id']} {item.get('collection')}".upper() else "L2A"
    tile = re.search(r"(?:MGRS-|_T?)(\d\d[A-Z]{3})(?![A-Za-z\d])", text)
    return _Maker(f"Sentinel-2 {level}", sentinel2.sensor_of(level), calibrate, tile and f"T{tile[1]}", warnings)


def _declared(layer: Layer, standard: Calibration | None = None) -> Calibration:
    """What the item declares, and the maker's standard for the rest."""
    fields, found = layer.fields, standard or Calibration()
    if "nodata" in fields:
        found = replace(found, nodata=float(fields["nodata"]))
    if "scale" in fields or "offset" in fields:
        found = replace(found, scale=float(fields.get("scale", found.scale)), offset=float(fields.get("offset", 0)))
        if found.unit == "counts" and (standard or layer.spectral):
            found = replace(found, unit="kelvin" if is_thermal(fields.get("common_name")) else "reflectance")
    return found


def _preference(layer: Layer, native: float | None) -> tuple[bool, bool, float, bool]:
    """Orders the copies of a band: alone in its file, native or else finest, and GeoTIFF before JPEG 2000."""
    metres = layer.resolution or native or 0
    return layer.count > 1, metres != native, metres, name_of(layer.address).lower().endswith(".jp2")


def _identify(layer: Layer, sensor: Sensor) -> SensorBand | None:
    """A band's number is surer than its common name, on which catalogues differ."""
    own = [layer.fields.get("name", ""), *([layer.key, name_of(layer.address)] if layer.count <= 1 else [])]
    numbers = [band_number(band.name) for band in sensor]
    if re.search(r"qa|qual|mask|msk|detfoo|zenith|azimuth", layer.key, re.IGNORECASE):
        return None
    for number in map(band_number, own):
        if number:
            return sensor[numbers.index(number)] if number in numbers else None
    for label in (*own[:2], layer.fields.get("common_name", "")):
        if (place := find_common_name(label, [band.common_name for band in sensor])) is not None:
            return sensor[place]
    return None


def _known_bands(layers: list[Layer], maker: _Maker) -> Iterator[tuple[Band, Layer]]:
    """Every copy of each of the sensor's bands, the best first."""
    identities = [(layer, _identify(layer, maker.sensor)) for layer in layers]
    for band in maker.sensor:
        copies = [layer for layer, identity in identities if identity == band]
        for layer in sorted(copies, key=lambda layer: _preference(layer, band.resolution)):
            if calibration := maker.calibrate(band, layer):
                stored = band._replace(resolution=layer.resolution or band.resolution)
                yield replace(Band.of(stored, layer.address, calibration), index=layer.index), layer


def _other_bands(layers: list[Layer]) -> Iterator[tuple[Band, Layer]]:
    """The spectral bands of an unknown sensor or, where there are none, as in a DEM's item, all of its data."""
    data = [layer for layer in layers if "data" in layer.fields.get("roles", ["data"])]
    for layer in [layer for layer in layers if layer.spectral] or data:
        common = layer.fields.get("common_name")
        name = layer.fields.get("name") or common or (f"{layer.key} {layer.index}" if layer.count > 1 else layer.key)
        default = common != "pan" and not is_thermal(common)
        band = Band(name, common, layer.wavelength, layer.resolution, layer.address, _declared(layer))
        yield replace(band, index=layer.index, default=default), layer


def _flags(layer: Layer, maker: _Maker) -> Flags | None:
    """The meaning of a layer that is a cloud mask: one known by name, or one that lists its classes or bits."""
    name = (layer.fields.get("name", "") if layer.count > 1 else layer.key).lower()
    if re.match(r"scl(?![a-z])", name):
        return SCL
    if name.startswith("qa_pixel"):
        return QA_PIXEL
    if maker.kind.startswith("HLS") and name == "fmask":
        return HLS_FMASK
    if maker.kind.startswith("Landsat"):  # whose other quality bands list cloud bits too
        return None
    bits = [{**field, "value": field["offset"]} for field in layer.fields.get("bitfields", []) if field["length"] == 1]
    entries = bits or layer.fields.get("classes", [])
    codes: dict[str, Any] = {
        meaning: tuple(entry["value"] for entry in entries if re.fullmatch(pattern, entry.get("name", "").lower()))
        for meaning, pattern in _MEANINGS.items()
    }
    return Flags(layer.key, bits=bool(bits), **codes) if codes["cloud"] else None
