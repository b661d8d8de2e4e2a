"""How well does `review` find wrong labels, and how much do the points of `sample --uncertain` teach?

    python workflows/improving_study.py review FOLDER...
    python workflows/improving_study.py uncertain FOLDER...

Each folder holds scene.tif. `review` needs a file of polygons there; FOLDER=FIELD names its field of classes.
`uncertain` needs a dense truth.tif. Folders that lack these are passed over.
"""

import argparse
import logging
import warnings
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from sklearn.metrics import f1_score

import hemseg
from hemseg.io.read.adapters import as_scene

MISLABELLED, INSPECTED = 0.10, 0.15
#: Larger scenes are cut to their middle. Classes with few pixels there are left out.
SIDE, LEAST_PIXELS = 320, 20
#: The number of points in each round, and whether they are proposed.
DESIGNS = {
    "50 random": ([50], False),
    "100 random": ([100], False),
    "50 proposed": ([50], True),
    "5 × 10 proposed": ([10] * 5, True),
}


def share_found(folder: Path, field: str | None, seed: int) -> list[float] | None:
    """Give a tenth of the polygons another class at random. The % of those among the most suspect."""
    files = (gpd.read_file(path) for path in sorted(folder.iterdir()) if path.suffix in (".gpkg", ".shp"))
    polygons = next((frame for frame in files if frame.geom_type.str.contains("Polygon").any()), None)
    if polygons is None:
        return None
    samples = hemseg.open_samples(polygons, folder / "scene.tif", field)
    # Polygons that label no pixel can be neither trained on nor tested.
    rows, first = np.unique(samples.origin.rows, return_index=True)
    labels, random = samples.patch_table()[0][samples.origin.patches[first]].astype(int), np.random.default_rng(seed)
    wrong, classes = random.choice(len(rows), round(MISLABELLED * len(rows)), replace=False), np.unique(labels)
    labels[wrong] = [random.choice(classes[classes != label]) for label in labels[wrong]]
    spoiled = gpd.GeoDataFrame({"class": labels}, geometry=polygons.geometry.array[rows])
    suspicion = hemseg.review(folder / "scene.tif", spoiled, seed=seed)["suspicion"].fillna(-1).to_numpy()
    return [100 * np.isin(wrong, np.argsort(-suspicion)[: int(np.ceil(INSPECTED * len(rows)))]).mean()]


def gains(folder: Path, _: str | None, seed: int) -> list[float] | None:
    """From five random points a class: macro F1 at the start, and its gain by each design. The truth labels points."""
    with rasterio.open(folder / "truth.tif") as file:
        middle = tuple(slice(max(0, (size - SIDE) // 2), (size + SIDE) // 2) for size in file.shape)
        truth = file.read(1, masked=True).filled(0)
    if (truth > 0).mean() < 0.3:
        return None
    scene = as_scene(folder / "scene.tif")
    values = scene.read(scene.grid.whole)[:, *middle].copy()
    truth = truth[middle] * np.isfinite(values[0])
    truth[np.bincount(truth.ravel())[truth] < LEAST_PIXELS] = 0
    random, classes = np.random.default_rng(seed), np.unique(truth[truth > 0])

    def classify(points: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
        mask = np.zeros_like(truth)
        mask.flat[points] = truth.flat[points]
        job = hemseg.Segmenter(random_state=seed).fit(values, mask).job(values, ("label", "probability"))
        result, tested = job.compute(job.scene.grid.whole), (truth > 0) & (mask == 0)
        return 100 * f1_score(truth[tested], result["label"][tested], labels=classes, average="macro"), result

    def choose(count: int, proposed: bool, result: dict[str, np.ndarray]) -> np.ndarray:
        if not proposed:
            return random.choice(np.flatnonzero(truth), count, replace=False)
        labellable = np.ma.array(result["label"], mask=truth == 0)
        places = hemseg.sample(
            labellable, uncertain=result["probability"], size=count, seed=int(random.integers(2**31))
        )
        return np.ravel_multi_index((places.geometry.y.astype(int), places.geometry.x.astype(int)), truth.shape)

    start = np.concatenate([random.choice(np.flatnonzero(truth == code), 5, replace=False) for code in classes])
    first_score, first_result = classify(start)
    figures = [first_score]
    for rounds, proposed in DESIGNS.values():
        points, result = start, first_result
        for count in rounds:
            points = np.append(points, choose(count, proposed, result))
            score, result = classify(points)
        figures.append(score - first_score)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["review", "uncertain"])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--seeds", type=int, default=5, help="trials on each scene")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    measure, header = (share_found, ["found, %"]) if arguments.study == "review" else (gains, ["start", *DESIGNS])
    print("| Scene |", " | ".join(header), "|\n|---|" + "--:|" * len(header))
    trials = []
    for folder, _, field in (each.partition("=") for each in arguments.folders):
        found = [measure(Path(folder), field or None, arguments.first_seed + n) for n in range(arguments.seeds)]
        if found[0]:
            trials.append(found)
            print(f"| {Path(folder).name} |", " | ".join(f"{x:.1f}" for x in np.mean(found, axis=0)), "|", flush=True)
    by_seed = np.mean(trials, axis=0)
    errors = by_seed.std(axis=0, ddof=1) / np.sqrt(len(by_seed))
    print("| Mean |", " | ".join(f"{x:.1f} ± {e:.1f}" for x, e in zip(by_seed.mean(axis=0), errors, strict=True)), "|")


if __name__ == "__main__":
    main()
