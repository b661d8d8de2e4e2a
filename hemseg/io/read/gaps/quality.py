"""Quality bands that come with a scene's files, and the bands whose clouds each of them flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from hemseg.io.products.quality import HLS_FMASK, QA_PIXEL, SCL, Flags
from hemseg.io.read.bands.describing import Input
from hemseg.io.read.bands.names import CLOUDS, band_key, is_placeholder, is_radar, is_sensor_band, words_of
from hemseg.io.read.blocks import GapTest
from hemseg.io.read.fill.search import Fill
from hemseg.io.read.stack import Band
from hemseg.tiling.sampling import sample_cells

#: Before HLS packed it into bits, Fmask had codes: 0 land, 1 water, 2 shadow, 3 snow, 4 cloud, 255 fill.
_OLD_FMASK = Flags("Fmask", shadow=(2,), cloud=(4,), nodata=255)
#: python-fmask, and Digital Earth Australia after it, count otherwise, and keep 0 for fill.
_PYTHON_FMASK = Flags("Fmask", fill=(0,), cloud=(2,), shadow=(3,))
#: Masks give cloud as 1, 100 or 255, and thin cloud and shadow the next few codes.
_CLOUD_MASK = Flags("the cloud mask", cloud=(1, 2, 3, 4, 100, 255))
#: A layer that is just named "cloud" and has more values than this holds probabilities, and is no mask.
_MOST_MASK_CODES = 8
_KNOWN = {
    re.compile(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", re.IGNORECASE): flags
    for pattern, flags in {
        "scl|scene[ _]?classification": SCL,
        "qa[ _]?pixel": QA_PIXEL,
        "pixel[ _]?qa": Flags("pixel_qa", bits=True, fill=(0,), shadow=(3,), cloud=(5,)),
        "qa60": Flags("QA60", bits=True, cloud=(10,), cirrus=(11,)),
        "oa_fmask": _PYTHON_FMASK,
        "cfmask(?!_conf)": _OLD_FMASK,
        "fmask": HLS_FMASK,
        "clm|cloud[ _]?mask|msk_classi_(opaque|cirrus)": _CLOUD_MASK,
        "datamask": Flags("dataMask", fill=(0,)),
    }.items()
}


@dataclass(frozen=True)
class Flagged:
    """The `GapTest` of a quality band, as it comes out of stacking and exporting."""

    flags: Flags

    def __call__(self, band: np.ndarray) -> np.ndarray:
        if band.dtype.kind == "f":  # an export may divide every band by 10,000, flags and all
            band = np.where(band == np.rint(band), band, np.rint(band * 1e4))
        if band.dtype == np.int16 and self.flags == QA_PIXEL:  # in a signed stack, cirrus sets the sign bit
            band = np.where((band == -9999) | (band <= -32767), -1, band).view(np.uint16)
        known = (band >= 0) & (band < 65535)  # the rest is the stack's own nodata, and says nothing
        codes = np.where(known, band, 0).astype(np.uint16)
        gaps = self.flags.gaps(codes)
        if self.flags == HLS_FMASK:  # its bit 0 is never set, so the odd codes of the old form cannot be mistaken
            gaps = np.where(codes <= 5, _OLD_FMASK.gaps(codes), gaps)
        return gaps & known


def as_mask(band: Band, name: str, test: GapTest) -> Band:
    """A band as the mask that hides what `test` flags."""
    return Band(band.source, band.index, name, date=band.date, flags=test, fill=Fill())


def known_mask(band: Band, name: str) -> Band | None:
    """The band as a mask, if its name says what its values mean."""
    flags = next((flags for pattern, flags in _KNOWN.items() if pattern.search(name)), None)
    if re.search(CLOUDS, name, re.IGNORECASE) and len(_sampled_values(band)) <= _MOST_MASK_CODES:
        flags = _CLOUD_MASK
    if flags is None or is_sensor_band(name):
        return None
    return as_mask(band, flags.name, Flagged(flags))


def with_unnamed_fmask(inputs: Sequence[Input]) -> list[Input]:
    """Landsat stacks carry Fmask with a nodata value of its own, 255, and often with no name."""
    result = []
    for each in inputs:
        odd = [band for band in each.bands if band.nodata == 255]
        if (
            len(odd) == 1 < len(each.bands)
            and is_placeholder(odd[0].name)
            and odd[0].source.address
            and np.isin(_sampled_values(odd[0]), (0, 1, 2, 3, 4, 255)).all()
        ):
            each = each._replace(bands=[replace(b, name="Fmask") if b is odd[0] else b for b in each.bands])
        result.append(each)
    return result


def _sampled_values(band: Band) -> np.ndarray:
    blocks = (band.source.load((band.index,), cell) for cell in sample_cells(band.source.grid.whole, 9))
    return np.unique(np.concatenate([block.values.ravel() for block in blocks]))


#: A band, by the number of its input and its place there.
_Place = tuple[int, int]


def with_quality_masks(inputs: Sequence[Input]) -> list[Input]:
    """Each band with the quality bands of its own observation as masks."""
    qualities, measurements = _sorted_out(inputs)
    result = [each._replace(bands=list(each.bands)) for each in inputs]
    one_date = len({date for date, _ in measurements}) == 1
    for masks, ((date, _), alike) in product(qualities.values(), measurements.items()):
        timely = [at for at, mask in masks.items() if mask.date == date or (one_date and not (mask.date and date))]
        for (number, place), quality in _pairs(inputs, alike, timely):
            band = result[number].bands[place]
            result[number].bands[place] = replace(band, masks=(*band.masks, masks[quality]))
    return result


def _sorted_out(inputs: Sequence[Input]) -> tuple[dict[tuple, dict[_Place, Band]], dict[tuple, list[_Place]]]:
    """The quality bands as masks, by their kind; and the bands that clouds can hide, by their date and kind."""
    qualities: dict[tuple, dict[_Place, Band]] = {}
    measurements: dict[tuple, list[_Place]] = {}
    for number, each in enumerate(inputs):
        for place, band in enumerate(() if each.product else each.bands):
            name = each.name_of(band)
            if not band.default and (mask := known_mask(band, name)):
                qualities.setdefault((mask.name, "cirrus" in name.casefold()), {})[number, place] = mask
            elif band.default and not band.side and not is_radar(name):
                last_word = place if is_placeholder(name) else "".join(words_of(name)[-1:])
                kind = band_key(name) if is_sensor_band(name) else band.common_name or last_word
                measurements.setdefault((band.date, kind), []).append((number, place))
    return qualities, measurements


def _pairs(inputs: Sequence[Input], bands: list[_Place], qualities: list[_Place]) -> list[tuple[_Place, _Place]]:
    """Each band and quality band that suit each other best, so an observation that has none takes no other's."""
    scores = {(band, quality): _affinity(inputs, band, quality) for band in bands for quality in qualities}
    best_for_band = {band: max((scores[band, quality] for quality in qualities), default=()) for band in bands}
    best_for_quality = {quality: max(scores[band, quality] for band in bands) for quality in qualities}
    return [
        (band, quality)
        for (band, quality), score in scores.items()
        if score and score == best_for_band[band] == best_for_quality[quality]
    ]


def _affinity(inputs: Sequence[Input], band: _Place, quality: _Place) -> tuple[float, ...]:
    """How surely a quality band belongs to a band's observation; empty if it does not."""
    owner, other = inputs[band[0]], inputs[quality[0]]
    own, flags = owner.bands[band[1]], other.bands[quality[1]]
    if band[0] == quality[0]:
        shared = len(set(words_of(own.name)) & set(words_of(flags.name)))
        follows = other.bands[0].default  # a stack lists each observation's quality band after its bands, or before
        distance = (quality[1] - band[1]) * (1 if follows else -1)
        return 1, shared, 1 / distance if distance > 0 else distance
    if any(b.default for b in other.bands) and not (own.common_name or is_sensor_band(owner.name_of(own))):
        return ()  # another stack's quality band serves only more bands of the same sensor
    return 0, len(set(words_of(owner.stem)) & set(words_of(other.stem))), owner.folder == other.folder
