"""xarray in and out: lazily, in any layout, and with each tile inferred once."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.read.adapters import as_scene, grid_of
from hemseg.io.read.arrays import open_scene, to_dataset
from hemseg.tiling.grid import Window
from tests.helpers import UTM, write_raster
from tests.rasters.jobs import LEGEND, expected, make_job, pixels, whole

VALUES = pixels()
VALUES[:, :9, :11] = 0
RIGHT = np.where(VALUES == 0, np.nan, VALUES).astype("float32")
NAMES = ("B2", "B3", "B4")


@pytest.fixture
def path(tmp_path):
    return write_raster(tmp_path / "a.tif", VALUES, NAMES)


def no_computing():
    return dask.callbacks.Callback(start=lambda graph: pytest.fail("a graph was computed"))


def test_open_scene_is_lazy_and_stands_for_its_files(path):
    with no_computing():
        array = open_scene(path, chunks=40)
        scene = as_scene(array)
        to_dataset(make_job(array), like=array)
    assert scene.sources == (path,) and scene.chunked is None
    assert array.chunks == ((3,), (40, 30), (40, 40, 10))
    assert (tuple(array.band.values), array.rio.crs, array.rio.transform()) == (NAMES, *UTM.values())
    assert_array_equal(array, RIGHT)
    assert_array_equal(open_scene([path], chunks={"band": 1, "x": 7}, bands="B4,B2"), RIGHT[[2, 0]])
    with pytest.raises(HemsegError, match="no option 'band'"):
        open_scene(path, band=1)


def test_changes_to_an_opened_scene_are_honoured(path):
    array = open_scene(path, chunks=40)
    assert_array_equal(whole(array * 2), RIGHT * 2)
    assert_array_equal(whole(array.sel(band=["B4"])), RIGHT[2:])
    assert_array_equal(whole(array.persist()), RIGHT)
    assert_array_equal(whole(array.assign_attrs(scale_factor=0.5)), RIGHT / 2)
    assert as_scene(array.assign_coords(band=["r", "g", "b"])).bands == ("r", "g", "b")
    assert as_scene(array.sel(band="B3")).bands == ("B3",)
    assert grid_of(as_scene(array.rio.write_crs(32631))).crs == "EPSG:32631"
    assert grid_of(array[:, 10::2, 5:6]).transform == UTM["transform"] * Affine(1, 0, 5, 0, 2, 9.5)
    array[:, 20] = 1
    assert (whole(array)[:, 20] == 1).all()


FORMS = {
    "as rioxarray opens it": lambda array: array,
    "bands last": lambda array: array.transpose("y", "x", "band"),
    "x first": lambda array: array.transpose("x", "band", "y"),
    "lat and lon": lambda array: array.rename(y="lat", x="lon"),
    "dataset": lambda array: array.assign_coords(band=list(NAMES)).to_dataset("band"),
    "declared nodata": lambda array: array.rio.write_nodata(0),
    "decoded": lambda array: array.where(array > 0),
    "one date": lambda array: array.expand_dims(time=[np.datetime64("2024-05-01")]),
}


@pytest.mark.parametrize("chunks", [None, {"band": 1, "y": 25, "x": 89}])
@pytest.mark.parametrize("form", FORMS)
def test_any_layout_gives_the_same_layers(path, tmp_path, form, chunks):
    data = FORMS[form](rioxarray.open_rasterio(path, chunks=chunks))
    (calls := tmp_path / "calls").mkdir()
    with no_computing():
        job = make_job(data, calls=calls)
        result = to_dataset(job, like=data)
    started = []
    with dask.callbacks.Callback(start=started.append):
        result = result.compute()
    assert len(started) == 1 and len(list(calls.iterdir())) == len(job.windows())
    for name, right in expected(make_job(RIGHT)).items():
        assert_array_equal(result[name], right)
    assert_array_equal(job.scene.read(Window(3, 7, 60, 90)), RIGHT[:, 3:60, 7:])
    dims = ("lat", "lon") if "lat" in data.dims else ("y", "x")
    assert result.probability.dims == ("class", *dims) and tuple(result["class"].values) == LEGEND.names
    assert all(result[dim].variable.equals(data[dim].variable) for dim in dims)
    assert open_map(result.label).grid == grid_of(path)


def test_names_scales_and_dates_of_foreign_arrays(path):
    array = rioxarray.open_rasterio(path)
    assert as_scene(array.sel(band=[3, 1])).bands == ("B4", "B2")
    assert_allclose(whole(array.assign_attrs(scale_factor=0.5, add_offset=3)), RIGHT / 2 + 3)
    dates = xr.DataArray(np.array(["2024-05-01", "2024-06-01"], "M8[ns]"), dims="time", name="time")
    series = xr.concat([open_scene(path), open_scene(path) + 1], dates)
    assert as_scene(series).bands[2:4] == ("2024-05-01 B4", "2024-06-01 B2")
    assert_array_equal(whole(series), [*RIGHT, *(RIGHT + 1)])
    assert as_scene(series.assign_coords(band=["B2", "B3", "SCL"]).to_dataset("band")).bands[1:3] == (
        "B2 2024-06-01",
        "B3 2024-05-01",
    )


@pytest.mark.parametrize("data", [xr.DataArray(RIGHT), da.ma.masked_equal(da.from_array(VALUES, 30), 0), RIGHT])
def test_arrays_without_names_or_crs(data):
    result = to_dataset(make_job(data), like=data)
    assert_array_equal(result.label, expected(make_job(RIGHT))["label"])
    assert open_map(result.label).grid == grid_of(RIGHT)


def test_arrays_that_are_no_scene(path):
    array = open_scene(path)
    for bad, message in ((array[:, 0], "two spatial"), (array[:, :0], "empty"), (array * 1j, "amplitude")):
        with pytest.raises(HemsegError, match=message):
            as_scene(bad)


@pytest.mark.filterwarnings("ignore:.*(Zarr V3|Zarr format 3)")
@pytest.mark.parametrize("name", ["a.nc", "2.zarr", "3.zarr"])
def test_packed_time_series_in_netcdf_and_zarr(path, tmp_path, name):
    dates = np.array(["2024-05-01", "2024-06-01", "2024-07-01"], "M8[ns]")
    data = (
        (open_scene(path) / 4)
        .drop_attrs(deep=False)
        .assign_coords(band=dates)
        .rename(band="time")
        .to_dataset(name="ndvi")
    )
    data.ndvi.encoding = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -1, "grid_mapping": "spatial_ref"}
    target = tmp_path / name
    data.to_netcdf(target) if name == "a.nc" else data.to_zarr(target, zarr_format=int(name[0]))
    scene = pickle.loads(pickle.dumps(as_scene(target)))
    assert_array_equal(whole(scene), RIGHT / 4)
    assert (scene.bands, scene.grid) == (("2024-05-01", "2024-06-01", "2024-07-01"), grid_of(path))
    assert scene.fingerprint() == as_scene(target).fingerprint()


def test_a_result_saves_with_xarray_and_keeps_its_legend(path, tmp_path):
    array = open_scene(path)[:, 5:, 3:]
    result = to_dataset(job := make_job(array), like=array)
    assert result.label.attrs["flag_meanings"] == "Forêt Shrub_b_grass_b 1+1"
    result.label.rio.to_raster(tmp_path / "map.tif")
    result.probability.rio.to_raster(tmp_path / "p.tif")
    result.to_zarr(tmp_path / "map.zarr", zarr_format=2)
    result.to_netcdf(tmp_path / "map.nc")
    reopened = xr.load_dataset(tmp_path / "map.nc", decode_coords="all").label
    for saved in (result.label, result, reopened, *(tmp_path / f"map.{suffix}" for suffix in ("tif", "zarr", "nc"))):
        classes = open_map(saved)
        assert (classes.legend, classes.nodata, classes.grid) == (LEGEND, 0, job.scene.grid)
        assert_array_equal(classes.read(classes.grid.whole), expected(job)["label"])


def test_slices_of_rotated_and_gcp_scenes_keep_their_place(tmp_path):
    turned = UTM["transform"] * Affine.rotation(30)
    array = open_scene(write_raster(tmp_path / "a.tif", VALUES, transform=turned))[:, 10:, 5:]
    result = to_dataset(make_job(array), like=array)
    for transform in (grid_of(array).transform, grid_of(result).transform, result.label.rio.transform()):
        assert transform.almost_equals(turned * Affine.translation(5, 10))
    points = [GroundControlPoint(row, column, column * 3, -row * 3) for row, column in ((0, 0), (70, 0), (0, 90))]
    array = open_scene(write_raster(tmp_path / "b.tif", VALUES, transform=None, gcps=points))
    assert as_scene(array).sources
    grid = grid_of(to_dataset(make_job(array[:, 10:, 5:]), like=array[:, 10:, 5:]))
    assert (grid.gcps[1].row, grid.gcps[1].col, grid.gcps[1].y, grid.crs) == (60, -5, -210, UTM["crs"])


@pytest.mark.parametrize("changed", [False, True])
def test_the_graph_of_a_huge_scene_is_small_and_holds_no_pixels(tmp_path, changed):
    size = {"height": 100_000, "width": 100_000, "count": 4, "dtype": "uint16", "nodata": 0}
    blocks = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True}
    with rasterio.open(tmp_path / "a.tif", "w", driver="GTiff", **size, **blocks, **UTM) as file:
        file.write(pixels(4, 512, 512), window=((0, 512), (0, 512)))
    with no_computing():
        array = open_scene(tmp_path / "a.tif", chunks=2048 if changed else None)
        result = to_dataset(make_job(array + 0 if changed else array, tile=512), like=array)
    assert result.label.data.npartitions < 2500
    assert len(pickle.dumps(result.label.data)) < 2_000_000
