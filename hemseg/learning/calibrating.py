"""Fit the weights of `inference.calibration` to held-out pixels."""

import numpy as np

from hemseg.inference.calibration import CUE_FLOORS

#: Where the weights rest when few regions speak, and how many regions' worth of evidence holds them there.
TYPICAL = np.array([0.05, 0.15, 0.1, 0.55])
HOLD = dict(cue=60.0, offset=10.0, px=30)


def fit_calibration(cues: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of `classes` given (pixel, class, cue) values, under a Gaussian prior, by Newton's method.

    `weights` sum to the number of independent observations that the pixels are worth.
    """
    logs = np.log(cues + np.array(CUE_FLOORS))
    count, n_classes = logs.shape[2], logs.shape[1]
    centre = np.r_[TYPICAL, np.zeros(n_classes)]
    hold = np.r_[np.full(count, HOLD["cue"]), np.full(n_classes, HOLD["offset"])]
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
    return np.r_[theta[:count], theta[count:] / np.log(2)]


def _curvature(logs: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance of each pixel's regressors under its class probabilities, summed over pixels."""
    masses = weights[:, None] * chances
    weighted = masses[:, :, None] * logs
    cross = weighted.sum(0)
    second = np.block([[np.tensordot(weighted, logs, ([0, 1], [0, 1])), cross.T], [cross, np.diag(masses.sum(0))]])
    first = np.c_[(chances[:, None] @ logs)[:, 0], chances]
    return second - (first.T * weights) @ first
