"""`hemseg polygons`, against GDAL's polygons and masks, and GEOS's checks."""

import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Geod
from rasterio import features
from rasterio.control import GroundControlPoint

import hemseg as api
from hemseg.delivery import outlines
from hemseg.io.write.outputs import write_job
from tests.helpers import UTM, hemseg, write_raster
from tests.rasters.jobs import LEGEND, expected, make_job, pixels
from tests.scenes import observe, patches, plots

TRANSFORM = UTM["transform"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_polygons_are_valid_meet_exactly_and_are_those_of_gdal(monkeypatch, seed):
    monkeypatch.setattr(outlines, "_STRIP_PIXELS", 0)
    monkeypatch.setattr(outlines, "_BATCH_RUNS", 200)
    rng, shape = np.random.default_rng(seed), [(40, 50), (600, 7), (1, 30), (30, 1), (257, 20)][seed % 5]
    codes = rng.choice(4, shape, p=[0.1, 0.6, 0.2, 0.1] if seed < 5 else [0, 0.55, 0.45, 0]).astype("uint8")
    transform = TRANSFORM * [Affine.identity(), Affine.rotation(17), Affine.scale(1, -2)][seed % 3]
    found = api.polygons(write_raster("map.tif", codes, nodata=0, transform=transform))
    assert found.is_valid.all() and shapely.coverage_is_valid(found.geometry.to_numpy())
    assert len(found) == len(list(features.shapes(codes, codes > 0, connectivity=4)))
    burnt = features.rasterize(zip(found.geometry, found.code, strict=True), shape, transform=transform)
    assert_array_equal(burnt, codes)
    assert_allclose(found.area_ha, found.area / 1e4, rtol=1e-6)
    assert_allclose(found.area_ha.sum(), (codes > 0).sum() * abs(transform.determinant) / 1e4)


def test_the_geopackage_has_names_hectares_confidence_and_a_style(monkeypatch):
    monkeypatch.setattr(outlines, "_BATCH_RUNS", 1000)
    job = make_job(write_raster("scene.tif", pixels(), nodata=7))
    write_job(job, {"label": "map.tif", "probability": "p.tif"}, "")
    hemseg("polygons", "map.tif", "-o", "map.gpkg", "--probabilities", "p.tif")
    found = gpd.read_file("map.gpkg", layer="map")
    assert list(found) == ["class", "code", "area_ha", "confidence", "geometry"] and found.crs == UTM["crs"]
    assert dict(zip(found.code, found["class"], strict=True)) == dict(zip(LEGEND.codes, LEGEND.names, strict=True))
    assert found.area_ha.sum() == pytest.approx((expected(job)["label"] > 0).sum() / 100)
    with closing(sqlite3.connect("map.gpkg")) as database:
        ((table, default, style),) = database.execute("SELECT f_table_name, useAsDefault, styleQML FROM layer_styles")
    style = ElementTree.fromstring(style)
    assert (table, default, style.find("renderer-v2").get("attr")) == ("map", 1, "code")
    assert tuple(category.get("label") for category in style.iter("category")) == LEGEND.names
    assert style.find(".//symbol[@name='3']//Option[@name='color']").get("value") == "16,32,48,255"


def test_hectares_in_degrees_and_none_without_a_crs():
    codes = patches(0, (40, 50))
    found = api.polygons(write_raster("a.tif", codes, crs="EPSG:4326", transform=Affine(0.01, 0, 5, 0, -0.01, 60)))
    areas = [abs(Geod(ellps="WGS84").geometry_area_perimeter(shape)[0]) / 1e4 for shape in found.segmentize(0.01)]
    assert_allclose(found.area_ha, areas, rtol=1e-4)
    plain = api.polygons(codes)
    assert plain.crs is None and plain.area_ha.isna().all() and plain.area.sum() == codes.size


@pytest.fixture
def mapped():
    """Codes 1 to 4 with a strip of nodata, and probabilities in percent whose bands are named and out of order."""
    codes = patches(1, (600, 530), 4, 6)
    chances = np.random.default_rng(0).dirichlet(np.ones(4), codes.shape).T.swapaxes(1, 2)
    chances = (chances + 0.3 * (codes == np.arange(1, 5)[:, None, None])) / 1.3
    codes[:, :20] = 0
    write_raster("map.tif", codes, nodata=0)
    write_raster("p.tif", 100 * chances[::-1].astype("float32"), [f"class {code}" for code in (4, 3, 2, 1)])
    return codes, chances


def inside(shape, codes):
    return features.geometry_mask([shape], codes.shape, TRANSFORM, invert=True) & (codes > 0)


def test_a_polygons_confidence_is_the_mean_probability_of_its_class(mapped, monkeypatch):
    monkeypatch.setattr(outlines, "_STRIP_PIXELS", 0)
    codes, chances = mapped
    for row in api.polygons("map.tif", probabilities="p.tif")[::9].itertuples():
        assert row.confidence == pytest.approx(chances[row.code - 1][inside(row.geometry, codes)].mean(), abs=1e-4)


@pytest.mark.parametrize("probabilities", [None, "p.tif"])
def test_each_parcel_takes_the_class_with_most_votes(mapped, probabilities):
    (codes, chances), rng = mapped, np.random.default_rng(0)
    centres = shapely.points(np.transpose(TRANSFORM * (rng.uniform(20, 530, 40), rng.uniform(0, 600, 40))))
    shapes = shapely.buffer(centres, rng.uniform(30, 900, 40))  # some overlap, and some reach off the map
    shapes[0], shapes[1] = shapes[0] - centres[0].buffer(20), shapes[1] | shapes[2]
    parcels = gpd.GeoDataFrame({"owner": np.arange(40)}, index=np.arange(40)[::-1], geometry=shapes, crs=UTM["crs"])
    found = api.polygons("map.tif", parcels=parcels.to_crs(4326), probabilities=probabilities)
    assert found.index.equals(parcels.index) and found.crs == "EPSG:4326" and found.owner.equals(parcels.owner)
    assert_allclose(found.area_ha, parcels.area / 1e4, rtol=1e-6)
    for row, shape in zip(found.itertuples(), shapes, strict=True):
        own = inside(shape, codes)
        shares = chances[:, own].mean(1) if probabilities else np.bincount(codes[own], minlength=5)[1:] / own.sum()
        assert (row.code, row.pixels) == (shares.argmax() + 1, own.sum())
        assert row.confidence == pytest.approx(shares.max(), abs=1e-5)


def test_every_parcel_comes_back_with_its_own_fields(mapped):
    def box(column, side):
        return shapely.box(*TRANSFORM * (column, 100.1), *TRANSFORM * (column + side, 100.1 + side))

    shapes = [box(100.1, 0.2), box(5, 5), box(9000, 5), None, box(30, 1) | box(40, 1)]
    fields = {"Class": ["rye", None, "é", "d", "e"], "fid": [1.5] * 5, "sown": np.arange(5).astype("datetime64[s]")}
    gpd.GeoDataFrame(fields, geometry=shapes, crs=UTM["crs"]).to_file("parcels.geojson")
    assert "3 of 5 parcels" in hemseg("polygons", "map.tif", "--parcels", "parcels.geojson", "-o", "out.gpkg").output
    for found in (gpd.read_file("out.gpkg", layer="out"), api.polygons("map.tif", parcels="parcels.geojson")):
        assert found["class"].isna().tolist() == found.code.isna().tolist() == [False, True, True, True, False]
        assert (found.code[0], found.pixels.tolist()) == (mapped[0][100, 100], [1, 0, 0, 0, 2])
        assert (found.parcel_Class[2], found.parcel_fid[0], found.sown[3].second) == ("é", 1.5, 3)


def test_the_result_of_segment_brings_its_names_and_probabilities():
    truth = patches(0, (64, 80))
    scene = api.open_scene(write_raster("scene.tif", observe(truth)))
    found = api.polygons(api.Segmenter().fit(scene, plots(truth)).segment(scene))
    assert found.area_ha.sum() == pytest.approx(truth.size / 100) and found.confidence.between(0.25, 1).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("map.tif -o out.shp", ".gpkg"),
        ("p.tif -o out.gpkg", "4 bands"),
        ("empty.tif -o out.gpkg", "only nodata"),
        ("gcps.tif -o out.gpkg", "warp it first"),
        ("map.tif -o out.gpkg --probabilities map.tif", "one band for each class"),
        ("map.tif -o out.gpkg --probabilities empty.tif", "not on the grid"),
        ("map.tif -o out.gpkg --layer fields", "needs --parcels"),
        ("map.tif -o out.gpkg --parcels far.gpkg", "wholly outside"),
        ("map.tif -o out.gpkg --parcels p.tif", "cannot read polygons"),
        ("map.tif -o far.gpkg --parcels far.gpkg --overwrite", "would change the input"),
        ("map.tif -o far.gpkg", "--overwrite"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(mapped, tmp_path, line, message):
    write_raster("empty.tif", np.zeros((5, 5), "uint8"), nodata=0)
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (9, 0), (0, 9))]
    write_raster("gcps.tif", mapped[0], transform=None, gcps=points)
    gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 9, 9)], crs=UTM["crs"]).to_file("far.gpkg")
    before = sorted(tmp_path.iterdir())
    assert message in hemseg("polygons", *line.split(), code=1).output
    assert sorted(tmp_path.iterdir()) == before
