"""The hybrid model's prior, and its posterior marginals: up the trees, across the coarse grid, and down again."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hemseg.errors import HemsegError
from hemseg.inference.coarse import MAX_COUPLING, gibbs, propagate
from hemseg.inference.diffusion import diffuse
from hemseg.inference.mean_field import sweep_pixels
from hemseg.inference.tree import sweep_down, sweep_up

MAX_LEVELS = 16
# A product of four messages must stay well inside float32's range.
MAX_BETA = 10.0


@dataclass(frozen=True)
class Prior:
    """The Potts prior, and how its marginals are found.

    `betas` run from the pixels' links upward, and the last serves all higher ones. `coupling` is the paper's 2^N·α.
    With `draws`, the coarse grid is Gibbs-sampled; without, beliefs are propagated over it `coarse_sweeps` times.
    The pixels' marginals then get `pixel_sweeps` of mean field, in which a neighbour's vote weighs `pixel_weight`, and
    `diffusion_sweeps`, in which neighbours have up to `diffusion_share` and an edge is `edge_step` typical steps.
    """

    levels: int = 2
    betas: tuple[float, ...] = (5.0,)
    coupling: float = 1.6
    draws: int = 0
    coarse_sweeps: int = 6
    pixel_sweeps: int = 4
    seed: int = 0
    pixel_weight: float = 1.25
    diffusion_sweeps: int = 0
    diffusion_share: float = 0.9
    edge_step: float = 0.7

    def __post_init__(self) -> None:
        if not 0 <= self.levels <= MAX_LEVELS:
            raise HemsegError(f"levels is {self.levels}, but must lie in 0 to {MAX_LEVELS}")
        if not self.betas or not all(0 <= beta <= MAX_BETA for beta in self.betas):
            raise HemsegError(f"beta is {', '.join(map(str, self.betas))}, but must lie in 0 to {MAX_BETA:g}")
        if not self.coupling >= 0:
            raise HemsegError(f"alpha is {self.alpha}, but must not be negative")
        sweeps = self.coarse_sweeps, self.pixel_sweeps, self.diffusion_sweeps
        in_range = 0 <= self.pixel_weight <= 5 and 0 <= self.diffusion_share <= 1 and self.edge_step > 0
        if not (in_range and all(0 <= count <= 100 for count in sweeps) and 0 <= self.seed < 2**32 and self.draws >= 0):
            raise HemsegError("the prior's sweeps, weights or seed are out of range")

    def scaled(self, smoothing: float) -> "Prior":
        """With links `smoothing` times as strong. Above 1, sweeps grow with its square and trees with its log."""
        if smoothing == 0:
            return Prior(levels=0, coupling=0.0, coarse_sweeps=0, pixel_sweeps=0)
        more, less = max(smoothing, 1), min(smoothing, 1)
        return replace(
            self,
            levels=min(self.levels + int(np.log2(more)), MAX_LEVELS),
            betas=tuple(min(beta * smoothing, MAX_BETA) for beta in self.betas),
            coupling=self.coupling * smoothing,
            pixel_sweeps=min(round(self.pixel_sweeps * more**2), 30),
            pixel_weight=self.pixel_weight * min(smoothing, 3),
            diffusion_sweeps=min(round(self.diffusion_sweeps * more**2), 30),
            diffusion_share=1 - (1 - self.diffusion_share * less) / more**2,
        )

    @property
    def alpha(self) -> float:
        return self.coupling / self.step

    @property
    def step(self) -> int:
        """The side of one tree, in pixels."""
        return 1 << self.levels

    @property
    def period(self) -> int:
        """Tiles start at multiples of this, since sweeps tell the coarse grid's even rows from its odd ones."""
        return 2 * self.step

    @property
    def halo(self) -> int:
        """How far the prior carries evidence, in pixels."""
        sweeps = 2 * self.pixel_sweeps + self.diffusion_sweeps
        return max(32 if self.draws or self.coarse_sweeps > 3 or sweeps > 12 else 16, 4 * self.step)

    def leak(self, level: int) -> np.float32:
        """exp(-β) of the links above `level`, where 0 is the pixels."""
        return np.float32(np.exp(-self.betas[min(level, len(self.betas) - 1)]))


class Posterior(NamedTuple):
    """(y, class, x) arrays by level, the pixels first: beliefs given the data below, and marginals given all data."""

    beliefs: list[np.ndarray]
    marginals: list[np.ndarray]


def infer(evidence: np.ndarray, prior: Prior, width: int, top: int = 0, left: int = 0) -> Posterior:
    """The paper's semi-iterative inference, from each pixel's normalised likelihoods.

    Rows hold `width` pixels before padding. (`top`, `left`), multiples of `prior.period`, place them in the scene.
    """
    beliefs = [evidence]
    for level in range(prior.levels):
        beliefs.append(sweep_up(beliefs[-1], prior.leak(level))[0])
    if prior.draws:
        marginals = [sample_coarse(beliefs[-1], prior, width, top, left)[0]]
    else:
        marginals = [propagate(beliefs[-1], *_coarse_grid(prior, width), prior.coarse_sweeps)]
    for level in reversed(range(prior.levels)):
        marginals.insert(0, sweep_down(marginals[0], beliefs[level], prior.leak(level)))
    return Posterior(beliefs, marginals)


def sample_coarse(beliefs: np.ndarray, prior: Prior, width: int, top: int, left: int) -> tuple[np.ndarray, np.ndarray]:
    """`gibbs` on the roots' beliefs, with sizes and places given in pixels."""
    kept, place = prior.draws or 20, (top // prior.step, left // prior.step)
    return gibbs(beliefs, *_coarse_grid(prior, width), kept // 2, kept, prior.seed, *place)


def _coarse_grid(prior: Prior, width: int) -> tuple[int, float]:
    """The sites in a row, and the coupling between them."""
    return -(-width // prior.step), min(prior.coupling, MAX_COUPLING)


class Edges(NamedTuple):
    """Where a scene's edges are: `diffuse`'s guide, how many axes it has, and the typical squared step along them."""

    guide: np.ndarray
    axes: int
    typical_step: float


def pixel_marginals(
    evidence: np.ndarray,
    valid: np.ndarray,
    prior: Prior,
    width: int,
    top: int = 0,
    left: int = 0,
    edges: Edges | None = None,
) -> np.ndarray:
    """P(pixel's class | all data), (y, class, x): `infer`, then the prior's sweeps over the pixels."""
    marginals = mean_field(infer(evidence, prior, width, top, left), valid, prior)
    if edges and prior.diffusion_sweeps:
        step, share = prior.edge_step * edges.typical_step, float(prior.diffusion_share)
        diffuse(marginals, evidence, edges.guide, edges.axes, step, share, prior.diffusion_sweeps)
    return marginals


def mean_field(posterior: Posterior, valid: np.ndarray, prior: Prior) -> np.ndarray:
    """The pixels' marginals after the prior's mean-field sweeps, which change them in place."""
    marginals, evidence = posterior.marginals[0], posterior.beliefs[0]
    if prior.pixel_sweeps:
        sweep_pixels(marginals, evidence, valid, float(prior.pixel_weight), prior.pixel_sweeps)
    return marginals


def context_gain(evidence: np.ndarray, prior: Prior) -> float:
    """log p(data) with one full tree, less log p(data) with independent pixels. Exact, and cheap."""
    classes, gain, level = evidence.shape[1], 0.0, 0
    side = max(evidence.shape[0], evidence.shape[2])
    while 1 << level < side:
        leak = prior.leak(level)
        evidence, masses = sweep_up(evidence, leak)
        silent = (1 + (classes - 1) * float(leak)) ** 4 / classes**3  # the mass of four children with no data
        gain += float(np.log(masses / np.float32(silent)).sum(dtype=np.float64))
        level += 1
    return gain
