"""The 1-D conditional mean, by a sampler on v alone whose mixing does not slow as the mesh is refined."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hemseg.edges.signal import EdgePrior, Problem
from hemseg.errors import HemsegError

log = logging.getLogger(__name__)

_FEWEST_SWEEPS = 20
_MIXED = 1.1


@dataclass(frozen=True)
class Posterior:
    """Conditional means of u (nodes) and of |v| (cells): v's sign means nothing, since only v² acts on u.

    The bands are (2, n) pointwise credible limits. `effective_draws` and `r_hat` are those of |v| in the worst cell;
    `acceptance` is the share of proposals taken.
    """

    u: np.ndarray
    v: np.ndarray
    u_band: np.ndarray
    v_band: np.ndarray
    acceptance: float
    effective_draws: float
    r_hat: float


def conditional_mean(
    operator: ArrayLike,
    data: ArrayLike,
    noise: float,
    prior: EdgePrior | None = None,
    *,
    sweeps: int = 2000,
    chains: int = 2,
    level: float = 0.9,
    seed: int = 0,
) -> Posterior:
    """Estimate u and v from `data` = `operator` @ u + white noise, by sampling their posterior.

    A sweep's cost grows with the cube of the number of measurements, or of nodes if they are fewer.

    Parameters
    ----------
    operator : a (measurement, node) matrix.
    data : the measurements.
    noise : the standard deviation of a measurement.
    prior : by default, `EdgePrior()`.
    sweeps : the draws that each chain keeps, after a fifth as many that it discards.
    chains : the number of independent chains.
    level : the probability of the credible bands.
    seed : the seed of the sampler.

    Examples
    --------
    >>> step = [0.0] * 8 + [1.0] * 8
    >>> operator = hemseg.edges.fourier_blur(16, width=0.01, frequencies=7)
    >>> mean = hemseg.edges.conditional_mean(operator, operator @ step, noise=0.003, sweeps=200)
    >>> bool(mean.u[12] - mean.u[4] > 0.9)
    True
    """
    problem = Problem(operator, data, noise, prior or EdgePrior())
    if sweeps < _FEWEST_SWEEPS or chains < 1:
        raise HemsegError(f"sweeps is {sweeps} and chains is {chains}; give at least {_FEWEST_SWEEPS} and 1")
    if not 0 < level < 1:
        raise HemsegError(f"level is {level}; give the bands' probability, between 0 and 1")
    runs = [_Chain(problem, rng) for rng in np.random.default_rng(seed).spawn(chains)]
    means, u, v = np.stack([run.draws(sweeps) for run in runs], axis=1)
    u_band, v_band = (np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1)) for draws in (u, v))
    effective, r_hat = mixing(v)
    if r_hat > _MIXED:
        log.warning("The chains have not mixed (R-hat is %.2f, above %s); raise sweeps", r_hat, _MIXED)
    acceptance = sum(run.accepted for run in runs) / sum(run.proposed for run in runs)
    return Posterior(means.mean(axis=(0, 1)), v.mean(axis=(0, 1)), u_band, v_band, acceptance, effective, r_hat)


def mixing(draws: np.ndarray) -> tuple[float, float]:
    """The least effective sample size and the largest split R-hat, over the cells of (chain, draw, cell)."""
    length = draws.shape[1] // 2
    halves = draws[:, : 2 * length].reshape(-1, length, draws.shape[2])
    means = halves.mean(axis=1, keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(halves - means, 2 * length, axis=1)) ** 2, axis=0)
    autocovariance = np.fft.irfft(power, axis=0)[:length] / length
    within = np.maximum(autocovariance[0], np.finfo(float).eps)
    total = within + means.var(axis=0, ddof=1)[0]
    correlation = 1 - (within - autocovariance) / total
    # Past its first negative value, an estimated autocorrelation is noise.
    time = 2 * np.sum(correlation * np.logical_and.accumulate(correlation > 0), axis=0) - 1
    return float(len(halves) * length / time.max()), float(np.sqrt(total / within).max())


class _Chain:
    """Preconditioned Crank–Nicolson moves on windows of v. They keep the prior, so the likelihood alone accepts."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.v = np.ones(problem.nodes)
        self.accepted = self.proposed = 0
        self.length = int(np.clip(round(4 * problem.prior.edge_width * problem.nodes), 1, problem.nodes // 2))
        own, neighbour = problem.prior.edge_precision(problem.nodes)
        beside = np.eye(self.length, k=1) + np.eye(self.length, k=-1)
        covariance = np.linalg.inv(own * np.eye(self.length) + neighbour * beside)
        self.from_ends, self.root = -neighbour * covariance[:, [0, -1]], np.linalg.cholesky(covariance)

    def draws(self, sweeps: int) -> np.ndarray:
        """(3, sweep, n): E[u | v, m], a draw of u, and |v|."""
        for _ in range(sweeps // 5):
            self._sweep()
        kept = np.empty((3, sweeps, self.problem.nodes))
        for sweep in range(sweeps):
            self._sweep()
            kept[:2, sweep], kept[2, sweep] = self._signals(), np.abs(self.v)
        return kept

    def _signals(self) -> np.ndarray:
        """A prior draw, corrected by the data that it would have given, is a posterior draw."""
        problem = self.problem
        free = np.sqrt(problem.slope_variance(self.v)) * self.rng.standard_normal(problem.nodes)
        surprise = problem.data - problem.response @ free - self.rng.standard_normal(len(problem.data))
        mean, correction = problem.slopes(self.v, np.stack([problem.data, surprise]))
        return problem.integrate(np.stack([mean, free + correction]))

    def _sweep(self) -> None:
        problem = self.problem
        covariance = problem.covariance(self.v)  # afresh, so that rounding in the updates cannot build up
        deviance = _deviance(covariance, problem.data)
        for start in self.rng.integers(problem.nodes, size=-(-problem.nodes // self.length)):
            cells, proposal = self._propose(start)
            response = problem.response[:, cells]
            change = problem.slope_variance(proposal) - problem.slope_variance(self.v[cells])
            new_covariance = covariance + (response * change) @ response.T
            new_deviance = _deviance(new_covariance, problem.data)
            self.proposed += 1
            if new_deviance - deviance < 2 * self.rng.exponential():
                self.v[cells], covariance, deviance = proposal, new_covariance, new_deviance
                self.accepted += 1

    def _propose(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        around = np.arange(start - 1, start + self.length + 1) % self.problem.nodes
        cells, step = around[1:-1], self.rng.uniform(0.05, 1)
        mean = 1 + self.from_ends @ (self.v[around[[0, -1]]] - 1)
        fresh = self.root @ self.rng.standard_normal(self.length)
        return cells, mean + np.sqrt(1 - step**2) * (self.v[cells] - mean) + step * fresh


def _deviance(covariance: np.ndarray, data: np.ndarray) -> float:
    """−2 log N(data; 0, covariance), but for a constant."""
    from scipy.linalg import lapack  # direct calls: at this size, SciPy's wrappers cost more than the work

    root, failed = lapack.dpotrf(covariance, lower=True, clean=False)
    if failed:
        return np.inf
    white = lapack.dtrtrs(root, data, lower=True)[0]
    return white @ white + 2 * np.log(root.diagonal()).sum()
