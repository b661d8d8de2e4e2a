"""What is no measurement: quality bands, cloud masks, and the account of nodata in the log."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.io.read.bands import is_placeholder, is_sensor_band, listing
from hemseg.io.read.blocks import Block, Source, band_gaps, sample, sample_windows
from hemseg.io.read.stack import Band, BandStack
from hemseg.tiling.grid import Window

log = logging.getLogger(__name__)

_QUALITY = re.compile(
    r"(?<![a-z0-9])(c?fmask|scl|b?qa\d*|qc|quality|udm2?|msk|(cloud|data)?[ _]?mask|clm|clp|cld|snw)(?![a-z0-9])",
    re.IGNORECASE,
)
_FMASK_CODES = (0, 1, 2, 3, 4, 255)


def without_quality_bands(members: Sequence[Band]) -> list[Band]:
    """Leave out bands of flags, unless there is nothing else."""
    flags = {band for band in members if _QUALITY.search(band.name) and not is_sensor_band(band.name)}
    flags |= _unnamed_fmask(members)
    if len(flags) == len(members):
        return list(members)
    if names := [band.name for band in members if band in flags]:
        log.info("Quality flags are no features, so left out: %s (--mask applies them)", listing(names))
    return [band for band in members if band not in flags]


def _unnamed_fmask(members: Sequence[Band]) -> set[Band]:
    """Landsat stacks carry Fmask with a nodata value of its own, 255, and often with no name."""
    odd = [band for band in members if band.nodata == 255]
    if len(odd) != 1 or len(members) == 1 or not is_placeholder(odd[0].name):
        return set()
    return set(odd) if np.isin(sample(odd[0].source, [odd[0].index]), _FMASK_CODES).all() else set()


class _Flags(Source):
    """A band whose flagged pixels are gaps: those with one of `values` or `bits`, or else any but 0."""

    masked = True

    def __init__(self, band: Band, values: Sequence[int], bits: Sequence[int]) -> None:
        self.band, self.values, self.bits = band, tuple(values), sum(1 << bit for bit in set(bits))
        source = band.source
        self.name, self.grid, self.block_shape, self.files = source.name, source.grid, source.block_shape, source.files
        self.dtype = np.dtype(bool)

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        (flags,) = self.band.source.load((self.band.index,), window).values
        flagged = np.isin(flags, self.values) if self.values or self.bits else flags != 0
        if self.bits:
            flagged |= (np.nan_to_num(flags).astype(np.int64) & self.bits) != 0
        return Block(flagged[None], flagged)

    def fingerprint(self) -> str:
        return repr((self.band.source.fingerprint(), self.band.index, self.values, self.bits))


def as_mask(band: Band, values: Sequence[int], bits: Sequence[int]) -> Band:
    width = min(8 * band.source.dtype.itemsize, 63)
    if any(not 0 <= bit < width for bit in bits):
        raise HemsegError(
            f"--mask-bits is {', '.join(map(str, bits))}, but {band.source.name} has bits 0 to {width - 1}; "
            "give the positions of bits, not their values"
        )
    return replace(band, source=_Flags(band, values, bits), index=0, nodata=None, scale=1.0, offset=0.0)


def log_gaps(scene: BandStack) -> None:
    """Count nodata, and name the band that costs the most. A large scene is only sampled."""
    gapless = not scene.collar and all(
        band.nodata is None and band.source.dtype.kind != "f" and not band.source.masked for band in scene.members
    )
    if not log.isEnabledFor(logging.INFO) or (gapless and not scene.mask and len(scene.groups) == 1):
        return
    windows = sample_windows(scene.grid, scene.block_shape, sum(band.source.dtype.itemsize for band in scene.members))
    seen, lost, by_band = 0, 0, np.zeros(len(scene.bands), int)
    for window in windows:
        gaps = np.count_nonzero(np.isnan(scene.read(window)[0]))
        seen, lost = seen + window.shape[0] * window.shape[1], lost + int(gaps)
        by_band += _gaps_by_band(scene, window) if gaps else 0
    if scene.collar:
        log.info(
            "A corner is %s in every band and no nodata is declared: such pixels are nodata (see --nodata)",
            " or ".join(map(str, scene.collar)),
        )
    if lost or scene.collar:
        pixels = "pixels" if seen == scene.grid.height * scene.grid.width else "pixels in a sample"
        worst = f"; {scene.bands[by_band.argmax()]} costs the most, {by_band.max():,}" if np.ptp(by_band) else ""
        log.info("Nodata: %s of %s %s (%.1f%%)%s", f"{lost:,}", f"{seen:,}", pixels, 100 * lost / seen, worst)


def _gaps_by_band(scene: BandStack, window: Window) -> np.ndarray:
    """Each band's own gaps under `window`, in the scene's pixels."""
    counts = np.zeros(len(scene.bands), int)
    for places, group in scene.groups:
        relative = ~group.grid.transform * scene.grid.transform
        corners = np.rint([relative * (window.left, window.top), relative * (window.right, window.bottom)])
        (left, top), (right, bottom) = np.sort(corners, axis=0).clip(0, group.grid.shape[::-1]).astype(int).tolist()
        if top == bottom or left == right:
            continue
        for place, values in zip(places, group.stored(Window(top, left, bottom, right)).values, strict=True):
            gaps = band_gaps(values, scene.members[place].nodata)
            counts[place] = 0 if gaps is None else round(np.count_nonzero(gaps) / abs(relative.determinant))
    return counts
