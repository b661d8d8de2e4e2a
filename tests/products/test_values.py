"""Calibrations, mask flags, names and indices."""

import numpy as np
import pytest

from hemseg.io.products import INDICES, find_common_name, find_index, quality
from hemseg.io.products.sentinel2 import standard_calibration


def test_nodata_and_saturation_become_nan():
    values = standard_calibration(4.0).apply(np.array([0, 1, 1000, 11_000, 65_535], np.uint16))
    np.testing.assert_allclose(values, [np.nan, -0.0999, 0, 1, np.nan], atol=1e-7)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "float32"])
def test_every_value_of_each_mask(dtype):
    values = np.arange(256).astype(dtype)
    assert np.flatnonzero(quality.SCL.gaps(values)).tolist() == [0, 1, 3, 8, 9, 10]
    assert np.flatnonzero(~quality.QA_PIXEL.gaps(values)).tolist() == list(range(0, 256, 32))
    assert np.flatnonzero(~quality.HLS_FMASK.gaps(values)).tolist() == list(range(0, 256, 16))


def test_meanings_can_be_counted_apart():
    values = np.array([255, 2, 8, 64, np.nan])
    assert quality.HLS_FMASK.gaps(values, ("cloud",)).tolist() == [False, True, False, False, False]
    assert quality.HLS_FMASK.gaps(values, ("fill",)).tolist() == [True, False, False, False, True]


def test_common_names():
    offered = [None, "nir08", "swir16", "rededge1"]
    wanted = ["NIR", "swir1", "red_edge_1", "red"]
    assert [find_common_name(name, offered) for name in wanted] == [1, 2, 3, None]
    assert find_common_name("nir", ["nir08", "nir"]) == 1


def test_indices_of_one_pixel_by_hand():
    pixel = {"blue": 0.04, "green": 0.1, "red": 0.05, "rededge1": 0.15, "nir": 0.45, "swir16": 0.3, "swir22": 0.2}
    expected = {
        "NDVI": 0.8, "GNDVI": 7 / 11, "NDRE": 0.5, "NDWI": -7 / 11, "MNDWI": -0.5, "NDMI": 0.2, "NDCI": 0.5,
        "NBR": 5 / 13, "NBR2": 0.2, "NDBI": -0.2, "NDSI": -0.5, "BSI": -1 / 6, "EVI": 1 / 1.45, "EVI2": 1 / 1.57,
        "SAVI": 0.6, "MSAVI": (1.9 - 0.41**0.5) / 2,
    }  # fmt: skip
    found = {name: float(index(*(pixel[band] for band in index.bands))) for name, index in INDICES.items()}
    assert found == pytest.approx(expected, abs=1e-6)
    assert (find_index("ndvi"), find_index("red")) == (INDICES["NDVI"], None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_indices_are_finite_or_nan(index):
    rng = np.random.default_rng(0)
    bands = rng.choice([-1, -0.5, 0, 0.5, 1, np.nan], (len(index.bands), 2000))
    values = index(*bands)
    assert values.dtype == np.float32 and not np.isinf(values).any()
    assert np.isnan(values[np.isnan(bands).any(axis=0)]).all()
    counts = rng.integers(1, 60_000, bands.shape).astype(np.uint16)
    assert np.allclose(index(*counts), index(*counts / 1e4), atol=1e-5) == index.scale_free
