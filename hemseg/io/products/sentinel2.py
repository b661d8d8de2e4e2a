"""Sentinel-2 levels 1C and 2A, in the SAFE layout of one tile to a product."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hemseg.io.products.descriptions import Band, Calibration, Mask, Product, bounds_of, utc
from hemseg.io.products.downloads import Download, Member
from hemseg.io.products.locations import name_of, parent_of, parsing, read_bytes
from hemseg.io.products.quality import MSK_CLASSI, SCL, CloudOutlines, Ring
from hemseg.io.products.sensors import MSI, Sensor, SensorBand

_PRODUCT = re.compile(r"S2[A-D]_MSIL(?:1C|2A)_\d{8}T\d{6}_N(?P<baseline>\d{4})_R\d{3}_T\d\d[A-Z]{3}_\d{8}T\d{6}")
_IMAGE = re.compile(
    r"(?:L2A_)?(?P<product>T\d\d[A-Z]{3}_\d{8}T\d{6})_(?P<layer>B\d[\dA]|SCL|TCI|AOT|WVP|PVI)"
    r"(?:_(?P<metres>\d0)m)?\.(?i:jp2|tif)"
)
_METADATA = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
_OFFSET_BASELINE = 4.0
_OFFSET_DATE = "20220125"  # when that baseline began; reprocessing has given it to some earlier dates too


def _root_of(address: str) -> str:
    folder = parent_of(address)
    for part in (r"R\d0m", "IMG_DATA"):
        if re.fullmatch(part, name_of(folder)):
            folder = parent_of(folder)
    return parent_of(parent_of(folder)) if name_of(parent_of(folder)) == "GRANULE" else folder


def member(address: str) -> Member | None:
    """A metadata file's name does not say which product it is for, so it stands for those in its folder."""
    name = name_of(address)
    if name in (*_METADATA, "manifest.safe") and (name != "manifest.safe" or _PRODUCT.search(address)):
        return Member(parent_of(address), "", "metadata")
    if not (image := _IMAGE.fullmatch(name)):
        return None
    role = "band" if image["layer"].startswith("B") else "mask" if image["layer"] == "SCL" else "other"
    return Member(_root_of(address), image["product"], role)  # type: ignore[arg-type]


def sensor_of(level: str) -> Sensor:
    return tuple(band for band in MSI if level == "L1C" or band.common_name != "cirrus")


def standard_calibration(baseline: float | None) -> Calibration:
    """What a processing baseline implies. Without one, the offset is unknown."""
    if baseline is None:
        return Calibration(nodata=0, saturated=65535)
    return Calibration("reflectance", 1e-4, -0.1 if baseline >= _OFFSET_BASELINE else 0.0, nodata=0, saturated=65535)


def baseline_in(text: str) -> float | None:
    """The processing baseline in the last product name that the text holds."""
    found = _PRODUCT.findall(text)
    return int(found[-1]) / 100 if found else None


def _text(metadata: Element | None, tag: str) -> str:
    return "" if metadata is None else metadata.findtext(f".//{{*}}{tag}", "").strip()


def _stated_calibration(band: SensorBand, metadata: Element) -> Calibration:
    tags = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE")
    if not (stated := [text for tag in tags if (text := _text(metadata, tag))]):
        raise KeyError(tags[-1])
    steps = float(stated[0])
    offsets = {item.get("band_id"): item.text for item in metadata.iter() if item.tag.endswith("_ADD_OFFSET")}
    if offsets:
        offset = float(offsets[str(MSI.index(band))] or "") / steps
    else:
        offset = standard_calibration(float(_text(metadata, "PROCESSING_BASELINE") or 0)).offset
    return Calibration("reflectance", 1 / steps, offset, nodata=0, saturated=65535)


def _read_metadata(download: Download) -> tuple[str | None, Element | None]:
    if not (source := download.find(*_METADATA)):
        return None, None
    data = read_bytes(source)
    loose = download.folder.listable and not any("/GRANULE/" in address for address in download.folder.files)
    if loose and download.product.encode() not in data:  # it is another product's, saved in the same folder
        return None, None
    with parsing(source):
        return source, ElementTree.fromstring(data)


def _images(download: Download, metadata: Element | None) -> list[re.Match[str]]:
    """The product's images, each matched on its name at the end of its address."""
    addresses = [*download.named, *download.folder.files]
    if metadata is not None and not download.folder.listable:
        paths = [f"{item.text}.jp2" for item in metadata.iter() if item.tag.startswith("IMAGE_FILE")]
        wanted = r"_(B\d[\dA]|SCL)[_.]" if download.whole else "_SCL_"
        addresses += filter(None, (download.find(path) for path in paths if re.search(wanted, path)))
    return [
        image
        for address in addresses
        if (image := re.fullmatch(rf".*/{_IMAGE.pattern}(\?.*)?", address))
        and download.product in ("", image["product"])
        and (address in download.named or _root_of(address) == download.folder.address)
    ]


def _best(images: list[re.Match[str]], layer: str, native: float) -> re.Match[str] | None:
    """A layer at its native resolution, or else at the finest that there is."""
    copies = [image for image in images if image["layer"] == layer]
    return min(copies, key=lambda image: (_metres(image, native) != native, _metres(image, native)), default=None)


def _metres(image: re.Match[str], native: float) -> float:
    return float(image["metres"] or native)


def _rings(polygon: Element) -> Iterator[Ring]:
    for positions in polygon.iterfind(".//{*}posList"):
        numbers, step = [float(word) for word in (positions.text or "").split()], int(positions.get("srsDimension", 2))
        yield tuple(zip(numbers[::step], numbers[1::step], strict=True))


def _outlines(address: str, tile: str) -> CloudOutlines:
    with parsing(address):
        polygons = ElementTree.fromstring(read_bytes(address)).iterfind(".//{*}Polygon")
        code = (32600 if tile[3] >= "N" else 32700) + int(tile[1:3])  # latitude bands from N on are northern
        return CloudOutlines(address, f"EPSG:{code}", tuple(tuple(_rings(polygon)) for polygon in polygons))


def _masks(download: Download, images: list[re.Match[str]]) -> tuple[tuple[Mask, ...], CloudOutlines | None]:
    """The scene classification, or else level 1C's mask, which level 2A carries too."""
    if classification := _best(images, "SCL", 20):
        return (Mask(classification.string, SCL),), None
    granule = re.search(r"GRANULE/[^/]+", images[0].string)
    folders = [f"{granule[0]}/QI_DATA/"] if granule else ["QI_DATA/"]
    if len({found[0] for address in download.folder.files if (found := re.search(r"T\w{5}_\d{8}T\d{6}", address))}) < 2:
        folders.append("")  # a loose mask's name does not say which date it is for
    if raster := download.find(*(f"{folder}MSK_CLASSI_B00.jp2" for folder in folders)):
        return tuple(Mask(raster, flags, index) for index, flags in enumerate(MSK_CLASSI, 1)), None
    vectors = download.find(*(f"{folder}MSK_CLOUDS_B00.gml" for folder in folders))
    return (), _outlines(vectors, images[0]["product"]) if vectors else None


def _bands(images: list[re.Match[str]], level: str, metadata: Element | None, baseline: float | None) -> Iterator[Band]:
    for band in sensor_of(level):
        if image := _best(images, band.name, band.resolution):
            line = standard_calibration(baseline) if metadata is None else _stated_calibration(band, metadata)
            yield Band.of(band._replace(resolution=_metres(image, band.resolution)), image.string, line)


def describe(download: Download) -> Product:
    source, metadata = _read_metadata(download)
    images = _images(download, metadata)
    in_path = [found[0] for found in _PRODUCT.finditer(download.folder.address)]
    name = _text(metadata, "PRODUCT_URI").removesuffix(".SAFE") or (in_path or [download.product])[-1]
    if not images:
        return Product(name or name_of(download.folder.address), "Sentinel-2", None, None, ())
    tile, time = images[0]["product"].split("_")
    level = "L2A" if name_of(source or "") == _METADATA[0] or images[0]["metres"] else "L1C"
    baseline = baseline_in(name) or (_OFFSET_BASELINE if time >= _OFFSET_DATE else None)
    masks, outlines = _masks(download, images)
    warnings = []
    if metadata is None:
        result = "its processing baseline's standard offset is used" if baseline else "reflectance is unknown"
        warnings.append(f"{name} has no MTD_MSI{level}.xml, so {result}")
    if level == "L2A" and (masks or outlines) and not _best(images, "SCL", 20):
        warnings.append(f"{name} has no SCL file, so its level 1C cloud mask is used, which marks no shadows")
    with parsing(source or name):
        wanted = [image for image in images if download.whole or image.string in download.named]
        bands = tuple(_bands(wanted, level, metadata, baseline))
        footprint = _text(metadata, "EXT_POS_LIST").split()
        return Product(
            name=name,
            kind=f"Sentinel-2 {level}",
            platform=f"sentinel-{name[1:3].lower()}" if name.startswith("S2") else "sentinel-2",
            acquired=utc(_text(metadata, "PRODUCT_START_TIME") or time),
            bands=bands,
            masks=masks,
            outlines=outlines,
            tile=tile,
            bounds=bounds_of(footprint[1::2], footprint[::2]),
            missing=tuple(band.name for band in sensor_of(level) if band.name not in {b.name for b in bands}),
            warnings=tuple(warnings),
        )
