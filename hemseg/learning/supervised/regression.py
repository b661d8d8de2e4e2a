"""Softmax regression with a Gaussian prior, which weighs classifiers and calibrates probabilities."""

import numpy as np


def fit_softmax(
    regressors: np.ndarray, classes: np.ndarray, weights: np.ndarray, centre: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """The posterior mode of θ, where P(class) ∝ exp(regressors @ θ) for (pixel, class, regressor).

    The prior has this `centre` and `precision` matrix. If they are longer than the regressors, θ ends with an offset
    for each class. `weights` sum to the number of independent observations that the pixels are worth.
    """
    count, truth = regressors.shape[2], np.eye(regressors.shape[1])[classes]
    size = len(centre)

    def chances_and_cost(theta: np.ndarray) -> tuple[np.ndarray, float]:
        scores = regressors @ theta[:count] + (theta[count:] if size > count else 0)
        scores -= scores.max(1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(1, keepdims=True))
        return np.exp(scores), (theta - centre) @ precision @ (theta - centre) / 2 - weights @ (scores * truth).sum(1)

    theta = centre
    chances, cost = chances_and_cost(theta)
    for _ in range(30):
        errors = weights[:, None] * (chances - truth)
        slope = np.r_[np.tensordot(errors, regressors, 2), errors.sum(0)][:size] + precision @ (theta - centre)
        step = np.linalg.solve(_curvature(regressors, chances, weights)[:size, :size] + precision, slope)
        if step @ slope < 1e-2:
            break
        while (trial := chances_and_cost(theta - step))[1] > cost:
            step /= 2
        theta, (chances, cost) = theta - step, trial
    return theta


def _curvature(regressors: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance of each pixel's regressors under its class probabilities, summed over pixels."""
    masses = weights[:, None] * chances
    weighted = masses[:, :, None] * regressors
    cross = weighted.sum(0)
    squares = np.tensordot(weighted, regressors, ([0, 1], [0, 1]))
    second = np.block([[squares, cross.T], [cross, np.diag(masses.sum(0))]])
    first = np.c_[(chances[:, None] @ regressors)[:, 0], chances]
    return second - (first.T * weights) @ first
