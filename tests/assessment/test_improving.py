"""`hemseg review`, `hemseg sample --uncertain`, and what a report says about samples and bands."""

import csv
import json
import re

import numpy as np
import pytest
import shapely
import xarray as xr
from scipy import ndimage
from scipy.spatial.distance import pdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from hemseg import HemsegError, assess, classify, open_samples, review, sample
from hemseg.assessment.signatures import SamplePixels, Signatures, _discriminate, band_gains, band_sets, bands_over_time
from hemseg.io.read.adapters import as_scene
from hemseg.legend import Legend
from hemseg.report.charts import signature_charts
from hemseg.samples.splits import cross_validation
from hemseg.tiling.scene import BandRecord
from tests.assessment.maps import fields, sparse, spoiled, write_map
from tests.helpers import UTM, hemseg, write_raster
from tests.samples.drawing import in_world

geopandas = pytest.importorskip("geopandas")

TRUTH = fields(3, 72)
NAMES = np.array(["", "=water", "Forêt", "crops"], object)
CORNERS = 12 * np.indices((6, 6)).reshape(2, -1).T + 3
WRONG = [4, 17, 30]


def values(means=((0, 0, 5, 0), (0, 0, 0, 5), (0, 0, 0, 0)), truth=TRUTH):
    return np.random.default_rng(0).normal(20 + np.array(means)[:, truth]).astype("float32")


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", values())


def plots():
    """A plot in each field, three of them mislabelled, and one far off the scene."""
    codes = TRUTH[*CORNERS.T]
    codes[WRONG] = codes[WRONG] % 3 + 1
    shapes = in_world([*(shapely.box(x, y, x + 6, y + 6) for y, x in CORNERS), shapely.box(900, 0, 905, 5)])
    columns = {"plot_id": [f"P{n}" for n in range(37)], "cover": NAMES[[*codes, 1]], "code": 10 * np.append(codes, 1)}
    return geopandas.GeoDataFrame(columns, geometry=shapes, crs=UTM["crs"]).to_crs(4326)


def test_review_writes_the_features_back_and_finds_the_wrong_labels(scene, tmp_path):
    given = plots()
    given.to_file(tmp_path / "plots.gpkg")
    arguments = ["review", scene, "--train", tmp_path / "plots.gpkg", "--cv", 3, "-o"]
    printed = hemseg(*arguments, tmp_path / "review.gpkg").stdout
    found = geopandas.read_file(tmp_path / "review.gpkg")
    assert found[list(given.columns)].equals(given)
    assert found["predicted"][:36].tolist() == NAMES[TRUTH[*CORNERS.T]].tolist()
    assert found["suspicion"][WRONG].min() > 0.9 > 0.2 > found["suspicion"].drop(WRONG).max()
    assert found.loc[36, ["predicted", "suspicion"]].isna().all()
    assert all(word in printed for word in ("33 of 36", "P4 ", "P17 ", "P30 "))
    assert "input" in hemseg(*arguments, tmp_path / "plots.gpkg", "--overwrite", code=1).output
    assert open_samples(tmp_path / "review.gpkg", scene).totals.sum() == 36 * 36


def test_review_keeps_a_frames_index_and_kind_of_label(scene, tmp_path):
    given = plots().set_axis([7] * 37)
    found = review(scene, given, tmp_path / "review.csv", field="code", cv=2)
    assert found.drop(columns=["predicted", "suspicion"]).equals(given)
    assert found["predicted"].iloc[:36].tolist() == (10 * TRUTH[*CORNERS.T]).tolist()
    assert found["predicted"].isna().tolist() == [False] * 36 + [True]
    with (tmp_path / "review.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (rows[36]["cover"], rows[36]["suspicion"], rows[36]["WKT"][:7]) == ("'=water", "", "POLYGON")


def test_review_of_a_mask_gives_a_point_for_each_patch(scene):
    mask = sparse(TRUTH)
    mask[16:20, 28:32] = TRUTH[16, 28] % 3 + 1
    found = review(scene, mask, cv=2)
    worst = found.loc[found["suspicion"].idxmax()]
    assert (len(found), worst["predicted"], worst.geometry.coords[0]) == (
        36,
        TRUTH[16, 28],
        UTM["transform"] * (30, 18),
    )
    with pytest.raises(HemsegError, match="whole areas"):
        review(scene, TRUTH)


def test_the_report_lists_suspects_by_id_and_shows_signatures(scene, tmp_path):
    report = classify(scene, tmp_path / "map.tif", train=plots(), cv=3).report
    plain = json.loads(report.to_json())
    assert {(row["id_field"], row["id"]) for row in plain["suspects"]} == {("plot_id", f"P{n}") for n in WRONG}
    labels = open_samples(plots(), scene).read(as_scene(scene).grid.whole)
    for figure, name in ((np.mean, "means"), (np.std, "standard_deviations")):
        expected = [figure(values()[:, labels == index], axis=1) for index in range(3)]
        assert plain["signatures"][name] == pytest.approx(np.array(expected), abs=1e-4)
    for text in (str(report), report.to_html(), report.to_csv()):
        assert all(word in text for word in ("P17", "band 2"))
    assert "shares of area" in report.to_html()


def gains_of(array, bands=None):
    scene = as_scene(array)
    pixels = SamplePixels.read(scene, cross_validation(open_samples(sparse(TRUTH), scene), 3, 0))
    return {row["name"]: row for row in band_gains(pixels, bands or scene.records)}


def test_a_band_gains_only_what_no_other_tells():
    gains = gains_of(values([(0, 0, 9, 0), (0, 0, 9, 0), (0, 0, 0, 9), (0, 0, 0, 0)]))
    assert [float(row["gain"]) for row in gains.values()] == pytest.approx([0, 0, 1 / 3, 0], abs=0.05)
    assert [float(row["alone"]) for row in gains.values()] == pytest.approx([2 / 3, 2 / 3, 2 / 3, 1 / 3], abs=0.06)
    assert gains["band 3"]["gain"].low > 0


def test_leaving_bands_out_equals_refitting_without_them():
    random = np.random.default_rng(0)
    classes = np.arange(30_000) % 3
    pixels = (random.normal(size=(3, 5))[classes] + random.normal(size=(len(classes), 5))) @ random.normal(size=(5, 5))
    pixels = pixels @ np.diag(1 / pixels.std(0)) + 0.3 * random.normal(size=pixels.shape)
    found = _discriminate(pixels, classes, pixels[:2000], [[1, 3]])
    for predicted, bands in zip(found, ([0, 1, 2, 3, 4], [1, 3], [0, 2, 4]), strict=True):
        model = LinearDiscriminantAnalysis().fit(pixels[:, bands], classes)
        assert (predicted == model.predict(pixels[:2000, bands])).mean() > 0.995


DAYS = ("2024-05-01", "2024-01-01", "2024-02-01")
SERIES = [BandRecord(f"{day} {name}", date=day) for day in DAYS for name in ("B4", "NDVI")] + [BandRecord("height")]


def test_a_series_is_judged_by_date_and_by_band_despite_gaps():
    means = np.zeros((7, 4))
    means[5] = 0, 0, 6, 12
    array = values(means)
    array[0:2, :30] = np.nan
    gains = gains_of(array, SERIES)
    assert list(gains) == ["B4", "NDVI", "height", *sorted(DAYS)]
    assert {name for name, row in gains.items() if float(row["gain"]) > 0.1} == {"NDVI", "2024-02-01"}
    assert len(band_sets([BandRecord(str(number)) for number in range(200)])) == 24


def test_profiles_follow_real_dates_and_skip_gaps():
    means = np.arange(14.0).reshape(2, 7)
    means[1, 5] = np.nan
    ndvi, red = signature_charts(Signatures(Legend.of([1, 2]), SERIES, means))
    assert (ndvi.title, red.title) == ("Profiles over time: NDVI", "Profiles over time: B4")
    assert (ndvi.lines[0].x, ndvi.lines[1].x) == (pytest.approx([0, 31 / 121, 1]), [0, 1])
    assert np.argsort(ndvi.lines[0].y).tolist() == [2, 0, 1]


def test_classes_that_cannot_be_told_apart_are_named(tmp_path):
    truth = fields(4)
    codes = np.where(truth > 2, np.random.default_rng(0).integers(3, 5, truth.shape), spoiled(truth)).astype("uint8")
    report = assess(write_map(tmp_path / "map.tif", codes, {1: "a", 2: "b", 3: "oak", 4: "ash"}), truth)
    assert [pair["classes"] for pair in report.confusable] == [("oak", "ash")]
    assert report.confusable[0]["shares"] == pytest.approx(
        [(codes[truth == 3] == 4).mean(), (codes[truth == 4] == 3).mean()]
    )
    assert "oak and ash cannot be told apart" in str(report)
    assert "Mapped ha" in str(report)


def test_the_error_matrix_in_shares_of_area():
    truth = fields(8).clip(max=3)
    codes, reference = spoiled(truth), sparse(truth) * ((truth < 3) | (np.arange(120) < 24))
    expected = np.histogram2d(codes.ravel(), truth.ravel(), 3)[0] / truth.size
    assert assess(codes, truth).area_confusion == pytest.approx(expected)
    shares = assess(codes, reference).area_confusion
    assert shares.sum(1) == pytest.approx(expected.sum(1))
    codes[0, 0] = 4
    assert np.isnan(assess(codes, reference).area_confusion[3]).all()


@pytest.fixture
def doubtful(tmp_path):
    """A map with two kinds of doubt, in the top and the bottom third of its left half, and nodata at the right."""
    codes = fields(3, 600, 30)
    rows, columns = np.indices(codes.shape)
    lead = np.where((columns < 300) & (rows // 200 != 1), 0.05, 0.995)
    rival = (codes + (rows < 300)) % 3 + 1
    bands = [(codes == code) * (1 + lead) / 2 + (rival == code) * (1 - lead) / 2 for code in (1, 2, 3)]
    codes[:, 570:] = 0
    return codes, write_map(tmp_path / "map.tif", codes), write_raster(tmp_path / "p.tif", np.float32(bands))


def test_proposed_points_are_doubtful_varied_apart_and_inside_patches(doubtful, tmp_path):
    codes, path, probabilities = doubtful
    hemseg("sample", path, "--uncertain", probabilities, "-o", tmp_path / "next.gpkg")
    points = geopandas.read_file(tmp_path / "next.gpkg")
    columns, rows = np.array(~UTM["transform"] * (points.geometry.x, points.geometry.y), int)
    assert len(points) == 30
    assert ((columns < 300) & (rows // 200 != 1)).mean() >= 0.9
    assert len(set(zip(codes[rows, columns], rows < 300, strict=True))) == 6
    assert pdist(np.transpose([rows, columns])).min() > 10
    assert (ndimage.minimum_filter(codes, 3) == ndimage.maximum_filter(codes, 3))[rows, columns].all()
    assert sample(path, uncertain=probabilities).geometry.equals(points.geometry)


def test_proposed_points_train_but_never_pass_for_a_probability_sample(doubtful):
    codes, path, probabilities = doubtful
    points = sample(path, uncertain=probabilities, size=60)
    columns, rows = np.array(~UTM["transform"] * (points.geometry.x, points.geometry.y), int)
    points["class"] = codes[rows, columns]
    assert open_samples(points, path).totals.sum() == 60
    report = assess(path, points)
    assert (report.design, any("uncertain" in note for note in report.notes)) == ("regions", True)
    with pytest.raises(HemsegError, match="not at random"):
        assess(path, points, design="stratified")


def test_a_result_gives_its_own_probabilities():
    probability = np.random.default_rng(0).dirichlet([1, 1, 1], TRUTH.shape).transpose(2, 0, 1)
    result = xr.Dataset({"label": (("y", "x"), TRUTH), "probability": (("class", "y", "x"), probability)})
    assert sample(TRUTH, uncertain=result, size=5).equals(sample(result, uncertain=True, size=5))
    assert sample(result, uncertain=True, size=5).equals(sample(TRUTH, uncertain=probability, size=5))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"uncertain": values() * TRUTH}, "not probabilities"),
        ({"uncertain": np.ones(TRUTH.shape)}, "not probabilities"),
        ({"uncertain": np.ones((3, 9, 9))}, "not on the grid"),
        ({"uncertain": True}, "no probabilities"),
        ({"uncertain": values(), "size": 10**5}, "limit"),
        ({"uncertain": values(), "min_per_class": 5}, "random sample"),
    ],
)
def test_mistakes_in_proposing_are_named(options, cause):
    with pytest.raises(HemsegError, match=cause):
        sample(TRUTH, **options)


def test_a_class_under_cloud_has_no_signature(tmp_path):
    array = values([(0, 0, 5, 0), (0, 0, 0, 5)])
    array[:, TRUTH == 3] = np.nan
    report = classify(array, tmp_path / "map.tif", train=sparse(TRUTH), cv=2).report
    assert report.to_dict()["signatures"]["means"][2] == [None, None]
    assert "nan" not in re.sub(r'src="[^"]*"', "", report.to_html())


def test_bands_that_share_a_common_name_keep_their_own_profiles():
    bands = [BandRecord(f"{day} {name}", "rededge", day) for day in DAYS for name in ("B5", "B6")]
    assert bands_over_time(bands) == {"B5": [2, 4, 0], "B6": [3, 5, 1]}
