"""Files on a web server are read by window, and a read that fails never becomes a gap."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from numpy.testing import assert_array_equal

from hemseg import HemsegError, open_scene
from hemseg.io.read.adapters import as_scene
from hemseg.tiling.grid import Window
from tests.helpers import hemseg, write_raster
from tests.products.server import fail, sent, served
from tests.rasters.jobs import observed, pixels
from tests.rasters.test_object_storage import bucket, endpoint  # noqa: F401

VALUES = pixels(3, 1024, 1024)
FAR = Window(800, 300, 900, 400)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A tiled file, and its URL."""
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    path = write_raster(tmp_path / "a.tif", VALUES, nodata=0, tiled=True, blockxsize=256, blockysize=256)
    with served(tmp_path) as url:
        yield path, f"{url}/a.tif"


def test_only_the_windows_that_are_needed_are_fetched(site):
    path, url = site
    array = open_scene(url, aoi=shapely.box(503_000, 5_391_000, 504_000, 5_392_000))
    assert_array_equal(array, VALUES[:, *FAR.slices])
    assert sent(path) < path.stat().st_size / 8


@pytest.mark.parametrize("how", ["503", "429", "slow", "cut"])
def test_a_passing_failure_changes_nothing(site, how):
    path, url = site
    scene = as_scene(open_scene(url, nodata=0))
    fail(path, 1, how)
    assert_array_equal(observed(scene), VALUES)
    assert Path(f"{path}.failures").read_text().startswith("0")


@pytest.mark.parametrize("how", ["503", "404", "403", "cut", "page", "silent"])
@pytest.mark.parametrize("behind_vrt", [False, True])
def test_a_read_that_fails_is_an_error_and_can_be_repeated(site, tmp_path, monkeypatch, how, behind_vrt):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "1")
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0" if how == "silent" else "2")
    path, url = site
    url = f"{url}?token=secret"
    if behind_vrt:
        rasterio.shutil.copy(f"/vsicurl/{url}", url := tmp_path / "a.vrt", driver="VRT")
    scene = as_scene(open_scene(url, nodata=0))
    fail(path, 99, how)
    for _ in range(1 if how == "silent" else 3):
        with pytest.raises(HemsegError, match=r"cannot read.*a\.") as caught:
            scene.read(FAR)
    assert "secret" not in str(caught.value)
    fail(path, 0)
    if not behind_vrt:  # for which GDAL may remember a bad reply
        assert_array_equal(scene.read(FAR), VALUES[:, *FAR.slices])


@pytest.mark.parametrize("sidecar", ["a.tif.msk", "a.tif.aux.xml"])
def test_a_sidecar_that_cannot_be_fetched_is_not_taken_for_absent(site, tmp_path, sidecar):
    path, url = site
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(np.tri(1024, dtype=bool))
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    fail(tmp_path / sidecar, 99)
    with pytest.raises(HemsegError, match="cannot open"):
        as_scene(url)


def test_a_failed_run_leaves_no_map(site, tmp_path):
    path, url = site
    fail(path, 999)
    assert (
        "cannot open"
        in hemseg("classify", f"/vsicurl/{url}", "--classes", 2, "-o", tmp_path / "map.tif", code=1).output
    )
    assert not (tmp_path / "map.tif").exists()


def test_a_zarr_store_in_a_bucket(bucket, tmp_path):  # noqa: F811
    array = open_scene(write_raster(tmp_path / "a.tif", pixels(), ("B2", "B3", "B4")))
    array.to_dataset("band").to_zarr(
        f"{bucket}/scene.zarr", zarr_format=2, storage_options={"skip_instance_cache": True}
    )
    scene = as_scene(f"{bucket}/scene.zarr")
    assert (scene.bands, scene.grid) == (("B2", "B3", "B4"), as_scene(array).grid)
    assert_array_equal(observed(scene), pixels())
    with pytest.raises(HemsegError, match="cannot open s3://"):
        as_scene(f"{bucket}/none.zarr")
