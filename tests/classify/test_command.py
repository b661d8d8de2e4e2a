"""`hemseg classify` and `hemseg demo`, file to file."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock
from zipfile import ZipFile

import numpy as np
import pytest
import rasterio
from affine import Affine
from scipy import ndimage, stats

import hemseg as api
from hemseg.cli.main import program
from hemseg.io.write.claims import one_run
from hemseg.io.write.targets import check_targets
from tests.helpers import ROOT, UTM, hemseg, read_raster, write_raster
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
    labels, chances = read_raster("map.tif"), read_raster("p.tif") * 1e-3
    assert matched_error(TRUTH, labels) < 0.02
    np.testing.assert_array_equal(read_raster("again.tif"), labels)
    np.testing.assert_allclose(chances.sum(0), 1, atol=2.1e-3)
    np.testing.assert_allclose(read_raster("h.tif") * 1e-3, stats.entropy(chances), atol=0.015)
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
        ("scene.tif --train single.tif --unlabelled 0", "two classes or more"),
        ("flat.tif --classes 3", "only 1 distinct value"),
        ("void.tif --classes 3", "nodata"),
        ("scene.tif", "--train SAMPLES, --classes N, or --model"),
        ("absent.tif --train mask.tif --classifier forst", "forest"),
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


@pytest.mark.parametrize(
    "line",
    [
        "classify scene.tif --train mask.tif -o x.tif",
        "classify scene.tif --train mask.tif -o map.tif --save-model x.json",
        "classify scene.tif --train mask.tif -o map.tif --report x.html",
        "restore scene.tif -o x.nc",
        "label mask.tif --truth mask.tif -o x.zarr",
        "sample mask.tif -o x.gpkg",
        "assess mask.tif --csv x.csv",
    ],
)
def test_every_command_is_refused_an_output_that_another_run_has(tmp_path, line):
    with one_run(), ThreadPoolExecutor(1) as other:
        check_targets([tmp_path / line.split()[-1]], [], overwrite=False)
        assert "another run" in other.submit(hemseg, *line.split(), "--overwrite", code=1).result().output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mask.tif", "scene.tif"]


def test_an_output_is_claimed_while_the_model_is_fitted(monkeypatch):
    def fit(self, *arguments):
        with ThreadPoolExecutor(1) as other:
            other.submit(check_targets, ["map.tif"], [], True).result()

    monkeypatch.setattr(api.Segmenter, "fit", fit)
    with pytest.raises(api.HemsegError, match="another run"):
        api.classify("scene.tif", "map.tif", classes=3)


def test_each_expands_patterns_and_skips_only_scenes_whose_samples_lie_elsewhere(tmp_path):
    far = UTM["transform"] * Affine.translation(9000, 0)
    write_raster("scene_far.tif", observe(TRUTH), ("B2", "B3", "B8A"), transform=far)
    (tmp_path / "scene.tif.aux.xml").write_text("<PAMDataset/>")
    assert "scene_far.tif takes no part" in classify("scene* --each -o map_{scene}.tif --train mask.tif").output
    assert (read_raster("map_scene_far.tif") != TRUTH).mean() < 0.02
    wide = np.zeros((len(TRUTH), 9000 + TRUTH.shape[1]), "int16")
    wide[:, : TRUTH.shape[1]], wide[:9, 9000:9009] = plots(TRUTH), -3
    write_raster("mask.tif", wide, nodata=0)
    output = classify("scene*.tif --each -o new_{scene}.tif --train mask.tif", code=1).output
    assert "scene_far.tif" in output.partition("Error:")[2] and not list(tmp_path.glob("new*"))


def test_a_trained_class_that_the_map_never_shows_is_named(tmp_path):
    points(tmp_path / "p.csv", ("heath", "fen", "moor", "dune"))
    assert "No pixel" not in classify("scene.tif -o map.tif --train p.csv --crs EPSG:32630 --save-model m.json").output
    write_raster("other.tif", observe(np.where(TRUTH == 2, 1, TRUTH), 0.05), ("B2", "B3", "B8A"))
    assert "No pixel is mapped as fen." in classify("other.tif -o other.zarr --model m.json --force").output


@pytest.mark.parametrize("suffix", [".html", ".json", ".csv"])
def test_no_folders_name_reaches_a_report(tmp_path, suffix):
    (folder := tmp_path / "a_client").mkdir()
    scene = write_raster(folder / "scene.tif", observe(TRUTH))
    train = write_raster(folder / "train.tif", plots(TRUTH), nodata=0)
    cloud = write_raster(folder / "cloud.tif", (np.indices(TRUTH.shape)[0] < 3).astype("uint8"))
    shared = f"{scene} --mask {cloud}:1 -o {folder}/map.tif --probabilities {folder}/p.tif --overwrite --report"
    classify(f"{shared} {folder}/1{suffix} --train {train} --holdout 0.5 --save-model {folder}/m.json")
    classify(f"{shared} {folder}/2{suffix} --model {folder}/m.json")
    given = "--truth", train, "--probabilities", folder / "p.tif"
    hemseg("assess", folder / "map.tif", *given, "--report", folder / f"3{suffix}")
    for number in "123":
        text = (folder / f"{number}{suffix}").read_text("utf-8")
        assert "map.tif" in text or suffix == ".csv"
        assert folder.name not in text and tmp_path.name not in text


def test_a_console_that_lacks_a_character_does_not_end_the_run(tmp_path):
    points(tmp_path / "p.csv", "耕林草水")
    line = "classify scene.tif -o map.tif --train p.csv --crs EPSG:32630 --holdout 0.5"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-m", "hemseg", *line.split()], capture_output=True, env=environment)
    assert done.returncode == 0 and "林".encode("ascii", "backslashreplace") in done.stdout


def test_an_unexpected_error_is_one_message_unless_its_traceback_is_wanted(monkeypatch):
    monkeypatch.setattr("hemseg.cli.main.main", lambda **_: 1 / 0)
    monkeypatch.setattr("hemseg.cli.main.gc", Mock())
    monkeypatch.delenv("HEMSEG_TRACEBACK", raising=False)
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        program()
    monkeypatch.setenv("HEMSEG_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        program()


def test_python_takes_text_paths_and_arrays(tmp_path):
    classify("scene.tif -o map.tif --train mask.tif")
    scene = api.open_scene("scene.tif")
    cases = [("scene.tif", "mask.tif"), (["sc*.tif"], tmp_path / "mask.tif"), (scene, "mask.tif")]
    for scene, train in [*cases, (observe(TRUTH), plots(TRUTH))]:
        outputs = {"entropy": "h.nc", "save_model": "m.json", "report": "r.json", "overwrite": True}
        outcome = api.classify(scene, "same.tif", train=train, cv=np.int64(2), workers=1, **outputs)
        assert sorted(map(str, outcome.written)) == ["h.nc", "m.json", "r.json", "same.tif"]
        np.testing.assert_array_equal(read_raster("same.tif"), read_raster("map.tif"))
    api.classify(observe(TRUTH), "again.tif", model="m.json")
    np.testing.assert_array_equal(read_raster("again.tif"), read_raster("map.tif"))


@pytest.mark.parametrize(
    ("options", "message"), [({"cv": 2.5}, "whole number"), ({"holdout": "a third"}, "number"), ({"sead": 1}, "'seed'")]
)
def test_a_mistake_in_python_is_named(options, message):
    with pytest.raises(api.HemsegError, match=message):
        api.classify("scene.tif", "map.tif", train="mask.tif", **options)


def test_samples_may_lie_in_an_archive_that_gdal_reads(tmp_path):
    with ZipFile("samples.zip", "w") as archive:
        archive.write("mask.tif")
    classify(f"scene.tif -o map.tif --train /vsizip/{tmp_path}/samples.zip/mask.tif")
    assert (read_raster("map.tif") != TRUTH).mean() < 0.02


def test_smoothing_replaces_a_saved_models_own_even_at_its_default():
    write_raster("scene.tif", observe(TRUTH, 2))
    classify("scene.tif -o rough.tif --train mask.tif --smoothing 0 --save-model m.json")
    classify("scene.tif -o again.tif --model m.json")
    classify("scene.tif -o smooth.tif --model m.json --smoothing 1")
    np.testing.assert_array_equal(read_raster("again.tif"), read_raster("rough.tif"))
    assert (read_raster("smooth.tif") != TRUTH).mean() < (read_raster("rough.tif") != TRUTH).mean() - 0.01


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nc"])
def test_observations_count_the_bands_that_each_pixel_had(suffix):
    values = observe(TRUTH)
    values[0, 10:30], values[1, 20:40], values[:, 100:, 100:] = np.nan, np.nan, np.nan
    write_raster("scene.tif", values)
    classify(f"scene.tif -o map.tif --train mask.tif --observations n{suffix}")
    with rasterio.open(f"n{suffix}") as file:
        np.testing.assert_array_equal(file.read(1, masked=True).filled(0), np.isfinite(values).sum(0))
