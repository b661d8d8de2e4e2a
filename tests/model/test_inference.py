"""The kernels of inference against enumeration and plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, special, stats

from hemseg.inference.calibration import Calibration
from hemseg.inference.decisions import add_logs, entropy, keep_modes, modes, softmax
from hemseg.inference.hybrid import Prior, context_gain, infer, pixel_marginals
from hemseg.inference.mean_field import sweep_pixels
from hemseg.kernels.neighbourhoods import local_means
from tests.scenes import as_planes, from_planes

seeded = settings(deadline=None, derandomize=True, max_examples=25)
shapes = st.tuples(st.integers(2, 7), st.integers(1, 23), st.integers(1, 50))


def chances(shape, seed=0, sharpness=2.0):
    return special.softmax(sharpness * np.random.default_rng(seed).normal(size=shape), axis=0)


def beliefs(h):
    return as_planes(h, 1 / len(h))


def mask(array):
    return as_planes(array[None])[:, 0].copy()


def enumerate_model(h, prior):
    """Every pixel's marginal, and the partition function, by summing over every labelling of every node."""
    classes, *shape = h.shape
    levels = [list(np.ndindex(*(-(-side // 2**level) for side in shape))) for level in range(prior.levels + 1)]
    nodes = {(level, *site): i for i, (level, site) in enumerate((n, s) for n, each in enumerate(levels) for s in each)}
    states = np.indices((classes,) * len(nodes), "int8").reshape(len(nodes), -1)
    weights = np.ones(states.shape[1])
    for (level, y, x), i in nodes.items():
        if level == 0:
            weights *= h[states[i], y, x]
        if level < prior.levels:
            links = [((level + 1, y // 2, x // 2), prior.betas[min(level, len(prior.betas) - 1)])]
        else:
            links = [(other, prior.coupling) for other in ((level, y + 1, x), (level, y, x + 1)) if other in nodes]
        for other, cost in links:
            weights *= np.where(states[i] == states[nodes[other]], 1, np.exp(-cost))
    marginals = [np.bincount(states[nodes[0, *site]], weights) for site in levels[0]]
    return np.transpose(marginals).reshape(h.shape) / weights.sum(), weights.sum()


def marginals_of(h, prior):
    return from_planes(infer(beliefs(h), prior, h.shape[2]).marginals[0], h.shape[2])


@pytest.mark.parametrize(
    ("shape", "levels"),
    [((3, 2, 2), 1), ((2, 4, 4), 2), ((2, 3, 3), 2), ((3, 1, 5), 3), ((3, 3, 2), 2), ((4, 1, 1), 0)],
)
@pytest.mark.parametrize("draws", [0, 20])
def test_a_full_tree_is_exact(shape, levels, draws):
    h, prior = chances(shape), Prior(levels, (1.3, 2.1), draws=draws)
    np.testing.assert_allclose(marginals_of(h, prior), enumerate_model(h, prior)[0], atol=1e-5)


@pytest.mark.parametrize(("shape", "levels"), [((2, 4, 4), 1), ((3, 3, 3), 0), ((2, 3, 4), 1), ((2, 1, 9), 2)])
def test_gibbs_sampling_on_the_hybrid_matches_enumeration(shape, levels):
    h, prior = chances(shape, 1, 1.0), Prior(levels, (1.5,), 0.9, draws=20_000)
    exact = enumerate_model(h, prior)[0]
    assert abs(exact - enumerate_model(h, Prior(levels, (1.5,), 0.0))[0]).max() > 0.02  # so the coupling is tested
    chains = np.array([marginals_of(h, replace(prior, seed=seed)) for seed in range(20)])
    error = stats.sem(chains)
    assert error.max() < 0.002
    assert (abs(chains.mean(0) - exact) < 4 * error + 2e-4).all()


@pytest.mark.parametrize("shape", [(2, 1, 10), (2, 10, 1)])
def test_propagation_is_exact_on_a_chain_of_trees(shape):
    h, prior = chances(shape, 2), Prior(1, (2.0,), 1.2)
    np.testing.assert_allclose(marginals_of(h, prior), enumerate_model(h, prior)[0], atol=1e-5)


def test_propagation_is_close_on_a_grid():
    h, prior = chances((2, 4, 4), 3), Prior(0, coupling=0.6)
    np.testing.assert_allclose(marginals_of(h, prior), enumerate_model(h, prior)[0], atol=0.01)


def test_the_full_trees_likelihood_matches_enumeration():
    h, prior = chances((2, 3, 4), 4), Prior(2, (1.7,))
    independent = np.full(h.shape, 1 / len(h))
    expected = np.log(enumerate_model(h, prior)[1] / enumerate_model(independent, prior)[1])
    assert context_gain(beliefs(h), prior) == pytest.approx(expected, abs=1e-4)


@seeded
@given(shapes, st.integers(0, 7), st.sampled_from([0, 5]), st.sampled_from([0.0, 1.6, 500.0]))
def test_marginals_are_probabilities_under_extreme_evidence(shape, levels, draws, coupling):
    h = chances(shape, sharpness=60).clip(1e-18)
    prior = Prior(levels, (10.0,), coupling, draws)
    found = from_planes(pixel_marginals(beliefs(h), mask(np.ones(shape[1:])), prior, shape[2]), shape[2])
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum(0), 1, atol=1e-4)


@seeded
@given(shapes, st.integers(1, 4))
def test_pixel_sweeps_follow_their_formula(shape, sweeps):
    h, q, valid = chances(shape), chances(shape, 1), np.random.default_rng(0).random(shape[1:]) > 0.1
    found = as_planes(q)
    sweep_pixels(found, beliefs(h), mask(valid), 0.7, sweeps)
    ring = np.array([[[1, 1, 1], [1, 0, 1], [1, 1, 1]]])
    for half in range(2 * sweeps):
        votes = ndimage.correlate(q, ring, mode="constant")
        weights = h * np.interp(0.7 * votes / np.log(2), np.arange(12), 2.0 ** np.arange(12))
        q[:, half % 2 :: 2] = (weights / weights.sum(0) * valid)[:, half % 2 :: 2]
    np.testing.assert_allclose(from_planes(found, shape[2]), q, atol=1e-4)


@seeded
@given(shapes)
def test_local_means_skip_nodata(shape):
    values, valid = chances(shape), np.random.default_rng(1).random(shape[1:]) > 0.3
    box = np.ones((1, 5, 5))
    counts, sums = (ndimage.correlate(values**power * valid, box, mode="constant") for power in range(2))
    means = local_means(as_planes(values), mask(valid), 2)
    expected = sums / counts.clip(1)
    np.testing.assert_allclose(from_planes(means, shape[2]), expected, atol=1e-6)


@seeded
@given(shapes)
def test_softmax_logs_modes_and_entropy_match_scipy(shape):
    h, valid, width = chances(shape, sharpness=4), mask(np.ones(shape[1:])), shape[2]
    offsets, scores = np.arange(len(h), dtype="float32"), as_planes(np.zeros(shape))
    add_logs(scores, as_planes(h), 1e-3, 1.5)
    log_totals = softmax(scores, offsets, valid)
    weights = (h + 1e-3) ** 1.5 * 2.0 ** offsets[:, None, None]
    np.testing.assert_allclose(from_planes(scores, width), weights / weights.sum(0), rtol=2e-5)
    np.testing.assert_allclose(log_totals[:, :width], np.log2(weights.sum(0)), atol=1e-5)
    np.testing.assert_allclose(entropy(as_planes(h), valid)[:, :width], stats.entropy(h), atol=1e-5)
    np.testing.assert_array_equal(modes(as_planes(h), valid, 10 + offsets, 0.0)[:, :width], 10 + h.argmax(0))


@seeded
@given(shapes)
def test_calibration_never_changes_a_label(shape):
    q, h = chances(shape), chances(shape, 1)
    weights = np.random.default_rng(2).normal(size=4 + len(q))
    calibration = Calibration(weights[:4], weights[4:], np.full(4, 0.01))
    found = from_planes(calibration.apply(beliefs(q), beliefs(h), *[mask(np.ones(shape[1:]))] * 2), shape[2])
    np.testing.assert_array_equal(found.argmax(0), q.argmax(0))
    np.testing.assert_allclose(found.sum(0), 1, atol=1e-5)


def test_probabilities_that_agree_with_the_labels_stay_as_they_are():
    p = chances((4, 5, 16), sharpness=5)
    found = beliefs(p)
    keep_modes(found, beliefs(p))
    np.testing.assert_allclose(from_planes(found, 16), p, atol=2e-3)
