"""`--min-area`, against a plain version that labels the whole map again after every merge."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_array_equal
from pyproj import Geod
from scipy import ndimage
from skimage.measure import label as label_patches

import hemseg as api
from hemseg.delivery.sieve import Sieve, sieved_labels
from hemseg.io.labels.maps import open_map
from hemseg.io.read.adapters import as_scene
from hemseg.io.write.outputs import write_job
from hemseg.legend import Legend
from hemseg.samples.splits import holdout
from hemseg.tiling.job import Job, Layer
from tests.helpers import hemseg, read_raster, write_raster
from tests.scenes import observe, patches, plots

TRUTH = patches(0, (150, 210), 4, 3)


def plainly_sieved(labels, chances, least_pixels):
    """For classes coded from 1, and nodata 0."""
    labels = labels.copy()
    while True:
        ids = label_patches(labels, connectivity=1)
        numbers, firsts, sizes = np.unique(ids, return_index=True, return_counts=True)
        for size, _, number in sorted(zip(sizes, firsts, numbers, strict=True)):
            if size >= least_pixels:
                return labels
            patch = ids == number
            if number and (around := sorted(set(labels[ndimage.binary_dilation(patch) & ~patch]) - {0})):
                labels[patch] = max(around, key=lambda code: chances[code - 1][patch].sum(dtype=float))
                break
        else:
            return labels


def likeliest(codes, values, window):
    gaps = np.isnan(values[0])
    return {"label": np.where(gaps, 0, np.take(codes, values.argmax(0))).astype("uint16"), "probability": values}


def job_on(path, tile, codes=(1, 2, 3, 4)):
    legend = Legend.of(codes)
    layers = Layer("label", "class", legend), Layer("probability", "", bands=legend.names)
    return Job(as_scene(path), layers, partial(likeliest, codes), "", tile)


def random_chances(seed, shape, gaps):
    rng = np.random.default_rng(seed)
    chances = np.exp(9 * ndimage.gaussian_filter(rng.normal(size=(4, *shape)), (0, *[rng.uniform(0.6, 2)] * 2)))
    chances = (chances / chances.sum(0)).astype("float32")
    chances[:, rng.random(shape) < gaps] = np.nan
    return chances


def smallest_patch(labels):
    return np.bincount(label_patches(labels, connectivity=1).ravel())[1:].min()


@pytest.mark.parametrize("seed", range(12))
def test_any_tiles_give_what_the_plain_version_does(tmp_path, seed):
    shape, least = [(37, 45), (1, 90), (50, 33)][seed % 3], [2, 7, 30, 400][seed % 4]
    chances = random_chances(seed, shape, gaps=[0, 0.05, 0, 0.4, 0.1][seed % 5])
    path = write_raster(tmp_path / "p.tif", chances)
    right = plainly_sieved(likeliest((1, 2, 3, 4), chances, None)["label"], chances, least)
    for tile in (4, 11, 16, 64):
        assert_array_equal(sieved_labels(job_on(path, tile), least / 100).compute(scheduler="sync"), right)


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nc"])
def test_only_the_labels_change_and_each_tile_is_computed_once(tmp_path, suffix):
    chances, codes, calls = random_chances(0, (40, 50), 0.1), (7, 111, 312, 512), []
    job = job_on(write_raster(tmp_path / "p.tif", chances), 16, codes)
    counted = replace(job, kernel=lambda values, window: calls.append(window) or job.kernel(values, window))
    paths = {"label": tmp_path / f"map{suffix}", "probability": tmp_path / f"out{suffix}"}
    shown = write_job(counted, paths, "", Sieve.of(job, 0.2))
    right = np.take((0, *codes), plainly_sieved(likeliest((1, 2, 3, 4), chances, None)["label"], chances, 20))
    assert_array_equal(open_map(paths["label"]).read(job.scene.grid.whole), right)
    assert_array_equal(as_scene(paths["probability"]).read(job.scene.grid.whole), chances)
    assert sorted(calls) == sorted(job.windows()) and shown == set(np.unique(right)) - {0}


def test_hectares_are_on_the_ground_in_a_grid_of_degrees(tmp_path):
    """Squares of 3 × 3 pixels shrink towards the pole."""
    labels = np.ones((60, 5), int)
    labels[np.arange(60) % 4 > 0, 1:4] = 2
    grid = {"crs": "EPSG:4326", "transform": Affine(0.01, 0, 10, 0, -1, 80)}
    path = write_raster(tmp_path / "p.tif", np.eye(4, dtype="float32")[labels - 1].transpose(2, 0, 1), **grid)
    north = 79 - np.arange(0, 60, 4)
    areas = [Geod(ellps="WGS84").polygon_area_perimeter([0, 0.03, 0.03, 0], [n - 3, n - 3, n, n])[0] for n in north]
    assert_array_equal(sieved_labels(job_on(path, 16), 70_000)[2::4, 2] == 2, np.greater(areas, 7e8))
    assert 0 < np.greater(areas, 7e8).sum() < len(areas)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster("scene.tif", observe(TRUTH, 1.5))
    write_raster("mask.tif", plots(TRUTH), nodata=0)


def test_the_command_and_python_leave_no_small_patch(files):
    line = "classify scene.tif --train mask.tif -o"
    hemseg(*line.split(), "plain.tif", "--probabilities", "p.tif")
    hemseg(*line.split(), "map.tif", "--probabilities", "same.tif", "--min-area", 1)
    api.classify("scene.tif", "python.tif", train="mask.tif", min_area=1, tile=64)
    assert smallest_patch(read_raster("plain.tif")) < 10 and smallest_patch(read_raster("map.tif")) >= 100
    assert_array_equal(read_raster("same.tif"), read_raster("p.tif"))
    assert (read_raster("python.tif") != read_raster("map.tif")).sum() <= 3


@pytest.mark.parametrize("min_area", [0.3, 4])
def test_the_report_scores_the_map_that_is_delivered(files, tmp_path, min_area):
    wrong = []
    for options in ({}, {"min_area": min_area}):
        options |= {"train": "mask.tif", "holdout": 0.5, "report": "r.json", "tile": 64, "overwrite": True}
        report = api.classify("scene.tif", "map.tif", **options).report
        test = holdout(api.open_samples("mask.tif", "scene.tif"), 0.5, 0)
        test = test.test.read(test.test.grid.whole)
        wrong.append((read_raster("map.tif") - 1 != test)[test >= 0].mean())
        assert report.overall_accuracy.estimate == pytest.approx(1 - wrong[-1], abs=1e-9)
    assert wrong[0] != wrong[1]
    assert json.loads((tmp_path / "r.json").read_text())["settings"]["min_area"] == min_area


def test_clusters_are_sieved_and_scored(files):
    outcome = api.classify("scene.tif", "map.tif", classes=4, train="mask.tif", min_area=0.5, report="r.html")
    assert smallest_patch(read_raster("map.tif")) >= 50 and outcome.report.overall_accuracy.estimate > 0.5


@pytest.mark.parametrize(("line", "message"), [("plain.tif --min-area 1", "no CRS"), ("scene.tif --min-area -1", "-1")])
def test_an_area_that_means_nothing_is_refused(files, line, message):
    write_raster("plain.tif", observe(TRUTH), crs=None, transform=None)
    assert message in hemseg("classify", *line.split(), "--classes", 3, "-o", "map.tif", code=1).output
