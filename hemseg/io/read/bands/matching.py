"""Find a saved model's bands in a scene."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hemseg.errors import HemsegError
from hemseg.io.products import find_common_name
from hemseg.io.read.bands.dates import date_in, nearest_dates, tolerance
from hemseg.io.read.bands.derived import Derivation, Derived
from hemseg.io.read.bands.names import band_key, common_name, is_elevation, is_placeholder, is_sensor_band, listing
from hemseg.io.read.stack import BandStack
from hemseg.tiling.scene import BandRecord, Scene

log = logging.getLogger(__name__)

#: For each of a model's bands, the places of the scene's bands that stand for it, best first. A date may have none.
Matches = list[list[int]]
#: Where the nearest date is clouded the next is used, up to so many.
_MOST_DATES = 3


def match_bands(wanted: Sequence[str | BandRecord], scene: Scene) -> Scene:
    """`scene` with a model's bands in the model's order: by name and date, or by position if no names are shared."""
    records = [BandRecord(b, common_name(b), date_in(b)) if isinstance(b, str) else b for b in wanted]
    if tuple(record.name for record in records) == scene.bands:
        return scene
    matches = find_matches(records, scene.records, scene.name)
    matched = with_matches(scene, records, matches)
    numbers = tuple(scene.reading.numbers[found[0]] for found in matches if found and scene.reading.numbers)
    matched.sources = scene.sources
    matched.reading = replace(scene.reading, bands=matched.records, numbers=numbers * (len(numbers) == len(matches)))
    return matched


def with_matches(scene: Scene, wanted: Sequence[BandRecord], matches: Matches) -> Scene:
    names = [record.name for record in wanted]
    if isinstance(scene, BandStack) and is_one_to_one(matches):
        return scene.select([place for (place,) in matches], names)
    offered = scene.records
    records = [
        replace(offered[found[0]], name=record.name) if found else record
        for record, found in zip(wanted, matches, strict=True)
    ]
    return Derived(scene, [Derivation(record, tuple(found)) for record, found in zip(records, matches, strict=True)])


def is_one_to_one(matches: Matches) -> bool:
    return all(len(found) == 1 for found in matches) and len({found[0] for found in matches}) == len(matches)


def find_matches(wanted: Sequence[BandRecord], offered: Sequence[BandRecord], scene: str) -> Matches:
    names, others = [band.name for band in wanted], [band.name for band in offered]
    series = all(len({band.date for band in bands if band.date}) > 1 for bands in (wanted, offered))
    understood = any(band.common_name for band in wanted) and any(band.common_name for band in offered)
    if by_place := series and not understood and _differ_only_in_names(wanted, offered):
        log.info("%s shares no band names with the model, so the bands of each date are taken in order", scene)
    keys, other_keys = _keys(wanted, series, by_place), _keys(offered, series, by_place)
    other_keys = _with_elevation_matched(wanted, keys, offered, other_keys)
    kinds: dict[tuple[str | None, str], list[int]] = {}
    for place, (band, key) in enumerate(zip(wanted, keys, strict=True)):
        kinds.setdefault((key, band.common_name), []).append(place)
    candidates = {
        kind: _candidates(wanted[places[0]], kind[0], offered, other_keys, series) for kind, places in kinds.items()
    }
    if understood or any(found for (key, _), found in candidates.items() if key is not None):
        matched: dict[int, list[int]] = {}
        for kind, places in kinds.items():
            matched |= _match_kind(places, candidates[kind], wanted, offered, scene, series)
        return _checked(matched, wanted, offered, scene)
    if len(wanted) == len(offered):
        if names != others:
            log.info("%s shares no band names with the model, so its bands are taken in order", scene)
        return [[place] for place in range(len(wanted))]
    if set(names) <= set(others) and names != others[: len(names)]:  # picked by number
        log.info("Taking the model's %s from %s", listing(names), scene)
        return [[others.index(name)] for name in names]
    raise HemsegError(
        f"the model needs {len(names)} bands ({listing(names)}), but {scene} has {len(others)} "
        f"({listing(others)}) and no name is shared; give the model's bands, in order, with --bands"
    )


def _differ_only_in_names(*series: Sequence[BandRecord]) -> bool:
    """Whether two series share no band name, but have as many bands on every date."""
    first, second = ({band_key(band.name) for band in bands if band.date} for bands in series)
    depths = {depth for bands in series for depth in Counter(band.date for band in bands if band.date).values()}
    return not first & second and len(depths) == 1


def _with_elevation_matched(
    wanted: Sequence[BandRecord], keys: list[str | None], offered: Sequence[BandRecord], others: list[str | None]
) -> list[str | None]:
    """The `others`, with the model's key for the scene's one elevation model, which is often named after its area."""
    lacking = [key for band, key in zip(wanted, keys, strict=True) if is_elevation(band.name) and key not in others]
    spare = [key for band, key in zip(offered, others, strict=True) if is_elevation(band.name) and key not in keys]
    return [lacking[0] if key in spare else key for key in others] if len(lacking) == len(spare) == 1 else others


def _keys(bands: Sequence[BandRecord], series: bool, by_place: bool) -> list[str | None]:
    """In a series, a band with no name, or with `by_place` any band, is known by its place within its date."""
    keys, seen = [], Counter[str]()
    for band in bands:
        seen[band.date] += 1
        placed = series and band.date and (by_place or is_placeholder(band.name))
        keys.append(f"#{seen[band.date]}" if placed else band_key(band.name))
    return keys


def _candidates(
    band: BandRecord, key: str | None, offered: Sequence[BandRecord], keys: Sequence[str | None], series: bool
) -> list[int]:
    """The bands that measure the same. Common names overrule numbers, since B4 is not red on every satellite."""
    commons = [other.common_name for other in offered]
    by_key = [
        place
        for place, other in enumerate(keys)
        if other == key and (not band.common_name or commons[place] in ("", band.common_name))
    ]
    if not band.common_name or (by_key and key is not None and not series):
        return by_key
    common = band.common_name
    if not is_sensor_band(band.name) and (like := find_common_name(common, commons)) is not None:
        common = commons[like]
    by_common = [place for place, other in enumerate(commons) if other == common]
    return sorted({*by_common, *by_key}) if series else by_common or by_key


def _match_kind(
    places: list[int],
    candidates: list[int],
    wanted: Sequence[BandRecord],
    offered: Sequence[BandRecord],
    scene: str,
    series: bool,
) -> dict[int, list[int]]:
    """Bands that measure the same match by full name, else by date, else in order. Those that are left out lack one."""
    exact = {offered[place].name: place for place in candidates if not is_placeholder(offered[place].name)}
    named = {place: [exact[wanted[place].name]] for place in places if wanted[place].name in exact}
    if len(named) == len(places) or not candidates:
        return named
    dates, others = [wanted[place].date for place in places], [offered[place].date for place in candidates]
    if series and all(dates) and all(others):
        if dates == others:
            return {place: [other] for place, other in zip(places, candidates, strict=True)}
        nearest = nearest_dates(dates, others, tolerance([band.date for band in wanted if band.date]))
        same_day = [
            [place for place in found if others[place] == day] for day, found in zip(dates, nearest, strict=True)
        ]
        return {
            place: [candidates[other] for other in (same or found)[:_MOST_DATES]]
            for place, same, found in zip(places, same_day, nearest, strict=True)
        }
    if len(candidates) > len(places):
        raise HemsegError(
            f"the model's band {wanted[places[0]].name} could be any of "
            f"{listing([offered[place].name for place in candidates])} in {scene}; pick with --bands"
        )
    return (
        {p: [other] for p, other in zip(places, candidates, strict=True)} if len(candidates) == len(places) else named
    )


def _checked(
    matched: dict[int, list[int]], wanted: Sequence[BandRecord], offered: Sequence[BandRecord], scene: str
) -> Matches:
    """Refuse a scene that lacks a band, or most of the model's dates."""
    if missing := [band.name for place, band in enumerate(wanted) if place not in matched]:
        raise HemsegError(
            f"{scene} lacks the model's band{'s' * (len(missing) > 1)} {listing(missing)}; it has "
            f"{listing([band.name for band in offered])}. "
            "Add what is missing, or fit a model on the bands that both have"
        )
    dates = sorted({band.date for band in wanted if band.date})
    observed = sorted({band.date for band in offered if band.date})
    if len(dates) > 1 and len(observed) > 1 and not set(dates) <= set(observed):
        met = {band.date for place, band in enumerate(wanted) if matched[place]}
        unmet, within = [day for day in dates if day not in met], tolerance(dates)
        found = f"{len(dates) - len(unmet)} of the model's {len(dates)} dates"
        if len(unmet) > len(dates) / 2:
            raise HemsegError(
                f"{scene} has an observation within {within} days of the year of only {found}. It has "
                f"{listing(observed)}, and nothing near {listing(unmet)}; add dates, or fit a model on this series"
            )
        gaps = f"; {listing(unmet)} will be gaps" if unmet else ""
        log.info("%s has an observation within %d days of the year of %s%s", scene, within, found, gaps)
    return [matched[place] for place in range(len(wanted))]
