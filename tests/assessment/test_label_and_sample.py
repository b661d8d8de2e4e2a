"""`hemseg label` and `hemseg sample`."""

import csv
import json

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio.transform import from_origin
from rasterio.warp import transform

from hemseg.io.labels.maps import open_map
from tests.assessment.maps import fields, sparse, spoiled, write_map
from tests.helpers import hemseg, read_raster

CLUSTERS = fields(4)
CLUSTERS[:3] = 0


@pytest.fixture
def clusters(tmp_path):
    return write_map(tmp_path / "clusters.tif", CLUSTERS, {code: f"cluster {code}" for code in range(1, 5)})


def label_with(clusters, text, code=0):
    (names := clusters.with_name("names.csv")).write_text(text)
    return hemseg("label", clusters, "-o", clusters.with_name("map.tif"), "--names", names, code=code)


def test_samples_name_and_merge_clusters(clusters, tmp_path):
    truth = write_map(
        tmp_path / "truth.tif",
        sparse(np.take([0, 311, 4, 311, 0], CLUSTERS)).astype("uint16"),
        {4: "Water", 311: "Forest"},
    )
    result = hemseg("label", clusters, "-o", tmp_path / "map.tif", "--truth", truth)
    legend = open_map(tmp_path / "map.tif").legend
    assert dict(zip(legend.codes, legend.names, strict=True)) == {4: "Water", 311: "Forest", 312: "cluster 4"}
    assert (read_raster(tmp_path / "map.tif") == np.take([0, 311, 4, 311, 312], CLUSTERS)).all()
    assert "Nothing names cluster 4" in result.stderr
    assert "cluster 2 Water 4 400 100.0" in " ".join(result.stdout.split())


def test_a_table_names_and_merges_clusters(clusters, tmp_path):
    label_with(clusters, "My names\n\nCluster;Name;Color\n3; forest;\ncluster 1;Forest;#00FF00\n2;Water;\n4;;\n")
    legend = open_map(tmp_path / "map.tif").legend
    assert (legend.names, legend.colours[0]) == (("Forest", "Water", "cluster 4"), "#00ff00")
    assert (read_raster(tmp_path / "map.tif") == np.take([0, 1, 2, 1, 4], CLUSTERS)).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,Forest\n2,Water\n", "columns headed cluster and name"),
        ("cluster,name\n1,Forest\n9,Water\n", "line 3: the map has no cluster '9'"),
        ("cluster,name\n1,Forest\n1,Water\n", "named both"),
        ("cluster,name,colour\n1,Forest,green\n", "hexadecimal"),
        ("cluster,name\n", "names no cluster"),
    ],
)
def test_a_bad_table_is_named_and_leaves_no_map(clusters, tmp_path, text, cause):
    assert cause in label_with(clusters, text, code=1).output
    assert not (tmp_path / "map.tif").exists()


def test_label_needs_one_source_of_names(clusters, tmp_path):
    assert "either --truth" in hemseg("label", clusters, "-o", tmp_path / "map.tif", code=1).output


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def fill_in(points, truth):
    """Label each point as `truth` has it, as a person would from imagery."""
    with rasterio.open(truth) as source:
        if points.suffix == ".csv":
            rows = read_csv(points)
            xy = transform("EPSG:4326", source.crs, *([float(row[axis]) for row in rows] for axis in ("lon", "lat")))
            for row, (value,) in zip(rows, source.sample(zip(*xy, strict=True)), strict=True):
                row["class"] = str(value)
            points.write_text("\n".join(",".join(row) for row in [rows[0], *(row.values() for row in rows)]))
        else:
            about, _, shapes, (ids, _) = pyogrio.raw.read(points)
            found = np.array(
                [str(value) for (value,) in source.sample(shapely.get_coordinates(shapely.from_wkb(shapes)))], object
            )
            points.unlink()
            pyogrio.raw.write(points, shapes, [ids, found], about["fields"], geometry_type="Point", crs=about["crs"])


@pytest.mark.parametrize("name", ["points.csv", "points.gpkg"])
def test_a_filled_in_sample_estimates_the_true_areas(tmp_path, name):
    truth = fields(40, 1200, 30).clip(max=3)
    codes, points = spoiled(truth), tmp_path / name
    path = write_map(tmp_path / "map.tif", codes)
    hemseg("sample", path, "-n", 400, "--min-per-class", 60, "-o", points)
    assert "--field" in hemseg("assess", path, "--truth", points, code=1).output  # not filled in yet
    fill_in(points, write_map(tmp_path / "truth.tif", truth))

    hemseg("assess", path, "--truth", points, "--json", tmp_path / "r.json")

    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["design"], np.sum(report["confusion"], axis=1).tolist()) == ("stratified", [60, 60, 280])
    for row in report["classes"]:
        assert abs(row["area_ha"]["estimate"] - (truth == row["code"]).sum() / 100) < 3 * row["area_ha"]["se"]
    other = tmp_path / "truth.tif"
    assert "--strata" in hemseg("assess", other, "--truth", points, code=1).output
    assert "100.0" in hemseg("assess", other, "--truth", points, "--strata", path).stdout


def test_a_sample_depends_on_its_seed_alone(tmp_path):
    path = write_map(tmp_path / "map.tif", fields(3, 1100, 100))
    for name, options in {"a": ["--workers", 1], "b": ["--workers", 2], "c": ["--seed", 1]}.items():
        hemseg("sample", path, "-o", tmp_path / f"{name}.csv", *options)
    a, b, c = (read_csv(tmp_path / f"{name}.csv") for name in "abc")
    assert a == b != c
    assert len({(row["lon"], row["lat"]) for row in a}) == 600


def test_points_fall_in_proportion_to_ground_area(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": from_origin(0, 90, 0.05, 0.05)}
    hemseg(
        "sample",
        write_map(tmp_path / "map.tif", np.ones((1800, 100), "uint8"), **grid),
        "-n",
        2000,
        "-o",
        tmp_path / "p.csv",
    )
    assert np.mean([float(row["lat"]) < 30 for row in read_csv(tmp_path / "p.csv")]) == pytest.approx(0.5, abs=0.04)


def test_a_sample_that_cannot_be_drawn_is_refused(clusters, tmp_path):
    assert "at least 8" in hemseg("sample", clusters, "-n", 5, "-o", tmp_path / "p.csv", code=1).output
    assert ".gpkg or .csv" in hemseg("sample", clusters, "-o", tmp_path / "p.xlsx", code=1).output
