"""The 1-D model, against dense linear algebra, a second sampler and Helin's two claims."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import foldnorm
from threadpoolctl import threadpool_limits

from hemseg import edges
from hemseg.edges.signal_mean import mixing
from hemseg.errors import HemsegError
from workflows import edges_deconvolution as example

PRIOR = edges.EdgePrior()
EPSILON, LAMBDA, BETA = PRIOR.edge_width, PRIOR.smoothness, PRIOR.edge_cost


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def data():
    return example.measure(seed=0)


@pytest.fixture(scope="module")
def means(data):
    runs = {64: 3000, 256: 800, 1024: 800}
    return {n: edges.conditional_mean(example.operator(n), data, example.NOISE, sweeps=runs[n], chains=1) for n in runs}


def dense_model(n):
    """The matrix that gives slopes, and V's precision, straight from the energy."""
    derivative = n * (np.roll(np.eye(n), 1, axis=1) - np.eye(n))
    return derivative + EPSILON**2 / n, BETA / n * (EPSILON * derivative.T @ derivative + np.eye(n) / (4 * EPSILON))


def block_gibbs(operator, data, noise, sweeps, rng):
    """Draws of u: all of u given v, then Metropolis steps on alternate cells of v given u."""
    n = operator.shape[1]
    slopes, precision = dense_model(n)
    fit, pull, v, draws = operator.T @ operator / noise**2, operator.T @ data / noise**2, np.ones(n), []
    for _ in range(sweeps):
        matrix = fit + LAMBDA / n * slopes.T * (EPSILON**2 + v**2) @ slopes
        draws.append(np.linalg.solve(matrix, pull + np.linalg.cholesky(matrix) @ rng.standard_normal(n)))
        p = precision[0, 0] + LAMBDA / n * (slopes @ draws[-1]) ** 2
        for parity in (0, 1, 0, 1):
            r = precision[0, 0] * v - precision @ (v - 1)
            new = r / p + rng.standard_normal(n) / np.sqrt(p)
            taken = rng.random(n) ** 2 < (EPSILON**2 + new**2) / (EPSILON**2 + v**2)
            v = np.where(taken & (np.arange(n) % 2 == parity), new, v)
    return np.array(draws[sweeps // 10 :])


@pytest.mark.parametrize("n", [64, 256, 1024])
def test_prior_variance_of_v_is_one_over_beta(n):
    own, neighbour = PRIOR.edge_precision(n)
    variance = np.mean(1 / (own + 2 * neighbour * np.cos(2 * np.pi * np.arange(n) / n)))
    assert variance == pytest.approx(1 / BETA, rel=0.03)


def test_without_information_the_sampler_gives_the_prior():
    found = edges.conditional_mean(np.zeros((1, 128)), [0], 1, sweeps=1000)
    law = foldnorm(np.sqrt(BETA), scale=1 / np.sqrt(BETA))
    assert found.v.mean() == pytest.approx(law.mean(), rel=0.02)
    assert found.v_band.mean(axis=1) == pytest.approx(law.ppf([0.05, 0.95]), abs=0.04)


def test_a_second_sampler_agrees_on_mean_and_band(data, means):
    draws = block_gibbs(example.operator(64), data, example.NOISE, 5000, np.random.default_rng(1))
    assert example.distance(means[64].u, draws.mean(axis=0)) < 0.005
    assert np.abs(means[64].u_band - np.quantile(draws, [0.05, 0.95], axis=0)).mean() < 0.005


def test_the_mean_converges_with_the_mesh_and_the_mode_does_not(data, means):
    assert example.distance(means[256].u, means[1024].u) < 0.015
    assert example.background(means[1024].v) == pytest.approx(example.background(means[256].v), rel=0.1)
    coarse, fine = (edges.maximum_a_posteriori(example.operator(n), data, example.NOISE) for n in (256, 1024))
    assert example.background(fine.v) > 1.5 * example.background(coarse.v)


def test_the_mean_finds_the_jumps_and_beats_a_gaussian_prior(data, means):
    found = means[256]
    assert max(example.dips(found.v)) < 0.3
    assert example.background(found.v) > 0.8
    assert example.distance(found.u, example.truth(256)) < 0.75 * example.best_gaussian_error(data, 256)


@pytest.mark.parametrize(("rows", "log_term"), [(10, True), (40, True), (24, False)])
def test_the_mode_is_a_minimum_of_the_energy_for_any_operator(rows, log_term):
    rng = np.random.default_rng(rows)
    operator, (slopes, precision) = rng.normal(size=(rows, 24)), dense_model(24)
    data = operator @ example.truth(24) + rng.normal(0, 0.1, rows)

    def energy(u, v):
        w = EPSILON**2 + v**2
        prior = LAMBDA / 24 * w @ (slopes @ u) ** 2 + (v - 1) @ precision @ (v - 1) - log_term * np.log(w).sum()
        return prior + np.sum((operator @ u - data) ** 2) / 0.1**2

    mode = edges.maximum_a_posteriori(operator, data, 0.1, log_term=log_term)
    assert mode.energy == pytest.approx(energy(mode.u, mode.v))
    assert all(energy(mode.u + du, mode.v + dv) > mode.energy for du, dv in rng.normal(0, 1e-3, (50, 2, 24)))


def test_diagnostics_know_an_autoregression_and_chains_that_disagree():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 10000, 1)), axis=1)
    effective, r_hat = mixing(draws)
    assert effective == pytest.approx(40000 / 9, rel=0.2)
    assert r_hat < 1.01
    assert mixing(draws + 2 * np.arange(4)[:, None, None])[1] > 1.3


@pytest.mark.parametrize("solve", [edges.conditional_mean, edges.maximum_a_posteriori])
@pytest.mark.parametrize(
    ("operator", "noise", "message"),
    [
        (np.eye(8), 0, "noise.*is 0"),
        (np.eye(8), -1, "noise.*is -1"),
        (np.ones((5, 8)), 1, r"shape \(5, 8\).*8 measurements"),
        (np.ones(8), 1, r"shape \(8,\)"),
        (np.full((8, 8), np.nan), 1, "NaN"),
        (np.eye(8) * 1j, 1, "complex"),
    ],
)
def test_bad_problems_are_refused(solve, operator, noise, message):
    with pytest.raises(HemsegError, match=message):
        solve(operator, np.ones(8), noise)
