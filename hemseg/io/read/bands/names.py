"""Names of bands, and what two spellings of one name share."""

import re
from collections import Counter
from collections.abc import Sequence

from hemseg.io.products.sensors import ETM, MSI, OLI_TIRS, band_number

_PLACEHOLDER = re.compile(r"((band|layer|lyr)[ _.]?\d+)?", re.IGNORECASE)
_SENSOR_BAND = re.compile(r"(?<![a-z0-9])b(?:and[ _]?)?0*(\d+a?)(?![a-z0-9])")
_DATE = re.compile(r"\d{4}[-_.]\d\d([-_.]\d\d)?(t[\d:.]+)?|\d{6,}(t\d+)?")
#: The whole of a name, but for a date or number, since "cloud free mosaic" is a measurement.
CLOUDS = r"^[\W\d_]*clouds?[\W\d_]*$"
ELEVATION = r"(a?g|nasa|cop)?dem\d*|dsm|dtm|srtm\w*|elev(ation)?|altitude"
_REPEAT = re.compile(r" \(\d+\)$")
_COMMON_NAMES = {band.common_name.replace("_", ""): band.common_name for band in (*MSI, *OLI_TIRS, *ETM)} | {
    "nearinfrared": "nir",
    "nearir": "nir",
    "swir1": "swir16",
    "swir2": "swir22",
    "rededge": "rededge1",
    "coastalaerosol": "coastal",
    "panchromatic": "pan",
    "thermal": "lwir",
}


def is_placeholder(name: str) -> bool:
    """Whether a name gives no more than a position, as "band 3" does."""
    return bool(_PLACEHOLDER.fullmatch(name))


def band_key(name: str) -> str | None:
    """What two spellings of one band share: B2, b02 and T33_20240101_B02_10m all give "b2"."""
    if is_placeholder(name):
        return None
    if found := _SENSOR_BAND.findall(name.casefold()):
        return "b" + found[-1]
    return re.sub(r"[\W_]", "", _DATE.sub("", _REPEAT.sub("", name.casefold())))


def is_sensor_band(name: str) -> bool:
    return bool(_SENSOR_BAND.search(name.casefold()))


def is_elevation(name: str) -> bool:
    """Whether a name is that of an elevation model, and not of something made from one, as "dem_slope" is."""
    words = words_of(name)
    derived = {"slope", "aspect", "hillshade", "twi", "tpi"} & set(words)
    return not derived and any(re.fullmatch(ELEVATION, word) for word in words)


def is_radar(name: str) -> bool:
    return bool({"vv", "vh", "hh", "hv"} & set(words_of(name)))


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def common_name(name: str) -> str:
    """The common name that a name spells, as "Near infrared" does "nir"; "" if it spells none."""
    return _COMMON_NAMES.get(band_key(name) or "", "")


def sensor_common_names(names: Sequence[str], file_name: str) -> list[str]:
    """Common names for numbered bands, if they or their file's name show the sensor. B4 alone could be any."""
    numbers = [band_number(name) for name in names]
    if ("8a" in numbers or "12" in numbers or re.match(r"S2[A-D]?[_-]", file_name)) and len(set(numbers)) <= 14:
        sensor = MSI if "8a" in numbers or not {"10", "13", "14"} & set(numbers) else ()
    elif re.match(r"L[CO]0?[89]", file_name):
        sensor = OLI_TIRS
    else:
        sensor = ETM if re.match(r"L[ET]0?[457]", file_name) else ()
    known = {band_number(band.name): band.common_name for band in sensor} | ({"6": "lwir"} if sensor is ETM else {})
    return [known.get(number, "") for number in numbers]


def distinct_names(names: Sequence[str]) -> list[str]:
    """One name for each band, no two alike. Unnamed bands are named by position."""
    if len(names) > 1 and len(set(names)) == 1:  # a title repeated on every band names none of them
        names = [""] * len(names)
    seen: Counter[str] = Counter()
    result = []
    for number, name in enumerate(names, 1):
        name = f"band {number}" if is_placeholder(name) else name
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result


def listing(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 16 else [*names[:6], "…", *names[-2:]])
