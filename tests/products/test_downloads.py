"""Sentinel-2, Landsat and HLS products in each form that they are downloaded in."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from hemseg.errors import HemsegError
from hemseg.io.products import find_products, is_product
from tests.products import builders as build
from tests.products.checks import check_ground, default_bands, names, one, physical
from tests.products.server import fail, served


def remove(folder, pattern):
    assert [path.unlink() for path in list(folder.rglob(pattern))]


@pytest.mark.parametrize("level", ["L1C", "L2A"])
@pytest.mark.parametrize("baseline", ["02.14", "05.00"])
def test_sentinel2_in_every_form(tmp_path, level, baseline):
    safe = build.sentinel2(tmp_path, level, "20210615", baseline)
    zipped = build.archive(safe, "zip")
    renamed = shutil.copy(zipped, tmp_path / "my download #1.ZIP")
    inner = f"/vsizip/{zipped}/{safe.name}"
    for source in (safe, f"{safe}/", safe.as_uri(), safe / f"MTD_MSI{level}.xml", zipped, renamed, inner, tmp_path):
        product = one(source)
        assert (product.name, product.platform, product.tile) == (safe.stem, "sentinel-2a", "T30UWU")
        assert (product.kind, product.warnings) == (f"Sentinel-2 {level}", ())
        assert product.acquired == datetime(2021, 6, 15, 11, 6, 21, 24_000, UTC)
        native = {name: band for name, band in build.SENTINEL2.items() if name != "B10" or level == "L1C"}
        assert [(b.name, (b.common_name, b.resolution)) for b in default_bands(product)] == list(native.items())
        check_ground(product)


def test_each_band_takes_its_own_offset_from_the_metadata(tmp_path):
    metadata = build.sentinel2(tmp_path) / "MTD_MSIL2A.xml"
    metadata.write_text(metadata.read_text().replace('"11">-1000', '"11">-500'))
    assert [band.name for band in one(metadata).bands if band.calibration.offset == -0.05] == ["B11"]


def test_an_old_level_1c_mask_with_no_clouds_is_still_a_mask(tmp_path):
    product = one(build.sentinel2(tmp_path, "L1C", "20190101", "02.07", cloud=build.CLOUD & False))
    assert (product.outlines.polygons, product.warnings) == ((), ())
    assert not product.outlines.gaps(build.CRS, None, (2, 2)).any()


def test_a_partial_sentinel2_download_gives_what_it_has(tmp_path):
    safe = build.sentinel2(tmp_path)
    remove(safe, "*_10m.jp2")
    remove(safe, "*SCL*")
    next(safe.rglob("*B05_20m.jp2")).write_bytes(b"")
    product = one(safe)
    assert (product.missing, product.band("red").resolution, product.band("B5").resolution) == (("B08",), 20, 60)
    assert product.band("nir").name == "B8A"
    assert "no SCL" in product.warnings[0] and "B08" in product.warnings[1]
    check_ground(product)
    with pytest.raises(HemsegError, match="no band 'B8'; its download lacks B08"):
        product.band("B8")
    remove(safe, "MSK_*")
    assert "no cloud mask" in one(safe).warnings[-1]
    remove(safe, "*.jp2")
    with pytest.raises(HemsegError, match="none of its band files"):
        one(safe)


@pytest.mark.parametrize("baseline", ["02.14", "05.00"])
def test_without_metadata_the_offset_comes_from_the_name_or_is_unknown(tmp_path, baseline):
    safe = build.sentinel2(tmp_path, date="20210615", baseline=baseline)
    remove(safe, "MTD*")
    check_ground(one(safe))
    assert "no MTD_MSIL2A.xml" in one(safe).warnings[0]
    folder = safe.rename(tmp_path / "june")
    with pytest.raises(HemsegError, match="reflectance is unknown"):
        one(folder)
    assert one(*folder.rglob("*B04_10m.jp2")).bands[0].calibration.unit == "counts"


def test_loose_files_of_two_dates_do_not_share_metadata(tmp_path):
    (loose := tmp_path / "loose").mkdir()
    for safe in (build.sentinel2(tmp_path), build.sentinel2(tmp_path, date="20210615", baseline="03.00")):
        for path in safe.rglob("*.*"):
            shutil.copy(path, loose)
    old, new = find_products([loose])
    assert (old.warnings, len(new.warnings)) == ((), 1)
    check_ground(old)
    check_ground(new)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("satellite", [4, 5, 7, 8, 9])
def test_landsat_in_every_form(tmp_path, satellite, level):
    folder = build.landsat(tmp_path, satellite, level)
    sources = [[folder], [build.archive(folder, "tar")], [build.archive(folder, "gztar")], sorted(folder.iterdir())]
    for source in sources + [[path] for path in folder.glob("*MTL*")]:
        product = one(*source)
        assert (product.name, product.platform, product.tile) == (folder.name, f"landsat-{satellite}", "202026")
        assert (product.acquired, product.warnings) == (datetime(2023, 6, 20, 10, 58, 30, 123456, UTC), ())
        assert len(default_bands(product)) == (6 if satellite < 8 else 9 - level)
        assert product.band("red").name.endswith("B4" if satellite >= 8 else "B3")
        check_ground(product)
        thermal = product.band("lwir")
        assert (thermal.default, thermal.calibration.unit) == (False, "kelvin")
        np.testing.assert_allclose(physical(thermal), build.KELVIN, atol=0.01)


def test_landsat_without_its_metadata(tmp_path):
    first, second = build.landsat(tmp_path, level=1), build.landsat(tmp_path, level=2)
    remove(tmp_path, "*MTL*")
    check_ground(one(second))
    assert "no MTL" in one(second).warnings[0]
    with pytest.raises(HemsegError, match="no MTL file, so reflectance is unknown; download"):
        one(first)


def test_a_night_scene_has_only_temperatures(tmp_path):
    product = one(build.landsat(tmp_path, level=1, sun=-2))
    assert names(default_bands(product)) == ["B10", "B11"]
    assert "night" in product.warnings[0]


def test_hls_files_are_grouped_into_granules(tmp_path):
    files = [*build.hls(tmp_path, "S30"), *build.hls(tmp_path, "L30", "20240229")]
    shuffled = [files[0], "dem.tif", *np.random.default_rng(0).permutation(files[1:])]
    sentinel, dem, landsat = find_products(shuffled)
    assert (dem, sentinel.band("nir").name, landsat.band("nir").name) == ("dem.tif", "B8A", "B05")
    assert landsat.acquired == datetime(2024, 2, 29, 11, 6, 21, tzinfo=UTC)
    np.testing.assert_allclose(physical(landsat.band("lwir12")), build.KELVIN, atol=0.01)
    for product in (sentinel, landsat, *find_products([tmp_path])):
        assert len(default_bands(product)) == {"HLS S30": 13, "HLS L30": 8}[product.kind]
        check_ground(product)


def test_named_bands_keep_their_order_and_find_their_mask_and_metadata(tmp_path):
    safe, scene = build.sentinel2(tmp_path), build.landsat(tmp_path, level=1)
    patterns = ["*B11_20m.jp2", "*_B5.TIF", "*B04_20m.jp2", "*_B4.TIF"]
    sentinel, landsat = find_products([next(tmp_path.rglob(pattern)) for pattern in patterns])
    assert (names(sentinel.bands), names(landsat.bands)) == (["B11", "B04"], ["B5", "B4"])
    assert sentinel.warnings == landsat.warnings == ()
    check_ground(sentinel)
    check_ground(landsat)
    assert names(default_bands(one(*scene.glob("*_B4.TIF"), *scene.glob("*_B10.TIF")))) == ["B4", "B10"]
    assert names(one(safe / "MTD_MSIL2A.xml", *safe.rglob("*B04_10m.jp2")).bands) == ["B04"]
    with pytest.raises(HemsegError, match="no such file"):
        one(scene / f"{scene.name}_B12.TIF")


def test_other_inputs_are_returned_as_they_came(tmp_path):
    scene = build.landsat(tmp_path / "scenes")
    (tmp_path / "cube.zarr/0").mkdir(parents=True)
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / "broken.zip").write_text("not a zip")
    clipped = shutil.copy(scene / f"{scene.name}_SR_B4.TIF", scene / f"{scene.name}_SR_B4_clip.TIF")
    others = [tmp_path / name for name in ("cube.zarr", "notes.json", "broken.zip", "absent.tif", "absent.json")]
    others += [clipped, scene / f"{scene.name}_QA_PIXEL.TIF", np.zeros((2, 2)), 'NETCDF:"a.nc":red', {"red": 1}]
    assert all(found is source for found, source in zip(find_products(others), others, strict=True))
    assert is_product(scene) and not is_product(clipped)


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_cut_short_is_refused(tmp_path, form):
    folder = build.sentinel2(tmp_path) if form == "zip" else build.landsat(tmp_path)
    path = build.archive(folder, form)
    data = path.read_bytes()
    for length in np.random.default_rng(1).integers(1, len(data.rstrip(b"\0")) - 512, 20):
        path.write_bytes(data[:length])
        with pytest.raises(HemsegError, match="damaged or cut short; download it again"):
            one(path)


@pytest.mark.parametrize("pattern", ["MTD_MSIL2A.xml", "*MTL.txt", "*MTL.xml", "*MTL.json"])
def test_metadata_cut_short_is_refused(tmp_path, pattern):
    path = next((build.sentinel2 if "MTD" in pattern else build.landsat)(tmp_path).glob(pattern))
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(HemsegError, match=f"{path.name} is damaged or incomplete"):
        one(path)


def test_an_mtl_file_saved_on_windows(tmp_path):
    path = next(build.landsat(tmp_path, level=1).glob("*MTL.txt"))
    before = one(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert one(path) == before


def test_products_on_a_server(tmp_path):
    safe, scene, granule = build.sentinel2(tmp_path), build.landsat(tmp_path), build.hls(tmp_path)
    remove(safe, "*B09*")
    paths = [safe, safe / "MTD_MSIL2A.xml", build.archive(safe, "zip"), build.archive(scene, "tar")]
    paths += [*scene.glob("*MTL.txt"), *scene.glob("*SR_B4.TIF"), *safe.rglob("*B04_10m.jp2"), granule[3]]
    with served(tmp_path) as url:
        for path in paths:
            local, remote = one(path), one(f"{url}/{path.relative_to(tmp_path)}")
            assert (names(remote.bands), remote.warnings) == (names(local.bands), local.warnings)
            for here, there in zip((*local.bands, *local.masks), (*remote.bands, *remote.masks), strict=True):
                assert there.address == here.address.replace(str(tmp_path), f"/vsicurl/{url}")
            check_ground(remote)
        check_ground(one(f"{url}/{paths[2].name}?signature=a%2Fb"))


def test_a_failing_server_is_no_missing_file(tmp_path):
    scene = build.landsat(tmp_path)
    mask = scene / f"{scene.name}_QA_PIXEL.TIF"
    fail(mask, 1)
    with served(scene) as url:
        address = f"{url}/{scene.name}_MTL.txt?token=secret"
        assert one(address).masks[0].address.endswith("QA_PIXEL.TIF?token=secret")
        fail(mask, 10)
        with pytest.raises(HemsegError, match=r"QA_PIXEL\.TIF: the server answered 503"):
            one(address)


def test_importing_is_light():
    heavy = "{'rasterio', 'requests', 'fsspec', 'pandas', 'xarray', 'hemseg.io.read'}"
    code = f"import sys, hemseg.io.products as p; p.find_products(['a.tif']); assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
