"""What each ingredient of the default classifier adds: take out one at a time, and score held-out regions.

    python workflows/ingredients.py FOLDER... [--splits N]

Each folder holds scene.tif and truth.tif. Two generated scenes follow: radar speckle, and heavy smooth noise over
classes of very unequal size. Scores are in %.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import ndimage
from sklearn.metrics import f1_score

import hemseg
from hemseg.io.read.adapters import as_scene
from hemseg.learning.scaling import linear_features
from hemseg.learning.settings import Settings
from hemseg.learning.supervised.recipes import Kitchen, Recipe
from hemseg.learning.supervised.search import fit_supervised, plan
from hemseg.learning.supervised.training import gather
from hemseg.model.model import Model
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.splits import holdout
from hemseg.tiling.scene import Scene

WITHOUT = {
    "network": {"trust": 0.0},
    "class densities": {"trust": 1.0},
    "several components": {"components": 1},
    "heavy tails": {"tails": 0.0},
    "shrinkage and ridge": {"shrinkage": 0.0, "ridge": 0.0},
    "class priors": {"prior_power": 0.0},
}


def variants(scene: Scene, samples: Samples) -> Iterator[tuple[str, Model]]:
    training = gather([scene], [samples], seed=0)
    model, kitchen = fit_supervised(training, Settings()), Kitchen(training, Settings())
    recipe = Recipe(**{each.name: model.record["chosen"][each.name] for each in fields(Recipe)})
    yield "Default", model
    for name, change in WITHOUT.items():
        yield f"Without {name}", replace(model, leaves=kitchen.leaves(replace(recipe, **change)))
    linear = {"logs or texture": kitchen.features[False], "band reduction": linear_features(kitchen.runs, False)}
    for name, features in linear.items():
        other = Kitchen(training, Settings())
        if name != "band reduction" or len(features) > len(kitchen.features[False]):
            other.features = {False: features, True: features}
        yield f"Without {name}", replace(model, leaves=other.leaves(recipe))
    with mock.patch("hemseg.features.pixels._SMOOTH", np.inf):  # every spread then reads as 0
        yield "Without texture", replace(model, leaves=Kitchen(training, Settings()).leaves(recipe))
    start = plan(kitchen)[0]
    yield "Without cross-validation", replace(model, leaves=kitchen.leaves(start), prior=kitchen.prior(start))
    yield "Without calibration", replace(model, calibration=None)
    yield "Without pixel sweeps", replace(model, prior=replace(model.prior, pixel_sweeps=0))
    yield "Without context", model.without_context()
    yield "`--preset paper`", fit_supervised(training, Settings(paper=True, diagonal=True))
    yield "`--classifier forest`", fit_supervised(training, Settings(classifier="forest"))
    yield "`--refine`", hemseg.Segmenter(refine=True).fit(scene, samples).model_


def score(model: Model, scene: Scene, test: Samples) -> list[float]:
    """Overall accuracy, macro F1, calibration error and Brier score, on up to 12 tiles."""
    job, truths, chances = model.job(scene, ["probability"], 256), [], []
    windows = [window for window in job.windows() if (test.read(window) != UNLABELLED).any()]
    for window in windows[:: -(-len(windows) // 12)]:
        classes, found = test.read(window), job.compute(window)["probability"]
        tested = (classes != UNLABELLED) & np.isfinite(found[0])
        truths.append(np.array(test.legend.codes)[classes[tested]])
        chances.append(found[:, tested])
    truth, chance, codes = np.concatenate(truths), np.hstack(chances), np.array(model.legend.codes)
    labels, sure = codes[chance.argmax(0)], chance.max(0)
    gap = abs(np.bincount((sure * 9.999).astype(int), sure - (labels == truth))).sum() / len(truth)
    brier = ((chance - (codes[:, None] == truth)) ** 2).sum(0).mean()
    return [np.mean(labels == truth), f1_score(truth, labels, labels=np.unique(truth), average="macro"), gap, brier]


def generated(kind: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    lands = ndimage.gaussian_filter(rng.normal(size=(4, 384, 384)), (0, 10, 10))
    truth = (lands / lands.std() + np.array([1.8, 0, 0, 0])[:, None, None]).argmax(0).astype(np.uint8) + 1
    if kind == "speckle":
        return 1.8**truth * rng.exponential(size=(2, *truth.shape)), truth
    return truth + 2.5 * ndimage.gaussian_filter(rng.normal(size=(2, *truth.shape)), (0, 0.6, 0.6)), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=10, help="splits to average over; each trains on 30%%")
    arguments = parser.parse_args()
    scores: dict = defaultdict(lambda: defaultdict(list))
    for seed in range(arguments.splits):
        inputs = [("real", folder / "scene.tif", folder / "truth.tif") for folder in arguments.folders]
        for kind, values, truth in [*inputs, *((kind, *generated(kind, seed)) for kind in ("speckle", "smooth"))]:
            scene = as_scene(values)
            split = holdout(hemseg.open_samples(truth, like=scene), 0.7, seed)
            for name, model in variants(scene, split.train):
                scores[name][kind].append(score(model, scene, split.test))
    print("| Model | Accuracy | Macro F1 | Calibration error | Brier | Speckle: accuracy | Smooth noise: accuracy |")
    print("|---|" + "--:|" * 6)
    for name, by_kind in scores.items():
        real, speckle, smooth = (100 * np.mean(rows, axis=0) for rows in by_kind.values())
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in (*real, speckle[0], smooth[0])), "|")


if __name__ == "__main__":
    main()
