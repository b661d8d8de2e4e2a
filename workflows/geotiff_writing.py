"""Time hemseg's GeoTIFF writer against GDAL's own ways to a Cloud Optimized GeoTIFF, on two threads.

Usage: python workflows/geotiff_writing.py MAP_OR_PROBABILITIES.tif
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

from hemseg.io.write.geotiff import GeoTiffWriter
from hemseg.io.write.writers import StoredTile
from hemseg.legend import Legend
from hemseg.tiling.execution import map_threads, running_on
from hemseg.tiling.grid import Grid
from hemseg.tiling.job import Job, Layer


def by_hemseg(values: np.ndarray, folder: Path) -> None:
    grid, names = Grid(*values.shape[1:]), tuple(map(str, range(len(values))))
    layer = Layer("x", "x", Legend.of([1])) if values.dtype == "uint8" else Layer("x", "x", bands=names, precision=1)
    job = Job(type("Scene", (), {"grid": grid}), (layer,), None, "")
    with running_on(2), GeoTiffWriter(job, layer, folder / "out.tif", folder / "out.tif") as writer:
        tiles = [StoredTile(window, values[:, *window.slices], 0) for window in grid.tiles(512)]
        for encoded in map_threads(writer.encode, tiles):
            writer.write(encoded)
        writer.finish()


def by_gdal(values: np.ndarray, folder: Path, overviews_first: bool) -> None:
    profile = dict(zip(("count", "height", "width"), values.shape, strict=True)) | {"dtype": values.dtype}
    profile |= {"tiled": True, "blockxsize": 512, "blockysize": 512, "interleave": "band", "bigtiff": "yes"}
    with rasterio.Env(GDAL_NUM_THREADS=2):
        with rasterio.open(folder / "raw.tif", "w", transform=rasterio.Affine.scale(10, -10), **profile) as raw:
            for window in Grid(*values.shape[1:]).tiles(512):
                raw.write(values[:, *window.slices], window=window.ranges)
            if overviews_first:
                raw.build_overviews([2 << level for level in range((max(values.shape) // 513).bit_length())])
        options = {"compress": "deflate", "level": 1, "resampling": "nearest", "bigtiff": "if_safer"}
        rasterio.shutil.copy(folder / "raw.tif", folder / "out.tif", driver="COG", **options)


def main() -> None:
    with rasterio.open(sys.argv[1]) as source:
        values = source.read()
    ways = {
        "hemseg": by_hemseg,
        "build_overviews, then the COG driver": partial(by_gdal, overviews_first=True),
        "the COG driver alone": partial(by_gdal, overviews_first=False),
    }
    for name, write in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            wall, cpu = time.perf_counter(), time.process_time()
            write(values, Path(folder))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{name:38}{wall:6.2f} s{cpu:6.2f} s of CPU{Path(folder, 'out.tif').stat().st_size / 1e6:7.1f} MB")


if __name__ == "__main__":
    main()
