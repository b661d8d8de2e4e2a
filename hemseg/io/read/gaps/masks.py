"""The masks that `--mask` names."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.bands.dates import date_in
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.bands.names import distinct_names, listing
from hemseg.io.read.bands.picking import pick
from hemseg.io.read.gaps.quality import as_mask, known_mask
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.stack import Band

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Chosen:
    """The `GapTest` for pixels with one of these `values` or `bits`, or else with any value but 0."""

    values: tuple[int, ...]
    bits: int

    def __call__(self, band: np.ndarray) -> np.ndarray:
        flagged = np.isin(band, self.values) if self.values or self.bits else band != 0
        if self.bits:
            flagged |= (np.nan_to_num(band).astype(np.int64) & self.bits) != 0
        return flagged


def chosen_masks(files: Sequence[tuple[Input, str]], options: ReadOptions, dates: Sequence[str]) -> list[Band]:
    """The masks in these files, each with the band to take, for a scene with these dates.

    A mask that has a date is for that date alone.
    """
    masks = [mask for file, wanted in files for mask in _file_masks(file, wanted, options, dates)]
    if not any(mask.date in dates for mask in masks):  # then a date in a name says only when the mask was made
        return [replace(mask, date="") for mask in masks]
    if unused := [mask.date for mask in masks if mask.date and mask.date not in dates]:
        log.info("The scene lacks the dates of these masks: %s", listing(unused))
    return [mask for mask in masks if not mask.date or mask.date in dates]


def _file_masks(file: Input, wanted: str, options: ReadOptions, dates: Sequence[str]) -> list[Band]:
    bands, stem, path = file.bands, file.stem, file.bands[0].source.name
    names = distinct_names([band.name for band in bands])
    bands = [replace(b, name=n, date=date_in(n) or b.date or date_in(stem)) for b, n in zip(bands, names, strict=True)]
    if wanted:
        bands = [bands[choice.places[0]] for choice in pick([wanted], bands, stem)]
    own = {band.date for band in bands}
    if len(bands) > 1 and not (len(own) == len(bands) and own & set(dates)):
        if len(bands) != len(dates):
            raise HemsegError(
                f"the mask {path} has {len(bands)} bands ({listing([band.name for band in bands])}) and the scene "
                f"{len(dates)} dates; give one band for each date, or name one for all, as in --mask {path}:1"
            )
        bands = [replace(band, date=date) for band, date in zip(bands, sorted(dates), strict=True)]
    return [_mask(band, stem, options.mask_values or (), options.mask_bits or ()) for band in bands]


def _mask(band: Band, stem: str, values: Sequence[int], bits: Sequence[int]) -> Band:
    width = min(8 * band.source.dtype.itemsize, 63)
    if any(not 0 <= bit < width for bit in bits):
        raise HemsegError(
            f"--mask-bits is {', '.join(map(str, bits))}, but {band.source.name} has bits 0 to {width - 1}; "
            "give the positions of bits, not their values"
        )
    known = None if values or bits else known_mask(band, band.name) or known_mask(band, stem)
    if known and known.name != "the cloud mask":
        return known
    return as_mask(band, "--mask", _Chosen(tuple(values), sum(1 << bit for bit in set(bits))))


def with_masks(bands: Sequence[Band], masks: Sequence[Band]) -> list[Band]:
    """The bands with these masks. A band that is one of them is no feature, and hides only what it is now told to."""
    used = set(map(_identity, masks))

    def masked(band: Band, date: str) -> Band:
        kept = [mask for mask in band.masks if _identity(mask) not in used]
        added = [mask for mask in masks if mask.date in ("", date)]
        return replace(band, masks=(*kept, *added), default=band.default and _identity(band) not in used)

    return [band.each_piece(lambda piece, date=band.date: masked(piece, date)) for band in bands]  # type: ignore[misc]


def _identity(band: Band) -> tuple:
    return band.source.files, band.source.name, band.index
