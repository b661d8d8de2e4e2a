"""The ways to fit a model, and how each becomes a whole `Model`."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hemseg.classifiers.precomputed import require_probabilities
from hemseg.learning.em.clustering import fit_clusters
from hemseg.learning.em.refining import adapt, refine
from hemseg.learning.options import FitOptions
from hemseg.learning.supervised.fit import fit_classes
from hemseg.learning.supervised.precomputed import classes_of_bands
from hemseg.learning.supervised.training import gather
from hemseg.model.checks import pixel_sample, reference_of
from hemseg.model.model import Classes, Model
from hemseg.samples.base import Samples
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

# BLAS's threads gain nothing on such small matrices, and their number would change the last digits.
_one_blas_thread = threadpool_limits.wrap(1)


@_one_blas_thread
def fit_model(scenes: Sequence[Scene], samples: Sequence[Samples] | None, options: FitOptions) -> Model:
    """Fit to a set of samples for each scene, or with none find clusters."""
    seen = _sample(scenes)
    if options.takes_probabilities:
        require_probabilities(seen, scenes[0].name)
    if samples is None:
        classes = (
            classes_of_bands(scenes[0].bands, options) if options.takes_probabilities else fit_clusters(scenes, options)
        )
        return _whole(classes, scenes[0], seen, seen, options)
    training = gather(scenes, samples, int(options.random_state))
    known = training.rows.values[:: 1 + len(training.folds) // 20_000]
    model = _whole(fit_classes(training, options), scenes[0], seen, known, options)
    return _whole(refine(model, scenes, samples, options), scenes[0], seen, known, options) if options.refine else model


@_one_blas_thread
def adapt_model(model: Model, scene: Scene, options: FitOptions) -> Model:
    """The model, with its classes moved by EM to fit another scene."""
    seen = _sample([scene])
    adapted = _whole(adapt(model, scene, seen, options), scene, seen, seen, options)
    reference = replace(adapted.reference, outlier_distance=model.reference.outlier_distance)
    return replace(adapted, bands=model.bands, reference=reference)


def _sample(scenes: Sequence[Scene]) -> np.ndarray:
    """(pixel, band) from all over the scenes."""
    tables = [pixel_sample(scene) for scene in scenes]
    whole = [(scene, table[np.isfinite(table).all(1)]) for scene, table in zip(scenes, tables, strict=True)]
    ranges = [(scene, np.percentile(table, [1, 99], axis=0)) for scene, table in whole if len(table) and tables[1:]]
    for scene, (low, high) in ranges[1:]:
        if ((low > ranges[0][1][1]) | (high < ranges[0][1][0])).all():
            log.warning("%s and %s share no values in any band; check their units", ranges[0][0].name, scene.name)
    return np.concatenate(tables)


def _whole(classes: Classes, scene: Scene, seen: np.ndarray, known: np.ndarray, options: FitOptions) -> Model:
    """`seen` samples the scenes, and `known` the pixels that the classes were fitted to."""
    if not classes.converged:
        log.warning(
            "EM stopped at its limit, with parameters still moving by %.3f; raise --max-iter, or ask for fewer classes",
            classes.history[-1]["change"],
        )
    parts: dict[str, Any] = {each.name: getattr(classes, each.name) for each in fields(Classes)}
    if options.diagonal and classes.covariances is not None:
        parts["covariances"] = classes.covariances * np.equal(*np.tril_indices(len(scene.bands)))
    prior = classes.prior
    chosen = {"levels": prior.levels, "alpha": prior.alpha, "beta": np.round(prior.betas, 2).tolist()}
    parts["record"] = classes.record | {"chosen": classes.record.get("chosen", {}) | chosen}
    reference = reference_of(classes.ensemble, seen if len(seen) else known, known)
    return Model(**parts, bands=scene.bands, reading=scene.reading, reference=reference)
