"""Scales, edges, smoothing, priors and gaps, on generated scenes."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage, special
from sklearn.metrics import roc_auc_score

from hemseg import HemsegError, Segmenter
from hemseg.classifiers.base import Classifier
from hemseg.classifiers.registry import CLASSIFIERS
from hemseg.kernels.arrays import Array, require_shapes
from tests.scenes import layers, matched_error, observe, patches, plots, textured

TRUTH = patches(0, (192, 192), 4, 8)
MASK = plots(TRUTH, 8, 24)
HELD_OUT = TRUTH * ~ndimage.binary_dilation(MASK > 0, iterations=2)


def borders(labels):
    return (labels[1:] != labels[:-1]).mean()


def test_held_out_accuracy_beats_a_forest_and_vote():
    from sklearn.ensemble import RandomForestClassifier

    values = textured(TRUTH, 0.9)
    table = values.reshape(3, -1).T
    forest = RandomForestClassifier(30, random_state=0).fit(table[MASK.ravel() > 0], MASK[MASK > 0])
    votes = np.eye(5)[forest.predict(table).reshape(TRUTH.shape)]
    peer = (ndimage.uniform_filter(votes, (5, 5, 1)).argmax(2) != TRUTH)[HELD_OUT > 0].mean()
    assert 1 - Segmenter().fit(values, MASK).score(values, HELD_OUT) < 0.75 * peer


def test_classes_that_differ_only_in_coarse_pattern_are_told_apart():
    """Both are half dark and half bright: a town of blocks 8 pixels wide, and one of blocks 24 wide."""
    truth, (y, x) = patches(1, (384, 384), 2, 30), np.indices((384, 384))
    side = np.where(truth == 1, 8, 24)
    values = textured((y // side + x // side) % 2 + 1, 0.15)
    mask = plots(truth, 24, 56)
    assert Segmenter().fit(values, mask).score(values, truth * (mask == 0)) > 0.85


@pytest.mark.parametrize("kind", ["adds", "multiplies"])
def test_rare_classes_survive_heavy_correlated_noise(kind):
    rng = np.random.default_rng(1)
    lands = ndimage.gaussian_filter(rng.normal(size=(3, 320, 320)), (0, 14, 14))
    truth = (lands / lands.std() + np.array([1.2, 0, 0])[:, None, None]).argmax(0).astype("uint8") + 1
    noise = ndimage.gaussian_filter(rng.exponential(size=(2, *truth.shape)), (0, 0.6, 0.6))
    values = 1.35**truth * noise if kind == "multiplies" else truth + 3 * (noise - noise[:, ::-1])
    labels = Segmenter().fit(values, plots(truth, 12, 30)).predict(values)
    assert min((labels == code)[truth == code].mean() for code in (1, 2, 3)) > 0.7


def test_a_model_does_not_learn_where_its_samples_lie():
    """Each class is sampled in one place, and mapped on other ground, where its neighbours are other classes."""
    mask = np.zeros_like(TRUTH)
    for code in range(1, 5):
        y, x = np.unravel_index(ndimage.distance_transform_edt(code == TRUTH).argmax(), TRUTH.shape)
        mask[max(y - 4, 0) : y + 4, max(x - 4, 0) : x + 4] = code
    other = patches(5, (192, 192), 4, 4)
    fitted, values = Segmenter().fit(textured(TRUTH, 0.3), mask), textured(other, 0.3, seed=1)
    assert fitted.score(values, other) > max(0.95, fitted.set_params(smoothing=0).score(values, other))


@pytest.mark.parametrize("seed", range(3))
def test_a_class_sampled_in_a_mosaic_is_known_in_a_wide_field(seed):
    mosaic = patches(seed, (160, 160))
    fitted = Segmenter().fit(textured(mosaic, 0.3), plots(mosaic))
    wide = np.array([[1, 2], [3, 4]]).repeat(100, 0).repeat(100, 1)
    assert fitted.score(textured(wide, 0.3, seed=1), wide) > 0.97


def test_fields_keep_their_corners():
    truth = np.kron(np.random.default_rng(0).integers(1, 5, (15, 15)), np.ones((13, 13), int))
    values, near = textured(truth, 0.3), np.isin(np.arange(195) % 13, (0, 12))
    assert Segmenter().fit(values, plots(truth, 8, 20)).score(values, truth * np.outer(near, near)) > 0.93


@pytest.mark.parametrize("make", [observe, textured])
@pytest.mark.parametrize("supervised", [True, False])
def test_smoothing_runs_from_a_per_pixel_map_upward(make, supervised):
    values, order = make(TRUTH, 0.9), np.random.default_rng(0).permutation(192)
    fitted = Segmenter().fit(values, MASK) if supervised else Segmenter(4).fit(values)
    maps = [fitted.set_params(smoothing=amount).predict(values) for amount in (3, 1, 0.3, 0)]
    assert (np.diff([borders(labels) for labels in maps]) > 0).all()
    np.testing.assert_array_equal(fitted.predict(values[:, order]), maps[-1][order])


def test_equal_priors_map_more_of_a_rare_class():
    values, mask = textured(TRUTH, 1.2), MASK.copy()
    mask.flat[np.flatnonzero(mask == 2)[np.arange((mask == 2).sum()) % 8 > 0]] = 0
    shares = [(Segmenter(priors=each).fit(values, mask).predict(values) == 2).mean() for each in ("samples", "equal")]
    assert 1.15 * shares[0] < shares[1]
    assert abs(shares[1] - (TRUTH == 2).mean()) < abs(shares[0] - (TRUTH == 2).mean())


def test_predictions_are_those_of_segment():
    values = textured(TRUTH)
    fitted = Segmenter(tile=64).fit(values, MASK)
    result = fitted.segment(values).compute()
    np.testing.assert_array_equal(fitted.predict(values), result.label)
    np.testing.assert_array_equal(fitted.predict_proba(values), result.probability)
    assert fitted.score(values, HELD_OUT) == (result.label.values == TRUTH)[HELD_OUT > 0].mean()


def clouded(values, share, seed=0):
    clouds = np.random.default_rng(seed).random((len(values), 16, 16)) < share
    return np.where(clouds.repeat(12, 1).repeat(12, 2), np.float32("nan"), values)


def series(seed=0):
    rng = np.random.default_rng(seed)
    grain = ndimage.gaussian_filter(rng.normal(size=(16, *TRUTH.shape)), (0, 1.5, 1.5))
    return (0.45 * np.random.default_rng(0).normal(size=(16, 5))[:, TRUTH] + grain / grain.std()).astype("float32")


def test_every_pixel_is_mapped_from_the_bands_that_it_has():
    values = clouded(series(), 0.4)
    values[:, :9, :9] = values[5] = np.nan
    fitted = Segmenter().fit(values, MASK)
    labels, counts = layers(fitted, values, "label", "observations")
    np.testing.assert_array_equal(labels == 0, np.isnan(values).all(0))
    np.testing.assert_array_equal(np.nan_to_num(counts), np.isfinite(values).sum(0))
    assert fitted.score(values, HELD_OUT) > 0.65


def test_probabilities_widen_to_match_as_bands_go_missing():
    fitted, sureness = Segmenter().fit(clouded(series(), 0.2), MASK), []
    for share in (0, 0.4, 0.8):
        labels, chances = layers(fitted, clouded(series(1), share), "label", "probability")
        sureness.append(np.nanmean(chances.max(0)))
        assert -0.15 < sureness[-1] - (labels == TRUTH)[labels > 0].mean() < 0.05
    assert sureness == sorted(sureness, reverse=True)


def test_where_a_gap_lies_teaches_nothing():
    values = series()
    values[:8, MASK == 1] = np.nan
    fitted, later = Segmenter().fit(values, MASK), series(1)
    later[:8, TRUTH != 1] = np.nan
    assert (layers(fitted, later) == 1)[TRUTH != 1].mean() < 0.3  # chance is a quarter


@pytest.mark.parametrize("make", [observe, textured])
def test_clusters_follow_the_ground_and_not_the_gaps(make):
    values = clouded(make(TRUTH, 0.3, 12), 0.3)
    assert matched_error(TRUTH, layers(Segmenter(4).fit(values), values)) < 0.06


def test_a_band_of_codes_does_not_capture_the_clusters():
    values = np.concatenate([textured(TRUTH, 0.4), 100 * patches(7, TRUTH.shape, 3, 20)[None]])
    assert matched_error(TRUTH, Segmenter(4).fit(values).predict(values)) < 0.08


@pytest.mark.parametrize("blur", [0, 0.7])
def test_bright_targets_in_linear_radar_take_no_cluster(blur):
    rng = np.random.default_rng(0)
    power = 10 ** (np.array([[0, -16, -11, -6, -22], [0, -24, -18, -13, -29]])[:, TRUTH] / 10)
    values = power * ndimage.gaussian_filter(rng.gamma(3, 1 / 3, power.shape), (0, blur, blur))
    values *= np.where(rng.random(TRUTH.shape) < 0.002, 40, 1)
    assert matched_error(TRUTH, Segmenter(4).fit(values).predict(values)) < 0.06


def test_sure_clusters_are_right_more_often():
    values = textured(TRUTH, 0.5)
    labels, chances = layers(Segmenter(4).fit(values), values, "label", "probability")
    names = np.array([0, *(np.bincount(TRUTH[labels == code]).argmax() for code in range(1, 5))])
    assert roc_auc_score((names[labels] == TRUTH).ravel(), chances.max(0).ravel()) > 0.8
    assert (chances.max(0) > 0.99).mean() < 0.5


def test_reflectance_is_not_taken_for_probabilities():
    with pytest.raises(HemsegError, match="no class probabilities"):
        Segmenter(classifier="precomputed").fit(3 + textured(TRUTH))


@dataclass(frozen=True, eq=False, kw_only=True)
class NearestMean(Classifier):
    kind = "nearest-mean"

    means: Array

    @classmethod
    def fit(cls, examples):
        means = [examples.table[examples.classes == k].mean(0) for k in range(len(examples.codes))]
        return cls(views=examples.views, means=np.array(means))

    def check(self, inputs, classes):
        require_shapes(self, means=(classes, inputs))

    def probabilities(self, table):
        return special.softmax(-((table[:, None] - self.means) ** 2).sum(2), axis=1)


def test_a_registered_classifier_trains_maps_saves_and_loads(monkeypatch, tmp_path):
    monkeypatch.setitem(CLASSIFIERS, NearestMean.kind, NearestMean)
    values = textured(TRUTH, 0.4)
    fitted = Segmenter(classifier="nearest-mean").fit(values, MASK)
    fitted.save(tmp_path / "m.json")
    assert fitted.score(values, HELD_OUT) > 0.9
    np.testing.assert_array_equal(
        Segmenter.load(tmp_path / "m.json").predict_proba(values), fitted.predict_proba(values)
    )
