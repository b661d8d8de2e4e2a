"""Quality bands, masks, and layers that measure nothing on the ground."""

import logging

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from hemseg import HemsegError, open_scene
from hemseg.io.read.adapters import as_scene
from tests.helpers import write_raster
from tests.rasters.jobs import observed, pixels

ROWS, COLUMNS = np.indices((70, 90))
CLOUDS = [(ROWS < 20) & (COLUMNS < 50), (ROWS > 10) & (COLUMNS > 40), ROWS < 0]
DATES = ["2024-05-01", "2024-06-01", "2024-07-01"]


def gaps(data, **options):
    return np.isnan(observed(data, **options))


def stack(cloud):
    return np.vstack([pixels(2), np.where(cloud, 9, 4)[None]]).astype("uint16")


@pytest.mark.parametrize(
    ("name", "clear", "flagged"),
    [
        ("SCL", [2, 4, 5, 6, 7, 11], [0, 1, 3, 8, 9, 10]),
        ("Fmask", [0, 1, 3], [2, 4, 255]),
        ("Fmask", [0, 16, 32, 64, 96, 192], [2, 4, 8, 66, 72, 194, 255]),
        ("QA_PIXEL", [21824, 21952, 30048, 5440], [1, 21762, 22280, 23888, 54596]),
        ("QA60", [0], [1024, 2048]),
        ("cloud_mask", [0], [1, 2, 3, 100, 255]),
        ("clouds", [0], [1]),
        ("Scene classification", [4, 5], [3, 9]),
    ],
)
@pytest.mark.parametrize("factor", [1, 1e-4])
def test_a_quality_band_hides_what_it_flags(tmp_path, caplog, name, clear, flagged, factor):
    caplog.set_level(logging.INFO, "hemseg")
    flags = np.resize(clear + flagged, (70, 90))
    values = (np.vstack([pixels(2), flags[None]]) * factor).astype("uint16" if factor == 1 else "float32")
    path, right = write_raster(tmp_path / "a.tif", values, ("B2", "B3", name)), np.isin(flags, flagged)
    assert_array_equal(gaps(path), [right, right])
    assert f": {right.sum():,} of 6,300 pixels" in caplog.text and "--mask none" in caplog.text
    assert_array_equal(gaps(path, bands="B3"), [right])
    assert_array_equal(observed(path, mask="none"), values[:2])


def test_qa_pixel_keeps_its_meaning_in_a_signed_stack(tmp_path):
    flags = np.resize([21824, 22280, 55052, 54596, -9999, -32768], (70, 90))
    path = write_raster(
        tmp_path / "a.tif", np.vstack([pixels(2), flags[None]]).astype("int16"), ("B2", "B3", "QA_PIXEL")
    )
    assert_array_equal(gaps(path), [flags > 21824] * 2)


def test_a_layer_beside_band_files_maps_no_clouded_ground(tmp_path):
    layers = zip(("B2", "B3", "SCL", "N46E014"), [*stack(CLOUDS[0]), 500 + ROWS + COLUMNS], strict=True)
    scene = as_scene([write_raster(tmp_path / f"{name}.tif", values.astype("int16")) for name, values in layers])
    assert [record.side for record in scene.records] == [False, False, True]
    assert_array_equal(np.isnan(scene.observations(scene.grid.whole)[:2]), [CLOUDS[0]] * 2)


@pytest.mark.parametrize("probabilities", [False, True])
def test_files_named_cloud_are_no_features_and_mask_their_dates(tmp_path, probabilities):
    for day, cloud in zip(DATES, CLOUDS, strict=True):
        write_raster(tmp_path / f"image_{day}.tif", pixels(1), ("B2",))
        write_raster(tmp_path / f"cloud_{day}.tif", (COLUMNS if probabilities else cloud).astype("uint8"))
    assert_array_equal(gaps(tmp_path / "*.tif"), np.array(CLOUDS) & (not probabilities))


def test_the_names_of_classes_say_nothing_about_their_probability_bands(tmp_path):
    names = ("cloud", "slope", "burnt 2021-05-01", "burnt 2021-06-01", "mask")
    chances = np.eye(5, dtype="float32")[COLUMNS // 18].transpose(2, 0, 1)
    path = write_raster(tmp_path / "a.tif", chances, names)
    assert "cloud" in open_scene(path).band
    for data in (path, open_scene(path)):
        scene = as_scene(data, screen=False)
        assert scene.bands == names
        assert_array_equal(scene.observations(scene.grid.whole), chances)


def test_a_radar_file_maps_the_ground_under_clouds(tmp_path):
    optical = write_raster(tmp_path / "a.tif", stack(CLOUDS[0]), ("B2", "B3", "SCL"))
    scene = as_scene([optical, write_raster(tmp_path / "S1_VV.tif", pixels(1))])
    assert not any(record.side for record in scene.records)
    assert_array_equal(scene.observations(scene.grid.whole)[2], pixels(1)[0])


def test_a_folder_of_plain_rasters_is_named_for_what_it_is(tmp_path):
    write_raster(tmp_path / "a.tif", pixels())
    with pytest.raises(HemsegError, match="it is a folder and no product, so name its files"):
        open_scene(tmp_path)


def test_a_clear_sky_is_not_hidden_by_the_stacks_nodata(tmp_path):
    values = np.vstack([pixels(2), 1024 * CLOUDS[0][None]]).astype("uint16")
    path = write_raster(tmp_path / "a.tif", values, ("B2", "B3", "QA60"), nodata=0)
    decoded = xr.DataArray(np.where(values, values, np.nan), {"band": ["B2", "B3", "QA60"]}, ("band", "y", "x"))
    for data in (path, decoded):
        assert_array_equal(gaps(data), [CLOUDS[0]] * 2)


def _dated_stacks(folder):
    return [
        write_raster(folder / f"{d}.tif", stack(c), ("B4", "B8", "SCL")) for d, c in zip(DATES, CLOUDS, strict=True)
    ]


def _undated_stacks(folder):
    clouded = [write_raster(folder / f"{n}.tif", stack(CLOUDS[n]), ("B4", "B8", "SCL")) for n in (0, 1)]
    return [*clouded, write_raster(folder / "2.tif", pixels(2), ("B4", "B8"))]


def _band_files(folder, labels=("may", "june", "july")):
    return [
        write_raster(folder / f"site_{label}_{name}.tif", band)
        for label, cloud in zip(labels, CLOUDS, strict=True)
        for name, band in zip(("B04", "B08", "SCL"), stack(cloud), strict=True)
        if cloud.any() or name != "SCL"
    ]


def _one_stack(folder, names=("B4", "B8", "SCL") * 3):
    return [write_raster(folder / "all.tif", np.vstack([stack(cloud) for cloud in CLOUDS]), names)]


def _cube(folder):
    coordinates = {"time": np.array(DATES, "M8[ns]"), "band": ["red", "nir", "scl"]}
    return xr.DataArray([stack(cloud) for cloud in CLOUDS], coordinates, ("time", "band", "y", "x"))


LAYOUTS = {
    "a dated file each": _dated_stacks,
    "an undated file each": _undated_stacks,
    "undated band files": _band_files,
    "dated band files": lambda folder: _band_files(folder, [date.replace("-", "") for date in DATES]),
    "one file": _one_stack,
    "one file, numbered": lambda folder: _one_stack(
        folder, [f"{n}_{b}" for n in range(3) for b in ("B4", "B8", "SCL")]
    ),
    "a cube": _cube,
    "a cube on Dask": lambda folder: _cube(folder).chunk(time=1, y=30, x=41),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_quality_band_hides_its_own_date_alone(tmp_path, layout):
    scene = as_scene(LAYOUTS[layout](tmp_path))
    assert_array_equal(gaps(scene), np.repeat(CLOUDS, 2, axis=0))
    if scene.chunked is not None:
        assert_array_equal(scene.chunked_observations, observed(scene))
        assert_array_equal(scene.chunked, scene.read(scene.grid.whole))


def test_radar_sees_through_clouds_but_elevation_maps_nothing_alone(tmp_path):
    optical = write_raster(tmp_path / "s2.tif", stack(CLOUDS[0]), ("B4", "B8", "SCL"))
    radar = write_raster(tmp_path / "s1.tif", pixels(2), ("VV", "VH"))
    assert_array_equal(gaps([optical, radar]).any((1, 2)), [True, True, False, False])
    assert_array_equal(gaps([optical, write_raster(tmp_path / "dem.tif", pixels(1))]), [CLOUDS[0]] * 3)


def test_masks_given_together_all_apply(tmp_path):
    path = write_raster(tmp_path / "a.tif", stack(CLOUDS[0]), ("B4", "B8", "SCL"))
    masks = [write_raster(tmp_path / f"{n}.tif", m.astype("uint8")) for n, m in enumerate((ROWS > 60, COLUMNS > 80))]
    assert_array_equal(gaps(path, mask=masks)[0], CLOUDS[0] | (ROWS > 60) | (COLUMNS > 80))
    assert_array_equal(gaps(path, mask=["none", masks[0]])[0], ROWS > 60)
    assert_array_equal(gaps(path, mask=f"{path}:SCL")[0], CLOUDS[0])
    assert_array_equal(gaps(path, mask=f"{path}:SCL", mask_values=4)[0], ~CLOUDS[0])


def test_masks_with_a_band_or_a_file_for_each_date(tmp_path):
    paths = [write_raster(tmp_path / f"s2_{date}.tif", pixels(2)) for date in DATES]
    clouds = np.array(CLOUDS, "uint8")
    for date, cloud in zip([*DATES[:2], "2024-09-01"], [*clouds[:2], ROWS >= 0], strict=True):
        write_raster(tmp_path / f"clouds_{date}.tif", cloud.astype("uint8"))
    named = write_raster(tmp_path / "named.tif", clouds[::-1], DATES[::-1])
    for mask in (write_raster(tmp_path / "in_order.tif", clouds), named, tmp_path / "clouds_*.tif"):
        assert_array_equal(gaps(paths, mask=mask), np.repeat(CLOUDS, 2, axis=0))
    assert_array_equal(gaps(paths, mask=write_raster(tmp_path / "lakes_2020-01-01.tif", clouds[0])), [CLOUDS[0]] * 6)
    with pytest.raises(HemsegError, match=r"has 2 bands .* and the scene 3 dates"):
        gaps(paths, mask=write_raster(tmp_path / "two.tif", clouds[:2]))


def test_layers_that_measure_nothing_on_the_ground_are_no_features_unless_picked(tmp_path):
    others = ("AOT", "WVP", "TCI_R", "SR_QA_AEROSOL", "QA_RADSAT", "SZA", "view_azimuth", "angle", "MSK_CLDPRB")
    features = ("Coastal aerosol", "B9 water vapour", "VV", "mean_triangle_area")
    path = write_raster(tmp_path / "a.tif", pixels(13), others + features)
    assert as_scene(path).bands == features
    assert open_scene(path, bands="AOT,VV").band.values.tolist() == ["AOT", "VV"]
    preview = write_raster(tmp_path / "site_TCI.tif", pixels(dtype="uint8"))
    assert as_scene([path, preview]).bands == features and len(as_scene(preview).bands) == 3
    layers = {name: (("y", "x"), pixels(1)[0]) for name in ("sst", "lat", "l2p")}
    data = xr.Dataset(layers)
    data.l2p.attrs["flag_masks"] = [1, 2, 4]
    assert as_scene(data).bands == ("sst",)
