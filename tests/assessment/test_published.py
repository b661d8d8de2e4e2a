"""Published figures, from files, through the command line."""

import json

import numpy as np
import pytest
from rasterio.transform import from_origin, xy

from tests.assessment import published
from tests.helpers import UTM, hemseg, write_raster


def write_points(path, places, width, classes, transform):
    rows = zip(*xy(transform, *np.divmod(places, width)), classes, strict=True)
    path.write_text("x,y,cover\n" + "".join(f"{x},{y},{cover}\n" for x, y, cover in rows))
    return path


def test_olofsson(tmp_path):
    transform = from_origin(450_000, 5_400_000, 30, 30)
    codes = np.repeat(np.arange(1, 5, dtype="uint8"), published.OLOFSSON_PIXELS).reshape(2500, 4000)
    write_raster(tmp_path / "map.tif", codes, transform=transform, nodata=0, tiled=True)
    starts, counts = np.cumsum([0, *published.OLOFSSON_PIXELS]), published.OLOFSSON_COUNTS
    places = np.concatenate([start + 997 * np.arange(row.sum()) for start, row in zip(starts, counts, strict=False)])
    places[1] = places[0]  # two points in one pixel are two points
    truth = np.concatenate([np.repeat([1, 2, 3, 4], row) for row in counts])
    points = write_points(tmp_path / "points.csv", places, 4000, truth, transform)

    printed = hemseg(
        "assess", tmp_path / "map.tif", "--truth", points, "--design", "stratified", "--json", tmp_path / "r.json"
    )

    report = json.loads((tmp_path / "r.json").read_text())
    assert report["confusion"] == counts.tolist()
    overall = report["overall_accuracy"]
    assert (overall["estimate"], overall["high"] - overall["estimate"]) == pytest.approx((0.946512, 0.018484), abs=5e-7)
    for name, expected in published.OLOFSSON.items():
        found = [(row[name]["estimate"], 1.96 * row[name]["se"]) for row in report["classes"]]
        np.testing.assert_allclose(found, expected, rtol=0, atol=5e-7)
    areas = [(round(row["area_ha"]["estimate"]), round(1.96 * row["area_ha"]["se"])) for row in report["classes"]]
    assert areas == published.OLOFSSON_HECTARES
    assert report["quantity_disagreement"]["estimate"] == pytest.approx(0.004493, abs=5e-7)
    assert report["allocation_disagreement"]["estimate"] == pytest.approx(0.048995, abs=5e-7)
    assert "21,158 (± 6,158)" in printed.stdout
    assert "rows are map classes" in printed.stdout


def test_stehman(tmp_path):
    strata = np.repeat(np.arange(1, 5, dtype="uint8"), published.STEHMAN_PIXELS)
    places = (np.cumsum([0, *published.STEHMAN_PIXELS[:-1]])[:, None] + 7 * np.arange(10)).ravel()
    mapped, truth = (
        [ord(letter) - 64 for letter in "".join(rows)] for rows in (published.STEHMAN_MAP, published.STEHMAN_REFERENCE)
    )
    codes = np.ones_like(strata)
    codes[places] = mapped
    write_raster(tmp_path / "map.tif", codes.reshape(250, 400))
    write_raster(tmp_path / "strata.tif", strata.reshape(250, 400))
    points = write_points(tmp_path / "points.csv", places, 400, truth, UTM["transform"])

    hemseg(
        "assess",
        tmp_path / "map.tif",
        "--truth",
        points,
        "--strata",
        tmp_path / "strata.tif",
        "--json",
        tmp_path / "r.json",
    )

    report = json.loads((tmp_path / "r.json").read_text())
    a, b = report["classes"][:2]
    figures = report["overall_accuracy"], a["area_share"], b["users_accuracy"], b["producers_accuracy"]
    expected = [(0.63, 0.084642), (0.35, 0.082248), (0.574468, 0.124782), (0.794118, 0.116548)]
    np.testing.assert_allclose([(each["estimate"], each["se"]) for each in figures], expected, rtol=0, atol=5e-7)
