"""One scene from many files: mosaics, other CRSs, side layers and areas of interest."""

import json
import zipfile

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Transformer
from rasterio.features import geometry_mask
from rasterio.transform import from_origin
from rasterio.vrt import WarpedVRT

from hemseg import HemsegError, info, open_scene
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.rasters import RasterFile
from hemseg.tiling.grid import Window
from tests.helpers import UTM, hemseg, write_raster
from tests.products import builders
from tests.rasters.jobs import observed, pixels

QUARTERS = [Window(0, 0, 40, 50), Window(0, 46, 40, 90), Window(40, 0, 70, 50), Window(40, 46, 70, 90)]


def write_part(path, values, window, *names, **profile):
    place = UTM["transform"] * Affine.translation(window.left, window.top)
    return write_raster(path, values[..., *window.slices], names or None, transform=place, **profile)


@pytest.mark.parametrize("name", ["e-{n}.tif", "flight_2020050{n}.tif"])
def test_tiles_are_joined_and_an_absent_one_is_nodata(tmp_path, name):
    paths = [write_part(tmp_path / name.format(n=n), pixels(), part) for n, part in enumerate(QUARTERS[::-1], 1)]
    scene = as_scene(paths)
    assert scene.grid.transform == UTM["transform"]
    assert_array_equal(observed(scene), pixels())
    assert_array_equal(scene.read(Window(30, 41, 55, 77)), pixels()[:, 30:55, 41:77])
    assert np.isnan(observed(paths[1:])).all(0).sum() == 30 * 40


def test_tiles_of_band_files_and_of_dates(tmp_path):
    values, halves = pixels(4), [Window(0, 0, 70, 50), Window(0, 46, 70, 90)]
    paths = [
        write_part(tmp_path / f"{tile}_{day}_{band}.tif", values[2 * step + place], half)
        for tile, half in zip("WE", halves, strict=True)
        for step, day in enumerate(("20240501", "20240601"))
        for place, band in enumerate(("B04", "B08"))
    ]
    assert_array_equal(observed(paths), values)
    partial = observed(paths[:6])  # the second date has its western tile alone
    assert_array_equal(partial[:2], values[:2])
    assert np.isnan(partial[2:, :, 50:]).all() and not np.isnan(partial[:, :, :50]).any()


def test_a_neighbour_supplies_what_clouds_hide(tmp_path):
    values = np.vstack([pixels(2), np.full((1, 70, 90), 4, "uint16")])
    clouded = values.copy()
    clouded[:, :10, 40:] = 9
    west = write_part(tmp_path / "w.tif", clouded, Window(0, 0, 70, 50), "B4", "B8", "SCL")
    east = write_part(tmp_path / "e.tif", values, Window(0, 44, 70, 90), "B4", "B8", "SCL")
    right = values[:2].astype("float32")
    right[:, :10, 40:44] = np.nan
    assert_array_equal(observed([west, east]), right)


def test_elevation_in_another_crs_is_warped_and_maps_nothing_alone(tmp_path):
    values = pixels()
    values[:, :20] = 0
    heights = np.random.default_rng(0).uniform(100, 900, (60, 80)).astype("float32")
    degrees = {"crs": "EPSG:4326", "transform": from_origin(-3.002, 48.755, 3e-4, 3e-4)}
    paths = [write_raster(tmp_path / "dem.tif", heights, **degrees), write_raster(tmp_path / "a.tif", values, nodata=0)]
    scene = as_scene(paths)
    with rasterio.open(paths[0]) as file, WarpedVRT(file, height=70, width=90, tolerance=1e-6, **UTM) as warped:
        right = warped.read(1)
    found = observed(scene)
    assert scene.grid.transform == UTM["transform"] and [band.side for band in scene.records] == [True, *[False] * 3]
    assert np.isnan(found[:, :20]).all() and (found[0] == right)[20:].mean() > 0.999


def test_a_tile_in_the_next_zone_is_warped_into_the_mosaic(tmp_path):
    def write_tile(name, crs, west, north):
        place = from_origin(west, north, 100, 100)
        xs, ys = place * (np.indices((60, 60))[::-1] + 0.5)
        return write_raster(
            tmp_path / name, Transformer.from_crs(crs, 32630).transform(xs, ys), crs=crs, transform=place
        )

    corner = Transformer.from_crs(32630, 32631).transform(720_000, 5_400_000)
    scene = as_scene([write_tile("w.tif", 32630, 715_000, 5_400_000), write_tile("e.tif", 32631, *corner)])
    values, centres = observed(scene), np.array(scene.grid.transform * (np.indices(scene.grid.shape)[::-1] + 0.5))
    assert 6400 < np.isfinite(values[0]).sum() < 6800 and np.nanmax(np.abs(values - centres)) < 60


TRIANGLE = shapely.Polygon([(500_103, 5_399_902), (500_604, 5_399_850), (500_300, 5_399_451)])


def write_area(path, shape=TRIANGLE):
    to_degrees = Transformer.from_crs(32630, 4326, always_xy=True).transform
    outline = shapely.transform(shape, lambda points: np.column_stack(to_degrees(*points.T)))
    path.write_text(json.dumps({"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(outline)}))
    return path


def test_an_area_of_interest_clips_the_scene(tmp_path):
    path, outside = write_raster(tmp_path / "a.tif", pixels()), geometry_mask([TRIANGLE], (70, 90), UTM["transform"])
    frame = pytest.importorskip("geopandas").GeoDataFrame(geometry=[TRIANGLE], crs=32630).to_crs(3857)
    for area in (write_area(tmp_path / "area.geojson"), TRIANGLE, frame):
        array = open_scene(path, aoi=area)
        assert array.rio.transform() == UTM["transform"] * Affine.translation(10, 9)
        assert_array_equal(array, np.where(outside, np.nan, pixels())[:, 9:55, 10:61])
    with pytest.raises(HemsegError, match=r"lies wholly outside a\.tif"):
        open_scene(path, aoi=write_area(tmp_path / "far.geojson", shapely.box(0, 0, 9, 9)))
    with pytest.raises(HemsegError, match="holds no polygon"):
        open_scene(path, aoi=write_area(tmp_path / "point.geojson", TRIANGLE.centroid))
    with pytest.raises(HemsegError, match="cannot read the area of interest"):
        open_scene(path, aoi=tmp_path / "none.gpkg")


def test_an_area_of_interest_in_the_forms_that_users_save(tmp_path):
    geopandas = pytest.importorskip("geopandas")
    path, frame = write_raster(tmp_path / "a.tif", pixels()), geopandas.GeoDataFrame(geometry=[TRIANGLE], crs=32630)
    for name in ("area.shp", "area.shp.zip", "area.fgb", "area.gpkg"):
        frame.to_file(tmp_path / name)
    frame.to_crs(4326).to_file(tmp_path / "doc.kml", driver="KML")
    with zipfile.ZipFile(tmp_path / "area.kmz", "w") as archive:
        archive.write(tmp_path / "doc.kml", "doc.kml")
    frame.buffer(50).to_file(tmp_path / "area.gpkg", layer="wider")
    for name in ("area.shp", "area.shp.zip", "area.fgb", "area.gpkg:area", "doc.kml", "area.kmz"):
        assert_array_equal(open_scene(path, aoi=tmp_path / name), open_scene(path, aoi=TRIANGLE))
    with pytest.raises(HemsegError, match="has the layers area, wider; name one"):
        open_scene(path, aoi=tmp_path / "area.gpkg")


def test_only_the_area_of_interest_is_read(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", np.tile(pixels(), (1, 20, 20)), tiled=True, blockxsize=256, blockysize=256)
    loads, load = [], RasterFile.load
    monkeypatch.setattr(RasterFile, "load", lambda *arguments: loads.append(arguments[2]) or load(*arguments))
    open_scene(path, aoi=shapely.box(505_200, 5_394_000, 506_000, 5_394_800)).compute()
    assert loads == [Window(512, 512, 768, 768)]


@pytest.mark.parametrize(
    "build",
    [
        builders.sentinel2,
        lambda folder: builders.archive(builders.sentinel2(folder), "zip"),
        lambda folder: builders.sentinel2(folder, "L1C", "20200615", "02.09"),
        lambda folder: builders.archive(builders.landsat(folder), "tar"),
        lambda folder: builders.landsat(folder, 5, 1),
        builders.hls,
        builders.stac_item,
    ],
)
def test_a_product_gives_reflectance_under_its_own_mask(tmp_path, build):
    product, names = build(tmp_path), ["red", "nir", "green"]
    right = np.array([builders.reflectance(name) for name in names])
    assert_allclose(open_scene(product, bands=names, resolution=10), np.where(builders.CLOUD, np.nan, right), atol=3e-3)
    assert np.isfinite(open_scene(product, mask="none")).all()


def test_products_of_several_dates_and_sensors_with_elevation(tmp_path):
    products = [builders.sentinel2(tmp_path), builders.landsat(tmp_path, 7, cloud=builders.CLOUD.T)]
    paths = [*products, builders.write(tmp_path / "dem.tif", 500 * builders.reflectance("dem"), 10)]
    array = open_scene(paths, bands="red,NDVI,dem")
    assert array.band.values.tolist() == [
        "2023-06-15 B04",
        "2023-06-20 SR_B3",
        "2023-06-15 NDVI",
        "2023-06-20 NDVI",
        "dem",
    ]
    assert_array_equal(np.isnan(array), [*[builders.CLOUD, builders.CLOUD.T] * 2, builders.CLOUD & builders.CLOUD.T])
    assert [band.side for band in as_scene(array[:, 1:]).records] == [False] * 4 + [True]
    text = hemseg("info", *paths).output
    assert "24 × 24 pixels of 10 m, in EPSG:32630" in text and "dem (side layer)" in text
    assert "2023-06-15  12     12.5%   12.5%" in text
    assert info(paths).nodata == (builders.CLOUD & builders.CLOUD.T).mean()


def test_an_index_needs_named_bands_and_some_need_reflectance(tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels())
    with pytest.raises(HemsegError, match="as in --bands nir=1,red=2,NDVI"):
        open_scene(path, bands="NDVI")
    with pytest.raises(HemsegError, match="SAVI needs reflectance"):
        open_scene(path, bands="nir=1,red=2,SAVI")
    nir, red = pixels()[:2] / 1000
    assert_allclose(
        open_scene(path, bands="nir=1,red=2,savi", scale=1e-3)[2], 1.5 * (nir - red) / (nir + red + 0.5), atol=1e-6
    )
