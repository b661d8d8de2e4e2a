"""The scale, offset and nodata that options or a saved model give bands, in place of their files'."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from hemseg.errors import HemsegError
from hemseg.io.products import Index
from hemseg.io.read.bands.derived import Derivation
from hemseg.io.read.bands.names import band_key, listing
from hemseg.io.read.fill.search import Fill
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.stack import Band
from hemseg.tiling.scene import Reading, Rescaling

log = logging.getLogger(__name__)


def recalled(
    options: ReadOptions, like: Reading, bands: Sequence[Band]
) -> tuple[tuple[float, ...] | None, float | None]:
    """The nodata values and the resolution: those in `options`, or else a saved model's where they mean the same."""
    if options.nodata is None:
        nodata = like.nodata if {str(band.source.dtype) for band in bands} <= set(like.dtypes) else None
    else:
        nodata = options.nodata_values
    same_unit = bands[0].source.address and bands[0].source.grid.unit == like.resolution_unit
    return nodata, options.resolution or (like.resolution if same_unit else None)


def with_nodata(bands: Sequence[Band], values: tuple[float, ...] | None) -> list[Band]:
    """The bands with these nodata values and no others, declared or not."""
    if values is None:
        return list(bands)

    def changed(band: Band) -> Band:
        first, others = values[0] if values else None, values[1:]
        return replace(band, nodata=first, invalid=replace(band.invalid, values=others), fill=Fill())

    return [band.each_piece(changed) for band in bands]


def rescaled(bands: Sequence[Band], options: ReadOptions, like: Reading) -> list[Band]:
    by_name = {each.band: each for each in like.rescalings}
    by_key = {band_key(each.band): each for each in like.rescalings}
    own_names = {record.name for record in like.bands}
    known = (by_name.get(b.name) or (None if b.name in own_names else by_key.get(band_key(b.name))) for b in bands)
    bands = [_recall(band, rescaling) for band, rescaling in zip(bands, known, strict=True)]
    for name in ("scale", "offset"):
        if (given := getattr(options, name)) is not None:
            bands = _override(bands, name, given, warn=not like.bands)
    return bands


def _recall(band: Band, known: Rescaling | None) -> Band:
    def changed(piece: Band) -> Band:
        stored = str(piece.source.dtype), piece.scale, piece.offset
        # An array of floats may have been scaled since it was read, with no trace of that.
        as_read = piece.source.address or piece.source.dtype.kind != "f"
        if known and as_read and stored == (known.dtype, known.file_scale, known.file_offset):
            return replace(piece, scale=known.scale, offset=known.offset)
        return piece

    return band.each_piece(changed)


def _override(bands: Sequence[Band], name: str, given: tuple[float, ...], warn: bool) -> list[Band]:
    if len(given) not in (1, len(bands)):
        raise HemsegError(f"--{name} has {len(given)} values for {len(bands)} bands; give one, or one for each")
    values = list(zip(bands, given * (len(bands) // len(given)), strict=True))
    neutral = 1 if name == "scale" else 0
    if warn and (tagged := [band.name for band, value in values if getattr(band, name) not in (neutral, value)]):
        log.warning("--%s replaces the %s that the file gives for %s", name, name, listing(tagged))
    return [band.each_piece(lambda piece, value=value: replace(piece, **{name: value})) for band, value in values]  # type: ignore[misc]


def rescalings(stored: Sequence[Band], scaled: Sequence[Band]) -> tuple[Rescaling, ...]:
    return tuple(
        Rescaling(new.name, new.scale, new.offset, str(old.source.dtype), old.scale, old.offset)
        for old, new in zip(stored, scaled, strict=True)
        if (old.scale, old.offset) != (new.scale, new.offset)
    )


def check_units(bands: Sequence[Band], derivations: Sequence[Derivation]) -> None:
    """Refuse products of which only some are in reflectance, and indices that need reflectance and lack it."""
    for _, places, index in derivations:
        _check_reflectance(index, [bands[place] for place in places])
    pieces = [piece for band in bands for piece in band.pieces]
    raw = [piece for piece in pieces if piece.units == "counts" and piece.scale == 1]
    if raw and any(piece.units == "reflectance" and piece.scale != 1 for piece in pieces):
        raise HemsegError(
            f"{raw[0].source.name} has no metadata to turn its values into reflectance, as the scene's other products "
            "have; download its metadata file into its folder"
        )


def _check_reflectance(index: Index | None, bands: Sequence[Band]) -> None:
    """Refuse to compute an index that has constants in its formula from whole numbers."""
    if index and not index.scale_free and any(band.source.dtype.kind != "f" and band.scale == 1 for band in bands):
        raise HemsegError(
            f"{index.name} needs reflectance from 0 to 1, but {bands[0].source.name} holds unscaled whole numbers; "
            "give --scale, such as 0.0001, and any --offset"
        )
