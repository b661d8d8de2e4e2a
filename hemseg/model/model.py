"""A fitted model, and the job that applies it to a scene."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hemseg.classifiers.trees import Estimator
from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.inference.calibration import calibrate
from hemseg.inference.decisions import class_planes, entropy, modes
from hemseg.inference.hybrid import Prior, pixel_marginals
from hemseg.legend import Legend
from hemseg.model.leaves import Leaves
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile, tile_size
from hemseg.tiling.scene import Reading, Scene

LAYERS = ("label", "probability", "entropy", "outlier")
_OUTLIER_LEGEND = Legend((0, 1), ("fits a class", "fits no class"), ("#dddddd", "#cc3311"))
_MAX_TILE_BYTES = 8 << 30


@dataclass(frozen=True, eq=False)
class Reference:
    """The scene of the fit: each band's median, interquartile range and (2, band) middle 95%, and its pixels' median
    squared distance to the nearest component. A pixel beyond `outlier_distance` fits no class.
    """

    medians: np.ndarray = field(default_factory=lambda: np.empty(0))
    spreads: np.ndarray = field(default_factory=lambda: np.empty(0))
    ranges: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    typical_distance: float = 1.0
    outlier_distance: float = 1.0


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that a fit gives.

    `means` (class, band) and `covariances` (class, band, band) describe the classes in physical units.
    `record` says what was chosen and why, and `history` has a row for each EM iteration.
    """

    bands: tuple[str, ...]
    legend: Legend
    leaves: Leaves
    prior: Prior
    means: np.ndarray
    covariances: np.ndarray | None
    supervised: bool
    calibration: np.ndarray | None = None
    reference: Reference = field(default_factory=Reference)
    reading: Reading = field(default_factory=Reading)
    converged: bool = True
    history: list[dict[str, float]] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)

    def without_context(self) -> "Model":
        """Each pixel by its own values alone."""
        alone = Prior(levels=0, coupling=0.0, coarse_sweeps=0, pixel_sweeps=0)
        return replace(self, leaves=self.leaves.per_pixel(), prior=alone, calibration=None)

    def job(self, scene: Scene, layers: Sequence[str], tile: int | None = None) -> Job:
        """The work of giving these `LAYERS` for a scene whose bands are the model's."""
        if unknown := set(layers) - set(LAYERS):
            raise HemsegError(f"there is no layer {min(unknown)!r}; choose from {', '.join(LAYERS)}")
        if "outlier" in layers and self.covariances is None:
            raise HemsegError("outliers need class statistics; give samples along with the probabilities")
        known = {
            "label": Layer("label", "class", self.legend),
            "probability": Layer("probability", "class probability", None, self.legend.names, "class", 1e-4),
            "entropy": Layer("entropy", "entropy of the class probabilities, in nats", precision=1e-4),
            "outlier": Layer("outlier", "pixels that fit no class", _OUTLIER_LEGEND),
        }
        floats = 2 * len(self.bands) + 2 * self.leaves.features.n_inputs + 6 * len(self.legend)
        side = max(tile or tile_size(floats), self.prior.step)
        self._check_memory(scene, side, floats)
        kernel = partial(self._classify, tuple(layers))
        return Job(
            scene,
            tuple(known[name] for name in layers),
            kernel,
            self._digest(),
            side,
            self.prior.halo,
            self.prior.period,
        )

    def _check_memory(self, scene: Scene, side: int, floats: int) -> None:
        height, width = (min(length, side + 2 * self.prior.halo) for length in scene.grid.shape)
        if (needed := 4 * floats * height * width) > _MAX_TILE_BYTES:
            raise HemsegError(
                f"one tile of {height}×{width} pixels would need {needed / 2**30:.0f} GiB, past the limit of "
                f"{_MAX_TILE_BYTES >> 30}; use a smaller tile or fewer levels"
            )

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for part in _parts((self.legend, self.leaves, self.prior, self.calibration, self.reference.outlier_distance)):
            digest.update(part)
        return digest.hexdigest()

    def _classify(self, layers: tuple[str, ...], values: np.ndarray, window: Window) -> Tile:
        pixels, width, tile = Pixels(values, self.leaves.features), values.shape[2], {}
        evidence, valid = self.leaves.evidence(pixels).beliefs, pixels.valid
        if "outlier" in layers:
            far = self.leaves.distances(pixels) > self.reference.outlier_distance
            tile["outlier"] = np.where(valid > 0, far, np.uint8(_OUTLIER_LEGEND.nodata))
        del pixels  # inference reuses its memory, which is still in cache
        marginals = pixel_marginals(evidence, valid, self.prior, width, window.top, window.left)
        if "label" in layers:
            codes = np.array(self.legend.codes, np.float32)
            tile["label"] = modes(marginals, valid, codes, float(self.legend.nodata)).astype(self.legend.dtype)
        if self.calibration is not None and {"probability", "entropy"} & set(layers):
            marginals = calibrate(marginals, evidence, valid, self.calibration)
        del evidence
        if "probability" in layers:
            tile["probability"] = class_planes(marginals, valid)
        if "entropy" in layers:
            tile["entropy"] = entropy(marginals, valid)
        return {name: tile[name][..., :width] for name in layers}


def _parts(value: Any) -> list[bytes]:
    """Bytes that stand for `value`, the same in every process."""
    if isinstance(value, Estimator):
        from joblib import hash as hash_of

        return [hash_of(value.fitted).encode()]
    if is_dataclass(value):
        return _parts(tuple(getattr(value, each.name) for each in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _parts(item)]
    return [value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()]
