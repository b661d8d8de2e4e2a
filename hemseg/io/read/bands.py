"""Naming bands, picking them, and matching them to a saved model's."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.stack import BandStack
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"((band|layer|lyr)[ _.]?\d+)?", re.IGNORECASE)
_SENSOR_BAND = re.compile(r"(?<![a-z0-9])b(?:and[ _]?)?0*(\d+a?)(?![a-z0-9])")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?(t[\d:.]+)?|\d{6,}(t\d+)?")


def is_placeholder(name: str) -> bool:
    """Whether a name gives no more than a position, as "band 3" does."""
    return bool(_PLACEHOLDER.fullmatch(name))


def _key(name: str) -> str | None:
    """What two spellings of one band share: B2, b02 and T33_20240101_B02_10m all give "b2"."""
    if is_placeholder(name):
        return None
    if found := _SENSOR_BAND.findall(name.casefold()):
        return "b" + found[-1]
    return re.sub(r"[\W_]", "", _DATE.sub("", name.casefold()))


def is_sensor_band(name: str) -> bool:
    return bool(_SENSOR_BAND.search(name.casefold()))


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


def pick(wanted: Sequence[str | int], names: Sequence[str], scene: str) -> list[int]:
    """The places of bands given by name, by number from 1, or as a range of numbers such as "2-5"."""
    return [place for item in wanted for place in _places(str(item).strip(), names, scene)]


def _places(item: str, names: Sequence[str], scene: str) -> Sequence[int]:
    numbers = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item)
    if numbers and 1 <= (first := int(numbers[1])) <= (last := int(numbers[2] or first)) <= len(names):
        return range(first - 1, last)
    exact = [place for place, name in enumerate(names) if name.casefold() == item.casefold()]
    key = _key(item)
    if found := exact or [place for place, name in enumerate(names) if key and _key(name) == key]:
        return found
    raise HemsegError(
        f"{scene} has no band {item!r}; give a number from 1 to {len(names)} or one of these names: {listing(names)}"
    )


def match_bands(wanted: Sequence[str], scene: Scene) -> Scene:
    """`scene` with a model's bands in the model's order: by name, or by position if no names are shared."""
    if tuple(wanted) == scene.bands:
        return scene
    asked, offered = _by_key(wanted), _by_key(scene.bands)
    if any(key is not None and key in offered for key in asked):
        places = _match_names(wanted, asked, offered, scene)
    elif len(wanted) == len(scene.bands):
        log.info("%s shares no band names with the model, so its bands are taken in order", scene.name)
        places = list(range(len(wanted)))
    elif set(wanted) <= set(scene.bands) and tuple(wanted) != scene.bands[: len(wanted)]:  # picked by number
        places = [scene.bands.index(name) for name in wanted]
        log.info("Taking the model's %s from %s", listing(wanted), scene.name)
    else:
        raise HemsegError(
            f"the model needs {len(wanted)} bands ({listing(wanted)}), but {scene.name} has {len(scene.bands)} "
            f"({listing(scene.bands)}) and no name is shared; give the model's bands, in order, with --bands"
        )
    return scene.select(places, wanted) if isinstance(scene, BandStack) else _Selection(scene, places, wanted)


def _by_key(names: Sequence[str]) -> dict[str | None, list[int]]:
    groups: dict[str | None, list[int]] = {}
    for place, name in enumerate(names):
        groups.setdefault(_key(name), []).append(place)
    return groups


def _match_names(
    wanted: Sequence[str], asked: dict[str | None, list[int]], offered: dict[str | None, list[int]], scene: Scene
) -> list[int]:
    """Bands that share a key, such as one band on several dates, match by full name or else in order."""
    matched: dict[int, int] = {}
    for key, places in asked.items():
        candidates = offered.get(key, [])
        exact = {scene.bands[place]: place for place in candidates if key is not None}
        if all(wanted[place] in exact for place in places) or len(candidates) < len(places):
            matched |= {place: exact[wanted[place]] for place in places if wanted[place] in exact}
        elif len(candidates) == len(places):
            matched |= zip(places, candidates, strict=True)
        else:
            raise HemsegError(
                f"the model's band {wanted[places[0]]} could be any of {listing([scene.bands[c] for c in candidates])} "
                f"in {scene.name}; pick with --bands"
            )
    if missing := [name for place, name in enumerate(wanted) if place not in matched]:
        raise HemsegError(
            f"{scene.name} lacks the model's band{'s' * (len(missing) > 1)} {listing(missing)}; it has "
            f"{listing(scene.bands)}. Add what is missing, or fit a model on the bands that both have"
        )
    return [matched[place] for place in range(len(wanted))]


class _Selection(Scene):
    """Some bands of a scene that can only be read whole."""

    def __init__(self, scene: Scene, places: list[int], names: Sequence[str]) -> None:
        self.scene, self.places, self.bands = scene, places, tuple(names)
        self.name, self.grid, self.block_shape = scene.name, scene.grid, scene.block_shape

    def read(self, window: Window) -> np.ndarray:
        return self.scene.read(window)[self.places]

    def fingerprint(self) -> str:
        return f"{self.scene.fingerprint()} {self.places}"
