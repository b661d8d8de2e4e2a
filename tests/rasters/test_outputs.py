"""Outputs, read back with GDAL and xarray."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.read.adapters import as_scene
from hemseg.io.write import cog
from hemseg.io.write.outputs import check_formats, write_job
from hemseg.legend import Legend
from hemseg.tiling.execution import running_on
from tests.helpers import ROOT, UTM, read_raster, tiff_contents, write_raster
from tests.rasters.jobs import LEGEND, expected, make_job, pixels, whole

LAYERS = ("label", "probability", "entropy")


def write_all(job, folder, suffix=".tif"):
    folder.mkdir(exist_ok=True)
    paths = {name: folder / f"{name}{suffix}" for name in LAYERS}
    write_job(job, paths, "test")
    return paths


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", pixels(), nodata=7)


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nc"])
def test_every_format_reads_back_with_gdal_and_hemseg(scene, tmp_path, suffix):
    (calls := tmp_path / "calls").mkdir()
    job = make_job(scene, calls=calls)
    paths, right = write_all(job, tmp_path / "out", suffix), expected(job)
    assert len(list(calls.iterdir())) == len(job.windows())
    assert {path.name for path in (tmp_path / "out").iterdir()} - {"label.tif.aux.xml"} == {
        p.name for p in paths.values()
    }
    for name, path in paths.items():
        with rasterio.open(path) as file:
            assert (file.crs, file.transform) == tuple(UTM.values())
            values = file.read(masked=True).astype(float).filled(0 if name == "label" else np.nan) * file.scales[0]
            assert_allclose(values.squeeze(), right[name], atol=5.1e-5)
    classes, shares = open_map(paths["label"]), as_scene(paths["probability"])
    assert (classes.legend, classes.nodata, classes.grid) == (LEGEND, 0, job.scene.grid)
    assert shares.bands == LEGEND.names
    assert_allclose(whole(shares), right["probability"], atol=5.1e-5)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_stores_follow_cf(scene, tmp_path, suffix):
    paths = write_all(job := make_job(scene), tmp_path, suffix)
    label = xr.load_dataset(paths["label"], decode_coords="all", mask_and_scale=False).label
    assert_array_equal(label, expected(job)["label"], strict=True)
    assert list(label.flag_values) == list(LEGEND.codes) and len(label.flag_meanings.split()) == 3
    assert (label.encoding["grid_mapping"], label.rio.crs, label.rio.nodata) == ("spatial_ref", UTM["crs"], 0)
    shares = xr.load_dataset(paths["probability"]).probability
    assert_allclose(shares.sel({"class": "Forêt"}), expected(job)["probability"][0], atol=5.1e-5)


@pytest.mark.parametrize("tile", [64, 128, 333, 384, 512, 2000])
def test_a_geotiff_is_cloud_optimized_for_any_tiles_and_the_same_for_any_workers(tmp_path, monkeypatch, tile):
    monkeypatch.setattr(cog, "_BATCH_BYTES", 100_000)
    scene, contents = write_raster(tmp_path / "scene.tif", pixels(1, 2051, 270), nodata=7), []
    for workers in (1, 3):
        with running_on(workers):
            paths = write_all(job := make_job(scene, tile), tmp_path / "out")
        contents.append([tiff_contents(path) for path in paths.values()])
    assert contents[0] == contents[1]
    for name, right in expected(job).items():
        for level, step in enumerate((1, 2, 4, 8) if name == "label" else (1, 4, 8)):
            with rasterio.open(paths[name], **({"overview_level": level - 1} if level else {})) as file:
                values = file.read(masked=True).astype(float).filled(0 if name == "label" else np.nan).squeeze()
            assert_allclose(values * (1e-4 if name == "probability" else 1), right[..., ::step, ::step], atol=5.1e-5)
    for path in paths.values():
        content = path.read_bytes()
        with tifffile.TiffFile(path) as file:
            assert all(page.is_tiled and page.compression == 8 for page in file.pages)
            blocks = [
                each for page in file.pages[::-1] for each in zip(page.dataoffsets, page.databytecounts, strict=True)
            ]
            end = blocks[0][0] - 4
            assert all(tag.valueoffset < end for page in file.pages for tag in page.tags)
        for start, size in blocks:  # in order, each after its size and before its last four bytes again
            assert content[end:start] == size.to_bytes(4, "little")
            end = start + size + 4
            assert content[end - 8 : end - 4] == content[end - 4 : end]
        assert end == len(content)


def test_a_large_geotiff_is_a_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(cog, "_BIG", 0)
    paths = write_all(job := make_job(write_raster(tmp_path / "scene.tif", pixels(1, 600, 300)), 256), tmp_path)
    with rasterio.open(paths["entropy"]) as file:
        assert_array_equal(file.read(1), expected(job)["entropy"])
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [4])
    assert paths["entropy"].read_bytes()[:3] == b"II+"


@pytest.mark.parametrize("crs", ["+proj=eqearth +lon_0=11", "+proj=ob_tran +o_proj=longlat +o_lat_p=39 +lon_0=18"])
def test_a_crs_that_geotiff_has_no_keys_for_is_kept(tmp_path, crs):
    job = make_job(write_raster(tmp_path / "scene.tif", pixels(), crs=crs + " +datum=WGS84"))
    for path in write_all(job, tmp_path).values():
        with rasterio.open(path) as file:
            assert file.crs and file.crs == job.scene.grid.crs
    assert "Forêt" in (tmp_path / "label.tif.aux.xml").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("gdalinfo"), reason="gdalinfo is not installed")
def test_gdalinfo_reads_every_layer_and_shows_names_and_colours(scene, tmp_path):
    for path in reversed(write_all(make_job(scene), tmp_path).values()):
        done = subprocess.run(["gdalinfo", "-json", "-checksum", path], capture_output=True, check=True)
        info = json.loads(done.stdout)
        with rasterio.open(path) as file:
            assert [band["checksum"] for band in info["bands"]] == list(map(file.checksum, file.indexes))
        assert done.stderr == b""
    (band,) = info["bands"]
    assert tuple(band["categories"][code] for code in LEGEND.codes) == LEGEND.names
    assert (band["colorTable"]["entries"][3], band["noDataValue"]) == ([16, 32, 48, 255], 0)
    assert info["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"


@pytest.mark.parametrize("codes", [(0, 1), (0, 255), (111, 311, 512), range(1, 256)])
def test_codes_are_kept_and_the_legend_outlives_its_sidecar(scene, tmp_path, codes):
    legend = Legend.of(codes, {codes[0]: 'a "b" &amp; <c>\x01'})
    paths = write_all(job := make_job(scene, legend=legend), tmp_path)
    assert_array_equal(read_raster(paths["label"]), expected(job)["label"], strict=True)
    assert len(read_raster(paths["probability"])) == len(codes)
    (tmp_path / "label.tif.aux.xml").unlink()
    assert (open_map(paths["label"]).legend, open_map(paths["label"]).nodata) == (legend, legend.nodata)


ONE, ACROSS, DOWN = (row.tolist() for row in np.eye(20)[:3])
GRIDS = {
    "rotated": {"transform": UTM["transform"] * Affine.rotation(20)},
    "south-up": {"transform": Affine(10, 0, 500_000, 0, 10, 5_400_000)},
    "no crs": {"crs": None},
    "plain": {"crs": None, "transform": None},
    "gcps": {"transform": None, "gcps": [GroundControlPoint(r, c, c, -r) for r, c in ((0, 0), (9, 0), (0, 9))]},
    "rpcs": {
        "crs": None,
        "transform": None,
        "rpcs": RPC(0, 100, 45, 0.5, ONE, DOWN, 35, 35, 15, 0.5, ONE, ACROSS, 45, 45),
    },
}


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nc"])
@pytest.mark.parametrize("case", [*GRIDS, (257, 131), (1, 40), (3, 2), (40, 129)])
def test_odd_grids_are_kept(tmp_path, case, suffix):
    values = pixels() if case in GRIDS else pixels(1, *case)
    job = make_job(write_raster(tmp_path / "scene.tif", values, **GRIDS.get(case, {})), tile=128)
    write_job(job, {"label": tmp_path / f"map{suffix}"}, "test")
    classes, grid = open_map(tmp_path / f"map{suffix}"), job.scene.grid
    assert classes.grid == grid
    if case == "no crs" or (case == "rotated" and suffix != ".zarr"):
        with rasterio.open(tmp_path / f"map{suffix}") as file:
            assert file.transform.almost_equals(grid.transform)
            assert_array_equal(file.read(1), expected(job)["label"])
    if case == "rpcs":
        assert classes.grid.rpcs.samp_num_coeff == ACROSS
    assert [(p.row, p.col, p.x, p.y) for p in classes.grid.gcps] == [(p.row, p.col, p.x, p.y) for p in grid.gcps]
    assert_array_equal(classes.read(grid.whole), expected(job)["label"])


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nc"])
def test_an_all_nodata_scene_leaves_nothing_but_one_valid_pixel_is_a_map(tmp_path, suffix):
    values = np.full((70, 90), np.nan)
    with pytest.raises(HemsegError, match="every pixel of the array is nodata"):
        write_all(make_job(values), tmp_path, suffix)
    assert not list(tmp_path.iterdir())
    values[40, 50] = 1
    classes = open_map(write_all(make_job(values), tmp_path, suffix)["label"])
    assert np.count_nonzero(classes.read(classes.grid.whole)) == 1


def test_formats_are_checked_early(monkeypatch):
    check_formats(["a.TIF", None, "b.zarr", "c.nc"])
    with pytest.raises(HemsegError, match=r"map\.png; end it in"):
        check_formats({"label": "map.png"})
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(HemsegError, match="'netcdf' extra"):
        check_formats(["map.nc"])


def test_geotiff_to_geotiff_needs_no_heavy_library(scene, tmp_path):
    script = f"""
import sys
from hemseg.io.labels.maps import open_map
from hemseg.io.write.outputs import write_job
from tests.rasters.jobs import make_job
write_job(make_job({str(scene)!r}), {{"label": {str(tmp_path / "map.tif")!r}}}, "test")
open_map({str(tmp_path / "map.tif")!r})
print(*{{"xarray", "pandas", "dask.array", "pyproj", "zarr", "numba"}} & set(sys.modules))"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, cwd=ROOT).stdout.strip() == b""
    )


def test_a_geotiff_reads_the_same_by_ranges_over_http(tmp_path, monkeypatch):
    """There GDAL relies on the order of the blocks, and on the sizes written before them."""
    paths = write_all(make_job(write_raster(tmp_path / "scene.tif", pixels(1, 700, 600)), 256), tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, "-u", "-c", _RANGE_SERVER]  # GDAL may hold the GIL while it waits
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline())
            for path in paths.values():
                with rasterio.open(f"http://127.0.0.1:{port}/{path.name}") as remote, rasterio.open(path) as local:
                    for part in (
                        {"indexes": local.count},
                        {"window": ((200, 600), (0, 300))},
                        {"out_shape": (350, 300)},
                    ):
                        assert_array_equal(remote.read(**part), local.read(**part))
        finally:
            server.kill()


_RANGE_SERVER = """
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

class Ranges(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers:
            return self.send_error(404)
        whole = Path(self.translate_path(self.path)).read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = whole[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)

server = ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port)
server.serve_forever()
"""
