"""Class maps with per-pixel probabilities and honest accuracy reports, from multi-band scenes of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hemseg import edges
    from hemseg.errors import HemsegError
    from hemseg.io.labels.samples import open_samples
    from hemseg.io.read.arrays import open_scene
    from hemseg.pipeline.assessment import assess
    from hemseg.pipeline.change import detect_change
    from hemseg.pipeline.classification import classify
    from hemseg.pipeline.info import info
    from hemseg.pipeline.polygons import polygons
    from hemseg.pipeline.review import review
    from hemseg.pipeline.sampling import sample
    from hemseg.report.plotting import plot
    from hemseg.restoration import restore
    from hemseg.segmenter import Segmenter

__version__ = "0.1.0"
__all__ = [
    "HemsegError",
    "Segmenter",
    "assess",
    "classify",
    "detect_change",
    "edges",
    "info",
    "open_samples",
    "open_scene",
    "plot",
    "polygons",
    "restore",
    "review",
    "sample",
]

# Names load on first use, so that a command pays only for the libraries it needs.
_HOMES = {
    "HemsegError": "errors",
    "Segmenter": "segmenter",
    "assess": "pipeline.assessment",
    "classify": "pipeline.classification",
    "detect_change": "pipeline.change",
    "info": "pipeline.info",
    "open_samples": "io.labels.samples",
    "open_scene": "io.read.arrays",
    "plot": "report.plotting",
    "polygons": "pipeline.polygons",
    "restore": "restoration",
    "review": "pipeline.review",
    "sample": "pipeline.sampling",
}


def __getattr__(name: str) -> Any:
    if name == "edges":
        return import_module("hemseg.edges")
    if name not in _HOMES:
        raise AttributeError(f"module 'hemseg' has no attribute {name!r}")
    return getattr(import_module(f"hemseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
