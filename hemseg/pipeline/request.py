"""The options of `hemseg classify`, and which of them go together."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hemseg.errors import HemsegError
from hemseg.io.read.options import ReadOptions
from hemseg.learning.options import FitOptions
from hemseg.samples.options import SampleOptions
from hemseg.settings import build, changed, declared, flag, setting

#: In a path, this stands for each scene's name.
SCENE = "{scene}"
#: The layer that each raster output holds.
OUTPUT_LAYERS = {
    "output": "label",
    "probabilities": "probability",
    "entropy": "entropy",
    "outliers": "outlier",
    "observations": "observations",
}
#: The options of a fit that also apply to a saved model, and those that apply to adapting one.
_MAPPING_OPTIONS = ("tile", "seed", "smoothing")
_EM_OPTIONS = ("learn_prior", "em_pixels", "max_iter", "tol")


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The files to write beside the map."""

    probabilities: Path | None = setting(None, "Also write one band of probabilities for each class.")
    entropy: Path | None = setting(None, "Also write each pixel's entropy, in nats.")
    outliers: Path | None = setting(None, "Also write 1 where a pixel fits no class, and 0 elsewhere.")
    observations: Path | None = setting(None, "Also write how many dates, or else bands, each pixel had.")
    save_model: Path | None = setting(None, "Also write the model, as JSON.")
    report: Path | None = setting(None, "Also write a report: .html, .json or .csv.")


@dataclass(frozen=True, kw_only=True)
class Request:
    """One run of `classify`."""

    scenes: Sequence[Any]
    output: str | Path
    #: The options that the user gave, even at their defaults.
    named: Collection[str] = ()

    train: str | Path | None = setting(None, "Learn the classes from a raster mask, polygons, points or a table.")
    samples: SampleOptions = dataclasses.field(default_factory=SampleOptions)
    model: Path | None = setting(None, "Apply a saved model.")
    adapt: bool = setting(False, "First move the saved model's classes to fit this scene, by EM.")
    force: bool = setting(False, "Apply the saved model even if it does not fit this scene.")
    each: bool = setting(False, "Each SCENE is a scene of its own, under one model. Put {scene} in outputs.")
    min_area: float | None = setting(
        None, "Merge each patch that is smaller than this into its most probable neighbour.", "HECTARES", least=0
    )
    outputs: Outputs = dataclasses.field(default_factory=Outputs)
    holdout: float | None = setting(None, "Keep this share of the samples' regions for testing.", "SHARE")
    cv: int | None = setting(None, "Test every region once.  [with --report: 5]", "FOLDS", least=2)
    fitting: FitOptions = dataclasses.field(default_factory=FitOptions)
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    overwrite: bool = setting(False, "Replace outputs that exist.")

    @classmethod
    def of(cls, scenes: Sequence[Any], output: str | Path, options: dict[str, Any]) -> "Request":
        return build(cls, options, scenes=scenes, output=output, named=tuple(options))

    @property
    def model_parameters(self) -> dict[str, Any]:
        """The parameters of `Segmenter` that replace a saved model's own."""
        fields = [declared(FitOptions)[name].name for name in (*_MAPPING_OPTIONS, *_EM_OPTIONS) if name in self.named]
        return {name: getattr(self.fitting, name) for name in fields}

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that are not at their defaults."""
        options = changed(self) | {"output": self.output}
        return {name: options[name] for name in names if name in options}

    @property
    def is_scored(self) -> bool:
        return bool(self.given("holdout", "cv", "report"))

    def check(self) -> None:
        """Refuse options that contradict each other, or that would have no effect."""
        for name, value in self.given("min_area", "holdout", "cv", *declared(FitOptions)).items():
            declared(Request)[name].check(value)
        if not self.given("classes", "train", "model") and not self.fitting.takes_probabilities:
            raise HemsegError("say where the classes come from: --train SAMPLES, --classes N, or --model FILE")
        if self.model:
            usable = (*_MAPPING_OPTIONS, *(_EM_OPTIONS if self.adapt else ()))
            unused = [name for name in ("train", *declared(FitOptions)) if name not in usable]
            self._refuse(unused, "does not go with --model, which is already fitted")
        else:
            self._refuse(["adapt", "force"], "needs --model")
        if self.train is None:
            self._refuse([*declared(SampleOptions), "holdout", "cv"], "needs --train")
        elif not self.is_scored:
            self._refuse(["classes"], "with --train only scores the clusters; add --report, or drop one of the two")
        if self.holdout is not None:
            self._refuse(["cv"], "does not go with --holdout; choose one way to test")
        self._check_scene_names()

    def _check_scene_names(self) -> None:
        if self.each:
            self._refuse(["holdout", "cv", "report"], "does not go with --each; score each map with `hemseg assess`")
            self._refuse(["adapt"], "does not go with --each; adapt to one scene at a time")
            plain = [name for name, path in self.given(*OUTPUT_LAYERS).items() if SCENE not in str(path)]
            self._refuse(plain, f"needs {SCENE} in its name with --each, as in {SCENE}_map.tif")
        shared = [name for name, path in self.given("save_model", "report").items() if SCENE in str(path)]
        self._refuse(shared, f"is one file for the whole run, so its name takes no {SCENE}")

    def _refuse(self, names: Iterable[str], reason: str) -> None:
        if found := self.given(*names):
            raise HemsegError(f"{flag(next(iter(found)))} {reason}")
