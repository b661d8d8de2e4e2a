"""The whole job of `hemseg classify`: from files to map, model and report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hemseg.errors import HemsegError
from hemseg.io.outputs import check_formats, write_job
from hemseg.io.samples import open_samples
from hemseg.io.scenes import ReadOptions, open_files
from hemseg.io.targets import check_targets
from hemseg.samples.base import Samples
from hemseg.segmenter import Segmenter
from hemseg.tiling.scene import Scene

if TYPE_CHECKING:
    from hemseg.pipeline.report import Report
    from hemseg.pipeline.validation import Validation

log = logging.getLogger(__name__)

_SCENE = "{scene}"
_REPORT_FOLDS = 5
_OUTPUT_LAYERS = {"output": "label", "probabilities": "probability", "entropy": "entropy", "outliers": "outlier"}
_PARAMETERS = {"classes": "n_classes", "seed": "random_state"}
#: The options that shape a fit, and of those the ones that also apply to adapting a saved model.
_EM_OPTIONS = ("learn_prior", "em_pixels", "max_iter")
_FIT_OPTIONS = ("classes", "preset", "levels", "alpha", "beta", "covariance", "classifier", "refine", *_EM_OPTIONS)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `hemseg classify`, under the same names. None leaves a setting at `Segmenter`'s default."""

    scenes: Sequence[Path]
    output: Path
    reading: ReadOptions = ReadOptions()  # noqa: RUF009 (it is frozen)
    each: bool = False

    classes: int | Literal["auto"] | None = None
    train: Path | None = None
    field: str | None = None
    layer: str | None = None
    crs: str | None = None
    model: Path | None = None
    adapt: bool = False
    force: bool = False

    preset: Literal["default", "paper"] | None = None
    levels: int | Literal["auto", "full"] | None = None
    alpha: float | None = None
    beta: float | None = None
    learn_prior: bool = False
    covariance: Literal["full", "diagonal"] | None = None
    classifier: Literal["forest", "precomputed"] | None = None
    refine: bool = False
    em_pixels: int | Literal["all"] | None = None
    max_iter: int | None = None
    tile: int | None = None
    seed: int = 0

    holdout: float | None = None
    cv: int | None = None

    probabilities: Path | None = None
    entropy: Path | None = None
    outliers: Path | None = None
    save_model: Path | None = None
    report: Path | None = None
    overwrite: bool = False

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that were set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None and value is not False}

    @property
    def is_scored(self) -> bool:
        return bool(self.given("holdout", "cv", "report"))


class Outcome(NamedTuple):
    segmenter: Segmenter
    report: "Report | None"
    written: list[Path]


def classify(request: Request) -> Outcome:
    """Check everything that can be checked, fit or load a model, and write every output."""
    _check_options(request)
    groups = [[path] for path in request.scenes] if request.each else [list(request.scenes)]
    saved = Segmenter.load(request.model) if request.model else None
    screen = (saved or request).classifier != "precomputed"
    scenes = [open_files(paths, _reading_for(paths[0], request), screen) for paths in groups]
    rasters = [
        {_OUTPUT_LAYERS[name]: _for(paths[0], path) for name, path in request.given(*_OUTPUT_LAYERS).items()}
        for paths in groups
    ]
    written = [path for layers in rasters for path in layers.values()]
    check_formats(written)
    written += request.given("save_model", "report").values()
    inputs = [*(path for scene in scenes for path in scene.sources), *request.given("train", "model").values()]
    check_targets(written, inputs, request.overwrite)
    labelled = _open_training(request, scenes, groups)
    check_targets(written, [path for _, samples in labelled for path in samples.sources], request.overwrite)

    segmenter, validation = (_readied(saved, request, scenes), None) if saved else _fit(request, scenes, labelled)
    _describe(segmenter)
    for scene, layers in zip(scenes, rasters, strict=True):
        write_job(segmenter.job(scene, tuple(layers)), layers, f"Classifying {scene.name}")
    if request.save_model:
        segmenter.save(request.save_model)
    return Outcome(segmenter, _report(request, scenes[0], segmenter, validation), written)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check_options(request: Request) -> None:
    def refuse(names: Sequence[str], reason: str) -> None:
        if found := request.given(*names):
            raise HemsegError(f"{_flag(next(iter(found)))} {reason}")

    if not request.given("classes", "train", "model") and request.classifier != "precomputed":
        raise HemsegError("say where the classes come from: --train SAMPLES, --classes N, or --model FILE")
    if request.model:
        unused = [name for name in ("train", *_FIT_OPTIONS) if not (request.adapt and name in _EM_OPTIONS)]
        refuse(unused, "does not go with --model, which is already fitted")
    else:
        refuse(["adapt", "force"], "needs --model")
    if not request.train:
        refuse(["field", "layer", "crs", "holdout", "cv"], "needs --train")
    elif not request.is_scored:
        refuse(["classes"], "with --train only scores the clusters; add --report, or drop one of the two")
    if request.holdout is not None:
        refuse(["cv"], "does not go with --holdout; choose one way to test")
    if request.each:
        refuse(["holdout", "cv", "report"], "does not go with --each; score each map with `hemseg assess`")
        refuse(["adapt"], "does not go with --each; adapt to one scene at a time")
        plain = [name for name, path in request.given(*_OUTPUT_LAYERS).items() if _SCENE not in str(path)]
        refuse(plain, f"needs {_SCENE} in its name with --each, as in {_SCENE}_map.tif")
    shared = [name for name, path in request.given("save_model", "report").items() if _SCENE in str(path)]
    refuse(shared, f"is one file for the whole run, so its name takes no {_SCENE}")
    if request.report:
        from hemseg.pipeline.report import check_report_names

        check_report_names([request.report])


def _for(scene: Path, pattern: Path) -> Path:
    return Path(str(pattern).replace(_SCENE, Path(scene).stem))


def _reading_for(scene: Path, request: Request) -> ReadOptions:
    mask = request.reading.mask
    return (
        request.reading if mask is None else replace(request.reading, mask=str(mask).replace(_SCENE, Path(scene).stem))
    )


def _open_training(
    request: Request, scenes: Sequence[Scene], groups: Sequence[Sequence[Path]]
) -> list[tuple[Scene, Samples]]:
    """The scenes that have samples. One file of samples need not reach all of several scenes."""
    if not request.train:
        return []
    labelled, misses = [], []
    for scene, paths in zip(scenes, groups, strict=True):
        source = _for(paths[0], request.train)
        try:
            labelled.append((scene, open_samples(source, scene, request.field, request.layer, request.crs)))
        except HemsegError as error:
            if source != request.train:
                raise
            misses.append((scene, error))
    if not labelled:
        raise misses[0][1]
    for scene, reason in misses:
        log.warning("%s takes no part in training: %s", scene.name, reason)
    return labelled


def _parameters(request: Request, *names: str) -> dict[str, Any]:
    return {_PARAMETERS.get(name, name): value for name, value in request.given(*names, "tile").items()}


def _readied(segmenter: Segmenter, request: Request, scenes: Sequence[Scene]) -> Segmenter:
    segmenter.set_params(**_parameters(request, *_EM_OPTIONS))
    if request.adapt:
        return segmenter.adapt(scenes[0])
    if not request.force:
        for scene in scenes:
            segmenter.check(scene)
    return segmenter


def _fit(
    request: Request, scenes: Sequence[Scene], labelled: Sequence[tuple[Scene, Samples]]
) -> tuple[Segmenter, "Validation | None"]:
    def fit(on: Sequence[Scene], samples: Sequence[Samples] | None) -> Segmenter:
        return Segmenter(**_parameters(request, *_FIT_OPTIONS, "seed")).fit(on, samples)

    if not labelled:
        return fit(scenes, None), None
    if not request.is_scored:
        taught, labels = zip(*labelled, strict=True)
        segmenter = fit(taught, labels)
        for other in scenes:
            if other not in taught:
                segmenter.check(other)
        return segmenter, None
    from hemseg.pipeline.validation import validate
    from hemseg.samples.splits import cross_validation, holdout

    scene, samples = labelled[0]
    if request.holdout is None:
        splits = cross_validation(samples, _REPORT_FOLDS if request.cv is None else request.cv, request.seed)
    else:
        splits = [holdout(samples, request.holdout, request.seed)]
        samples = splits[0].train  # the map that is delivered is the one that is tested
    final = fit([scene], None if request.classes else [samples])
    refits = not request.classes and request.holdout is None
    return final, validate(splits, lambda train: fit([scene], [train]) if refits else final, scene)


def _describe(segmenter: Segmenter) -> None:
    ending = "converged" if segmenter.converged_ else "stopped"
    em = f"; EM {ending} after {segmenter.n_iter_} iterations" if segmenter.n_iter_ else ""
    log.info("Model: %d classes, N = %d%s", len(segmenter.legend_), segmenter.levels_, em)


def _report(request: Request, scene: Scene, segmenter: Segmenter, validation: "Validation | None") -> "Report | None":
    if not request.is_scored:
        return None
    from hemseg.pipeline.reporting import classification_report

    options = request.given(*(each.name for each in fields(request) if each.name not in ("reading", "overwrite")))
    options |= {name: value for name, value in vars(request.reading).items() if value is not None}
    settings = {name: _without_folders(value) for name, value in options.items()}
    report = classification_report(_for(request.scenes[0], request.output), scene, segmenter, validation, settings)
    if request.report:
        report.save(request.report)
    return report


def _without_folders(value: Any) -> Any:
    """Reports get published, and a folder's name may be private."""
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    return value.name if isinstance(value, Path) else value
