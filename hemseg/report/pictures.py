"""The pictures of a report, painted from thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from hemseg.assessment.thumbnails import EMPTY
from hemseg.legend import Legend
from hemseg.tiling.grid import Window

_RIGHT, _WRONG = "#4477aa", "#e8452c"
_ENTROPY_RAMP = ("#fffdf5", "#fdc871", "#e3583a", "#7b1d6b", "#120a32")


@dataclass(frozen=True)
class Panel:
    """A (y, x, 4) uint8 picture, with a `key` of (colour, label), or a `ramp` of colours between two labels."""

    title: str
    caption: str
    rgba: np.ndarray
    key: Sequence[tuple[str, str]] = ()
    ramp: tuple[Sequence[str], str, str] | None = None
    #: A part to outline, in the picture's pixels.
    outline: Window | None = None


def _rgba(colours: Sequence[str]) -> np.ndarray:
    return np.array([[*bytes.fromhex(colour[1:7]), 255] for colour in colours], np.uint8)


def paint(indices: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    """`EMPTY` is transparent."""
    return np.vstack([_rgba(colours), np.zeros(4, np.uint8)])[indices]


def map_panel(codes: np.ndarray, legend: Legend, caption: str = "", outline: Window | None = None) -> Panel:
    key = list(zip(legend.colours, legend.names, strict=True))
    return Panel("Map", caption, paint(legend.indices(codes), legend.colours), key, outline=outline)


def marks_panel(
    title: str, caption: str, marks: np.ndarray, key: Sequence[tuple[str, str]], under: np.ndarray
) -> Panel:
    """Indices into `key`, over a pale copy of the picture `under`. Marks too small to see are enlarged."""
    for _ in range(max(marks.shape) // 200):
        if np.mean(marks != EMPTY) < 0.01:
            marks = _grown(marks)
    rgba = under.copy()
    rgba[..., :3] = 215 + under[..., :3].mean(-1, keepdims=True) * (40 / 255)
    return Panel(title, caption, np.where((marks != EMPTY)[..., None], paint(marks, [c for c, _ in key]), rgba), key)


def errors_panel(wrong: np.ndarray, under: np.ndarray) -> Panel:
    """`wrong` is 1, 0 or `EMPTY`."""
    key = [(_RIGHT, "agrees with the reference"), (_WRONG, "disagrees")]
    return marks_panel("Errors", "Scored pixels, enlarged if they are few.", wrong, key, under)


def _grown(marks: np.ndarray) -> np.ndarray:
    padded, (height, width) = np.pad(marks, 1, constant_values=EMPTY), marks.shape
    around = reduce(np.maximum, (padded[y : y + height, x : x + width] for y in range(3) for x in range(3)))
    return np.where(marks == EMPTY, around, marks)


def stretch(bands: np.ndarray) -> np.ndarray:
    """Three (y, x) bands as red, green and blue, each from its 2nd to its 98th percentile. NaN is transparent."""
    valid = ~np.isnan(bands).any(axis=0)
    low, high = np.percentile(bands[:, valid][:, ::7], (2, 98), axis=1) if valid.any() else np.zeros((2, 3))
    scaled = (np.nan_to_num(np.moveaxis(bands, 0, -1)) - low) / np.where(high > low, high - low, 1)
    return (255 * np.dstack([scaled.clip(0, 1), valid])).astype(np.uint8)


def entropy_panel(entropy: np.ndarray, caption: str) -> Panel:
    """NaN is transparent."""
    top = max(float(np.nanmax(entropy, initial=0)), 0.01)
    steps, stops = np.linspace(0, 1, 64), np.linspace(0, 1, len(_ENTROPY_RAMP))
    table = np.stack([np.interp(steps, stops, channel) for channel in _rgba(_ENTROPY_RAMP).T], axis=1).astype(np.uint8)
    rgba = table[np.rint(np.nan_to_num(entropy).clip(0) * (63 / top)).astype(np.intp)]
    rgba[np.isnan(entropy)] = 0
    return Panel(
        "Entropy", f"{caption}Dark where the class is in doubt.", rgba, ramp=(_ENTROPY_RAMP, "0", f"{top:.2f}")
    )
