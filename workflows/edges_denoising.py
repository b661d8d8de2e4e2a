"""Score `hemseg.restore`, with no options, against total variation with its weight tuned on the truth.

    python workflows/edges_denoising.py [SCENE.tif ...] [--estimator NAME] [--time]

Each band of the truth spans about 0 to 1, and gets white noise at two levels. Scene files give a central crop.
"""

import argparse
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree
from skimage.data import camera, shepp_logan_phantom
from skimage.restoration import denoise_tv_chambolle
from threadpoolctl import threadpool_limits

from hemseg.io.read.adapters import as_scene
from hemseg.restoration import restoration_job
from hemseg.tiling.execution import running_on
from hemseg.tiling.grid import Window

NOISE_LEVELS = (0.05, 0.15)


def parcels(bands: int, side: int, seed: int) -> np.ndarray:
    """Voronoi cells, each with its own level and slope in every band, under a shared smooth wave."""
    rng = np.random.default_rng(seed)
    cells = max(4, side**2 // 1600)
    centres, places = rng.random((cells, 2)), np.indices((side, side)).transpose(1, 2, 0) / side
    cell = KDTree(centres).query(places)[1]
    level, slope = rng.uniform(0.15, 0.85, (bands, cells)), rng.normal(0, side / 500, (bands, cells, 2))
    wave = 0.05 * np.sin(places @ rng.normal(0, side / 25, 2))
    return (level[:, cell] + np.sum(slope[:, cell] * (places - centres[cell]), axis=-1) + wave).astype(np.float32)


def central_crop(path: Path, side: int) -> np.ndarray:
    """The middle of a scene, each band stretched so that its 1st and 99th percentiles are 0 and 1."""
    scene = as_scene(path)
    top, left = (max(0, (length - side) // 2) for length in scene.grid.shape)
    values = scene.read(Window(top, left, top + side, left + side).overlap(scene.grid.whole))
    low, high = np.nanpercentile(values, [1, 99], axis=(1, 2), keepdims=True)
    # Total variation knows no nodata, so both methods see it filled.
    return np.nan_to_num((values - low) / np.where(high > low, high - low, 1)).astype(np.float32)


def truths(paths: list[Path], side: int, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    yield "phantom", shepp_logan_phantom()[None].astype(np.float32)
    yield "camera", camera()[None].astype(np.float32) / 255
    for bands in (1, 4, 10):
        yield "parcels", parcels(bands, side, seed + bands)
    for path in paths:
        yield f"{path.parent.name}/{path.stem}", central_crop(path, side)


def with_noise(truth: np.ndarray, level: float, seed: int) -> np.ndarray:
    return truth + level * np.random.default_rng(seed).standard_normal(truth.shape, np.float32)


def psnr(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean(np.square(estimate - truth), dtype=float)))


def tuned_tv(noisy: np.ndarray, truth: np.ndarray, level: float) -> tuple[float, Callable[..., np.ndarray]]:
    """The best PSNR of total variation, band by band or over all three axes, and the denoiser that gives it."""

    def denoiser(log_weight: float, axis: int | None) -> Callable[..., np.ndarray]:
        # The default tolerance stops early, which costs total variation some of its score.
        return partial(denoise_tv_chambolle, weight=level * float(np.exp(log_weight)), channel_axis=axis, eps=2e-5)

    def best(axis: int | None) -> tuple[float, Callable[..., np.ndarray]]:
        found = minimize_scalar(
            lambda x: -psnr(denoiser(x, axis)(noisy), truth), bounds=(-2.5, 1.5), options={"xatol": 0.08}
        )
        return -found.fun, denoiser(found.x, axis)

    return max(map(best, (0, None) if len(noisy) > 1 else (0,)), key=lambda result: result[0])


def restored(noisy: np.ndarray, **options: object) -> np.ndarray:
    job = restoration_job(as_scene(noisy), **options)
    return job.compute(job.scene.grid.whole)["restored"]


def compare(paths: list[Path], side: int, seed: int, estimators: list[str]) -> None:
    print("| Scene | Bands | Noise | Tuned TV |", " | ".join(estimators), "|")
    print("|---" * (4 + len(estimators)) + "|")
    scores = []
    for name, truth in truths(paths, side, seed):
        for level in NOISE_LEVELS:
            noisy = with_noise(truth, level, seed)
            ours = [psnr(restored(noisy, estimator=estimator), truth) for estimator in estimators]
            scores.append([tuned_tv(noisy, truth, level)[0], *ours])
            print(f"| {name} | {len(truth)} | {level} |", " | ".join(f"{x:.2f}" for x in scores[-1]), "|", flush=True)
    print("| **Mean** | | |", " | ".join(f"**{x:.2f}**" for x in np.mean(scores, axis=0)), "|")


def time_kernel(seed: int) -> None:
    """One thread each, on one 512² tile of four bands. The fit is done once per scene, so it is timed apart."""
    truth = parcels(4, 512, seed)
    for level in NOISE_LEVELS:
        noisy = with_noise(truth, level, seed)
        scene = as_scene(noisy)
        runs = {
            "hemseg kernel": partial(restoration_job(scene).compute, scene.grid.whole),
            "hemseg fit": partial(restoration_job, scene),
            "TV, defaults": partial(denoise_tv_chambolle, noisy, channel_axis=0),
            "TV, tuned": partial(tuned_tv(noisy, truth, level)[1], noisy),
        }
        seconds = {name: min(timeit.repeat(run, number=1, repeat=5)) for name, run in runs.items()}
        for name, taken in seconds.items():
            print(f"noise {level}, {name}: {1000 * taken:.0f} ms, {taken / seconds['hemseg kernel']:.1f}× the kernel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", type=Path, help="scene files to take as truth")
    parser.add_argument("--estimator", action="append", help="an estimator to score; may be repeated (default: em)")
    parser.add_argument("--side", type=int, default=256, help="side of generated scenes and of crops")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", action="store_true", help="time the default kernel instead of scoring")
    arguments = parser.parse_args()
    if arguments.time:
        with threadpool_limits(1), running_on(workers=1):
            time_kernel(arguments.seed)
    else:
        compare(arguments.scenes, arguments.side, arguments.seed, arguments.estimator or ["em"])


if __name__ == "__main__":
    main()
