"""Does restoring first, or weakening the prior at edges, improve a map? Accuracy in % on held-out regions.

    python workflows/edges_classification.py FOLDER...

Each folder holds scene.tif and truth.tif. Restoration sees no labels, and both classifiers get the same splits.
"""

import argparse
from pathlib import Path

import numpy as np

import hemseg
from hemseg.features.pixels import Pixels
from hemseg.inference.hybrid import pixel_marginals
from hemseg.io.read.adapters import as_scene
from hemseg.samples.base import UNLABELLED
from hemseg.samples.splits import Split, holdout
from hemseg.tiling.scene import Scene


def accuracies(scene: Scene, split: Split, edges: np.ndarray | None = None) -> list[float]:
    """Without the Markov field, with it, and with the votes of pixels on `edges` weakened by up to half."""
    model, whole = hemseg.Segmenter().fit(scene, split.train).model_, scene.grid.whole
    pixels, truth = Pixels(scene.read(whole), model.leaves.features), split.test.read(whole)
    y, x = np.nonzero((truth != UNLABELLED) & (pixels.valid[:, : pixels.width] > 0))
    evidence, voices = model.leaves.evidence(pixels).beliefs, [pixels.valid]
    if edges is not None:
        voices.append(pixels.valid.copy())
        voices[1][:, : pixels.width] *= 1 - np.nan_to_num(edges) / 2
    found = [evidence, *(pixel_marginals(evidence, voice, model.prior, pixels.width) for voice in voices)]
    codes = np.array(split.test.legend.codes)[truth[y, x]]
    return [100 * np.mean(np.array(model.legend.codes)[each[y, :, x].argmax(1)] == codes) for each in found]


def score(folder: Path, splits: int) -> np.ndarray:
    scene = as_scene(folder / "scene.tif")
    samples = hemseg.open_samples(folder / "truth.tif", like=scene)
    result = hemseg.restore(scene).compute()
    clean, parts = as_scene(result.restored), [holdout(samples, 0.3, seed) for seed in range(splits)]
    return np.mean([accuracies(scene, part, result.edges.values) + accuracies(clean, part) for part in parts], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=3, help="hold-out splits to average over")
    arguments = parser.parse_args()
    print("| Scene | No field | With the field | Weakened at edges | Restored, no field | Restored, with the field |")
    print("|---" * 6 + "|")
    rows = []
    for folder in arguments.folders:
        rows.append(score(folder, arguments.splits))
        print(f"| {folder.name} |", " | ".join(f"{x:.1f}" for x in rows[-1]), "|", flush=True)
    print("| **Mean** |", " | ".join(f"**{x:.1f}**" for x in np.mean(rows, axis=0)), "|")


if __name__ == "__main__":
    main()
