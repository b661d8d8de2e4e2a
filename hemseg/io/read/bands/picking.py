"""Choose the bands to read: those that `--bands` names, those that a saved model needs, or all that are features."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hemseg.errors import HemsegError
from hemseg.io.products import Index, find_common_name, find_index
from hemseg.io.read.bands.derived import Derivation
from hemseg.io.read.bands.matching import Matches, find_matches
from hemseg.io.read.bands.names import band_key, common_name, distinct_names, is_placeholder, listing
from hemseg.io.read.stack import Band
from hemseg.tiling.scene import BandRecord, Reading


def pick(wanted: Iterable[str | int], bands: Sequence[Band], scene: str) -> list[Derivation]:
    """Bands by number from 1, range of numbers, name or common name, and indices by name."""
    choices = []
    for item in (str(item).strip().rpartition("=")[2] for item in wanted):
        if places := _places(item, bands):
            choices += _plain(places, bands)
        elif index := find_index(item):
            choices += _indices(index, bands, scene)
        else:
            hint = f"; or say which band that is, as in --bands {item}=1" if common_name(item) else ""
            raise HemsegError(
                f"{scene} has no band {item!r}; give a number from 1 to {len(bands)} or one of these names: "
                f"{listing([band.name for band in bands])}{hint}"
            )
    if len(set(choices)) < len(choices):
        raise HemsegError(f"--bands {','.join(map(str, wanted))} picks a band twice; name each once")
    names = distinct_names([choice.record.name for choice in choices])
    return [
        c._replace(record=replace(c.record, name=n)) if c.formula else c for c, n in zip(choices, names, strict=True)
    ]


def _plain(places: Iterable[int], bands: Sequence[Band]) -> list[Derivation]:
    return [Derivation(bands[place].record, (place,)) for place in places]


def _places(item: str, bands: Sequence[Band]) -> Sequence[int]:
    numbers = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item)
    if numbers and 1 <= (first := int(numbers[1])) <= (last := int(numbers[2] or first)) <= len(bands):
        return range(first - 1, last)
    key = band_key(item)
    exact = [place for place, band in enumerate(bands) if band.name.casefold() == item.casefold()]
    spelled = [place for place, band in enumerate(bands) if key and band_key(band.name) == key]
    return exact or sorted({*spelled, *_with_common_name(common_name(item) or item, bands)})


def _with_common_name(name: str, bands: Sequence[Band]) -> list[int]:
    """Asked date by date, since the sensors of a series may differ in which of `nir` and `nir08` they have."""
    commons: dict[str, list[str]] = {}
    for band in bands:
        commons.setdefault(band.date, []).append(band.common_name)
    best = {day: some[at] for day, some in commons.items() if (at := find_common_name(name, some)) is not None}
    return [place for place, band in enumerate(bands) if band.common_name == best.get(band.date)]


def _indices(index: Index, bands: Sequence[Band], scene: str) -> list[Derivation]:
    """The index on each date that has its bands."""
    inputs = [_with_common_name(name, bands) for name in index.bands]
    if missing := [name for name, places in zip(index.bands, inputs, strict=True) if not places]:
        example = ",".join(f"{name}={number}" for number, name in enumerate(missing, 1))
        raise HemsegError(
            f"{index.name} needs the band{'s' * (len(missing) > 1)} {listing(missing)}, which {scene} does not name "
            f"among {listing([band.name for band in bands])}; say which they are, as in --bands {example},{index.name}"
        )
    dates, choices = dict.fromkeys(bands[place].date for place in inputs[0]), []
    for day in dates:
        record = BandRecord(f"{day} {index.name}" if len(dates) > 1 else index.name, date=day)
        on_day = ([place for place in places if bands[place].date == day] for places in inputs)
        choices += [Derivation(record, places, index) for places in zip(*on_day, strict=False)]
    return choices


def with_aliases(bands: Sequence[Band], items: Iterable[str | int], strict: bool) -> list[Band]:
    """The bands, with the common names that items such as "nir=4" give them."""
    bands = list(bands)
    for name, _, target in (str(item).partition("=") for item in items if "=" in str(item)):
        if not (common := common_name(name)) and strict:
            raise HemsegError(f"--bands {name}={target}: {name!r} is no common name, such as red, nir or swir16")
        places = _places(target.strip(), bands)
        bands = [replace(band, common_name="") if band.common_name == common and places else band for band in bands]
        for place in places:
            bands[place] = replace(bands[place], common_name=common)
    return bands


def features(bands: Sequence[Band]) -> list[Derivation]:
    """The bands that are read by default; all of them, if that would leave only side layers."""
    has_features = any(band.default and not band.side for band in bands)
    return _plain([place for place, band in enumerate(bands) if band.default or not has_features], bands)


def recall(
    like: Reading, bands: Sequence[Band], picked: list[Derivation] | None, scene: str
) -> tuple[list[Derivation], Matches]:
    """The bands that stand for a saved model's, and for each of the model's its places among them."""
    offered = picked or _picked_as_before(like, bands, scene) or _on_offer(like, bands, scene)
    matches = find_matches(like.bands, [choice.record for choice in offered], scene)
    used = list(dict.fromkeys(place for found in matches for place in found))
    renumbered = {place: number for number, place in enumerate(used)}
    return [offered[place] for place in used], [[renumbered[place] for place in found] for found in matches]


def _picked_as_before(like: Reading, bands: Sequence[Band], scene: str) -> list[Derivation] | None:
    """Where names cannot tell, files with as many bands as the model's had give the bands with the same numbers."""
    unnamed = any(is_placeholder(band.name) for band in like.bands) or all(is_placeholder(b.name) for b in bands)
    if not (unnamed and like.numbers and like.band_count == len(bands)):
        return None
    items = (number or band_key(band.name) or "" for number, band in zip(like.numbers, like.bands, strict=True))
    return pick(list(dict.fromkeys(items)), bands, scene)


def _on_offer(like: Reading, bands: Sequence[Band], scene: str) -> list[Derivation]:
    """The features, and those other bands and indices that the model names."""
    extra = [place for place, band in enumerate(bands) if not band.default and _is_named(band, like.bands)]
    offered = list(dict.fromkeys([*features(bands), *_plain(extra, bands)]))
    known = {band_key(band.name) for band in bands}
    for key in dict.fromkeys(band_key(band.name) or "" for band in like.bands):
        if key not in known and (index := find_index(key)) and all(_with_common_name(n, bands) for n in index.bands):
            offered += _indices(index, bands, scene)
    return offered


def _is_named(band: Band, records: Sequence[BandRecord]) -> bool:
    key = band_key(band.name)
    return any(
        band.common_name == other.common_name
        if band.common_name and other.common_name
        else key and key == band_key(other.name)
        for other in records
    )
