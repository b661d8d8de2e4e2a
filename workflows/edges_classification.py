"""Does restoring a scene first improve its classification? Overall accuracy, in %, on held-out regions.

    python workflows/edges_classification.py FOLDER...

Each folder holds scene.tif and truth.tif. Restoration sees no labels, and both classifiers get the same splits.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hemseg
from hemseg.io.adapters import as_scene
from hemseg.io.outputs import write_job
from hemseg.restoration import restoration_job
from hemseg.samples.base import UNLABELLED
from hemseg.samples.splits import Split, holdout
from hemseg.tiling.scene import Scene


def accuracies(scene: Scene, split: Split) -> list[float]:
    """Per pixel, then with context."""
    model = hemseg.Segmenter().fit(scene, split.train)
    truth = split.test.read(scene.grid.whole)
    tested = ~np.isnan(scene.read(scene.grid.whole)[0]) & (truth != UNLABELLED)
    codes = np.asarray(split.test.legend.codes)[truth[tested]]
    jobs = (model.job(scene, layers=("label",), context=context) for context in (False, True))
    return [100 * np.mean(job.compute(scene.grid.whole)["label"][tested] == codes) for job in jobs]


def score(folder: Path, splits: int) -> np.ndarray:
    """Per pixel on the scene and on its restoration, then the same two with context."""
    scene = as_scene(folder / "scene.tif")
    samples = hemseg.open_samples(folder / "truth.tif", like=scene)
    parts = [holdout(samples, 0.3, seed) for seed in range(splits)]
    with TemporaryDirectory() as scratch:
        clean = Path(scratch) / "restored.tif"
        write_job(restoration_job(scene), {"restored": clean}, "Restoring")
        scores = [[accuracies(version, part) for part in parts] for version in (scene, as_scene(clean))]
    return np.mean(scores, axis=1).T.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=3, help="hold-out splits to average over")
    arguments = parser.parse_args()
    print("| Scene | Per pixel | Per pixel, restored | With context | With context, restored |")
    print("|---" * 5 + "|")
    rows = []
    for folder in arguments.folders:
        rows.append(score(folder, arguments.splits))
        print(f"| {folder.name} |", " | ".join(f"{x:.1f}" for x in rows[-1]), "|", flush=True)
    print("| **Mean** |", " | ".join(f"**{x:.1f}**" for x in np.mean(rows, axis=0)), "|")


if __name__ == "__main__":
    main()
