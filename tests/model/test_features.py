"""Features and diffusion against plain NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal

from hemseg.features.gaps import fit_gap_model
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features, GapModel
from hemseg.inference.diffusion import diffuse
from tests.scenes import as_planes, from_planes, pyramid_features

seeded = settings(deadline=None, derandomize=True, max_examples=25)


@seeded
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 40))
def test_features_are_projected_and_compressed(bands, count, width):
    rng = np.random.default_rng(bands)
    features = Features(
        rng.normal(size=bands), rng.normal(size=(count, bands)), np.full(count, -1.0), np.full(count, 2.0)
    )
    values = rng.normal(size=(bands, 4, width)).astype("float32")
    values[-1, 1, 0] = np.nan
    pixels = Pixels(values, features)
    above = ((pixels.table(["bands"]) - features.centre) @ features.projection.T + 1) / 2
    assert pixels.valid.sum() == 4 * width - 1
    np.testing.assert_allclose(pixels.table(["spectrum"]), np.sign(above) * np.log2(1 + abs(above)), atol=1e-5)


def halved(planes):
    taps = np.outer([1, 3, 3, 1], [1, 3, 3, 1])[None] / 64
    return signal.convolve(planes, taps, method="direct")[:, 2::2, 2::2]


def enlarged(planes, factor, shape):
    places = (np.indices(shape) + 0.5) / factor - 0.5
    return np.array([ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in planes])


@seeded
@given(st.integers(1, 4), st.integers(1, 70), st.integers(1, 140))
def test_the_pyramid_matches_scipy(bands, height, width):
    rng, features = np.random.default_rng(width), pyramid_features(bands)
    values = rng.normal(size=(bands, height, width)).astype("float32")
    values[:, rng.random((height, width)) < 0.3] = np.nan
    pixels = Pixels(values, features)
    weights, means = pixels.valid[None, :, :width], from_planes(pixels.view("spectrum"), width).astype(float)
    logs, levels = means[:0], []
    for _ in range(4):
        sums = halved(weights * np.concatenate([np.ones_like(weights), means, means**2, logs]))
        weights, pooled = sums[:1], sums[1:] / np.maximum(sums[:1], 1e-12)
        means, variances = pooled[:bands], (pooled[bands : 2 * bands] - pooled[:bands] ** 2).clip(0)
        groups = np.array([variances[0] / 0.1, variances[1:].sum(0) / 0.2])
        logs = np.concatenate([pooled[2 * bands :], np.log2(1 + groups) / 2])
        levels.append(np.concatenate([means, logs]))
    planes = levels[3]
    for level in (levels[2], levels[1]):
        planes = np.concatenate([level, enlarged(planes, 2, level.shape[1:])])
    expected = enlarged(planes, 4, (height, width))[:, pixels.valid[:, :width] > 0].T
    np.testing.assert_allclose(pixels.table(["pyramid"]), expected, atol=2e-4)


@pytest.mark.parametrize("view", ["pyramid", "smoothed"])
def test_a_tile_with_its_halo_has_the_features_of_the_whole(view):
    values, features = np.random.default_rng(0).normal(size=(2, 200, 211)).astype("float32"), pyramid_features(2)
    start = 3 * features.period
    whole, tile = Pixels(values, features), Pixels(values[:, start:176, start:], features)
    inner = slice(features.halo, 176 - start - features.halo), slice(None), slice(features.halo, 211 - start)
    np.testing.assert_array_equal(tile.view(view)[inner], whole.view(view)[start:, :, start:][inner])


@seeded
@given(st.integers(2, 30), st.integers(1, 6))
def test_gaps_are_filled_with_their_conditional_means(bands, factors):
    rng = np.random.default_rng(bands)
    model = GapModel(
        rng.normal(size=bands),
        rng.uniform(1, 9, bands),
        rng.normal(size=(bands, factors)),
        rng.uniform(0.1, 1, bands),
        1.0,
        1.0,
    )
    covariance = (model.loadings @ model.loadings.T + np.diag(model.variances)) * np.outer(model.spread, model.spread)
    values = rng.multivariate_normal(model.centre, covariance, 45).T
    values[(rng.random((bands, 45)) < 0.4).repeat(2, 0)[:bands]] = np.nan
    pixels = Pixels(values[:, None], replace(Features(np.zeros(bands), np.eye(bands)), gaps=model))
    for pixel, found, valid in zip(values.T, pixels.values[:, 0].T, pixels.valid[0], strict=False):
        seen = np.isfinite(pixel)
        assert valid == seen.any()
        if valid:
            weights = np.linalg.solve(covariance[seen][:, seen], (pixel - model.centre)[seen])
            np.testing.assert_allclose(found, model.centre + covariance[:, seen] @ weights, atol=0.02)


def test_em_finds_the_covariance_from_pixels_that_all_have_gaps():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(40, 3))
    table = rng.normal(size=(3000, 3)) @ loadings.T + rng.normal(0, 0.5, (3000, 40))
    model = fit_gap_model(np.where(rng.random(table.shape) < 0.5, np.nan, table))
    found = (model.loadings @ model.loadings.T + np.diag(model.variances)) * np.outer(model.spread, model.spread)
    assert np.linalg.norm(found - np.cov(table.T)) < 0.1 * np.linalg.norm(np.cov(table.T))


@seeded
@given(st.integers(1, 12), st.integers(1, 70), st.integers(1, 5))
def test_diffusion_matches_numpy(height, width, sweeps):
    rng = np.random.default_rng(width)
    evidence, start = (rng.dirichlet(np.ones(3), (height, width)).transpose(2, 0, 1) for _ in range(2))
    guide = np.concatenate([rng.random((1, height, width)) < 0.8, rng.normal(size=(2, height, width))])

    def neighbours(planes):
        ring = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
        return np.array([ring[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)])

    weights = guide[0] * neighbours(guide)[:, 0] / (1 + ((neighbours(guide) - guide)[:, 1:] ** 2).sum(1) / 0.7)
    weights *= 0.9 / (weights.sum(0) + 0.1)
    expected = start
    for _ in range(sweeps):
        expected = (weights[:, None] * neighbours(expected)).sum(0) + (1 - weights.sum(0)) * evidence
    marginals = as_planes(start)
    diffuse(marginals, as_planes(evidence), as_planes(guide), 2, 0.7, 0.9, sweeps)
    np.testing.assert_allclose(from_planes(marginals, width), expected, atol=1e-5)
