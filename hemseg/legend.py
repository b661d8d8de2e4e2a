"""The classes of a map: codes, names and colours."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product

import numpy as np

from hemseg.errors import HemsegError

MAX_CLASSES = 255
MAX_CODE = 65534
#: The index of a code that a legend lacks, or of a cluster that matches no class.
NO_CLASS = -1
_MOST_LISTED = 8
#: Distances in the Oklab space, where black to white is 1. A customary colour may lie nearer to others than the rest.
_DISTINCT, _CLEARLY_DISTINCT = 0.09, 0.13

_PALETTE = (
    *("#4477aa", "#228833", "#ccbb44", "#ee6677", "#66ccee", "#aa3377", "#ee7733", "#888888"),
    *("#332288", "#99cc66", "#774411", "#ffaabb", "#009988", "#cc3311", "#bbaaee", "#333333"),
)

#: Colours that readers of land-cover maps expect. Each goes to the first class whose name has one of its words.
_CUSTOMARY = {
    "#3a78b5": "water|lake|river|sea|ocean|subtidal",
    "#5fb3a8": "wetland|marsh|swamp|mangrove",
    "#1f6b35": "forest|wood|woodland|tree",
    "#b5a55e": "shrub|shrubland|scrub|heath",
    "#94c457": "grass|grassland|herbaceous|pasture|meadow",
    "#e3c44d": "crop|cropland|cultivated|agriculture|arable",
    "#c8423b": "urban|built|developed|artificial|settlement|village",
    "#a9714b": "bare|barren|soil|rock",
    "#ead9b0": "sand|beach|sediment",
    "#d8e8ff": "snow|ice|cloud",
}


def tidy_name(name: str) -> str:
    """A class name as it is shown: with plain spacing, and its accents in one Unicode form."""
    return re.sub(r"[\s\x00-\x1f\x7f\u200b\ufeff]+", " ", unicodedata.normalize("NFC", name)).strip()


def name_key(name: str) -> str:
    """What two names share if they mean one class: "Bare soil", "bare_soil" and "BARE-SOIL" have the same key."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return tidy_name(re.sub(r"_|(?<=[^\W\d])-(?=[^\W\d])", " ", folded))


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short if they are many."""
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _oklab(colours: Sequence[str]) -> np.ndarray:
    """(colour, 3) coordinates in Ottosson's Oklab space, where distance follows perceived difference."""
    srgb = np.array([list(bytes.fromhex(colour[1:7])) for colour in colours]).reshape(-1, 3) / 255
    linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    cones = np.cbrt(linear @ np.transpose([[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]]))
    return cones @ np.transpose([[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]])


@cache
def _stock_colours() -> tuple[list[str], np.ndarray]:
    """Customary colours, the palette, and then a grid over the colour cube. Near-white would look like nodata."""
    cube = (f"#{r:02x}{g:02x}{b:02x}" for r, g, b in product(range(17, 239, 22), repeat=3) if min(r, g, b) < 200)
    colours = [*_CUSTOMARY, *_PALETTE, *cube]
    return colours, _oklab(colours)


def _fill_colours(names: Sequence[str], given: Sequence[str | None]) -> tuple[str, ...]:
    """Give each class without a colour its customary one, or else the next that is distinct from all in use."""
    if all(given) or len(names) > MAX_CLASSES:
        return tuple(colour or "" for colour in given)
    (stock, places), colours = _stock_colours(), list(given)
    distances = np.linalg.norm(places[:, None] - _oklab(list(filter(None, given))), axis=2).min(axis=1, initial=1)

    def take(index: int, choice: int) -> None:
        colours[index] = stock[choice]
        np.minimum(distances, np.linalg.norm(places - places[choice], axis=1), out=distances)

    for (index, name), (choice, words) in product(enumerate(names), enumerate(_CUSTOMARY.values())):
        if not colours[index] and distances[choice] >= _DISTINCT and re.search(rf"\b({words})s?\b", name_key(name)):
            take(index, choice)
    for index in [index for index, colour in enumerate(colours) if not colour]:
        others = distances[len(_CUSTOMARY) :]
        free = np.flatnonzero(others[: len(_PALETTE)] >= _CLEARLY_DISTINCT)
        take(index, len(_CUSTOMARY) + int(free[0] if len(free) else others.argmax()))
    return tuple(map(str, colours))


@dataclass(frozen=True)
class Legend:
    """Classes in ascending code order. A class's *index* is its place in that order; colours are `#rrggbb`."""

    codes: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[str, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.codes) <= MAX_CLASSES:
            raise HemsegError(f"found {len(self.codes)} classes, but a map holds 1 to {MAX_CLASSES}")
        if not len(self.codes) == len(self.names) == len(self.colours):
            raise HemsegError("a legend needs one name and one colour for each code")
        if any(a >= b for a, b in pairwise(self.codes)):
            raise HemsegError("a legend's codes must be distinct and ascending")
        if self.codes[0] < 0 or self.codes[-1] > MAX_CODE:
            raise HemsegError(
                f"class codes run from {self.codes[0]} to {self.codes[-1]}, but must lie in 0 to {MAX_CODE}; "
                "recode them, or declare the odd one as nodata"
            )

    @classmethod
    def of(
        cls, codes: Iterable[int], names: Mapping[int, str] | None = None, colours: Mapping[int, str] | None = None
    ) -> "Legend":
        """A legend for `codes` in any order, with stock names and colours where none are given."""
        ordered = tuple(sorted(int(code) for code in codes))
        titles = tuple((names or {}).get(code) or f"class {code}" for code in ordered)
        return cls(ordered, titles, _fill_colours(titles, [(colours or {}).get(c) for c in ordered]))

    def __len__(self) -> int:
        return len(self.codes)

    def indices(self, codes: np.ndarray) -> np.ndarray:
        """The index of each code, or `NO_CLASS`."""
        indices = np.searchsorted(self.codes, codes).clip(max=len(self) - 1)
        return np.where(np.take(self.codes, indices) == codes, indices, NO_CLASS)

    def with_codes(self, codes: Iterable[int]) -> "Legend":
        """A legend for `codes`, in which those that this one has keep their names and colours."""
        return Legend.of(codes, *(dict(zip(self.codes, each, strict=True)) for each in (self.names, self.colours)))

    @property
    def given_names(self) -> dict[int, str]:
        """The names by code, without stock ones such as "class 3"."""
        return {code: name for code, name in zip(self.codes, self.names, strict=True) if name != f"class {code}"}

    def subset(self, indices: Iterable[int]) -> "Legend":
        """The classes at these ascending indices."""
        return Legend(*zip(*((self.codes[i], self.names[i], self.colours[i]) for i in indices), strict=True))

    @property
    def dtype(self) -> np.dtype:
        """The smallest type that holds every code and a nodata value."""
        return np.dtype("uint8" if self.codes[-1] < (256 if self.codes[0] else 255) else "uint16")

    @property
    def nodata(self) -> int:
        """0, unless that is a class."""
        return 0 if self.codes[0] else int(np.iinfo(self.dtype).max)
