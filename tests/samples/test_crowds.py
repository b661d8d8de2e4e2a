"""Points that crowd the same fields are one region; points drawn at random are not."""

import numpy as np
import pytest
import shapely
from sklearn.metrics import adjusted_rand_score

from hemseg import assess, open_samples
from hemseg.samples.splits import cross_validation
from tests.assessment.maps import fields, write_map
from tests.samples.drawing import check_contract, utm_grid, write_vectors

GRID = utm_grid(600, 600)


def in_fields(seed, per_field, side):
    """Distinct pixels in 36 fields that lie 100 px apart: (column, row), field and class."""
    random = np.random.default_rng(seed)
    field = np.repeat(np.arange(36), per_field)
    inside = np.concatenate([random.choice(side**2, per_field, replace=False) for _ in range(36)])
    places = 100 * np.array(np.divmod(field, 6)) + np.divmod(inside, side)
    return places.T, field, (random.permutation(36) % 4 + 1)[field]


def regions_at(samples, places):
    return samples.regions(GRID.whole)[places[:, 1], places[:, 0]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("per_field", "side"), [(3, 8), (8, 25), (60, 70)])
@pytest.mark.parametrize("form", ["points", "mask"])
def test_crowds_are_the_fields(tmp_path, seed, per_field, side, form):
    places, field, codes = in_fields(seed, per_field, side)
    mask = np.zeros(GRID.shape, "uint8")
    mask[places[:, 1], places[:, 0]] = codes
    source = mask if form == "mask" else write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=codes)
    samples = open_samples(source, GRID)
    assert adjusted_rand_score(field, regions_at(samples, places)) > 0.95
    assert "groups of neighbouring points" in cross_validation(samples, 3, 0)[0].description


def test_crowds_do_not_depend_on_row_order_and_can_be_turned_off(tmp_path):
    places, _, codes = in_fields(0, 8, 25)
    paths = [
        write_vectors(tmp_path / f"a{s + 1}.gpkg", shapely.points(places[::s] + 0.5), code=codes[::s]) for s in (1, -1)
    ]
    first, second = (open_samples(path, GRID) for path in paths)
    check_contract(first)
    assert np.array_equal(regions_at(first, places), regions_at(second, places))
    assert len(set(regions_at(open_samples(paths[0], GRID, group="none"), places))) == len(places)


def test_intervals_count_fields_not_points(tmp_path):
    places, _, codes = in_fields(0, 8, 25)
    path = write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=codes)
    assert assess(write_map(tmp_path / "map.tif", fields(4, 600, 100)), path, match="code").scored_regions == 36


@pytest.mark.parametrize("seed", range(5))
def test_scattered_points_stay_single(tmp_path, seed):
    places = np.transpose(np.divmod(np.random.default_rng(seed).choice(600**2, 300, replace=False), 600))
    codes = fields(4, 600, 10)[places[:, 1], places[:, 0]]
    samples = open_samples(write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=codes), GRID)
    assert len(set(regions_at(samples, places))) == 300


def test_points_of_a_probability_sample_stay_single_however_close(tmp_path):
    places, _, codes = in_fields(0, 8, 25)
    ids = [f"stratum{code}_{number}" for number, code in enumerate(codes)]
    path = write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=codes, sample_id=ids)
    assert len(set(regions_at(open_samples(path, GRID), places))) == len(places)


def test_a_cover_that_runs_through_the_whole_scene_can_still_be_tested(tmp_path):
    places = 12 * np.indices((50, 50)).reshape(2, -1).T
    codes = 1 + ((places % 200) < 100).all(axis=1)
    samples = open_samples(write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=codes), GRID)
    regions = regions_at(samples, places)
    assert len(set(regions[codes == 2])) == 9
    assert not cross_validation(samples, 5, 0)[0].untested


def test_points_along_a_straight_road(tmp_path):
    places = np.array([(60 * stop + 3 * step, 7) for stop in range(9) for step in range(6)])
    path = write_vectors(tmp_path / "a.gpkg", shapely.points(places + 0.5), code=places[:, 0] // 60 % 3)
    assert len(set(regions_at(open_samples(path, GRID), places))) == 9
