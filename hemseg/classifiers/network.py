"""A network with one hidden layer, which tells classes apart by a pixel's features, local mean and texture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hemseg.classifiers.mixture import LOG2E
from hemseg.features.pixels import Pixels
from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, affine, load, maximum, store, two_dots


@dataclass(frozen=True, eq=False)
class Network:
    """ln P(class | pixel) = output @ [relu(hidden @ [inputs, 1]), 1], up to a constant."""

    hidden: np.ndarray
    output: np.ndarray
    on_features = True

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        return affine(self.hidden[:, :-1], self.hidden[:, -1]), affine(self.output[:, :-1], self.output[:, -1])

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        _add_scores(scores, pixels.inputs, *self._packed, weight * LOG2E)


@kernel
def _add_scores(
    scores: np.ndarray, views: tuple[np.ndarray, ...], hidden: np.ndarray, output: np.ndarray, weight: float
) -> None:
    height, classes, width = scores.shape
    inputs = np.empty((1, hidden.shape[1] - 1, LANES), np.float32)
    units = np.empty((1, len(hidden), LANES), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            count = 0
            for view in views:
                for feature in range(view.shape[1]):
                    store(inputs, (0, count + feature, 0), load(view, (y, feature, x)))
                count += view.shape[1]
            for row in range(0, len(hidden), 2):
                a, b = two_dots(hidden, row, inputs, 0, 0, 0, count)
                store(units, (0, row, 0), maximum(a, 0))
                store(units, (0, row + 1, 0), maximum(b, 0))
            for k in range(0, classes, 2):
                a, b = two_dots(output, k, units, 0, 0, 0, output.shape[1] - 1)
                store(scores, (y, k, x), load(scores, (y, k, x)) + weight * a)
                if k + 1 < classes:
                    store(scores, (y, k + 1, x), load(scores, (y, k + 1, x)) + weight * b)
