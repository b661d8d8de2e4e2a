"""Undeclared fill is nodata wherever it lies, and true zeros and whites are ground."""

import logging

import dask.array as da
import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter, uniform_filter

from hemseg import HemsegError, Segmenter
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.rasters import RasterFile
from hemseg.tiling.grid import Window
from tests.helpers import DATA, UTM, needs_data, write_raster
from tests.rasters.jobs import observed

SIDE = 120
ROWS, COLUMNS = np.indices((SIDE, SIDE))
FIELDS = np.kron(np.random.default_rng(0).permutation(36).reshape(6, 6) % 4, np.ones((20, 20), int))
SHAPES = {
    "disc": np.hypot(ROWS - 60, COLUMNS - 60) > 57,
    "tilted": (ROWS + COLUMNS / 4 < 25) | (ROWS / 4 - COLUMNS > 10),
    "one column": COLUMNS == SIDE - 1,
    "scan lines": (ROWS + COLUMNS // 8) % 32 // 3 == 2,
    "inner tile": (ROWS // 30 == 1) & (COLUMNS // 30 == 2),
    "dropped pixels": (ROWS * 7 + COLUMNS * 13) % 101 == 0,
}


def ground(bands=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.uniform(900, 3000, (bands, 4))[:, FIELDS], 100).round()


def photograph(side=SIDE):
    """Bytes that run from black shadows to white glints."""
    light = gaussian_filter(np.random.default_rng(0).normal(size=(side, side)), 1.5)
    values = 128 + 55 * light / light.std() + np.random.default_rng(1).normal(0, 3, (3, side, side))
    return values.clip(0, 255).astype("uint8")


def nodata(data, **options):
    return np.isnan(observed(data, **options)).all(0)


FILLS = [
    *(("uint16", 0), ("uint16", 1), ("uint16", 65535), ("int16", -9999), ("int16", -32768), ("int16", 32767)),
    *(("int32", 2**31 - 1), ("float32", 0), ("float32", -1), ("float32", -9999), ("float64", 9999), ("int16", -28672)),
    ("float32", 1e20),
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(FILLS), st.sets(st.sampled_from(list(SHAPES)), min_size=1), st.integers(2, 6), st.integers(0, 9))
def test_labels_elsewhere_are_those_that_declaring_the_fill_gives(fill, shapes, bands, seed):
    (dtype, value), gaps = fill, np.any([SHAPES[name] for name in shapes], axis=0)
    values = np.where(gaps, value, ground(bands, seed)).astype(dtype)
    training = np.where((ROWS % 20 < 6) & (COLUMNS % 20 < 12), FIELDS + 1, 0)
    found, declared = (
        Segmenter().fit(scene, training).segment(scene).label.values
        for scene in (values, np.ma.masked_equal(values, value))
    )
    assert_array_equal(found, declared)
    assert_array_equal(found == 0, gaps)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1, 1e4)])
def test_fill_is_found_in_any_units_and_chunks(shape, bands, scale, offset):
    values = (np.where(SHAPES[shape], 0, ground(bands)) * scale + offset).astype("float32")
    if offset and bands == 1 and shape in ("dropped pixels", "scan lines", "inner tile"):
        values[:, SHAPES[shape]] = 0  # an unusual value, near a lone band's others, must line the edge
    assert_array_equal(nodata(values), SHAPES[shape])
    lazy = as_scene(da.from_array(values, (1, 50, 17))).chunked_observations
    assert_array_equal(lazy.compute(), observed(values))


@pytest.mark.parametrize("persisted", [False, True])
def test_fill_in_a_dask_array_is_found_on_a_cluster(persisted):
    distributed, values = pytest.importorskip("distributed"), np.where(SHAPES["disc"], 0, ground())
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        array = da.from_array(values, (4, 70, 50)) + 0
        found = as_scene(array.persist() if persisted else array).chunked_observations.compute()
    assert_array_equal(found, observed(values))


def test_several_fills_and_the_options_that_override_them(tmp_path, caplog):
    caplog.set_level(logging.INFO, "hemseg")
    values = np.select([COLUMNS < 9, COLUMNS == 9, ROWS < 4], [0, 1, 65535], ground()).astype("uint16")
    path = write_raster(tmp_path / "a.tif", values, nodata=0)
    assert_array_equal(nodata(path), (COLUMNS <= 9) | (ROWS < 4))
    assert "Undeclared fill of 1 and 65535" in caplog.text and "Nodata: 1,640 of 14,400" in caplog.text
    assert_array_equal(nodata(path, nodata="0,1"), COLUMNS <= 9)
    assert not nodata(path, nodata="none").any()


def test_bands_may_have_collars_of_their_own():
    values, gaps = ground(), np.stack([10 + band > COLUMNS for band in range(4)])
    assert_array_equal(np.isnan(observed(np.where(gaps, 0, values))), gaps)
    values[2, 40:50] = -9999
    assert_array_equal(np.isnan(observed(values)), values == -9999)


@pytest.mark.parametrize("bands", [1, 2, 4])
@pytest.mark.parametrize(("mean", "noise"), [(1, 3), (-3, 3), (0, 60), (-60, 60)])
@pytest.mark.parametrize("blur", [0, 2])
def test_dark_water_that_clips_is_ground_even_in_a_corner(bands, mean, noise, blur):
    ripples = gaussian_filter(np.random.default_rng(0).normal(size=(bands, SIDE, SIDE)), (0, blur, blur))
    values = np.where(FIELDS[0, 0] == FIELDS, mean + noise * ripples / ripples.std(), ground(bands)).clip(0)
    values[:, 0, 0] = 0
    assert not np.isnan(observed(values.astype("uint16"))).any()


def test_other_true_extremes_are_ground():
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 4) * 14
    roofs = photograph()
    roofs[:, :14, :14] = roofs[:, 50:70, 50:70] = 255
    saturated = ground()
    saturated[:, 40:70, 40:70] = 16_000
    scenes = {
        "a coast at sea level": (smooth * 300).clip(0),
        "a probability": (smooth + 0.5).clip(0, 1),
        "an index rounded to 0": smooth.round(1),
        "an entropy": (np.exp(2.5 * smooth) * (smooth > -0.5) / 3).astype("uint16"),
        "a map of classes": FIELDS * 10,
        "a mask": (FIELDS == 0).astype("uint8") * 255,
        "white roofs": roofs,
        "a saturated cloud": saturated,
    }
    assert [name for name, values in scenes.items() if np.isnan(observed(values)).any()] == []


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("shape", ["disc", "tilted", "one column"])
def test_a_border_is_fill_while_shadows_and_glints_stay(value, shape):
    values, border = photograph(), SHAPES[shape]
    values[:, border] = value
    found, inland = nodata(values), uniform_filter(border.astype(float), 9) < 1e-9
    assert found[border].all() and not found[inland].any() and (values == value).all(0)[inland].any()


@pytest.mark.parametrize("shape", ["scan lines", "inner tile"])
def test_black_gaps_among_nearly_black_shadows(shape):
    found = nodata(np.where(SHAPES[shape], 0, photograph().clip(2)).astype("uint8"))
    assert found[SHAPES[shape]].all() and found[~SHAPES[shape]].mean() < 0.01


def test_a_collar_is_followed_through_a_large_photograph():
    values = np.tile(photograph(300), (1, 6, 6))
    rows, columns = np.indices(values.shape[1:])
    gaps = (rows + columns / 3 < 500) | (columns == 1799) | ((rows // 300 == 3) & (columns // 300 == 2))
    values[:, gaps] = 0
    found = nodata(values)
    assert found[gaps].all() and found[~gaps].sum() < 0.05 * (values == 0).all(0)[~gaps].sum()


def test_a_collar_that_resampling_blended_with_the_ground():
    values = np.where(SHAPES["disc"] | SHAPES["inner tile"], 0, ground())
    blended = uniform_filter(values, (0, 2, 2)).round()
    assert_array_equal(nodata(blended), (blended == 0).all(0))


def test_fill_that_the_sample_of_a_large_scene_misses(tmp_path, monkeypatch):
    values = np.tile(ground(2).astype("uint16"), (1, 25, 25))
    values[:, 2000:2040, 700:740], values[:, 900:1000, 0] = 0, 65535
    path = write_raster(tmp_path / "a.tif", values, tiled=True, blockxsize=256, blockysize=256)
    loads, load = [], RasterFile.load
    monkeypatch.setattr(RasterFile, "load", lambda *arguments: loads.append(arguments) or load(*arguments))
    scene = as_scene(path)
    assert len(loads) < 15 and not scene.groups[0].fill.seen
    for window in (Window(1990, 690, 2050, 750), Window(890, 0, 1010, 9)):
        assert_array_equal(np.isnan(scene.read(window)), np.isin(values[:, *window.slices], (0, 65535)))


@pytest.mark.parametrize("value", [-1, 9999])
def test_less_usual_fill_that_the_sample_misses(value):
    values = np.tile(ground(2).astype("int16"), (1, 25, 25))
    values[:, 2000:2040, 700:740] = value
    scene, window = as_scene(values), Window(1990, 690, 2050, 750)
    assert not scene.groups[0].fill.seen
    assert_array_equal(np.isnan(scene.read(window)), values[:, *window.slices] == value)


def test_a_dark_lake_that_the_sample_misses_is_ground_in_any_chunks():
    values = np.tile(ground(2), (1, 20, 20))
    values[:, 700:790, 1500:1600] = np.random.default_rng(0).normal(-1, 3, (2, 90, 100)).clip(0).round()
    values[:, 1500:1560, 700:800] = 0
    scene = as_scene(values)
    assert dict(scene.groups[0].fill.unmet).keys() == {0, 32767, 65535}
    rows, columns = np.nonzero(np.isnan(found := observed(scene))[0])
    assert len(rows) == 60 * 100 and rows.min() == 1500 and columns.min() == 700
    assert_array_equal(scene.read(Window(701, 1501, 703, 1503)), values[:, 701:703, 1501:1503])
    assert_array_equal(as_scene(da.from_array(values, (1, 750, 775))).chunked_observations, found)


def test_a_sliver_of_ground_in_a_large_empty_tile(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 4000, 4000, 4, dtype="uint16", tiled=True, **UTM) as file:
        file.write(ground().astype("uint16"), window=((0, SIDE), (2800, 2800 + SIDE)))
    values = as_scene(tmp_path / "a.tif").read(Window(0, 2700, 200, 3000))
    assert np.isfinite(values[0]).sum() == SIDE**2


@pytest.mark.parametrize("empty", [np.nan, 0])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_an_array_of_nothing_but_nodata_is_an_error(empty, wrap):
    fitted = Segmenter(4).fit(ground())
    with pytest.raises(HemsegError, match="every pixel of the array is nodata"):
        fitted.segment(wrap(np.full((4, 50, 50), empty, "float32")), force=True).compute()


@needs_data
def test_no_real_scene_loses_ground():
    paths = [
        path
        for pattern in ("scenes/*/scene.tif", "change/*/[ab]*.tif", "series/*/2*.tif")
        for path in DATA.glob(pattern)
    ]
    assert len(paths) > 100
    for path in paths:
        with rasterio.open(path) as file:
            declared = np.ma.getmaskarray(file.read(masked=True)).any(0)
        assert declared.all() or not (np.isnan(observed(path)).any(0) & ~declared).any(), path
