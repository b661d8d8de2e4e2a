"""`hemseg.assess` and `hemseg assess`."""

import csv
import json
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn import metrics

from hemseg import HemsegError, assess, plot
from tests.assessment.maps import fields, sparse, spoiled, write_map, write_text_points
from tests.helpers import hemseg, write_raster

TRUTH = fields()
MAP = spoiled(TRUTH)
NAMES = {1: "Water", 2: "Forest", 3: "Crops"}
CLUSTERS = {code: f"cluster {code}" for code in range(1, 5)}


def one_hot(codes, sure=0.8):
    return np.where(np.arange(1, 4)[:, None, None] == codes, sure, (1 - sure) / 2).astype("float32")


def test_a_wall_to_wall_reference_is_a_census_over_ragged_tiles(tmp_path):
    truth = fields(5, 1100, 50)
    codes = spoiled(truth)
    codes[:40] = 0
    report = assess(write_map(tmp_path / "map.tif", codes), write_map(tmp_path / "truth.tif", truth))
    assert report.design == "census"
    assert report.confusion.tolist() == np.histogram2d(codes[40:].ravel(), truth[40:].ravel(), 5)[0].tolist()
    assert (report.overall_accuracy.se, report.overall_accuracy.low) == (0, None)
    assert report.left_out == {"on nodata": 40 * 1100}
    assert report.area_ha[0].estimate == pytest.approx((truth[40:] == 1).sum() / 100)


def test_a_collar_does_not_hide_a_census():
    inside = np.tri(120, dtype=bool)
    assert assess(np.ma.array(MAP, mask=~inside), TRUTH * inside).design == "census"


def test_a_sparse_mask_is_scored_by_region_and_gives_no_areas(tmp_path):
    report = assess(write_map(tmp_path / "map.tif", MAP), sparse(TRUTH))
    assert (report.design, report.scored_regions, report.scored_pixels) == ("regions", 100, 1600)
    assert report.overall_accuracy.estimate == pytest.approx((sparse(TRUTH) == MAP).sum() / 1600)
    assert "no unbiased areas" in report.area_ha[0].reason
    assert report.classes[0]["mapped_area_ha"] == pytest.approx((MAP == 1).sum() / 100)


def test_mapped_areas_need_no_reference(tmp_path):
    report = assess(write_map(tmp_path / "map.tif", MAP, NAMES))
    assert [row["mapped_pixels"] for row in report.to_dict()["classes"]] == np.bincount(MAP.ravel())[1:].tolist()
    assert report.to_dict()["overall_accuracy"]["reason"] == "no reference was given"
    assert all("Forest" in text for text in (str(report), report.to_csv(), report.to_html()))


def test_trained_pixels_are_left_out_and_counted():
    train = sparse(TRUTH)
    report = assess(np.where(train, TRUTH, MAP), TRUTH, train=train)
    assert report.overall_accuracy.estimate == pytest.approx((MAP == TRUTH)[train == 0].mean())
    assert "1,600 reference px used in training" in str(report)


def test_text_labels_match_by_name_whatever_the_codes(tmp_path):
    points = write_text_points(tmp_path / "points.csv", TRUTH, {1: "water", 2: " FOREST", 3: "crops"})
    report = assess(write_map(tmp_path / "map.tif", MAP, NAMES), points)
    assert (report.matching, report.legend.names) == ("name", tuple(NAMES.values()))
    assert (
        report.confusion.tolist()
        == metrics.confusion_matrix(MAP[3::7, 3::7].ravel(), TRUTH[3::7, 3::7].ravel()).tolist()
    )


def test_a_reference_class_that_the_map_lacks_counts_against_it(tmp_path):
    points = write_text_points(tmp_path / "points.csv", TRUTH, NAMES)
    report = assess(write_map(tmp_path / "map.tif", TRUTH.clip(max=2), {1: "Water", 2: "Forest"}), points)
    assert report.legend.names == ("Water", "Forest", "Crops")
    assert (report.producers_accuracy[2].estimate, report.users_accuracy[2].estimate) == (0, None)
    assert "Only the reference has Crops" in str(report)


@pytest.mark.parametrize(("names", "cause"), [(None, "share no class name"), (NAMES | {1: "Lake"}, "'Water'.*'Lake'")])
def test_names_that_do_not_pair_are_refused(tmp_path, names, cause):
    with pytest.raises(HemsegError, match=cause):
        assess(write_map(tmp_path / "map.tif", MAP, names), write_text_points(tmp_path / "points.csv", TRUTH, NAMES))


@pytest.mark.parametrize("recoding", [[0, 0, 1, 2], [0, 10, 20, 30], [0, 2, 1, 3]])
def test_codes_that_do_not_pair_are_refused_unless_insisted_on(recoding):
    codes = np.take(recoding, MAP)
    with pytest.raises(HemsegError, match="match by code"):
        assess(codes, TRUTH)
    assert assess(codes, TRUTH, match="code").overall_accuracy.estimate == pytest.approx((codes == TRUTH).mean())
    assert assess(codes, TRUTH, match="one-to-one").overall_accuracy.estimate == pytest.approx((MAP == TRUTH).mean())


def test_a_poor_map_is_scored_not_refused():
    assert assess(spoiled(TRUTH, 1), TRUTH).overall_accuracy.estimate == pytest.approx(1 / 3, abs=0.02)


def test_clusters_are_matched_on_the_training_part_alone(tmp_path):
    codes = 4 - TRUTH
    codes[60:][TRUTH[60:] == 1] = 4
    clusters = write_map(tmp_path / "clusters.tif", codes, CLUSTERS)
    flattered = assess(clusters, TRUTH)
    assert (flattered.matching, flattered.overall_accuracy.estimate) == ("many-to-one", 1)
    assert flattered.adjusted_rand_index.estimate == pytest.approx(
        metrics.adjusted_rand_score(TRUTH.ravel(), codes.ravel())
    )
    train = sparse(TRUTH) * (np.arange(120) < 60)[:, None]
    honest = assess(clusters, TRUTH, train=train)
    assert [row["class"] for row in honest.clusters] == ["class 3", "class 2", "class 1", None]
    assert honest.overall_accuracy.estimate == pytest.approx((codes != 4)[train == 0].mean())
    assert "unmatched" in honest.to_html()


@pytest.mark.parametrize("scale", [1, 100])
def test_probabilities_from_a_file(tmp_path, scale):
    probabilities = write_raster(tmp_path / "p.tif", scale * one_hot(MAP))
    found = assess(write_map(tmp_path / "map.tif", MAP), TRUTH, probabilities=probabilities).calibration
    right = (MAP == TRUTH).mean()
    assert found.error == pytest.approx(right - 0.8, abs=1e-5)
    assert found.brier == pytest.approx(0.06 * right + 1.46 * (1 - right), abs=1e-5)


def test_a_lazy_result_is_computed_once():
    calls = []

    def infer(codes):
        calls.append(codes.shape)
        return one_hot(codes)

    chunks = da.from_array(MAP, chunks=(50, 70))
    probability = chunks.map_blocks(infer, new_axis=0, chunks=(3, *chunks.chunks), meta=np.empty((0, 0, 0), "float32"))
    layers = {"label": (("y", "x"), probability.argmax(0) + 1), "probability": (("class", "y", "x"), probability)}
    lazy = xr.Dataset(layers).transpose("x", "class", "y")
    report = assess(lazy, TRUTH)
    assert len(calls) == chunks.npartitions
    loaded = assess(lazy.compute(), TRUTH)
    assert report.confusion.tolist() == loaded.confusion.tolist() == assess(MAP, TRUTH).confusion.tolist()
    assert report.calibration.brier == pytest.approx(loaded.calibration.brier)


def test_a_cluster_of_workers_gives_the_same_report(tmp_path):
    distributed = pytest.importorskip("distributed")
    inputs = write_map(tmp_path / "map.tif", MAP), write_map(tmp_path / "truth.tif", sparse(TRUTH))
    expected = assess(*inputs).to_dict()
    with distributed.Client(
        processes=False, n_workers=1, dashboard_address="127.0.0.1:0", host="127.0.0.1", protocol="tcp"
    ):
        assert assess(*inputs).to_dict() == expected
        assert (
            assess(xr.DataArray(MAP, dims=("y", "x")).chunk(64), inputs[1]).confusion.tolist() == expected["confusion"]
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"map": np.arange(14400).reshape(120, 120)}, "limit is 255 classes"),
        ({"map": np.ma.masked_all((120, 120), "uint8")}, "only nodata"),
        ({"map": np.where(MAP == 1, -9999, MAP.astype(int))}, "nodata value"),
        ({"map": np.ma.array(MAP, mask=sparse(TRUTH)), "truth": sparse(TRUTH)}, "is nodata in the map"),
        ({"truth": None, "design": "census"}, "without a reference"),
        ({"design": "random"}, "must be one of"),
        ({"design": "stratified"}, "needs single pixels"),
        ({"design": "stratified", "truth": sparse(TRUTH) * (MAP != 2)}, "no labelled point lies in stratum 2"),
        ({"design": "census", "strata": MAP}, "belongs to --design stratified"),
        ({"strata": MAP[:50]}, "not on the grid"),
        ({"train": TRUTH}, "was trained on"),
        ({"probabilities": np.full((2, 120, 120), 0.5)}, "has 2 bands"),
        ({"probabilities": one_hot(MAP)[[1, 2, 0]]}, "ascending order"),
        ({"probabilities": one_hot(MAP) * TRUTH}, "the same sum"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(HemsegError, match=cause):
        assess(**{"map": MAP, "truth": TRUTH} | options)


def test_class_names_stay_text(tmp_path):
    names = {1: "=1+1", 2: "<script>[red]x[/] \x1b[2J", 3: "_$x^$ Forêt"}
    path = write_map(tmp_path / "map.tif", MAP, names)
    outputs = ["--json", tmp_path / "r.json", "--csv", tmp_path / "r.csv", "--report", tmp_path / "r.html"]
    printed = hemseg("assess", path, "--truth", write_map(tmp_path / "truth.tif", TRUTH), *outputs).stdout
    assert "[red]x[/]" in printed
    assert "\x1b" not in str(assess(path))
    assert [row["name"] for row in json.loads((tmp_path / "r.json").read_bytes())["classes"]] == list(names.values())
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (
        {row["class"] for row in rows} == {row["reference_class"] for row in rows} == {"", "'=1+1", names[2], names[3]}
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "://" not in page


def test_plot_draws_names_as_they_are_on_the_maps_coordinates(tmp_path):
    from matplotlib.figure import Figure

    names = {1: "_first", 2: "$x^$", 3: "Forêt"}
    ax = plot(write_map(tmp_path / "map.tif", fields(side=2400, patch=100), names), Figure().subplots())
    ax.figure.savefig(tmp_path / "map.png")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(names.values())
    assert (ax.get_xlim(), ax.get_ylim()) == ((500_000, 524_000), (5_376_000, 5_400_000))
    assert ax.images[0].get_array().shape == (800, 800, 4)


def test_outputs_are_checked_first(tmp_path):
    path, kept = write_map(tmp_path / "map.tif", MAP), tmp_path / "r.json"
    kept.write_text("mine")
    assert "--overwrite" in hemseg("assess", path, "--json", kept, code=1).output
    assert "input" in hemseg("assess", path, "--json", path, "--overwrite", code=1).output
    assert ".html" in hemseg("assess", path, "--report", tmp_path / "r.pdf", code=1).output
    assert kept.read_text() == "mine"


def test_the_plain_command_loads_no_heavy_library(tmp_path):
    path = str(write_map(tmp_path / "map.tif", MAP))
    call = f"main(['assess', {path!r}, '--truth', {path!r}], standalone_mode=False)"
    script = f"import sys; from hemseg.cli.main import main; {call}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"xarray", "pandas", "scipy.optimize", "matplotlib", "sklearn", "numba", "pyproj"} & set(loaded)


def write_points(path, rows, columns, **fields):
    cells = zip(500_005 + 10 * columns, 5_399_995 - 10 * rows, *fields.values(), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [("x", "y", *fields), *cells]))
    return path


@pytest.mark.parametrize(("sizes", "noted"), [((60, 60, 60), False), ((50, 70, 90), True), ((50, 70, 90), False)])
def test_points_that_another_tool_drew_by_stratum_are_weighted(tmp_path, sizes, noted):
    random = np.random.default_rng(0)
    codes = random.choice([1, 2, 3], (120, 120), p=[0.05, 0.05, 0.9]).astype("uint8")
    truth = np.where((codes < 3) & (random.random(codes.shape) < 0.5), 3, codes)
    drawn = np.concatenate([random.choice(np.flatnonzero(codes == c), n, False) for c, n in enumerate(sizes, 1)])
    fields = {"GrndTruth": truth.flat[drawn]} | ({"Classified": codes.flat[drawn]} if noted else {})
    points = write_points(tmp_path / "p.csv", *np.divmod(drawn, 120), **fields)
    report = assess(write_map(tmp_path / "map.tif", codes), points, field="GrndTruth")
    weighted = sum((codes == c).mean() * (truth.flat[drawn] == c)[codes.flat[drawn] == c].mean() for c in (1, 2, 3))
    if noted or len(set(sizes)) == 1:
        assert (report.design, report.overall_accuracy.estimate) == ("stratified", pytest.approx(weighted))
    else:  # nothing tells these from hand-picked points
        assert report.design == "regions"
        assert any("--design stratified" in note and f"{weighted:.1%}" in note for note in report.notes)


def test_points_added_to_a_random_sample_are_not_scored(tmp_path):
    rows, columns = np.random.default_rng(0).integers(0, 120, (2, 90))
    ids = [f"stratum{code}_{n}" if n < 70 else f"uncertain_{n}" for n, code in enumerate(MAP[rows, columns])]
    path, fields = write_map(tmp_path / "map.tif", MAP), {"sample_id": ids, "class": TRUTH[rows, columns]}
    report = assess(path, write_points(tmp_path / "p.csv", rows, columns, **fields))
    assert (report.design, report.scored_pixels) == ("stratified", 70)
