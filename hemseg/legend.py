"""The classes of a map: codes, names and colours."""

import colorsys
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hemseg.errors import HemsegError

MAX_CLASSES = 255
MAX_CODE = 65534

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
    "#dfe9f0": "snow|ice|cloud",
}


def _customary(names: Iterable[str]) -> list[str | None]:
    free, found = dict(_CUSTOMARY), []
    for name in names:
        found.append(next((c for c, words in free.items() if re.search(rf"\b({words})s?\b", name, re.I)), None))
        free.pop(found[-1] or "", None)
    return found


def _colour(index: int) -> str:
    if index < len(_PALETTE):
        return _PALETTE[index]
    shade = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.45 + 0.2 * (index % 3), 0.95 - 0.3 * (index % 2))
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in shade)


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
        stock = [colour or _colour(index) for index, colour in enumerate(_customary(titles))]
        return cls(ordered, titles, tuple((colours or {}).get(code) or stock[i] for i, code in enumerate(ordered)))

    def __len__(self) -> int:
        return len(self.codes)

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
