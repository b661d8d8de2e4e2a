"""The ways to fit a model, and what they all end with."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hemseg.learning.em.refining import adapt, refine
from hemseg.learning.em.unsupervised import fit_unsupervised
from hemseg.learning.settings import Settings
from hemseg.learning.supervised.precomputed import context_only
from hemseg.learning.supervised.search import fit_supervised
from hemseg.learning.supervised.training import gather
from hemseg.model.checks import glance, reference_of
from hemseg.model.model import Model
from hemseg.samples.base import Samples
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

# BLAS's threads gain nothing on such small matrices, and their number would change the last digits.
_one_blas_thread = threadpool_limits.wrap(1)


@_one_blas_thread
def fit_to_samples(scenes: Sequence[Scene], samples: Sequence[Samples], settings: Settings, em: bool) -> Model:
    training = gather(scenes, samples, settings.seed)
    known = training.rows.values[:: 1 + len(training.folds) // 20_000]
    model = _introduced(fit_supervised(training, settings), scenes, known)
    if em:
        model = _introduced(refine(model, scenes, samples, settings), scenes, known)
    return _finished(model, settings)


@_one_blas_thread
def fit_without_samples(scenes: Sequence[Scene], n_classes: int | None, settings: Settings) -> Model:
    if settings.classifier == "precomputed":
        return _finished(context_only(scenes[0].bands, settings), settings)
    model = fit_unsupervised(scenes, n_classes, settings)
    counts = np.array(model.record["shares"]) * model.history[-1]["pixels"]
    if empty := [str(code) for code in np.flatnonzero(counts < 0.5) + 1]:
        log.warning("No pixel belongs to cluster %s; the scene holds fewer classes", ", ".join(empty))
    return _finished(_introduced(model, scenes), settings)


@_one_blas_thread
def adapt_to(model: Model, scene: Scene, settings: Settings) -> Model:
    adapted = _introduced(adapt(model, scene, settings), [scene])
    reference = replace(adapted.reference, outlier_distance=model.reference.outlier_distance)
    return _finished(replace(adapted, bands=model.bands, reference=reference), settings)


def _introduced(model: Model, scenes: Sequence[Scene], known: np.ndarray | None = None) -> Model:
    """The model with what it must remember of its scenes. `known` are the pixels of its classes, if not all."""
    tables = [table for table in map(glance, scenes) if len(table)]
    seen, (first, *ranges) = np.concatenate(tables), (np.percentile(table, [1, 99], axis=0) for table in tables)
    for scene, (low, high) in zip(scenes[1:], ranges, strict=False):
        if ((low > first[1]) | (high < first[0])).all():
            log.warning("%s and %s share no values in any band; check their units", scenes[0].name, scene.name)
    reference = reference_of(model.leaves, seen, seen if known is None else known)
    return replace(model, bands=scenes[0].bands, reading=scenes[0].reading, reference=reference)


def _finished(model: Model, settings: Settings) -> Model:
    if not model.converged:
        log.warning(
            "EM stopped at its limit, with parameters still moving by %.3f; raise --max-iter, or ask for fewer classes",
            model.history[-1]["change"],
        )
    if settings.diagonal and model.covariances is not None:
        model = replace(model, covariances=model.covariances * np.eye(len(model.bands)))
    facts: dict[str, Any] = {
        "levels": model.prior.levels,
        "alpha": model.prior.alpha,
        "beta": np.round(model.prior.betas, 2).tolist(),
    }
    if not isinstance(settings.classifier, str | None):
        facts["classifier"] = type(settings.classifier).__name__
    return replace(model, record=model.record | {"chosen": model.record.get("chosen", {}) | facts})
