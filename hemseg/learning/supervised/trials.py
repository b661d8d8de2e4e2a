"""Weigh classifiers, choose a prior and calibrate, all on training regions that were held out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hemseg.features.pixels import Pixels
from hemseg.inference.calibration import CUES, Calibration
from hemseg.inference.decisions import softmax
from hemseg.inference.hybrid import Edges, Prior, pixel_marginals
from hemseg.kernels.neighbourhoods import local_means
from hemseg.learning import defaults
from hemseg.learning.supervised.regression import fit_softmax
from hemseg.learning.supervised.training import Patch, Training
from hemseg.model.ensemble import Ensemble, Mix
from hemseg.tiling.execution import map_threads

#: Inference sees this many pixels around a patch.
_MARGIN = 8
_MOST_VALUES = 60_000
#: A classifier's log2 score counts down to this far below its best, so that one wild error cannot set its weight.
_WORST_SCORE = -40


class _Trial(NamedTuple):
    """One fold's (member, y, class, x) log2 likelihoods around a patch, and its held-out rows with their places."""

    scores: np.ndarray
    valid: np.ndarray
    strength: np.ndarray
    edges: Edges | None
    width: int
    rows: np.ndarray
    y: np.ndarray
    x: np.ndarray


class Trials:
    """Each patch is scored once for each fold that has pixels in it, by an ensemble fitted without that fold.

    `assumed` gives, by fold, the (member, class) log2 priors that the members' scores hold.
    """

    def __init__(
        self, training: Training, by_fold: Mapping[int, Ensemble], assumed: Mapping[int, np.ndarray], white: bool
    ) -> None:
        def score(patch: Patch) -> list[_Trial]:
            return _score_patch(training, patch, by_fold, assumed)

        self._trials = [trial for some in map_threads(score, training.patches if by_fold else []) for trial in some]
        rows = np.concatenate([np.empty(0, int), *(trial.rows for trial in self._trials)])
        self.classes, self.units = training.rows.classes[rows], np.unique(training.units[rows], return_inverse=True)[1]
        self.training, self.totals, self.white = training, training.totals, white
        # Under texture, the pixels of one region are worth far less than their number.
        sizes = np.bincount(training.units)[np.unique(training.units[rows])]
        self._worth = 0.3 * float(len(rows) if white else np.sqrt(sizes).sum())
        self._kept = slice(None, None, 1 + len(rows) * len(self.totals) // _MOST_VALUES)

    def __len__(self) -> int:
        """The number of held-out units."""
        return int(self.units.max(initial=-1)) + 1

    def _weights(self, equal: bool, kept: slice = slice(None)) -> np.ndarray:
        """Patches favour rare classes. These shares give each class its part of the samples back, or an equal part."""
        classes = self.classes[kept]
        weights = (1 if equal else self.totals[classes]) / np.bincount(classes)[classes]
        return weights / weights.sum()

    def stack(self, usual: np.ndarray, power: float, equal: bool, alone: bool) -> tuple[np.ndarray, float]:
        """The members' weights, and the power of the class priors for each unit of weight (Wolpert's stacking).

        Both are held near the `usual` ones, and a member whose usual weight is 0 keeps it. With context, scores are
        first averaged over a few pixels, as inference will do.
        """
        if not len(self):
            return usual, power
        used, logs = np.flatnonzero(usual), np.log(self.totals)

        def held_out(trial: _Trial) -> np.ndarray:
            members = (trial.scores[index] for index in used)
            planes = members if alone else (local_means(each, trial.valid, 2) for each in members)
            return np.stack([each[trial.y, :, trial.x] for each in planes], -1)

        scores = np.log(2) * np.concatenate(list(map(held_out, self._trials)))[self._kept] + power * logs[:, None]
        regressors = np.dstack([scores, np.broadcast_to(logs, scores.shape[:2])])
        centre = np.r_[usual[used], 0]
        precision = defaults.MIX_PRECISION * (np.eye(len(centre)) - 0.9 * np.outer(centre, centre) / (centre @ centre))
        precision[-1, -1] = defaults.PRIOR_PRECISION if power else 1e12
        worth = self._worth * self._weights(equal, self._kept)
        *found, extra = fit_softmax(regressors, self.classes[self._kept], worth, centre, precision)
        weights = np.zeros(len(usual))
        weights[used] = np.maximum(found, 0) + 1e-3 * usual[used]
        return weights, float(np.clip(power + extra / max(weights.sum(), 0.5), 0, 1))

    def _read(self, mix: Mix, prior: Prior, calibration: Calibration | None = None) -> np.ndarray:
        """(pixel, class, cue) at the held-out pixels: the marginals, or the cues that `calibration` uses."""

        def run(trial: _Trial) -> np.ndarray:
            evidence = np.tensordot(mix.weights.astype(np.float32), trial.scores, 1)
            softmax(evidence, mix.offsets.astype(np.float32), trial.strength)
            marginals = pixel_marginals(evidence, trial.valid, prior, trial.width, edges=trial.edges)
            cues = [marginals]
            if calibration:
                cues = [
                    calibration.cue(int(i), marginals, evidence, trial.valid)
                    for i in np.flatnonzero(calibration.weights)
                ]
            return np.stack([cue[trial.y, :, trial.x] for cue in cues], -1)

        return np.concatenate(list(map(run, self._trials)))

    def choose(self, candidates: Sequence[tuple[Mix, Prior]], equal: bool) -> tuple[int, list[dict[str, Any]]]:
        """The index of the first candidate, unless another is clearly more accurate; and a row on each."""
        if not len(self) or len(candidates) == 1:
            return 0, []
        weights = self._weights(equal)
        hits = [self._read(*candidate)[:, :, 0].argmax(1) == self.classes for candidate in candidates]
        rows, margins = [], []
        for (mix, prior), each in zip(candidates, hits, strict=True):
            gains = np.bincount(self.units, weights * (each.astype(float) - hits[0]))
            residuals = gains - gains.sum() * np.bincount(self.units, weights)
            error = float(np.sqrt(residuals @ residuals * len(self) / max(len(self) - 1, 1)))
            margins.append(gains.sum() - defaults.STANDARD_ERRORS * error)
            about = {"levels": prior.levels, "edges": bool(prior.diffusion_sweeps), "weights": mix.weights.tolist()}
            rows.append(about | {"accuracy": float(weights @ each), "gain_se": error})
        least = 0.0005 if self.white else defaults.LEAST_GAIN
        clear = [i for i, row in enumerate(rows) if margins[i] > 0 and weights @ hits[i] - weights @ hits[0] > least]
        return max(clear, key=margins.__getitem__, default=0), rows

    def calibrate(self, mix: Mix, prior: Prior, equal: bool) -> Calibration:
        """The likeliest weights of the cues, given that they lie near the usual ones."""
        usual = defaults.usual_calibration(prior, len(self.totals))
        if not len(self):
            return usual
        used = np.flatnonzero(usual.weights)
        logs = np.log(self._read(mix, prior, usual)[self._kept] + usual.floors[used])
        logs *= np.concatenate([trial.strength[trial.y, trial.x] for trial in self._trials])[self._kept, None, None]
        worth, centre = self._worth * self._weights(equal, self._kept), np.r_[usual.weights[used], usual.offsets]
        precision = defaults.CUE_PRECISION if prior.diffusion_sweeps else defaults.POTTS_CUE_PRECISION
        holds = np.r_[np.full(len(used), precision), np.full(len(self.totals), defaults.OFFSET_PRECISION)]
        theta = fit_softmax(logs, self.classes[self._kept], worth, centre, np.diag(holds))
        weights = np.zeros(len(CUES))
        weights[used] = theta[: len(used)]
        return replace(usual, weights=weights, offsets=theta[len(used) :] / np.log(2))


def _score_patch(
    training: Training, patch: Patch, by_fold: Mapping[int, Ensemble], assumed: Mapping[int, np.ndarray]
) -> list[_Trial]:
    features = next(iter(by_fold.values())).features
    values, window = training.read(patch, max(features.halo, _MARGIN), max(features.period, _MARGIN))
    kept = training.scenes[patch.scene].grid.padded(patch.window, _MARGIN)
    pixels = Pixels(values, features).part(*kept.within(window))
    shared = pixels.valid, pixels.strength, pixels.edges()
    trials = []
    for fold, ensemble in by_fold.items():
        if len(held := patch.rows[training.folds[patch.rows] == fold]):
            scores = np.stack(list(ensemble.member_scores(pixels)))
            scores -= assumed[fold][:, None, :, None].astype(np.float32)
            scores -= scores.max(2, keepdims=True)
            scores[1:] = np.maximum(scores[1:], _WORST_SCORE)
            places = training.rows.y[held] - kept.top, training.rows.x[held] - kept.left
            trials.append(_Trial(scores, *shared, kept.shape[1], held, *places))
    return trials
