"""The 1-D model m = A·u + e on a circle of length 1, with u on n nodes and v on the n cells between them.

With h = 1/n, w = ε² + v² and slopes g = Du + ε²·mean(u), the posterior is exp(−E/2), where
E = −Σ log w + λh Σ w·g² + βh Σ [ε(Dv)² + (1 − v)²/(4ε)] + |A·u − m|²/σ².
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hemseg.errors import HemsegError

_FEWEST_NODES = 4


def require_positive(name: str, value: float) -> None:
    if not 0 < value < np.inf:
        raise HemsegError(f"{name} is {value}, but it must be finite and above 0")


@dataclass(frozen=True)
class EdgePrior:
    """ε, λ and β. V has mean 1, variance 1/β and correlation length 2ε. The default λ suits jumps of about 1."""

    edge_width: float = 0.02
    smoothness: float = 30
    edge_cost: float = 4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_positive(name, value)

    def edge_precision(self, nodes: int) -> tuple[float, float]:
        """The diagonal of V's precision matrix, and its entry for neighbouring cells."""
        stiffness = self.edge_cost * self.edge_width * nodes
        return 2 * stiffness + self.edge_cost / (4 * self.edge_width * nodes), -stiffness

    def weight(self, v: np.ndarray) -> np.ndarray:
        return self.edge_width**2 + v**2


def fourier_blur(nodes: int, width: float, frequencies: int) -> np.ndarray:
    """An operator that means the same on every mesh: Fourier coefficients of u after a Gaussian blur.

    Its rows are the mean, then the cosines and the sines of 1 to `frequencies` cycles. `width` is the blur's standard
    deviation, as a share of the circle.
    """
    cycles = 2 * np.pi * np.arange(1, frequencies + 1)[:, None]
    phase, gain = cycles * np.arange(nodes) / nodes, np.sqrt(2) * np.exp(-0.5 * (cycles * width) ** 2)
    return np.vstack([np.ones(nodes), gain * np.cos(phase), gain * np.sin(phase)]) / nodes


class Problem:
    """The model with u integrated out: given v, `data` is N(0, S), with S = R·diag(slope variance)·Rᵀ + I.

    R is `response`, which takes slopes to data. Both are scaled to unit noise and turned to R's singular vectors:
    the prior on u's mean is very wide, and this confines it to one row of S, where it costs no precision.
    """

    def __init__(self, operator: ArrayLike, data: ArrayLike, noise: float, prior: EdgePrior) -> None:
        matrix, measured = np.asarray(operator), np.asarray(data)
        _check(matrix, measured, noise)
        self.prior, self.nodes = prior, matrix.shape[1]
        response = matrix @ self.integrate(np.eye(self.nodes)).T / noise
        left, gains, right = np.linalg.svd(response, full_matrices=False)
        self.response, self.data = gains[:, None] * right, left.T @ measured / noise
        self.unexplained = float(np.sum((measured / noise - left @ self.data) ** 2))

    def integrate(self, slopes: np.ndarray) -> np.ndarray:
        """u from g, along the last axis."""
        mean = slopes.mean(axis=-1, keepdims=True)
        u = (np.cumsum(slopes - mean, axis=-1) - (slopes - mean)) / self.nodes
        return u - u.mean(axis=-1, keepdims=True) + mean / self.prior.edge_width**2

    def slope_variance(self, v: np.ndarray) -> np.ndarray:
        return self.nodes / (self.prior.smoothness * self.prior.weight(v))

    def covariance(self, v: np.ndarray) -> np.ndarray:
        return (self.response * self.slope_variance(v)) @ self.response.T + np.eye(len(self.data))

    def slopes(self, v: np.ndarray, data: np.ndarray) -> np.ndarray:
        """E[g | v, data], for each row of `data`."""
        from scipy.linalg import cho_factor, cho_solve

        return self.slope_variance(v) * (cho_solve(cho_factor(self.covariance(v)), data.T).T @ self.response)


def _check(operator: np.ndarray, data: np.ndarray, noise: float) -> None:
    require_positive("noise, the standard deviation of a measurement,", noise)
    if data.ndim != 1 or not data.size:
        raise HemsegError(f"the data have shape {data.shape}; give a 1-D array of measurements")
    if operator.ndim != 2 or len(operator) != len(data) or operator.shape[1] < _FEWEST_NODES:
        raise HemsegError(
            f"the operator has shape {operator.shape}; give a dense matrix with a row for each of the {len(data)} "
            f"measurements and a column for each node of the mesh (at least {_FEWEST_NODES})"
        )
    if np.iscomplexobj(operator) or np.iscomplexobj(data):
        raise HemsegError("the operator or the data are complex; give real and imaginary parts as separate rows")
    if not (np.isfinite(operator).all() and np.isfinite(data).all()):
        raise HemsegError("the operator or the data hold NaN or infinity; leave those measurements' rows out of both")
