"""Another tool's probabilities, given as the scene."""

from dataclasses import dataclass

import numpy as np

from hemseg.classifiers.base import Classifier
from hemseg.errors import HemsegError
from hemseg.features.spec import View

#: Stored probabilities are rounded, and some tools drop the smallest, so their sums differ by up to this share.
_SUM_TOLERANCE = 0.03


@dataclass(frozen=True, eq=False, kw_only=True)
class Precomputed(Classifier):
    """The scene's bands are themselves class probabilities, on any one scale."""

    kind = "precomputed"

    views: tuple[View, ...] = ("bands",)

    def check(self, inputs: int, classes: int) -> None:
        if inputs != classes:
            raise ValueError("precomputed probabilities need one band for each class")

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        _refuse_negative(table)
        return table / np.maximum(table.sum(1, keepdims=True), 1e-30)


def _refuse_negative(table: np.ndarray) -> None:
    if table.min() < 0:
        raise HemsegError(
            f"the bands hold {table.min():g}, but probabilities are never negative; apply a softmax to logits first"
        )


def require_probabilities(table: np.ndarray, name: str) -> None:
    """Refuse (pixel, band) values that are not class probabilities, which have the same sum at every pixel."""
    sums = table.sum(1)
    if not (sums := sums[np.isfinite(sums) & (sums != 0)]).size:
        return
    _refuse_negative(np.nan_to_num(table))
    low, middle, high = np.percentile(sums, [10, 50, 90])
    rounding = np.sqrt(table.shape[1]) if (np.nan_to_num(table) % 1 == 0).all() and middle >= 50 else 0
    if high - low > _SUM_TOLERANCE * middle + rounding:
        raise HemsegError(
            f"the bands of {name} are no class probabilities: their sum runs from {low:.4g} to {high:.4g}, but must "
            "be the same at every pixel. For reflectance, leave out --classifier precomputed; for scores of one class "
            "against the rest, divide them by their sum"
        )
