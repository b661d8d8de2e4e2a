"""From scores to probabilities, and from probabilities to labels and entropy. Arrays are (y, class, x), padded."""

import numpy as np

from hemseg.kernels.compiled import kernel
from hemseg.kernels.lanes import LANES, exp2, if_greater, load, log2, maximum, normalise, spread, store


@kernel
def softmax(scores: np.ndarray, offsets: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Turn log2 `scores` plus class `offsets` into probabilities, in place.

    `valid` (y, x) multiplies the logs, so where it is 0 the result is uniform.
    Returns the (y, x) log2 of the sums that normalised them.
    """
    height, classes, width = scores.shape
    log_totals = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            best, total, seen = spread(-1e30), spread(0), load(valid, (y, x))
            for k in range(classes):
                best = maximum(load(scores, (y, k, x)) + offsets[k], best)
            for k in range(classes):
                weight = exp2((load(scores, (y, k, x)) + offsets[k] - best) * seen)
                store(scores, (y, k, x), weight)
                total += weight
            normalise(scores, y, x, 1 / total)
            store(log_totals, (y, x), best + log2(total))
    return log_totals


@kernel
def add_logs(scores: np.ndarray, probabilities: np.ndarray, floor: float, weight: float) -> None:
    """scores += weight·log2(probabilities + floor)."""
    height, classes, width = scores.shape
    for y in range(height):
        for k in range(classes):
            for x in range(0, width, LANES):
                term = weight * log2(load(probabilities, (y, k, x)) + floor)
                store(scores, (y, k, x), load(scores, (y, k, x)) + term)


@kernel
def modes(marginals: np.ndarray, valid: np.ndarray, codes: np.ndarray, nodata: float) -> np.ndarray:
    """The MPM estimate: (y, x) float32 `codes` of the likeliest classes, the first of any tie."""
    height, classes, width = marginals.shape
    labels = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            best, label = spread(-1), spread(nodata)
            for k in range(classes):
                chance = load(marginals, (y, k, x))
                label = if_greater(chance, best, codes[k], label)
                best = maximum(chance, best)
            store(labels, (y, x), if_greater(load(valid, (y, x)), 0, label, nodata))
    return labels


@kernel
def keep_modes(probabilities: np.ndarray, marginals: np.ndarray) -> None:
    """Make each pixel's likeliest class under `marginals` the likeliest under `probabilities` too, in place.

    Where another class leads, every class is capped just under the mode, which takes up what they lose.
    """
    height, classes, width = marginals.shape
    for y in range(height):
        for x in range(0, width, LANES):
            best, mode, own, top = spread(-1), spread(0), spread(0), spread(0)
            for k in range(classes):
                marginal, chance = load(marginals, (y, k, x)), load(probabilities, (y, k, x))
                mode, own = if_greater(marginal, best, k, mode), if_greater(marginal, best, chance, own)
                best, top = maximum(marginal, best), maximum(chance, top)
            cap, lost = 0.499 * (own + top), spread(0)  # the gap outlasts rounding in files
            for k in range(classes):
                lost += maximum(load(probabilities, (y, k, x)) - cap, 0)
            own += lost - maximum(own - cap, 0)
            for k in range(classes):
                chance = load(probabilities, (y, k, x))
                store(
                    probabilities,
                    (y, k, x),
                    if_greater((mode - k) * (mode - k), 0, if_greater(chance, cap, cap, chance), own),
                )


@kernel
def entropy(marginals: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The paper's confidence measure, -Σ P·ln P, as (y, x); NaN where `valid` is 0."""
    height, classes, width = marginals.shape
    nats = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(0, width, LANES):
            bits = spread(0)
            for k in range(classes):
                chance = load(marginals, (y, k, x))
                bits -= chance * log2(chance)
            store(nats, (y, x), if_greater(load(valid, (y, x)), 0, maximum(bits * np.log(2), 0), np.nan))
    return nats


@kernel
def class_planes(marginals: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The same numbers as (class, y, x), with NaN where `valid` is 0."""
    height, classes, width = marginals.shape
    planes = np.empty((classes, height, width), np.float32)
    for y in range(height):
        for k in range(classes):
            for x in range(0, width, LANES):
                store(planes, (k, y, x), if_greater(load(valid, (y, x)), 0, load(marginals, (y, k, x)), np.nan))
    return planes
