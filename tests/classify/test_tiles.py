"""Tiles, threads, chunks and clusters of workers must not show in the result."""

import os
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr

from hemseg import Segmenter, assess, open_scene, restore
from hemseg.io.write.outputs import write_job
from tests.helpers import hemseg, read_raster, tiff_contents, write_raster
from tests.scenes import layers, observe, patches, plots, textured

TRUTH = patches(0, (520, 641), 5, 9)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    write_raster(folder / "scene.tif", textured(TRUTH), tiled=True)
    write_raster(folder / "mask.tif", plots(TRUTH, 6, 40), nodata=0)
    return folder


@pytest.fixture(scope="module")
def fitted(folder):
    return Segmenter(tile=128).fit(folder / "scene.tif", folder / "mask.tif")


def run(folder, name, mode, *options):
    outputs = [folder / f"{name}{suffix}" for suffix in (".tif", "_p.tif", ".json")]
    flags = [item for pair in zip(("-o", "--probabilities", "--save-model"), outputs, strict=True) for item in pair]
    mode = [folder / word if word.endswith(".tif") else word for word in mode.split()]
    hemseg("classify", folder / "scene.tif", *flags, *mode, *options, "--tile", 128, "--overwrite")
    return [*map(tiff_contents, outputs[:2]), outputs[2].read_text()]


@pytest.mark.parametrize("mode", ["--classes 5", "--train mask.tif", "--classes 5 --preset paper --max-iter 3"])
def test_output_is_the_same_for_any_number_of_workers(folder, mode):
    assert run(folder, "one", mode, "--workers", 1) == run(folder, "three", mode, "--workers", 3)


@pytest.mark.parametrize(
    ("make", "noise", "parameters"),
    [(observe, 0.5, {}), (observe, 2.5, {}), (textured, 0.7, {}), (observe, 1.0, {"preset": "paper"})],
)
def test_tiles_agree_with_the_whole_scene(make, noise, parameters):
    values = make(TRUTH, noise)
    values[:, 100:300, 120:260] = np.nan  # one tile holds nothing
    segmenter = Segmenter(**parameters).fit(values, plots(TRUTH))
    whole = layers(segmenter, values)
    for tile in (101, 128, 500):
        differ = segmenter.set_params(tile=tile).segment(values).label.values != whole
        assert differ.sum() <= 3


def test_segment_is_lazy_and_takes_any_layout(folder, fitted):
    def forbid(*args, **kwargs):
        raise AssertionError("computed")

    scene = open_scene(folder / "scene.tif", chunks=200)
    layouts = [scene, scene * 1, scene.transpose("x", "band", "y"), scene.to_dataset("band"), scene.compute()]
    with dask.config.set(scheduler=forbid):
        results = [fitted.segment(layout) for layout in layouts]
    assert results[0].rio.crs == scene.rio.crs
    assert results[0].probability.dims == ("class", "y", "x")
    expected = fitted.segment(scene.values).compute()
    for result in results:
        xr.testing.assert_equal(result.compute().drop_vars(result.coords), expected.drop_vars(expected.coords))


def test_a_fit_does_not_depend_on_chunks(folder):
    scenes = [open_scene(folder / "scene.tif", chunks=side) * 1 for side in (100, 512)]
    first, second = (Segmenter(3, em_pixels=20_000).fit(scene).means_ for scene in scenes)
    np.testing.assert_array_equal(first, second)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


@pytest.mark.parametrize("mode", ["--classes 5 --em-pixels all --max-iter 3", "--train mask.tif --min-area 2"])
def test_a_cluster_gives_the_same_files_as_threads(folder, cluster, mode):
    assert run(folder, "cluster", mode, "--scheduler", cluster.scheduler_address) == run(folder, "threads", mode)


def test_an_active_client_segments_assesses_and_restores(folder, fitted, cluster):
    def everything():
        scene = open_scene(folder / "scene.tif")
        labels = fitted.segment(scene).label
        report = assess(labels, TRUTH)
        return labels.values, report.confusion, restore(scene[:, :150, :150], tile=64).edges.values

    expected = everything()
    with cluster.get_client() as client:
        found = everything()
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs)


def die_once(marker, kernel, values, window):
    if window.top > 200 and not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return kernel(values, window)


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_a_killed_worker_changes_nothing(folder, fitted, cluster, tmp_path, suffix):
    job = fitted.job(folder / "scene.tif", ("label",))
    write_job(job, {"label": tmp_path / "threads.tif"}, "")
    with cluster.get_client():
        fatal = replace(job, kernel=partial(die_once, tmp_path / "died", job.kernel))
        write_job(fatal, {"label": tmp_path / f"cluster{suffix}"}, "")
    assert (tmp_path / "died").exists()
    path = tmp_path / f"cluster{suffix}"
    found = read_raster(path) if suffix == ".tif" else xr.open_zarr(path, mask_and_scale=False).label.values
    np.testing.assert_array_equal(found, read_raster(tmp_path / "threads.tif"))
