"""EM from a head start: a supervised model learns from the unlabelled pixels, or a saved one from another scene."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hemseg.errors import HemsegError
from hemseg.learning.em.iteration import Batch, Em, Pass, State, in_memory, over_every_tile
from hemseg.learning.em.summaries import band_moments
from hemseg.learning.settings import Settings
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.learning.survey import survey_batches, survey_scenes
from hemseg.model.checks import glance, has_moved, rescaled
from hemseg.model.model import Model
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.joining import joint_legend
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

#: The starting model's weight in each M-step, beside the scene's. Without it, classes drift into mere clusters.
_ANCHOR = 0.25


def refine(model: Model, scenes: Sequence[Scene], samples: Sequence[Samples], settings: Settings) -> Model:
    """Labelled pixels hold their class, while all the surveyed pixels re-estimate the densities."""
    batches = []
    joint, lookups = joint_legend(samples)
    indices = np.array([model.legend.codes.index(c) if c in model.legend.codes else UNLABELLED for c in joint.codes])
    for scene, labels, lookup in zip(scenes, samples, lookups, strict=True):
        table = np.r_[indices[lookup], UNLABELLED]
        stacks, _ = survey_scenes([scene], settings.em_pixels and settings.em_pixels // len(scenes))
        for stack, batch in zip(stacks, survey_batches(stacks, model.leaves.features), strict=True):
            held = stack.lay([table[labels.read(window)] for window, _ in stack.places], UNLABELLED)
            batches.append(batch._replace(held=held))
    return _run(model, batches, None, settings)


def adapt(model: Model, scene: Scene, settings: Settings) -> Model:
    """Match each band's median and spread to those of the fit if the scene `has_moved`, then run EM."""
    classifier = model.leaves.classifier
    if classifier and not classifier.on_features:
        raise HemsegError("a model whose classifier reads the raw bands cannot adapt; train it again on this scene")
    stacks, bounds = survey_scenes([scene], settings.em_pixels)
    table = glance(scene)
    if rescale := has_moved(model, table, nearer=2):  # the user has said that it may have
        log.warning("%s is on another scale, and is matched to the model on the premise of similar cover", scene.name)
    record = {name: value for name, value in model.record.items() if name != "shares"}
    model = replace(rescaled(model, table) if rescale else model, record=record | {"adapted": {"rescaled": rescale}})
    everywhere = partial(over_every_tile, [scene], bounds) if settings.em_pixels is None else None
    return _run(model, survey_batches(stacks, model.leaves.features), everywhere, settings)


def _without_outliers(model: Model, batch: Batch) -> Batch:
    """A class that learned a cloud would no longer flag it."""
    fits = model.leaves.distances(batch.pixels) <= model.reference.outlier_distance
    return batch._replace(counted=batch.counted * fits)


def _run(
    model: Model, batches: Sequence[Batch], everywhere: Callable[[State], Pass] | None, settings: Settings
) -> Model:
    mixture, batches = model.leaves.mixture, [_without_outliers(model, batch) for batch in batches]
    pixels = sum(int(batch.counted.sum()) for batch in batches)
    counts = _ANCHOR * max(pixels, 1) * mixture.weights / mixture.n_classes
    anchor = Moments(counts, mixture.means, counts[:, None, None] * mixture.covariances)
    em = Em(Shrinkage(diagonal=settings.diagonal), settings.max_iter, settings.tol, settings.learn_prior, anchor)
    state = em.run(State(model.leaves, model.prior, anchor), in_memory(batches), "Refining by EM")
    if everywhere:
        state = em.run(state, everywhere(state), "Refining by EM over every tile")
    found = np.bincount(mixture.owners, state.moments.counts - counts) / max(pixels, 1)
    if lost := [name for name, share in zip(model.legend.names, found, strict=True) if share < 1e-4]:
        log.warning("EM found next to nothing of %s; check the map for these classes", ", ".join(lost))
    means, covariances = band_moments(state, batches)
    return replace(
        model,
        leaves=state.leaves,
        prior=state.prior,
        means=means,
        covariances=covariances,
        converged=state.converged,
        history=state.history,
    )
