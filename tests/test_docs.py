"""The manual's examples run, and its reference is complete."""

import re
import shlex
import shutil
import subprocess

import pytest

from hemseg import Segmenter
from hemseg.cli.main import COMMANDS
from tests.helpers import DATA, ROOT, hemseg

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    hemseg("demo", "-o", folder)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|python)\n", page.read_text())], ids=lambda p: p.stem
)
def test_examples_run(page, demo, tmp_path, monkeypatch):
    """Each page's `sh` and `python` blocks run in order, beside the demo's files."""
    if page.name == "example.md":
        if not DATA.is_dir():
            pytest.skip("the folder of public data is absent")
        for name in ("workflows", "data_manifests"):
            shutil.copytree(ROOT / name, tmp_path / name)
        monkeypatch.setenv("HEMSEG_DATA", str(DATA / "upstream"))
    for name in ("scene.tif", "training.tif", "truth.tif", "map.tif"):
        shutil.copy(demo / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            if line.startswith("hemseg "):  # in this process, which saves each command's start-up
                hemseg(*shlex.split(line, comments=True)[1:])
            else:
                subprocess.run(line, shell=True, check=True)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_option_and_parameter_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    options = {option for command in COMMANDS for option in re.findall(r"--[a-z-]+", hemseg(command, "--help").output)}
    assert [name for name in [*options, *Segmenter().get_params()] if name not in manual] == []
