"""The options that say how a scene's files are read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any, Literal, cast

from hemseg.errors import HemsegError
from hemseg.settings import setting


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `open_scene`. A list may also be given as one value, or as text with commas."""

    bands: Sequence[str | int] | None = setting(
        None,
        "Bands to use, by name, common name, number or index: B4,nir,NDVI or 1-3,7.  [default: all measurements]",
        "LIST",
    )
    aoi: Any = setting(None, "Map only the area within these polygons.", "FILE[:LAYER]")
    nodata: float | Sequence[float] | Literal["none"] | None = setting(
        None, "The stored values that mark nodata.  [default: what the files declare, and fill]", "V[,V...]|none"
    )
    mask: str | Path | Sequence[str | Path] | None = setting(
        None,
        "Leave out pixels where this raster is not 0; may be repeated. 'none' keeps what quality bands flag.",
        "FILE[:BAND]|none",
        repeated=True,
    )
    mask_values: Sequence[int] | None = setting(
        None, "Leave out only pixels with these values in the mask: 3,8,9.", "LIST"
    )
    mask_bits: Sequence[int] | None = setting(
        None, "Leave out only pixels with one of these bits set in the mask, counted from 0.", "LIST"
    )
    scale: float | Sequence[float] | None = setting(
        None, "Multiply stored values by this, for all bands or for each.  [default: the files' tags]", "X[,X...]"
    )
    offset: float | Sequence[float] | None = setting(None, "Then add this.  [default: the files' tags]", "X[,X...]")
    resolution: float | None = setting(
        None, "Pixel size, in the units of the CRS.  [default: that of the finest file]", "SIZE"
    )

    def __post_init__(self) -> None:
        for name, kind in {"bands": str, "mask_values": int, "mask_bits": int, "scale": float, "offset": float}.items():
            object.__setattr__(self, name, _parse_list(name, getattr(self, name), kind))
        object.__setattr__(self, "nodata", _parse_nodata(self.nodata))
        if self.mask is not None:
            object.__setattr__(self, "mask", tuple(self.mask) if isinstance(self.mask, list | tuple) else (self.mask,))
        if (self.mask_values or self.mask_bits) and not self.mask_files:
            raise HemsegError("--mask-values and --mask-bits need a mask; add --mask FILE[:BAND]")
        if isinstance(self.scale, tuple) and 0 in self.scale:
            raise HemsegError("--scale is 0, which would erase the scene; give the factor that makes physical units")
        if self.resolution is not None and not (self.resolution > 0 and isfinite(self.resolution)):
            raise HemsegError(f"--resolution is {self.resolution}, but must be above 0")

    @property
    def mask_files(self) -> tuple[str | Path, ...]:
        return tuple(mask for mask in cast(tuple, self.mask or ()) if not _is_none(mask))

    @property
    def quality_masks(self) -> bool:
        """Whether quality bands hide what they flag."""
        return not any(map(_is_none, cast(tuple, self.mask or ())))

    @property
    def nodata_values(self) -> tuple[float, ...]:
        """Those that are finite, since NaN and infinity are always nodata."""
        return tuple(filter(isfinite, self.nodata)) if isinstance(self.nodata, tuple) else ()


def _is_none(given: Any) -> bool:
    return isinstance(given, str) and given.strip().lower() == "none"


def _parse_list(name: str, given: Any, kind: type) -> tuple | None:
    if given is None:
        return None
    try:
        parsed = tuple(kind(item) for item in _items(given) if str(item).strip())
        if kind is float and not all(map(isfinite, parsed)):
            raise ValueError(given)
    except ValueError as error:
        numbers = "whole numbers" if kind is int else "numbers"
        raise HemsegError(
            f"--{name.replace('_', '-')} is {given!r}, but takes {numbers} with commas between"
        ) from error
    return parsed or None


def _parse_nodata(given: Any) -> tuple[float, ...] | str | None:
    if given is None or _is_none(given):
        return None if given is None else "none"
    try:
        return tuple(map(float, _items(given)))
    except (TypeError, ValueError) as error:
        raise HemsegError(f"--nodata is {given!r}, but takes numbers with commas between, or 'none'") from error


def _items(given: Any) -> Iterable[Any]:
    return given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
