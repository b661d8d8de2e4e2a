"""The block cache: right pixels, each block decoded once, bounded, and never stale."""

import errno
import logging
from collections import Counter

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.read import blocks
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.rasters import RasterFile
from hemseg.io.read.stack import Band, BandStack
from hemseg.tiling.execution import map_threads, running_on
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job
from tests.helpers import write_raster
from tests.rasters.jobs import pixels, whole

TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}


@pytest.fixture
def loads(monkeypatch):
    counts, load = Counter(), RasterFile.load
    monkeypatch.setattr(RasterFile, "load", lambda *arguments: counts.update(arguments[2:]) or load(*arguments))
    return counts


@pytest.mark.parametrize("layout", [TILED, {"blockysize": 3}, TILED | {"interleave": "band", "blockxsize": 48}])
def test_threads_read_any_window_rightly_and_decode_each_block_once(tmp_path, loads, layout):
    values = pixels(2, 600, 700)
    scene = as_scene(write_raster(tmp_path / "a.tif", values, nodata=7, compress="zstd", **layout))
    right = np.where((values == 7).any(0), np.nan, values)
    corners = np.sort(np.random.default_rng(0).integers(0, (600, 700), (60, 2, 2)), axis=1) + np.array([[0], [1]])
    windows = [Window(*corner.ravel().tolist()) for corner in corners]
    with running_on(4):
        for window, read in zip(windows, map_threads(scene.read, windows), strict=True):
            assert_array_equal(read, right[:, *window.slices])
            assert read.flags.c_contiguous and read.dtype == "float32"
    assert set(loads.values()) == {1}


class Counting(blocks.Source):
    """Blocks that weigh as much as real ones, but take no memory."""

    name, grid, dtype = "counting", Grid(10980, 10980), np.dtype("uint16")

    def __init__(self, block_shape):
        self.block_shape, self.loads = block_shape, Counter()

    def load(self, indices, window):
        self.loads[window] += 1
        return blocks.Block(np.broadcast_to(np.uint16(1), (len(indices), *window.shape)))

    def fingerprint(self):
        return ""


@pytest.mark.parametrize(("block_shape", "repeats"), [((512, 512), 4 * 22), ((64, 10980), 0), ((1024, 1024), 4 * 11)])
def test_a_large_scene_decodes_twice_only_where_strips_meet(block_shape, repeats):
    source = Counting(block_shape)
    scene = BandStack("large", source.grid, [Band(source, index) for index in range(4)])
    job, ((reader, places),) = Job(scene, (), None, "", halo=16), scene.groups[0].runs
    for window in job.windows():
        list(reader.pieces(job.padded(window), places))
    assert source.loads.total() - len(source.loads) <= repeats
    assert blocks._blocks.currsize <= blocks._blocks.budget
    assert reader.strip_bytes < 200 * blocks.MIB


@pytest.mark.parametrize("disk_is_full", [False, True])
def test_a_series_too_large_for_memory_is_decoded_once(tmp_path, monkeypatch, loads, disk_is_full):
    def fail(array):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(blocks, "_MOST_IN_MEMORY", 0)
    if disk_is_full:
        monkeypatch.setattr(blocks, "spill", fail)
    values, valid = pixels(2, 600, 700), np.tri(600, 700, dtype=bool)
    with rasterio.open(write_raster(tmp_path / "a.tif", values, **TILED), "r+") as file:
        file.write_mask(valid)
    scene = as_scene(tmp_path / "a.tif")
    for window in 2 * scene.grid.tiles(100):
        assert_array_equal(scene.read(window), np.where(valid, values, np.nan)[:, *window.slices])
    assert loads.total() == 9 + disk_is_full and scene.groups[0].runs[0][0].on_disk != disk_is_full


def test_a_rewritten_file_is_never_served_from_the_cache(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels())
    whole(path)
    unread = open_map(write_raster(path, pixels(1, seed=1), nodata=0))
    assert_array_equal(whole(path), pixels(1, seed=1))
    write_raster(path, pixels(seed=2), compress="lzw")
    with pytest.raises(HemsegError, match="has changed"):
        unread.read(unread.grid.whole)


def test_the_nodata_log_only_samples_a_large_scene(tmp_path, loads, caplog):
    caplog.set_level(logging.INFO, "hemseg")
    as_scene(write_raster(tmp_path / "a.tif", np.tri(6000, dtype="uint8"), nodata=0, compress="zstd", **TILED))
    assert "pixels in a sample" in caplog.text
    assert 0 < loads.total() <= 80 < (6000 / 256) ** 2 / 6
