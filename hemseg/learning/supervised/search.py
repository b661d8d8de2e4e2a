"""Fit a model to labelled pixels, choosing its settings by cross-validation over their regions."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hemseg.learning.scaling import WHITE, project
from hemseg.learning.settings import Settings
from hemseg.learning.statistics import Moments
from hemseg.learning.supervised.calibrating import TYPICAL
from hemseg.learning.supervised.precomputed import check_band_order
from hemseg.learning.supervised.recipes import Kitchen, Recipe
from hemseg.learning.supervised.training import Training
from hemseg.learning.supervised.trials import Trials
from hemseg.model.model import Model
from hemseg.progress import track

#: Where the search starts on a textured scene. Few regions cannot move it, so it must be good as it stands.
TEXTURED = Recipe(logs=True, components=3, tails=5.0, shrinkage=0.1, ridge=15.0, trust=0.7, prior_power=0.55, levels=2)
#: The same under white noise, where context counts a class prior at every pixel, and local means count noise twice.
SPECKLED = replace(TEXTURED, shrinkage=0.0, ridge=0.0, trust=0.3, prior_power=0.0, levels=1)
#: A change must gain this many standard errors, and this much accuracy.
_STANDARD_ERRORS, _LEAST_GAIN = 2.0, 0.0005
_GAUSSIAN_NATS = 0.02

Change = dict[str, Any]


def fit_supervised(training: Training, settings: Settings) -> Model:
    kitchen = Kitchen(training, settings)
    if settings.classifier == "precomputed":
        check_band_order(training)
    recipe, changes, record = plan(kitchen)
    calibration = None
    if not settings.paper:
        trials = Trials(kitchen)
        calibration = np.r_[TYPICAL, np.zeros(len(training.legend))]
        if len(trials):
            recipe, record["cross_validation"] = _search(trials, recipe, changes)
            calibration = trials.calibration(recipe)
    prior = kitchen.prior(recipe)
    moments = Moments.of_table(training.rows.values, training.rows.classes, len(training.legend))
    record |= {"chosen": asdict(recipe), "training_pixels": len(training.folds)}
    return Model(
        bands=(),
        legend=training.legend,
        leaves=kitchen.leaves(recipe),
        prior=prior,
        means=moments.means,
        covariances=moments.covariances,
        supervised=True,
        calibration=calibration,
        record=record,
    )


def plan(kitchen: Kitchen) -> tuple[Recipe, list[Change], dict[str, Any]]:
    """The recipe to start from, the changes to try on it, and the measurements behind both."""
    settings = kitchen.settings
    if settings.paper:
        return Recipe(), [], {}
    rough = kitchen.roughness
    levels = [{"levels": levels} for levels in settings.level_choices]
    powers = [{"prior_power": power} for power in (0.0, 0.15, 0.35, 0.55, 1.0)]
    record = {"roughness": rough}
    if settings.classifier is not None:
        start = SPECKLED if rough > WHITE else TEXTURED
        if settings.classifier == "forest":
            return replace(start, trust=0.7), [*powers, {"trust": 1.0}, {"trust": 0.3}, *levels], record
        return replace(start, trust=1.0), [*powers, *levels], record
    if rough > WHITE:
        record["departure_from_gaussian"] = departure = _departure_from_gaussian(kitchen)
        if departure < _GAUSSIAN_NATS:
            return Recipe(), levels, record
    densities: list[Change] = [{"shrinkage": 0.6}, {"ridge": 150.0}, {"components": 1}]
    trusts = [{"trust": trust} for trust in (0.0, 0.7, 1.0)]
    changes = [*powers, *trusts, *densities, *levels, asdict(Recipe())]
    # Speckle may lie over textured land, and no single change leads from one start to the other.
    return (SPECKLED, [asdict(TEXTURED), *changes], record) if rough > WHITE else (TEXTURED, changes, record)


def _departure_from_gaussian(kitchen: Kitchen) -> float:
    """Nats for each pixel that a Gaussian loses, from skewness and kurtosis along each class's axes, less chance."""
    rows = kitchen.training.rows
    table, lost = project(kitchen.features[False], rows.values), 0.0
    for k in range(len(kitchen.training.legend)):
        members = table[rows.classes == k]
        centred = members - members.mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        scores = centred @ (axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9]))
        squares = scores * scores
        skewness, kurtosis = (squares * scores).mean(0), (squares * squares).mean(0) - 3
        lost += (len(scores) * (skewness**2 / 12 + kurtosis**2 / 48) - 1).sum()
    return float(lost / len(table))


def _search(trials: Trials, recipe: Recipe, changes: Sequence[Change]) -> tuple[Recipe, dict[str, Any]]:
    """Try each change in turn, and keep those that are clearly better."""
    best = trials.hits(recipe)
    tried, rows = {recipe}, [{"change": {}, "accuracy": float(trials.weights @ best), "kept": True}]
    for change in track(changes, "Choosing settings", len(changes)):
        candidate = replace(recipe, **change)
        if candidate in tried or (candidate.trust == 1 and change.keys() & {"shrinkage", "ridge", "components"}):
            continue
        tried.add(candidate)
        hits = trials.hits(candidate)
        gain, error = trials.gain(hits, best)
        kept = gain > max(_STANDARD_ERRORS * error, _LEAST_GAIN)
        rows.append({"change": change, "accuracy": float(trials.weights @ hits), "gain_se": error, "kept": kept})
        if kept:
            recipe, best = candidate, hits
    return recipe, {"regions": len(trials), "pixels": len(best), "trials": rows}
