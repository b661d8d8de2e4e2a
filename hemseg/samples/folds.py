"""Deal regions into cross-validation folds."""

import numpy as np


def deal_folds(classes: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """A fold for each region, given its class: every class's regions spread as evenly as they can."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    folds = np.empty(len(classes), np.int64)
    folds[by_class] = np.arange(len(classes)) % n_folds
    return folds
