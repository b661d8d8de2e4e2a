"""EM from a head start: a supervised model learns from the unlabelled pixels, or a saved one from another scene."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.learning.em import Batch, Em, State, in_memory
from hemseg.learning.familiarity import MOVED, band_moves, glance, rescaled, strangeness
from hemseg.learning.model import Model
from hemseg.learning.settings import Settings
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.learning.summaries import band_moments
from hemseg.learning.survey import Stack, survey_batches, survey_scenes
from hemseg.likelihoods.network import Network
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.tiling.scene import Scene

#: The starting model's weight in each M-step, beside the scene's. Without it, classes drift into mere clusters.
_ANCHOR = 0.25


def refine(model: Model, scenes: Sequence[Scene], samples: Sequence[Samples], settings: Settings) -> Model:
    """Labelled pixels hold their class, while all the surveyed pixels re-estimate the densities."""
    batches = []
    for scene, labels in zip(scenes, samples, strict=True):
        stacks = survey_scenes([scene], settings.em_pixels and settings.em_pixels // len(scenes))
        for stack, batch in zip(stacks, survey_batches(stacks, model.leaves.features), strict=True):
            batches.append(batch._replace(held=_held(model, labels, stack)))
    return _run(model, batches, settings)


def _held(model: Model, samples: Samples, stack: Stack) -> np.ndarray:
    codes = model.legend.codes
    indices = np.array(
        [*(codes.index(code) if code in codes else UNLABELLED for code in samples.legend.codes), UNLABELLED]
    )
    return stack.lay([indices[samples.read(window)] for window, _ in stack.places], UNLABELLED)


def adapt(model: Model, scene: Scene, settings: Settings) -> Model:
    """Match each band's median and spread to those of the fit if they are far off, then run EM."""
    classifier = model.leaves.classifier
    if classifier and not (isinstance(classifier, Network) or getattr(classifier, "on_features", False)):
        raise HemsegError("a model whose classifier reads the raw bands cannot adapt; train it again on this scene")
    table = glance(scene)
    before, matched = strangeness(model, table), rescaled(model, table)
    rescale = bool(strangeness(matched, table) < before / 1.5 or band_moves(model, table).max() > MOVED)
    model = replace(matched if rescale else model, record=model.record | {"adapted": {"rescaled": rescale}})
    return _run(model, survey_batches(survey_scenes([scene], settings.em_pixels), model.leaves.features), settings)


def _run(model: Model, batches: Sequence[Batch], settings: Settings) -> Model:
    mixture = model.leaves.mixture
    pixels = sum(int(batch.counted.sum()) for batch in batches)
    counts = _ANCHOR * pixels * mixture.weights / mixture.n_classes
    anchor = Moments(counts, mixture.means, counts[:, None, None] * mixture.covariances)
    em = Em(Shrinkage(diagonal=settings.diagonal), settings.max_iter, settings.tol, settings.learn_prior, anchor)
    state = em.run(State(model.leaves, model.prior, anchor), in_memory(batches), "Refining by EM")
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
