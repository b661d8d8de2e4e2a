"""Which values of a label raster mean "no label", where its file does not say."""

import logging
import re
from dataclasses import dataclass

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap
from hemseg.legend import MAX_CODE, name_key
from hemseg.samples.runs import encode
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window

log = logging.getLogger(__name__)

_USUAL = (0, 255, 9999, 32767, 65535)
_NO_LABEL = re.compile(r"un(classified|labell?ed|known|defined)|no ?(data|label)|none|null|na|n/a|ignored?|void")
#: A value that covers this share of a raster is its background.
_MOST = 0.7
#: So is one that covers this share, if it takes part in nearly all borders, as the ground between fields does.
_MUCH, _NEARLY_ALL = 0.3, 0.9
_STRIP = (512, 8192)


@dataclass(frozen=True)
class _Histogram:
    """By value, the `pixels` that a raster has and the `borders` along its rows. Nodata is counted at the end."""

    pixels: np.ndarray
    borders: np.ndarray

    @classmethod
    def of(cls, raster: ClassMap, window: Window) -> "_Histogram":
        def count(strip: Window) -> np.ndarray:
            starts, lengths, values = encode(raster.read(strip))
            bins = np.where(values == raster.nodata, -1, values.astype(np.int64)).clip(-1, MAX_CODE + 1) % size
            inner = np.flatnonzero(starts % strip.shape[1])
            sides = np.concatenate([bins[inner], bins[inner - 1]])
            return np.array([np.bincount(bins, lengths, size), np.bincount(sides, minlength=size)])

        size, strips = MAX_CODE + 3, [each.overlap(window) for each in raster.grid.tiles(*_STRIP, touching=window)]
        return cls(*np.asarray(sum(map_threads(count, strips))))

    @property
    def values(self) -> set[int]:
        return set(np.flatnonzero(self.pixels[:-1]).tolist())

    def share(self, value: int) -> float:
        """Of the pixels that are not nodata."""
        return float(self.pixels[value] / max(self.pixels[:-1].sum(), 1))

    def is_background(self, value: int) -> bool:
        """Whether `value` (-1 for nodata) is plainly the background. That of a yes-or-no map may well be a class."""
        if value >= 0 and self.values in ({0, 1}, {0, 255}):
            return False
        share = self.pixels[value] / self.pixels.sum()
        return share >= _MOST or (share >= _MUCH and 2 * self.borders[value] >= _NEARLY_ALL * self.borders.sum())


def unlabelled_values(
    raster: ClassMap, window: Window, given: str | int | None, scored: ClassMap | None, is_array: bool
) -> list[int]:
    """The values that mean "no label" in a window of `raster`, its nodata among them.

    `given` is the user's --unlabelled, and `scored` the map that the raster is the reference for.
    """
    declared = [] if raster.nodata is None else [raster.nodata]
    if given is not None:
        return _parse(str(given), declared)
    if raster.nodata == 0 and not (scored and _mapped_share(scored, 0)):
        return declared
    found = _Histogram.of(raster, window)
    if raster.nodata == 0 and found.values == {1}:
        raise HemsegError(
            f"{raster.name} holds only 1 and its nodata value, 0, but 0 is a class of the map. Give --unlabelled none "
            "if it is a class of the reference too, or --unlabelled 0 to score only the pixels that are 1"
        )
    candidates = [value for value in _USUAL if value in found.values]
    blanks = [value for value in candidates if _is_unlabelled(value, raster, found, scored, is_array)]
    for value in blanks:
        log.info("Taking %d in %s for unlabelled", value, raster.name)
    return blanks + declared


def _parse(text: str, declared: list[int]) -> list[int]:
    if text.strip().casefold() == "none":
        return [value for value in declared if value != 0]
    try:
        return [*map(int, text.split(",")), *declared]
    except ValueError:
        raise HemsegError(f"--unlabelled is {text!r}, but must be a whole number, such as 0 or 255, or none") from None


def _is_unlabelled(value: int, raster: ClassMap, found: _Histogram, scored: ClassMap | None, is_array: bool) -> bool:
    names = raster.legend.given_names if raster.legend else {}
    if value in names:
        return bool(_NO_LABEL.fullmatch(name_key(names[value])))
    if len(found.values) == 1:
        return not (scored and _mapped_share(scored, value))
    background = found.is_background(value)
    if scored and (mapped := _mapped_share(scored, value)):
        if background and mapped < found.share(value) / 2:  # a sparse mask, or a very poor map
            raise _ambiguous(value, raster, found)
        return False
    if raster.declares_nodata:
        if background and not found.pixels[-1]:  # the file names one background, and has another
            raise _ambiguous(value, raster, found)
        return False
    if background or found.values - set(_USUAL) <= names.keys() != set():
        return True
    if value == 0 and (found.is_background(255) or found.is_background(-1)):
        return False
    if not is_array:
        raise _ambiguous(value, raster, found)
    if value == 0:
        log.warning("0 in an array means unlabelled; if it is a class, use open_samples(..., unlabelled='none')")
    return value == 0


def _mapped_share(scored: ClassMap, value: int) -> float:
    """The share of a map that has this value as a class. A class that the legend names counts, however rare."""
    names = scored.legend.given_names if scored.legend else {}
    if value == scored.nodata or (names and _NO_LABEL.fullmatch(name_key(names.get(value, "none")))):
        return 0
    return max(_Histogram.of(scored, scored.grid.whole).share(value), 1e-12 * (value in names))


def _ambiguous(value: int, raster: ClassMap, found: _Histogram) -> HemsegError:
    others = [str(other) for other in _USUAL if other != value and other in found.values and found.is_background(other)]
    return HemsegError(
        f"{found.share(value):.0%} of {raster.name} is {value}, and nothing says whether that is a class. "
        f"Give --unlabelled {','.join([*others, str(value)])} if it marks pixels without a label, "
        f"or --unlabelled {','.join(others) or 'none'} if it is a class"
    )
