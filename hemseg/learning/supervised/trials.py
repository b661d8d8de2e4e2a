"""Score recipes on held-out training regions, after context."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hemseg.features.pixels import Pixels
from hemseg.inference.calibration import cues
from hemseg.inference.hybrid import pixel_marginals
from hemseg.learning.scaling import WHITE
from hemseg.learning.supervised.calibrating import fit_calibration
from hemseg.learning.supervised.recipes import Kitchen, Recipe
from hemseg.model.leaves import Classifier
from hemseg.tiling.execution import map_threads

_CALIBRATION_VALUES = 60_000

#: Gives (y, plane, x) or (y, x) arrays from a patch's marginals, evidence and valid mask.
Reading = Callable[[np.ndarray, np.ndarray, np.ndarray], list[np.ndarray]]


@dataclass
class _Remembered:
    """A classifier that only ever sees one array of pixels, and so scores it once."""

    classifier: Classifier
    scores: np.ndarray | None = None

    @property
    def on_features(self) -> bool:
        return self.classifier.on_features

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        if self.scores is None:
            self.scores = np.zeros_like(scores)
            self.classifier.add_scores(self.scores, pixels, 1.0)
        scores += np.float32(weight) * self.scores


class Trials:
    """Each patch is inferred once for each fold that has pixels in it, by a model fitted without that fold."""

    def __init__(self, kitchen: Kitchen) -> None:
        self.kitchen, training = kitchen, kitchen.training
        self._tasks = [
            (index, fold, held)
            for index, patch in enumerate(training.patches)
            for fold in kitchen.folds
            if (held := training.folds[patch.rows] == fold).any()
        ]
        rows = np.concatenate([np.empty(0, int), *(training.patches[i].rows[held] for i, _, held in self._tasks)])
        self.classes, self.units = training.rows.classes[rows], np.unique(training.units[rows], return_inverse=True)[1]
        # Patches favour rare classes; the weights give each class its share of the samples back.
        weights = training.totals[self.classes] / np.bincount(self.classes)[self.classes]
        self.weights = weights / weights.sum()
        self._pixels: dict[tuple[bool, int], Pixels] = {}
        self._remembered: dict[tuple[int, int], _Remembered] = {}

    def __len__(self) -> int:
        """The number of held-out units."""
        return int(self.units.max(initial=-1)) + 1

    def _read(self, recipe: Recipe, reading: Reading) -> np.ndarray:
        """(pixel, class, array) of what `reading` gives at the held-out pixels."""
        prior = self.kitchen.prior(recipe)
        by_fold = {fold: self.kitchen.leaves(recipe, fold) for fold in self.kitchen.folds}
        patches = self.kitchen.training.patches
        for index, patch in enumerate(patches):
            if (recipe.logs, index) not in self._pixels:
                self._pixels[recipe.logs, index] = Pixels(patch.stack.values, self.kitchen.features[recipe.logs])

        def run(task: tuple[int, int, np.ndarray]) -> np.ndarray:
            index, fold, held = task
            leaves, pixels, patch = by_fold[fold], self._pixels[recipe.logs, index], patches[index]
            if leaves.classifier:
                remembered = self._remembered.setdefault((index, fold), _Remembered(leaves.classifier))
                leaves = replace(leaves, classifier=remembered)
            evidence = leaves.evidence(pixels).beliefs
            marginals = pixel_marginals(evidence, pixels.valid, prior, pixels.width)
            arrays = reading(marginals, evidence, pixels.valid)
            return np.stack([array[patch.y[held], :, patch.x[held]] for array in arrays], -1)

        return np.concatenate(list(map_threads(run, self._tasks)))

    def hits(self, recipe: Recipe) -> np.ndarray:
        """Whether each held-out pixel gets its class."""
        return self._read(recipe, lambda marginals, *_: [marginals])[:, :, 0].argmax(1) == self.classes

    def gain(self, hits: np.ndarray, over: np.ndarray) -> tuple[float, float]:
        """The gain in accuracy, and its standard error with units as the independent observations."""
        gains = np.bincount(self.units, self.weights * (hits.astype(float) - over))
        residuals = gains - gains.sum() * np.bincount(self.units, self.weights)
        return float(gains.sum()), float(np.sqrt(residuals @ residuals * len(self) / max(len(self) - 1, 1)))

    def calibration(self, recipe: Recipe) -> np.ndarray:
        values = self._read(recipe, lambda *arrays: list(cues(*arrays)))
        kept = slice(None, None, -(-values[:, :, 0].size // _CALIBRATION_VALUES))
        # Under texture, the pixels of one region are worth far less than their number.
        textured, sizes = self.kitchen.roughness <= WHITE, np.bincount(self.units)
        worth = 0.3 * (np.sqrt(sizes) if textured else sizes).sum()
        weights = worth * self.weights[kept] / self.weights[kept].sum()
        return fit_calibration(values[kept], self.classes[kept], weights, usual=textured)
