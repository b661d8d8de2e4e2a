"""A network with one hidden layer, which tells classes apart by a pixel's features and those of its local mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hemseg.compiled import kernel
from hemseg.lanes import LANES, affine, four_dots, load, maximum, store
from hemseg.likelihoods.features import Pixels
from hemseg.likelihoods.mixture import LOG2E


@dataclass(frozen=True, eq=False)
class Network:
    """ln P(class | pixel) = output @ [relu(hidden @ [own, around, 1]), 1], up to a constant."""

    hidden: np.ndarray
    output: np.ndarray

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        return affine(self.hidden[:, :-1], self.hidden[:, -1]), affine(self.output[:, :-1], self.output[:, -1])

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        _add_scores(scores, pixels.own, pixels.around, *self._packed, weight * LOG2E)


@kernel
def _add_scores(
    scores: np.ndarray, own: np.ndarray, around: np.ndarray, hidden: np.ndarray, output: np.ndarray, weight: float
) -> None:
    height, classes, width = scores.shape
    count = own.shape[1]
    inputs = np.empty((1, 2 * count, LANES), np.float32)
    units = np.empty((1, len(hidden), LANES), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            for feature in range(count):
                store(inputs, (0, feature, 0), load(own, (y, feature, x)))
                store(inputs, (0, count + feature, 0), load(around, (y, feature, x)))
            for row in range(0, len(hidden), 4):
                dots = four_dots(hidden, row, inputs, 0, 0, 0, 2 * count)
                for i in range(4):
                    store(units, (0, row + i, 0), maximum(dots[i], 0))
            for row in range(0, classes, 4):
                dots = four_dots(output, row, units, 0, 0, 0, output.shape[1] - 1)
                for i in range(min(4, classes - row)):
                    store(scores, (y, row + i, x), load(scores, (y, row + i, x)) + weight * dots[i])
