"""Compute the views that `Features` specifies, for one array of pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemseg.features import pyramid, spectra
from hemseg.features.gaps import fill_gaps
from hemseg.features.spec import PYRAMID_BASE, Features, Pyramid, View
from hemseg.inference.hybrid import Edges
from hemseg.kernels.interpolation import enlarge
from hemseg.kernels.lanes import affine, padded
from hemseg.kernels.neighbourhoods import local_means

#: The "smoothed" view takes the finest variances as this level pools them.
TEXTURE_LEVEL = 3


class Pixels:
    """(band, y, x) `values` with NaN for gaps, and each view of them that is asked for, computed once.

    Views are (y, plane, x) float32 with padded rows. `valid` (y, x) is 1 for pixels with data and 0 for the rest.
    `strength` is the same, but under 1 for a pixel with more gaps than the model is used to.
    """

    def __init__(self, values: np.ndarray, features: Features) -> None:
        self.values, self.features = np.ascontiguousarray(values, np.float32), features
        self.width = values.shape[2]
        shares, partial = spectra.observed_shares(self.values, padded(self.width))
        self._shares = shares
        self.valid = self.strength = np.floor(shares) if partial else shares
        if features.gaps and partial:
            self.values = self.values.copy()
            fill_gaps(self.values, shares, features.gaps)
            self.valid = np.ceil(shares)
            self.strength = np.minimum(shares / np.float32(features.gaps.usual_share), 1) ** np.float32(
                features.gaps.decay
            )
        self._views: dict[str, np.ndarray] = {}
        self._levels: list[tuple[np.ndarray, np.ndarray]] = []

    def view(self, name: View) -> np.ndarray:
        if name not in self._views:
            self._views[name] = getattr(self, f"_{name}")()
        return self._views[name]

    def planes(self, views: Sequence[View]) -> np.ndarray:
        """Several views as one array."""
        return np.concatenate([self.view(name) for name in views], 1) if len(views) > 1 else self.view(views[0])

    def table(self, views: Sequence[View], where: Any = None) -> np.ndarray:
        """The views as (pixel, plane) rows: at `where`, an index into (y, x), or else at the valid pixels."""
        where = self.valid > 0 if where is None else where
        return np.hstack([self.view(name).transpose(0, 2, 1)[where] for name in views])

    def coarse_pyramid(self) -> np.ndarray:
        """The "pyramid" view at the size of its finest level."""
        if "coarse" in self._views:
            return self._views["coarse"]
        planes = self._level(self._spec.depth)[0]
        for level in range(self._spec.depth - 1, PYRAMID_BASE - 1, -1):
            own = self._level(level)[0]
            planes = np.concatenate([own, enlarge(planes, 2, len(own), own.shape[2])], 1)
        return self._views.setdefault("coarse", planes)

    def edges(self) -> Edges | None:
        """What tells inference where the scene's edges are; None without a pyramid."""
        spec = self.features.pyramid
        return Edges(self._level(0)[1], spec.edge_axes, spec.typical_step) if spec else None

    def part(self, rows: slice, columns: slice) -> "Pixels":
        """Some of the pixels, with the views that they have here. The slices start at multiples of four."""
        whole = (rows.stop - rows.start, columns.stop - columns.start) == (len(self.valid), self.width)
        return self if whole else _Part(self, rows, columns)

    @property
    def _spec(self) -> Pyramid:
        assert self.features.pyramid is not None
        return self.features.pyramid

    def _level(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """A level's means and log variances, and its weighted planes."""
        spec, count = self._spec, len(self._spec.axes)
        if not self._levels:
            planes = pyramid.pixel_level(self.view("components"), self.valid, affine(spec.axes, spec.offsets), count)
            self._levels.append((planes[:, 1 : count + 1], planes))
        width = self.width
        for above in range(1, level + 1):
            width = width // 2 + 1
            if above == len(self._levels):
                sums = pyramid.halve(self._levels[-1][1], padded(width))
                self._levels.append(pyramid.describe(sums, count, spec.floors.astype(np.float32)))
        return self._levels[level]

    def _bands(self) -> np.ndarray:
        planes = np.zeros((len(self.valid), len(self.values), self.valid.shape[1]), np.float32)
        planes[:, :, : self.width] = self.values.transpose(1, 0, 2)
        return planes

    def _spectrum(self) -> np.ndarray:
        return spectra.project(self.values, self.valid, self.features, compressed=True)

    def _linear(self) -> np.ndarray:
        return spectra.project(self.values, self.valid, self.features, compressed=False)

    def _coverage(self) -> np.ndarray:
        return 4 * self._shares[:, None]

    def _components(self) -> np.ndarray:
        reduction = self.features.reduction
        return self.view("spectrum") if reduction is None else spectra.transform(self.view("spectrum"), reduction)

    def _axes(self) -> np.ndarray:
        return np.ascontiguousarray(self._level(0)[0])

    def _pyramid(self) -> np.ndarray:
        return enlarge(self.coarse_pyramid(), 1 << PYRAMID_BASE, *self.valid.shape)

    def _smoothed(self) -> np.ndarray:
        count, first = len(self._spec.axes), self._level(1)[0]
        texture = self._level(TEXTURE_LEVEL)[0][:, count : count + 2] * self._spec.texture_gain[:, None]
        texture = enlarge(texture.astype(np.float32), 1 << (TEXTURE_LEVEL - 1), len(first), first.shape[2])
        smoothed = enlarge(np.concatenate([first[:, :count], texture], 1), 2, *self.valid.shape)
        return pyramid.keep_edges(smoothed, self._level(0)[1], count, self._spec.edge_steps * self._spec.typical_step)

    def _window(self) -> np.ndarray:
        window, knee, linear = self.features.window, self.features.knee, self._linear()
        assert window is not None
        means = local_means(linear, self.valid, window.radius)
        if knee is None:
            return means
        variances = np.maximum(local_means(linear * linear, self.valid, window.radius) - means * means, 0)
        spreads = np.log2(1 + variances * (window.smooth * knee[:, None]).astype(np.float32) ** -2) / 2
        return np.concatenate([spectra.compress(means, self.features), np.minimum(spreads, window.roughest)], 1)


class _Part(Pixels):
    """Features read far around a pixel, but classifiers and inference need not work there."""

    def __init__(self, whole: Pixels, rows: slice, columns: slice) -> None:
        self._whole, self._rows, self._columns, self._views = whole, rows, columns, {}
        self.values, self.features = whole.values[:, rows, columns], whole.features
        self.width = self.values.shape[2]
        self.valid = _cropped(whole.valid, rows, columns)
        self.strength = self.valid if whole.strength is whole.valid else _cropped(whole.strength, rows, columns)

    def view(self, name: View) -> np.ndarray:
        if name not in self._views and name != "pyramid":
            self._views[name] = _cropped(self._whole.view(name), self._rows, self._columns)
        return super().view(name)

    def coarse_pyramid(self) -> np.ndarray:
        node = 1 << PYRAMID_BASE
        rows, columns = (slice(each.start // node, each.stop // node + 1) for each in (self._rows, self._columns))
        return _cropped(self._whole.coarse_pyramid(), rows, columns)

    def edges(self) -> Edges | None:
        edges = self._whole.edges()
        return edges and edges._replace(guide=_cropped(edges.guide[:, : edges.axes + 1], self._rows, self._columns))


def _cropped(planes: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """A copy of part of (y, ..., x) planes, in rows padded with 0."""
    part = planes[rows, ..., columns]
    copy = np.empty((*part.shape[:-1], padded(part.shape[-1])), np.float32)
    copy[..., : part.shape[-1]], copy[..., part.shape[-1] :] = part, 0
    return copy
