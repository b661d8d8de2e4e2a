"""Damaged files, CF conventions, cubes, camera models and GDAL's own paths."""

import os
import shutil
import zipfile

import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer

from hemseg import HemsegError, open_scene
from hemseg.io.read.adapters import as_scene, grid_of
from hemseg.io.read.arrays import to_dataset
from hemseg.io.read.inputs import expand_patterns, scene_stem
from tests.helpers import UTM, write_raster
from tests.rasters.jobs import make_job, observed, pixels, whole

XS, YS = 500_005 + 10 * np.arange(90), 5_399_995 - 10 * np.arange(70)


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        *((f"a.{order}", "ENVI", {"interleave": order}) for order in ("bsq", "bil", "bip")),
        *(("a.nc", "netCDF", {"format": form}) for form in ("NC", "NC2", "NC4")),
        *(("a.bil", "EHdr", {}), ("a.ers", "ERS", {}), ("a.img", "HFA", {}), ("a.rst", "RST", {})),
        *(("a.png", "PNG", {}), ("a.jpg", "JPEG", {}), ("a.jp2", "JP2OpenJPEG", {}), ("a.ntf", "NITF", {})),
        *(("b.tif", "COG", {}), ("b.tif", "GTiff", {}), ("a.bmp", "BMP", {}), ("a.pix", "PCIDSK", {})),
    ],
)
@pytest.mark.parametrize("kept", [0.5, 0.97])
def test_a_file_cut_short_is_refused(tmp_path, name, driver, options, kept):
    original = write_raster(tmp_path / "original.tif", pixels(3, 200, 200, dtype="uint8"))
    rasterio.shutil.copy(original, tmp_path / name, driver=driver, **options)
    assert whole(tmp_path / name).shape == (3, 200, 200)
    copy = shutil.copytree(tmp_path, tmp_path / "cut", ignore=shutil.ignore_patterns("cut", original.name))
    data = max(copy.iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(data, int(kept * data.stat().st_size))
    with pytest.raises(HemsegError, match="damaged"):
        whole(copy / name)


def test_a_geotiff_that_lost_its_last_tags_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels(), ("B2", "B3", "SCL"))
    os.truncate(path, path.stat().st_size - 20)
    with pytest.raises(HemsegError, match="damaged"):
        whole(path)


def test_damage_behind_a_vrt_is_refused(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", pixels()), tmp_path / "b.bsq", driver="ENVI")
    for name in ("a.tif", "b.bsq"):
        rasterio.shutil.copy(tmp_path / name, tmp_path / f"{name}.vrt", driver="VRT")
    os.truncate(tmp_path / "b.bsq", 30_000)
    (tmp_path / "a.tif").unlink()
    rasterio.shutil.copy(write_raster(tmp_path / "c.tif", pixels()), tmp_path / "c.vrt", driver="VRT")
    other = as_scene(tmp_path / "c.vrt")  # while it is open, GDAL remembers failures
    assert_array_equal(whole(other), pixels())
    for name in ("a.tif", "b.bsq") * 5:
        with pytest.raises(HemsegError, match="damaged"):
            whole(tmp_path / f"{name}.vrt")


def test_envi_bad_bands_are_gaps_and_notes_are_skipped(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", pixels()), tmp_path / "cube.dat", driver="ENVI")
    (tmp_path / "cube.dat.aux.xml").unlink(missing_ok=True)
    with (tmp_path / "cube.hdr").open("a") as header:
        header.write("bbl = {\n 1.000000e+00, 0,\n 1}\nacquisition time = 2021-03-04T10:11:12Z\n")
    for name in ("cube.txt", "cube.sta", "cube.log"):
        (tmp_path / name).write_text("Flight notes.\n" * 9000)
    write_raster(tmp_path / "cube_preview.png", pixels(3, 7, 9, dtype="uint8"), driver="PNG", crs=None, transform=None)
    scene = as_scene(tmp_path / "cube*")
    assert_array_equal(observed(scene), np.where(np.arange(3)[:, None, None] == 1, np.nan, pixels()))
    assert scene.records[0].date == "2021-03-04"


def write_cf(path, values, coordinates=lambda name, centres: (centres, "f8", {}), **attributes):
    with netCDF4.Dataset(path, "w") as file:
        for name, centres in (("y", YS), ("x", XS)):
            file.createDimension(name, len(centres))
            stored, dtype, extra = coordinates(name, centres)
            axis = file.createVariable(name, dtype, (name,))
            axis.setncatts({"standard_name": f"projection_{name}_coordinate", "units": "m"} | extra)
            axis[:] = stored
        file.createVariable("crs", "i4").setncatts(pyproj.CRS(UTM["crs"]).to_cf())
        file.createVariable("wgs", "i4").setncatts(pyproj.CRS(4326).to_cf())
        band = file.createVariable("band", values.dtype, ("y", "x"), fill_value=attributes.pop("_FillValue", False))
        band[:] = values
        band.setncatts({"grid_mapping": "crs"} | attributes)
    return path


@pytest.mark.parametrize(
    "coordinates",
    [
        lambda name, centres: (centres / 1000, "f8", {"units": "km"}),
        lambda name, centres: (centres, "i2", {"scale_factor": 10.0, "add_offset": float(centres[0])}),
    ],
)
@pytest.mark.parametrize("mapping", ["crs", "crs: x y", "wgs: lat lon crs: x y"])
def test_cf_coordinates(tmp_path, coordinates, mapping):
    path = write_cf(tmp_path / "a.nc", pixels(1)[0], coordinates, grid_mapping=mapping)
    with xr.open_dataset(path) as data:
        for grid in (as_scene(path).grid, as_scene(data).grid):
            assert grid.transform.almost_equals(UTM["transform"], 1e-4) and grid.crs == UTM["crs"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"valid_range": np.array([20, 200], "i2")},
        {"valid_range": np.array([20, 200], "i2"), "scale_factor": 0.1, "add_offset": 5.0},
        {"valid_min": np.int16(30)},
        {"valid_max": np.int16(30), "_FillValue": np.int16(7)},
        {"missing_value": np.array([8, 9], "i2"), "_FillValue": np.int16(7)},
    ],
)
@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_cf_gaps_are_those_that_netcdf4_finds(tmp_path, attributes):
    path = write_cf(tmp_path / "a.nc", pixels(1, dtype="int16")[0], **attributes)
    with netCDF4.Dataset(path) as file, xr.open_dataset(path) as data:
        right = file["band"][:].astype("float32").filled(np.nan)
        assert 0 < np.isnan(right).sum() < right.size
        for scene in (path, data):
            assert_allclose(whole(scene)[0], right, rtol=1e-6)


@pytest.mark.parametrize("corner", [5, 0])
@pytest.mark.parametrize("with_attributes", [True, False])
def test_a_stackstac_cube_lies_where_its_transform_says(corner, with_attributes):
    labels = {"band": ["B04", "B08"], "common_name": ("band", ["red", "nir"]), "epsg": 32630}
    axes = {"time": np.array(["2024-05-01T10:30"], "M8[ns]"), "y": YS + corner, "x": XS - corner}
    attributes = {"crs": "epsg:32630", "transform": UTM["transform"], "resolution": 10} if with_attributes else {}
    cube = xr.DataArray(pixels(2)[None], axes | labels, ("time", "band", "y", "x"), attrs=attributes).chunk(x=40)
    scene, result = as_scene(cube), to_dataset(make_job(cube), like=cube)
    assert [(band.common_name, band.date) for band in scene.records] == [("red", "2024-05-01"), ("nir", "2024-05-01")]
    assert (scene.grid.transform, scene.grid.crs) == (UTM["transform"], UTM["crs"])
    assert grid_of(result.label) == scene.grid and result.x.equals(result.x.assign_coords(x=cube.x.values))
    assert grid_of(cube[..., 7:, 3:]).transform * (0, 0) == UTM["transform"] * (3, 7)


def test_rpcs_follow_a_scene_and_its_slices(tmp_path):
    one, down, across = ([value * (k == place) for k in range(20)] for place, value in ((0, 1.0), (2, -1.0), (1, 1.0)))
    rpcs = RPC(0, 100, 45, 0.007, one, down, 35, 35, 15, 0.01, one, across, 45, 45)
    array = open_scene(write_raster(tmp_path / "a.tif", pixels(), crs=None, transform=None, rpcs=rpcs))
    part = array[:, 10::2, 5:]
    grids = as_scene(array).grid, grid_of(to_dataset(make_job(part), like=part))
    with RPCTransformer(grids[0].rpcs) as full, RPCTransformer(grids[1].rpcs) as sliced:
        assert_allclose(sliced.xy(3, 4), full.xy(16, 9), atol=1e-7)


def test_paths_into_archives_and_patterns(tmp_path):
    with zipfile.ZipFile(tmp_path / "scenes.zip", "w") as archive:
        archive.write(write_raster(tmp_path / "a.tif", pixels()), "deep/a.tif")
    address = f"/vsizip/{tmp_path}/scenes.zip/deep/a.tif"
    assert_array_equal(whole(address), pixels())
    assert as_scene(address).sources == (tmp_path / "scenes.zip",)
    assert expand_patterns([address, "s3://b/k.tif", tmp_path / "*.tif"])[1:] == [
        "s3://b/k.tif",
        str(tmp_path / "a.tif"),
    ]
    assert scene_stem("https://example.org/x/a.tif?token=1.2/3") == scene_stem(address) == "a"


def test_a_list_of_single_bands_is_one_scene(tmp_path):
    array = open_scene(write_raster(tmp_path / "a.tif", pixels(), ("B2", "B3", "B4")))
    assert_array_equal(whole(list(pixels())), pixels())
    scene = as_scene([array.sel(band="B4"), array.sel(band="B2").compute()])
    assert (scene.bands, scene.grid) == (("B4", "B2"), grid_of(array))
    assert_array_equal(scene.chunked, pixels()[[2, 0]])
    with pytest.raises(HemsegError, match="arrays of one size"):
        as_scene([pixels()[0], pixels()[1, 1:]])


@pytest.mark.parametrize("shape", [(3, 70, 90), (13, 20, 20), (40, 64, 64), (200, 60, 45)])
def test_an_array_with_its_bands_last_is_refused(shape):
    values = pixels(*shape) + np.random.default_rng(0).uniform(0, 900, (shape[0], 1, 1))
    assert as_scene(values).grid.shape == shape[1:]
    with pytest.raises(HemsegError, match=r"looks like \(y, x, band\)"):
        as_scene(np.moveaxis(values, 0, -1))
