import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine
from pyproj import Transformer
from scipy import ndimage

from hemseg import HemsegError, open_samples
from hemseg.samples import masks
from hemseg.tiling.execution import running_on
from hemseg.tiling.grid import Grid, Window
from tests.helpers import UTM, write_raster
from tests.samples.drawing import check_contract, codes_of, same_partition, utm_grid


def blobs(shape, share, seed=0, smoothness=3):
    """Winding patches of three classes, which touch each other."""
    rng = np.random.default_rng(seed)
    height, kind = (ndimage.gaussian_filter(rng.normal(size=shape), each) for each in (smoothness, 2 * smoothness))
    codes = 1 + np.digitize(kind, np.quantile(kind, [1 / 3, 2 / 3]))
    return (codes * (height <= np.quantile(height, share))).astype("uint8")


@pytest.mark.parametrize(("shape", "smoothness"), [((600, 1100), 4), ((530, 520), 0), ((1, 700), 2), ((700, 1), 2)])
def test_regions_of_a_sparse_mask_are_its_connected_patches(shape, smoothness):
    mask = blobs(shape, 0.2, smoothness=smoothness)
    samples = open_samples(mask, utm_grid(*shape))
    assert (samples.kind, samples.block, samples.points) == ("sparse mask", None, None)
    assert np.array_equal(codes_of(samples), mask)
    regions = samples.regions(samples.grid.whole)
    for code in (1, 2, 3):
        assert same_partition(regions[mask == code], ndimage.label(mask == code, np.ones((3, 3)))[0][mask == code])
    check_contract(samples)


def test_regions_of_a_dense_map_are_parts_of_blocks():
    mask = blobs((700, 600), 0.9)
    samples = open_samples(mask, utm_grid(700, 600))
    assert (samples.kind, samples.block) == ("dense map", 32)
    assert np.array_equal(codes_of(samples), mask)
    rows, columns = np.indices(mask.shape) // 32
    assert same_partition(samples.regions(samples.grid.whole)[mask > 0], (1000 * rows + 10 * columns + mask)[mask > 0])
    check_contract(samples)


def test_a_mask_too_fragmented_to_hold_stays_in_its_file(monkeypatch):
    monkeypatch.setattr(masks, "MAX_RUNS", 100)
    mask = blobs((600, 90), 0.1)
    samples = open_samples(mask, utm_grid(600, 90))
    assert (samples.kind, samples.block) == ("sparse mask", 16)
    assert np.array_equal(codes_of(samples), mask)


@pytest.mark.parametrize("share", [0.1, 0.9])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint8", 255), ("int16", -9999), ("uint16", 65535), ("float32", np.nan)]
)
def test_zero_is_a_class_when_another_value_is_nodata(tmp_path, dtype, nodata, share):
    mask = blobs((60, 80), share)
    path = write_raster(tmp_path / "m.tif", np.array([nodata, 0, 111, 200], dtype)[mask], nodata=nodata)
    samples = open_samples(path, utm_grid())
    assert samples.legend.codes == (0, 111, 200)
    assert np.array_equal(samples.read(samples.grid.whole), mask.astype(int) - 1)
    assert samples.sources == (path,)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_zero_is_unlabelled_when_no_nodata_is_declared(tmp_path, dtype):
    mask = blobs((60, 80), 0.2).astype(dtype)
    for source in (
        write_raster(tmp_path / "m.tif", mask),
        mask,
        np.ma.array(mask),
        xr.DataArray(mask, dims=("y", "x")),
    ):
        assert open_samples(source, utm_grid()).legend.codes == (1, 2, 3)


def test_large_codes_are_kept():
    mask = np.array([0, 111, 311, 512])[blobs((60, 80), 0.2)]
    assert np.array_equal(codes_of(open_samples(mask, utm_grid())), mask)


def test_arrays_of_every_kind_give_the_same_samples():
    mask = blobs((60, 80), 0.2)
    scene = np.ones((3, 60, 80))
    for source in (np.ma.masked_equal(mask, 0), np.where(mask, mask, np.nan), xr.DataArray(mask, dims=("y", "x"))):
        assert np.array_equal(codes_of(open_samples(source, like=scene)), mask)


@pytest.mark.parametrize("share", [0.1, 1])
def test_a_mask_on_a_coarser_grid_is_resampled_and_pickles(tmp_path, share):
    mask = blobs((20, 200), share)
    shifted = UTM["transform"] * Affine.translation(9, -6) * Affine.scale(3)
    samples = open_samples(write_raster(tmp_path / "m.tif", mask, transform=shifted), utm_grid(700, 600))
    expected = np.zeros((700, 600), int)
    expected[:54, 9:] = mask.repeat(3, 0).repeat(3, 1)[6:, :591]
    assert np.array_equal(codes_of(pickle.loads(pickle.dumps(samples))), expected)
    assert samples.kind == ("dense map" if share == 1 else "sparse mask")
    check_contract(samples)


def test_a_finer_mask_gives_the_code_under_each_centre(tmp_path):
    mask = blobs((300, 400), 1)
    path = write_raster(tmp_path / "m.tif", mask, transform=UTM["transform"] * Affine.scale(0.2))
    assert np.array_equal(codes_of(open_samples(path, utm_grid())), mask[2::5, 2::5])


def test_a_south_up_mask_is_turned_over(tmp_path):
    mask = blobs((60, 80), 0.2)
    path = write_raster(tmp_path / "m.tif", mask[::-1], transform=UTM["transform"] * Affine(1, 0, 0, 0, -1, 60))
    assert np.array_equal(codes_of(open_samples(path, utm_grid())), mask)


@pytest.mark.parametrize("transform", [Affine(4e-4, 0, -3.02, 0, -4e-4, 48.77), Affine(2, 0, -180, 0, -1, 90)])
def test_a_local_or_world_mask_in_degrees_is_reprojected(tmp_path, transform):
    mask = blobs((180, 180), 1)
    path = write_raster(tmp_path / "m.tif", mask, crs="EPSG:4326", transform=transform)
    centres = UTM["transform"] * tuple(np.indices((60, 80))[::-1] + 0.5)
    columns, rows = ~transform * Transformer.from_crs(UTM["crs"], 4326, always_xy=True).transform(*centres)
    assert (codes_of(open_samples(path, utm_grid())) == mask[rows.astype(int), columns.astype(int)]).mean() > 0.995


def test_category_names_are_read(tmp_path):
    path = write_raster(tmp_path / "m.tif", blobs((60, 80), 0.2))
    names = "".join(f"<Category>{name}</Category>" for name in ("", "Forêt", "Shrub &amp; grass", "Eau", "Unused"))
    band = f'<PAMRasterBand band="1"><CategoryNames>{names}</CategoryNames></PAMRasterBand>'
    (tmp_path / "m.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>", encoding="utf-8")
    samples = open_samples(path, utm_grid())
    assert samples.legend.names == ("Forêt", "Shrub & grass", "Eau")
    assert "Shrub & grass" in repr(samples)
    assert "sparse mask" in repr(samples)


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"transform": Affine(10, 0, 0, 0, -10, 600)}, r"(?s)wholly outside.*x 0 to 800.*x 500000 to 500800"),
        ({"crs": "EPSG:32631"}, r"(?s)wholly outside.*EPSG:32631.*EPSG:32630"),
        ({"crs": None, "transform": Affine(1, 0, 7, 0, -1, 60)}, r"(?s)has no CRS.*x 7 to 87.*x 500000 to 500800"),
    ],
)
def test_a_misplaced_mask_shows_both_extents(tmp_path, profile, message):
    with pytest.raises(HemsegError, match=message):
        open_samples(write_raster(tmp_path / "m.tif", blobs((60, 80), 0.2), **profile), utm_grid())


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((60, 80), int), "labels no pixel"),
        (np.arange(4800).reshape(60, 80), "limit is 255 classes"),
        (np.full((60, 80), -9), "value -9.*--unlabelled"),
        (np.ones((80, 60), int), "60 × 80 px and the scene 80 × 60"),
    ],
)
def test_unusable_masks_are_refused(mask, message):
    with pytest.raises(HemsegError, match=message):
        open_samples(mask, utm_grid())


def test_samples_pass_through_only_on_their_own_grid():
    samples = open_samples(blobs((60, 80), 0.2), utm_grid())
    assert open_samples(samples, utm_grid()) is samples
    with pytest.raises(HemsegError, match="another grid"):
        open_samples(samples, Grid(60, 81))


def test_a_large_mask_is_never_held_whole(tmp_path):
    shape, window = (32768, 8192), Window(9000, 1000, 9040, 1050)
    layout = {"height": shape[0], "width": shape[1], "count": 1, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    with rasterio.open(tmp_path / "m.tif", "w", **layout, **UTM) as target:
        target.write(np.full(window.shape, 7, "uint8"), 1, window=window.ranges)
    tracemalloc.start()
    with running_on(workers=2):
        samples = open_samples(tmp_path / "m.tif", utm_grid(*shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples.totals.tolist() == [2000]
    assert peak < np.prod(shape) / 2


def test_a_raster_mask_needs_no_heavy_library(tmp_path):
    path = write_raster(tmp_path / "m.tif", blobs((60, 80), 0.2))
    script = (
        "import sys, hemseg; from hemseg.samples.splits import holdout;"
        "holdout(hemseg.open_samples(sys.argv[1], like=sys.argv[1]), 0.3, 0); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "xarray", "shapely", "pyproj", "pyogrio", "scipy.ndimage"} & set(loaded.split())
