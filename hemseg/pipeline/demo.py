"""A generated scene with known truth, clustered and scored from start to finish."""

from pathlib import Path

import numpy as np
from rasterio.crs import CRS
from rasterio.transform import from_origin

from hemseg.io.read.blocks import MemorySource
from hemseg.io.read.stack import Band, BandStack
from hemseg.io.write.claims import one_run
from hemseg.io.write.outputs import write_job
from hemseg.io.write.targets import check_targets, make_folder
from hemseg.legend import Legend
from hemseg.pipeline.classification import Outcome, classify
from hemseg.tiling.grid import Grid
from hemseg.tiling.job import Job, Layer

_SIDE = 512
_GRID = Grid(_SIDE, _SIDE, from_origin(460_000, 5_400_000, 10, 10), CRS.from_epsg(32630))
_BANDS = ("blue", "green", "red", "near infrared")
#: Reflectance in each band.
_COVERS = {
    "water": (0.09, 0.095, 0.075, 0.07),
    "forest": (0.075, 0.10, 0.075, 0.29),
    "grass": (0.09, 0.135, 0.105, 0.35),
    "crops": (0.115, 0.155, 0.155, 0.29),
    "bare soil": (0.155, 0.18, 0.215, 0.25),
}
_NOISE = 0.035
_FILES = ("scene.tif", "truth.tif", "training.tif", "map.tif", "entropy.tif", "report.html")


@one_run()
def run_demo(folder: Path, seed: int, overwrite: bool) -> Outcome:
    """Cluster the scene with no labels. Part of the truth then names the clusters, and the rest scores them."""
    make_folder(folder)
    scene, truth, training, labels, entropy, report = paths = [folder / name for name in _FILES]
    check_targets(paths, [], overwrite)
    _write_inputs({"scene": scene, "truth": truth, "training": training}, np.random.default_rng(seed))
    return classify(
        scene,
        labels,
        classes=len(_COVERS),
        train=truth,
        holdout=0.7,
        entropy=entropy,
        report=report,
        overwrite=overwrite,
    )


def _landscape(rng: np.random.Generator) -> np.ndarray:
    """Class indices: fields, a lake, and the river that feeds it."""
    from scipy.spatial import KDTree

    y, x = np.indices(_GRID.shape) / _SIDE
    fields = KDTree(rng.random((140, 2))).query(np.stack([y, x], -1), p=1)[1]
    classes = rng.integers(1, len(_COVERS), 140)[fields]
    bend = rng.uniform(0, 2 * np.pi)
    course = y - 0.5 - 0.18 * np.sin(5 * x + bend) - 0.04 * np.sin(17 * x)
    classes[(abs(course) < 0.006) | (np.hypot(course, 0.7 * (x - 0.65)) < 0.09)] = 0
    return classes


def _write_inputs(paths: dict[str, Path], rng: np.random.Generator) -> None:
    classes = _landscape(rng)
    values = rng.normal(np.array(list(_COVERS.values())).T[:, classes], _NOISE).astype(np.float32)
    truth = (classes + 1).astype(np.uint8)
    plots = (np.arange(_SIDE) % 40 < 10)[:, None] & (np.arange(_SIDE) % 40 < 10)
    arrays = {"scene": values, "truth": truth, "training": truth * plots}
    legend = Legend.of(range(1, len(_COVERS) + 1), dict(enumerate(_COVERS, 1)))
    layers = (Layer("scene", "reflectance", bands=_BANDS), *(Layer(name, "class", legend) for name in list(paths)[1:]))
    source = MemorySource("the demo", values, _GRID)
    scene = BandStack(source.name, _GRID, [Band(source, index, name) for index, name in enumerate(_BANDS)])
    write_job(Job(scene, layers, lambda *_: arrays, "demo", _SIDE), paths, "Generating a scene")
