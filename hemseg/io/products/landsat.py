"""Landsat 4 to 9, Collection 2, levels 1 and 2."""

import json
import math
import re
from xml.etree import ElementTree

from hemseg.io.products.descriptions import Band, Calibration, Mask, Product, bounds_of, utc
from hemseg.io.products.downloads import Download, Member
from hemseg.io.products.locations import name_of, parent_of, parsing, read_bytes
from hemseg.io.products.quality import QA_PIXEL
from hemseg.io.products.sensors import ETM, MSS, OLI_TIRS, TM, Sensor, SensorBand, is_thermal

# Some catalogues leave out the second date, which is that of processing.
SCENE = re.compile(r"L[COTEM]0[4-9]_L[12][A-Z]{2}_\d{6}_\d{8}(?:_\d{8})?_02_(?:T1|T2|RT)")
_FILE = re.compile(
    rf"(?P<scene>{SCENE.pattern})_(?i:"
    r"(?P<band>(S[RT]_)?B\d+(_VCID_[12])?)\.TIF|(?P<metadata>MTL)\.(txt|xml|json)|(?P<mask>QA_PIXEL)\.TIF"
    r"|(QA_RADSAT|SR_(QA_AEROSOL|ATMOS_OPACITY|CLOUD_QA)|ST_(QA|[TUD]RAD|ATRAN|EMIS|EMSD|CDIST)|[SV][AZ]A|GM_B\w+)\.TIF"
    r"|(ANG|GCP|VER)\.txt|(S[RT]_)?stac\.json|thumb_(large|small)\.jpeg)"
)
Metadata = dict[str, dict[str, str]]


def member(address: str) -> Member | None:
    if not (file := _FILE.fullmatch(name_of(address))):
        return None
    role = "band" if file["band"] else "metadata" if file["metadata"] else "mask" if file["mask"] else "other"
    return Member(parent_of(address), file["scene"], role)  # type: ignore[arg-type]


def level_of(scene: str) -> int:
    return int(scene[6])


def sensor_of(scene: str) -> Sensor:
    """The bands of a complete product with this name."""
    instrument, satellite = scene[1], int(scene[3])
    sensor = OLI_TIRS if satellite >= 8 else MSS if instrument == "M" else TM
    if level_of(scene) == 2:
        reflective = [band._replace(name=f"SR_{band.name}") for band in sensor[:7] if not is_thermal(band.common_name)]
        thermal = [band._replace(name=f"ST_{band.name}") for band in sensor if is_thermal(band.common_name)]
        return (*reflective, *thermal[: scene[5:9] == "L2SP"])
    if satellite >= 8 and instrument != "C":  # taken by OLI or by TIRS alone
        return tuple(band for band in sensor if is_thermal(band.common_name) == (instrument == "T"))
    return ETM if instrument == "E" else sensor


def read_metadata(address: str) -> Metadata:
    """An MTL file's groups, from any of its three forms. A level 2 file repeats level 1's keys in other groups."""
    data, form = read_bytes(address), name_of(address).lower().rpartition(".")[2]
    if form == "json":
        return json.loads(data)["LANDSAT_METADATA_FILE"]
    if form == "xml":
        return {group.tag: {item.tag: item.text or "" for item in group} for group in ElementTree.fromstring(data)}
    groups: Metadata = {}
    group: dict[str, str] = {}
    for key, value in re.findall(r'(\w+) *= *"?([^"\r\n]*)', data.decode("utf-8-sig")):
        if key == "GROUP":
            group = groups.setdefault(value.strip(), {})
        group[key] = value.strip()
    if group.get("END_GROUP") != "LANDSAT_METADATA_FILE":
        raise ValueError("it stops before its end")
    return groups


def calibration(band: SensorBand, metadata: Metadata | None) -> Calibration | None:
    """None for a reflective band of a night scene, which has no reflectance."""
    if band.name.startswith("SR_"):
        stated = metadata and _line(metadata["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"], "REFLECTANCE", band.name[4:])
        scale, offset = stated or (2.75e-5, -0.2)
        return Calibration("reflectance", scale, offset, nodata=0, saturated=65535)
    if band.name.startswith("ST_"):
        stated = metadata and _line(metadata["LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"], "TEMPERATURE", band.name)
        scale, offset = stated or (0.00341802, 149.0)
        return Calibration("kelvin", scale, offset, nodata=0)
    return _level1_calibration(band, metadata) if metadata else Calibration(nodata=0)


def _line(group: dict[str, str], quantity: str, band: str) -> tuple[float, float]:
    return float(group[f"{quantity}_MULT_BAND_{band}"]), float(group[f"{quantity}_ADD_BAND_{band}"])


def _level1_calibration(band: SensorBand, metadata: Metadata) -> Calibration | None:
    rescaling, number = metadata["LEVEL1_RADIOMETRIC_RESCALING"], band.name[1:]
    if is_thermal(band.common_name):
        k1, k2 = (float(metadata["LEVEL1_THERMAL_CONSTANTS"][f"K{k}_CONSTANT_BAND_{number}"]) for k in (1, 2))
        return Calibration("kelvin", *_line(rescaling, "RADIANCE", number), nodata=0, planck=(k1, k2))
    sine = math.sin(math.radians(float(metadata["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"])))
    if sine <= 0:
        return None
    scale, offset = _line(rescaling, "REFLECTANCE", number)
    return Calibration("reflectance", scale / sine, offset / sine, nodata=0)


def describe(download: Download) -> Product:
    scene = download.product
    files = {band: download.find_band(f"{scene}_{band.name}.TIF") for band in sensor_of(scene)}
    mask = download.find(f"{scene}_QA_PIXEL.TIF")
    source = download.find(*(f"{scene}_MTL.{form}" for form in ("txt", "xml", "json")))
    with parsing(source or scene):
        metadata = read_metadata(source) if source else None
        found = [(band, address, calibration(band, metadata)) for band, address in files.items() if address]
        time = (metadata or {}).get("IMAGE_ATTRIBUTES", {}).get("SCENE_CENTER_TIME", "00:00")
        corners = (metadata or {}).get("PROJECTION_ATTRIBUTES", {}).items()
        return Product(
            name=scene,
            kind=f"Landsat Collection 2 L{level_of(scene)}",
            platform=f"landsat-{scene[3]}",
            acquired=utc(f"{scene[17:21]}-{scene[21:23]}-{scene[23:25]}T{time}"),
            bands=tuple(Band.of(band, address, line) for band, address, line in found if line),
            masks=(Mask(mask, QA_PIXEL),) if mask else (),
            tile=scene[10:16],
            bounds=bounds_of([v for key, v in corners if "_LON_" in key], [v for key, v in corners if "_LAT_" in key]),
            missing=tuple(band.name for band, address in files.items() if not address),
            warnings=_warnings(scene, metadata, night=any(line is None for *_, line in found)),
        )


def _warnings(scene: str, metadata: Metadata | None, night: bool) -> tuple[str, ...]:
    if night:
        return (f"{scene} was taken at night, so only its thermal bands are read",)
    if metadata:
        return ()
    result = "Collection 2's standard scale and offset are used" if level_of(scene) == 2 else "reflectance is unknown"
    return (f"{scene} has no MTL file, so {result}",)
