"""What class models see of a pixel: standardised or reduced bands, their logs, their local means and texture."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, affine, if_greater, load, log2, maximum, minimum, padded, store, two_dots
from hemseg.kernels.neighbourhoods import local_means, local_variances

#: Bands beyond this many standard deviations are clipped, so that squares stay finite.
_LIMIT = 1e6
#: Local standard deviations under this many knees count as smooth.
_SMOOTH = 0.4
#: The largest texture input, a standard deviation of about three knees. More than that is an edge, however strong.
ROUGHEST = 3.0


@dataclass(frozen=True, eq=False)
class Features:
    """linear = projection @ (bands - centre), with shapes (feature, band) and (band,).

    With `dark` and `knee` (feature,), compressed = ±log2(1 + |linear - dark| / knee): shading and speckle multiply a
    surface's brightness above the darkest object's, and the log makes them add.
    """

    centre: np.ndarray
    projection: np.ndarray
    dark: np.ndarray | None = None
    knee: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.projection)

    @property
    def n_inputs(self) -> int:
        """How many planes `Pixels.inputs` holds."""
        return len(self) * (2 if self.knee is None else 3)

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = affine(self.projection, np.zeros(len(self)))
        used = (weights[::2, :-1] != 0) | (weights[1::2, :-1] != 0)
        spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
        return self.centre.astype(np.float32), weights, spans

    def project(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(y, feature, x) linear features of (band, y, x) values, and (y, x) 1 or 0 for valid or not; rows padded."""
        return _project(np.ascontiguousarray(values, np.float32), *self._packed, len(self), padded(values.shape[2]))

    def compress(self, linear: np.ndarray) -> np.ndarray:
        if self.dark is None or self.knee is None:
            return linear
        return _compress(linear, self.dark.astype(np.float32), (1 / self.knee).astype(np.float32))


class Around(NamedTuple):
    """Each band's mean and variance over 5×5 pixels, as (band, y, x)."""

    means: np.ndarray
    variances: np.ndarray


class Pixels:
    """One array of pixels, and each (y, feature, x) view of it that a class model asks for, computed once."""

    def __init__(self, values: np.ndarray, features: Features, around: Around | None = None) -> None:
        """`values` is (band, y, x). A table of scattered pixels brings what lies `around` them."""
        self.values, self.features, self._around = values, features, around
        self.linear, self.valid = features.project(values)

    @property
    def width(self) -> int:
        """Pixels in a row, without padding."""
        return self.values.shape[2]

    @cached_property
    def own(self) -> np.ndarray:
        """The pixels' features."""
        return self.features.compress(self.linear)

    def _means(self) -> np.ndarray:
        return self.features.project(self._around.means)[0] if self._around else local_means(self.linear, self.valid)

    @property
    def around(self) -> np.ndarray:
        """The features of their 5×5 means."""
        return self.features.compress(self._means())

    @cached_property
    def inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What a classifier reads: `own`, `around`, and the log of each band's 5×5 spread, unless reduced."""
        features, means = self.features, self._means()
        around = features.compress(means)
        if features.knee is None:
            return self.own, around, np.empty((len(self.valid), 0, self.valid.shape[1]), np.float32)
        if self._around:  # unreduced features are single bands, so their variances only scale
            variances = Features(0 * features.centre, features.projection**2).project(self._around.variances)[0]
        else:
            variances = local_variances(self.linear, self.valid, means)
        return self.own, around, _texture(variances, (_SMOOTH * features.knee).astype(np.float32) ** -2)

    def table(self, planes: np.ndarray) -> np.ndarray:
        """The valid pixels of (y, plane, x) `planes`, as (pixel, plane)."""
        return planes.transpose(0, 2, 1)[self.valid > 0]

    @property
    def band_table(self) -> np.ndarray:
        """The valid pixels as (pixel, band)."""
        return self.values.transpose(1, 2, 0)[self.valid[:, : self.width] > 0]

    @property
    def feature_table(self) -> np.ndarray:
        """The valid pixels' `inputs`, as (pixel, input)."""
        return np.hstack([self.table(planes) for planes in self.inputs])


@kernel
def _project(
    values: np.ndarray, centre: np.ndarray, weights: np.ndarray, spans: np.ndarray, count: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    bands, height, filled = values.shape
    linear = np.empty((height, count, width), np.float32)
    valid = np.empty((height, width), np.float32)
    centred = np.full((1, bands, width), np.nan, np.float32)
    for y in range(height):
        for band in range(bands):
            source, target, middle = values[band, y], centred[0, band], centre[band]
            for x in range(filled):
                target[x] = source[x] - middle
        for x in range(0, width, LANES):
            seen = if_greater(load(centred, (0, 0, x)), -np.inf, 1, 0)
            store(valid, (y, x), seen)
            for row in range(0, count, 2):
                a, b = two_dots(weights, row, centred, 0, x, spans[row // 2, 0], spans[row // 2, 1])
                store(linear, (y, row, x), seen * _clipped(a))
                if row + 1 < count:
                    store(linear, (y, row + 1, x), seen * _clipped(b))
    return linear, valid


@inlined
def _clipped(value: Lanes) -> Lanes:
    """Also turns NaN into a number."""
    return maximum(minimum(value, _LIMIT), -_LIMIT)


@kernel
def _compress(linear: np.ndarray, dark: np.ndarray, gain: np.ndarray) -> np.ndarray:
    height, count, width = linear.shape
    compressed = np.empty_like(linear)
    for y in range(height):
        for feature in range(count):
            for x in range(0, width, LANES):
                above = (load(linear, (y, feature, x)) - dark[feature]) * gain[feature]
                size = log2(f32(1) + maximum(above, 0 - above))
                store(compressed, (y, feature, x), if_greater(above, 0, size, 0 - size))
    return compressed


@kernel
def _texture(variances: np.ndarray, gain: np.ndarray) -> np.ndarray:
    height, count, width = variances.shape
    for y in range(height):
        for feature in range(count):
            for x in range(0, width, LANES):
                spread = 0.5 * log2(1 + gain[feature] * load(variances, (y, feature, x)))
                store(variances, (y, feature, x), minimum(spread, ROUGHEST))
    return variances
