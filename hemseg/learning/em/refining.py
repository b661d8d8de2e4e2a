"""EM from a head start: a supervised model learns from the unlabelled pixels, or a saved one from another scene."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hemseg.errors import HemsegError
from hemseg.learning.defaults import ANCHOR, DENSITY_SHARE
from hemseg.learning.em.iteration import Batch, Em, Pass, State, batches_of, in_memory, over_every_tile
from hemseg.learning.em.summaries import band_moments
from hemseg.learning.options import FitOptions
from hemseg.learning.sampling import survey_scenes
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.model.checks import has_moved, rescaled
from hemseg.model.ensemble import Ensemble, Mix
from hemseg.model.model import Model, lower_triangles
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.joining import joint_legend
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)


def refine(model: Model, scenes: Sequence[Scene], samples: Sequence[Samples], options: FitOptions) -> Model:
    """Labelled pixels hold their class, while all the surveyed pixels re-estimate the densities."""
    batches = []
    joint, lookups = joint_legend(samples)
    indices = np.array([model.legend.codes.index(c) if c in model.legend.codes else UNLABELLED for c in joint.codes])
    for scene, labels, lookup in zip(scenes, samples, lookups, strict=True):
        table = np.r_[indices[lookup], UNLABELLED]
        stacks, _ = survey_scenes([scene], int(options.em_pixels) // len(scenes))
        for stack, batch in zip(stacks, batches_of(stacks, model.ensemble.features), strict=True):
            held = stack.lay([table[labels.read(window)] for window, _ in stack.places], UNLABELLED)
            batches.append(batch._replace(held=held))
    return _run(model, batches, None, options)


def adapt(model: Model, scene: Scene, table: np.ndarray, options: FitOptions) -> Model:
    """Match each band's median and spread to those of the fit if `table`, its sample, `has_moved`; then run EM."""
    if any("bands" in classifier.views for classifier in model.ensemble.classifiers):
        raise HemsegError("a model whose classifier reads the raw bands cannot adapt; train it again on this scene")
    stacks, bounds = survey_scenes([scene], options.em_pixels)
    if rescale := has_moved(model, table, nearer=2):  # the user has said that it may have
        log.warning("%s is on another scale, and is matched to the model on the premise of similar cover", scene.name)
    record = {name: value for name, value in model.record.items() if name != "shares"}
    model = replace(rescaled(model, table) if rescale else model, record=record | {"adapted": {"rescaled": rescale}})
    everywhere = partial(over_every_tile, [scene], bounds) if options.em_pixels == "all" else None
    return _run(model, batches_of(stacks, model.ensemble.features), everywhere, options)


def _without_outliers(model: Model, batch: Batch) -> Batch:
    """A class that learned a cloud would no longer flag it."""
    fits = model.ensemble.distances(batch.pixels) <= model.reference.outlier_distance
    return batch._replace(counted=batch.counted * fits)


def _with_densities(ensemble: Ensemble) -> Ensemble:
    """EM moves only the densities, so they need a share of the evidence."""

    def shared(mix: Mix) -> Mix:
        total, others = mix.weights.sum(), mix.weights[1:].sum()
        kept = min(1, (1 - DENSITY_SHARE) * total / others) if others else 1
        return Mix(np.r_[total - kept * others, kept * mix.weights[1:]], kept * mix.offsets)

    return replace(ensemble, mix=shared(ensemble.mix), alone=shared(ensemble.alone))


def _run(
    model: Model, batches: Sequence[Batch], everywhere: Callable[[State], Pass] | None, options: FitOptions
) -> Model:
    mixture, batches = model.ensemble.mixture, [_without_outliers(model, batch) for batch in batches]
    pixels = sum(int(batch.counted.sum()) for batch in batches)
    counts = ANCHOR * max(pixels, 1) * mixture.weights / mixture.n_classes
    anchor = Moments(counts, mixture.means, counts[:, None, None] * mixture.covariances)
    em = Em(Shrinkage(diagonal=options.diagonal), options.max_iter, options.tol, options.learn_prior, anchor)
    state = em.run(State(_with_densities(model.ensemble), model.prior, anchor), in_memory(batches), "Refining by EM")
    if everywhere:
        state = em.run(state, everywhere(state), "Refining by EM over every tile")
    found = np.bincount(mixture.owners, state.moments.counts - counts) / max(pixels, 1)
    if lost := [name for name, share in zip(model.legend.names, found, strict=True) if share < 1e-4]:
        log.warning("EM found next to nothing of %s; check the map for these classes", ", ".join(lost))
    means, covariances = band_moments(state, batches)
    return replace(
        model,
        ensemble=state.ensemble,
        prior=state.prior,
        means=means,
        covariances=lower_triangles(covariances),
        converged=state.converged,
        history=state.history,
    )
