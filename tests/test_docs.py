"""The manual's examples run, and its reference is complete."""

import doctest
import inspect
import re
import shlex
import shutil
import subprocess
from importlib import import_module

import pytest

import hemseg as package
from hemseg.cli.main import COMMANDS
from tests.helpers import DATA, ROOT, hemseg

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "CONTRIBUTING.md"]
WITH_EXAMPLES = [path for path in sorted((ROOT / "hemseg").rglob("*.py")) if ">>>" in path.read_text("utf-8")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    hemseg("demo", "-o", folder)
    return folder


@pytest.fixture
def beside_demo(demo, tmp_path, monkeypatch):
    for name in ("scene.tif", "training.tif", "truth.tif", "map.tif"):
        shutil.copy(demo / name, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|python)\n", page.read_text())], ids=lambda p: p.stem
)
def test_examples_run(page, beside_demo, tmp_path, monkeypatch):
    """Each page's `sh` and `python` blocks run in order, beside the demo's files."""
    if page.name == "example.md":
        if not DATA.is_dir():
            pytest.skip("the folder of public data is absent")
        for name in ("workflows", "data_manifests"):
            shutil.copytree(ROOT / name, tmp_path / name)
        monkeypatch.setenv("HEMSEG_DATA", str(DATA / "upstream"))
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


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_docstring_examples_run(path, beside_demo):
    module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, extraglobs={"hemseg": package}, verbose=False)
    assert result.attempted == path.read_text("utf-8").count(">>> ")
    assert result.failed == 0


def example_of(call):
    return "".join(each.source for test in doctest.DocTestFinder().find(call) for each in test.examples)


def test_every_public_call_has_an_example():
    calls = [each for name in package.__all__ if callable(each := getattr(package, name)) and name != "HemsegError"]
    assert [each.__name__ for each in calls if f"hemseg.{each.__name__}(" not in example_of(each)] == []
    methods = {name for name, _ in inspect.getmembers(package.Segmenter, callable) if not name.startswith("_")}
    assert {name for name in methods if f".{name}(" not in example_of(package.Segmenter)} == {"job", "changed_params"}
    solvers = inspect.getmembers(package.edges, inspect.isfunction)
    shown = "".join(example_of(each) for _, each in solvers)
    assert [name for name, _ in solvers if f".{name}(" not in shown] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_command_option_and_parameter_is_documented():
    """Each is a whole word of some code in the manual, so `--mask-bits` does not stand for `--mask`."""
    code = [span for page in PAGES for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL)]
    words = set(re.findall(r"[\w-]+", " ".join(code)))
    options = {option for command in COMMANDS for option in re.findall(r"--[a-z-]+", hemseg(command, "--help").output)}
    names = {*COMMANDS, *options, *package.__all__, *package.Segmenter().get_params()}
    assert sorted(names - words) == []
