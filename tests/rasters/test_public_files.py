"""Public files, each odd in one way."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.io.write.outputs import write_job
from tests.helpers import DATA, needs_data, read_raster
from tests.rasters.jobs import expected, make_job, whole

pytestmark = needs_data


@pytest.mark.parametrize(
    ("name", "count", "black_is_nodata"),
    [
        *(
            (f"formats/{name}", 3, False)
            for name in ("RGB.byte.tif", "RGB2.byte.tif", "RGBA.uint16.tif", "cog_rgba.tif")
        ),
        *((f"formats/{name}", 3, False) for name in ("389225main_sw_1965_1024.jpg", "white-gemini-iv.vrt")),
        *((f"formats/{name}", 1, False) for name in ("float_nan.tif", "float_raster_with_nodata.tif", "rotated.tif")),
        *((f"formats/{name}", 1, False) for name in ("MODIS_ARRAY.nc", "TERRA_MODIS_012010_NDVI_2013-09-14.jp2")),
        ("formats/cog_scale.tif", 2, False),
        ("formats/corn-kernel-hyperspectral.raw", 580, False),
        ("formats/aquileia_s2.tif", 12, True),
        ("formats/cog_gcps.tif", 1, True),
        ("formats/lc.tif", 1, False),
        ("upstream/chiapas/LE70220491999322EDC01_stack.gtif", 7, False),
        ("upstream/leipzig/leipzig_raster.tif", 8, False),
    ],
)
def test_values_and_grid_agree_with_gdal_from_scene_to_map(tmp_path, name, count, black_is_nodata):
    job = make_job(DATA / name, tile=500)
    write_job(job, {"label": tmp_path / "map.tif"}, "test")
    with rasterio.open(DATA / name) as file, rasterio.open(tmp_path / "map.tif") as result:
        stored = file.read(masked=True)[:count]
        gaps = np.ma.getmaskarray(stored).any(0) | (black_is_nodata & (stored.data == 0).all(0))
        physical = stored.data * np.array(file.scales)[:count, None, None] + np.array(file.offsets)[:count, None, None]
        assert_allclose(whole(job.scene), np.where(gaps, np.nan, physical), rtol=1e-6)
        assert_array_equal(result.read(1), expected(job)["label"])
        assert result.transform.almost_equals(file.transform)
        assert bool(result.crs) == bool(file.crs) and (not file.gcps[0] or result.gcps[1] == file.gcps[1])
        assert [(p.row, p.col, p.x) for p in result.gcps[0]] == [(p.row, p.col, p.x) for p in file.gcps[0]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cint16.tif", "amplitude"),
        ("all-nodata.tif", "every pixel of all-nodata.tif is nodata"),
        ("corn-kernel-hyperspectral.hdr", "data file should be selected"),
        ("landsat_bands/LT52240631988227CUB02_MTL.txt", "MTL.txt as a raster"),
    ],
)
def test_files_that_give_no_map(tmp_path, name, message):
    with pytest.raises(HemsegError, match=message):
        write_job(make_job(DATA / "formats" / name, tile=512), {"label": tmp_path / "map.tif"}, "test")
    assert not list(tmp_path.iterdir())


def test_globs_skip_metadata():
    assert as_scene(DATA / "formats/landsat_bands/*").bands == tuple(f"B{n}" for n in range(1, 8))
    assert len(as_scene(DATA / "formats/corn-kernel*").bands) == 580
    zion = as_scene(DATA / "upstream/zion/landsat*")
    assert zion.bands == ("b2", "b3", "b4", "b5")
    assert_array_equal(whole(zion)[3], read_raster(DATA / "upstream/zion/landsat_b5.tif"))


def test_chiapas_can_be_masked_by_its_fmask_band():
    path = DATA / "upstream/chiapas/LE70220491999322EDC01_stack.gtif"
    assert_array_equal(whole(open_files([path], ReadOptions(mask=f"{path}:8"))), read_raster(path)[:7])


def test_variables_and_dates_become_bands():
    path = DATA / "formats/PLANET_SCOPE_3D.nc"
    scene = as_scene(path)
    assert [name.split()[0] for name in scene.bands] == ["blue", "blue", "green", "green"]
    assert scene.bands[0].startswith("blue 2016-12-19") and scene.grid.crs.to_epsg() == 32722
    with xr.open_dataset(path) as data:
        assert_allclose(whole(scene), np.concatenate([data.blue, data.green]), rtol=1e-6)
        assert_array_equal(whole(data), whole(scene))
    assert_array_equal(whole(f"NETCDF:{path}:green"), whole(scene)[2:])


def test_legends_of_other_tools():
    table, categories = (open_map(DATA / name).legend for name in ("formats/lc.tif", "upstream/zion/nlcd.tif"))
    assert table.names[table.codes.index(42)] == "Evergreen Forest"
    assert categories.names[categories.codes.index(4)] == "Forest"
    with rasterio.open(DATA / "upstream/zion/nlcd.tif") as file:
        assert categories.colours[categories.codes.index(4)] == "#" + bytes(file.colormap(1)[4][:3]).hex()
