"""`hemseg classify` and `hemseg demo`, file to file."""

import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from scipy import ndimage, stats

from tests.helpers import hemseg, read_raster, write_raster
from tests.scenes import matched_error, observe, patches, plots, textured

TRUTH = patches(0, (131, 257))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster("scene.tif", observe(TRUTH), ("B2", "B3", "B8A"))
    write_raster("mask.tif", plots(TRUTH), nodata=0)


def classify(line, code=0):
    return hemseg("classify", *line.split(), code=code)


def test_clusters_come_with_probabilities_entropy_and_a_model_that_repeats_them():
    classify("scene.tif -o map.tif --classes 4 --probabilities p.tif --entropy h.tif --save-model m.json")
    classify("scene.tif -o again.tif --model m.json")
    labels, chances = read_raster("map.tif"), read_raster("p.tif") * 1e-4
    assert matched_error(TRUTH, labels) < 0.02
    np.testing.assert_array_equal(read_raster("again.tif"), labels)
    np.testing.assert_allclose(chances.sum(0), 1, atol=1e-3)
    np.testing.assert_allclose(read_raster("h.tif") * 1e-4, stats.entropy(chances), atol=3e-3)
    with rasterio.open("p.tif") as probabilities, rasterio.open("scene.tif") as scene:
        assert probabilities.descriptions == tuple(f"cluster {code}" for code in (1, 2, 3, 4))
        assert (probabilities.crs, probabilities.transform) == (scene.crs, scene.transform)


@pytest.mark.parametrize("levels", ["0", "1", "4", "full", "auto"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_depth_classifies(levels, preset):
    classify(f"scene.tif -o map.tif --train mask.tif --levels {levels} --preset {preset}")
    assert (read_raster("map.tif") != TRUTH).mean() < 0.06


def test_large_codes_are_kept():
    codes = np.array([0, 111, 311, 312, 512], "uint16")
    write_raster("mask.tif", codes[plots(TRUTH)], nodata=0)
    classify("scene.tif -o map.tif --train mask.tif")
    assert (read_raster("map.tif") != codes[TRUTH]).mean() < 0.02


@pytest.mark.parametrize("mode", ["--classes 4", "--train mask.tif"])
def test_every_kind_of_collar_gives_the_same_labels_and_is_nodata_in_every_output(mode):
    stored, collar = np.rint(1000 * (3 + textured(TRUTH))), np.add(*np.indices(TRUTH.shape)) < 70
    maps = []
    for fill, kind, declared in (
        (0, "uint16", None),
        (65535, "uint16", 65535),
        (-9999, "int16", -9999),
        (np.nan, "f4", None),
    ):
        write_raster("scene.tif", np.where(collar, fill, stored).astype(kind), nodata=declared)
        classify(f"scene.tif -o map.tif {mode} --probabilities p.tif --entropy h.tif --outliers o.tif --overwrite")
        maps.append(read_raster("map.tif"))
        for name in ("map.tif", "p.tif", "h.tif", "o.tif"):
            with rasterio.open(name) as output:
                assert ((output.read_masks() == 0) == collar).all()
    assert all(np.array_equal(each, maps[0]) for each in maps)


def test_a_saved_model_finds_its_bands_by_name():
    classify("scene.tif -o map.tif --train mask.tif --save-model m.json")
    write_raster("shuffled.tif", observe(TRUTH)[[2, 0, 1]], ("b8a", "B02", "B03"))
    classify("shuffled.tif -o again.tif --model m.json")
    np.testing.assert_array_equal(read_raster("again.tif"), read_raster("map.tif"))
    assert "B8A" in classify("scene.tif -o short.tif --model m.json --bands B2,B3", code=1).output


def test_a_scene_in_other_units_is_refused_rescaled_adapted_or_forced(tmp_path):
    classify("scene.tif -o map.tif --train mask.tif --save-model m.json")
    write_raster("other.tif", 1000 * observe(TRUTH), ("B2", "B3", "B8A"))
    assert "does not fit other.tif" in classify("other.tif -o new.tif --model m.json", code=1).output
    assert not (tmp_path / "new.tif").exists()
    for remedy in ("--scale 0.001", "--adapt"):
        classify(f"other.tif -o new.tif --model m.json {remedy} --overwrite")
        assert (read_raster("new.tif") != TRUTH).mean() < 0.02
    classify("other.tif -o new.tif --model m.json --force --overwrite")


def test_several_scenes_share_one_model():
    other = patches(1, (90, 90))
    write_raster("east.tif", observe(np.where(other == 1, 4, other)), ("B2", "B3", "B8A"))
    classify("scene.tif east.tif --each -o {scene}_map.tif --classes 4")
    both = np.r_[read_raster("scene_map.tif").ravel(), read_raster("east_map.tif").ravel()]
    assert matched_error(np.r_[TRUTH.ravel(), np.where(other == 1, 4, other).ravel()], both) < 0.02


def test_probabilities_of_a_class_called_mask_are_not_taken_for_a_quality_band():
    chances = np.random.default_rng(0).dirichlet(np.ones(4), TRUTH.shape) + 0.4 * np.eye(4)[TRUTH - 1]
    write_raster("p.tif", chances.transpose(2, 0, 1).astype("float32"), ("forest", "cloud mask", "water", "quality"))
    classify("p.tif -o map.tif --classifier precomputed --save-model m.json")
    classify("p.tif -o again.tif --model m.json")
    assert (read_raster("again.tif") != TRUTH).mean() < 0.05


@pytest.mark.parametrize("scoring", ["--holdout 0.4", "--cv 2", "--holdout 0.4 --classes 4"])
def test_the_report_gives_the_maps_accuracy(tmp_path, scoring):
    inner = plots(TRUTH) * (ndimage.minimum_filter(TRUTH, 5) == ndimage.maximum_filter(TRUTH, 5))
    write_raster("scene.tif", observe(TRUTH, 2.5))
    write_raster("mask.tif", inner, nodata=0)
    classify(f"{tmp_path}/scene.tif -o map.tif --train mask.tif {scoring} --report r.json")
    text = (tmp_path / "r.json").read_text()
    accuracy, true = (
        json.loads(text)["overall_accuracy"],
        1 - matched_error(TRUTH[inner > 0], read_raster("map.tif")[inner > 0]),
    )
    assert abs(accuracy["estimate"] - true) < 4 * accuracy["se"]
    assert str(tmp_path) not in text


def test_held_out_labels_never_reach_the_fit():
    from hemseg import Segmenter, open_samples
    from hemseg.samples.splits import holdout

    classify("scene.tif -o map.tif --train mask.tif --holdout 0.5 --save-model m.json")
    train = holdout(open_samples("mask.tif", "scene.tif"), 0.5, 0).train
    taught = train.read(train.grid.whole)
    expected = [observe(TRUTH)[:, taught == k].mean(1) for k in range(4)]
    np.testing.assert_allclose(Segmenter.load("m.json").means_, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.tif --classes 3", "does not exist"),
        ("notes.tif --classes 3", "cannot open"),
        ("scene.tif --train empty.tif", "empty.tif"),
        ("scene.tif --train single.tif", "two classes or more"),
        ("flat.tif --classes 3", "only 1 distinct value"),
        ("void.tif --classes 3", "nodata"),
        ("scene.tif", "--train SAMPLES, --classes N, or --model"),
        ("scene.tif --classes 300", "2 to 255"),
        ("scene.tif --classes 3 --train mask.tif", "add --report"),
        ("scene.tif --classes 3 --holdout 0.3", "--holdout needs --train"),
        ("scene.tif --model notes.tif", "not a whole hemseg model"),
        ("scene.tif --model m.json --levels 2", "--levels does not go with --model"),
        ("scene.tif --classes 3 --save-model nowhere/m.json", "no folder"),
        ("scene.tif --train mask.tif --entropy mask.tif --overwrite", "would change the input"),
        ("scene.tif --classes 3 --entropy h.tif --save-model h.tif.aux.xml", "two outputs"),
        ("scene.tif flat.tif --each --classes 3", "needs {scene}"),
        ("scene.tif --train mask.tif --report r.pdf", ".html"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(tmp_path, line, message):
    (tmp_path / "notes.tif").write_text("not a picture")
    for name, values in {"empty": 0 * TRUTH, "single": plots(TRUTH) == 1, "flat": 0 * TRUTH + 7}.items():
        write_raster(f"{name}.tif", values.astype("uint8"))
    write_raster("void.tif", np.full((2, 9, 9), np.nan, "float32"))
    before = sorted(tmp_path.iterdir())
    output = classify(f"{line} -o map.tif", code=1).output
    assert output.count("Error:") == 1
    assert message in output
    assert sorted(tmp_path.iterdir()) == before


def test_the_demo_ends_with_its_error_rate_and_report(tmp_path):
    output = hemseg("demo", "-o", "out").output
    printed = float(output.split("Error rate on held-out ground: ")[1].split("%")[0])
    assert printed == pytest.approx(
        100 * matched_error(read_raster("out/truth.tif"), read_raster("out/map.tif")), abs=0.1
    )
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/") >= 3


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "numpy"),
        ("classify scene.tif -o map.tif --train mask.tif", "xarray pandas sklearn matplotlib pydantic dask.array"),
    ],
)
def test_start_up_leaves_slow_imports_out(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "hemseg", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & set(unwanted.split())


def points(path, names):
    """Text labels for the classes that have a name, at every 40th labelled pixel."""
    rows = [(y, x) for y, x in np.argwhere(plots(TRUTH))[::40] if names[TRUTH[y, x] - 1]]
    lines = (f"{500_005 + 10 * x},{5_399_995 - 10 * y},{names[TRUTH[y, x] - 1]}\n" for y, x in rows)
    path.write_text("x,y,class\n" + "".join(lines))


def test_scenes_with_their_own_text_labels_and_masks_share_classes_by_name(tmp_path):
    write_raster("east.tif", observe(TRUTH, seed=1), ("B2", "B3", "B8A"))
    for name, classes, cloud in (("scene", ("a", "b", "", ""), 3), ("east", ("", "B", "c", "d"), 9)):
        points(tmp_path / f"{name}.csv", classes)
        write_raster(f"{name}_cloud.tif", (np.indices(TRUTH.shape)[0] == cloud).astype("uint8"))
    classify(
        "scene.tif east.tif --each -o {scene}_map.tif --train {scene}.csv --crs EPSG:32630 --mask {scene}_cloud.tif"
    )
    labels = read_raster("east_map.tif")
    assert np.flatnonzero((labels == 0).all(1)).tolist() == [9]
    assert (labels != TRUTH).mean() < 0.05


def test_probability_bands_are_matched_to_classes_by_name(tmp_path):
    points(tmp_path / "p.csv", ("a", "b", "c", "d"))
    write_raster("p.tif", np.eye(4, dtype="float32")[TRUTH - 1].transpose(2, 0, 1)[::-1], ("D", "C", "B", "A"))
    classify("p.tif -o map.tif --classifier precomputed --train p.csv --crs EPSG:32630")
    assert (read_raster("map.tif") != TRUTH).mean() < 0.01
