"""Fit classes to labelled pixels: features, then densities and classifiers, then how they are put together."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from hemseg.classifiers.base import Classifier
from hemseg.classifiers.precomputed import Precomputed
from hemseg.classifiers.registry import classifier_type, train
from hemseg.features import fitting
from hemseg.features.spec import Features, View
from hemseg.inference.hybrid import Prior
from hemseg.learning import defaults
from hemseg.learning.options import FitOptions
from hemseg.learning.sampling import complete_triples, with_logs
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.learning.supervised.examples import draw_examples, with_random_gaps
from hemseg.learning.supervised.precomputed import check_band_order
from hemseg.learning.supervised.training import NEVER_HELD_OUT, Training
from hemseg.learning.supervised.trials import Trials
from hemseg.model.ensemble import Ensemble, Mix
from hemseg.model.model import Classes, lower_triangles
from hemseg.tiling.execution import map_threads

#: The fold of the ensemble that is fitted to all pixels.
_ALL = NEVER_HELD_OUT - 1


@dataclass(frozen=True, eq=False)
class _Plan:
    """What the scene and the options call for. A `gaussian` model is the paper's: one Gaussian for each class."""

    features: Features
    white: bool
    gaussian: bool
    record: dict[str, Any]
    #: What the densities read.
    view: View = "components"


def fit_classes(training: Training, options: FitOptions) -> Classes:
    plan = _plan(training, options)
    values = fitting.filled(training.rows.values, plan.features.gaps)
    if options.takes_probabilities:
        check_band_order(values, training.rows.classes, training.legend)
    folds = [] if options.paper else np.setdiff1d(training.folds, [NEVER_HELD_OUT]).tolist()
    ensembles, assumed, separation = _fit_members(training, plan, options, [_ALL, *folds])
    final, final_assumed = ensembles.pop(_ALL), assumed[_ALL]
    trials, equal = Trials(training, ensembles, assumed, plan.white), options.priors == "equal"
    candidates = _candidates(_mix(trials, plan, options, alone=False), plan, options, separation)
    best, rows = trials.choose(candidates, equal)
    mix, prior = candidates[best]
    alone = _mix(trials, plan, options, alone=True)
    smoothed = replace(final, mix=mix, alone=alone).scaled(options.smoothing).mix, prior.scaled(options.smoothing)
    mix, alone = (replace(each, offsets=each.offsets - each.weights @ final_assumed) for each in (mix, alone))
    moments = Moments.of_table(values, training.rows.classes, len(training.legend))
    record = plan.record | {"chosen": _chosen(plan, options, mix, prior), "training_pixels": len(training.folds)}
    return Classes(
        legend=training.legend,
        supervised=True,
        ensemble=replace(final, mix=mix, alone=alone),
        prior=prior,
        calibration=None if options.paper or not options.smoothing else trials.calibrate(*smoothed, equal),
        means=moments.means,
        covariances=lower_triangles(moments.covariances),
        converged=True,
        history=[],
        record=record | ({"cross_validation": {"regions": len(trials), "trials": rows}} if len(trials) else {}),
    )


def _plan(training: Training, options: FitOptions) -> _Plan:
    rows = training.rows
    patches = [training.read(patch, halo=8)[0] for patch in training.patches]
    # The patches may miss a class, so a few pixels of each join them, with no neighbours.
    few = np.concatenate([rows.values[rows.classes == k][:20] for k in range(len(training.legend))])
    triples, gaps = complete_triples(np.hstack([fitting.sample_triples(patches), [few, few * np.nan, few * np.nan]]))
    features = fitting.standardised(triples, gaps)
    if options.paper:
        return _Plan(features, white=True, gaussian=True, record={})
    if len(features) > defaults.MOST_INPUTS:
        features = fitting.projected(features, fitting.principal_axes(features, triples, defaults.MOST_INPUTS))
    reduced = features
    if len(features) > defaults.MOST_UNREDUCED:
        reduction = fitting.noise_whitened_axes(features, triples, defaults.COMPONENTS)
        features, reduced = replace(features, reduction=reduction), fitting.projected(features, reduction)
    record = {"roughness": fitting.roughness(reduced, triples)}
    white = record["roughness"] > defaults.WHITE
    if white and options.classifier is None and not training.expects_gaps:
        table = fitting.linear(reduced, fitting.filled(rows.values, gaps))
        record["departure_from_gaussian"] = _departure_from_gaussian(table, rows.classes)
        if record["departure_from_gaussian"] < defaults.GAUSSIAN_NATS:
            return _Plan(reduced, white, gaussian=True, record=record)
    if features.reduction is None:
        features = with_logs(features, triples, None if training.dates.any() else defaults.KNEE)
    # Networks take logs in their stride, but densities suffer from them where the noise adds.
    adds = features.knee is not None and fitting.compression_gains(features, triples, [defaults.KNEE])[0] < 0
    depth = defaults.SERIES_DEPTH if training.expects_gaps else defaults.PYRAMID_DEPTH
    shape = depth, defaults.PYRAMID_AXES, defaults.PYRAMID_DAMPING
    features = fitting.with_pyramid(features, triples, *shape)
    features = fitting.without_texture(features) if training.expects_gaps else features
    return _Plan(features, white, gaussian=False, record=record, view="linear" if adds else "components")


def _departure_from_gaussian(table: np.ndarray, classes: np.ndarray) -> float:
    """Nats for each pixel that a Gaussian loses, from skewness and kurtosis along each class's axes, less chance."""
    lost = 0.0
    for k in range(classes.max() + 1):
        centred = table[classes == k] - table[classes == k].mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        scores = centred @ (axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9]))
        squares = scores * scores
        skewness, kurtosis = (squares * scores).mean(0), (squares * squares).mean(0) - 3
        lost += (len(scores) * (skewness**2 / 12 + kurtosis**2 / 48) - 1).sum()
    return float(lost / len(table))


def _fit_members(
    training: Training, plan: _Plan, options: FitOptions, folds: list[int]
) -> tuple[dict[int, Ensemble], dict[int, np.ndarray], float]:
    """By the fold left out: an ensemble whose mix is yet to be chosen, and the (member, class) log2 priors that its
    scores hold. Then the distance between the two closest classes.
    """
    features, count, seed = plan.features, len(training.legend), int(options.random_state)
    members = [] if plan.gaussian or options.takes_probabilities else _member_views(training, features)
    views: tuple[View, ...] = tuple(dict.fromkeys([plan.view, *(view for each in members for view in each)]))
    table, rows = with_random_gaps(training, training.table(features, views), features, views, seed)
    ends = np.cumsum([features.size(view) for view in views])
    columns = dict(zip(views, np.split(table, ends[:-1], axis=1), strict=True))
    classes, row_folds, components = training.rows.classes[rows], training.folds[rows], columns[plan.view]
    by_fold = {
        fold: Moments.of_table(components[row_folds == fold], classes[row_folds == fold], count)
        for fold in np.unique(training.folds).tolist()
    }

    def fit_classifier(task: tuple[int, tuple[View, ...]]) -> tuple[Classifier, np.ndarray]:
        fold, reads = task
        kept, distinct = row_folds != fold, int(np.sum(training.folds != fold))
        inputs, draws = np.hstack([columns[view][kept] for view in reads]), classifier_type(options.classifier).draws
        examples = draw_examples(inputs, classes[kept], distinct, training, features, reads, draws, seed)
        return train(options.classifier, examples)

    trained = map_threads(fit_classifier, [(fold, views) for fold in folds for views in members])
    ensembles, assumed = {}, {}
    for fold in folds:
        moments = reduce(add, (each for other, each in by_fold.items() if other != fold))
        tails = 0.0 if plan.gaussian else defaults.TAILS
        mixture = _shrinkage(plan, options, len(training.folds)).mixture(moments, np.arange(count), tails)
        fitted = [(Precomputed(), training.totals)] if options.takes_probabilities else [next(trained) for _ in members]
        ensembles[fold] = replace(
            Ensemble.plain(features, replace(mixture, view=plan.view)), classifiers=tuple(each for each, _ in fitted)
        )
        assumed[fold] = np.log2([np.ones(count), *(np.maximum(frequencies, 1e-9) for _, frequencies in fitted)])
    return ensembles, assumed, reduce(add, by_fold.values()).separation if not options.paper else np.inf


def _member_views(training: Training, features: Features) -> list[tuple[View, ...]]:
    """What the per-pixel classifier reads, and what the contextual one does.

    A spectrometer's bands repeat each other, so the second gets their components. Dates do not.
    """
    coverage: tuple[View, ...] = ("coverage",) if training.expects_gaps else ()
    own: View = "spectrum" if features.reduction is None or training.expects_gaps else "components"
    return [("spectrum", *coverage), (own, *coverage, "pyramid")]


def _shrinkage(plan: _Plan, options: FitOptions, pixels: int) -> Shrinkage:
    plain = Shrinkage(pixels=0 if options.paper else 1, diagonal=options.diagonal)
    textured = replace(plain, share=defaults.TEXTURED_SHRINKAGE, ridge=1e-6 + defaults.TEXTURED_RIDGE / pixels)
    return plain if plan.white else textured


def _mix(trials: Trials, plan: _Plan, options: FitOptions, alone: bool) -> Mix:
    """The members' mix, with context or for a pixel `alone`. Its offsets are for scores that hold no prior."""
    equal, logs = options.priors == "equal", np.log2(trials.totals)
    if plan.gaussian:
        return Mix(np.ones(1), 0 * logs)
    usual = np.array(defaults.WHITE_MIX if plan.white else defaults.TEXTURED_MIX)
    if options.takes_probabilities:
        usual = np.array([0.0, 1.0])
    elif alone:
        usual = np.array([*usual[:2], 0]) / usual[:2].sum()
    power = defaults.SERIES_PRIOR_POWER if trials.training.expects_gaps else defaults.PRIOR_POWER
    power *= not (equal or (plan.white and not alone))
    weights, power = trials.stack(usual, power, equal, alone)
    if not alone:  # there the fitted sum is what calibrates
        weights *= (1 if plan.white or options.takes_probabilities else defaults.SHARPNESS) / weights.sum()
    return Mix(weights, power * weights.sum() * logs)


def _candidates(mix: Mix, plan: _Plan, options: FitOptions, separation: float) -> list[tuple[Mix, Prior]]:
    """The ways to put evidence and context together, the usual one first.

    Under heavy noise, networks learn the samples' noise, and densities under a Potts prior do better.
    """
    potts = list(dict.fromkeys(defaults.potts_prior(options, levels, separation) for levels in (1, 2, 3)))
    usual = potts if plan.white else [defaults.edge_prior(options), defaults.potts_prior(options, 2)]
    candidates = [(mix, prior) for prior in usual]
    if options.classifier is None and not plan.gaussian:
        densities = Mix(np.eye(len(mix.weights))[0], 0 * mix.offsets)
        half = Mix((densities.weights + mix.weights) / 2, mix.offsets / 2)
        candidates += [(densities, prior) for prior in potts[-2:]] + [(half, potts[-1])]
    return candidates


def _chosen(plan: _Plan, options: FitOptions, mix: Mix, prior: Prior) -> dict[str, Any]:
    names = ("densities", "classifier", "contextual classifier")
    choice = "network" if options.classifier is None else options.classifier
    classifier = {} if plan.gaussian else {"classifier": choice if isinstance(choice, str) else type(choice).__name__}
    return classifier | {
        "weights": dict(zip(names, np.round(mix.weights, 2).tolist(), strict=False)),
        "logs": plan.features.knee is not None,
        "context": "stops at edges" if prior.diffusion_sweeps else "Potts",
    }
