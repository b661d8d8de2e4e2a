"""Tell fill from true values.

Fill is one value in every band. A sample of the scene shows which such values lie far from all that was measured, and
those are fill wherever they turn up, in the sample or not. A value that the measurements run up to, as dark water does
to 0, is fill only in the solid areas that `solid` finds. So is a high value that is no usual one, as saturation gives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np

from hemseg.io.read.fill.solid import Areas, Rule, find_areas
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.sampling import cell_at, far_apart_first, sample_cells

#: Gives a new (band, y, x) float32 array of stored values, with NaN for declared gaps.
Read = Callable[[Window], np.ndarray]

#: Values that stand for fill even in one band alone, if they lie far from its others.
_SENTINELS = (-999, -9999, -32767, -32768, -99999, -(2**31), 32767, 65535, 2**31, 2**32, float(np.float32(1e20)))
#: Values that stand for fill only where all of several bands hold them.
_LESS_USUAL = (-1.0, 9999.0)
#: The digits of high values that are usual as fill, whatever power of ten they have since been scaled by.
_HIGH_DIGITS = ("255", "999", "9999", "99999", "32767", "32768", "65535", "214748", "429497")
#: A scene is looked at whole up to so many pixels and values, and beyond that in so many cells.
_WHOLE_PIXELS, _WHOLE_VALUES, _CELLS = 1 << 21, 1 << 24, 9
#: The sample grows, by at most so many cells, until it holds so many measured pixels.
_MORE_CELLS, _ENOUGH = 32, 4096
#: A picture with no more levels than this is a drawing or a map of classes, in which every value stands apart.
_FEW_LEVELS = 16
#: Fewer pixels of a value than this are chance. A value is solid if this share of its pixels have a like neighbour.
_FEW_PIXELS, _SOLID_SHARE = 16, 0.9
#: The measurements begin at their nearest hundredth, and none is near a value beyond half way there, or six levels.
_BULK, _NEAR_LEVELS = 0.01, 6
#: Resampling blends fill with the ground, so a few near pixels may be let pass: these shares of its rim and the scene.
_BLENDED_RIM, _BLENDED_SCENE = 0.02, 2e-4
#: Ground is close to a value within this share of its median distance.
_CLOSE = 0.15
#: Where ground clips, a quarter or more of the value's rim is close. On a blended rim, less than a sixth is.
_CLOSE_RIM = 0.2
#: The side of the squares in which a value that the sample did not meet is judged.
SQUARE = 128


@dataclass(frozen=True)
class Fill:
    """Where some bands hold undeclared fill."""

    #: Values that are fill wherever every band holds them.
    values: tuple[float, ...] = ()
    #: Bands, each with a value that is fill whatever the other bands hold.
    by_band: tuple[tuple[int, float], ...] = ()
    areas: tuple[Areas, ...] = ()
    #: Values that ground can clip to but the sample did not meet, each with the distance within which ground is close.
    #: They are fill but in the squares where such ground lies with them, as in a lake that the sample missed.
    unmet: tuple[tuple[float, float], ...] = ()
    #: The values that were seen to be fill, for the log.
    seen: tuple[float, ...] = field(default=(), compare=False)

    def blank(self, read: Read, window: Window, extent: Window, stored: np.ndarray | None = None) -> np.ndarray:
        """The values of `window` with NaN for fill. If they have been read, give them as `stored`, to be changed."""
        stored = read(window) if stored is None else stored
        if candidates := [*self.values, *(value for value, _ in self.unmet)]:
            probe = stored if np.isnan(stored[0].min()) else stored[0]  # one band rules out most windows
            least, most = np.fmin.reduce(probe, None), np.fmax.reduce(probe, None)
            for value in (value for value in candidates if least <= value <= most and (probe == value).any()):
                held = ((stored == value) | np.isnan(stored)).all(0)
                if (close := dict(self.unmet).get(value)) is not None and held.any():
                    held &= ~_clips_there(read, window, extent, value, close)
                np.copyto(stored, np.nan, where=held)
        for areas in self.areas:
            areas.blank(stored, window)
        for band, value in self.by_band:
            np.copyto(stored[band], np.nan, where=stored[band] == value)
        return stored


def _distance(stored: np.ndarray, value: float) -> np.ndarray:
    """How far each pixel lies from having `value` in every band."""
    return np.fmax.reduce(np.abs(stored - np.float32(value)))


def _perimeter(mask: np.ndarray) -> int:
    return sum(int(np.count_nonzero(np.diff(mask, axis=axis))) for axis in (0, 1))


def _clips_there(read: Read, window: Window, extent: Window, value: float, close: float) -> np.ndarray:
    """The pixels of `window` in squares whose ground runs up to `value`."""
    grid, clips = Grid(extent.bottom, extent.right), np.zeros(window.shape, bool)
    around = grid.padded(window, 0, SQUARE).overlap(extent)
    distance = _distance(read(around), value)
    for square in (tile.overlap(around) for tile in grid.tiles(SQUARE, touching=around)):
        part = distance[square.within(around)]
        near = np.count_nonzero((part > 0) & (part < close))
        clips[square.overlap(window).within(window)] = near > _CLOSE_RIM * _perimeter(part == 0)
    return clips


class _Sample:
    """Some windows of a scene. Of a pixel, only its least and greatest band values matter."""

    def __init__(self, patches: Sequence[np.ndarray]) -> None:
        self.patches = patches
        ends = [(np.fmin.reduce(patch), np.fmax.reduce(patch)) for patch in patches]
        self.low, self.high = (np.concatenate([pair[end].ravel() for pair in ends]) for end in (0, 1))
        #: For each window, the value of each pixel whose bands all agree, and NaN elsewhere.
        self.agreed = [np.where(low == high, low, np.nan) for low, high in ends]
        self.uniform = self.low[self.low == self.high]

    def solid_values(self) -> list[float]:
        """Those of the commonest uniform values whose pixels lie side by side, rather than scattered."""
        values, counts = np.unique(_thinned(self.uniform), return_counts=True)
        common = [float(values[place]) for place in np.argsort(-counts)[:4] if counts[place] >= _FEW_PIXELS]
        return [value for value in common if self._joined_share(value) > _SOLID_SHARE]

    def _joined_share(self, value: float) -> float:
        masks = [patch == value for patch in self.agreed]
        joined = sum(np.count_nonzero(m[:-1, :-1] & (m[1:, :-1] | m[:-1, 1:])) for m in masks)
        return joined / max(1, sum(np.count_nonzero(m[:-1, :-1]) for m in masks))

    def perimeter(self, value: float) -> int:
        return sum(_perimeter(patch == value) for patch in self.agreed)

    def count(self, value: float) -> int:
        return int(np.count_nonzero(self.uniform == value))


class _Measured:
    """The pixels of a sample that are neither gaps nor suspected of being fill."""

    def __init__(self, sample: _Sample, suspects: Sequence[float]) -> None:
        self.sample, low, high = sample, sample.low, sample.high
        kept = ~np.isnan(low)
        for value in suspects:
            kept &= (low != value) | (high != value)
        self.low: np.ndarray = low if kept.all() else low[kept]
        self.high: np.ndarray = high if kept.all() else high[kept]
        self.few_low, self.few_high = _thinned(self.low), _thinned(self.high)
        levels = np.unique(self.few_high)
        self.step = float(np.diff(levels).min()) if len(levels) > _FEW_LEVELS else 1.0
        self.is_drawing = len(levels) <= _FEW_LEVELS and bool((self.few_low == self.few_high).all())
        # A probability stands apart at both its ends, however confident it is.
        is_probability = len(sample.patches[0]) == 1 and {0, 1} <= set(suspects) and ((levels > 0) & (levels < 1)).all()
        self.is_drawing |= bool(is_probability)
        #: No pixel is lower than the first in every band, or higher than the second.
        self.limits = (float(self.high.min()), float(self.low.max())) if self.low.size else (0, 0)

    def distances(self, value: float) -> np.ndarray:
        """How far some of the pixels lie from having `value` in every band."""
        return np.maximum(self.few_high - value, value - self.few_low)

    def close_to(self, value: float) -> float:
        return max(_CLOSE * float(np.median(self.distances(value))), 1.5 * self.step)

    def is_suspect(self, value: float, bands: int) -> bool:
        """Whether lying far is enough to make fill of `value`. Saturation lies far too, and so may one band's least."""
        if _is_usual(value) or self.is_drawing:
            return True
        gap, spread = self.distances(value).min(), np.ptp(self.few_high)
        return gap > 1e4 * spread if value > self.limits[1] else bands > 1 or gap > spread

    def is_far(self, value: float) -> bool:
        """Whether an empty stretch parts `value` from the measurements, which would else run up to it."""
        if self.is_drawing:
            return value < 0 and value in _SENTINELS
        bulk, median = np.quantile(self.distances(value), (_BULK, 0.5))
        reach = max(bulk / 2, _NEAR_LEVELS * self.step)
        if max(self.limits[0] - value, value - self.limits[1]) >= reach:
            return True
        distances = np.maximum(self.high - value, value - self.low)
        near = np.sort(distances[distances < reach])
        if len(near) <= min(_BLENDED_RIM * self.sample.perimeter(value), _BLENDED_SCENE * len(distances)):
            return True
        # A small lake may be much darker than the bulk of the scene, and still stop well short of the value.
        return len(near) > 32 and near[0] > max(0.7 * near[32], 0.03 * median, _NEAR_LEVELS * self.step)


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) >> 15 | 1]


class Search(NamedTuple):
    """What is known of the bands in which fill is looked for."""

    dtype: np.dtype
    bands: int
    #: Their share of the effort that is spent on their scene.
    share: float
    #: Whether their files declare some nodata, and whether they are one date of a series.
    declared: bool
    dated: bool


def find_fill(read: Read, extent: Window, search: Search) -> Fill:
    """The fill in `extent`. The windows looked at depend on no file's blocks or array's chunks, so nor does it."""
    dtype, bands, share, declared, dated = search
    windows = _first_look(extent, search)
    whole = windows == [extent]
    sample = _Sample(_read_enough(read, windows, [] if whole else sample_cells(extent, _MORE_CELLS)))
    usual = [0.0, *map(float, _SENTINELS), *[255.0] * (dtype == np.uint8)]
    suspects = list(dict.fromkeys([*sample.solid_values(), *filter(sample.count, usual), *_repeated_ends(sample)]))
    measured = _Measured(sample, suspects)
    is_empty = not measured.low.size and suspects == [0] and sample.count(0) >= 256
    if is_empty and (bands > 1 or dated):  # a date with no data, or a scene that is all collar so far
        return Fill(tuple(usual), seen=(0,))
    candidates = list(dict.fromkeys([*suspects, *usual]))
    values = tuple(value for value in candidates if measured.is_suspect(value, bands) and measured.is_far(value))
    if bands > 1 and not whole and measured.low.size:  # one band may well reach these where the sample did not look
        beyond = (v for v in _LESS_USUAL if v not in candidates and not measured.limits[0] <= v <= measured.limits[1])
        values += tuple(filter(measured.is_far, beyond))
    seen = [value for value in values if value in suspects]
    by_band = _by_band(sample, seen) if bands > 1 else ()
    clipping = () if whole or measured.is_drawing else (0, 255, 32767, 65535)
    unmet = {value: measured.close_to(value) for value in values if value in clipping and value not in seen}
    seen += [value for _, value in by_band]
    fill = Fill(
        tuple(v for v in values if v not in unmet), by_band, (), tuple(unmet.items()), tuple(dict.fromkeys(seen))
    )
    for value in () if measured.is_drawing else sorted(set(candidates) - set(values)):
        if value == 0 or not measured.limits[0] < value < measured.limits[1]:
            # Only a closer look finds a missing tile among measurements that resemble it.
            seeds = windows if whole or declared else [*windows, *_closer_look(extent, round(64 * share))]
            rule = _rule(measured, value, bands, extent)
            fill = _with_areas(fill, read, extent, seeds, rule)
            if (
                rule.usual
                and value in suspects
                and _lies_anywhere([fill.blank(read, w, extent) for w in windows], rule)
            ):
                fill = replace(fill, values=(*fill.values, value), seen=(*fill.seen, value))
    return fill


def _first_look(extent: Window, search: Search) -> list[Window]:
    if prod(extent.shape) <= min(_WHOLE_PIXELS, _WHOLE_VALUES * search.share / search.bands):
        return [extent]
    cells = _CELLS * (4 if search.dtype.itemsize == 1 else 1)  # bytes often clip, if only in a few places
    count = max(1, round(cells * search.share))
    corners = [cell_at(extent.top, extent.left, extent), cell_at(extent.bottom - 1, extent.right - 1, extent)]
    return [*sample_cells(extent, count), *corners * (count > 1 or not search.declared)]


def _lies_anywhere(patches: Sequence[np.ndarray], rule: Rule) -> bool:
    """Whether much of the value is left, in runs whose neighbours are like any other pixel, as scan-line gaps are.

    Where ground clips to a value, the pixels beside it come closer to that value than others do.
    """
    held = ground = close = beside = close_beside = 0
    for distance in (_distance(patch, rule.value) for patch in patches):
        pairs = (distance[1:], distance[:-1]), (distance[:, 1:], distance[:, :-1])
        neighbours = np.concatenate([(a + b)[(a == 0) != (b == 0)] for a, b in pairs])
        held, ground = held + int((distance == 0).sum()), ground + int((distance > 0).sum())
        close += int(((distance > 0) & (distance < rule.close)).sum())
        beside, close_beside = beside + int((neighbours > 0).sum()), close_beside + int((neighbours < rule.close).sum())
    plentiful = held >= max(256, ground * (0.01 if rule.dark else 0.025))
    in_runs = 0 < beside < 1.3 * held
    return plentiful and in_runs and close < ground / 10 and close_beside / beside < 1.25 * close / ground + 0.02


def known_fill(bands: int) -> Fill:
    """The fill of class probabilities, which needs no search: they cannot all be 0, or all be a type's extreme."""
    return Fill((0, 255, *_SENTINELS) if bands > 1 else tuple(value for value in _SENTINELS if value < 0))


def _is_usual(value: float) -> bool:
    return value in (0, -1, *_SENTINELS) or f"{value:.6g}".partition("e")[0].replace(".", "").strip("0") in _HIGH_DIGITS


def _read_enough(read: Read, windows: Sequence[Window], more: Sequence[Window]) -> list[np.ndarray]:
    patches, varied = [], 0
    for number, window in enumerate([*windows, *(far_apart_first(more) if more else ())]):
        if number >= len(windows) and varied >= _ENOUGH:
            break
        patches.append(read(window))
        if more:
            varied += int(np.count_nonzero(np.abs(np.diff(np.fmax.reduce(patches[-1]))) > 0))
    return patches


def _repeated_ends(sample: _Sample) -> list[float]:
    """The least and greatest values, if many pixels have them in every band."""
    ends = {float(np.fmin.reduce(sample.low)), float(np.fmax.reduce(sample.high))}
    return sorted(end for end in ends if sample.count(end) >= _FEW_PIXELS)


def _by_band(sample: _Sample, fills: Sequence[float]) -> tuple[tuple[int, float], ...]:
    """Bands of one scene may have different collars, or lack different pixels."""
    found = []
    differs = sample.low != sample.high
    for value in dict.fromkeys([*fills, *map(float, _SENTINELS)]):
        if not (differs & ((sample.low == value) | (sample.high == value))).any():
            continue
        for band in range(len(sample.patches[0])):
            patches = [patch[band : band + 1] for patch in sample.patches]
            held = any((patch == value).any() for patch in patches)
            if held and _Measured(_Sample(patches), [value, *fills]).is_far(value):
                found.append((band, value))
    return tuple(found)


def _closer_look(extent: Window, count: int) -> list[Window]:
    """Cells all over `extent`, and along its four sides."""
    inner = sample_cells(extent, max(count, 1))
    rim = [cell_at(row, cell.left, extent) for cell in inner for row in (extent.top, extent.bottom - 1)]
    rim += [cell_at(cell.top, column, extent) for cell in inner for column in (extent.left, extent.right - 1)]
    return list(dict.fromkeys([*inner, *rim]))


def _rule(measured: _Measured, value: float, bands: int, extent: Window) -> Rule:
    # Values do not clip at 0 if they lie on both sides of it, as an index's do.
    inside = min(np.mean(measured.few_low > value), np.mean(measured.few_high < value)) > 0.01
    close = measured.close_to(value)
    dark = value == 0 or value <= measured.limits[0]
    # Beside fill lies any ground, or a blend with it. Only in a picture is a collar along a dark coast to be expected.
    most_close = 0.5 if bands >= 3 else min(0.5, _CLOSE_RIM + float(np.mean(measured.distances(value) < close)))
    picture, any_shape = bands >= 3, bool(bands >= 3 or inside)
    return Rule(value, close, most_close, Grid(*extent.shape), dark, _is_usual(value), picture, any_shape)


def _with_areas(fill: Fill, read: Read, extent: Window, seeds: Sequence[Window], rule: Rule) -> Fill:
    areas = find_areas(lambda window: fill.blank(read, window, extent), extent, seeds, rule)
    return replace(fill, areas=(*fill.areas, areas), seen=(*fill.seen, rule.value)) if areas.cells else fill
