"""The default classifier: a network with one hidden layer."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from hemseg.classifiers.base import Classifier, Examples
from hemseg.features.pixels import Pixels
from hemseg.features.spec import PYRAMID_BASE
from hemseg.features.spectra import transform
from hemseg.kernels.arrays import Array, require_shapes
from hemseg.kernels.compiled import exp2, f32, inlined, kernel
from hemseg.kernels.interpolation import blend_columns, blend_rows, row_buffer
from hemseg.kernels.lanes import LANES, add_up, affine, if_greater, load, maximum, spread, store, two_dots

_LOG2E = 1 / log(2)
_NODE = 1 << PYRAMID_BASE
_BATCH, _STEPS, _RATE = 128, 500, 0.02
#: Weight decay is the first number, plus the second over the number of pixels.
_DECAY = 4e-4, 4.0
#: Faint directions mislead a small sample, so whitening adds this, over the number of pixels, to each variance.
_DAMPING, _LEAST_DAMPING = 4000, 0.02
#: With at most this many inputs and classes together, half the units do as well.
_SMALL = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Classifier):
    """ln P(class | pixel) = output @ [relu(hidden @ [inputs, 1]), 1], up to a constant."""

    kind = "network"
    draws = _BATCH * _STEPS

    hidden: Array
    output: Array

    @classmethod
    def fit(cls, examples: Examples) -> "Network":
        """Minimise cross-entropy by Adam, on whitened inputs."""
        table, classes, rng = examples.table, len(examples.codes), np.random.default_rng(examples.seed)
        count = table.shape[1]
        units = LANES // 2 if count + classes <= _SMALL else LANES
        mean, whiten = _whitening(examples)
        weights = np.zeros((count + classes + 2, LANES * -(-classes // LANES)), np.float32)
        weights[:count, :units] = rng.normal(size=(count, units)) / np.sqrt(count)
        weights[count, :units] = rng.normal(0, 0.5, units)
        decay = f32(_DECAY[0] + _DECAY[1] / examples.distinct)
        _train(weights, (table - mean) @ whiten.astype(np.float32), examples.classes, classes, decay)
        hidden = (whiten @ weights[:count, :units]).T
        output = np.c_[weights[count + 1 : -1, :units], weights[-1, :classes]].astype(np.float64)
        return cls(views=examples.views, hidden=np.c_[hidden, weights[count, :units] - hidden @ mean], output=output)

    def check(self, inputs: int, classes: int) -> None:
        units = self.hidden.size // (inputs + 1)
        require_shapes(self, hidden=(units, inputs + 1), output=(classes, units + 1))
        if "pyramid" in (*self.views[:-1], self.views[0]):
            raise ValueError("a network's pyramid must come after its other views")

    @cached_property
    def _output(self) -> np.ndarray:
        return affine(self.output[:, :-1], self.output[:, -1])

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        """The first layer is linear, so the pyramid's share of it is computed at the pyramid's size."""
        own = pixels.planes([view for view in self.views if view != "pyramid"])
        hidden, coarse = affine(self.hidden[:, : own.shape[1]], self.hidden[:, -1]), np.empty((1, 0, 0), np.float32)
        if "pyramid" in self.views:
            wide = self.hidden[:, own.shape[1] : -1]
            coarse = transform(pixels.coarse_pyramid(), np.pad(wide, ((0, len(wide) % 2), (0, 0))))
        _add_scores(scores, own, coarse, hidden, self._output, f32(weight * _LOG2E))


def _whitening(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The inputs' mean, and a matrix that decorrelates them as far as the sample allows."""
    table, own = examples.table[::8].astype(np.float64), examples.own_inputs
    covariance = np.atleast_2d(np.cov(table, rowvar=False))
    variances = covariance.diagonal().copy()
    variances[:own] = 1  # they are in standard units already, and a faint component should stay faint
    scale = np.sqrt(variances + 1e-6)
    sizes, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    damped = sizes.clip(0) + max(_DAMPING / examples.distinct, _LEAST_DAMPING)
    gains = 1 / np.sqrt(damped * max(np.mean(sizes / damped), 1e-6))
    return table.mean(0).astype(np.float32), (axes * gains) @ axes.T / scale[:, None]


@kernel
def _add_scores(
    scores: np.ndarray, own: np.ndarray, coarse: np.ndarray, hidden: np.ndarray, output: np.ndarray, weight: np.float32
) -> None:
    height, classes, width = scores.shape
    units, wide = np.empty((1, len(hidden), LANES), np.float32), row_buffer(coarse.shape[1], width, _NODE)
    for y in range(height):
        blend_rows(coarse, y, _NODE, wide)
        for x in range(0, width, LANES):
            for row in range(0, len(hidden), 2):
                a, b = two_dots(hidden, row, own, y, x, 0, own.shape[1])
                if coarse.shape[1]:
                    a, b = a + blend_columns(wide, row, x, _NODE), b + blend_columns(wide, row + 1, x, _NODE)
                store(units, (0, row, 0), maximum(a, 0))
                store(units, (0, row + 1, 0), maximum(b, 0))
            for k in range(0, classes, 2):
                a, b = two_dots(output, k, units, 0, 0, 0, output.shape[1] - 1)
                store(scores, (y, k, x), load(scores, (y, k, x)) + weight * a)
                if k + 1 < classes:
                    store(scores, (y, k + 1, x), load(scores, (y, k + 1, x)) + weight * b)


@kernel
def _train(weights: np.ndarray, table: np.ndarray, truth: np.ndarray, classes: int, decay: np.float32) -> None:
    """Adam, in place. The lanes are the hidden units, and `weights` has a row for each input, one for the units'
    biases, one for each class, and one for the classes' biases.
    """
    count, steps = table.shape[1], len(table) // _BATCH
    gradient, first, second = np.zeros_like(weights), np.zeros_like(weights), np.zeros_like(weights)
    errors = np.empty(classes, np.float32)
    for step in range(1, steps + 1):
        for row in range((step - 1) * _BATCH, step * _BATCH):
            _add_gradient(gradient, weights, table[row], truth[row], errors)
        rate = f32(_RATE * (1 - (step - 1) / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step))
        for row in range(len(weights)):
            pull = f32(0) if row in (count, len(weights) - 1) else decay * f32(_BATCH)
            for x in range(weights.shape[1] if row == len(weights) - 1 else LANES):
                slope, gradient[row, x] = gradient[row, x] + pull * weights[row, x], 0
                first[row, x] += f32(0.1) * (slope - first[row, x])
                second[row, x] += f32(0.01) * (slope * slope + f32(1e-10) - second[row, x])
                moved = weights[row, x] - rate * first[row, x] / np.sqrt(second[row, x])
                weights[row, x] = moved if abs(moved) > 1e-12 else 0  # subnormal numbers are slow


@inlined
def _add_gradient(
    gradient: np.ndarray, weights: np.ndarray, inputs: np.ndarray, truth: int, errors: np.ndarray
) -> None:
    count, classes = len(inputs), len(errors)
    units = load(weights, (count, 0))
    for i in range(count):
        units += inputs[i] * load(weights, (i, 0))
    units, best, total = maximum(units, 0), f32(-np.inf), f32(0)
    for k in range(classes):
        errors[k] = add_up(units * load(weights, (count + 1 + k, 0))) + weights[-1, k]
        best = max(best, errors[k])
    for k in range(classes):
        errors[k] = exp2(max((errors[k] - best) * f32(_LOG2E), f32(-30)))
        total += errors[k]
    back = spread(0)
    for k in range(classes):
        error = errors[k] / total - f32(k == truth)
        back += error * load(weights, (count + 1 + k, 0))
        store(gradient, (count + 1 + k, 0), load(gradient, (count + 1 + k, 0)) + error * units)
        gradient[-1, k] += error
    back = if_greater(units, 0, back, 0)
    store(gradient, (count, 0), load(gradient, (count, 0)) + back)
    for i in range(count):
        store(gradient, (i, 0), load(gradient, (i, 0)) + inputs[i] * back)
