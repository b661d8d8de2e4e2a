"""Two measurements of fits without labels: how often `--classes auto` is right, and what one EM iteration costs.

python workflows/em_study.py
"""

import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy import ndimage
from sklearn.mixture import GaussianMixture

import hemseg


def scene(seed: int, classes: int, bands: int, gap: float, grain: float = 0, side: int = 256) -> np.ndarray:
    """Smooth regions under unit noise, whose two closest classes lie `gap` apart. `grain` correlates the noise."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(classes, side, side)), (0, 8, 8)).argmax(0)
    means = max(rng.random((50, classes, bands)), key=closest)
    noise = ndimage.gaussian_filter(rng.normal(size=(bands, side, side)), (0, grain, grain))
    return (gap / closest(means) * means.T[:, truth] + noise / noise.std()).astype(np.float32)


def closest(means: np.ndarray) -> float:
    return np.linalg.norm(means[:, None] - means, axis=2)[np.triu_indices(len(means), 1)].min()


def count_classes() -> None:
    print("| Noise | Closest classes | Right, of 24 |\n|---|--:|--:|")
    for grain, gap in ((0, 3), (0, 1.5), (0, 1), (1, 6), (1, 3)):
        cases = [(classes, bands) for classes in range(3, 11) for bands in (2, 4, 8)]
        fits = (hemseg.Segmenter("auto").fit(scene(seed, *case, gap, grain)) for seed, case in enumerate(cases))
        right = sum(len(fit.classes_) == case[0] for fit, case in zip(fits, cases, strict=True))
        print(f"| {'Smooth' if grain else 'White'} | {gap} σ | {right} |", flush=True)


def iteration_ms(fit: Callable[[int], int]) -> float:
    """The extra time of a longer fit, over its extra iterations, which `fit` returns."""
    fit(1)
    runs = []
    for limit in (2, 32):
        start = time.perf_counter()
        runs.append((fit(limit), time.perf_counter() - start))
    iterations, seconds = np.subtract(runs[1], runs[0])
    return 1000 * seconds / iterations


def time_iterations() -> None:
    values = scene(0, classes=8, bands=4, gap=1.5, side=768)
    table = values.reshape(4, -1).T
    print("\n| Covariance | hemseg, ms | GaussianMixture, ms | Ratio |\n|---|--:|--:|--:|")
    for ours, theirs in (("diagonal", "diag"), ("full", "full")):
        mine = iteration_ms(lambda n, c=ours: hemseg.Segmenter(8, covariance=c, max_iter=n, tol=0).fit(values).n_iter_)
        other = iteration_ms(
            lambda n, c=theirs: (
                GaussianMixture(8, covariance_type=c, max_iter=n, tol=0, random_state=0).fit(table).n_iter_
            )
        )
        print(f"| {ours} | {mine:.0f} | {other:.0f} | {other / mine:.1f} |")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    count_classes()
    time_iterations()
