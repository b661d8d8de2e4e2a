"""Hold-out, cross-validation and the report of a classification."""

import json
from functools import partial

import numpy as np
import pytest

from hemseg import assess, open_samples
from hemseg.assessment.validation import cover, validate
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.arrays import to_dataset
from hemseg.io.write.outputs import write_job
from hemseg.legend import Legend
from hemseg.report.classification import classification_report
from hemseg.report.page import model_html
from hemseg.samples.splits import cross_validation, holdout
from hemseg.tiling.job import Job
from tests.assessment.maps import fields, sparse
from tests.assessment.nearest import NearestMean

MEANS = np.array([[0.0, 0], [1, 0], [0, 1]])


def scene_of(truth):
    noise = np.random.default_rng(0).standard_normal((2, *truth.shape), np.float32)
    values = np.moveaxis(MEANS.astype("float32")[truth - 1], -1, 0) + noise
    values[:, :, 4] = np.nan
    return as_scene(values)


def report_on(folder, scene, model, validation):
    write_job(model.job(scene, layers=("label",)), {"label": folder / "map.tif"}, "Classifying")
    return classification_report(folder / "map.tif", scene, model, validation, {"seed": 0, "output": folder})


def test_cross_validation_equals_classifying_the_whole_scene_in_each_fold(tmp_path):
    truth = fields(side=540)
    scene = scene_of(truth)
    samples, fit = open_samples(sparse(truth), scene), partial(NearestMean.trained, scene)
    splits = cross_validation(samples, 3, seed=0)

    report = report_on(tmp_path, scene, fit(samples), validate(splits, fit, scene))

    confusion, alone, brier = np.zeros((3, 3), int), 0, 0
    for split in splits:
        result, per_pixel = (fit(split.train).job(scene, context=on).compute(scene.grid.whole) for on in (True, False))
        tested = (split.test.read(scene.grid.whole) >= 0) & (result["label"] > 0)
        np.add.at(confusion, (result["label"][tested] - 1, truth[tested] - 1), 1)
        alone += (per_pixel["label"] == truth)[tested].sum()
        brier += ((result["probability"][:, tested].T - np.eye(3)[truth[tested] - 1]) ** 2).sum()
    assert report.confusion.tolist() == confusion.tolist()
    assert (report.scored_regions, report.left_out) == (45**2, {"on nodata": 45 * 4})
    assert report.context_gain.estimate == pytest.approx((confusion.trace() - alone) / confusion.sum())
    assert 0 < report.context_gain.low < report.context_gain.estimate
    assert report.calibration.brier == pytest.approx(brier / confusion.sum(), rel=1e-5)
    assert "3-fold" in json.loads(report.to_json())["reference"]
    for part in ("Scene", "Map", "Entropy", "Errors", "Split", "Class signatures", "Reliability"):
        assert f". {part}.</b>" in report.to_html()


def test_clusters_take_their_classes_from_the_training_part(tmp_path):
    truth = fields()
    scene = scene_of(truth)
    split = holdout(open_samples(sparse(truth), scene), 0.4, seed=0)
    model = NearestMean.clustered(scene, np.vstack([MEANS[::-1], [99, 99]]))

    report = report_on(tmp_path, scene, model, validate([split], lambda samples: model, scene))

    labels = model.job(scene).compute(scene.grid.whole)["label"]
    tested = (split.test.read(scene.grid.whole) >= 0) & (labels > 0)
    assert report.overall_accuracy.estimate == pytest.approx((4 - labels == truth)[tested].mean())
    assert [row["class"] for row in report.clusters] == ["class 3", "class 2", "class 1", None]
    assert report.classes[0]["mapped_pixels"] == (labels == 3).sum()
    assert report.calibration is None
    assert "EM converged after 9 iterations" in report.to_html()


def test_work_on_a_large_scene_stays_near_samples_and_pictures(tmp_path):
    truth = fields(side=1800, patch=60)
    scene, mask = scene_of(truth), np.zeros_like(truth)
    mask[30::300, 30::300] = truth[30::300, 30::300]
    model = NearestMean(scene, MEANS, Legend.of([1, 2, 3]), supervised=True)

    validation = validate([holdout(open_samples(mask, scene), 0.5, seed=0)], lambda samples: model, scene)
    assert model.inferred < 0.01 * truth.size
    report = report_on(tmp_path, scene, model, validation)
    model.inferred = 0
    assert "The outlined part" in report.to_html()
    assert 0 < model.inferred < 0.25 * truth.size


@pytest.mark.parametrize("share", [0.00005, 0.01, 1])
def test_windows_cover_each_wanted_pixel_once(share):
    scene = as_scene(np.zeros((500, 431), "float32"))
    wanted, covered = np.random.default_rng(0).random(scene.grid.shape) < share, np.zeros(scene.grid.shape, int)
    for window in cover(wanted, scene.grid.whole, Job(scene, (), None, "", tile=256, halo=16)):
        assert max(window.shape) <= 256
        covered[window.slices] += 1
    assert covered[wanted].min() == covered.max() == 1


def test_a_report_without_validation_has_areas_and_saves_by_suffix(tmp_path):
    scene = scene_of(fields())
    report = report_on(tmp_path, scene, NearestMean.clustered(scene, MEANS), None)
    assert sum(row["mapped_pixels"] for row in report.classes) == 120 * 119
    for name, start in {"r.html": "<!DOCTYPE html>", "r.json": "{", "r.CSV": "figure,"}.items():
        report.save(tmp_path / name)
        assert (tmp_path / name).read_text("utf-8-sig").startswith(start)
    assert "<html" not in report._repr_html_()


def test_a_result_scores_the_same_lazily_and_from_its_files(tmp_path):
    truth = fields(side=600)
    scene = scene_of(truth)
    model = NearestMean(scene, MEANS, Legend.of([1, 2, 3], {1: "cloud", 2: "mask", 3: "quality"}), supervised=True)
    job, paths = model.job(scene), {name: tmp_path / f"{name}.tif" for name in ("label", "probability")}
    write_job(job, paths, "Classifying")
    once, model.inferred = model.inferred, 0

    lazy, stored = assess(to_dataset(job), truth), assess(paths["label"], truth, probabilities=paths["probability"])

    assert model.inferred == once
    assert (lazy.legend, lazy.confusion.tolist()) == (model.legend_, stored.confusion.tolist())
    assert lazy.calibration.brier == pytest.approx(stored.calibration.brier)


def test_a_model_shows_its_names_as_text():
    page = model_html(Legend.of([1], {1: "<b>"}), ["<i>"], np.zeros((1, 1)), {"<u>": 0.25})
    assert all(f"&lt;{tag}&gt;" in page for tag in "biu")


def test_clusters_are_fitted_once_and_matched_in_each_fold():
    truth, fits = fields(), []
    scene = scene_of(truth)
    splits, model = cross_validation(open_samples(sparse(truth), scene), 3, 0), NearestMean.clustered(scene, MEANS)

    validation = validate(splits, lambda samples: fits.append(samples) or model, scene)

    labels = model.job(scene).compute(scene.grid.whole)["label"]
    scored = (sparse(truth) > 0) & (labels > 0)
    assert len(fits) == 1
    assert validation.cluster_table.tolist() == (2 * np.histogram2d(labels[scored], truth[scored], 3)[0]).tolist()
