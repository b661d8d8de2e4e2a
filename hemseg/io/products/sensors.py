"""Each sensor's bands, and the common names that they answer to.

Common names are those of STAC's eo extension, with the red edge numbered, and with one rule added: every sensor
calls its main near-infrared band `nir`, whether that band is broad or narrow.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple


class SensorBand(NamedTuple):
    name: str
    common_name: str
    wavelength: float  # the nominal centre, in micrometres
    resolution: float  # in metres, as delivered


Sensor = tuple[SensorBand, ...]

# In the order of the band ids in a product's metadata.
MSI: Sensor = (
    SensorBand("B01", "coastal", 0.443, 60),
    SensorBand("B02", "blue", 0.490, 10),
    SensorBand("B03", "green", 0.560, 10),
    SensorBand("B04", "red", 0.665, 10),
    SensorBand("B05", "rededge1", 0.705, 20),
    SensorBand("B06", "rededge2", 0.740, 20),
    SensorBand("B07", "rededge3", 0.783, 20),
    SensorBand("B08", "nir", 0.842, 10),
    SensorBand("B8A", "nir08", 0.865, 20),
    SensorBand("B09", "nir09", 0.945, 60),
    SensorBand("B10", "cirrus", 1.375, 60),
    SensorBand("B11", "swir16", 1.610, 20),
    SensorBand("B12", "swir22", 2.190, 20),
)
OLI_TIRS: Sensor = (
    SensorBand("B1", "coastal", 0.443, 30),
    SensorBand("B2", "blue", 0.482, 30),
    SensorBand("B3", "green", 0.561, 30),
    SensorBand("B4", "red", 0.655, 30),
    SensorBand("B5", "nir", 0.865, 30),
    SensorBand("B6", "swir16", 1.609, 30),
    SensorBand("B7", "swir22", 2.201, 30),
    SensorBand("B8", "pan", 0.590, 15),
    SensorBand("B9", "cirrus", 1.373, 30),
    SensorBand("B10", "lwir11", 10.9, 30),
    SensorBand("B11", "lwir12", 12.0, 30),
)
TM: Sensor = (
    SensorBand("B1", "blue", 0.485, 30),
    SensorBand("B2", "green", 0.560, 30),
    SensorBand("B3", "red", 0.660, 30),
    SensorBand("B4", "nir", 0.830, 30),
    SensorBand("B5", "swir16", 1.650, 30),
    SensorBand("B7", "swir22", 2.215, 30),
    SensorBand("B6", "lwir", 11.45, 30),
)
ETM: Sensor = (
    *TM[:-1],
    SensorBand("B8", "pan", 0.710, 15),
    SensorBand("B6_VCID_1", "lwir", 11.45, 30),
    SensorBand("B6_VCID_2", "lwir_high_gain", 11.45, 30),
)
MSS: Sensor = (
    SensorBand("B1", "green", 0.55, 60),
    SensorBand("B2", "red", 0.65, 60),
    SensorBand("B3", "rededge2", 0.75, 60),
    SensorBand("B4", "nir", 0.95, 60),
)

_SYNONYMS = {"swir1": "swir16", "swir2": "swir22", "rededge": "rededge1", "thermal": "lwir", "tir11": "lwir11"}
_STAND_INS = {"nir": "nir08", "nir08": "nir", "lwir": "lwir11", "lwir11": "lwir"}
_BAND_NUMBER = re.compile(r"(?<![a-z0-9])b0*(\d+a?(?:_vcid_\d)?)(?![a-z0-9])")


def is_thermal(common_name: str | None) -> bool:
    return (common_name or "").startswith("lwir")


def band_number(name: str) -> str | None:
    """What B4, B04, SR_B4 and B04_10m share: "4"."""
    found = _BAND_NUMBER.findall(name.casefold())
    return found[-1] if found else None


def _plain(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.casefold())
    return _SYNONYMS.get(plain, plain)


def find_common_name(wanted: str, common_names: Sequence[str | None]) -> int | None:
    """The place of a common name among others. `nir` and `nir08` stand in for each other, as do `lwir` and `lwir11`."""
    offered = [_plain(name) if name else None for name in common_names]
    name = _plain(wanted)
    return next((offered.index(one) for one in (name, _STAND_INS.get(name, name)) if one in offered), None)


def find_band(wanted: str, names: Sequence[str], common_names: Sequence[str | None]) -> int | None:
    """The place of a band given by its own name, by another spelling of its number, or by its common name."""
    folded = [name.casefold() for name in names]
    if wanted.casefold() in folded:
        return folded.index(wanted.casefold())
    numbers = [band_number(name) for name in names]
    if (number := band_number(wanted)) and number in numbers:
        return numbers.index(number)
    return find_common_name(wanted, common_names)
