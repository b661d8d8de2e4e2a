"""Fit a model with no labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.pixels import Features
from hemseg.inference.hybrid import Prior
from hemseg.learning.em.criteria import hidden_pixel_scores, log_likelihood
from hemseg.learning.em.iteration import Batch, Em, State, in_memory, over_every_tile
from hemseg.learning.em.starts import first_clusters, merge_closest
from hemseg.learning.em.summaries import band_moments
from hemseg.learning.scaling import WHITE, linear_features, roughness, sample_runs
from hemseg.learning.settings import Settings
from hemseg.learning.statistics import Shrinkage
from hemseg.learning.survey import Stack, survey_batches, survey_scenes
from hemseg.legend import Legend
from hemseg.model.model import Model
from hemseg.tiling.scene import Scene

Table = list[dict[str, Any]]

MAX_AUTOMATIC_CLASSES = 16
_SPARE_CLUSTERS = 8
#: Real classes are no Gaussians. Left free, covariances chase texture and faint bands instead of cover types.
_TEXTURED = Shrinkage(share=0.2, pixels=1, sphere=0.3)
#: The share of what all classes explain that one more must add. Under texture, any split explains something.
_WORTH = {"white": 0.005, "textured": 0.04}


def fit_unsupervised(scenes: Sequence[Scene], n_classes: int | None, settings: Settings) -> Model:
    """With `n_classes` None, the number is chosen too."""
    stacks, bounds = survey_scenes(scenes, settings.em_pixels)
    runs = sample_runs([stack.values for stack in stacks])
    distinct = _count_distinct(runs[0], stacks, n_classes or MAX_AUTOMATIC_CLASSES)
    if distinct < (n_classes or 2):
        raise HemsegError(
            f"{n_classes or 'at least 2'} classes are asked for, but the pixels seen in {scenes[0].name} hold only "
            f"{distinct} distinct value{'s' * (distinct > 1)}; ask for fewer, or check the bands and nodata value"
        )
    features = linear_features(runs, reduce=not settings.paper)
    record: dict[str, Any] = {"roughness": roughness(features, runs)}
    noise = "white" if record["roughness"] > WHITE else "textured"
    shrinkage = Shrinkage() if settings.paper else Shrinkage(pixels=1) if noise == "white" else _TEXTURED
    em = Em(replace(shrinkage, diagonal=settings.diagonal), settings.max_iter, settings.tol, settings.learn_prior)
    batches = survey_batches(stacks, features)
    most = n_classes or min(distinct, MAX_AUTOMATIC_CLASSES)
    path = list(_descend(em, features, batches, most, n_classes or 1, settings.seed))
    state = path[0]
    if n_classes is None:
        state, record["classes"] = _choose_classes(path, batches, _WORTH[noise])
    separation = state.moments.separation if noise == "white" and not settings.paper else np.inf
    priors = [settings.prior(levels, separation) for levels in settings.level_choices or [0]]
    prior = priors[0]
    if len(priors) > 1:
        prior, record["levels"] = _choose_levels(state, priors, batches)
    state = em.run(replace(state, prior=prior), in_memory(batches), "Fitting by EM")
    if settings.em_pixels is None:
        everywhere = over_every_tile(scenes, bounds, state)
        state = em.run(state, everywhere, "Fitting by EM over every tile")
    return _model(em, state, batches, record)


def _count_distinct(sample: np.ndarray, stacks: Sequence[Stack], enough: int) -> int:
    if (count := len(np.unique(sample[:: 1 + len(sample) // (8 * enough)], axis=0))) >= enough:
        return count
    tables = (stack.values[:, np.isfinite(stack.values[0])].T for stack in stacks)
    return len(np.unique(np.concatenate([np.unique(table, axis=0) for table in tables]), axis=0))


def _descend(em: Em, features: Features, batches: Sequence[Batch], most: int, least: int, seed: int) -> Iterator[State]:
    """Rough fits with `most` classes, then one fewer, down to `least`."""
    brief, prior = (
        replace(em, max_iter=3, tol=0.05, learn_prior=False),
        Prior(levels=2, coarse_sweeps=4, seed=seed),
    )
    moments = first_clusters(batches, most + _SPARE_CLUSTERS, most, seed)
    while True:
        state = brief.run(brief.start(features, moments, prior), in_memory(batches))
        count = len(state.moments)
        if count <= most:
            yield state
        if count <= least:
            return
        moments = merge_closest(state.moments, em.shrinkage, count - max(1, (count - most + 1) // 2))


def _choose_classes(path: Sequence[State], batches: Sequence[Batch], worth: float) -> tuple[State, Table]:
    """Each class must pay for its parameters (BIC), and add a real share of what all classes explain."""
    pixels, count = sum(int(batch.counted.sum()) for batch in batches), len(path[0].leaves.features)
    sizes = np.array([len(state.moments) for state in path])
    fits = np.array([log_likelihood(state.leaves, batches) for state in path])
    gains = fits - fits[-1]
    price = max(count * (count + 3) / 4 * np.log(pixels) / pixels, worth * gains.max())
    scores = gains - price * (sizes - 1)
    rows = zip(sizes.tolist(), gains.tolist(), scores.tolist(), strict=True)
    return path[scores[:-1].argmax()], [{"classes": k, "gain": gain, "score": score} for k, gain, score in rows][-2::-1]


def _choose_levels(state: State, priors: Sequence[Prior], batches: Sequence[Batch]) -> tuple[Prior, Table]:
    """The first prior, unless another clearly predicts hidden pixels better."""
    hits = hidden_pixel_scores(state.leaves, priors, batches[:: 1 + len(batches) // 8])
    count = max(hits.shape[1], 1)
    scores, errors = hits.sum(1) / count, np.linalg.norm(hits - hits[0], axis=1) / count
    rows = zip(priors, scores.tolist(), errors.tolist(), strict=True)
    table = [{"levels": prior.levels, "score": score, "gain_se": error} for prior, score, error in rows]
    return priors[(scores - 2 * errors).argmax()], table


def _model(em: Em, state: State, batches: Sequence[Batch], record: dict[str, Any]) -> Model:
    """Clusters are numbered from dark to bright."""
    means, covariances = band_moments(state, batches)
    order = np.argsort(means.sum(1), kind="stable")
    codes = range(1, len(order) + 1)
    return Model(
        bands=(),
        legend=Legend.of(codes, {code: f"cluster {code}" for code in codes}),
        leaves=em.start(state.leaves.features, state.moments[order], state.prior).leaves,
        prior=state.prior,
        means=means[order],
        covariances=covariances[order],
        supervised=False,
        converged=state.converged,
        history=state.history,
        record=record | {"shares": (state.moments.counts[order] / state.moments.counts.sum()).tolist()},
    )
