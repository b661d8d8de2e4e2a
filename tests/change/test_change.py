"""Change without samples, on generated pairs whose truth is known, and on real ones."""

import json

import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr
from dask.callbacks import Callback
from rasterio.transform import from_origin
from scipy import ndimage
from sklearn.metrics import cohen_kappa_score

from hemseg import HemsegError, detect_change
from hemseg.change.filters import blur_radius, blurred, squared_steps
from tests.change.pairs import SHAPE, dates, relit, run
from tests.helpers import DATA, hemseg, needs_data, read_raster, write_raster


def changed(before, after, **options):
    return detect_change(before, after, **options).label.values == 2


def kappa(truth, found):
    return cohen_kappa_score(truth.ravel(), found.ravel())


@pytest.mark.parametrize("sigma", [0.5, 2.4])
def test_blur_is_a_gaussian_mean_of_the_valid_pixels(sigma):
    rng = np.random.default_rng(0)
    planes, valid = rng.normal(size=(20, 3, 64)).astype("f"), (rng.random((20, 64)) > 0.2).astype("f")
    sums, weights = (
        ndimage.gaussian_filter(each, sigma, mode="constant", radius=blur_radius(sigma), axes=(0, 2))
        for each in (planes * valid[:, None], valid[:, None])
    )
    np.testing.assert_allclose(blurred(planes, valid, sigma), sums / weights, atol=1e-5)


def test_steps_are_to_valid_neighbours():
    rng = np.random.default_rng(0)
    planes, valid = rng.normal(size=(5, 2, 64)).astype("f"), (rng.random((5, 64)) > 0.3).astype("f")
    for (y, x), found in np.ndenumerate(squared_steps(planes, valid)):
        around = [(a, b) for a, b in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)) if 0 <= a < 5 and 0 <= b < 64]
        steps = [((planes[a, :, b] - planes[y, :, x]) ** 2).sum() for a, b in around if valid[a, b]]
        assert found == pytest.approx(np.mean(steps or 0), rel=1e-4)


def bent(values):
    y, x = np.indices(SHAPE)
    places = [y + np.sin(x / 30), x + np.cos(y / 25)]
    return np.array([ndimage.map_coordinates(band, places, order=1, mode="nearest") for band in values])


SECOND_DATES = {
    "other light": lambda values: values,
    "other sensor": lambda values: np.sqrt([values[:2].mean(0), values[2], values[3]]),
    "shifted": lambda values: ndimage.shift(values, (0, 1, -2), order=0, mode="nearest"),
    "bent": bent,
}


@pytest.mark.parametrize("kind", SECOND_DATES)
def test_change_is_found_and_nothing_else(kind):
    before, after, first, second = dates()
    assert kappa(first != second, changed(before, relit(SECOND_DATES[kind](after)))) > 0.85
    assert changed(before, relit(SECOND_DATES[kind](before))).mean() < 0.005


@pytest.mark.parametrize("unit", [np.asarray, np.sqrt, np.log10], ids=["power", "amplitude", "decibels"])
def test_speckle_is_no_change_but_a_flood_is(unit):
    rng, (_, _, first, second) = np.random.default_rng(1), dates()
    power, flood = np.array([0.01, 0.2, 0.1, 0.4])[first - 1], (first != second) & (first > 1)
    before, again, after = (unit(p * rng.gamma(4, 0.25, SHAPE)) for p in (power, power, np.where(flood, 0.01, power)))
    assert kappa(flood, changed(before, after)) > 0.85
    assert changed(before, again).mean() < 0.005


def test_a_calm_sea_does_not_make_the_land_look_changed():
    before, after, first, second = dates()
    sea = np.full((4, SHAPE[0], 3 * SHAPE[1]), 0.02, "f")
    found = changed(np.dstack([before, sea]), np.dstack([relit(after, gain=1, offset=0), sea]))
    assert kappa(first != second, found[:, : SHAPE[1]]) > 0.85
    assert found[:, SHAPE[1] + 2 :].sum() == 0


def test_much_of_the_scene_may_change_in_one_way():
    before, *_ = dates()
    burnt = np.indices(SHAPE)[1] < 0.4 * SHAPE[1]
    after = np.where(burnt, before * np.array([0.8, 0.7, 0.9, 0.3])[:, None, None], before)
    assert kappa(burnt, changed(before, relit(after))) > 0.85


@pytest.mark.parametrize("flat", [False, True])
def test_equal_dates_are_said_to_be_unchanged(tmp_path, flat):
    values = dates()[0]
    if flat:
        values[1] = 0.5
    assert run(tmp_path, values, values).stdout.startswith("No change was found")
    assert (read_raster(tmp_path / "change.tif") == 1).all()


def test_a_cloud_on_either_date_is_nodata(tmp_path):
    before, after, *_ = dates()
    clouds = np.zeros((2, 1, *SHAPE), "f")
    clouds[0, :, 10:40, 10:60] = clouds[1, :, 100:150, 90:130] = 4
    after = relit(SECOND_DATES["shifted"](after))
    for name, values, cloud in zip("ab", (before, after), clouds, strict=True):
        bands = np.vstack([np.where(cloud, 0.9, values), cloud]).astype("f")
        write_raster(tmp_path / f"{name}.tif", bands, ("blue", "green", "red", "nir", "Fmask"))
    result, cloudy = detect_change(tmp_path / "a.tif", tmp_path / "b.tif"), clouds.any((0, 1))
    np.testing.assert_array_equal(result.label == 0, cloudy)
    np.testing.assert_array_equal(np.isnan(result.probability).all("class"), cloudy)


def test_files_hold_the_map_its_probabilities_and_its_areas(tmp_path):
    before, after, *_ = dates()
    run(tmp_path, before, relit(after), "--probabilities", tmp_path / "p.tif", "--report", tmp_path / "r.json")
    labels, chances = read_raster(tmp_path / "change.tif"), read_raster(tmp_path / "p.tif")
    np.testing.assert_array_equal(labels, 1 + changed(before, relit(after)))
    np.testing.assert_array_equal(chances.argmax(0) + 1, labels)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["change"]["changed_area"] == pytest.approx(0.01 * (labels == 2).sum())
    assert [row["name"] for row in report["classes"]] == ["no change", "change"]
    assert str(tmp_path) not in json.dumps(report)


def test_tiles_and_chunks_do_not_alter_the_map():
    before, after, *_ = dates()
    after = relit(SECOND_DATES["shifted"](after))
    whole = detect_change(before, after).compute()
    lazy = xr.DataArray(da.from_array(before, (2, 70, 50)), dims=("band", "y", "x"))
    for other in (detect_change(before, after, tile=37), detect_change(lazy, after, tile=64)):
        np.testing.assert_array_equal(other.label, whole.label)
        np.testing.assert_allclose(other.probability, whole.probability, atol=1e-3)


def test_the_map_is_computed_only_when_used():
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        result = detect_change(*dates()[:2])
        assert not tasks
        result.label.compute()
    assert tasks


@pytest.mark.parametrize("coarse_first", [False, True])
def test_dates_meet_on_the_coarser_grid(tmp_path, coarse_first):
    before, after, first, second = dates()
    halved = relit(after).reshape(4, SHAPE[0] // 2, 2, -1, 2).mean((2, 4))
    paths = [
        write_raster(tmp_path / "fine.tif", before),
        write_raster(tmp_path / "coarse.tif", halved, transform=from_origin(500_000, 5_400_000, 20, 20)),
    ]
    hemseg("change", *paths[:: -1 if coarse_first else 1], "-o", tmp_path / "change.tif")
    with rasterio.open(tmp_path / "change.tif") as result:
        assert result.res == (20, 20)
        assert kappa((first != second)[::2, ::2], result.read(1) == 2) > 0.85


def test_ground_that_one_date_lacks_is_nodata(tmp_path):
    before, after, first, second = dates()
    part = write_raster(tmp_path / "b.tif", relit(after)[..., 40:], transform=from_origin(500_400, 5_400_000, 10, 10))
    labels = detect_change(write_raster(tmp_path / "a.tif", before), part).label.values
    assert (labels[:, :40] == 0).all()
    assert kappa((first != second)[:, 40:], labels[:, 40:] == 2) > 0.85


def test_dates_that_cannot_be_compared_are_refused(tmp_path):
    before, after, *_ = dates()
    far = write_raster(tmp_path / "far.tif", after, transform=from_origin(600_000, 5_400_000, 10, 10))
    left = np.indices(SHAPE)[1] < 90
    for pair, message in [
        ((write_raster(tmp_path / "a.tif", before), far), "no ground in common"),
        ((before, after[:, 1:]), "must be the same size"),
        ((np.where(left, before, np.nan), np.where(left, np.nan, after)), "no pixel has data on both dates"),
        ((before[:, :8, :8], after[:, :8, :8]), "only 64 pixels"),
    ]:
        with pytest.raises(HemsegError, match=message):
            detect_change(*pair)


def test_outputs_are_safe(tmp_path):
    pair = dates()[:2]
    assert "needs --train" in run(tmp_path, *pair, "--after-map", tmp_path / "b.tif", code=1).output
    run(tmp_path, *pair, "--probabilities", tmp_path / "after.tif", "--overwrite", code=1)
    np.testing.assert_array_equal(read_raster(tmp_path / "after.tif"), pair[1])
    assert not (tmp_path / "change.tif").exists()
    run(tmp_path, *pair)
    assert "--overwrite" in run(tmp_path, *pair, code=1).output


@needs_data
def test_a_real_scene_does_not_differ_from_itself_or_from_some_of_its_bands():
    scene = read_raster(DATA / "scenes/amazon_landsat5/scene.tif").astype("f")
    noise = np.random.default_rng(0).normal(0, 0.2, scene.shape) * scene.std((1, 2), keepdims=True)
    assert changed(scene, 1.3 * (scene + noise) + 10).mean() < 0.005
    assert changed(scene[:4], scene).mean() < 0.005


@needs_data
def test_real_pairs():
    kappas = []
    for folder in (DATA / "change").iterdir():
        truth, found = read_raster(folder / "truth.tif"), changed(folder / "before.tif", folder / "after.tif")
        kappas.append(kappa(truth[truth > 0] == 2, found[truth > 0]))
    assert np.mean(kappas) > 0.8
