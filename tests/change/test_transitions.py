"""Change with samples of the first date."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from rasterio import warp
from rasterio.transform import rowcol

from hemseg import assess, detect_change
from hemseg.change.transitions import expected_transitions
from hemseg.io.labels.maps import open_map
from tests.change.pairs import NAMES, SHAPE, dates, relit, run
from tests.helpers import UTM, hemseg, read_raster

PLOTS = (np.indices(SHAPE) % 12 < 3).all(0)


def write_points(path, classes, names=NAMES):
    y, x = np.nonzero((np.indices(SHAPE) % 9 == 4).all(0))
    labels = np.array(names)[classes[y, x] - 1]
    pd.DataFrame({"x": 500_005 + 10 * x, "y": 5_399_995 - 10 * y, "class": labels}).to_csv(path, index=False)
    return path


def names_of(path):
    legend, codes = open_map(path).legend, read_raster(path)
    return np.array(legend.names)[legend.indices(codes)]


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """The second date is from another sensor, so the first date's model cannot read it."""
    folder, (before, after, first, _) = tmp_path_factory.mktemp("transitions"), dates()
    files = {"before-map": "a.tif", "after-map": "b.tif", "probabilities": "p.tif", "report": "r.json"}
    options = [part for name, file in files.items() for part in (f"--{name}", folder / file)]
    run(folder, before, relit(np.sqrt(after[:0:-1])), "--train", write_points(folder / "points.csv", first), *options)
    return folder


def test_the_map_says_what_became_what(mapped):
    first, second = (np.array(NAMES)[classes - 1] for classes in dates()[2:])
    before, after, change = (names_of(mapped / name) for name in ("a.tif", "b.tif", "change.tif"))
    np.testing.assert_array_equal(change, before + " to " + after)
    right = change == first + " to " + second
    assert right[first != second].mean() > 0.9
    assert right[first == second].mean() > 0.97
    assert (before != after)[first == second].mean() < 0.005


def test_probabilities_agree_with_the_map(mapped):
    chances, codes = read_raster(mapped / "p.tif"), read_raster(mapped / "change.tif")
    np.testing.assert_allclose(chances.sum(0), 1000, atol=8)
    np.testing.assert_array_equal(np.take_along_axis(chances, codes[None] - 1, 0)[0], chances.max(0))


def test_the_from_to_table_counts_the_two_maps(mapped):
    change = json.loads((mapped / "r.json").read_text())["change"]
    table = pd.crosstab(names_of(mapped / "a.tif").ravel(), names_of(mapped / "b.tif").ravel())
    np.testing.assert_allclose(change["from_to"], 0.01 * table.loc[change["classes"], change["classes"]])
    assert change["unit"] == "hectares"


def test_a_labelled_sample_gives_the_area_of_change(mapped):
    hemseg("sample", mapped / "change.tif", "-o", mapped / "sample.csv", "-n", 400)
    points, (*_, first, second) = pd.read_csv(mapped / "sample.csv"), dates()
    y, x = rowcol(UTM["transform"], *warp.transform("EPSG:4326", UTM["crs"], points["lon"], points["lat"]))
    points["class"] = np.array(NAMES)[first[y, x] - 1] + " to " + np.array(NAMES)[second[y, x] - 1]
    points.to_csv(mapped / "labelled.csv", index=False)
    report = assess(mapped / "change.tif", mapped / "labelled.csv")
    assert report.design == "stratified"
    cleared = report.area_ha[report.legend.names.index("forest to pasture")]
    assert cleared.estimate == pytest.approx(0.01 * 32 * 40, rel=0.15)


def test_the_page_shows_both_dates_and_keeps_names_as_text(tmp_path):
    before, after, first, _ = dates()
    points = write_points(tmp_path / "points.csv", first, ("<b>water", *NAMES[1:]))
    run(tmp_path, before, relit(after), "--train", points, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(text in page for text in ('alt="Before"', 'alt="After"', "forest to pasture", "in hectares"))
    assert "<b>water" not in page and "&lt;b&gt;water" in page


def test_em_recovers_the_transitions_behind_noisy_evidence():
    rng, table = np.random.default_rng(0), np.array([[0.1, 0.8, 0.1], [0.1, 0.2, 0.7], [0.5, 0.3, 0.2]])
    first = rng.integers(0, 3, 30_000)
    second = (rng.random(len(first))[:, None] > table.cumsum(1)[first]).sum(1)
    likelihoods = (np.exp(3 * (3 * np.eye(3)[c].T + rng.normal(size=(3, len(c))))) for c in (first, second))
    a, b = (each / each.sum(0) for each in likelihoods)
    counts = expected_transitions(a, 3 * b, np.ones(len(first)), np.ones(3) / 3)
    np.testing.assert_allclose(counts / counts.sum(1, keepdims=True), table, atol=0.03)


def test_a_class_that_only_the_first_date_shows_causes_no_change(caplog):
    before, _, first, _ = dates()
    with caplog.at_level(logging.WARNING):
        result = detect_change(before, np.where(first == 1, np.nan, relit(before)), first * PLOTS).compute()
    assert "No unchanged ground shows class 1" in caplog.text
    np.testing.assert_array_equal(result.before == 0, first == 1)
    assert (result.before != result.after).mean() < 0.005


def test_many_classes_keep_the_transitions_that_occur():
    rng = np.random.default_rng(0)
    first = np.kron(np.arange(120).reshape(12, 10) % 17, np.ones((16, 20), int))
    second, spectra = np.where(np.indices(SHAPE).max(0) < 32, 16, first), rng.uniform(0.1, 1, (5, 17))
    before, after = (spectra[:, classes] + rng.normal(0, 0.01, (5, *SHAPE)) for classes in (first, second))
    result = detect_change(before, after, (first + 1) * PLOTS)
    assert result.sizes["class"] == 255
    assert (result.after.values == second + 1)[first != second].mean() > 0.9


def test_a_cluster_and_small_tiles_give_the_same_map(mapped, tmp_path):
    inputs = mapped / "before.tif", mapped / "after.tif", "--train", mapped / "points.csv"
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        hemseg("change", *inputs, "-o", tmp_path / "c.tif", "--tile", 80, "--scheduler", cluster.scheduler_address)
    np.testing.assert_array_equal(read_raster(tmp_path / "c.tif"), read_raster(mapped / "change.tif"))
