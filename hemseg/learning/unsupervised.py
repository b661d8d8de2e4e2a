"""Fit a model with no labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.learning.criteria import log_likelihood, predictive_gains
from hemseg.learning.em import Batch, Em, State, in_memory, over_every_tile
from hemseg.learning.model import Model
from hemseg.learning.scaling import WHITE, linear_features, roughness, sample_runs, with_logs
from hemseg.learning.settings import Settings
from hemseg.learning.starts import first_clusters, merge_closest
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.learning.summaries import band_moments
from hemseg.learning.survey import Stack, survey_batches, survey_scenes
from hemseg.legend import Legend
from hemseg.likelihoods.features import Features
from hemseg.tiling.scene import Scene

MAX_AUTOMATIC_CLASSES = 16
KNOB = dict(share=0.2, ridge=1e-6, sph=0.3, its=3, spare=8, logs=False, lv=2, rel=0.01)


def fit_unsupervised(scenes: Sequence[Scene], n_classes: int | None, settings: Settings) -> Model:
    """With `n_classes` None, the number is chosen too."""
    stacks = survey_scenes(scenes, settings.em_pixels)
    runs = sample_runs([stack.values for stack in stacks])
    distinct = _count_distinct(runs[0], stacks, n_classes or MAX_AUTOMATIC_CLASSES)
    if distinct < (n_classes or 2):
        raise HemsegError(
            f"{n_classes or 'at least 2'} classes are asked for, but the pixels seen in {scenes[0].name} hold only "
            f"{distinct} distinct value{'s' * (distinct > 1)}; ask for fewer classes, or check the bands and nodata value"
        )
    features = linear_features(runs, reduce=not settings.paper)
    record: dict[str, Any] = {"roughness": roughness(features, runs)}
    textured = not settings.paper and record["roughness"] <= WHITE
    features = with_logs(features, runs) if textured and KNOB["logs"] else features
    shrinkage = (
        Shrinkage(KNOB["share"], 1, KNOB["ridge"], sphere=KNOB["sph"])
        if textured
        else Shrinkage(pixels=0 if settings.paper else 1)
    )
    em = Em(replace(shrinkage, diagonal=settings.diagonal), settings.max_iter, settings.tol, settings.learn_prior)
    batches = survey_batches(stacks, features)
    if n_classes:
        *_, state = _descend(em, features, batches, n_classes, n_classes, settings)
    else:
        path = list(_descend(em, features, batches, min(distinct, MAX_AUTOMATIC_CLASSES), 1, settings))
        state, record["classes"] = _choose_classes(path, batches)
    if settings.level_choices:
        state, record["levels"] = _choose_levels(state, batches, settings)
    state = em.run(replace(state, history=[]), in_memory(batches), "Fitting by EM")
    if settings.em_pixels is None:
        everywhere = over_every_tile(scenes, features, len(state.moments), state.prior)
        state = em.run(state, everywhere, "Fitting by EM over every tile")
    return _model(em, state, batches, record)


def _count_distinct(sample: np.ndarray, stacks: Sequence[Stack], enough: int) -> int:
    if (count := len(np.unique(sample[:: 1 + len(sample) // (8 * enough)], axis=0))) >= enough:
        return count
    tables = (stack.values[:, np.isfinite(stack.values[0])].T for stack in stacks)
    return len(np.unique(np.concatenate([np.unique(table, axis=0) for table in tables]), axis=0))


def _descend(
    em: Em, features: Features, batches: Sequence[Batch], most: int, least: int, settings: Settings
) -> Iterator[State]:
    """Rough fits with `most` classes, then one fewer, down to `least`."""
    brief, prior = replace(em, max_iter=KNOB["its"], learn_prior=False), settings.prior(KNOB["lv"])
    prior = replace(prior, samples=0)
    moments = first_clusters(batches, most + KNOB["spare"], most, settings.seed)
    while True:
        state = brief.run(brief.start(features, moments, prior), in_memory(batches))
        count = len(state.moments)
        if count <= most:
            yield replace(state, prior=settings.prior(KNOB["lv"]))
        if count <= least:
            return
        moments = merge_closest(state.moments, em.shrinkage, count - max(1, (count - most) // 2))


def _choose_classes(path: Sequence[State], batches: Sequence[Batch]) -> tuple[State, list[dict[str, Any]]]:
    """Each class must pay for its parameters (BIC), and add a real share of what all classes explain."""
    pixels, count = sum(int(batch.counted.sum()) for batch in batches), len(path[0].leaves.features)
    sizes = np.array([len(state.moments) for state in path])
    fits = np.array([log_likelihood(state.leaves, replace(state.prior, betas=(5.0,)), batches) for state in path])
    gains = fits - fits[-1]
    price = max(count * (count + 3) / 4 * np.log(pixels) / pixels, KNOB["rel"] * gains.max())
    scores = gains - price * (sizes - 1)
    best = int(scores[:-1].argmax())
    rows = zip(sizes.tolist(), gains.tolist(), scores.tolist(), strict=True)
    return path[best], [{"classes": size, "gain": gain, "score": score} for size, gain, score in rows][-2::-1]


def _choose_levels(state: State, batches: Sequence[Batch], settings: Settings) -> tuple[State, list[dict[str, Any]]]:
    """The shallowest trees, unless deeper ones clearly predict hidden pixels better."""
    priors = [settings.prior(levels) for levels in settings.level_choices]
    gains = predictive_gains(state.leaves, priors, batches)
    errors = (gains - gains[0]).std(1) / np.sqrt(max(gains.shape[1], 1))
    rows = [
        {"levels": prior.levels, "gain": float(gain), "gain_se": float(error)}
        for prior, gain, error in zip(priors, gains.mean(1), errors, strict=True)
    ]
    return replace(state, prior=priors[int((gains.mean(1) - 2 * errors).argmax())]), rows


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
        covariances=covariances[order] * (np.eye(means.shape[1]) if em.shrinkage.diagonal else 1),
        supervised=False,
        converged=state.converged,
        history=state.history,
        record=record | {"shares": (state.moments.counts[order] / state.moments.counts.sum()).tolist()},
    )
