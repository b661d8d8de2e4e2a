"""Chardin and Pérez's comparison of N = 0, 2, 3, 4 and the full tree, with hemseg's default beside it.

    python workflows/paper_study.py [-o FOLDER] [--repeats N] [--offline]

Prints error and time as a Markdown table, and draws class and confidence maps. The real scene is three bands of
data_manifests/chiapas.toml, which is downloaded unless HEMSEG_DATA holds it; --offline leaves it out.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import hemseg
from hemseg.io.manifests import load_manifest
from hemseg.io.read.adapters import as_scene
from hemseg.samples.splits import holdout

SIDE = 256
MEANS, SPREADS = np.array([50, 90, 130, 170, 210]), np.array([18, 24, 21, 27, 36])
MODELS = {
    **{f"N = {levels}": {"preset": "paper", "levels": levels} for levels in (0, 2, 3, 4)},
    "Full tree": {"preset": "paper", "levels": "full"},
    "Default": {},
}


class Case(NamedTuple):
    """Values and labels to fit on, then values and labels to score; 0 is unlabelled."""

    taught: np.ndarray
    train: np.ndarray
    values: np.ndarray
    test: np.ndarray


def shapes(rng: np.random.Generator) -> np.ndarray:
    """Bars, rings and blobs on a background, and small discs of the noisiest class."""
    plane = np.add.outer(1j * np.arange(SIDE), np.arange(SIDE))
    truth = np.ones((SIDE, SIDE), np.uint8)
    for code in [2, 3, 4] * 3 + [5] * 8:
        place = (plane - complex(*rng.uniform(20, SIDE - 20, 2))) * np.exp(1j * rng.uniform(0, np.pi))
        size = rng.uniform(6, 15) if code == 5 else rng.uniform(25, 50)
        bar = (abs(place.real) < size) & (abs(place.imag) < size / 2)
        truth[bar if code == 2 else (abs(place) < size) & (abs(place) >= size / 2 * (code == 3))] = code
    return truth


def generated(noise: float, seed: int) -> Case:
    """The paper knows its classes' statistics; a second, fully labelled picture gives them here."""
    rng = np.random.default_rng(seed)
    pictures = [(rng.normal(MEANS[t - 1], noise * SPREADS[t - 1])[None], t) for t in (shapes(rng), shapes(rng))]
    return Case(*pictures[0], *pictures[1])


def real(repeats: int) -> Iterator[Case]:
    manifest = load_manifest(Path(__file__).parent.parent / "data_manifests" / "chiapas.toml")
    files = manifest.fetch()
    scene = hemseg.open_scene(files.scene, bands="2,3,4")  # green, red and near infrared, as SPOT has
    samples, values = hemseg.open_samples(files.samples, like=scene, field=manifest.field), scene.values
    for seed in range(repeats):
        split = holdout(samples, 0.5, seed)
        train, test = (part.read(samples.grid.whole) + 1 for part in (split.train, split.test))
        yield Case(values, train, values, test)


def run(case: Case, parameters: dict) -> tuple[float, float, dict[str, np.ndarray]]:
    """Error in %, the best of three times for inference in ms, and the maps."""
    job = hemseg.Segmenter(**parameters).fit(case.taught, case.train).job(as_scene(case.values), ("label", "entropy"))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        maps = job.compute(job.scene.grid.whole)
        times.append(time.perf_counter() - start)
    return 100 * np.mean((maps["label"] != case.test)[case.test > 0]), 1000 * min(times), maps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path("results/paper"))
    parser.add_argument("--repeats", type=int, default=10, help="pictures, or splits, to average over")
    parser.add_argument("--offline", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.repeats)
    studies = {f"{name} noise": [generated(x, seed) for seed in seeds] for name, x in (("Moderate", 1.5), ("Heavy", 3))}
    if not arguments.offline:
        studies["Chiapas"] = list(real(arguments.repeats))
    figure = Figure((1.6 * (len(MODELS) + 1), 3.3 * len(studies)), layout="constrained")
    axes = figure.subplots(2 * len(studies), len(MODELS) + 1, subplot_kw={"xticks": [], "yticks": []})
    print("| Scene | |", " | ".join(MODELS), "|\n|---|---|" + "--:|" * len(MODELS))
    for (title, cases), above, below in zip(studies.items(), axes[::2], axes[1::2], strict=True):
        results = [[run(case, parameters) for case in cases] for parameters in MODELS.values()]
        for column, label in enumerate(("error, %", "time, ms")):
            means = (f"{np.mean([each[column] for each in runs]):.1f}" for runs in results)
            print(f"| {title} | {label} |", " | ".join(means), "|", flush=True)
        above[0].imshow(cases[0].values[-1], "gray")
        below[0].imshow(np.ma.masked_equal(cases[0].test, 0), "viridis", vmin=1, vmax=5, interpolation="none")
        above[0].set(title=title)
        below[0].set(title="Truth")
        for name, ((error, _, maps), *_), top, bottom in zip(MODELS, results, above[1:], below[1:], strict=True):
            top.imshow(maps["label"], "viridis", vmin=1, vmax=5, interpolation="none")
            top.set(title=f"{name}: {error:.1f}%")
            bottom.imshow(maps["entropy"], "gray_r", vmin=0, vmax=np.log(5))
            bottom.set(title="Entropy")
    arguments.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output / "paper_study.png", dpi=90)


if __name__ == "__main__":
    main()
