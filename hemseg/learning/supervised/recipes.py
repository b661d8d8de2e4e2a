"""A supervised model's settings, and the models that they give with any one fold left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hemseg.classifiers.trees import Precomputed, with_contrasts
from hemseg.features.pixels import Around, Features, Pixels
from hemseg.inference.hybrid import Prior
from hemseg.learning.scaling import WHITE, linear_features, roughness, sample_runs, with_logs
from hemseg.learning.settings import Settings
from hemseg.learning.statistics import Shrinkage
from hemseg.learning.supervised.classifiers import Trained, train_estimator, train_networks
from hemseg.learning.supervised.components import Components, fit_components
from hemseg.learning.supervised.training import NEVER_HELD_OUT, Training
from hemseg.model.leaves import Leaves
from hemseg.tiling.execution import map_threads


@dataclass(frozen=True)
class Recipe:
    """The defaults are one Gaussian for each class. docs/model.md says what each setting does."""

    logs: bool = False
    components: int = 1
    tails: float = 0.0
    shrinkage: float = 0.0
    ridge: float = 0.0
    trust: float = 0.0
    prior_power: float = 0.0
    levels: int = 1


class Kitchen:
    """Makes `Leaves` to any recipe from one training set, and keeps the parts that recipes share."""

    def __init__(self, training: Training, settings: Settings) -> None:
        self.training, self.settings = training, settings
        self.folds = [fold for fold in np.unique(training.folds).tolist() if fold != NEVER_HELD_OUT]
        # The patches may miss a class, so a few pixels of each join them, with no neighbours.
        classes, values = training.rows.classes, training.rows.values
        few = np.concatenate([values[classes == k][:20] for k in range(len(training.legend))])
        lone = np.stack([few, few * np.nan, few * np.nan])
        self.runs = np.hstack([sample_runs([patch.stack.values for patch in training.patches]), lone])
        linear = linear_features(self.runs, reduce=not (settings.paper or settings.classifier == "precomputed"))
        self.features = {False: linear, True: with_logs(linear, self.runs)}
        self._components: dict[tuple[bool, int], Components] = {}

    @cached_property
    def roughness(self) -> float:
        return roughness(self.features[False], self.runs)

    @cached_property
    def separation(self) -> float:
        """As `Settings.prior` takes it."""
        if self.settings.paper or self.roughness <= WHITE:
            return np.inf
        return self._split(Recipe()).moments().separation

    def prior(self, recipe: Recipe) -> Prior:
        return self.settings.prior(recipe.levels, self.separation)

    def pixels(self, features: Features) -> Pixels:
        """The training table, as one row."""
        rows = self.training.rows
        return Pixels(rows.values.T[:, None], features, Around(rows.means.T[:, None], rows.variances.T[:, None]))

    def leaves(self, recipe: Recipe, held_out: int | None = None) -> Leaves:
        ridge = 1e-6 + recipe.ridge / len(self.training.folds)
        imagined = 0 if self.settings.paper else 1
        shrinkage = Shrinkage(recipe.shrinkage, imagined, ridge, self.settings.diagonal)
        mixture = self._split(recipe).mixture(shrinkage, recipe.tails, held_out)
        offsets = recipe.prior_power * np.log2(self.training.totals)
        if not recipe.trust:
            return Leaves(self.features[recipe.logs], mixture, offsets)
        classifier, frequencies = self._classifiers[held_out]
        return Leaves(self.features[recipe.logs], mixture, offsets, classifier, recipe.trust, np.log2(frequencies))

    def _split(self, recipe: Recipe) -> Components:
        key = recipe.logs, recipe.components
        if key not in self._components:
            pixels, training = self.pixels(self.features[recipe.logs]), self.training
            table = pixels.table(pixels.own)
            self._components[key] = fit_components(table, training.rows.classes, training.folds, recipe.components)
        return self._components[key]

    @cached_property
    def _classifiers(self) -> dict[int | None, Trained]:
        """By the fold that each has not seen. Those of features use the logs."""
        training, choice, seed = self.training, self.settings.classifier, self.settings.seed
        held_out: list[int | None] = [None, *self.folds]
        if choice == "precomputed":
            return dict.fromkeys(held_out, Trained(Precomputed(), training.totals))
        subsets = [np.flatnonzero(training.folds != fold) for fold in held_out]
        classes, totals = training.rows.classes, training.totals
        table = self.pixels(self.features[True]).feature_table if choice in (None, "forest") else training.rows.values
        table = with_contrasts(table) if choice == "forest" else table
        if choice is None:
            networks = train_networks(table, len(self.features[True]), classes, totals, subsets, seed)
            return dict(zip(held_out, networks, strict=True))

        def train(rows: np.ndarray) -> Trained:
            return train_estimator(choice, table[rows], classes[rows], training.legend.codes, totals, seed)

        return dict(zip(held_out, map_threads(train, subsets), strict=True))
