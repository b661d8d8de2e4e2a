"""The ways to fit a model, and what they all end with."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from hemseg.learning.familiarity import glance, reference_of
from hemseg.learning.model import Model
from hemseg.learning.precomputed import context_only
from hemseg.learning.refining import adapt, refine
from hemseg.learning.settings import Settings
from hemseg.learning.supervised import fit_supervised
from hemseg.learning.training import gather
from hemseg.learning.unsupervised import fit_unsupervised
from hemseg.samples.base import Samples
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

# BLAS's threads gain nothing on such small matrices, and their number would change the last digits.
_one_blas_thread = threadpool_limits.wrap(1)


@_one_blas_thread
def fit_to_samples(scenes: Sequence[Scene], samples: Sequence[Samples], settings: Settings, em: bool) -> Model:
    training = gather(scenes, samples, settings.seed)
    model = fit_supervised(training, settings)
    if em:
        model = refine(model, scenes, samples, settings)
    return _finish(model, scenes, training.rows.values)


@_one_blas_thread
def fit_without_samples(scenes: Sequence[Scene], n_classes: int | None, settings: Settings) -> Model:
    if settings.classifier == "precomputed":
        return _finish(context_only(scenes[0].bands, settings), scenes)
    model = fit_unsupervised(scenes, n_classes, settings)
    if empty := [
        code for code, share in enumerate(model.record["shares"], 1) if share * model.history[-1]["pixels"] < 0.5
    ]:
        log.warning("No pixel belongs to cluster %s; the scene holds fewer classes", ", ".join(map(str, empty)))
    return _finish(model, scenes)


@_one_blas_thread
def adapt_to(model: Model, scene: Scene, settings: Settings) -> Model:
    adapted = _finish(adapt(model, scene, settings), [scene])
    return replace(adapted, bands=model.bands)


def _finish(model: Model, scenes: Sequence[Scene], known: np.ndarray | None = None) -> Model:
    if not model.converged:
        log.warning(
            "EM stopped at its limit, with parameters still moving by %.3f; raise --max-iter, or ask for fewer classes",
            model.history[-1]["change"],
        )
    seen = np.concatenate([glance(scene) for scene in scenes])
    known = seen if known is None else known[:: 1 + len(known) // 20_000]
    chosen = model.record.get("chosen", {}) | {"levels": model.prior.levels, "alpha": model.prior.alpha}
    record = model.record | {"chosen": chosen | {"beta": [round(beta, 2) for beta in model.prior.betas]}}
    return replace(model, bands=scenes[0].bands, reference=reference_of(model.leaves, seen, known), record=record)
