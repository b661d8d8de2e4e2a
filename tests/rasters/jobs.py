"""A small job whose right answer NumPy gives directly, and whose halo matters."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hemseg.io.read.adapters import as_scene
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.legend import Legend
from hemseg.tiling.job import Job, Layer

LEGEND = Legend.of([3, 40, 200], {3: "Forêt", 40: "Shrub & <b>grass</b>", 200: "=1+1"}, {3: "#102030"})


def pixels(bands=3, height=70, width=90, seed=0, dtype="uint16"):
    return np.random.default_rng(seed).integers(1, 250, (bands, height, width)).astype(dtype)


def whole(data):
    scene = as_scene(data)
    return scene.read(scene.grid.whole)


def observed(data, **options):
    scene = (
        open_files(data if isinstance(data, list) else [data], ReadOptions(**options)) if options else as_scene(data)
    )
    return scene.observations(scene.grid.whole)


@dataclass(frozen=True)
class Kernel:
    """Classes come from each pixel and those above left and below right of it."""

    legend: Legend = LEGEND
    #: A folder in which each call leaves a file.
    calls: Path | None = None
    #: A signal that the process sends itself on reaching the row `stop_at`.
    stop_with: signal.Signals | None = None
    stop_at: int = 0

    def __call__(self, values, padded):
        if self.stop_with and padded.top >= self.stop_at:
            os.kill(os.getpid(), self.stop_with)
        if self.calls:
            (self.calls / f"{padded.top}_{padded.left}_{os.getpid()}_{os.urandom(4).hex()}").touch()
        band, gaps = np.pad(np.nan_to_num(values[0]), 1), np.isnan(values[0])
        index = (band[:-2, :-2] + band[1:-1, 1:-1] + band[2:, 2:]).astype(int) % len(self.legend)
        label = np.where(gaps, self.legend.nodata, np.array(self.legend.codes)[index]).astype(self.legend.dtype)
        shares = values[:1] / np.arange(250, 250 + len(self.legend), dtype="float32")[:, None, None]
        return {"label": label, "probability": shares, "entropy": values[-1] / 7}


def make_job(data, tile=32, settings="model", **options):
    kernel = Kernel(**options)
    layers = (
        Layer("label", "class", kernel.legend),
        Layer("probability", "probability", bands=kernel.legend.names, axis="class", precision=1e-4),
        Layer("entropy", "entropy"),
    )
    return Job(as_scene(data), layers, kernel, settings, tile=tile, halo=1)


def expected(job):
    return Kernel(job.kernel.legend)(whole(job.scene), job.scene.grid.whole)
