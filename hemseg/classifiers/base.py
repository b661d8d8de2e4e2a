"""What every classifier has in common."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hemseg.features.pixels import Pixels
from hemseg.features.spec import View
from hemseg.inference.decisions import add_logs

#: Pixels that get their probabilities at once. A whole tile's table would take hundreds of MiB.
_BATCH = 1 << 16


@dataclass(frozen=True, eq=False)
class Examples:
    """What a classifier is fitted to: a (pixel, input) float32 `table` of the `views`, and each row's class index.

    The first `own_inputs` are the pixel's own. Rows may repeat with noise added; `distinct` pixels gave them.
    """

    views: tuple[View, ...]
    table: np.ndarray
    classes: np.ndarray
    codes: tuple[int, ...]
    own_inputs: int
    distinct: int
    seed: int

    @property
    def frequencies(self) -> np.ndarray:
        return np.bincount(self.classes, minlength=len(self.codes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier:
    """Gives class probabilities from some `views` of the pixels.

    A subclass is a frozen dataclass. Its fields, which may be numbers, text and `Array`s, are what a model file
    stores. It implements `fit`, `check`, and either `probabilities` or, to be faster, `add_scores`.
    """

    #: Its name, in `--classifier` and in model files.
    kind: ClassVar[str]
    #: How many examples to draw for it, with repeats. None gives it each labelled pixel at most once.
    draws: ClassVar[int | None] = None

    views: tuple[View, ...]
    #: Added to the probabilities. A 0 means "unseen in training", which context must be able to overrule.
    floor: float = 1e-4

    @classmethod
    def fit(cls, examples: Examples) -> "Classifier":
        raise NotImplementedError

    def check(self, inputs: int, classes: int) -> None:
        """Raise ValueError unless the fields, as a file gave them, suit so many inputs and classes."""
        raise NotImplementedError

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        """(pixel, class) probabilities of (pixel, input) rows."""
        raise NotImplementedError

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        """Add weight·log2 P(class | pixel) to (y, class, x) `scores`, up to a constant at each pixel."""
        planes, (rows, columns) = np.zeros_like(scores), pixels.valid.nonzero()
        for start in range(0, len(rows), _BATCH):
            where = rows[start : start + _BATCH], columns[start : start + _BATCH]
            planes.transpose(0, 2, 1)[where] = self.probabilities(pixels.table(self.views, where))
        add_logs(scores, planes, self.floor, weight)
