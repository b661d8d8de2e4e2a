"""Workflows and manifests of every released version still open. Never edit the files in `stored`."""

from pathlib import Path

import pytest

from hemseg.io.manifests import load_manifest
from hemseg.pipeline import workflow as workflows
from hemseg.settings import changed

STORED = Path(__file__).parent / "stored" / "version1"


@pytest.mark.parametrize(
    ("name", "n_scene_files", "n_classes", "test"),
    [("zion", 4, 8, {"holdout": 0.3}), ("chiapas", 1, 5, {"cv": 5}), ("leipzig", 1, 4, {"cv": 5})],
)
def test_version_1_opens(tmp_path, monkeypatch, name, n_scene_files, n_classes, test):
    manifest = load_manifest(STORED / f"data_manifests/{name}.toml")
    assert (sum(file.role == "scene" for file in manifest.files), len(manifest.classes)) == (n_scene_files, n_classes)
    monkeypatch.setattr("hemseg.io.manifests._cached", lambda file, own: Path(file.path))
    monkeypatch.setattr(workflows, "run", lambda request, *_: request)
    request = workflows.run_workflow(STORED / f"workflows/{name}.toml", tmp_path)
    request.check()
    assert (request.output, request.outputs.report) == (tmp_path / "map.tif", tmp_path / "report.html")
    assert len(request.scenes) == n_scene_files and request.train.parts[0] == name
    assert test.items() <= changed(request).items()
