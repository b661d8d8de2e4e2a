"""EM, and the choices that a fit without labels makes."""

import logging

import numpy as np
import pytest
from scipy import special, stats

from hemseg import HemsegError, Segmenter
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features
from hemseg.inference.hybrid import Prior
from hemseg.learning.em.iteration import Batch, Em, in_memory
from hemseg.learning.statistics import Moments, Shrinkage
from tests.scenes import class_means, layers, matched_error, observe, patches, textured


def draw_from_the_model(seed, roots, levels, beta, coupling, classes=3):
    """Labels from the prior: a Potts field by Gibbs sampling, then each child from its parent."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=(roots, roots))
    black = np.indices(labels.shape).sum(0) % 2 == 0
    for sweep in range(400 if coupling else 0):
        ring = np.pad(np.eye(classes)[labels], ((1, 1), (1, 1), (0, 0)))
        votes = ring[2:, 1:-1] + ring[:-2, 1:-1] + ring[1:-1, 2:] + ring[1:-1, :-2]
        drawn = (coupling * votes + rng.gumbel(size=votes.shape)).argmax(-1)
        labels = np.where(black == sweep % 2, drawn, labels)
    for _ in range(levels):
        kept = np.eye(classes)[labels.repeat(2, 0).repeat(2, 1)]
        labels = (beta * kept + rng.gumbel(size=kept.shape)).argmax(-1)
    return labels


def tree_log_likelihood(values, mixture, beta):
    """By the textbook recursion, in float64 logs."""
    laws = map(stats.multivariate_normal, mixture.means, mixture.covariances)
    logs = np.stack([law.logpdf(values.transpose(1, 2, 0)) for law in laws], -1)
    links = special.log_softmax(beta * np.eye(logs.shape[-1]), axis=1)
    while len(logs) > 1:
        sent = special.logsumexp(logs[..., None, :] + links, axis=-1)
        logs = sent.reshape(len(sent) // 2, 2, len(sent) // 2, 2, -1).sum((1, 3))
    return special.logsumexp(logs) - np.log(logs.shape[-1])


def started(values, means, em, prior):
    features = Features(np.zeros(len(values)), np.eye(len(values)))
    pixels, counts = Pixels(values, features), np.full(len(means), 100.0)
    moments = Moments(counts, np.array(means, float), 100 * np.tile(np.eye(len(values)), (len(means), 1, 1)))
    return em.start(features, moments, prior), in_memory([Batch(pixels, pixels.valid)])


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_plain_em_on_a_full_tree_never_lowers_the_likelihood(seed, diagonal):
    values = observe(patches(seed, (32, 32), 3, 3), 1.0, bands=2, seed=seed)
    em = Em(Shrinkage(diagonal=diagonal), max_iter=1, tol=0)
    state, one_pass = started(values, [[0, 0], [1, 1], [3, 0]], em, Prior(5, (2.0,), pixel_sweeps=0))
    fits = []
    for _ in range(15):
        fits.append(tree_log_likelihood(values, state.ensemble.mixture, 2.0))
        state = em.run(state, one_pass)
    assert np.diff(fits).min() > -1e-3
    assert fits[-1] > fits[0] + 10


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_em_recovers_the_parameters_of_data_drawn_from_the_model(preset):
    labels = draw_from_the_model(0, 64, 2, beta=4.0, coupling=0.8)
    means, spreads = np.array([[10, 50], [12, 54], [15, 53]]), np.array([[1, 2], [1.5, 1], [0.8, 1.5]])
    values = np.random.default_rng(1).normal(means[labels], spreads[labels]).transpose(2, 0, 1)
    fitted = Segmenter(3, preset=preset, levels=2, learn_prior=True, tol=0.002).fit(values)
    assert fitted.converged_
    np.testing.assert_allclose(fitted.means_, means, atol=0.05)
    np.testing.assert_allclose(np.sqrt(np.diagonal(fitted.covariances_, axis1=1, axis2=2)), spreads, rtol=0.02)
    np.testing.assert_allclose(fitted.betas_, 4.0, atol=0.25)
    assert fitted.alpha_ * 4 == pytest.approx(0.8, abs=0.11)


def test_em_recovers_a_full_covariance():
    truth, covariance = patches(0, classes=2), np.array([[1, 0.7], [0.7, 2]])
    noise = np.random.default_rng(0).multivariate_normal([0, 0], covariance, truth.shape)
    fitted = Segmenter(2).fit(noise.transpose(2, 0, 1) + 3 * truth)
    np.testing.assert_allclose(fitted.covariances_, [covariance, covariance], atol=0.12)


def test_a_class_that_starts_far_from_every_pixel_is_revived():
    values = observe(patches(0, classes=3), 0.3, bands=1)
    em = Em(Shrinkage(pixels=1), max_iter=50, tol=0.01)
    state = em.run(*started(values, [[0.0], [1.5], [500.0]], em, Prior()))
    assert state.history[0]["revived"] == 1
    np.testing.assert_allclose(np.sort(state.moments.means.ravel()), [0, 1, 2], atol=0.03)


def test_a_saturated_patch_is_a_class_and_collapses_nothing():
    truth = patches(1, classes=3)
    values = observe(truth)
    values[:, :24, :24], truth[:24, :24] = 9, 4
    assert matched_error(truth, layers(Segmenter(4).fit(values), values)) < 0.02


def test_running_out_of_iterations_is_not_called_convergence(caplog):
    with caplog.at_level(logging.WARNING):
        fitted = Segmenter(4, max_iter=1, tol=0).fit(observe(patches(0), 1.0))
    assert not fitted.converged_
    assert fitted.n_iter_ == len(fitted.history_) > 0
    assert "--max-iter" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_heavy_noise_stalls_no_fit_and_the_seed_hardly_matters(seed):
    truth = patches(5, (160, 160), 5, 12)
    values = observe(truth, 1.2, bands=1)
    fitted = Segmenter(5, random_state=seed).fit(values)
    assert (layers(fitted, values) != truth).mean() < 0.05  # also: clusters are numbered from dark to bright


@pytest.mark.parametrize("make", [observe, textured])
def test_a_small_distinct_lake_is_kept_from_a_sample_of_a_larger_scene(make):
    values = make(patches(2, (720, 720), 4, 10), 0.3)
    y, x = np.indices(values.shape[1:])
    lake = np.hypot(y - 200, x - 470) < np.sqrt(0.005 * y.size / np.pi)
    values[:, lake] = np.random.default_rng(0).normal(values.min() - 1, 0.2, (3, lake.sum()))
    labels = layers(Segmenter(5, em_pixels=70_000).fit(values), values)
    assert ((labels == 1) != lake).sum() < 0.05 * lake.sum()


@pytest.mark.parametrize("classes", [3, 6, 10])
def test_the_number_of_classes_is_found(classes):
    fitted = Segmenter("auto").fit(observe(patches(classes, (128, 128), classes)))
    assert len(fitted.legend_) == classes
    assert max(fitted.evidence_["classes"], key=lambda row: row["score"])["classes"] == classes
    assert [row["levels"] for row in fitted.evidence_["levels"]] == [1, 2, 3]


def test_em_over_every_tile_counts_every_pixel_once():
    truth = patches(0, (530, 600), 3, 10)
    fitted = Segmenter(3, em_pixels="all").fit(np.hstack([observe(truth)] * 2))
    assert fitted.history_[0]["pixels"] < fitted.history_[-1]["pixels"] == 2 * truth.size
    np.testing.assert_allclose(np.sort(fitted.means_, 0), np.sort(class_means(3, 3), 0), atol=0.01)


def test_a_scene_that_is_nearly_all_nodata_is_still_found():
    values = np.full((3, 700, 700), np.nan, "float32")
    truth = patches(0, (40, 40), 2, 4)
    values[:, :40, :40] = observe(truth, 0.2)
    assert matched_error(truth, layers(Segmenter(2, em_pixels=4000).fit(values), values)[:40, :40]) < 0.02


@pytest.mark.parametrize("shape", [(3, 2), (1, 40), (40, 1), (2, 1)])
def test_tiny_scenes_are_clustered(shape):
    truth = np.ones(shape, "uint8")
    truth.flat[truth.size // 2 :] = 2
    values = 100 * observe(truth, 0.01, bands=1)
    np.testing.assert_array_equal(layers(Segmenter(2).fit(values), values), truth)


def test_as_many_classes_as_distinct_values_is_the_limit():
    truth = patches(0, classes=3)
    np.testing.assert_array_equal(layers(Segmenter(3).fit(truth * 10.0), truth * 10.0), truth)
    with pytest.raises(HemsegError, match="only 3 distinct values"):
        Segmenter(4).fit(truth * 10.0)


@pytest.mark.parametrize("seed", range(3))
def test_borders_between_plain_classes_are_not_counted_as_classes(seed):
    values = textured(patches(seed, (128, 128), 3), 0.15, bands=2, seed=seed)
    assert len(Segmenter("auto").fit(values).classes_) == 3
