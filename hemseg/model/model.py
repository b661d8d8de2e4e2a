"""A fitted model, and the job that applies it to a scene."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.inference.calibration import Calibration
from hemseg.inference.decisions import class_planes, entropy, modes
from hemseg.inference.hybrid import Prior, pixel_marginals
from hemseg.kernels.arrays import Array, require_shapes
from hemseg.legend import Legend
from hemseg.model.ensemble import Ensemble
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.scene import Reading, Scene

LAYERS = ("label", "probability", "entropy", "outlier", "observations")
_OUTLIER_LEGEND = Legend((0, 1), ("fits a class", "fits no class"), ("#dddddd", "#cc3311"))
_PRECISION = 1e-3
_MAX_TILE_BYTES = 8 << 30


@dataclass(frozen=True, eq=False)
class Reference:
    """The scene of the fit: each band's median, interquartile range and (2, band) middle 95%, and its pixels' median
    squared distance to the nearest component. A pixel beyond `outlier_distance` fits no class.
    """

    medians: Array
    spreads: Array
    ranges: Array
    typical_distance: float
    outlier_distance: float


@dataclass(frozen=True, eq=False)
class Classes:
    """What a fit learns. `means` (class, band) and `covariances` describe the classes in physical units.

    A covariance is held as its lower triangle, row by row. `record` says what was chosen and why, and `history` has
    a row for each EM iteration.
    """

    legend: Legend
    supervised: bool
    ensemble: Ensemble
    prior: Prior
    calibration: Calibration | None
    means: Array
    covariances: Array | None
    converged: bool
    history: list[dict[str, float]]
    record: dict[str, Any]


def lower_triangles(covariances: np.ndarray) -> np.ndarray:
    """(class, band, band) as `Classes` holds them. Many bands would make a model file large, so they get float32."""
    triangles = covariances[:, *np.tril_indices(covariances.shape[1])]
    return triangles.astype(np.float32 if covariances.shape[1] > 20 else np.float64)


@dataclass(frozen=True, eq=False)
class Model(Classes):
    """The classes, with the bands that they are of, how those were read, and what their scene was like."""

    bands: tuple[str, ...]
    reading: Reading
    reference: Reference

    def check(self) -> None:
        """Raise ValueError unless the parts, as a file gave them, fit each other."""
        classes, bands = len(self.legend), len(self.bands)
        self.ensemble.check(bands, classes)
        require_shapes(self, means=(classes, bands), covariances=(classes, bands * (bands + 1) // 2))
        require_shapes(self.reference, medians=(bands,), spreads=(bands,), ranges=(2, bands))
        if self.calibration:
            self.calibration.check(classes)
        if self.reference.typical_distance <= 0 or self.prior.draws > 10_000:
            raise ValueError("the typical distance or the number of draws is out of range")

    @property
    def covariance_matrices(self) -> np.ndarray | None:
        if self.covariances is None:
            return None
        matrices, (rows, columns) = np.empty((*self.means.shape, len(self.bands))), np.tril_indices(len(self.bands))
        matrices[:, rows, columns] = matrices[:, columns, rows] = self.covariances
        return matrices

    def smoothed(self, smoothing: float) -> "Model":
        """With this much of its context: 0 classifies each pixel by its own values alone."""
        if smoothing == 1:
            return self
        calibration = self.calibration if smoothing else None
        return replace(
            self, ensemble=self.ensemble.scaled(smoothing), prior=self.prior.scaled(smoothing), calibration=calibration
        )

    def job(self, scene: Scene, layers: Sequence[str], tile: int | None = None) -> Job:
        """The work of giving these `LAYERS` for a scene whose bands are the model's."""
        if unknown := set(layers) - set(LAYERS):
            raise HemsegError(f"there is no layer {min(unknown)!r}; choose from {', '.join(LAYERS)}")
        if "outlier" in layers and self.covariances is None:
            raise HemsegError("outliers need class statistics; give samples along with the probabilities")
        dates = _dates(scene)
        known = {
            "label": Layer("label", "class", self.legend),
            "probability": Layer("probability", "class probability", None, self.legend.names, "class", _PRECISION),
            "entropy": Layer("entropy", "entropy of the class probabilities, in nats", precision=_PRECISION),
            "outlier": Layer("outlier", "pixels that fit no class", _OUTLIER_LEGEND),
            "observations": Layer("observations", f"{'dates' if dates else 'bands'} observed", precision=1),
        }
        features = self.ensemble.features
        halo, period = max(self.prior.halo, features.halo), max(self.prior.period, features.period)
        floats = 2 * len(self.bands) + 4 * len(features) + 3 * len(self.legend)
        side = max(tile or tile_size(floats, halo), self.prior.step)
        _check_memory([min(length, side + 2 * halo) for length in scene.grid.shape], floats)
        kernel = partial(
            self._classify, tuple(layers), dates or [[band] for band in range(len(self.bands))], scene.grid
        )
        outputs = tuple(known[name] for name in layers)
        return Job(scene, outputs, kernel, self._digest(), side, halo, period, takes_gaps=True)

    def _digest(self) -> str:
        parts = _parts((self.legend, self.ensemble, self.prior, self.calibration, self.reference.outlier_distance))
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def _classify(
        self, layers: tuple[str, ...], dates: list[list[int]], grid: Grid, values: np.ndarray, window: Window
    ) -> Tile:
        """The layers over `window`. They are 0 in the part of its halo that only the features need."""
        features, prior = self.ensemble.features, self.prior
        rim = max(features.halo - prior.halo, 0) // max(prior.period, 4) * max(prior.period, 4)
        edges = zip(window, (rim, rim, -rim, -rim), grid.whole, strict=True)
        inner = Window(*(edge if edge == limit else edge + step for edge, step, limit in edges))
        place, tile = inner.within(window), {}
        for name, part in self._layers(layers, dates, values, place, inner).items():
            tile[name] = part
            if inner != window:
                tile[name] = np.zeros((*part.shape[:-2], *window.shape), part.dtype)
                tile[name][..., *place] = part
        return tile

    def _layers(
        self,
        layers: tuple[str, ...],
        dates: list[list[int]],
        values: np.ndarray,
        place: tuple[slice, slice],
        window: Window,
    ) -> Tile:
        pixels, width, tile = Pixels(values, self.ensemble.features).part(*place), window.shape[1], {}
        evidence, valid, strength = self.ensemble.evidence(pixels).beliefs, pixels.valid, pixels.strength
        if "outlier" in layers:
            far = self.ensemble.distances(pixels) > self.reference.outlier_distance
            tile["outlier"] = np.where(valid > 0, far, np.uint8(_OUTLIER_LEGEND.nodata))
        if "observations" in layers:
            counts = sum(np.isfinite(values[:, *place][bands]).any(0).astype(np.float32) for bands in dates)
            tile["observations"] = np.where(valid[:, :width] > 0, counts, np.float32("nan"))
        edges = pixels.edges() if self.prior.diffusion_sweeps else None
        del pixels  # inference reuses its memory, which is still in cache
        marginals = pixel_marginals(evidence, valid, self.prior, width, window.top, window.left, edges)
        if "label" in layers:
            codes = np.array(self.legend.codes, np.float32)
            tile["label"] = modes(marginals, valid, codes, float(self.legend.nodata)).astype(self.legend.dtype)
        if self.calibration and {"probability", "entropy"} & set(layers):
            marginals = self.calibration.apply(marginals, evidence, valid, strength)
        del evidence
        if "probability" in layers:
            tile["probability"] = class_planes(marginals, valid)
        if "entropy" in layers:
            tile["entropy"] = entropy(marginals, valid)
        return {name: tile[name][..., :width] for name in layers}


def _dates(scene: Scene) -> list[list[int]]:
    """The bands of each date, if there are several dates."""
    dates: dict[str, list[int]] = {}
    for band, record in enumerate(scene.records):
        if record.date:
            dates.setdefault(record.date, []).append(band)
    return list(dates.values()) if len(dates) > 1 else []


def _check_memory(shape: list[int], floats: int) -> None:
    if (needed := 4 * floats * shape[0] * shape[1]) > _MAX_TILE_BYTES:
        raise HemsegError(
            f"one tile of {shape[0]}×{shape[1]} pixels would need {needed / 2**30:.0f} GiB, past the limit of "
            f"{_MAX_TILE_BYTES >> 30}; use a smaller tile or fewer levels"
        )


def _parts(value: Any) -> list[bytes]:
    """Bytes that stand for `value`, the same in every process."""
    if hasattr(value, "predict_proba"):
        from joblib import hash as hash_of

        return [hash_of(value).encode()]
    if is_dataclass(value):
        return _parts(tuple(getattr(value, each.name) for each in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _parts(item)]
    return [value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()]
