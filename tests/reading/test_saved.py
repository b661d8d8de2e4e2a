"""A saved model reads files as it read those that it was fitted to, and finds its bands and dates in others."""

from datetime import date, timedelta

import numpy as np
import pytest
import rasterio
import rioxarray
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import TypeAdapter

from hemseg import HemsegError, open_scene
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.bands.dates import date_in
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.tiling.scene import Reading
from tests.helpers import read_raster, write_raster
from tests.products import builders
from tests.rasters.jobs import observed, pixels


def opened(paths, like=None, **options):
    return open_files(paths if isinstance(paths, list) else [paths], ReadOptions(**options), like=like)


def saved(scene):
    adapter = TypeAdapter(Reading)
    return adapter.validate_json(adapter.dump_json(scene.reading))


@pytest.mark.parametrize("names", [None, ("B2", "B3", "B4", "AOT")])
@pytest.mark.parametrize(
    "options",
    [
        {"bands": "2,1,3,4"},
        {"bands": "4"},
        {"bands": "red=1,nir=3,NDVI", "offset": -1},
        {"bands": "3,1", "scale": "1,0.5", "offset": "0,7"},
        {"scale": 1e-4, "offset": -0.1},
        {"resolution": 20, "nodata": "7,8"},
    ],
)
def test_the_same_file_is_read_the_same_way_with_or_without_the_options(tmp_path, names, options):
    path = write_raster(tmp_path / "a.tif", pixels(4), names)
    first = opened(path, **options)
    like = saved(first)
    for again in (
        opened(path, like),
        opened(path, like, **options),
        as_scene(open_scene(path), like=like),
        as_scene(open_scene(path, **options), like=like),
    ):
        assert (again.bands, again.grid, again.reading) == (first.bands, first.grid, like)
        assert_array_equal(observed(again), observed(first))


def test_nothing_is_scaled_twice_and_options_win(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels())
    like, right = saved(opened(path, scale=0.5, offset=3)), pixels() * 0.5 + 3
    tagged = write_raster(tmp_path / "tagged.tif", pixels() * 2)
    with rasterio.open(tagged, "r+") as file:
        file.scales, file.offsets = (0.25,) * 3, (3,) * 3
    physical = write_raster(tmp_path / "physical.tif", right.astype("float32"))
    for data in (physical, tagged, right, open_scene(path, scale=0.5, offset=3) + 0, rioxarray.open_rasterio(path)):
        assert_array_equal(observed(as_scene(data, like=like)), right)
    assert_array_equal(observed(opened(path, like, scale=1)), pixels() + 3)


def test_mask_none_is_remembered(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.vstack([pixels(2), pixels(1) % 12]), ("B2", "B3", "SCL"))
    assert_array_equal(observed(opened(path, saved(opened(path, mask="none")))), pixels(2))


def test_a_version_1_model_reads_band_files_as_they_are_stored(tmp_path):
    paths = sorted(builders.landsat(tmp_path).glob("*_SR_B[34].TIF"))
    stored = np.array([read_raster(path) for path in paths])
    adapted = saved(opened(paths, Reading()))
    for scene in (opened(paths, Reading()), as_scene(open_scene(paths), like=Reading()), opened(paths, adapted)):
        assert_array_equal(observed(scene), stored)
    assert np.nanmax(observed(paths)) < 1


def test_red_is_red_on_every_satellite(tmp_path):
    like = saved(opened(builders.sentinel2(tmp_path), bands="B04,B08,NDVI"))
    red, nir = builders.reflectance("red"), builders.reflectance("nir")
    right = np.where(builders.CLOUD, np.nan, [red, nir, (nir - red) / (nir + red)])
    for other in (builders.landsat(tmp_path, 7), builders.landsat(tmp_path, 8), builders.hls(tmp_path)):
        scene = opened(other, like, resolution=10)
        assert scene.bands == ("B04", "B08", "NDVI")
        assert_allclose(observed(scene), right, atol=2e-3)
    with pytest.raises(HemsegError, match="lacks the model's band B05"):
        opened(builders.landsat(tmp_path, 8), saved(opened(builders.sentinel2(tmp_path), bands="B04,B05")))


def series(folder, first, days, names=("red", "nir"), clouded=()):
    """Files whose pixels hold their day's number, and a thousand more in the second band."""
    paths = []
    for day in days:
        values = np.full((2, 4, 4), day, "float32") + np.array([0.5, 1000.5], "float32")[:, None, None]
        values[:, 0, 0] = np.nan if day in clouded else values[:, 0, 0]
        paths.append(write_raster(folder / f"{date.fromisoformat(first) + timedelta(day)}.tif", values, names))
    return paths


@pytest.mark.parametrize("names", [("red", "nir"), None])
def test_another_years_dates_stand_for_the_models(tmp_path, names):
    like = saved(opened(series(tmp_path, "2021-01-01", [100, 130, 160, 190], names)))
    scene = opened(series(tmp_path, "2023-01-01", [20, 98, 109, 137, 201], names, clouded=[98, 137]), like)
    values = observed(scene) - 0.5
    assert scene.bands == tuple(band.name for band in like.bands)
    assert_array_equal(values[:, 1, 1], [98, 1098, 137, 1137, np.nan, np.nan, 201, 1201])
    assert_array_equal(values[::2, 0, 0], [109, np.nan, np.nan, 201])
    with pytest.raises(HemsegError, match="within 16 days of the year of only 1 of the model's 4 dates"):
        opened(series(tmp_path, "2024-01-01", [10, 40, 70, 100], names), like)


@pytest.mark.parametrize("names", [("first", "second"), None])
@pytest.mark.parametrize("days", [[161, 131, 101], [20, 101, 131, 161]])
def test_dates_are_matched_although_band_names_are_not(tmp_path, names, days):
    like = saved(opened(series(tmp_path, "2021-01-01", [100, 130, 160])))
    values = observed(opened(series(tmp_path, "2023-01-01", days, names), like)) - 0.5
    assert_array_equal(values[:, 1, 1], [101, 1101, 131, 1131, 161, 1161])


def test_another_areas_elevation_model_stands_for_the_models(tmp_path):
    scene, terrain = write_raster(tmp_path / "a.tif", pixels(2), ("B2", "B3")), pixels(1) + 7
    north, south, slope = (write_raster(tmp_path / f"{n}.tif", terrain) for n in ("dem_n", "srtm_38_03", "dem_slope"))
    like = saved(opened([scene, north]))
    assert_array_equal(observed(opened([south, scene], like)), np.vstack([pixels(2), terrain]))
    with pytest.raises(HemsegError, match="lacks the model's band dem_n"):
        opened([scene, slope], like)


def test_years_keep_their_order_and_seasons_cross_new_year(tmp_path):
    like = saved(opened(series(tmp_path, "2017-01-01", [300, 362, 665, 727])))
    later = opened(series(tmp_path, "2021-01-01", [305, 370, 660, 731]), like)
    assert_array_equal(observed(later)[::2, 0, 0] - 0.5, [305, 370, 660, 731])


@pytest.mark.parametrize(
    ("name", "day"),
    [
        *(
            (name, "2024-03-05")
            for name in ("2024-03-05", "ndvi_20240305_v2", "T33TWL_20240305T101021_B04", "2024_03_05")
        ),
        *(
            (name, "2024-03-05")
            for name in ("MOD13Q1.A2024065.h12v10", "HLS.S30.T10SEG.2024065T185919", "x_doy2024065")
        ),
        ("LC08_L2SP_008059_20191201_20200825_02_T1", "2019-12-01"),
        ("LE70220491999322EDC01", "1999-11-18"),
        ("composite_2024-03", "2024-03-01"),
        *((name, "") for name in ("e-0000002048-0000020480", "tile_20241399", "5400000_2024", "2020-2021", "B2024")),
    ],
)
def test_dates_in_names(name, day):
    assert date_in(name) == day


def test_dates_from_tags_and_folders(tmp_path):
    paths = []
    for day in ("2024-05-01", "2024-06-01"):
        (tmp_path / day).mkdir()
        paths += [write_raster(tmp_path / day / f"{band}.tif", pixels(1)) for band in ("B04", "B08")]
    assert opened(paths).bands == ("2024-05-01 B04", "2024-05-01 B08", "2024-06-01 B04", "2024-06-01 B08")
    with rasterio.open(paths[0], "r+") as file:
        file.update_tags(TIFFTAG_DATETIME="2025:01:01 00:00:00")
        file.update_tags(ns="IMAGERY", ACQUISITIONDATETIME="2019-07-08 10:00:00")
    assert opened(paths[0]).records[0].date == "2019-07-08"
