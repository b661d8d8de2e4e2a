"""STAC items of several catalogues."""

import json
from datetime import UTC, datetime

import pytest

from hemseg.errors import HemsegError
from hemseg.io.products import find_products
from tests.products import builders as build
from tests.products.checks import check_ground, names, one
from tests.products.server import served


def item_of(name, assets, **properties):
    properties = {"datetime": "2023-06-20T23:30:00-02:00"} | properties
    return {"type": "Feature", "stac_version": "1.0.0", "id": name, "properties": properties, "assets": assets}


@pytest.mark.parametrize("catalogue", ["earth-search", "planetary", "copernicus"])
def test_each_catalogue_gives_the_same_ground(tmp_path, catalogue):
    path = build.stac_item(tmp_path, catalogue)
    linked = json.loads(path.read_text()) | {"links": [{"rel": "self", "href": str(path)}]}
    for source in (path, path.parent, linked):
        product = one(source)
        assert names(product.bands) == ["B02", "B03", "B04", "B08", "B8A", "B11"]
        assert [band.resolution for band in product.bands] == [10, 10, 10, 10, 20, 20]
        assert (product.platform, product.tile, product.warnings) == ("sentinel-2b", "T30UWU", ())
        assert "60m" not in product.masks[0].address
        check_ground(product)


@pytest.mark.parametrize(
    ("properties", "declared", "offset", "warned"),
    [
        ({"s2:processing_baseline": "03.01"}, {}, 0, False),
        ({"s2:product_uri": "S2A_MSIL2A_20190101T110621_N0500_R137_T30UWU_20230101T170000.SAFE"}, {}, -0.1, False),
        ({"sentinel:boa_offset_applied": True}, {}, 0, False),
        ({"s2:processing_baseline": "05.00"}, {"scale": 1e-4, "offset": 0}, 0, False),
        ({"s2:processing_baseline": "04.00", "earthsearch:boa_offset_applied": False}, {}, -0.1, True),
        ({}, {}, 0, True),
    ],
)
def test_sentinel2_offsets(properties, declared, offset, warned):
    assets = {"red": {"href": "s3://bucket/a/red.tif", "raster:bands": [declared]}, "scl": {"href": "gs://b/SCL.tif"}}
    product = one(item_of("scene", assets, constellation="sentinel-2", **properties))
    assert (product.bands[0].calibration.offset, bool(product.warnings)) == (offset, warned)
    assert (product.bands[0].address, product.masks[0].address) == ("/vsis3/bucket/a/red.tif", "/vsigs/b/SCL.tif")


def test_collections_resolve_hrefs_against_their_file_or_each_item(tmp_path):
    paths = [build.stac_item(tmp_path, date=date) for date in ("20230601", "20230701")]
    first, second = (json.loads(path.read_text()) for path in paths)
    for asset in first["assets"].values():
        asset["href"] = f"{paths[0].parent.name}/{asset['href']}"
    second["links"] = [{"rel": "self", "href": str(paths[1].relative_to(tmp_path))}]
    (path := tmp_path / "search.geojson").write_text(json.dumps({"features": [first, second]}), "utf-8-sig")
    products = find_products([path])
    assert [product.acquired.month for product in products] == [6, 7]
    for product in products:
        check_ground(product)


def test_pystac_objects(tmp_path):
    pystac = pytest.importorskip("pystac")
    path = build.stac_item(tmp_path)
    item = pystac.Item.from_file(path)
    assert find_products([item, pystac.ItemCollection([item])]) == [one(path)] * 2


def test_an_item_on_a_server_and_one_saved_without_its_files(tmp_path):
    path = build.stac_item(tmp_path)
    with served(path.parent) as url:
        remote = one(f"{url}/{path.name}")
        check_ground(remote)
    assert remote.band("red").address == f"/vsicurl/{url}/B04.tif"
    item = json.loads(path.read_text()) | {"links": [{"rel": "self", "href": f"{url}/{path.name}"}]}
    (saved := tmp_path / "saved.json").write_text(json.dumps(item))
    assert one(saved) == remote


def test_a_partial_download_of_an_item(tmp_path):
    path = build.stac_item(tmp_path)
    (path.parent / "B11.tif").unlink()
    (path.parent / "SCL.tif").unlink()
    product = one(path)
    assert (product.missing, product.masks, len(product.warnings)) == (("B11",), (), 2)


@pytest.mark.parametrize("level", [1, 2])
def test_landsat_items(tmp_path, level):
    scene = build.landsat(tmp_path, 5, level)
    files = {"red": "B3.TIF", "nir08": "B4.TIF", "qa_pixel": "PIXEL.TIF", "qa_radsat": "SAT.TIF", "mtl": "MTL.json"}
    assets = {key: {"href": str(next(scene.glob(f"*{end}")))} for key, end in files.items()}
    if level == 1:
        assets["red"]["raster:bands"] = [{"scale": 1.04, "offset": -2.2, "unit": "watt/steradian/square_meter"}]
    product = one(item_of("scene", assets))
    assert [band.common_name for band in product.bands] == ["red", "nir"]
    assert product.acquired == datetime(2023, 6, 21, 1, 30, tzinfo=UTC)
    check_ground(product)


def test_hls_items(tmp_path):
    assets = {path.name.split(".")[-2]: {"href": str(path)} for path in build.hls(tmp_path)}
    product = one(item_of("granule", assets, platform="sentinel-2a"))
    assert (product.kind, len(product.bands), product.band("nir").name) == ("HLS S30", 13, "B8A")
    check_ground(product)


def test_an_unknown_sensor_with_its_bands_in_one_file(tmp_path):
    cloudy = [build.reflectance(name) * ~build.CLOUD + 0.9 * build.CLOUD for name in ("nir", "red")]
    image = build.write(tmp_path / "image.tif", [band * 20_000 for band in cloudy], 10)
    mask = build.write(tmp_path / "mask.tif", build.CLOUD * 5 + 1, 10)
    classes = [{"value": 1, "name": "cloud_free"}, {"value": 6, "name": "cloud"}]
    bands = [{"eo:common_name": "nir"}, {"eo:common_name": "red"}]
    assets = {
        "image": {"href": str(image), "bands": bands, "raster:scale": 5e-5, "gsd": 10},
        "quality": {"href": str(mask), "classification:classes": classes},
    }
    product = one(item_of("flight", assets))
    assert product.band("red").index == 2
    check_ground(product)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"type": "Collection", "stac_version": "1.0.0", "id": "all"}, "is a STAC collection; give its items"),
        ({"type": "FeatureCollection", "features": []}, "no STAC items"),
        (item_of("a", {"thumbnail": {"href": "a.png"}}), "no GeoTIFF or JPEG 2000 assets"),
        ({"stac_version": "1.0.0", "id": "a"}, "it lacks 'assets'"),
    ],
)
def test_documents_with_nothing_to_read(document, message):
    with pytest.raises(HemsegError, match=message):
        one(document)
