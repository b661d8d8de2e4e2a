"""Densities, classifiers and statistics against SciPy, scikit-learn and NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from hemseg.classifiers.mixture import Mixture
from hemseg.classifiers.network import Network
from hemseg.classifiers.trees import Forest
from hemseg.features.pixels import Features, Pixels
from hemseg.learning.statistics import Moments
from tests.scenes import as_planes, from_planes

seeded = settings(deadline=None, derandomize=True, max_examples=25)


@seeded
@given(st.integers(1, 14), st.sampled_from([0.0, 5.0]), st.booleans())
def test_mixtures_match_scipy(count, tails, diagonal):
    rng = np.random.default_rng(count)
    roots = rng.normal(size=(4, count, count + 3))
    covariances = roots @ roots.mT * (np.eye(count) if diagonal else 1)
    mixture = Mixture(
        np.array([0, 1, 1, 2]), np.array([1, 0.3, 0.7, 1]), rng.normal(size=(4, count)), covariances, tails
    )
    values = 2 * rng.normal(size=(count, 3, 21))
    pairs = zip(mixture.means, covariances, strict=True)
    laws = [stats.multivariate_t(m, c, tails) if tails else stats.multivariate_normal(m, c) for m, c in pairs]
    a, b, c, d = (law.logpdf(values.transpose(1, 2, 0)) for law in laws)
    expected = np.array([a, np.maximum(b + np.log(0.3), c + np.log(0.7)), d])
    gap = from_planes(mixture.score(as_planes(values))[0], 21) * np.log(2) - expected
    np.testing.assert_allclose(gap, gap.mean(), atol=2e-3)


@seeded
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 40))
def test_features_are_projected_and_compressed(bands, count, width):
    rng = np.random.default_rng(bands)
    features = Features(
        rng.normal(size=bands), rng.normal(size=(count, bands)), np.full(count, -1.0), np.full(count, 2.0)
    )
    values = rng.normal(size=(bands, 4, width)).astype("float32")
    values[:, 1, 0] = np.nan
    pixels = Pixels(values, features)
    above = ((pixels.band_table - features.centre) @ features.projection.T + 1) / 2
    assert pixels.valid.sum() == 4 * width - 1
    np.testing.assert_allclose(pixels.table(pixels.own), np.sign(above) * np.log2(1 + abs(above)), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4, 7])
@pytest.mark.parametrize("logs", [(), (np.full(3, -2.0), np.ones(3))])
def test_the_network_matches_numpy(classes, logs):
    rng = np.random.default_rng(0)
    pixels = Pixels(rng.normal(size=(3, 6, 19)).astype("float32"), Features(np.zeros(3), np.eye(3), *logs))
    network = Network(rng.normal(size=(10, 10 if logs else 7)), rng.normal(size=(classes, 11)))
    scores = as_planes(np.ones((classes, 6, 19)))
    network.add_scores(scores, pixels, 0.5)
    hidden = np.maximum(pixels.feature_table @ network.hidden[:, :-1].T + network.hidden[:, -1], 0)
    expected = hidden @ network.output[:, :-1].T + network.output[:, -1]
    np.testing.assert_allclose(pixels.table(scores), 1 + 0.5 * expected / np.log(2), atol=1e-4)


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_a_forest_votes_as_scikit_learn_does(kind):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(9001, 4)).astype("float32")
    fitted = kind(7, min_samples_leaf=3, random_state=0).fit(table[:500], rng.integers(3, size=500))
    forest = Forest.of([tree.tree_ for tree in fitted.estimators_], on_features=False)
    np.testing.assert_allclose(forest.predict(table), fitted.predict_proba(table), atol=1e-6)


@seeded
@given(st.integers(1, 6), st.integers(0, 40))
def test_moments_merge_to_numpys_weighted_ones_wherever_the_cut(count, cut):
    rng = np.random.default_rng(cut)
    values, weights = 100 + rng.normal(size=(count, 40, 35)), rng.random((3, 40, 35))
    first = as_planes(np.broadcast_to((np.arange(40) < cut)[:, None], (1, 40, 35)))[:, 0].copy()
    rest = as_planes(np.ones((1, 40, 35)))[:, 0] - first
    a, b = (Moments.of(as_planes(values), as_planes(weights), part, np.full((3, count), 99)) for part in (first, rest))
    merged, table = a + b, values.reshape(count, -1)
    for k, weight in enumerate(weights.reshape(3, -1)):
        assert merged.counts[k] == pytest.approx(weight.sum(), rel=1e-5)
        np.testing.assert_allclose(merged.means[k], np.average(table, 1, weight), rtol=1e-6)
        np.testing.assert_allclose(merged.covariances[k], np.cov(table, aweights=weight, bias=True), atol=1e-4)
