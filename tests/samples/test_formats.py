"""Vector files as other programs write them."""

import json
import sqlite3
import zipfile

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import rasterize

from hemseg import HemsegError, open_samples
from hemseg.samples.joining import joint_legend
from hemseg.tiling.grid import Grid
from tests.helpers import UTM, write_raster
from tests.samples.drawing import boxes, codes_of, in_world, utm_grid, write_vectors

GRID, COVERS = utm_grid(), ["eau", "Forêt", "eau", "Forêt"]
EXPECTED = rasterize(zip(boxes(4), [1, 2, 1, 2], strict=True), GRID.shape)
DEGREES = in_world(boxes(4), "EPSG:4326")


def check(source, expected=EXPECTED, **options):
    samples = open_samples(source, GRID, **options)
    assert samples.legend.names == ("eau", "Forêt")
    assert np.array_equal(codes_of(samples), expected)


@pytest.mark.parametrize("suffix", [".gml", ".sqlite", ".gdb", ".geojsonl", ".tab", ".kml"])
def test_any_format_that_gdal_reads(tmp_path, suffix):
    path, shapes = tmp_path / f"a{suffix}", shapely.to_wkb(DEGREES)
    about = {
        "driver": {".gdb": "OpenFileGDB", ".kml": "KML"}.get(suffix),
        "crs": "EPSG:4326",
        "geometry_type": "Polygon",
        "encoding": "cp1252" if suffix == ".tab" else None,
    }
    pyogrio.raw.write(path, shapes, [np.array(COVERS, object)], ["Name" if suffix == ".kml" else "cover"], **about)
    check(path, **({"encoding": "cp1252"} if suffix == ".tab" else {}))


@pytest.mark.parametrize("titles", [["Untitled Polygon"] * 4, ["a", "b", "c", "d"], COVERS])
def test_kmz_with_a_folder_for_each_class(tmp_path, titles):
    folders = ""
    for shape, cover, title in zip(DEGREES, COVERS, titles, strict=True):
        ring = " ".join(f"{x},{y},0" for x, y in shape.exterior.coords)
        outline = f"<outerBoundaryIs><LinearRing><coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs>"
        mark = f"<Placemark><name>{title}</name><Polygon><tessellate>1</tessellate>{outline}</Polygon></Placemark>"
        folders += f"<Folder><name>{cover}</name>{mark}</Folder>"
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        body = f"<Document><Folder><name>My Places</name>{folders}</Folder></Document>"
        archive.writestr("doc.kml", f'<kml xmlns="http://www.opengis.net/kml/2.2">{body}</kml>')
    check(tmp_path / "a.kmz")


def test_data_frames():
    geopandas = pytest.importorskip("geopandas")
    frame = geopandas.GeoDataFrame(
        {"cover": COVERS, "photos": [["a"], [], ["b", "c"], None]}, geometry=DEGREES, crs=4326
    )
    check(frame)
    check(frame.astype({"cover": "category"}).rename_geometry("outline").set_axis(list("wxyz")))
    check(pd.DataFrame({"cover": pd.array([*COVERS, None], "string"), "WKT": [*map(str, in_world(boxes(5)))]}))
    assert frame.geometry.tolist() == list(DEGREES)


@pytest.mark.parametrize("suffix", [".xlsx", ".ods"])
def test_points_in_a_workbook(tmp_path, suffix):
    lon, lat = shapely.get_coordinates(in_world(shapely.points([(3.5, 5.5), (9.5, 1.5)]), "EPSG:4326")).T
    path = tmp_path / f"a{suffix}"
    pyogrio.raw.write(path, None, [lat, lon, np.array([311, 7])], ["Lat", "LON", "class"], driver=suffix[1:].upper())
    codes = codes_of(open_samples(path, GRID))
    assert (codes[5, 3], codes[1, 9], np.count_nonzero(codes)) == (311, 7, 2)


def geojson(path, shapes=DEGREES, spoil=lambda features: None):
    features = [
        {"type": "Feature", "properties": {"cover": cover}, "geometry": json.loads(shapely.to_geojson(shape))}
        for shape, cover in zip(shapes, COVERS, strict=True)
    ]
    spoil(features)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


SPOILED = {
    "misspelt type": lambda features: features[1].update(type="feature"),
    "no type": lambda features: features[0].pop("type"),
    "unclosed ring": lambda features: features[2]["geometry"]["coordinates"][0].pop(),
    "lists": lambda features: [each["properties"].update(photos=["a", i % 2]) for i, each in enumerate(features)],
    "a class in a list": lambda features: features[0]["properties"].update(cover=["eau"]),
}


@pytest.mark.parametrize("fault", SPOILED)
def test_a_sloppy_geojson_gives_the_same_samples(tmp_path, fault):
    check(geojson(tmp_path / "a.geojson", spoil=SPOILED[fault]))


@pytest.mark.parametrize(
    "geometry",
    [
        shapely.box(88, 1.3, 88.1, 1.4).__geo_interface__,
        shapely.box(0, 95, 1, 96).__geo_interface__,
        {"type": "Polygn"},
    ],
)
def test_the_rest_is_used_if_one_shape_has_no_place(tmp_path, geometry, caplog):
    caplog.set_level("INFO")
    path = geojson(tmp_path / "a.geojson", spoil=lambda features: features[0].update(geometry=geometry))
    check(path, EXPECTED * (np.arange(80) > 4))
    assert "1 of the 4 polygons" in caplog.text or "fid 0" in caplog.text


def test_utm_in_a_geojson_that_says_nothing(tmp_path):
    check(geojson(tmp_path / "a.geojson", in_world(boxes(4))))
    with pytest.raises(HemsegError, match="--crs"):
        open_samples(geojson(tmp_path / "b.geojson", in_world(boxes(4), "EPSG:3035")), GRID)


@pytest.mark.parametrize("undefined", [0, -1])
def test_an_undefined_crs_is_none(tmp_path, undefined):
    path = write_vectors(tmp_path / "a.gpkg", boxes(4), cover=COVERS)
    with sqlite3.connect(path) as database:
        for table in ("gpkg_geometry_columns", "gpkg_contents"):
            database.execute(f"update {table} set srs_id = {undefined}")
    database.close()
    check(path)


@pytest.mark.parametrize("west", [179.6, -180.4])
def test_samples_across_the_antimeridian(tmp_path, west):
    grid = Grid(20, 80, Affine(0.01, 0, west, 0, -0.01, -16), CRS.from_epsg(4326))
    spans = [(179.7, 179.8), (179.9, -179.9), (-179.8, -179.7), (-1, 1)]
    shapes = [shapely.box(a, -16.1, b, -16) for a, b in spans]
    codes = codes_of(open_samples(geojson(tmp_path / "a.geojson", shapes), grid))
    assert codes[5].tolist() == np.repeat([0, 1, 0, 2, 2, 0, 1, 0], 10).tolist()
    east = {"crs": "EPSG:4326", "transform": Affine(0.1, 0, -180, 0, -0.1, -16), "nodata": 0}
    codes = codes_of(open_samples(write_raster(tmp_path / "m.tif", np.uint8([[1, 2]]), **east), grid))
    assert codes[5].tolist() == np.repeat([0, 0, 0, 0, 1, 2, 0, 0], 10).tolist()


def test_a_geopackage_may_hold_a_label_raster(tmp_path):
    path = write_raster(tmp_path / "a.gpkg", EXPECTED.astype("int16"), driver="GPKG", nodata=0)
    assert np.array_equal(codes_of(open_samples(path, GRID)), EXPECTED)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.hdf", b"\x0e\x03\x13\x01" + bytes(99), "HDF4"),
        ("a.scpx", b"PK\x05\x06" + bytes(18), "Semi-Automatic"),
        ("a.xml", b"<RegionsOfInterest version='1.1'/>", "ENVI"),
        ("a.docx", b"words", "no file of polygons or points"),
        ("a.xlsx", b"words", "as a workbook"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_for_what_it_is(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HemsegError, match=words):
        open_samples(tmp_path / name, GRID)


@pytest.mark.parametrize("field", [None, "classvalue"])
@pytest.mark.parametrize("count", [2, 4])
def test_arcgis_training_samples(tmp_path, field, count):
    columns = {"Classname": COVERS, "Classvalue": [20, 10] * 2, "RED": [0, 9] * 2, "GREEN": [0, 99] * 2}
    columns |= {"BLUE": [255, 0] * 2, "Count": [16] * 4, "Classcode": ["w", "f"] * 2}
    path = write_vectors(tmp_path / "a.shp", boxes(count), **{name: each[:count] for name, each in columns.items()})
    legend = open_samples(path, GRID, field).legend
    assert (legend.codes, legend.names, legend.colours) == ((10, 20), ("Forêt", "eau"), ("#096300", "#0000ff"))


def test_a_shapefile_that_declares_no_encoding(tmp_path, caplog):
    path = write_vectors(tmp_path / "a.shp", boxes(4), cover=COVERS)
    check(path)
    path.with_suffix(".cpg").unlink()
    check(path, encoding="utf-8")
    assert not caplog.text
    open_samples(path, GRID)
    assert "--encoding" in caplog.text
    with pytest.raises(HemsegError, match="not a known encoding"):
        open_samples(path, GRID, encoding="western")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text("x,y,cover\n500005,5399995,Forêt\n", encoding)
    with pytest.raises(HemsegError, match="--encoding"):
        open_samples(path, GRID)
    assert open_samples(path, GRID, encoding=encoding).legend.names == ("Forêt",)


def test_one_rule_for_names_within_and_between_files(tmp_path):
    covers = {"a": ["bare soil", "Bare_Soil", "bare soil", "water"], "b": ["bare_soil", "ash", "WATER", "ash"]}
    samples = [open_samples(write_vectors(tmp_path / f"{k}.gpkg", boxes(4), cover=v), GRID) for k, v in covers.items()]
    legend, places = joint_legend(samples)
    assert (legend.names, [each.tolist() for each in places]) == (("ash", "bare soil", "water"), [[1, 2], [0, 1, 2]])


DATED = {
    "days": {"Survey date": ["2023-12-31", "2024-01-01", "2024/12/31 10:00", None]},
    "typed": {"seen": np.array(["2023-05-01", "2024-02-29", "2024-12-31", "2025-01-01"], "datetime64[D]")},
    "day first": {"date": ["31/12/2023", "01/02/2024", "03/04/2024", "01/01/2025"]},
    "years": {"year": [2023, 2024, 2024, 2025]},
    "spans": {
        "from": ["2023-01-01", "2023-11-01", "2020", "2024-11"],
        "to": ["2024-01-01", "2024-11-01", "2026", "2025-11"],
    },
}


@pytest.mark.parametrize("form", DATED)
@pytest.mark.parametrize("period", [2024, "2024-01/2024-12-31"])
def test_samples_can_be_limited_to_a_period(tmp_path, form, period):
    path = write_vectors(tmp_path / "a.gpkg", boxes(4), UTM["crs"], cover=COVERS, **DATED[form])
    check(path, EXPECTED * np.isin(np.arange(80) // 6, (1, 2)), period=period)


@pytest.mark.parametrize(
    ("dates", "period", "cause"),
    [
        ({"date": ["01/02/2024"] * 4}, "2024", "year first"),
        ({"date": ["2024-01-02"] * 4}, "2025/", "from 2024-01-02 to 2024-01-02"),
        ({"date": ["2024-01-02"] * 4}, "2025/2024", "FROM/TO"),
        ({"date": ["2024"] * 4, "edit date": ["2025"] * 4}, "2024", "--date-field"),
    ],
)
def test_an_unclear_period_is_refused(tmp_path, dates, period, cause):
    with pytest.raises(HemsegError, match=cause):
        open_samples(write_vectors(tmp_path / "a.gpkg", boxes(4), cover=COVERS, **dates), GRID, period=period)
