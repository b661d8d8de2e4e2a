"""Estimate the prior's β by EM and its α by pseudo-likelihood, from sums that tiles add up."""

from dataclasses import dataclass, replace

import numpy as np

from hemseg.inference.hybrid import MAX_BETA, Posterior, Prior, sample_coarse

_COUPLINGS = np.linspace(0, 6, 121)


@dataclass(frozen=True, eq=False)
class PriorSums:
    """By level, the expected number of children that keep their parent's class and the number of children; and the
    log pseudo-likelihood of a coarse sample at each of `_COUPLINGS`.
    """

    kept: np.ndarray
    children: np.ndarray
    pseudo_likelihoods: np.ndarray

    @classmethod
    def of(
        cls, posterior: Posterior, prior: Prior, counted: np.ndarray, width: int, top: int, left: int
    ) -> "PriorSums":
        kept, children = np.zeros((2, prior.levels))
        for level in range(prior.levels):
            beliefs, leak = posterior.beliefs[level], prior.leak(level)
            parents = posterior.marginals[level + 1].repeat(2, 0).repeat(2, 2)[: len(beliefs), :, : beliefs.shape[2]]
            same = (parents * beliefs / (leak + (1 - leak) * beliefs)).sum(1)
            nodes = counted[:: 1 << level, :: 1 << level] > 0
            kept[level], children[level] = same[:, : nodes.shape[1]][nodes].sum(dtype=np.float64), nodes.sum()
        state = sample_coarse(posterior.beliefs[-1], prior, width, top, left)[1]
        sites = counted[:: prior.step, : width : prior.step] > 0
        return cls(kept, children, _pseudo_likelihoods(state, sites, posterior.beliefs[0].shape[1]))

    def __add__(self, other: "PriorSums") -> "PriorSums":
        return PriorSums(
            self.kept + other.kept, self.children + other.children, self.pseudo_likelihoods + other.pseudo_likelihoods
        )

    def estimate(self, prior: Prior, n_classes: int) -> Prior:
        share = ((self.kept + 1e-6) / (self.children + 2e-6)).clip(max=1 - 1e-9)
        betas = np.log(max(n_classes - 1, 1) * share / (1 - share)).clip(0, MAX_BETA)
        informed = np.ptp(self.pseudo_likelihoods) > 1e-9  # a full tree has no neighbours
        coupling = float(_COUPLINGS[self.pseudo_likelihoods.argmax()]) if informed else prior.coupling
        return replace(prior, betas=tuple(betas.tolist()) or prior.betas, coupling=coupling)


def _pseudo_likelihoods(state: np.ndarray, sites: np.ndarray, n_classes: int) -> np.ndarray:
    """Σ log P(site | its 4 neighbours) over `sites`, for a sample ringed by the label `n_classes`."""
    around = np.stack([state[:-2, 1:-1], state[2:, 1:-1], state[1:-1, :-2], state[1:-1, 2:]])[:, sites]
    agreeing = (around == state[1:-1, 1:-1][sites]).sum()
    # The normaliser depends only on how often each neighbour's class occurs among the four.
    repeats = np.sort((around[:, None] == around).sum(0) * (around < n_classes), axis=0)
    codes, counts = np.unique(np.ravel_multi_index(tuple(repeats), (5,) * 4), return_counts=True)
    patterns = np.array(np.unravel_index(codes, (5,) * 4))
    extra = np.expm1(_COUPLINGS[:, None, None] * patterns) / np.maximum(patterns, 1)
    return _COUPLINGS * agreeing - np.log(n_classes + extra.sum(1)) @ counts
