import json

import numpy as np
import pytest

from hemseg.io.labels.maps import open_map
from tests.helpers import DATA, ROOT, hemseg, needs_data, read_raster
from tests.workflows.site import edit, write_site

WORKFLOW = """version = 1
manifest = "../site/site.toml"
[settings]
seed = 3
[outputs]
map = "out/map.tif"
save-model = "out/model.json"
"""


@pytest.fixture
def workflow(tmp_path):
    write_site(tmp_path / "site")
    (tmp_path / "study").mkdir()
    (tmp_path / "study/run.toml").write_text(WORKFLOW)
    return tmp_path / "study/run.toml"


def test_a_workflow_does_what_classify_does(workflow, tmp_path):
    hemseg("run", edit(workflow, "seed = 3", "seed = 3\nlevels = 1\nscale = 2"))
    inputs = tmp_path / "site/scene.tif", "--train", tmp_path / "site/mask.tif", "--bands", "red,2", "--scale", 2
    hemseg(
        "classify", *inputs, "--seed", 3, "--levels", 1, "-o", tmp_path / "m.tif", "--save-model", tmp_path / "m.json"
    )
    out = workflow.with_name("out")
    assert json.loads((out / "model.json").read_text()) == json.loads((tmp_path / "m.json").read_text())
    assert (read_raster(out / "map.tif") == 1 + (np.arange(64) >= 32)).all()


def test_outputs_can_go_elsewhere_and_are_replaced_only_on_request(workflow, tmp_path):
    arguments = "run", workflow, "-o", tmp_path / "new/folder"
    hemseg(*arguments)
    assert (tmp_path / "new/folder/map.tif").exists()
    assert not workflow.with_name("out").exists()
    assert "--overwrite" in hemseg(*arguments, code=1).output
    hemseg(*arguments, "--overwrite")


def test_clusters_and_saved_models_do_without_the_samples(workflow):
    hemseg("run", edit(workflow, "seed = 3", "classes = 2"))
    clusters = read_raster(workflow.parent / "out/map.tif")
    assert clusters.max() == 2
    edit(edit(workflow, 'save-model = "out/model.json"', ""), "classes = 2", 'model = "out/model.json"')
    hemseg("run", edit(workflow, "out/map", "out/again"))
    assert np.array_equal(read_raster(workflow.parent / "out/again.tif"), clusters)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sede", "settings: unknown key 'sede' (did you mean 'seed'?)"),
        ("save-model", "save_model", "outputs: unknown key 'save_model' (did you mean 'save-model'?)"),
        ("[settings]", "[setings]", "(did you mean 'settings'?)"),
        ("seed = 3", 'levels = "deep"', "settings.levels is 'deep', but should be 'auto' or 'full'"),
        ("seed = 3", "seed = -1", "settings.seed is -1"),
        ('map = "out/map.tif"', "", "outputs.map is missing"),
        ("site.toml", "sight.toml", "sight.toml: No such file"),
        ("out/model.json", "run.toml", "would change the input"),
    ],
)
def test_a_mistake_is_named_with_its_key(workflow, old, new, message):
    assert message in hemseg("run", edit(workflow, old, new), "--overwrite", code=1).output


def test_a_class_that_the_manifest_does_not_list_is_refused(workflow, tmp_path):
    edit(tmp_path / "site/site.toml", "classes = [1, 2]", "classes = [1, 3]")
    assert "mask.tif holds 'class 2'" in hemseg("run", workflow, code=1).output


@needs_data
@pytest.mark.parametrize(("name", "classes"), [("chiapas", 5), ("leipzig", 4), ("zion", 8)])
def test_shipped_workflows_give_a_named_map_and_a_report(tmp_path, monkeypatch, name, classes):
    monkeypatch.setenv("HEMSEG_DATA", str(DATA / "upstream"))
    monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("nothing should be downloaded"))
    hemseg("run", ROOT / f"workflows/{name}.toml", "-o", tmp_path)
    names = [each.lower() for each in open_map(tmp_path / "map.tif").legend.names]
    assert len(names) == classes
    assert {"forest", "water"} < set(names)
    assert "forest" in (tmp_path / "report.html").read_text(encoding="utf-8").lower()


@pytest.mark.parametrize(
    "settings",
    [
        'bands = [1, "nir"]\nnodata = 7\nscale = [2, 0.5]\noffset = 1\nresolution = 20\ntile = 32',
        'bands = "1-2"\nnodata = "none"\nmask = "../site/mask.tif:1"\nmask-values = [3, 8]',
        'nodata = nan\nmask = "../site/mask.tif"\nmask-bits = [5]\ncv = 2\ncrs = "EPSG:32630"',
        'classes = 2\nholdout = 0.5\npreset = "paper"\nlevels = "full"\ncovariance = "full"\nmax-iter = 3',
        'classes = "auto"\nlearn-prior = true\nem-pixels = "all"\nlevels = 1\nalpha = 1\nbeta = 4.5',
        'classifier = "forest"\nrefine = true\nem-pixels = 2000\nlevels = "auto"\nadapt = false\nforce = false',
    ],
)
def test_every_option_of_classify_is_a_setting(workflow, settings):
    hemseg("run", edit(workflow, "seed = 3", settings))
    labels = read_raster(workflow.parent / "out/map.tif")
    left, right = np.hsplit(labels, 2)
    assert not set(np.unique(left)) & set(np.unique(right))
