"""The resampler against GDAL's warper and exact projection."""

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Transformer
from rasterio.crs import CRS
from rasterio.transform import from_origin
from rasterio.warp import reproject

from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.resampling import Resampler

UTM = Grid(150, 170, from_origin(500_000, 5_400_000, 10, 10), CRS.from_epsg(32630))
DEGREES = CRS.from_epsg(4326)
SOURCES = {
    "coarser": Grid(60, 50, from_origin(500_103, 5_400_051, 30, 30), UTM.crs),
    "finer": Grid(2000, 2000, from_origin(499_990.2, 5_400_000.2, 0.7, 0.7), UTM.crs),
    "rotated": Grid(90, 90, UTM.transform * Affine.rotation(20) * Affine.scale(2), UTM.crs),
    "degrees": Grid(50, 80, from_origin(-3.003, 48.752, 2e-4, 2e-4), DEGREES),
}


def reader(values):
    return lambda window: values[..., *window.slices].copy()


@pytest.mark.parametrize("name", SOURCES)
def test_nearest_agrees_with_gdal_in_any_window(name):
    source = SOURCES[name]
    codes = np.random.default_rng(0).integers(1, 999, source.shape, "int16")
    right = np.zeros(UTM.shape, "int16")
    places = {"src_transform": source.transform, "src_crs": source.crs, "dst_transform": UTM.transform}
    reproject(codes, right, dst_crs=UTM.crs, **places)
    resampler = Resampler(source, UTM)
    whole = resampler.nearest(reader(codes), UTM.whole, 0)
    assert 0.1 < (right > 0).mean() < 1 and (whole == right).mean() > 0.99
    for window in UTM.tiles(37, 61):
        assert_array_equal(resampler.nearest(reader(codes), window, 0), whole[window.slices])


def test_a_world_raster_is_read_across_the_antimeridian():
    world = Grid(180, 360, from_origin(-180, 90, 1, 1), DEGREES)
    fiji = Grid(100, 100, from_origin(600_000, 8_300_000, 5000, 5000), CRS.from_epsg(32760))
    columns = Resampler(world, fiji).nearest(reader(np.indices(world.shape)[1]), fiji.whole, -1)
    xs, ys = fiji.transform * (np.indices(fiji.shape)[::-1] + 0.5)
    longitudes, _ = Transformer.from_crs(32760, 4326, always_xy=True).transform(xs, ys)
    assert {0, 359} <= set(columns.flat) and (columns == np.floor(longitudes + 180)).mean() > 0.995


def test_a_finer_raster_in_another_crs_is_averaged():
    source = Grid(1500, 2500, from_origin(-3.001, 48.754, 1e-5, 1e-5), DEGREES)
    noise = np.random.default_rng(0).normal(5, 1, (1, *source.shape)).astype("float32")
    values = Resampler(source, UTM).average(reader(noise), Window(10, 10, 90, 90))
    assert_allclose(values.mean(), 5, atol=0.01)
    assert values.std() < 0.15
