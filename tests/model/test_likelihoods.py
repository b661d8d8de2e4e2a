"""Densities, classifiers and statistics against SciPy, scikit-learn and NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression

from hemseg.classifiers.base import Examples
from hemseg.classifiers.mixture import Mixture
from hemseg.classifiers.network import Network
from hemseg.classifiers.registry import train
from hemseg.classifiers.trees import Forest
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Neighbourhood
from hemseg.learning.statistics import Moments
from tests.scenes import as_planes, from_planes, pyramid_features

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


@pytest.mark.parametrize("classes", [2, 4, 7])
@pytest.mark.parametrize("views", [("spectrum",), ("spectrum", "window"), ("spectrum", "pyramid")])
def test_the_network_matches_numpy(classes, views):
    rng = np.random.default_rng(0)
    features = replace(pyramid_features(3), window=Neighbourhood(2, 0.4, 3))
    pixels = Pixels(rng.normal(size=(3, 41, 70)).astype("float32"), features)
    hidden, output = rng.normal(size=(9, features.size(*views) + 1)), rng.normal(size=(classes, 10))
    scores = as_planes(np.ones((classes, 41, 70)))
    Network(views=views, hidden=hidden, output=output).add_scores(scores, pixels, 0.5)
    expected = np.maximum(pixels.table(views) @ hidden[:, :-1].T + hidden[:, -1], 0) @ output[:, :-1].T + output[:, -1]
    found = scores.transpose(0, 2, 1)[pixels.valid > 0]
    np.testing.assert_allclose(found, 1 + 0.5 * expected / np.log(2), atol=1e-3)


def examples_of(table, classes, codes=None):
    codes = codes or tuple(range(classes.max() + 1))
    return Examples(("bands",), table.astype("float32"), classes, codes, table.shape[1], len(table), seed=0)


@pytest.mark.parametrize("classes", [3, 40])
def test_a_network_learns_the_true_class_probabilities(classes):
    rng = np.random.default_rng(0)
    means, truth = rng.normal(size=(classes, 3)), rng.integers(classes, size=Network.draws)
    table = rng.normal(means[truth])
    network = Network.fit(examples_of(table, truth))
    units = np.maximum(table @ network.hidden[:, :-1].T + network.hidden[:, -1], 0)
    found = special.softmax(units @ network.output[:, :-1].T + network.output[:, -1], axis=1)
    exact = special.softmax(table @ means.T - (means**2).sum(1) / 2, axis=1)
    assert special.rel_entr(exact, found).sum(1).mean() < 0.03


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "prototype",
    [
        ExtraTreesClassifier(7, min_samples_leaf=3),
        RandomForestClassifier(7, min_samples_leaf=3),
        GradientBoostingClassifier(n_estimators=7),
        HistGradientBoostingClassifier(max_iter=7),
    ],
)
def test_trees_become_arrays_that_give_scikit_learns_probabilities(prototype, classes):
    rng = np.random.default_rng(0)
    table, truth = rng.normal(size=(9001, 4)).astype("float32"), rng.integers(classes, size=500)
    forest, _ = train(prototype, examples_of(table[:500], truth))
    assert isinstance(forest, Forest)
    expected = clone(prototype).set_params(random_state=0).fit(table[:500], truth).predict_proba(table)
    np.testing.assert_allclose(forest.probabilities(table), expected, atol=1e-5)


@pytest.mark.parametrize("weights", [None, "balanced", {10: 1, 20: 5}])
def test_the_prior_that_a_classifier_holds_is_known(weights):
    """With inputs that say nothing, its probabilities are its prior."""
    truth = (np.arange(1000) < 100).astype(int)
    fitted, assumed = train(LogisticRegression(class_weight=weights), examples_of(np.zeros((1000, 1)), truth, (10, 20)))
    np.testing.assert_allclose(fitted.probabilities(np.zeros((1, 1)))[0], assumed / assumed.sum(), atol=2e-3)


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
