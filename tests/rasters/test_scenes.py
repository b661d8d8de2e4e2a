"""Files as users bring them, and the values that hemseg must see in them."""

import logging
import pickle

import click
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import from_origin

from hemseg.cli.options import settings_of
from hemseg.errors import HemsegError
from hemseg.io.read.adapters import as_scene, grid_of
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.tiling.grid import Window
from tests.helpers import UTM, write_raster
from tests.rasters.jobs import observed, pixels, whole

COLLAR = np.add.outer(np.arange(70), np.arange(90)) < 30


@pytest.fixture(autouse=True)
def informative_log(caplog):
    caplog.set_level(logging.INFO, "hemseg")


def read(*paths, **options):
    return whole(open_files(paths, ReadOptions(**options)))


def with_gaps(values, gaps):
    return np.where(gaps, np.nan, values).astype("float32")


def at(size):
    return {"transform": from_origin(500_000, 5_400_000, size, size)}


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [
        *(("uint16", 0, 0), ("int16", -9999, -9999), ("uint16", 65535, 65535), ("int32", 2**31 - 1, 2**31 - 1)),
        *(
            ("float32", np.nan, np.nan),
            ("float32", np.nan, None),
            ("float32", -99.9, -99.9),
            ("float32", -np.inf, None),
        ),
        *(("float32", -3.4e38, None), ("float64", -1.79e308, -1.79e308), ("uint16", 0, None), ("uint8", 255, None)),
    ],
)
def test_a_collar_is_nodata_however_it_is_given(tmp_path, dtype, fill, declared):
    values = pixels(dtype=dtype)
    values[:, COLLAR] = fill
    assert_array_equal(read(write_raster(tmp_path / "a.tif", values, nodata=declared)), with_gaps(pixels(), COLLAR))


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_band_is_nodata(tmp_path, internal):
    path = write_raster(tmp_path / "a.tif", pixels())
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
        file.write_mask(~COLLAR)
    assert_array_equal(read(tmp_path / "a.tif*"), with_gaps(pixels(), COLLAR))


@pytest.mark.parametrize("feather", [1, 25])
def test_true_alpha_is_nodata_and_no_band(tmp_path, feather):
    values = pixels(4, dtype="uint8")
    values[3] = np.clip((np.add.outer(np.arange(70), np.arange(90)) - 29) * 255 // feather, 0, 255)
    assert_array_equal(read(write_raster(tmp_path / "a.tif", values)), with_gaps(values[:3], COLLAR))


@pytest.mark.parametrize("dark_rows", [3, 50, 70])
def test_near_infrared_tagged_as_alpha_is_a_band(tmp_path, dark_rows):
    values = pixels(4, dtype="uint8")
    values[3, :dark_rows] = 0
    values[3, dark_rows:, :5] = 255
    with rasterio.open(write_raster(tmp_path / "a.tif", values)) as file:
        assert file.colorinterp[3].name == "alpha"
    assert_array_equal(read(tmp_path / "a.tif"), values)


def test_an_undeclared_collar_is_counted_and_can_be_overridden(tmp_path, caplog):
    values = pixels() * ~COLLAR
    values[1, 50, 50] = 0  # one dark band is a measurement
    path = write_raster(tmp_path / "a.tif", values)
    assert_array_equal(read(path), with_gaps(values, COLLAR))
    assert f"Nodata: {COLLAR.sum()} of 6,300 pixels (" in caplog.text
    assert_array_equal(read(path, nodata="none"), values)
    assert_array_equal(read(path, nodata=7), with_gaps(values, (values == 7).any(0)))
    assert_array_equal(read(write_raster(tmp_path / "photo.tif", values, crs=None)), with_gaps(values, COLLAR))


@pytest.mark.parametrize(("dtype", "fill"), [("float32", -9999), ("int16", -9999), ("int16", -32768)])
def test_an_undeclared_negative_fill_is_a_collar(tmp_path, dtype, fill):
    path = write_raster(tmp_path / "a.tif", np.where(COLLAR, fill, pixels(dtype=dtype)).astype(dtype))
    assert_array_equal(read(path), with_gaps(pixels(), COLLAR))
    assert np.isfinite(read(path, nodata="none")).all()


def test_black_pixels_away_from_the_corners_are_measurements(tmp_path):
    values = pixels()
    values[:, 20:30, 20:30] = 0
    assert_array_equal(read(write_raster(tmp_path / "a.tif", values)), values)


def test_gaps_in_some_bands_stay_put_and_the_log_names_the_worst(tmp_path, caplog):
    values = pixels(dtype="float32")
    values[0, 5, 5], values[1, 10:20, 3], values[2, 40, 40] = np.inf, np.nan, -1
    path = write_raster(tmp_path / "a.tif", values, ("red", "nir", "swir"), nodata=-1)
    assert_array_equal(read(path), with_gaps(values, ~(np.isfinite(values) & (values > 0)).all(0)))
    assert "Gaps in some bands: 12 of 6,300 pixels (0.2%); nir lacks the most, 10" in caplog.text
    assert_array_equal(observed(path), with_gaps(values, ~(np.isfinite(values) & (values > 0))))
    assert np.isnan(read(path, bands="red")).sum() == 1


def test_each_band_file_has_its_own_nodata(tmp_path):
    values = pixels(2)
    paths = [write_raster(tmp_path / f"B{n}.tif", values[n], nodata=10 + n) for n in (0, 1)]
    assert_array_equal(read(*paths), with_gaps(values, (values[0] == 10) | (values[1] == 11)))


@pytest.mark.parametrize("name", ["Fmask", "SCL", "QA_PIXEL", "QA60", "cloud_mask"])
def test_a_quality_band_is_no_feature_unless_picked(tmp_path, name):
    path = write_raster(tmp_path / "a.tif", pixels(), ("B2_mask", name, "muscle"))
    assert as_scene(path).bands == ("B2_mask", "muscle")
    assert_array_equal(read(path, bands=name), pixels()[1:2])


@pytest.mark.parametrize(
    ("options", "flagged"),
    [({}, range(1, 10)), ({"mask_values": "3,8"}, [3, 8]), ({"mask_bits": [1, 3]}, [2, 3, 6, 7, 8, 9])],
)
def test_masks_by_file_and_by_band(tmp_path, options, flagged):
    values = pixels()
    values[2] %= 10
    right = with_gaps(values[:2], np.isin(values[2], flagged))
    stack = write_raster(tmp_path / "stack.tif", values, ("B1", "B2", "flags"))
    scene, flags = write_raster(tmp_path / "a.tif", values[:2]), write_raster(tmp_path / "f.tif", values[2], nodata=0)
    for paths, mask in (
        ([stack], f"{stack}:3"),
        ([stack], f"{stack}:flags"),
        ([scene], flags),
        ([scene, flags], flags),
    ):
        assert_array_equal(read(*paths, mask=mask, **options), right)
    assert flags in open_files([scene], ReadOptions(mask=flags)).sources


def test_a_coarser_mask_is_brought_to_the_scene(tmp_path):
    flags = pixels(1, 35, 45)[0] % 2
    scene, mask = write_raster(tmp_path / "a.tif", pixels()), write_raster(tmp_path / "m.tif", flags, **at(20))
    assert_array_equal(read(scene, mask=mask), with_gaps(pixels(), np.kron(flags, np.ones((2, 2)))))


def test_values_are_in_physical_units(tmp_path, caplog):
    scales, offsets = (1e-4, 1e-3, 1), (-0.1, 0, 1e4)
    right = pixels() * np.array(scales)[:, None, None] + np.array(offsets)[:, None, None]
    plain, tagged = write_raster(tmp_path / "a.tif", pixels()), write_raster(tmp_path / "b.tif", pixels())
    with rasterio.open(tagged, "r+") as file:
        file.scales, file.offsets = scales, offsets
    assert_allclose(read(tagged), right, rtol=1e-6)
    assert_array_equal(read(plain, scale=scales, offset="-0.1, 0, 1e4"), read(tagged))
    assert_array_equal(read(tagged, scale=2, offset=0), 2 * pixels())
    assert "--scale replaces" in caplog.text


def test_band_files_at_10_and_20_metres(tmp_path, caplog):
    fine, coarse = pixels(1)[0], pixels(1, 35, 45, seed=1)[0]
    paths = [
        write_raster(tmp_path / "T30_20240101_B05_20m.tif", coarse, **at(20)),
        write_raster(tmp_path / "T30_20240101_B08_10m.tif", fine),
    ]
    scene = as_scene(paths)
    assert scene.grid.transform == UTM["transform"]
    assert "2 bands: B05_20m, B08_10m" in caplog.text
    right = np.stack([np.kron(coarse, np.ones((2, 2))), fine])
    assert_array_equal(whole(scene), right)
    assert_array_equal(scene.read(Window(3, 7, 20, 88)), right[:, 3:20, 7:88])
    assert_array_equal(read(*paths, resolution=20), [coarse, fine.reshape(35, 2, 45, 2).mean((1, 3))])
    assert_array_equal(read(*paths, bands="b8"), [fine])
    assert open_files(paths, ReadOptions(bands="B5")).grid.shape == (35, 45)


def test_averaging_never_mixes_a_collar_with_measurements(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels() * ~COLLAR)
    right = with_gaps(pixels(), COLLAR).reshape(3, 14, 5, 18, 5).mean((2, 4))
    assert_allclose(read(path, resolution=50), right, rtol=1e-6)


def test_a_shifted_or_south_up_band_file_lands_on_the_right_pixels(tmp_path):
    values = pixels()
    paths = [
        write_raster(tmp_path / "a.tif", values[0]),
        write_raster(tmp_path / "b.tif", values[1, ::-1], transform=UTM["transform"] * Affine(1, 0, 0, 0, -1, 70)),
        write_raster(tmp_path / "c.tif", values[2, :, 4:], transform=UTM["transform"] * Affine.translation(4, 0)),
    ]
    assert_array_equal(read(*paths), with_gaps(values, np.arange(90) < 4))


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        *(("a.img", "ENVI", {}), ("a.vrt", "VRT", {}), ("a.png", "PNG", {}), ("a.nc", "netCDF", {})),
        ("a.jp2", "JP2OpenJPEG", {"quality": 100, "reversible": True}),
        ("a.zarr", "Zarr", {}),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_formats_that_gdal_writes(tmp_path, name, driver, options, dtype):
    original = write_raster(tmp_path / "a.tif", pixels(dtype=dtype))
    rasterio.shutil.copy(original, tmp_path / name, driver=driver, **options)
    scene = as_scene(tmp_path / name)
    assert_array_equal(whole(scene), pixels())
    assert_array_equal(scene.read(Window(3, 7, 20, 88)), pixels()[:, 3:20, 7:88])
    assert scene.grid.transform.almost_equals(UTM["transform"])
    assert scene.grid.crs.to_epsg() == 32630
    assert scene.bands == ("band 1", "band 2", "band 3")


def test_a_paletted_picture_is_read_as_its_colours(tmp_path):
    codes, colours = pixels(1, dtype="uint8")[0] % 3, np.array([(9, 8, 7), (200, 0, 0), (0, 50, 90)])
    with rasterio.open(tmp_path / "a.png", "w", driver="PNG", count=1, height=70, width=90, dtype="uint8") as file:
        file.write(codes, 1)
        file.write_colormap(1, dict(enumerate(colours.tolist())))
    assert_array_equal(read(tmp_path / "a.png"), colours[codes].transpose(2, 0, 1))


def test_bands_are_picked_by_name_number_and_range(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels(5), ("B02", "B03", "B8A", "B08", "NDVI"))
    assert_array_equal(read(path, bands="ndvi, b8,1-2"), pixels(5)[[4, 3, 0, 1]])
    assert_array_equal(read(path, bands=[3]), pixels(5)[[2]])


def test_two_stacks_with_the_same_names_are_told_apart(tmp_path):
    paths = [write_raster(tmp_path / f"s2_{month}.tif", pixels(2), ("B2", "B3")) for month in ("may", "july")]
    assert as_scene(paths).bands == ("may B2", "may B3", "july B2", "july B3")


def test_580_bands_are_read_and_2001_refused(tmp_path):
    assert_array_equal(read(write_raster(tmp_path / "a.tif", pixels(580, 4, 5))), pixels(580, 4, 5))
    path = write_raster(tmp_path / "b.tif", pixels(2001, 2, 2))
    for data in (path, pixels(2001, 2, 2)):
        with pytest.raises(HemsegError, match="2,001 bands, but the limit is 2,000"):
            as_scene(data)
    assert len(read(path, bands="1-5")) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": "B9"}, "no band 'B9'.*1 to 3"),
        ({"bands": "0"}, "no band '0'"),
        ({"bands": "1,1-2"}, "twice"),
        ({"nodata": "blank"}, "numbers with commas between, or 'none'"),
        ({"scale": "1,2"}, "2 values for 3 bands"),
        ({"scale": 0}, "erase"),
        ({"offset": "nan"}, "takes numbers"),
        ({"resolution": -1}, "above 0"),
        ({"resolution": 0.0001}, "units of the scene's CRS"),
        ({"mask_values": "1"}, "need a mask"),
        ({"mask": "a.tif"}, "has 3 bands"),
        ({"mask": "a.tif:1", "mask_bits": "1024"}, "bits 0 to 15"),
        ({"mask": "none.tif"}, "none.tif does not exist"),
    ],
)
def test_bad_options_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HemsegError, match=message):
        read(write_raster("a.tif", pixels()), **options)


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"crs": "EPSG:32631"}, "too far apart"),
        ({"transform": UTM["transform"] * Affine.translation(81, 0), "descriptions": "abc"}, "covers 10%"),
        ({"dtype": "complex64"}, "amplitude"),
    ],
)
def test_files_that_make_no_scene(tmp_path, profile, message):
    with pytest.raises(HemsegError, match=message):
        read(write_raster(tmp_path / "a.tif", pixels()), write_raster(tmp_path / "b.tif", pixels(), **profile))


def test_missing_foreign_and_cut_files(tmp_path):
    good = write_raster(tmp_path / "good.tif", pixels())
    (tmp_path / "page.tif").write_text("<html>")
    (tmp_path / "page.nc").write_text("<html>")
    (tmp_path / "cut.tif").write_bytes(good.read_bytes()[:9000])
    causes = {"none.tif": "does not exist", "page.tif": "cannot open", "page.nc": "cannot open", "cut.tif": "damaged"}
    for name, cause in causes.items():
        with pytest.raises(HemsegError, match=cause) as caught:
            read(good, tmp_path / name)
        assert name in str(caught.value)


def test_a_scene_pickles_without_pixels_and_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = as_scene(write_raster("a.tif", pixels()))
    whole(scene)
    monkeypatch.chdir("/")
    packed = pickle.dumps(scene)
    assert len(packed) < 5000
    assert_array_equal(whole(pickle.loads(packed)), pixels())


def test_fingerprints_follow_pixels_and_options(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels())
    options = [{}, {"bands": "2,1,3"}, {"nodata": "none"}, {"scale": 2}, {"mask": f"{path}:1"}, {"resolution": 20}]
    prints = [open_files([path], ReadOptions(**option)).fingerprint() for option in options]
    assert as_scene(path).fingerprint() == prints[0]
    assert as_scene(pixels()).fingerprint() == as_scene(pixels()).fingerprint()
    others = [write_raster(path, pixels(), compress="lzw"), pixels(), pixels(seed=1), np.ma.masked_less(pixels(), 9)]
    assert len({*prints, *(as_scene(other).fingerprint() for other in others)}) == 10


def test_numpy_arrays():
    values = pixels(dtype="float32")
    scene = as_scene(values)
    whole(scene)[:] = 0
    assert_array_equal(values, pixels())
    assert_array_equal(whole(values[0] > 99), values[:1] > 99)
    assert_array_equal(whole(np.ma.masked_equal(pixels(), 7)), with_gaps(values, (values == 7).any(0)))
    assert grid_of(values) == grid_of(scene) == grid_of(scene.grid)
    assert scene.bands == ("band 1", "band 2", "band 3")
    for bad, message in ((values[0, 0], "shape"), (values * 1j, "amplitude"), ({}, "dict"), ([], "no scene")):
        with pytest.raises(HemsegError, match=message):
            as_scene(bad)


def test_command_line_options_become_read_options():
    seen = []

    @click.command()
    @settings_of(ReadOptions, into="reading")
    def command(reading):
        seen.append(reading)

    typed = "--bands B2,4 --nodata -9999 --mask m.tif:2 --mask-bits 1,3 --scale 1e-4 --offset -0.1 --resolution 20"
    for arguments in (typed, ""):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert seen == [ReadOptions(("B2", 4), None, -9999, "m.tif:2", None, (1, 3), 1e-4, -0.1, 20), ReadOptions()]
