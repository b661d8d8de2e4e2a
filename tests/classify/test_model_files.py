"""Saving and loading models."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from hemseg import HemsegError, Segmenter
from hemseg.kernels.arrays import pack_bytes
from tests.helpers import hemseg, read_raster, write_raster
from tests.scenes import layers, patches, plots, textured

TRUTH = patches(0, (64, 64), 3)
VALUES = textured(TRUTH)


class Homemade(DummyClassifier):
    """A class that a loader would have to import."""


def saved(path, **parameters):
    fitted = Segmenter(**parameters).fit(VALUES, None if "n_classes" in parameters else plots(TRUTH))
    fitted.save(path)
    return fitted


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_classes": np.int64(3), "preset": "paper", "learn_prior": True, "max_iter": 3},
        {"classifier": "forest"},
        {"classifier": RandomForestClassifier(5)},
        {"classifier": HistGradientBoostingClassifier(max_iter=5)},
        {"n_classes": 3},
        {"classifier": LogisticRegression()},
    ],
)
def test_a_loaded_model_gives_the_same_layers(tmp_path, parameters):
    fitted, loaded = saved(tmp_path / "m.json", **parameters), Segmenter.load(tmp_path / "m.json")
    names = "label", "probability", "outlier"
    for before, after in zip(layers(fitted, VALUES, *names), layers(loaded, VALUES, *names), strict=True):
        np.testing.assert_array_equal(before, after)
    assert (loaded.evidence_, loaded.history_, loaded.preset) == (fitted.evidence_, fitted.history_, fitted.preset)


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "stored").glob("*.json")), ids=lambda path: path.stem)
def test_models_of_every_released_format_still_map(path):
    """Beside each model lie the probabilities that its own release gave along the diagonal."""
    labels, chances = layers(Segmenter.load(path), VALUES, "label", "probability")
    assert (labels == TRUTH).mean() > 0.85
    np.testing.assert_allclose(chances.diagonal(0, 1, 2), np.loadtxt(path.with_suffix(".txt")), atol=2e-3)


def test_a_version_1_model_maps_flagged_clouds_as_it_did_unless_told_to_mask_them(tmp_path):
    model = Path(__file__).parent / "stored" / "version1_network.json"
    quality = np.full((1, *TRUTH.shape), 4, "uint8")
    quality[:, :8] = 9
    files = write_raster(tmp_path / "scene.tif", VALUES), write_raster(tmp_path / "SCL.tif", quality)
    hemseg("classify", *files, "--model", model, "-o", tmp_path / "all.tif")
    hemseg("classify", *files, "--model", model, "--mask", files[1], "-o", tmp_path / "clear.tif")
    assert read_raster(tmp_path / "all.tif").all()
    np.testing.assert_array_equal(read_raster(tmp_path / "clear.tif") == 0, quality[0] == 9)


def test_a_classifier_that_would_need_code_to_load_is_not_saved(tmp_path):
    with pytest.raises(HemsegError, match="Homemade"):
        saved(tmp_path / "m.json", classifier=Homemade())
    assert not list(tmp_path.iterdir())


def test_an_archive_that_names_code_is_not_loaded(tmp_path):
    import skops.io

    saved(tmp_path / "m.json", classifier=LogisticRegression())
    contents = json.loads((tmp_path / "m.json").read_text())
    contents["classifiers"][0]["scikit-learn"]["fitted"] = pack_bytes(skops.io.dumps(Homemade()))
    (tmp_path / "m.json").write_text(json.dumps(contents))
    with pytest.raises(HemsegError, match="Untrusted"):
        Segmenter.load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.update(version=99), "format version 99"),
        (lambda m: m.pop("prior"), "damaged at prior"),
        (lambda m: m["offsets"].pop(), "offsets has shape|cannot use"),
        (lambda m: m["bands"].append("extra"), "has shape"),
        (lambda m: m["mixture"]["owners"].reverse(), "owners must ascend"),
        (lambda m: m["mixture"]["covariances"][0][0].__setitem__(0, -1), "positive definite"),
        (lambda m: m["classes"][0].update(colour='"><script>'), "colour"),
        (lambda m: m["classifier"].update(roots=pack_bytes(np.uint32(10**9).tobytes())), "do not form trees"),
        (lambda m: m["classifier"].update(votes="garbage"), "cannot use the model"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    contents = json.loads((Path(__file__).parent / "stored" / "version1_forest.json").read_text())
    damage(contents)
    (tmp_path / "m.json").write_text(json.dumps(contents))
    with pytest.raises(HemsegError, match=message):
        Segmenter.load(tmp_path / "m.json")


def test_a_model_of_200_bands_is_small(tmp_path):
    truth = patches(0, (64, 64), 8, 3)
    fitted = Segmenter().fit(textured(truth, bands=200), plots(truth, 10))
    fitted.save(tmp_path / "m.json")
    assert (tmp_path / "m.json").stat().st_size < 1.5e6
    np.testing.assert_array_equal(Segmenter.load(tmp_path / "m.json").covariances_, fitted.covariances_)


def numbers_in(contents):
    """Each list or table that holds a number or a list, with that item's key."""
    items = contents.items() if isinstance(contents, dict) else enumerate(contents[:1])
    for key, item in items:
        if not isinstance(item, str | dict) and item is not None:
            yield contents, key
        if isinstance(item, dict | list) and key not in ("record", "history", "parameters"):
            yield from numbers_in(item)


def test_any_one_change_to_a_file_is_refused_or_harmless(tmp_path):
    """Kernels check no bounds, so a wrong shape or count that got through would crash, or read stray memory."""
    saved(tmp_path / "m.json")
    contents, refused = json.loads((tmp_path / "m.json").read_text()), 0
    for holder, key in list(numbers_in(contents)):
        kept = holder[key]
        for wrong in ([], kept[1:], kept * 2) if isinstance(kept, list) else (-1, 10**6, "x"):
            holder[key] = wrong
            (tmp_path / "m.json").write_text(json.dumps(contents))
            try:
                assert layers(Segmenter.load(tmp_path / "m.json"), VALUES).max() <= 3
            except HemsegError:
                refused += 1
        holder[key] = kept
    assert refused > 150
