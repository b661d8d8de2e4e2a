import pickle
import zipfile

import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize

from hemseg import HemsegError, open_samples
from hemseg.tiling.grid import Grid
from tests.helpers import UTM
from tests.samples.drawing import boxes, check_contract, codes_of, same_partition, utm_grid, write_vectors

GRID = utm_grid()


@pytest.fixture
def gpkg(tmp_path):
    return tmp_path / "fields.gpkg"


def rings_and_stars(count, seed):
    """Concave polygons, some with holes, that overlap each other, cells' edges and the grid's."""
    rng, shapes = np.random.default_rng(seed), []
    for centre in rng.uniform(-20, 620, (count, 2)):
        turns = np.linspace(0, 2 * np.pi, 9, endpoint=False)
        star = shapely.Polygon(centre + rng.uniform(15, 70, (9, 1)) * np.column_stack([np.cos(turns), np.sin(turns)]))
        shapes.append(star.difference(shapely.Point(centre).buffer(rng.choice([0, 7]))))
    return shapes, rng.integers(1, 4, count)


@pytest.mark.parametrize("seed", range(3))
def test_polygons_match_gdal_less_disputed_pixels_in_any_row_order(tmp_path, seed, caplog):
    shapes, codes = rings_and_stars(40, seed)
    claims = np.array([rasterize(np.array(shapes)[codes == code], (600, 600)) for code in (1, 2, 3)])
    samples, backwards = (
        open_samples(
            write_vectors(tmp_path / f"a{step + 1}.gpkg", shapes[::step], code=codes[::step]), utm_grid(600, 600)
        )
        for step in (1, -1)
    )
    assert np.array_equal(codes_of(samples), (claims.argmax(0) + 1) * (claims.sum(0) == 1))
    assert f"Left out {(claims.sum(0) > 1).sum():,} pixels" in caplog.text
    assert np.array_equal(codes_of(backwards), codes_of(samples))
    assert np.array_equal(backwards.regions(samples.grid.whole), samples.regions(samples.grid.whole))
    check_contract(pickle.loads(pickle.dumps(samples)))


def test_neighbours_share_no_pixel_even_where_their_edge_meets_centres(gpkg):
    a, b, c, d = (0.5, 0.5), (20.5, 0.5), (20.5, 20.5), (0.5, 20.5)
    samples = open_samples(write_vectors(gpkg, shapely.polygons([[a, b, c], [a, c, d]]), code=[1, 2]), GRID)
    assert samples.totals.sum() == 400


def test_each_polygon_is_a_region_unless_it_overlaps_its_like(gpkg):
    touching = [shapely.box(0, 0, 4, 1), shapely.box(4, 0, 8, 1)]
    overlapping = [shapely.box(10, 0, 13, 1), shapely.box(12, 0, 14, 1)]
    parts = shapely.MultiPolygon([shapely.box(20, 0, 22, 1), shapely.box(24, 0, 26, 1)])
    samples = open_samples(write_vectors(gpkg, [*touching, *overlapping, parts], code=[1] * 5), GRID)
    regions = samples.regions(GRID.whole)[codes_of(samples) > 0]
    assert same_partition(regions, np.repeat(range(5), [4, 4, 4, 2, 2]))


@pytest.mark.parametrize("crs", [UTM["crs"], "EPSG:4326", "EPSG:3035"])
@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".fgb", ".zip"])
def test_every_format_and_crs_gives_the_same_samples(tmp_path, suffix, crs):
    path = write_vectors(tmp_path / f"a{suffix}".replace(".zip", ".shp"), boxes(3), crs, cover=["Forêt", "eau", "eau"])
    if suffix == ".zip":
        parts, path = list(tmp_path.iterdir()), tmp_path / "a.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts:
                archive.write(part, f"my fields/{part.name}")
                archive.writestr(f"__MACOSX/my fields/._{part.name}", "")
    samples = open_samples(path, GRID)
    assert (samples.kind, samples.legend.names) == ("polygons", ("eau", "Forêt"))
    assert np.array_equal(codes_of(samples), rasterize(zip(boxes(3), [2, 1, 1], strict=True), GRID.shape))
    assert set(samples.sources) == (set(tmp_path.iterdir()) if suffix == ".shp" else {path})


def test_samples_find_their_place_on_rotated_and_gcp_grids(gpkg):
    write_vectors(gpkg, [shapely.box(10, 20, 14, 22)], code=[1])
    corners = [(0, 0), (0, 80), (60, 0), (60, 80)]
    gcps = tuple(GroundControlPoint(row, column, *GRID.transform * (column, row)) for row, column in corners)
    upright = codes_of(open_samples(gpkg, GRID))
    assert np.array_equal(codes_of(open_samples(gpkg, Grid(60, 80, crs=GRID.crs, gcps=gcps))), upright)
    turned = Grid(80, 60, GRID.transform * Affine(0, -1, 80, 1, 0, 0), GRID.crs)
    assert np.array_equal(codes_of(open_samples(gpkg, turned)), np.rot90(upright))


def test_a_polygon_smaller_than_a_pixel_takes_the_pixel_it_lies_in(gpkg):
    samples = open_samples(write_vectors(gpkg, [shapely.box(7.1, 3.6, 7.3, 3.9)], code=[4]), GRID)
    assert np.argwhere(codes_of(samples)).tolist() == [[3, 7]]


def test_every_point_counts_even_in_a_shared_pixel(gpkg):
    points = shapely.points([(1.2, 2.2), (1.7, 2.7), (5.5, 6.5), (5.6, 6.6), (-3, 4), (79.9, 59.9)])
    path = write_vectors(gpkg, points, cover=list("aaabab"), stratum=[1, 2, 3, 4, 5, 6])
    samples = open_samples(path, GRID, field="cover")
    found = samples.points
    assert samples.kind == "points"
    assert (found.rows.tolist(), found.columns.tolist()) == ([2, 2, 6, 6, 59], [1, 1, 5, 5, 79])
    assert found.classes.tolist() == [0, 0, 0, 1, 1]
    assert {name: values.tolist() for name, values in found.attributes.items()} == {"stratum": [1, 2, 3, 4, 6]}
    assert np.argwhere(codes_of(samples)).tolist() == [[2, 1], [59, 79]]


def test_many_polygons_open_at_once(gpkg):
    rows, columns = 5 * np.indices((150, 150)).reshape(2, -1)
    codes = 1 + np.arange(len(rows)) % 7
    path = write_vectors(gpkg, shapely.box(columns, rows, columns + 5, rows + 5), code=codes)
    samples = open_samples(path, utm_grid(750, 750))
    assert np.array_equal(codes_of(samples), codes.reshape(150, 150).repeat(5, 0).repeat(5, 1))
    assert len(np.unique(samples.regions(samples.grid.whole))) == len(codes)


def test_text_classes_get_stable_codes_and_blanks_are_counted(gpkg, caplog):
    names = ["Shrub & grass", " forest\t", "Forest", None, "Forêt", "", "Forest", "Fore\u0302t", "  "]
    samples = open_samples(write_vectors(gpkg, boxes(9), cover=names), GRID)
    assert (samples.legend.codes, samples.legend.names) == ((1, 2, 3), ("Forest", "Forêt", "Shrub & grass"))
    assert samples.totals.tolist() == [48, 32, 16]
    assert not samples.coded
    assert "Skipped 3 of the 9 features" in caplog.text


@pytest.mark.parametrize("codes", [[512, 0, 311, 111], [512.0, 0.0, 311.0, 111.0], ["512", "0", " 311", "111.0"]])
def test_codes_are_kept(gpkg, codes):
    samples = open_samples(write_vectors(gpkg, boxes(4), code=codes), GRID)
    assert codes_of(samples, blank=-1)[3, :24:6].tolist() == [512, 0, 311, 111]
    assert samples.coded
    assert (samples.legend.dtype, samples.legend.nodata) == ("uint16", 65535)


def test_the_one_plausible_field_is_found(gpkg):
    others = {"id": [1, 2, 3], "area": [0.5, 1.5, 0.5], "by": ["me"] * 3, "day": ["2020-01-02", "2020-01-03", None]}
    assert open_samples(write_vectors(gpkg, boxes(3), cover=list("bca"), **others), GRID).legend.names == tuple("abc")


def test_a_class_may_be_named_after_a_date(gpkg):
    kinds, times = ["2021-05-01 burn", "unburnt", "unburnt"], ["2021-06-01 10:30", *["2021-06-02T09:00:00Z"] * 2]
    assert open_samples(write_vectors(gpkg, boxes(3), kind=kinds, seen=times), GRID).legend.names == tuple(kinds[:2])


@pytest.mark.parametrize("cover", ["", "oak"])
def test_another_field_never_stands_in_for_an_unfilled_one(gpkg, cover):
    with pytest.raises(HemsegError, match="--field"):
        open_samples(write_vectors(gpkg, boxes(3), cover=[cover] * 3, stratum=[1, 2, 1]), GRID)


def test_fields_of_codes_and_names_that_agree_are_both_used(gpkg):
    legend = open_samples(write_vectors(gpkg, boxes(3), code=[9, 4, 9], cover=list("aba")), GRID).legend
    assert (legend.codes, legend.names) == ((4, 9), ("b", "a"))


def test_fields_that_disagree_are_listed_and_the_named_one_decides(gpkg):
    write_vectors(gpkg, boxes(3), code=[9, 4, 4], cover=["oak", "ash", "oak"])
    for field in (None, "kover"):
        with pytest.raises(HemsegError, match=r"(?s)--field.*code: 4, 9.*cover: ash, oak"):
            open_samples(gpkg, GRID, field=field)
    assert open_samples(gpkg, GRID, field="code").totals.tolist() == [32, 16]
    assert open_samples(gpkg, GRID, field="COVER").totals.tolist() == [16, 32]


@pytest.mark.parametrize(
    ("values", "message"),
    [(range(300), "300 different values, but the limit is 255"), ([0.5] * 300, "holds 0.5"), ([""] * 300, "is empty")],
)
def test_a_field_that_cannot_be_classes_is_refused(gpkg, values, message):
    with pytest.raises(HemsegError, match=message):
        open_samples(write_vectors(gpkg, boxes(300), value=list(values)), GRID, field="value")


def test_a_class_with_no_pixel_is_named_and_keeps_its_code(gpkg, caplog):
    path = write_vectors(gpkg, [shapely.box(-9, -9, -5, -5), *boxes(1), None], cover=["ice", "rock", "rock"])
    samples = open_samples(path, GRID)
    assert (samples.legend.names, samples.totals.tolist()) == (("ice", "rock"), [0, 16])
    assert "no pixel of the scene as ice" in caplog.text
    assert "have no location" in caplog.text


def test_samples_outside_the_scene_show_both_extents(gpkg):
    with pytest.raises(HemsegError, match=r"(?s)wholly outside.*x 501000 to 501100.*x 500000 to 500800"):
        open_samples(write_vectors(gpkg, [shapely.box(100, 0, 110, 10)], code=[1]), GRID)


def test_a_missing_crs_is_assumed_only_if_the_coordinates_fit(tmp_path):
    utm = write_vectors(tmp_path / "utm.shp", boxes(2), code=[1, 2])
    degrees = write_vectors(tmp_path / "degrees.shp", boxes(2), "EPSG:4326", code=[1, 2])
    with pytest.raises(HemsegError, match="the scene has none"):
        open_samples(degrees, Grid(60, 80))
    for path in (utm, degrees):
        path.with_suffix(".prj").unlink()
    with pytest.raises(HemsegError, match=r"(?s)has no CRS.*y 48\.75.*x 500000 to 500800"):
        open_samples(degrees, GRID)
    assert np.array_equal(codes_of(open_samples(degrees, GRID, crs="EPSG:4326")), codes_of(open_samples(utm, GRID)))
    with pytest.raises(HemsegError, match="'UTM' is not a known CRS"):
        open_samples(degrees, GRID, crs="UTM")


def test_one_of_several_layers_must_be_named(gpkg):
    write_vectors(gpkg, boxes(1), layer="spring", code=[1])
    write_vectors(gpkg, boxes(1), layer="autumn", code=[2])
    with pytest.raises(HemsegError, match=r"several layers.*spring, autumn"):
        open_samples(gpkg, GRID)
    assert open_samples(gpkg, GRID, layer="autumn").legend.codes == (2,)


def test_lines_are_refused(gpkg):
    with pytest.raises(HemsegError, match="buffer the lines"):
        open_samples(write_vectors(gpkg, [shapely.LineString([(0, 0), (9, 9)])], code=[1]), GRID)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.zip", "a.geojson", "a.csv", "a.tif"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\x00 nonsense"])
def test_missing_and_broken_files_are_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(HemsegError, match=name):
        open_samples(tmp_path / name, GRID)
