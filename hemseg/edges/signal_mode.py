"""The 1-D maximum a posteriori (MAP) estimate, whose edge field grows without bound as the mesh is refined."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hemseg.edges.signal import EdgePrior, Problem


class Mode(NamedTuple):
    """A local minimum of the energy E: u on the nodes, |v| on the cells, and E there."""

    u: np.ndarray
    v: np.ndarray
    energy: float


def maximum_a_posteriori(
    operator: ArrayLike, data: ArrayLike, noise: float, prior: EdgePrior | None = None, *, log_term: bool = True
) -> Mode:
    """The lower of two local minima of E, reached from v = 1 and from Ambrosio and Tortorelli's minimum.

    Parameters
    ----------
    operator, data, noise, prior : as in `conditional_mean`.
    log_term : if false, E is Ambrosio and Tortorelli's functional.

    Examples
    --------
    >>> step = [0.0] * 8 + [1.0] * 8
    >>> operator = hemseg.edges.fourier_blur(16, width=0.01, frequencies=7)
    >>> mode = hemseg.edges.maximum_a_posteriori(operator, operator @ step, noise=0.003)
    >>> bool(mode.u[12] - mode.u[4] > 0.9)
    True
    """
    problem = Problem(operator, data, noise, prior or EdgePrior())
    flat = np.ones(problem.nodes)
    plain = _minimise(problem, flat, log_term=False)
    if not log_term:
        return plain
    return min((_minimise(problem, start, log_term=True) for start in (flat, plain.v)), key=lambda mode: mode.energy)


def _minimise(problem: Problem, start: np.ndarray, log_term: bool) -> Mode:
    from scipy.optimize import Bounds, minimize

    # |v| never has more energy than v, so the bound loses no minimum.
    found = minimize(_energy, start, (problem, log_term), "L-BFGS-B", jac=True, bounds=Bounds(0))
    return Mode(problem.integrate(problem.slopes(found.x, problem.data)), found.x, float(found.fun))


def _energy(v: np.ndarray, problem: Problem, log_term: bool) -> tuple[float, np.ndarray]:
    """E at the best u for this v, and its gradient in v."""
    slopes, weight = problem.slopes(v, problem.data), problem.prior.weight(v)
    roughness = slopes**2 / problem.slope_variance(v)
    misfit = np.sum((problem.response @ slopes - problem.data) ** 2) + problem.unexplained
    own, neighbour = problem.prior.edge_precision(problem.nodes)
    pull = own * (v - 1) + neighbour * (np.roll(v, 1) + np.roll(v, -1) - 2)
    energy = misfit + roughness.sum() + pull @ (v - 1) - log_term * np.log(weight).sum()
    return energy, 2 * pull + 2 * v * (roughness - log_term) / weight
