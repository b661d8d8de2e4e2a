"""Imports run one way."""

import ast

from tests.helpers import ROOT

LAYERS = [
    *("__main__", "cli", "pipeline", "segmenter", "restoration", "io", "evaluation", "learning", "edges", "samples"),
    *("tiling", "likelihoods", "inference", "lanes", "compiled", "legend", "progress", "errors"),
]


def test_each_layer_imports_only_those_below_it():
    checked = 0
    for path in (ROOT / "hemseg").rglob("*.py"):
        layer = path.relative_to(ROOT / "hemseg").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if layer != "__init__" and isinstance(node, ast.ImportFrom) and node.module.startswith("hemseg."):
                assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), f"{path} imports {node.module}"
                assert not [name.name for name in node.names if name.name.startswith("_")], f"{path} imports privates"
                checked += 1
    assert checked > 100
