"""Matching a scene's bands to a saved model's."""

import numpy as np
import pytest
import xarray as xr

from hemseg.errors import HemsegError
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.bands.matching import match_bands
from tests.rasters.jobs import whole


def numbered(names):
    values = np.arange(len(names), dtype="float32")[:, None, None]
    return as_scene(xr.DataArray(values, {"band": names}, ("band", "y", "x")))


@pytest.mark.parametrize(
    ("model", "scene", "order"),
    [
        ("B8,B8A,B12", "B08,B12,B8A", [0, 2, 1]),
        ("B2,B3", "b03,B04,b02", [2, 0]),
        ("B2,B11", "T33_20240101_B11_20m,T33_20240101_B02_10m", [1, 0]),
        ("B7,B1", "band 1 reflectance,band 7 reflectance", [1, 0]),
        ("20230501_red,20230501_NIR", "2024-06-01_nir,2024-06-01_red", [1, 0]),
        ("2020-05-01 B2,2021-05-01 B2", "2021-05-01 B2,2020-05-01 B2", [1, 0]),
        ("2020-05-01 B2,2021-05-01 B2", "2021-05-01 B2,2022-05-01 B2", [0, 1]),
        ("may B2", "july B2,may B2", [1]),
        ("red,nir", "B8,B4", [0, 1]),
        ("B2,B1", "band 1,band 2", [0, 1]),
        ("band 2,band 1", "band 1,band 2", [0, 1]),
        ("B2,band 2", "band 1,B02", [1, 0]),
    ],
)
def test_bands_match_by_name_or_else_by_position(model, scene, order):
    matched = match_bands(model.split(","), numbered(scene.split(",")))
    assert whole(matched).ravel().tolist() == order
    assert matched.bands == tuple(model.split(","))


@pytest.mark.parametrize(
    ("model", "scene", "message"),
    [
        ("B2,B3,B8A", "B02,B03,B08", "lacks the model's band B8A;"),
        ("band 1,band 2", "band 1,band 2,band 3", "needs 2 bands.*has 3"),
        ("B2", "may B2,july B2", "could be any of may B2, july B2"),
        ("may B2,july B2", "may B2,B3", "lacks the model's band july B2"),
    ],
)
def test_a_mismatch_is_named(model, scene, message):
    with pytest.raises(HemsegError, match=message):
        match_bands(model.split(","), numbered(scene.split(",")))


def test_gaps_in_unused_bands_cost_nothing():
    scene = as_scene(xr.DataArray([[[1.0]], [[np.nan]]], {"band": ["B2", "B3"]}, ("band", "y", "x")))
    assert np.isnan(whole(scene)).all()
    assert whole(match_bands(["B2"], scene)).item() == 1
