"""Published samples, against the masks that GDAL made of them."""

import csv

import numpy as np
import pytest

from hemseg import HemsegError, open_samples
from hemseg.samples.splits import holdout
from tests.helpers import DATA, needs_data, read_raster
from tests.samples.drawing import codes_of

pytestmark = needs_data
DENSE = ("indian_pines", "nc_landsat7", "slovenia_s2", "zion_landsat8")
SPARSE = ("amazon_landsat5", "amazon_s2", "chiapas_landsat7", "rachel_carson_s2")


def open_on(scene, source, **options):
    return open_samples(DATA / "scenes" / scene / source, like=DATA / "scenes" / scene / "scene.tif", **options)


def truth(scene):
    return read_raster(DATA / "scenes" / scene / "truth.tif")


@pytest.mark.parametrize("scene", DENSE + SPARSE)
def test_masks_are_read_as_they_are_and_can_be_split(scene):
    samples = open_on(scene, "truth.tif")
    assert np.array_equal(codes_of(samples), truth(scene))
    assert samples.kind == ("dense map" if scene in DENSE else "sparse mask")
    assert holdout(samples, 0.3, 0).train.totals.all()


@pytest.mark.parametrize(
    ("scene", "source", "field"),
    [
        ("amazon_landsat5", "training_polygons.gpkg", None),
        ("amazon_s2", "training_polygons.gpkg", None),
        ("chiapas_landsat7", "training_data.shp", "id"),
        ("chiapas_landsat7", DATA / "upstream/chiapas/training_data.zip", "id"),
        ("rachel_carson_s2", "rcr_landcover.shp", "Classname"),
    ],
)
def test_polygons_give_the_published_masks(scene, source, field):
    assert np.array_equal(codes_of(open_on(scene, source, field=field)), truth(scene))


def test_chiapas_contradicts_itself_so_its_field_must_be_named():
    with pytest.raises(HemsegError, match=r"(?s)id: 1, 2, 3, 4, 5.*class: barren, forest"):
        open_on("chiapas_landsat7", "training_data.shp")


def test_parcels_differ_from_their_mask_only_at_slivers():
    samples = open_on("slovenia_s2", "LULC.gpkg", field="LULC_NAME")
    assert samples.legend.names == ("artificial surface", "cultivated land", "forest", "grassland", "schrubland")
    codes = np.array([0, 5, 1, 2, 3, 4])[codes_of(samples)]
    assert (codes == truth("slovenia_s2")).mean() > 0.998


@pytest.mark.parametrize("source", ["train.tif", "landsat96_polygons.shp", "landsat96_points.shp"])
def test_north_carolina_samples_agree_with_the_map_they_came_from(source):
    codes = codes_of(open_on("nc_landsat7", source, field="id"))
    assert (codes == truth("nc_landsat7"))[codes > 0].mean() > 0.9


def test_a_land_cover_map_on_another_grid_keeps_its_names():
    samples = open_on("zion_landsat8", DATA / "upstream/zion/nlcd.tif")
    with (DATA / "scenes/zion_landsat8/classes.csv").open() as file:
        assert [name.lower() for name in samples.legend.names] == [row["name"] for row in csv.DictReader(file)]
    assert (codes_of(samples) == truth("zion_landsat8")).mean() > 0.99


def test_leipzig_points_lie_on_the_pixels_whose_values_they_record():
    scene = DATA / "upstream/leipzig/leipzig_raster.tif"
    samples = open_samples(scene.with_name("leipzig_points.gpkg"), like=scene)
    points = samples.points
    assert (len(points), samples.legend.names) == (97, ("forest", "pasture", "urban", "water"))
    assert np.array_equal(read_raster(scene)[0, points.rows, points.columns], points.attributes["b02"])
