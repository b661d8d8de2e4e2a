"""Fits to labelled pixels."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from hemseg import HemsegError, Segmenter, open_samples
from hemseg.features.pixels import Pixels
from hemseg.io.read.adapters import as_scene
from hemseg.learning.supervised.regression import fit_softmax
from hemseg.learning.supervised.training import gather
from tests.scenes import class_means, layers, matched_error, observe, patches, plots, textured

TRUTH = patches(0, (128, 128))


def error_of(segmenter, values, truth=TRUTH, context=True):
    job = segmenter.job(values, ("label",), context)
    return (job.compute(job.scene.grid.whole)["label"] != truth)[plots(truth) == 0].mean()


def test_the_class_statistics_are_those_of_the_mask():
    values, mask = observe(TRUTH), plots(TRUTH)
    fitted = Segmenter().fit(values, mask)
    for k, code in enumerate(fitted.classes_):
        np.testing.assert_allclose(fitted.means_[k], values[:, mask == code].mean(1), atol=1e-5)
        np.testing.assert_allclose(fitted.covariances_[k], np.cov(values[:, mask == code], bias=True), atol=1e-5)


def test_the_default_mends_the_papers_blocky_borders():
    values = observe(TRUTH, 0.9)
    default, paper = (Segmenter(preset=preset).fit(values, plots(TRUTH)) for preset in ("default", "paper"))
    assert error_of(default, values) < 0.7 * error_of(paper, values) < 0.5 * error_of(paper, values, context=False)
    assert not np.triu(paper.covariances_, 1).any()


def test_white_gaussian_noise_gets_the_plain_model_and_texture_the_full_one():
    plain, full = (Segmenter().fit(make(TRUTH), plots(TRUTH)).evidence_["chosen"] for make in (observe, textured))
    assert plain["weights"] == {"densities": 1}
    assert full["logs"] and full["classifier"] == "network"


def test_speckle_is_classified_better_than_by_gaussians():
    values = (2.0**TRUTH * np.random.default_rng(0).exponential(size=(2, *TRUTH.shape))).astype("float32")
    default, paper = (Segmenter(preset=preset).fit(values, plots(TRUTH)) for preset in ("default", "paper"))
    assert error_of(default, values) < min(0.08, 0.7 * error_of(paper, values))


def test_classes_that_differ_only_in_grain_are_told_apart():
    truth = patches(4, (192, 192), 2, 14)
    noise = np.random.default_rng(0).normal(size=(2, *truth.shape))
    fine, coarse = (ndimage.gaussian_filter(noise, (0, sigma, sigma)) for sigma in (0.8, 3))
    values = 10 + np.where(truth == 1, fine / fine.std(), coarse / coarse.std())
    fitted = Segmenter().fit(values, plots(truth, 10, 24))
    assert error_of(fitted, values, truth) < 0.1 < 0.35 < error_of(fitted, values, truth, context=False)


def test_training_sees_the_same_inputs_as_mapping():
    truth = patches(0, (300, 600))
    values = 5000 + 100 * textured(truth)
    values[:, 3::11, 2::7] = values[1, 40:90] = np.nan
    scene, mask, views = as_scene(values), plots(truth, 3, 50), ("spectrum", "pyramid")
    features = Segmenter().fit(scene, mask).model_.ensemble.features
    training = gather([scene], [open_samples(mask, like=scene)], seed=0)
    mapped = Pixels(values, features).table(views, (training.rows.y, training.rows.x))
    np.testing.assert_allclose(training.table(features, views), mapped, atol=1e-4)


@pytest.mark.parametrize("classifier", [None, "forest", LogisticRegression()])
def test_without_context_a_label_does_not_depend_on_its_neighbours(classifier):
    values, order = textured(TRUTH, 0.9), np.random.default_rng(0).permutation(128)
    fitted = Segmenter(classifier=classifier).fit(values, plots(TRUTH))
    jobs = (fitted.job(each, ("label",), context=False) for each in (values, values[:, order]))
    plain, shuffled = (job.compute(job.scene.grid.whole)["label"] for job in jobs)
    np.testing.assert_array_equal(plain[order], shuffled)


@pytest.mark.parametrize("make", [observe, textured])
@pytest.mark.parametrize("supervised", [True, False])
def test_plain_streams_and_ponds_survive(make, supervised):
    truth, thin = patches(1, (192, 192), 3, 10) + 1, np.zeros((192, 192), bool)
    truth[:40, :40] = 1
    mask = plots(truth)
    steps = np.arange(50, 180)
    thin[61, steps] = thin[steps, 170] = thin[steps, steps - 45] = True
    for y, x in ((10, 60), (15, 81), (20, 103), (31, 120), (33, 147)):
        thin[y : y + 2, x : x + 2] = True
    values = make(np.where(thin, 1, truth), 0.25)
    values[:, thin | (truth == 1)] -= values.mean((1, 2))[:, None] - 0.2 if make is textured else 2.5
    fitted = Segmenter().fit(values, mask * ~thin) if supervised else Segmenter(4).fit(values)
    assert (layers(fitted, values)[thin] == 1).mean() >= 0.95


def calibration_error(labels, chances, truth):
    confidence, right = chances.max(0).ravel(), (labels == truth).ravel()
    return abs(np.bincount((confidence * 9.99).astype(int), confidence - right)).sum() / truth.size


@pytest.mark.parametrize("make", [observe, textured])
def test_probabilities_are_calibrated_and_agree_with_the_labels(make):
    truth = patches(3, (256, 256))
    values = make(truth, 1.2)
    fitted = Segmenter().fit(values, plots(truth, 10, 24))
    values = make(truth, 1.2, seed=1)
    labels, chances = layers(fitted, values, "label", "probability")
    np.testing.assert_array_equal(chances.argmax(0) + 1, labels)
    fitted.model_ = replace(fitted.model_, calibration=None)
    uncalibrated = calibration_error(labels, layers(fitted, values, "probability"), truth)
    assert calibration_error(labels, chances, truth) < min(0.04, 0.7 * uncalibrated)


def test_softmax_regression_recovers_the_weights_that_made_the_labels():
    rng, theta = np.random.default_rng(0), np.array([0.5, -0.2, 1.0, 0.3, -0.4, 0, 0.4])
    regressors = rng.normal(size=(20_000, 3, 4))
    classes = (regressors @ theta[:4] + theta[4:] + rng.gumbel(size=(20_000, 3))).argmax(1)
    found = fit_softmax(regressors, classes, np.ones(20_000), np.zeros(7), np.eye(7))
    np.testing.assert_allclose(found, theta, atol=0.05)


@pytest.mark.parametrize("supervised", [True, False])
@pytest.mark.parametrize("make", [observe, textured])
def test_units_and_useless_bands_change_next_to_nothing(make, supervised):
    stored = np.rint(1000 * (3 + make(TRUTH))).astype("uint16")

    def labels(values):
        return layers(Segmenter().fit(values, plots(TRUTH)) if supervised else Segmenter(4).fit(values), values)

    expected = labels(stored)
    for same in (stored * np.float32(1e-4), stored + 1e4, np.concatenate([stored, np.full_like(stored[:1], 7)])):
        assert (labels(same) == expected).mean() >= 0.999
    assert matched_error(expected, labels(stored[[0, 1, 2, 2]])) < 0.05


@pytest.mark.parametrize("bands", [14, 200, 580])
def test_many_bands_and_a_class_of_five_pixels(bands):
    truth = patches(2, (64, 64), 3)
    spectra = np.random.default_rng(0).normal(size=(4, bands)) * 2.5 / bands**0.5
    values = np.random.default_rng(1).normal(spectra.T[:, truth], 0.5)
    mask = plots(truth)
    mask.flat[np.flatnonzero(mask == 3)[5:]] = 0
    assert (layers(Segmenter().fit(values, mask), values) != truth).mean() < 0.05


def test_a_class_wholly_on_nodata_is_named(caplog):
    values = observe(TRUTH)
    values[:, TRUTH == 2] = np.nan
    with caplog.at_level(logging.WARNING):
        fitted = Segmenter().fit(values, plots(TRUTH))
    assert "'class 2' has no training pixel" in caplog.text
    assert set(np.unique(layers(fitted, values))) == {0, 1, 3, 4}


def test_one_labelled_pixel_for_each_class_is_enough():
    truth = np.repeat([[1, 2]], 20, 0).repeat(20, 1)
    mask, values = np.zeros_like(truth), observe(truth, 0.05)
    mask[10, 8], mask[10, 30] = 1, 2
    assert (layers(Segmenter().fit(values, mask), values) == truth).mean() > 0.98


@pytest.mark.parametrize("classifier", ["forest", make_pipeline(StandardScaler(), LogisticRegression())])
def test_a_classifier_gains_from_context(classifier):
    values = observe(TRUTH, 0.9)
    fitted = Segmenter(classifier=classifier).fit(values, plots(TRUTH))
    assert error_of(fitted, values) < min(0.07, error_of(fitted, values, context=False))
    assert not hasattr(classifier, "classes_")  # a copy was fitted


def test_a_classifier_without_probabilities_is_refused():
    with pytest.raises(HemsegError, match="predict_proba"):
        Segmenter(classifier=LinearSVC()).fit(observe(TRUTH), plots(TRUTH))


@pytest.mark.parametrize("samples", [None, plots(TRUTH)])
def test_another_tools_probabilities_get_context(samples):
    gaps = observe(TRUTH, 0.9)[None] - class_means(4, 3)[..., None, None]
    chances = special.softmax(-(gaps**2).sum(1) / (2 * 0.9**2), axis=0)
    fitted = Segmenter(classifier="precomputed").fit(np.rint(255 * chances), samples)
    assert error_of(fitted, chances) < 0.3 * (chances.argmax(0) + 1 != TRUTH).mean()
    with pytest.raises(HemsegError, match="softmax"):
        layers(fitted, np.log(chances))


@pytest.mark.parametrize("make", [observe, textured])
def test_a_cloud_is_flagged_and_little_else(make):
    values = make(TRUTH, 0.3)
    fitted = Segmenter().fit(values, plots(TRUTH))
    values[:, 50:70, 50:70] = 2 * values.max()
    flags = layers(fitted, values, "outlier")
    assert flags[50:70, 50:70].all()
    assert flags.sum() - 400 < 0.01 * flags.size


@pytest.mark.parametrize("make", [observe, textured])
def test_refining_corrects_unrepresentative_samples(make):
    values, mask = make(TRUTH, 0.5), plots(TRUTH, 3, 28)
    means = np.array([values[:, code == TRUTH].mean(1) for code in range(1, 5)])
    values[:, mask > 0] += 0.35
    plain, refined = (Segmenter(refine=refine).fit(values, mask) for refine in (False, True))
    assert refined.n_iter_ > 0 == plain.n_iter_
    assert abs(refined.means_ - means).mean() < 0.6 * abs(plain.means_ - means).mean()
    assert error_of(refined, values) < error_of(plain, values)


@pytest.mark.parametrize("make", [observe, textured])
def test_a_scene_in_other_units_is_refused_until_the_model_adapts(make):
    fitted = Segmenter().fit(make(TRUTH, 0.3), plots(TRUTH))
    truth = patches(9, (128, 128))
    later = make(truth, 0.3, seed=1)
    fitted.check(later)
    later[1] = 3 * later[1] + 20
    with pytest.raises(HemsegError, match=r"does not fit .* band 2 .*--adapt"):
        fitted.check(later)
    result = fitted.segment(later)
    with pytest.raises(HemsegError, match="does not fit"):
        result.compute()
    assert fitted.segment(later, force=True).label.values.min() > 0
    adapted = fitted.adapt(later)
    assert (adapted.segment(later).label.values != truth).mean() < 0.08
    assert adapted.legend_ == fitted.legend_


def test_haze_within_the_old_range_is_refused_until_the_model_adapts():
    values = textured(TRUTH, 0.05)
    fitted = Segmenter().fit(values, plots(TRUTH))
    hazy = values + np.float32([0.4, -0.3, 0.2])[:, None, None]
    with pytest.raises(HemsegError, match="does not fit"):
        fitted.check(hazy)
    adapted = fitted.adapt(hazy)
    assert adapted.evidence_["adapted"]["rescaled"]
    assert error_of(adapted, hazy) < 0.01


@pytest.mark.parametrize("level", [20, 100, 500])
def test_a_saturated_class_keeps_its_rim(level):
    values, mask, cloud = textured(TRUTH, 0.1, bands=6), plots(TRUTH, 3, 40), np.zeros(TRUTH.shape, bool)
    cloud[:24, :24] = cloud[90:110, 90:110] = cloud[60:64, 50:54] = True
    values[:, cloud], mask[cloud] = level, 0
    mask[6:16, 6:16] = 9
    assert (layers(Segmenter().fit(values, mask), values)[cloud] == 9).all()


def test_one_model_learns_classes_from_several_scenes():
    first, second = observe(TRUTH), observe(TRUTH, seed=1)
    fitted = Segmenter().fit([first, second], [plots(TRUTH) * (TRUTH < 3), plots(TRUTH) * (TRUTH > 1)])
    assert fitted.classes_ == (1, 2, 3, 4)
    assert error_of(fitted, first) < 0.03


def test_scikit_learn_can_clone_it():
    original = Segmenter(classifier=LogisticRegression(), levels=2).set_params(classifier__C=3.0)
    copy = clone(original.fit(observe(TRUTH), plots(TRUTH)))
    assert (copy.levels, copy.get_params()["classifier__C"]) == (2, 3.0)
    assert not hasattr(copy, "means_")
    assert "class 3" in original._repr_html_()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "give samples"),
        ({"n_classes": 1}, "2 to 255"),
        ({"n_classes": 256}, "2 to 255"),
        ({"n_classes": "many"}, "'auto'"),
        ({"n_classes": 3, "levels": -1}, "levels is -1"),
        ({"n_classes": 3, "beta": 50}, "0 to 10"),
        ({"n_classes": 3, "alpha": float("nan")}, "alpha is nan"),
        ({"n_classes": 3, "refine": True}, "needs samples"),
        ({"n_classes": 3, "classifier": "forest"}, "needs samples"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(HemsegError, match=message):
        Segmenter(**parameters).fit(observe(TRUTH))


@pytest.mark.parametrize(("value", "count", "bands"), [(-9999, 5, 3), (1000, 5, 3), (1e20, 60, 3), (1e20, 2, 30)])
@pytest.mark.parametrize("supervised", [True, False])
def test_stray_fill_values_do_not_spoil_a_fit(value, count, bands, supervised):
    values = observe(TRUTH, bands=bands)
    values.reshape(bands, -1)[:, np.flatnonzero(plots(TRUTH))[::37][:count]] = value
    fitted = Segmenter().fit(values, plots(TRUTH)) if supervised else Segmenter(4).fit(values)
    assert matched_error(TRUTH, layers(fitted, values)) < 0.03


def test_labels_under_cloud_count_for_nothing():
    values, mask = textured(TRUTH, 0.9), plots(TRUTH)
    wide = np.pad(values, ((0, 0), (0, 0), (0, 2000)), constant_values=np.nan)
    plain, clouded = (Segmenter().fit(wide, np.pad(mask, ((0, 0), (0, 2000)), constant_values=code)) for code in (0, 2))
    assert abs((layers(plain, values) == 2).mean() - (layers(clouded, values) == 2).mean()) < 0.03


def test_a_band_that_marks_one_of_many_classes_is_kept():
    truth = (np.arange(64).reshape(8, 8) + 1).repeat(32, 0).repeat(32, 1)
    values = np.stack([np.random.default_rng(0).normal(truth.clip(max=63), 0.1), truth == 64])
    assert (layers(Segmenter().fit(values, truth), values) == truth).mean() > 0.999


def test_adapting_does_not_learn_a_cloud():
    values = textured(TRUTH, 0.3)
    fitted = Segmenter().fit(values, plots(TRUTH))
    values[:, 50:66, 50:66] = 2 * values.max()
    assert layers(fitted.adapt(values), values, "outlier")[50:66, 50:66].all()


def test_adapting_to_one_cover_type_of_the_same_scene_keeps_its_class():
    values = textured(TRUTH, 0.3)
    fitted = Segmenter().fit(values, plots(TRUTH))
    for code in fitted.classes_:
        part = textured(np.pad(np.full((40, 40), code), (0, 1), constant_values=4), 0.3, seed=1)[:, :40, :40]
        assert (layers(fitted.adapt(part), part) == code).mean() > 0.95


def test_probability_bands_in_the_wrong_order_are_refused():
    chances = np.eye(4)[TRUTH - 1].transpose(2, 0, 1) + np.random.default_rng(0).random((4, *TRUTH.shape))
    chances /= chances.sum(0)
    with pytest.raises(HemsegError, match="favour band"):
        Segmenter(classifier="precomputed").fit(chances[[1, 0, 2, 3]], plots(TRUTH))
