"""Find classes with no labels."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features import fitting
from hemseg.features.pixels import TEXTURE_LEVEL, Pixels
from hemseg.features.spec import Features, View
from hemseg.inference.hybrid import Prior
from hemseg.learning import defaults
from hemseg.learning.em.criteria import hidden_pixel_scores, log_likelihood
from hemseg.learning.em.iteration import Batch, Em, State, batches_of, in_memory, over_every_tile
from hemseg.learning.em.starts import first_clusters, merge_closest
from hemseg.learning.em.summaries import band_moments
from hemseg.learning.options import FitOptions
from hemseg.learning.sampling import complete_triples, has_many_gaps, survey_scenes, with_logs
from hemseg.learning.statistics import Shrinkage
from hemseg.legend import Legend, listed
from hemseg.model.model import Classes, lower_triangles
from hemseg.tiling.scene import Scene
from hemseg.tiling.survey import Stack

log = logging.getLogger(__name__)

Table = list[dict[str, Any]]

MAX_AUTOMATIC_CLASSES = 16
_SPARE_CLUSTERS = 8


def fit_clusters(scenes: Sequence[Scene], options: FitOptions) -> Classes:
    n_classes = None if options.n_classes == "auto" else int(options.n_classes or 0)
    stacks, bounds = survey_scenes(scenes, options.em_pixels)
    observed = fitting.sample_triples([stack.values for stack in stacks])
    triples, gaps = complete_triples(observed)
    distinct = _count_distinct(triples[0], stacks, n_classes or MAX_AUTOMATIC_CLASSES)
    if distinct < (n_classes or 2):
        raise HemsegError(
            f"{n_classes or 'at least 2'} classes are asked for, but the pixels seen in {scenes[0].name} hold only "
            f"{distinct} distinct value{'s' * (distinct > 1)}; ask for fewer, or check the bands and nodata value"
        )
    features = fitting.standardised(triples, gaps, False if options.paper else _coded_bands(triples, scenes[0]))
    if len(features) > defaults.MOST_UNREDUCED and not options.paper:
        features = fitting.projected(features, fitting.noise_whitened_axes(features, triples, defaults.COMPONENTS))
    elif not options.paper:
        features = with_logs(features, triples, usual_knee=None)
    record: dict[str, Any] = {"roughness": fitting.roughness(features, triples)}
    textured = record["roughness"] <= defaults.WHITE and not options.paper
    gappy = has_many_gaps(observed[0]) and not options.paper
    view: View = "smoothed" if textured and options.smoothing and not options.diagonal else "components"
    if view == "smoothed":
        features = _with_texture(features, triples, stacks)
        features = fitting.without_texture(features) if gappy else features
    record["chosen"] = {"logs": features.knee is not None, "smoothed": view == "smoothed"}
    # Filled values have no noise, so free covariances would find the patterns of gaps.
    shrinkage = defaults.CLUSTER_SHRINKAGE if textured or gappy else Shrinkage(pixels=0 if options.paper else 1)
    em = Em(
        replace(shrinkage, diagonal=options.diagonal), options.max_iter, options.tol, options.learn_prior, view=view
    )
    batches = batches_of(stacks, features)
    seed, state = int(options.random_state), None
    if n_classes is None:
        # Smoothing would make classes of borders and of patches of noise, so they are counted without it.
        most, worth = min(distinct, MAX_AUTOMATIC_CLASSES), defaults.CLASS_WORTH["textured" if textured else "white"]
        path = list(_descend(replace(em, view="components"), features, batches, most, 1, seed))
        state, record["classes"] = _choose_classes(path, batches, worth)
        n_classes = len(state.moments)
    if state is None or view == "smoothed":
        state = next(_descend(em, features, batches, n_classes, n_classes, seed))
    separation = np.inf if textured or options.paper else state.moments.separation
    prior, *others = dict.fromkeys(defaults.potts_prior(options, levels, separation) for levels in (1, 2, 3))
    if others:
        prior, record["levels"] = _choose_levels(state, [prior, *others], batches)
    state = em.run(replace(state, prior=prior), in_memory(batches), "Fitting by EM")
    if options.em_pixels == "all":
        state = em.run(state, over_every_tile(scenes, bounds, state), "Fitting by EM over every tile")
    return _numbered(em, state, batches, textured, record)


def _coded_bands(triples: np.ndarray, scene: Scene) -> np.ndarray:
    coded = fitting.coded_bands(triples) & (np.ptp(triples[0], axis=0) > 0)
    if coded.any():
        names = listed([name for name, is_coded in zip(scene.bands, coded, strict=True) if is_coded])
        log.info("Left out of the clustering, as holding codes and no measurements: %s", names)
    return coded


def _with_texture(features: Features, triples: np.ndarray, stacks: Sequence[Stack]) -> Features:
    """Add the pyramid of the "smoothed" view, with its texture scaled to count as much as it should."""
    features = fitting.with_pyramid(features, triples, TEXTURE_LEVEL, defaults.MOST_UNREDUCED, defaults.CLUSTER_DAMPING)
    assert features.pyramid is not None
    features = replace(features, pyramid=replace(features.pyramid, edge_steps=defaults.CLUSTER_EDGE))
    some = stacks[:: 1 + len(stacks) // 4]
    spreads = np.concatenate([Pixels(stack.values, features).table(["smoothed"])[::7] for stack in some]).std(0)
    gain = defaults.CLUSTER_TEXTURE * np.sqrt((spreads[:-2] ** 2).sum() / 3) / np.maximum(spreads[-2:], 0.1)
    assert features.pyramid is not None
    return replace(features, pyramid=replace(features.pyramid, texture_gain=gain.astype(np.float64)))


def _count_distinct(sample: np.ndarray, stacks: Sequence[Stack], enough: int) -> int:
    if (count := len(np.unique(sample[:: 1 + len(sample) // (8 * enough)], axis=0))) >= enough:
        return count
    tables = (np.nan_to_num(stack.values[:, np.isfinite(stack.values).any(0)].T) for stack in stacks)
    return len(np.unique(np.concatenate([np.unique(table, axis=0) for table in tables]), axis=0))


def _descend(em: Em, features: Features, batches: Sequence[Batch], most: int, least: int, seed: int) -> Iterator[State]:
    """Rough fits with `most` classes, then one fewer, down to `least`."""
    brief, prior = (
        replace(em, max_iter=3, tol=0.05, learn_prior=False),
        Prior(levels=2, coarse_sweeps=4, seed=seed),
    )
    moments = first_clusters(batches, most + _SPARE_CLUSTERS, most, em.view, seed)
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
    pixels, count = sum(int(batch.counted.sum()) for batch in batches), path[0].moments.means.shape[1]
    sizes = np.array([len(state.moments) for state in path])
    fits = np.array([log_likelihood(state.ensemble, batches) for state in path])
    gains = fits - fits[-1]
    price = max(count * (count + 3) / 4 * np.log(pixels) / pixels, worth * gains.max())
    scores = gains - price * (sizes - 1)
    rows = zip(sizes.tolist(), gains.tolist(), scores.tolist(), strict=True)
    return path[scores[:-1].argmax()], [{"classes": k, "gain": gain, "score": score} for k, gain, score in rows][-2::-1]


def _choose_levels(state: State, priors: Sequence[Prior], batches: Sequence[Batch]) -> tuple[Prior, Table]:
    """The first prior, unless another clearly predicts hidden pixels better."""
    hits = hidden_pixel_scores(state.ensemble, priors, batches[:: 1 + len(batches) // 8])
    count = max(hits.shape[1], 1)
    scores, errors = hits.sum(1) / count, np.linalg.norm(hits - hits[0], axis=1) / count
    rows = zip(priors, scores.tolist(), errors.tolist(), strict=True)
    table = [{"levels": prior.levels, "score": score, "gain_se": error} for prior, score, error in rows]
    return priors[(scores - 2 * errors).argmax()], table


def _numbered(em: Em, state: State, batches: Sequence[Batch], textured: bool, record: dict[str, Any]) -> Classes:
    """The clusters, numbered from dark to bright."""
    means, covariances = band_moments(state, batches)
    order = np.argsort(means.sum(1), kind="stable")
    codes, counts = range(1, len(order) + 1), state.moments.counts[order]
    if empty := [str(code) for code in np.flatnonzero(counts < 0.5) + 1]:
        log.warning("No pixel belongs to cluster %s; the scene holds fewer classes", ", ".join(empty))
    return Classes(
        legend=Legend.of(codes, {code: f"cluster {code}" for code in codes}),
        supervised=False,
        ensemble=em.start(state.ensemble.features, state.moments[order], state.prior).ensemble,
        prior=state.prior,
        calibration=defaults.cluster_calibration(len(order)) if textured else None,
        means=means[order],
        covariances=lower_triangles(covariances[order]),
        converged=state.converged,
        history=state.history,
        record=record | {"shares": (counts / counts.sum()).tolist()},
    )
