"""EM on the hybrid model: each batch of pixels gives statistics, these merge in order, and the M-step reads them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from hemseg.classifiers.mixture import Mixture
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features, View
from hemseg.inference.hybrid import Prior, infer, mean_field
from hemseg.learning.em.prior_estimates import PriorSums
from hemseg.learning.extremes import Bounds
from hemseg.learning.statistics import Moments, Shrinkage
from hemseg.model.ensemble import Ensemble
from hemseg.progress import track
from hemseg.tiling.execution import map_threads, map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import tile_size
from hemseg.tiling.scene import Scene
from hemseg.tiling.survey import Stack

_MOST_RESEEDINGS = 5


class Batch(NamedTuple):
    """Pixels that are inferred together. `counted` (y, x) is 1 for those that feed the statistics.

    `held` (y, x) gives the class index of pixels whose class is known, and is negative elsewhere.
    """

    pixels: Pixels
    counted: np.ndarray
    top: int = 0
    left: int = 0
    held: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Statistics:
    """Moments by component, and the prior's sums if it is being learned."""

    moments: Moments
    prior: PriorSums | None = None

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.moments + other.moments, self.prior + other.prior if self.prior and other.prior else None
        )


def expect(ensemble: Ensemble, prior: Prior, learn_prior: bool, batch: Batch) -> Statistics:
    """The E-step of one batch: sums weighted by the marginals.

    Trees with a fixed β put pixels on the wrong side of borders, which inflates variances, so one pixel sweep comes
    first. A learned β allows for borders, and then the model's own marginals serve.
    """
    pixels, mixture = batch.pixels, ensemble.mixture
    evidence = ensemble.evidence(pixels).beliefs
    if batch.held is not None:
        y, x = np.nonzero(batch.held >= 0)
        evidence[y, :, x] = np.eye(mixture.n_classes)[batch.held[y, x]]
    place = pixels.width, batch.top, batch.left
    posterior = infer(evidence, prior, *place)
    sweeps = 0 if learn_prior else min(prior.pixel_sweeps, 1)
    marginals = mean_field(posterior, pixels.valid, replace(prior, pixel_sweeps=sweeps))
    planes = pixels.view(mixture.view)
    moments = Moments.of(planes, mixture.share_out(marginals, planes), batch.counted, mixture.means)
    return Statistics(moments, PriorSums.of(posterior, prior, batch.counted, *place) if learn_prior else None)


#: Maps a function over the batches of one pass, in a fixed order.
Pass = Callable[[Callable[[Batch], Statistics]], Iterator[Statistics]]


def batches_of(stacks: Sequence[Stack], features: Features) -> list[Batch]:
    return [Batch(pixels, pixels.valid) for pixels in map_threads(lambda each: Pixels(each.values, features), stacks)]


def in_memory(batches: Sequence[Batch]) -> Pass:
    return lambda function: map_threads(function, batches)


def over_every_tile(scenes: Sequence[Scene], bounds: Bounds, state: "State") -> Pass:
    """Read whole scenes again on each pass. The tiles are EM's own, so that the fit ignores the user's."""
    features, prior = state.ensemble.features, state.prior
    side = max(tile_size(len(scenes[0].bands) + 4 * len(state.moments)), prior.step)

    def run(function: Callable[[Batch], Statistics]) -> Iterator[Statistics]:
        for scene in scenes:
            yield from map_tiles(partial(_on_tile, function, scene, bounds, features, prior), scene.grid.tiles(side))

    return run


def _on_tile(
    function: Callable[[Batch], Statistics],
    scene: Scene,
    bounds: Bounds,
    features: Features,
    prior: Prior,
    tile: Window,
) -> Statistics:
    padded = scene.grid.padded(tile, max(prior.halo, features.halo), max(prior.period, features.period))
    pixels, core = Pixels(bounds.blank(scene.observations(padded)), features), tile.within(padded)
    counted = np.zeros_like(pixels.valid)
    counted[core] = pixels.valid[core]
    return function(Batch(pixels, counted, padded.top, padded.left))


@dataclass(frozen=True, eq=False)
class State:
    """Where EM stands. `moments` are those that gave the ensemble's mixture."""

    ensemble: Ensemble
    prior: Prior
    moments: Moments
    history: list[dict[str, float]] = field(default_factory=list)
    converged: bool = False


@dataclass(frozen=True)
class Em:
    """EM's settings. With `anchor`, those moments join every M-step, and no component is ever replaced.

    The hybrid's likelihood is intractable, so EM stops when no parameter moves by more than `tol`.
    """

    shrinkage: Shrinkage
    max_iter: int
    tol: float
    learn_prior: bool = False
    anchor: Moments | None = None
    view: View = "components"

    def start(self, features: Features, moments: Moments, prior: Prior) -> State:
        """One Gaussian for each class of `moments`."""
        mixture = replace(self.shrinkage.mixture(moments, np.arange(len(moments))), view=self.view)
        return State(Ensemble.plain(features, mixture), prior, moments)

    def run(self, state: State, one_pass: Pass, description: str | None = None) -> State:
        state, reseedings = replace(state, converged=False), 0
        for _ in track(range(self.max_iter), description, None):
            found = reduce(add, one_pass(partial(expect, state.ensemble, state.prior, self.learn_prior)))
            moments, revived = found.moments, 0
            if self.anchor is not None:
                moments += self.anchor
            elif reseedings < _MOST_RESEEDINGS:
                moments, revived = _reseed(moments)
                reseedings += revived > 0
            state = self._maximise(state, moments, found.prior, revived)
            if state.converged:
                break
        return state

    def _maximise(self, state: State, moments: Moments, sums: PriorSums | None, revived: int) -> State:
        old = state.ensemble.mixture
        new = replace(self.shrinkage.mixture(moments, old.owners, old.tails), view=old.view)
        prior = sums.estimate(state.prior, old.n_classes) if sums else state.prior
        change = max(_distance(old, new), _prior_distance(state.prior, prior))
        row = {"change": change, "pixels": float(round(moments.counts.sum())), "revived": float(revived)}
        converged = change <= self.tol and not revived
        return State(replace(state.ensemble, mixture=new), prior, moments, [*state.history, row], converged)


def _distance(old: Mixture, new: Mixture) -> float:
    """The largest move of a mean, in standard deviations, or of a standard deviation, as a share of itself."""
    shifts = new.means - old.means
    moves = np.einsum("ja,ja->j", shifts, np.linalg.solve(new.covariances, shifts[..., None])[..., 0])
    ratios = np.diagonal(new.covariances, axis1=1, axis2=2) / np.diagonal(old.covariances, axis1=1, axis2=2)
    return float(max(np.sqrt(moves.max()), abs(np.log(ratios)).max() / 2))


def _prior_distance(old: Prior, new: Prior) -> float:
    """The largest change of a β or of the coupling, scaled so that the usual tolerance allows 0.1."""
    betas = [abs(np.log(old.leak(level) / new.leak(level))) for level in range(new.levels)]
    return float(max([*betas, abs(old.coupling - new.coupling)]) / 10)


def _reseed(moments: Moments) -> tuple[Moments, int]:
    """Replace each class that has lost its pixels with half of the class that is most spread out."""
    dead = np.flatnonzero(moments.counts < min(2, 0.1 * moments.counts.mean()))
    counts, means, scatters = moments.counts.copy(), moments.means.copy(), moments.scatters.copy()
    for k in dead:
        sizes, axes = np.linalg.eigh(scatters)
        widest = sizes[:, -1].argmax()
        # A Gaussian's halves lie 0.8 standard deviations from its mean.
        step = 0.8 * np.sqrt(max(sizes[widest, -1], 0) / counts[widest]) * axes[widest, :, -1]
        means[[k, widest]] = means[widest] + step, means[widest] - step
        scatters[[k, widest]] = (scatters[widest] - counts[widest] * np.outer(step, step)) / 2
        counts[[k, widest]] = counts[widest] / 2
    return Moments(counts, means, scatters), len(dead)
