"""Harmonized Landsat and Sentinel-2 (HLS) version 2, whose file names say all that is needed."""

import re
from datetime import UTC, datetime

from hemseg.io.products.descriptions import Band, Calibration, Mask, Product
from hemseg.io.products.downloads import Download, Member
from hemseg.io.products.locations import name_of, parent_of, parsing
from hemseg.io.products.quality import HLS_FMASK
from hemseg.io.products.sensors import MSI, OLI_TIRS, Sensor, SensorBand, is_thermal

GRANULE = re.compile(r"HLS\.(?P<sensor>[LS]30)\.(?P<tile>T\d\d[A-Z]{3})\.(?P<time>\d{7}T\d{6})\.v2\.\d")
_FILE = re.compile(
    rf"(?P<granule>{GRANULE.pattern})"
    r"(?i:\.(?P<band>B\d[\dA])\.tif|\.(?P<mask>Fmask)\.tif|\.[SV][AZ]A\.tif|\.cmr\.xml|(_stac)?\.json|\.jpg)"
)
# B8A, not B08, is the band of S30 that is adjusted to match Landsat's near infrared.
_S30_NAMES = {"B08": "nir_broad", "B8A": "nir"}
SENSORS: dict[str, Sensor] = {
    "L30": tuple(band._replace(name=f"B{band.name[1:]:0>2}") for band in OLI_TIRS if band.common_name != "pan"),
    "S30": tuple(band._replace(common_name=_S30_NAMES.get(band.name, band.common_name), resolution=30) for band in MSI),
}


def member(address: str) -> Member | None:
    if not (file := _FILE.fullmatch(name_of(address))):
        return None
    return Member(parent_of(address), file["granule"], "band" if file["band"] else "mask" if file["mask"] else "other")


def calibration(band: SensorBand) -> Calibration:
    if is_thermal(band.common_name):  # stored in hundredths of a degree Celsius
        return Calibration("kelvin", 0.01, 273.15, nodata=-9999)
    return Calibration("reflectance", 0.0001, nodata=-9999)


def describe(download: Download) -> Product:
    name = download.product
    _, sensor, tile, time, *_ = name.split(".")
    files = {band: download.find_band(f"{name}.{band.name}.tif") for band in SENSORS[sensor]}
    mask = download.find(f"{name}.Fmask.tif")
    with parsing(name):
        acquired = datetime.strptime(time, "%Y%jT%H%M%S").replace(tzinfo=UTC)
    return Product(
        name=name,
        kind=f"HLS {sensor}",
        platform="landsat" if sensor == "L30" else "sentinel-2",
        acquired=acquired,
        bands=tuple(Band.of(band, address, calibration(band)) for band, address in files.items() if address),
        masks=(Mask(mask, HLS_FMASK),) if mask else (),
        tile=tile,
        missing=tuple(band.name for band, address in files.items() if not address),
    )
