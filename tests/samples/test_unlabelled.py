"""Label rasters that do not say which value means "no label"."""

import numpy as np
import pytest

from hemseg import HemsegError, assess, open_samples
from tests.assessment.maps import fields, sparse, write_map
from tests.helpers import hemseg, write_raster
from tests.samples.drawing import codes_of, utm_grid

DENSE, GRID = fields(4), utm_grid(120, 120)
PLOTS = sparse(DENSE) > 0
HEDGED = np.outer(*[np.arange(120) % 12 > 2] * 2)


def codes_in(tmp_path, values, names=None, nodata=None, **options):
    return codes_of(open_samples(write_map(tmp_path / "m.tif", values, names, nodata=nodata), GRID, **options), -1)


@pytest.mark.parametrize("labelled", [PLOTS, HEDGED], ids=["plots", "fields between hedges"])
@pytest.mark.parametrize(
    ("background", "first", "dtype"), [(0, 1, "uint8"), (255, 1, "uint8"), (255, 0, "int16"), (np.nan, 0, "float32")]
)
def test_a_plain_background_is_unlabelled(tmp_path, labelled, background, first, dtype):
    codes = DENSE.astype(int) - 1 + first
    found = codes_in(tmp_path, np.where(labelled, codes, background).astype(dtype))
    assert np.array_equal(found, np.where(labelled, codes, -1))


@pytest.mark.parametrize(
    ("values", "value"),
    [(DENSE - 1, 0), (np.where(DENSE == 4, 255, DENSE), 255), (DENSE == 4, 0), (DENSE.clip(2) - 2, 0)],
)
def test_an_ambiguous_value_stops_until_it_is_settled(tmp_path, values, value):
    values = values.astype("uint8")
    with pytest.raises(HemsegError, match=f"--unlabelled {value} .*--unlabelled none"):
        codes_in(tmp_path, values)
    assert np.array_equal(codes_in(tmp_path, values, unlabelled="none"), values)
    assert np.array_equal(
        codes_in(tmp_path, values, unlabelled=value), np.where(values == value, -1, values.astype(int))
    )


def test_a_second_suspect_beside_the_background_is_asked_about(tmp_path):
    values = np.where(PLOTS, np.where(DENSE == 4, 255, DENSE), 0).astype("uint8")
    with pytest.raises(HemsegError, match=r"--unlabelled 0,255 .*--unlabelled 0 "):
        codes_in(tmp_path, values)
    assert np.unique(codes_in(tmp_path, values, unlabelled="0,255")).tolist() == [-1, 1, 2, 3]


def test_declared_nodata_that_is_not_the_background_is_asked_about(tmp_path):
    with pytest.raises(HemsegError, match="--unlabelled 0"):
        codes_in(tmp_path, sparse(DENSE), nodata=255)
    assert np.array_equal(codes_in(tmp_path, DENSE - 1, nodata=255), DENSE - 1)
    assert np.array_equal(codes_in(tmp_path, DENSE - 1, nodata=0, unlabelled="none"), DENSE - 1)


@pytest.mark.parametrize(("zero", "found"), [({0: "Water"}, 0), ({0: "Unclassified"}, -1), ({}, -1)])
def test_the_legend_says_whether_zero_is_a_class(tmp_path, zero, found):
    assert codes_in(tmp_path, DENSE - 1, zero | {1: "a", 2: "b", 3: "c"}).min() == found


def test_zero_in_a_numpy_mask_is_unlabelled_by_convention(caplog):
    assert open_samples(DENSE - 1, GRID).legend.codes == (1, 2, 3)
    assert "unlabelled='none'" in caplog.text


@pytest.mark.parametrize(
    "truth", [DENSE == 4, DENSE - 1, np.where(PLOTS, DENSE, 0)], ids=["binary", "even", "mostly 0"]
)
def test_zero_is_a_class_of_the_truth_if_the_map_has_it(tmp_path, truth):
    mapped = np.where(np.arange(120)[:, None] < 30, 1, truth).astype("uint8")
    paths = write_raster(tmp_path / "map.tif", mapped), write_raster(tmp_path / "truth.tif", truth.astype("uint8"))
    for inputs in (paths, (mapped, truth)):
        assert assess(*inputs).overall_accuracy.estimate == pytest.approx((mapped == truth).mean())


def test_a_sparse_truth_for_a_map_with_a_class_zero_is_asked_about(tmp_path):
    paths = write_raster(tmp_path / "map.tif", DENSE - 1), write_raster(tmp_path / "truth.tif", sparse(DENSE - 1))
    assert "--unlabelled" in hemseg("assess", paths[0], "--truth", paths[1], code=1).output
    assert "100.0" in hemseg("assess", paths[0], "--truth", paths[1], "--unlabelled", 0).stdout
    hemseg("label", paths[0], "-o", tmp_path / "named.tif", "--truth", paths[0], "--unlabelled", "none")
    assert assess(tmp_path / "named.tif").legend.codes == (0, 1, 2, 3)


def test_a_yes_or_no_truth_whose_no_is_declared_nodata_is_asked_about(tmp_path):
    truth, mapped = (DENSE == 4).astype("uint8"), (DENSE > 2).astype("uint8")
    paths = write_raster(tmp_path / "map.tif", mapped), write_raster(tmp_path / "truth.tif", truth, nodata=0)
    with pytest.raises(HemsegError, match="--unlabelled none"):
        assess(*paths)
    assert assess(*paths, unlabelled="none").overall_accuracy.estimate == pytest.approx(0.75)
