import pickle

import numpy as np
import pytest
import shapely
from scipy import ndimage

from hemseg import HemsegError, open_samples
from hemseg.samples.splits import cross_validation, holdout, without
from tests.samples.drawing import boxes, check_contract, codes_of, utm_grid, write_vectors
from tests.samples.test_masks import blobs


@pytest.fixture(scope="module", params=[0.15, 1], ids=["sparse", "dense"])
def samples(request):
    return open_samples(blobs((150, 600), request.param), utm_grid(150, 600))


def check_split(samples, split):
    """Check a split against dilation by SciPy, and give the pixels of its held-out regions."""
    codes, train, test = codes_of(samples), codes_of(split.train), codes_of(split.test)
    regions = samples.regions(samples.grid.whole)
    trained = (codes > 0) & np.isin(regions, regions[train > 0])
    held, near = (codes > 0) & ~trained, np.zeros_like(trained)
    for members in [codes > 0] if samples.block else [codes == code for code in (1, 2, 3)]:
        near |= members & ndimage.binary_dilation(trained & members, np.ones((5, 5)))
    assert np.array_equal(train, codes * trained)
    assert np.array_equal(test, codes * ~near)
    assert split.lost_to_buffer == (held & near).sum()
    assert split.train.totals.all()
    assert split.train.legend == split.test.legend == samples.legend
    return held


@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_holdout_takes_its_share_of_each_class_by_whole_region(samples, share):
    split = holdout(samples, share, seed=3)
    held, codes, regions = check_split(samples, split), codes_of(samples), samples.regions(samples.grid.whole)
    for code in (1, 2, 3):
        count, taken = (len(np.unique(regions[where & (codes == code)])) for where in (True, held))
        assert 0 < taken < count
        assert abs(taken - share * count) <= (0.03 * count if samples.block else 1)
    check_contract(pickle.loads(pickle.dumps(split.test)))


def test_the_seed_decides_the_split_and_is_recorded(samples):
    first, again, other = (holdout(samples, 0.3, seed) for seed in (7, 7, 8))
    assert np.array_equal(codes_of(first.test), codes_of(again.test))
    assert not np.array_equal(codes_of(first.test), codes_of(other.test))
    unit = "the blocks of 16 px" if samples.block else "each class's connected patches"
    assert first.description == f"30% of {unit} held out, with a buffer of 2 px (seed 7)"


def test_cross_validation_holds_out_each_region_once(samples):
    splits = cross_validation(samples, 4, seed=0)
    assert len(splits) == 4
    assert np.array_equal(sum(check_split(samples, split) for split in splits), codes_of(samples) > 0)


def test_the_buffer_takes_only_the_rims_of_blocks_from_a_speckled_map():
    speckled = open_samples(np.random.default_rng(0).integers(1, 4, (160, 160)), utm_grid(160, 160))
    for split in (holdout(speckled, 0.3, 0), *cross_validation(speckled, 3, 0)):
        kept = split.test.totals.sum()
        assert kept / (kept + split.lost_to_buffer) >= (12 / 16) ** 2


def test_a_class_with_one_region_always_trains_and_is_named(tmp_path, caplog):
    path = write_vectors(tmp_path / "a.gpkg", boxes(4), cover=["oak", "pond", "oak", "oak"])
    samples = open_samples(path, utm_grid())
    folds = cross_validation(samples, 5, 0)
    assert len(folds) == 3
    assert folds[0].description.startswith("3-fold")
    for split in (holdout(samples, 0.3, 0), *folds):
        assert (split.train.totals.tolist(), split.test.totals.tolist()) == ([32, 16], [16, 0])
        assert split.untested == ("pond",)
    assert "pond cannot be tested" in caplog.text


def test_impossible_splits_are_refused(tmp_path):
    samples = open_samples(write_vectors(tmp_path / "a.gpkg", boxes(2), code=[1, 2]), utm_grid())
    for split, size, message in [
        (holdout, 0.3, "nothing to test"),
        (cross_validation, 5, "nothing to test"),
        (holdout, 30, "between 0 and 1"),
        (cross_validation, 1, "at least 2 folds"),
    ]:
        with pytest.raises(HemsegError, match=message):
            split(samples, size, 0)


def test_points_follow_their_pixels(tmp_path):
    columns = [0.5, 0.6, 100.5, 200.5, 550.5, 580.5]
    path = write_vectors(tmp_path / "a.gpkg", shapely.points(columns, 3.5), code=[1] * 6, tag=list(range(6)))
    samples = open_samples(path, utm_grid(9, 600), field="code")
    tested = []
    for split in cross_validation(samples, 2, 0):
        train, test = (part.points.attributes["tag"].tolist() for part in (split.train, split.test))
        assert sorted(train + test) == list(range(6))
        assert codes_of(split.test)[split.test.points.rows, split.test.points.columns].all()
        tested += test
    assert sorted(tested) == list(range(6))


def test_without_leaves_out_trained_pixels_and_counts_them(samples):
    mask = blobs((150, 600), 0.1, seed=5)
    test = without(samples, open_samples(mask, samples.grid))
    assert np.array_equal(codes_of(test), codes_of(samples) * (mask == 0))
    assert test.left_out == np.count_nonzero(codes_of(samples) * mask)
    assert not without(samples, samples).counts
    check_contract(test)


@pytest.mark.parametrize("gap", [0, 20], ids=["dense", "abutting patches"])
def test_the_buffer_spares_borders_between_classes(gap):
    """They are where maps err, so a test without them would flatter."""
    codes = np.kron(np.random.default_rng(0).integers(1, 9, (40, 40)), np.ones((7, 7), int))
    codes = np.pad(codes, ((0, 40 * gap), (0, 0)))
    border = (codes > 0) & (ndimage.maximum_filter(codes, 3) != ndimage.minimum_filter(codes, 3))
    splits = cross_validation(open_samples(codes, utm_grid(*codes.shape)), 5, 0)
    tested = sum(codes_of(split.test) > 0 for split in splits) > 0
    assert border[tested].mean() == pytest.approx(border[codes > 0].mean(), abs=0.01)


def test_groups_are_held_out_whole_whatever_their_classes(tmp_path):
    sites, covers = [*"AaBBCCDD", None, None, "E"], [*["oak", "ash"] * 5, "pond"]
    samples = open_samples(
        write_vectors(tmp_path / "a.gpkg", boxes(11), cover=covers, Site=sites), utm_grid(), group="site"
    )
    check_contract(samples)
    folds = cross_validation(samples, 3, 0)
    for split in (*folds, *(holdout(samples, 0.4, seed) for seed in range(5))):
        tested = codes_of(split.test)[3, :66:6] > 0
        assert tested[:8:2].tolist() == tested[1:8:2].tolist()
        assert split.train.totals.all()
        assert "groups by 'Site'" in split.description
    assert sum(codes_of(split.test)[3, :66:6] > 0 for split in folds).tolist() == [1] * 10 + [0]
    with pytest.raises(HemsegError, match=r"no field 'farm'.*--group"):
        open_samples(tmp_path / "a.gpkg", utm_grid(), group="farm")
