"""Choose the prior's scales by Stein's unbiased estimate of the squared error (SURE), which needs no clean image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from hemseg.edges.estimators import Estimator, gaussian
from hemseg.edges.field import Domain, Field, Scales
from hemseg.kernels.compiled import f32
from hemseg.tiling.execution import map_threads

_PROBE_STEP = f32(0.25)  # in noise deviations: large enough to feel links that break at a threshold
_SMOOTHNESS_GRID = np.arange(-10, 8, 2)  # log2 λ

# A point of the search is log2 of: the gain on the Gaussian prior's λ, the pull of v toward 1, the coupling of
# links, and how far λ differs between components (in halves). The bounds keep the edge field meaningful.
Point = tuple[float, ...]
_LOWEST, _HIGHEST = (0, -2, -4, -4), (8, 8, 4, 0)
_STEPS = (1.5, 0.75)


@dataclass(frozen=True)
class Risk:
    """Monte Carlo SURE of an estimator on packed components with unit noise. Under blur, it is the error of A·u."""

    data: np.ndarray
    domain: Domain
    probe: np.ndarray

    @classmethod
    def on(cls, data: np.ndarray, domain: Domain, seed: int) -> "Risk":
        return cls(data, domain, np.random.default_rng(seed).standard_normal(data.shape, f32) * domain.valid)

    def __call__(self, estimator: Estimator, scales: Scales) -> np.ndarray:
        """The mean squared error of each component."""

        def fitted(data: np.ndarray) -> np.ndarray:
            return self.domain.blurred(estimator(Field(data, self.domain, scales)).signal)

        plain, probed = map_threads(fitted, [self.data, self.data + _PROBE_STEP * self.probe])
        terms = np.square(plain - self.data) + 2 / _PROBE_STEP * self.probe * (probed - plain)
        return terms.sum(axis=(1, 2), dtype=float) / self.domain.valid.sum() - 1


def choose_scales(risk: Risk, estimator: Estimator) -> Scales:
    """Each component's best λ under a Gaussian prior, then four numbers that adapt them all to the edge field."""
    base = _gaussian_smoothness(risk)

    def scales_at(point: Point) -> Scales:
        gain, pull, coupling = np.exp2(point[:3])
        smoothness = gain * np.exp2(base.min() + (1 + point[3] / 4) * (base - base.min()))
        return Scales(
            tuple(smoothness.tolist()), float(np.sqrt(8 * pull * coupling)), float(np.sqrt(coupling / pull / 8))
        )

    start = (3.0, float(np.log2(1 + len(base) / 4)), -1.0, -0.75)
    return scales_at(_descend(cache(lambda point: risk(estimator, scales_at(point)).sum()), start))


def _gaussian_smoothness(risk: Risk) -> np.ndarray:
    """log2 of each component's best λ: the lowest point of a grid, refined by a parabola."""
    count = len(risk.data)
    errors = np.array([risk(gaussian, Scales((2.0**power,) * count, 1, 1)) for power in _SMOOTHNESS_GRID])
    best = errors.argmin(axis=0).clip(1, len(errors) - 2)
    below, at, above = (errors[best + shift, np.arange(count)] for shift in (-1, 0, 1))
    offset = (below - above) / np.maximum(2 * (below - 2 * at + above), 1e-12)
    return np.interp(best + offset.clip(-1, 1), np.arange(len(errors)), _SMOOTHNESS_GRID)


def _descend(cost: Callable[[Point], float], point: Point) -> Point:
    """Walk along one axis at a time for as long as the cost falls, with ever shorter steps."""
    for step in _STEPS:
        for axis in np.eye(len(point)):
            for move in (step * axis, -step * axis):
                while cost(trial := tuple(np.clip(point + move, _LOWEST, _HIGHEST).round(6))) < cost(point):
                    point = trial
    return point
