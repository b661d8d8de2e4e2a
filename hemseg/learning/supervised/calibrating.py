"""Fit the weights of `inference.calibration` to held-out pixels."""

import numpy as np

from hemseg.inference.calibration import CUE_FLOORS

#: The cues' weights on a usual real scene.
TYPICAL = np.array([0.03, 0.115, 0.235, 0.72])
#: Precisions of the prior around them. Few regions say little, so it is tight; but a scene may be unusual.
_TIGHT, _LOOSE, _OFFSETS = 2000.0, 5.0, 30.0
_NATS_TO_BE_UNUSUAL = 30.0


def fit_calibration(cues: np.ndarray, classes: np.ndarray, weights: np.ndarray, usual: bool) -> np.ndarray:
    """The likeliest weights given (pixel, class, cue) values and the pixels' `classes`.

    `weights` sum to the number of independent observations that the pixels are worth.
    """
    logs = np.log(cues + np.array(CUE_FLOORS))
    theta, cost = _newton(logs, classes, weights, _LOOSE)
    if usual:
        tight, tight_cost = _newton(logs, classes, weights, _TIGHT)
        theta = theta if cost + _NATS_TO_BE_UNUSUAL < tight_cost else tight
    return np.r_[theta[: len(TYPICAL)], theta[len(TYPICAL) :] / np.log(2)]


def _newton(logs: np.ndarray, classes: np.ndarray, weights: np.ndarray, precision: float) -> tuple[np.ndarray, float]:
    """The posterior mode of a softmax regression, and the cost there."""
    _, n_classes, count = logs.shape
    centre = np.r_[TYPICAL, np.zeros(n_classes)]
    hold = np.r_[np.full(count, precision), np.full(n_classes, _OFFSETS)]
    truth = np.eye(n_classes)[classes]

    def chances_and_cost(theta: np.ndarray) -> tuple[np.ndarray, float]:
        scores = logs @ theta[:count] + theta[count:]
        scores -= scores.max(1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(1, keepdims=True))
        return np.exp(scores), hold @ (theta - centre) ** 2 / 2 - weights @ (scores * truth).sum(1)

    theta = centre
    chances, cost = chances_and_cost(theta)
    for _ in range(30):
        errors = weights[:, None] * (chances - truth)
        slope = np.r_[np.tensordot(errors, logs, 2), errors.sum(0)] + hold * (theta - centre)
        step = np.linalg.solve(_curvature(logs, chances, weights) + np.diag(hold), slope)
        if step @ slope < 1e-2:
            break
        while (trial := chances_and_cost(theta - step))[1] > cost:
            step /= 2
        theta, (chances, cost) = theta - step, trial
    return theta, cost


def _curvature(logs: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance of each pixel's regressors under its class probabilities, summed over pixels."""
    masses = weights[:, None] * chances
    weighted = masses[:, :, None] * logs
    cross = weighted.sum(0)
    second = np.block([[np.tensordot(weighted, logs, ([0, 1], [0, 1])), cross.T], [cross, np.diag(masses.sum(0))]])
    first = np.c_[(chances[:, None] @ logs)[:, 0], chances]
    return second - (first.T * weights) @ first
