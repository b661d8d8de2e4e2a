"""What a user asks of a fit. None leaves a choice to the data."""

from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Any

from hemseg.inference.hybrid import Prior
from hemseg.learning.options import EM_PIXELS

_PAPER_LEVELS = 3


@dataclass(frozen=True)
class Settings:
    """`Segmenter`'s parameters, checked, with the full tree's depth worked out."""

    paper: bool = False
    levels: int | None = None
    alpha: float | None = None
    beta: float | None = None
    learn_prior: bool = False
    diagonal: bool = False
    classifier: Any = None
    em_pixels: int | None = EM_PIXELS
    max_iter: int = 100
    tol: float = 0.01
    seed: int = 0

    def prior(self, levels: int, separation: float = inf) -> Prior:
        """The prior at the depth that the user gave, or else at `levels`.

        Under white noise, `separation` is that of the two closest classes, in standard deviations. The closer they
        are, the further evidence must travel, and the more sweeps it takes.
        """
        if self.levels is not None:
            levels = self.levels
        elif self.paper:
            levels = _PAPER_LEVELS
        # Trees of one level lean on their links, and deeper ones are blockier the stronger these are.
        beta = self.beta if self.beta is not None else 8.0 if levels == 1 and not self.paper else 5.0
        sweeps = min(max(2, ceil(5 / (max(separation, 0.1) ** 2 * 2**levels))), 16)
        prior = Prior(levels, (float(beta),), 1.6, 0, sweeps, 3 if separation > 1.2 else 6, self.seed)
        if self.alpha is not None:
            prior = replace(prior, coupling=float(self.alpha) * prior.step)
        return replace(prior, draws=20 if levels else 200, pixel_sweeps=0) if self.paper else prior

    @property
    def level_choices(self) -> tuple[int, ...]:
        """The depths to try."""
        return (1, 2, 3) if self.levels is None and not self.paper else ()
