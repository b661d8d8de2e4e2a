"""Public scenes, if they are at hand."""

import pytest

from hemseg import Segmenter, open_samples
from hemseg.samples.splits import holdout
from tests.helpers import DATA, hemseg, needs_data, read_raster

pytestmark = needs_data
CHIAPAS = DATA / "scenes" / "chiapas_landsat7"


@pytest.mark.parametrize(
    ("name", "least"), [("amazon_s2", 0.93), ("dubai_town", 0.78), ("indian_pines", 0.6), ("nc_landsat7", 0.7)]
)
def test_held_out_accuracy_holds(name, least):
    scene = DATA / "scenes" / name / "scene.tif"
    split = holdout(open_samples(scene.with_name("truth.tif"), like=scene), 0.6, seed=0)
    assert Segmenter().fit(scene, split.train).score(scene, split.test) > least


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
