"""Time every command and Python call, each as a process of its own, on generated scenes.

    python workflows/benchmark.py [--only TEXT] [--large SIDE] [--runs N] [--keep FOLDER]

Prints a Markdown table for each kind of scene. Times include start-up, and are the best of the runs, so with two or
more they leave compilation out. The Python calls need the `all` extra.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

SMALL = 256
ALL_OUTPUTS = "--probabilities p.tif --entropy h.tif --outliers o.tif"
OPEN = "import hemseg, dask; scene = hemseg.open_scene('scene.tif'); "
LOAD = OPEN + "model = hemseg.Segmenter.load('model.json'); "
SEGMENT = LOAD + "result = model.segment"
CALL = "import hemseg; hemseg."
WEST, NORTH, PIXEL = 500_000, 5_400_000, 10
HLS_BANDS = ("B02", "B03", "B04", "B8A", "B11", "B12")


class Input(NamedTuple):
    side: int
    bands: int = 4
    classes: int = 8
    striped: bool = False
    #: If not 0, the scene is also written as so many cloudy HLS products.
    dates: int = 0

    @property
    def kind(self) -> str:
        form = ", striped" * self.striped + f", {self.dates} cloudy HLS products" * bool(self.dates)
        return f"{self.bands} band{'s' * (self.bands > 1)}, {self.classes} classes{form}"

    def __str__(self) -> str:
        return f"{self.side}², {self.kind}"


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
    "classify --aoi": "classify scene.tif -o m.tif --model model.json --aoi aoi.geojson",
    "classify --min-area": "classify scene.tif -o m.tif --model model.json --min-area 0.5",
    "info": "info scene.tif",
    "assess": "assess map.tif --truth truth.tif --report r.html",
    "label": "label clusters.tif -o m.tif --truth train.tif",
    "sample": "sample map.tif -n 600 -o points.gpkg",
    "sample --uncertain": "sample map.tif --uncertain p.tif -o points.gpkg",
    "review": "review scene.tif --train train.tif -o checked.gpkg",
    "polygons": "polygons map.tif -o patches.gpkg",
    "polygons --parcels": "polygons map.tif -o fields.gpkg --parcels parcels.geojson --probabilities p.tif",
    "change": "change scene.tif after.tif -o m.tif",
    "change --train": "change scene.tif after.tif -o m.tif --train train.tif",
    "restore": "restore scene.tif -o clean.tif --edges edges.tif",
    "run": "run workflow.toml",
    "Python classify": CALL + "classify('scene.tif', 'm.tif', train='train.tif', overwrite=True)",
    "Python fit": OPEN + "hemseg.Segmenter().fit(scene, 'train.tif')",
    "Python fit, computed array": OPEN + "hemseg.Segmenter().fit(scene * 2, 'train.tif')",
    "Python segment": SEGMENT + "(scene); result.label.compute()",
    "Python segment, computed array": SEGMENT + "(scene * 1); result.label.compute()",
    "Python predict": LOAD + "model.predict(scene)",
    "Python predict_proba": LOAD + "model.predict_proba(scene)",
    "Python score": LOAD + "model.score(scene, 'truth.tif')",
    "Python assess": SEGMENT + "(scene); hemseg.assess(result.label, 'truth.tif')",
    "Python restore": OPEN + "hemseg.restore(scene).edges.compute()",
    "Python detect_change": CALL + "detect_change('scene.tif', 'after.tif').label.compute()",
    "Python polygons": CALL + "polygons('map.tif')",
    "Python plot": CALL + "plot('map.tif').figure.savefig('map.png')",
}
#: These write what the others read.
CORE = dict(list(TASKS.items())[:3])
#: A command and a Python call share one function, or the task has one size, so these run on the small scene only.
ONCE = {
    "demo": "demo -o demo",
    "Python info": CALL + "info('scene.tif')",
    "Python review": CALL + "review('scene.tif', 'train.tif')",
    "Python sample": CALL + "sample('map.tif')",
}
SERIES = {
    "info": "info hls",
    "classify --train": "classify hls -o map.tif --train train.tif",
    "classify --classes": "classify hls -o clusters.tif --classes {classes}",
}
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


def tables(large: int) -> Iterator[dict[Input, dict[str, str]]]:
    """For each kind of scene, the tasks to run at each size."""
    yield {Input(SMALL): TASKS | ONCE} | ({Input(large): TASKS} if large > SMALL else {})
    half, quarter = max(large // 2, SMALL), max(large // 4, SMALL)
    for bands, sides in {1: [large], 13: [large], 200: [SMALL, quarter]}.items():
        yield {Input(side, bands): CORE | {"restore": TASKS["restore"]} for side in sides}
    for classes, sides in {2: [large], 20: [large], 64: [SMALL, half], 255: [max(large // 8, SMALL)]}.items():
        yield {Input(side, classes=classes): CORE for side in sides}
    yield {Input(large, striped=True): CORE}
    yield {Input(side, len(HLS_BANDS), dates=6): SERIES for side in (SMALL, half)}


def generate(folder: Path, given: Input, extras: bool = False) -> None:
    """Fields under smooth noise, with labels on a lattice of plots. `extras` are the inputs beyond `CORE`'s."""
    import rasterio  # here, to keep the timing process small
    from scipy import ndimage, spatial

    rng, side, unit = np.random.default_rng(0), given.side, min(given.side, 1024)
    seeds = rng.random((max(2 * given.classes, unit**2 // 2000), 2)) * unit
    fields = np.pad(spatial.KDTree(seeds).query(np.indices((unit, unit)).T)[1].T, (0, side - unit), "symmetric")
    truth = (fields % given.classes + 1).astype("uint8")
    plots = (np.arange(side) % 16 < 6) & (np.arange(side) < unit)

    def write(name: str, values: np.ndarray, **more: int) -> None:
        grid = {"crs": "EPSG:32630", "transform": rasterio.Affine(PIXEL, 0, WEST, 0, -PIXEL, NORTH)}
        form = {"count": len(values), "height": side, "width": side, "dtype": values.dtype, "tiled": not given.striped}
        (folder / name).parent.mkdir(exist_ok=True)
        packing = {"compress": "zstd", "zstd_level": 1, "photometric": "minisblack"}
        with rasterio.open(folder / name, "w", **grid, **form, **packing, **more) as target:
            target.write(values)

    def observe(classes: np.ndarray, seed: int) -> np.ndarray:
        """The `seed` decides what each class looks like."""
        values = np.empty((given.bands, side, side), "uint16")
        means = np.random.default_rng(seed).uniform(2000, 4000, (given.bands, given.classes + 1)).astype("float32")
        for band, mean in zip(values, means, strict=True):
            band[:] = mean[classes] + 700 * ndimage.uniform_filter(rng.standard_normal((side, side), "float32"), 3)
        return values

    write("truth.tif", truth[None], nodata=0)
    write("train.tif", truth[None] * (plots & plots[:, None]), nodata=0)
    write("scene.tif", observe(truth, 0))
    for date in range(given.dates):
        stem = f"hls/HLS.S30.T30UWU.2023{100 + 30 * date}T110621.v2.0"
        cloud = ndimage.zoom(rng.random((16, 16)), side / 16, order=1) > 0.6
        write(f"{stem}.Fmask.tif", 2 * cloud[None].astype("uint8"))
        for name, band in zip(HLS_BANDS, observe(truth, date), strict=True):
            write(f"{stem}.{name}.tif", np.where(cloud, 9000, band)[None].astype("int16"), nodata=-9999)
    if extras:
        write("after.tif", observe(np.where(fields % 11, truth, truth % given.classes + 1), 0))
        write_boxes(folder / "aoi.geojson", [side // 4], side // 2)
        write_boxes(folder / "parcels.geojson", range(0, side - 31, 32), 30)
        hashes = {n: hashlib.sha256((folder / f"{n}.tif").read_bytes()).hexdigest() for n in ("scene", "train")}
        (folder / "manifest.toml").write_text(MANIFEST.format(**hashes))
        (folder / "workflow.toml").write_text(WORKFLOW)


def write_boxes(path: Path, starts: Sequence[int], side: int) -> None:
    """Squares of `side` pixels, at these rows and columns."""
    ring = side * np.array([(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)])
    rings = [(ring + corner) * (PIXEL, -PIXEL) + (WEST, NORTH) for corner in product(starts, starts)]
    shapes = [{"type": "Polygon", "coordinates": [each.tolist()]} for each in rings]
    features = [{"type": "Feature", "properties": {}, "geometry": shape} for shape in shapes]
    crs = {"type": "name", "properties": {"name": "EPSG:32630"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def measure(task: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    command = ["-m", "hemseg", "-q", *task.split(), *["--overwrite"] * (not task.startswith("info"))]
    arguments = ["-c", task] if task.startswith("import") else command
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    log = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {task}\n{log}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def time_tasks(given: Input, tasks: dict[str, str], root: Path, only: str, runs: int) -> dict[str, str]:
    """The table's cells for one scene, by task."""
    if not (wanted := [name for name in tasks if only in f"{given} | {name}"]):
        return {}
    folder, cells = root / "-".join(map(str, given)), {}
    if fresh := not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        # In another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(generate, folder, given, "run" in tasks).result()
    for name, task in tasks.items():
        task = task.format(classes=given.classes)
        if name in wanted:
            seconds, peak = min(measure(task, folder) for _ in range(runs))
            cells[name] = f"{seconds:.1f} | {peak:.0f}"
        elif fresh and name in CORE:
            measure(task, folder)
    (folder / "ready").touch()
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows that contain this text")
    parser.add_argument("--large", type=int, default=2048, help="the side of the large scenes")
    parser.add_argument("--runs", type=int, default=2, help="runs of each row")
    parser.add_argument("--keep", type=Path, help="keep the scenes in this folder, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        for table in tables(arguments.large):
            timed = {given: time_tasks(given, table[given], root, arguments.only, arguments.runs) for given in table}
            if not (columns := {given: cells for given, cells in timed.items() if cells}):
                continue
            print(f"| {next(iter(columns)).kind} |", *(f"{given.side}²: s | MiB |" for given in columns))
            print("|---|" + "--:|--:|" * len(columns))
            for name in dict.fromkeys(name for cells in columns.values() for name in cells):
                print(f"| {name} |", *(f"{cells.get(name, ' | ')} |" for cells in columns.values()))
            print(flush=True)


if __name__ == "__main__":
    main()
