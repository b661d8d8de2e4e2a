"""The estimators against scikit-learn, SciPy, pyproj and simulation."""

from collections import Counter

import numpy as np
import pytest
from affine import Affine
from pyproj import Geod, Transformer
from rasterio.crs import CRS
from scipy.stats import binomtest
from sklearn import metrics

from hemseg.assessment.areas import PixelAreas
from hemseg.assessment.estimators import clusters
from hemseg.assessment.estimators.accuracy import estimate_accuracy
from hemseg.assessment.estimators.allocation import allocate
from hemseg.assessment.estimators.calibration import count_probabilities, measure_calibration
from hemseg.assessment.estimators.designs import Census, Regions, Stratified
from hemseg.assessment.estimators.tally import Tally, count_pixels
from hemseg.errors import HemsegError
from hemseg.tiling.grid import Grid


def noisy_pair(seed, size, n_classes, agreement=0.7):
    random = np.random.default_rng(seed)
    truth = random.choice(n_classes, size, p=random.dirichlet(np.full(n_classes, 5)))
    return np.where(random.random(size) < agreement, truth, random.integers(n_classes, size=size)), truth


def regions_with(right, sizes):
    """A design, and for each of its rows whether it is right."""
    count = len(sizes)
    tally = Tally({"region": np.tile(np.arange(count), 2)}, {"pixels": np.append(right, sizes - right).astype(float)})
    return Regions(tally), np.arange(2 * count) < count


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (37, 53)])
def test_counting_by_runs_equals_counting_by_pixels(shape):
    random = np.random.default_rng(0)
    layers = {
        "map": random.choice(np.array([0, 255], "uint8"), shape, p=[0.2, 0.8]),
        "truth": random.choice(np.array([-1, 3], "int16"), shape),
        "region": random.choice([5, 2**40], shape, p=[0.1, 0.9]),
    }
    row_areas = random.random(shape[0])
    tally = count_pixels(layers, row_areas)
    expected = Counter(zip(*(layer.ravel().tolist() for layer in layers.values()), strict=True))
    assert dict(zip(zip(*tally.keys.values(), strict=True), tally["pixels"], strict=True)) == expected
    assert tally.where(tally["truth"] == 3)["area"].sum() == pytest.approx(row_areas @ (layers["truth"] == 3).sum(1))


@pytest.mark.parametrize("seed", range(3))
def test_figures_equal_those_of_scikit_learn(seed):
    mapped, truth = noisy_pair(seed, 3000, 5)
    found = estimate_accuracy(Census(count_pixels({"map": mapped[None], "truth": truth[None]}, 1.0)), 5)
    assert found.confusion.tolist() == metrics.confusion_matrix(truth, mapped).T.tolist()
    assert found.kappa.estimate == pytest.approx(metrics.cohen_kappa_score(truth, mapped))
    assert found.macro_f1.estimate == pytest.approx(metrics.f1_score(truth, mapped, average="macro"))
    scores = {"users_accuracy": "precision", "producers_accuracy": "recall", "f1": "f1", "iou": "jaccard"}
    for name, score in scores.items():
        expected = getattr(metrics, f"{score}_score")(truth, mapped, average=None)
        np.testing.assert_allclose([each.estimate for each in getattr(found, name)], expected)


def test_standard_errors_of_kappa_and_f1_match_their_spread_over_samples():
    reports = []
    for seed in range(300):
        random = np.random.default_rng(seed)
        mapped = np.repeat([0, 1, 2], 100)
        truth = np.where(random.random(300) < 0.7, mapped, random.integers(3, size=300))
        tally = Tally.of({"map": mapped, "truth": truth, "stratum": mapped})
        reports.append(estimate_accuracy(Stratified(tally, {0: 1, 1: 3, 2: 6}), 3))
    for figures in ([each.kappa for each in reports], [each.f1[1] for each in reports]):
        assert np.mean([each.se for each in figures]) == pytest.approx(np.std(list(map(float, figures))), rel=0.12)


def test_undefined_figures_are_null_with_a_reason():
    tally = Tally.of({"map": np.array([0, 2, 0]), "truth": np.array([0, 0, 1]), "region": np.arange(3)})
    found = estimate_accuracy(Regions(tally), 3)
    assert found.producers_accuracy[1].estimate == 0
    for figure in (found.users_accuracy[1], found.users_accuracy[2], found.f1[2], found.area_share[0]):
        assert figure.to_dict()["estimate"] is None
        assert figure.to_dict()["reason"]


@pytest.mark.parametrize("right", [0, 3, 17, 20])
def test_points_get_wilsons_interval(right):
    design, is_right = regions_with((np.arange(20) < right).astype(int), np.ones(20, int))
    found = design.ratio(is_right)
    assert (found.low, found.high) == pytest.approx(binomtest(right, 20).proportion_ci(method="wilson"), abs=1e-4)


@pytest.mark.parametrize("regions", [1, 2, 30])
@pytest.mark.parametrize("right", [0, 50, 100])
def test_identical_regions_give_no_interval_of_zero_width(regions, right):
    design, is_right = regions_with(np.full(regions, right), np.full(regions, 100))
    found = design.ratio(is_right)
    assert found.low <= right / 100 <= found.high
    assert found.high - found.low > 0.02


def test_a_flawless_stratified_sample_is_not_certain():
    classes = np.repeat([0, 1], [50, 1])
    found = estimate_accuracy(
        Stratified(Tally.of(dict.fromkeys(("map", "truth", "stratum"), classes)), {0: 99, 1: 1}), 2
    )
    for figure in (found.overall_accuracy, found.kappa, *found.users_accuracy, *found.f1, *found.area_share):
        assert figure.high - figure.low > 0.01


#: How a region's accuracy is drawn, and its mean.
ERRORS = {
    "varied": (lambda random, n: random.beta(4, 1, n), 0.8),
    "all or nothing": (lambda random, n: random.beta(0.9, 0.1, n), 0.9),
    "much alike": (lambda random, n: random.beta(17, 3, n), 0.85),
    "rarely bad": (lambda random, n: np.where(random.random(n) < 0.1, 0.1, 0.97), 0.883),
}


def coverage(errors, regions, unevenness, draws):
    random, (draw, truth), covered = np.random.default_rng(0), errors, 0
    for _ in range(draws):
        sizes = np.ceil(100 * random.lognormal(0, unevenness, regions)).astype(int)
        design, is_right = regions_with(random.binomial(sizes, draw(random, regions)), sizes)
        found = design.ratio(is_right)
        covered += found.low <= truth <= found.high
    return covered / draws


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("unevenness", [0, 1.2])
@pytest.mark.parametrize("regions", [6, 40])
def test_region_intervals_cover_the_truth(errors, regions, unevenness):
    most = 0.99 if regions == 6 and errors in ("much alike", "rarely bad") else 0.98  # six cannot tell these apart
    assert 0.90 <= coverage(ERRORS[errors], regions, unevenness, 4000) <= most


@pytest.mark.parametrize("regions", [8, 40])
def test_the_interval_of_a_difference_covers_the_truth(regions):
    random, covered = np.random.default_rng(0), 0
    kind = np.repeat(np.arange(3), regions)  # only the first is right, only the second, or they agree
    for _ in range(2000):
        sizes = np.ceil(100 * random.lognormal(0, 1, regions)).astype(int)
        pixels = random.multinomial(sizes, random.dirichlet([1, 0.3, 8.7], regions)).T.ravel().astype(float)
        found = Regions(Tally({"region": np.tile(np.arange(regions), 3)}, {"pixels": pixels})).difference(
            kind == 0, kind == 1
        )
        covered += found.low <= 0.07 <= found.high
    assert 0.90 <= covered / 2000 <= 0.99


@pytest.mark.parametrize(("size", "n_classes"), [(12, 3), (2000, 6), (60_000, 3)])
def test_cluster_indices_equal_those_of_scikit_learn(size, n_classes):
    mapped, truth = noisy_pair(1, size, n_classes, agreement=0.4)
    table = metrics.confusion_matrix(mapped, truth)
    expected = metrics.adjusted_mutual_info_score(truth, mapped), metrics.adjusted_rand_score(truth, mapped)
    found = clusters.adjusted_mutual_information(table).estimate, clusters.adjusted_rand_index(table).estimate
    assert found == pytest.approx(expected, abs=1e-7)


def test_cluster_indices_hold_at_the_size_of_a_country():
    for index in (clusters.adjusted_mutual_information, clusters.adjusted_rand_index):
        assert index(np.array([[0, 3e9], [7e9, 0]])).estimate == pytest.approx(1)
        assert index(np.array([[3e9, 3e9], [7e9, 7e9]])).estimate == pytest.approx(0, abs=1e-8)
        assert index(np.array([[5.0]])).estimate is None


def test_matching():
    table = np.array([[90, 1], [80, 9], [0, 0]])
    assert clusters.many_to_one(table).tolist() == [0, 0, clusters.NO_CLASS]
    assert clusters.one_to_one(table).tolist() == [0, 1, clusters.NO_CLASS]


def test_calibration_follows_its_definition():
    random = np.random.default_rng(0)
    probabilities, truth = random.dirichlet([1, 1, 1], 2000).T, random.integers(3, size=2000)
    order = np.array([2, 0, 1])
    found = measure_calibration(count_probabilities(probabilities[order], {"truth": truth}), order)
    confidence, right = probabilities.max(0), probabilities.argmax(0) == truth
    gaps = [abs((confidence - right)[(10 * confidence).astype(int) == each].sum()) for each in range(10)]
    assert found.error == pytest.approx(sum(gaps) / 2000)
    assert found.brier == pytest.approx(((probabilities.T - np.eye(3)[truth]) ** 2).sum(1).mean())
    assert sum(each.pixels for each in found.bins) == 2000


@pytest.mark.parametrize(
    ("epsg", "transform"),
    [
        (4326, Affine(0.1, 0, 179, 0, -0.1, 70)),
        (3857, Affine(1000, 0, 1e6, 0, -1000, 8e6)),
        (4807, Affine(0.01, 0, 1, 0, -0.01, 52)),
    ],
)
def test_areas_are_on_the_ground_where_a_pixel_has_no_one_size(epsg, transform):
    grid = Grid(60, 30, transform, CRS.from_epsg(epsg))
    along = np.linspace(0, 1, 50)
    columns, rows = np.concatenate(
        [[along, 0 * along], [1 + 0 * along, along], [1 - along, 1 + 0 * along], [0 * along, 1 - along]], 1
    )
    outline = Transformer.from_crs(epsg, 4326, always_xy=True).transform(*transform * (30 * columns, 60 * rows))
    expected = abs(Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0]) / 1e4
    assert 30 * PixelAreas.of(grid).by_row(grid.whole).sum() == pytest.approx(expected, rel=2e-4)


def test_areas_follow_the_unit_of_the_crs():
    in_feet = Grid(5, 5, Affine(100, 0, 1e6, 0, -100, 2e5), CRS.from_epsg(2263))
    assert PixelAreas.of(in_feet).constant == pytest.approx((100 * 1200 / 3937) ** 2 / 1e4)
    assert not PixelAreas.of(Grid(5, 5)).known


def test_allocation_is_proportional_between_floor_and_class_size():
    pixels = np.array([7.0, 0, 1000, 300_000, 600_000])
    assert allocate(657, pixels, pixels).tolist() == [7, 0, 50, 200, 400]
    assert allocate(10**7, pixels, pixels).tolist() == pixels.tolist()
    with pytest.raises(HemsegError, match="at least 307"):
        allocate(100, pixels, pixels, floor=100)
    random = np.random.default_rng(0)
    for size in random.integers(20, 3000, 50):
        pixels = np.ceil(random.lognormal(7, 3, 6))
        quotas = allocate(size, pixels * 0.09, pixels)
        assert quotas.sum() == min(size, pixels.sum())
        assert (quotas <= pixels).all()
