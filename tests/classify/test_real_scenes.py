"""Public scenes, if they are at hand."""

import numpy as np
import pytest

from tests.helpers import DATA, hemseg, needs_data, read_raster

pytestmark = needs_data
CHIAPAS = DATA / "scenes" / "chiapas_landsat7"


@pytest.mark.parametrize("name", ["amazon_s2", "indian_pines", "nc_landsat7", "slovenia_s2"])
def test_a_trained_map_beats_the_commonest_class(tmp_path, name):
    folder = DATA / "scenes" / name
    hemseg("classify", folder / "scene.tif", "-o", tmp_path / "map.tif", "--train", folder / "truth.tif")
    labels, truth = read_raster(tmp_path / "map.tif"), read_raster(folder / "truth.tif")
    tested = (truth > 0) & (labels > 0)
    assert (labels != truth)[tested].mean() < 0.6 * (1 - np.bincount(truth[tested]).max() / tested.sum())


def test_another_season_is_refused_and_adapting_keeps_most_of_the_forest(tmp_path):
    model, later = tmp_path / "m.json", CHIAPAS / "scene_2002_cloudy.tif"
    hemseg(
        "classify",
        CHIAPAS / "scene.tif",
        "-o",
        tmp_path / "1999.tif",
        "--train",
        CHIAPAS / "truth.tif",
        "--save-model",
        model,
    )
    apply = "classify", later, "-o", tmp_path / "2002.tif", "--model", model, "--mask", f"{later}:8"
    assert "does not fit" in hemseg(*apply, code=1).output
    hemseg(*apply, "--adapt")
    before, after = read_raster(tmp_path / "1999.tif"), read_raster(tmp_path / "2002.tif")
    assert (after == 1)[(after > 0) & (before == 1)].mean() > 0.5
