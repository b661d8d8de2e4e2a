"""Time every command and Python call, each as a process of its own, on generated scenes.

    python workflows/benchmark.py [--only TEXT] [--large SIDE] [--keep FOLDER]

Prints a Markdown table. Times include start-up, and are the better of two runs, so compilation is left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

SMALL = 256
ALL_OUTPUTS = "--probabilities p.tif --entropy h.tif --outliers o.tif"
OPEN = "import hemseg, dask; scene = hemseg.open_scene('scene.tif'); "
SEGMENT = OPEN + "result = hemseg.Segmenter.load('model.json').segment"


class Input(NamedTuple):
    side: int
    bands: int = 4
    classes: int = 8
    striped: bool = False

    def __str__(self) -> str:
        return f"{self.side}² × {self.bands}, {self.classes} classes" + ", striped" * self.striped


#: Later tasks read what the first one writes. Those that start with "import" are Python.
TASKS = {
    "classify --train": "classify scene.tif -o map.tif --train train.tif --save-model model.json",
    "classify --classes": "classify scene.tif -o clusters.tif --classes {classes}",
    "classify --model, all outputs": f"classify scene.tif -o m.tif --model model.json {ALL_OUTPUTS}",
    "classify --model": "classify scene.tif -o m.tif --model model.json",
    "classify --model, to Zarr": "classify scene.tif -o m.zarr --model model.json",
    "classify --model, to NetCDF": "classify scene.tif -o m.nc --model model.json",
    "classify --model --adapt": "classify scene.tif -o m.tif --model model.json --adapt",
    "classify --classes auto": "classify scene.tif -o m.tif --classes auto",
    "classify --preset paper": "classify scene.tif -o m.tif --train train.tif --preset paper",
    "classify --classifier forest": "classify scene.tif -o m.tif --train train.tif --classifier forest",
    "classify --report": "classify scene.tif -o m.tif --train train.tif --report r.html",
    "assess": "assess map.tif --truth truth.tif --report r.html",
    "label": "label clusters.tif -o m.tif --truth train.tif",
    "sample": "sample map.tif -n 600 -o points.gpkg",
    "restore": "restore scene.tif -o clean.tif --edges edges.tif",
    "run": "run workflow.toml",
    "Python fit": OPEN + "hemseg.Segmenter().fit(scene, 'train.tif')",
    "Python fit, computed array": OPEN + "hemseg.Segmenter().fit(scene * 2, 'train.tif')",
    "Python segment": SEGMENT + "(scene); result.label.compute()",
    "Python segment, computed array": SEGMENT + "(scene * 1); result.label.compute()",
    "Python assess": SEGMENT + "(scene); hemseg.assess(result.label, 'truth.tif')",
    "Python restore": OPEN + "hemseg.restore(scene).edges.compute()",
}
CORE = list(TASKS)[:3]
MANIFEST = """
version = 1
licence = "CC0"
credit = "Generated"
files = [
    {{ role = "scene", path = "scene.tif", sha256 = "{scene}" }},
    {{ role = "samples", path = "train.tif", sha256 = "{train}" }},
]
"""
WORKFLOW = 'version = 1\nmanifest = "manifest.toml"\noutputs = { map = "m.tif" }\n'


def rows(large: int) -> Iterator[tuple[Input, list[str]]]:
    for side in (SMALL, large):
        yield Input(side), list(TASKS)
    for bands in (1, 13, 200):
        for side in (SMALL, large // 2 if bands == 200 else large):
            yield Input(side, bands), [*CORE, "restore"]
    for classes in (2, 64):
        for side in (SMALL, large):
            yield Input(side, classes=classes), CORE
    yield Input(large // 2, classes=255), CORE
    yield Input(large, striped=True), CORE


def generate(folder: Path, given: Input) -> None:
    """Fields under smooth noise, which calls for the full class model; labels on a lattice of plots."""
    import hashlib

    import numpy as np
    import rasterio
    from scipy import ndimage, spatial

    rng, side, unit = np.random.default_rng(0), given.side, min(given.side, 1024)
    seeds = rng.random((max(2 * given.classes, unit**2 // 2000), 2)) * unit
    fields = spatial.KDTree(seeds).query(np.indices((unit, unit)).transpose(1, 2, 0))[1]
    truth = np.pad(fields % given.classes + 1, (0, side - unit), "symmetric").astype("uint8")
    plots = (np.arange(side) % 16 < 6) & (np.arange(side) < unit)
    grid = {"crs": "EPSG:32630", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6), "height": side, "width": side}
    layout = {"compress": "zstd", "zstd_level": 1, "tiled": not given.striped, "photometric": "minisblack"}
    for name, labels in (("truth", truth), ("train", truth * (plots & plots[:, None]))):
        with rasterio.open(folder / f"{name}.tif", "w", count=1, dtype="uint8", nodata=0, **grid, **layout) as target:
            target.write(labels, 1)
    values = np.empty((given.bands, side, side), "uint16")
    for band in values:
        noise = ndimage.uniform_filter(rng.standard_normal((side, side), "float32"), 3)
        band[:] = rng.uniform(2000, 4000, given.classes + 1).astype("float32")[truth] + 700 * noise
    with rasterio.open(folder / "scene.tif", "w", count=given.bands, dtype="uint16", **grid, **layout) as target:
        target.write(values)
    scene, train = (hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in ("scene.tif", "train.tif"))
    (folder / "manifest.toml").write_text(MANIFEST.format(scene=scene, train=train))
    (folder / "workflow.toml").write_text(WORKFLOW)


def measure(task: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    arguments = ["-c", task] if task.startswith("import") else ["-m", "hemseg", "-q", *task.split(), "--overwrite"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {task}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows that contain this text")
    parser.add_argument("--large", type=int, default=4096, help="the side of the large scenes")
    parser.add_argument("--runs", type=int, default=2, help="runs of each row")
    parser.add_argument("--keep", type=Path, help="keep the scenes in this folder, and use them again")
    arguments = parser.parse_args()
    print("| Scene | Task | Seconds | ns a pixel | Peak MiB |\n|---|---|--:|--:|--:|")
    # Scenes are made elsewhere, since a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for given, names in rows(arguments.large):
            if not (wanted := [name for name in names if arguments.only in f"{given} | {name}"]):
                continue
            folder = (arguments.keep or Path(scratch)) / "-".join(map(str, given))
            if not (folder / "clusters.tif").exists():
                folder.mkdir(parents=True, exist_ok=True)
                pool.submit(generate, folder, given).result()
                for name in set(CORE[:2]) - set(wanted):
                    measure(TASKS[name].format(classes=given.classes), folder)
            for name in wanted:
                task = TASKS[name].format(classes=given.classes)
                seconds, peak = min(measure(task, folder) for _ in range(arguments.runs))
                cost = f"{1e9 * seconds / given.side**2:.0f}" if given.side > SMALL else ""
                print(f"| {given} | {name} | {seconds:.1f} | {cost} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
