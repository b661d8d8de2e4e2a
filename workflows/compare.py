"""Compare hemseg with its peers, and print Markdown tables.

    python workflows/compare.py accuracy [FOLDER...] [--splits N]
    python workflows/compare.py speed [--side N] [--bands N]

Each FOLDER holds scene.tif and truth.tif. With none, the scenes are those of data_manifests/, which are downloaded
unless HEMSEG_DATA holds them. All tools learn from the same whole regions: 40% of each class's, or 10% of the blocks of
a dense map. They are tested on the rest, more than 2 pixels away. GRASS i.smap takes part if `grass` is installed.
"""

import argparse
import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import rasterio
from benchmark import Input, generate, measure
from scipy import ndimage
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import accuracy_score, f1_score

import hemseg
from hemseg.io.manifests import load_manifest
from hemseg.samples.base import Samples
from hemseg.samples.splits import holdout

#: The most pixels that a forest learns from, which is about what hemseg's classifiers get.
FOREST_PIXELS = 24_000
#: From scene.tif and train.tif to smap.tif. It prints the seconds that training and classifying take.
SMAP = """
set -e; export GRASS_VERBOSE=0 GRASS_OVERWRITE=1; TIMEFORMAT=%R
r.in.gdal -ok scene.tif output=band; r.in.gdal -o train.tif output=train; g.region raster=train
i.group group=all subgroup=all input="$(g.list raster pattern='band*' separator=comma)"
{ time {
    i.gensigset trainingmap=train group=all subgroup=all signaturefile=classes
    i.smap group=all subgroup=all signaturefile=classes output=smap
} >&3 2>&3; } 3>&2 2>&1
r.out.gdal -cf input=smap output=smap.tif type=Byte nodata=0 createopt=COMPRESS=ZSTD,TILED=YES
"""


def run_smap(folder: Path) -> float:
    command = ["grass", "--tmp-location", "XY", "--exec", "bash", "-c", SMAP]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR")]
        raise ChildProcessError(f"GRASS failed: {' '.join(errors) or done.stderr}")
    return float(done.stdout.split()[-1])


# A tool takes (band, y, x) values and (y, x) training labels, with 0 for none, and gives a map.
def ours(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    return hemseg.Segmenter().fit(values, train).predict(values)


def per_pixel(forest: RandomForestClassifier, planes: np.ndarray, train: np.ndarray) -> np.ndarray:
    table = planes.reshape(len(planes), -1).T
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(train))[:FOREST_PIXELS]
    return forest.fit(table[chosen], train.flat[chosen]).predict(table).reshape(train.shape)


def forest_and_vote(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """100 trees on the bands, then the majority within 2 pixels."""
    labels = per_pixel(RandomForestClassifier(n_jobs=-1, random_state=0), filled(values), train)
    disc, codes = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2, np.unique(labels)
    return codes[np.argmax([ndimage.convolve(1.0 * (labels == code), disc) for code in codes], axis=0)]


def multiscale_trees(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """100 extremely randomised trees on the bands, and on their local means and deviations at five scales."""
    planes = [bands := filled(values)]
    for sigma in (1, 2, 4, 8, 16):
        mean, square = (ndimage.gaussian_filter(each, (0, sigma, sigma)) for each in (bands, bands**2))
        planes += [mean, np.sqrt(np.maximum(square - mean**2, 0))]
    return per_pixel(ExtraTreesClassifier(n_jobs=-1, random_state=0), np.concatenate(planes), train)


def filled(values: np.ndarray) -> np.ndarray:
    """Bands less their means, with 0 in the gaps."""
    return np.nan_to_num(values - np.nanmean(values, axis=(1, 2), keepdims=True))


def smap(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """i.gensigset takes small variances for singular, so bands are scaled up. Over 20 give 10 principal components."""
    planes = filled(values)
    if len(planes) > 20:
        planes = PCA(10, random_state=0).fit_transform(planes.reshape(len(planes), -1).T).T.reshape(-1, *train.shape)
    values = np.where(np.isfinite(values).all(axis=0), 100 * planes / planes.std(axis=(1, 2), keepdims=True), np.nan)
    grid = {"height": train.shape[0], "width": train.shape[1], "transform": rasterio.Affine.scale(10, -10)}
    with tempfile.TemporaryDirectory() as scratch:
        for name, planes, nodata in (("scene", values, np.nan), ("train", train[None].astype("uint8"), 0)):
            form = {"count": len(planes), "dtype": planes.dtype, "nodata": nodata}
            with rasterio.open(f"{scratch}/{name}.tif", "w", **form, **grid) as target:
                target.write(planes)
        run_smap(Path(scratch))
        with rasterio.open(f"{scratch}/smap.tif") as source:
            return source.read(1)


TOOLS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "hemseg": ours,
    "Forest and vote": forest_and_vote,
    "Multi-scale trees": multiscale_trees,
} | ({"i.smap": smap} if shutil.which("grass") else {})


def scenes(folders: list[Path]) -> Iterator[tuple[str, np.ndarray, Samples]]:
    for folder in folders:
        scene = hemseg.open_scene(folder / "scene.tif")
        yield folder.name, scene.values, hemseg.open_samples(folder / "truth.tif", like=scene)
    for path in [] if folders else sorted(Path(__file__).parent.parent.glob("data_manifests/*.toml")):
        manifest = load_manifest(path)
        files = manifest.fetch()
        scene = hemseg.open_scene(files.scene, bands=manifest.bands)
        yield path.stem, scene.values, hemseg.open_samples(files.samples, like=scene, field=manifest.field)


def scores(values: np.ndarray, samples: Samples, seed: int) -> Iterator[tuple[float, float]]:
    """Each tool's accuracy and macro F1 on one split, over the pixels that have every band."""
    split = holdout(samples, 0.9 if samples.kind == "dense map" else 0.6, seed)
    complete = np.isfinite(values).all(axis=0)
    train, test = ((part.read(samples.grid.whole) + 1) * complete for part in (split.train, split.test))
    truth = test[test > 0]
    for tool in TOOLS.values():
        try:
            mapped = tool(values, train)[test > 0]
        except ChildProcessError as error:  # i.gensigset cannot learn from a few points
            logging.warning(error)
            yield np.nan, np.nan
            continue
        yield accuracy_score(truth, mapped), f1_score(truth, mapped, labels=np.unique(truth), average="macro")


def compare_accuracy(folders: list[Path], splits: int) -> None:
    def show(name: str, figures: np.ndarray) -> None:
        cells = ("no map" if np.isnan(f1) else f"{accuracy:.1f}, {f1:.1f}" for accuracy, f1 in 100 * figures)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    print("| Accuracy and macro F1, % |", " | ".join(TOOLS), "|\n|---|" + "--:|" * len(TOOLS))
    rows = []
    for name, values, samples in scenes(folders):
        rows.append(np.mean([list(scores(values, samples, seed)) for seed in range(splits)], axis=0))
        show(name, rows[-1])
    show("Mean", np.mean(rows, axis=0))
    if 0 < len(mapped := [row for row in rows if np.isfinite(row).all()]) < len(rows):
        show(f"Mean of the {len(mapped)} that every tool mapped", np.mean(mapped, axis=0))


def compare_speed(given: Input) -> None:
    """hemseg's time is the better of two runs, which leaves compilation out."""
    print(f"| {given} | Seconds | Error, % |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        generate(folder := Path(scratch), given)

        def show(name: str, seconds: float, file: str) -> None:
            with rasterio.open(folder / file) as mapped, rasterio.open(folder / "truth.tif") as truth:
                print(f"| {name} | {seconds:.1f} | {100 * np.mean(mapped.read(1) != truth.read(1)):.2f} |", flush=True)

        runs = [measure("classify scene.tif -o map.tif --train train.tif", folder)[0] for _ in range(2)]
        show("hemseg, file to file", min(runs), "map.tif")
        if "i.smap" in TOOLS:
            start = time.perf_counter()
            alone = run_smap(folder)
            show("i.smap, file to file", time.perf_counter() - start, "smap.tif")
            show("i.smap, without import and export", alone, "smap.tif")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["accuracy", "speed"])
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--splits", type=int, default=3, help="splits of each scene")
    parser.add_argument("--side", type=int, default=4096, help="the side of the generated scene")
    parser.add_argument("--bands", type=int, default=4, help="its bands")
    arguments = parser.parse_args()
    logging.getLogger("hemseg").setLevel(logging.ERROR)
    if arguments.mode == "accuracy":
        compare_accuracy(arguments.folders, arguments.splits)
    else:
        compare_speed(Input(arguments.side, arguments.bands))


if __name__ == "__main__":
    main()
