"""Real products, against their own metadata as GDAL and the standard library read it."""

import json

import numpy as np
import pytest
import rasterio

from hemseg.io.products import find_products
from tests.helpers import DATA, needs_data
from tests.products.checks import default_bands, names, one, physical, stored

pytestmark = needs_data
PRODUCTS = DATA / "products"


@pytest.mark.parametrize(("folder", "count", "offset"), [("s2_l2a_n0214", 12, 0), ("s2_l2a_n0400", 5, -1000)])
def test_sentinel2_reflectance(folder, count, offset):
    metadata = next((PRODUCTS / folder).glob("*/MTD_MSIL2A.xml"))
    product = one(metadata.parent)
    with rasterio.open(metadata) as source:
        tags = source.tags()
    assert (len(product.bands), len(product.missing)) == (count, 12 - count)
    assert f"{product.acquired:%FT%T.%f}"[:-3] + "Z" == tags["PRODUCT_START_TIME"]
    counts = stored(red := product.band("red"))
    expected = np.where(counts == 0, np.nan, (counts.astype(float) + offset) / float(tags["BOA_QUANTIFICATION_VALUE"]))
    np.testing.assert_allclose(red.calibration.apply(counts), expected, atol=1e-6)


def test_sentinel2_cloud_cover_is_what_its_metadata_states():
    metadata = next(PRODUCTS.glob("s2_l2a_n0400/*/MTD_MSIL2A.xml"))
    (mask,) = one(metadata).masks
    with rasterio.open(metadata) as source:
        tags = source.tags()
    values = stored(mask)
    fill = mask.flags.gaps(values, ("fill",))
    assert 100 * fill.mean() == pytest.approx(float(tags["NODATA_PIXEL_PERCENTAGE"]), abs=0.5)
    for meanings, tag in ((("cloud", "cirrus"), "CLOUD_COVERAGE_ASSESSMENT"), (("shadow",), "CLOUD_SHADOW_PERCENTAGE")):
        assert 100 * mask.flags.gaps(values, meanings)[~fill].mean() == pytest.approx(float(tags[tag]), abs=0.5)


def test_landsat_in_all_its_descriptions():
    folder = next(PRODUCTS.glob("landsat8_c2_l2/LC08*"))
    metadata = json.loads(next(folder.glob("*MTL.json")).read_text())["LANDSAT_METADATA_FILE"]
    product, stated = one(folder), metadata["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"]
    assert all(one(path) == product for path in folder.glob("*MTL*"))
    assert one(*sorted(folder.iterdir())) == product
    assert one(*folder.glob("*SR_stac.json")).bands == default_bands(product)
    counts = stored(product.band("nir"))
    expected = counts * float(stated["REFLECTANCE_MULT_BAND_5"]) + float(stated["REFLECTANCE_ADD_BAND_5"])
    np.testing.assert_allclose(physical(product.band("SR_B5")), np.where(counts, expected, np.nan), atol=1e-6)
    (mask,) = product.masks
    seen = stored(mask)[~mask.flags.gaps(stored(mask), ("fill",))]
    cover = 100 * mask.flags.gaps(seen, ("cloud",)).mean()
    assert cover == pytest.approx(float(metadata["IMAGE_ATTRIBUTES"]["CLOUD_COVER"]), abs=1)
    clear = ~mask.flags.gaps(stored(mask))
    assert 295 < np.nanmedian(physical(product.band("lwir11"))[clear]) < 320  # tropical land by day


def test_earth_search_items_do_not_lose_their_offset_twice():
    products = find_products(sorted(PRODUCTS.glob("s2_stac_items/*/*.json")))
    assert [product.acquired.day for product in products] == [15, 18, 10]
    assert names(products[0].bands) == ["B02", "B03", "B04", "B08"]
    assert 0.02 < np.nanmedian(physical(products[0].band("red"))) < 0.05
