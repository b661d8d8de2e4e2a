"""Work out what each band of some files is, from their names and tags."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hemseg.io.read.bands.dates import date_in
from hemseg.io.read.bands.names import (
    CLOUDS,
    ELEVATION,
    common_name,
    distinct_names,
    is_placeholder,
    is_radar,
    is_sensor_band,
    sensor_common_names,
    words_of,
)
from hemseg.io.read.stack import Band


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", re.IGNORECASE)


#: Flags, and what describes the air or the view.
_NO_MEASUREMENT = _words(
    r"c?fmask|scl|b?qa\d*|qc|qai|quality|udm2?|msk|(cloud|data)?[ _]?mask|clm|clp|cld|snw|flags?|radsat|reliability"
    r"|scene[ _]?classification|cloud[ _]?prob\w*|aot|aod|(?<!coastal[ _/])aerosol|wvp"
    r"|water[ _]?vapou?r|atmos_opacity|[sv][za]a|angles?|(view|sun|solar|sensor|relative)[ _]?(zenith|azimuth)\w*"
    r"|st_(atran|cdist|drad|emis|emsd|trad|urad)"
)
_CLOUDS = re.compile(CLOUDS, re.IGNORECASE)
_PREVIEW = _words(r"tci|pvi|preview|thumb(nail)?|browse|quicklook")
_TERRAIN = _words(rf"{ELEVATION}|ndsm|chm|heights?|slope|aspect|hillshade|terrain|topo(graphy)?|twi|tpi")


class Input(NamedTuple):
    """The bands of one file, product or array. `stem` is its name, without folder or suffix."""

    stem: str
    bands: list[Band]
    #: Whether its maker's metadata have said what its bands are.
    product: bool = False
    #: The folder's name, which is never shown, but may be all that tells two files apart.
    folder: str = ""

    def name_of(self, band: Band) -> str:
        """A band's own name, or for a lone band with none the file's."""
        return self.stem if len(self.bands) == 1 and is_placeholder(band.name) else band.name


def described(inputs: Sequence[Input], screen: bool) -> list[Input]:
    """The inputs with each band's date and common name. What is no measurement is no default band.

    Without `screen` the bands are classes, whose names say nothing of the kind, even if one is "cloud" or "slope".
    """
    if not screen:
        return [each._replace(bands=[replace(b, default=True, side=False) for b in each.bands]) for each in inputs]
    folder_dates = {date_in(each.folder) for each in inputs}
    inputs = [each if each.product else _described(each, len(folder_dates) > 1) for each in inputs]
    lone = [each for each in inputs if len(each.bands) == 1 and not each.product]
    commons = iter(sensor_common_names([e.name_of(e.bands[0]) for e in lone], lone[0].stem if lone else ""))
    dates = {band.date for each in inputs for band in each.bands if band.date}
    stacked = len(lone) < len(inputs) or sum(_is_imagery(each, each.bands[0]) for each in lone) > 1
    result = []
    for each in inputs:
        bands = each.bands
        if len(bands) == 1 and not each.product:
            bands = [replace(bands[0], common_name=next(commons) or bands[0].common_name)]
        if len(dates) > 1 or (len(bands) == 1 and stacked):  # beside a series or a stack, the odd one is a side layer
            bands = [replace(band, side=band.side or not (band.date or _is_imagery(each, band))) for band in bands]
        result.append(each._replace(bands=bands))
    if all(band.side for each in result for band in each.bands):  # terrain by itself is the scene
        return [each._replace(bands=[replace(band, side=False) for band in each.bands]) for each in result]
    return result


def _is_imagery(owner: Input, band: Band) -> bool:
    return bool(band.common_name) or is_sensor_band(name := owner.name_of(band)) or is_radar(name)


def _described(each: Input, dated_folder: bool) -> Input:
    day = date_in(each.stem) or (date_in(each.folder) if dated_folder else "")
    commons = sensor_common_names([band.name for band in each.bands], each.stem)
    # Among bands that are not a sensor's, "cloud" may be a class.
    may_hold_clouds = len(each.bands) == 1 or any(common_name(b.name) or _is_imagery(each, b) for b in each.bands)
    bands = []
    for band, sensor_name in zip(each.bands, commons, strict=True):
        name = each.name_of(band)
        last_word = "".join(words_of(name)[-1:]) if name == each.stem else ""
        common = band.common_name or common_name(name) or common_name(last_word) or sensor_name
        plain = not common and not is_sensor_band(name)
        title = each.stem if is_placeholder(name) else name
        side = band.side or (plain and bool(_TERRAIN.search(title)))
        other = _NO_MEASUREMENT.search(name) or _PREVIEW.search(title) or (may_hold_clouds and _CLOUDS.search(name))
        default = band.default and not (plain and other)
        date = "" if side else date_in(band.name) or band.date or day
        bands.append(replace(band, common_name=common, date=date, side=side, default=default))
    return each._replace(bands=bands)


def named(inputs: Sequence[Input]) -> list[Band]:
    """Bands keep their own names. Among several files, a file's name or date fills in or tells them apart."""
    uses = Counter(name for each in inputs for name in {band.name for band in each.bands})
    labels = iter(_labels([each.stem for each in inputs if not each.product]))
    members = [band for each in inputs for band in each.bands]
    series = len({band.date for band in members if band.date}) > 1
    names = []
    for each in inputs:
        label = "" if each.product else next(labels)
        for band in each.bands:
            if is_placeholder(band.name):
                names.append(label if len(each.bands) == 1 < len(inputs) else "")
            else:
                names.append(band.name if uses[band.name] == 1 else f"{label} {band.name}".strip())
    if series:
        repeats = Counter(names)
        products = [each.product for each in inputs for _ in each.bands]
        names = [
            f"{band.date} {name}" if name and band.date and (product or repeats[name] > 1) else name
            for band, name, product in zip(members, names, products, strict=True)
        ]
    return [replace(band, name=name) for band, name in zip(members, distinct_names(names), strict=True)]


def _labels(stems: list[str]) -> list[str]:
    """File names without the words that all begin with: LC08_2024_B4 and LC08_2024_B5 give B4 and B5."""
    words = [stem.split("_") for stem in stems]
    shared = next((n for n, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1), 0)
    short = ["_".join(parts[shared:]) for parts in words]
    telling = all(any(map(str.isalpha, label)) and not is_placeholder(label) for label in short)
    return short if telling else stems
