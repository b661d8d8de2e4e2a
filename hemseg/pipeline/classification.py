"""The whole job of `hemseg classify`: from files to map, model and report."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hemseg.classifiers.registry import classifier_type
from hemseg.delivery.models import DeliveredModel
from hemseg.delivery.sieve import area_units
from hemseg.errors import HemsegError, SamplesElsewhereError
from hemseg.io.labels.samples import open_samples
from hemseg.io.read.adapters import as_scene, is_file
from hemseg.io.read.inputs import expand_patterns, scene_stem, without_sidecars
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.io.write.claims import one_run
from hemseg.io.write.outputs import check_formats, write_job
from hemseg.io.write.targets import check_targets
from hemseg.pipeline.publishing import publishable
from hemseg.pipeline.request import OUTPUT_LAYERS, SCENE, Request
from hemseg.samples.base import Samples
from hemseg.segmenter import Segmenter
from hemseg.settings import changed, flag
from hemseg.tiling.execution import running_on
from hemseg.tiling.scene import Scene

if TYPE_CHECKING:
    from hemseg.assessment.validation import Validation
    from hemseg.report.report import Report

log = logging.getLogger(__name__)

_REPORT_FOLDS = 5


class Outcome(NamedTuple):
    """The fitted model, the report if one was asked for, and the files written."""

    segmenter: Segmenter
    report: "Report | None"
    written: list[Path]


def classify(
    scene: Any, output: str | Path, *, workers: int | None = None, scheduler: str | None = None, **options: Any
) -> Outcome:
    """Do what `hemseg classify` does: fit or load a model, test it if asked, and write the map.

    Parameters
    ----------
    scene : a path, a list of paths, or an array or xarray object.
    output : the class map, ending in .tif, .zarr or .nc.
    workers, scheduler : how many threads to use, or the address of a Dask cluster.
    **options : the command's other options, with underscores for dashes. `train` may be anything that `open_samples`
        takes, and `classifier` a scikit-learn classifier. `cv`, `holdout` or `report` gives a report.

    Examples
    --------
    >>> outcome = hemseg.classify("scene.tif", "cover.tif", train="training.tif", cv=3)
    >>> outcome.report.overall_accuracy.estimate > 0.9
    True
    """
    scenes = list(scene) if isinstance(scene, list | tuple) else [scene]
    with running_on(workers, scheduler):
        return run(Request.of(scenes, output, options))


@one_run()
def run(request: Request, check_samples: Callable[[Samples], None] = lambda samples: None) -> Outcome:
    """Check everything that can be checked, fit or load a model, and write every output."""
    request.check()
    classifier_type(request.fitting.classifier)  # refuses an unknown one
    saved = Segmenter.load(request.model) if request.model else None
    stems, scenes = zip(*_open_scenes(request, saved), strict=True)
    rasters = [
        {OUTPUT_LAYERS[name]: Path(_named(path, stem)) for name, path in request.given(*OUTPUT_LAYERS).items()}
        for stem in stems
    ]
    written = _check_outputs(request, scenes, [path for layers in rasters for path in layers.values()])
    labelled = _open_training(request, scenes, stems)
    for _, samples in labelled:
        check_samples(samples)
        check_targets(written, samples.sources, request.overwrite)

    segmenter, validation = (_apply(saved, request, scenes), None) if saved else _fit(request, scenes, labelled)
    _describe(segmenter)
    shown: set[int] = set()
    for scene, layers in zip(scenes, rasters, strict=True):
        shown |= _write_layers(segmenter, request, scene, layers)
    _warn_of_unmapped_classes(segmenter, shown)
    if request.outputs.save_model:
        segmenter.save(request.outputs.save_model)
    report = _report(request, rasters[0]["label"], scenes[0], segmenter, validation) if request.is_scored else None
    return Outcome(segmenter, report, written)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _named(pattern: Any, stem: str) -> Any:
    """`pattern`, or each of a list of them, with a scene's name filled in."""
    if isinstance(pattern, list | tuple):
        return tuple(_named(each, stem) for each in pattern)
    return str(pattern).replace(SCENE, stem) if _is_path(pattern) else pattern


def _open_scenes(request: Request, saved: Segmenter | None) -> list[tuple[str, Scene]]:
    """Each scene, after the name that stands for it in paths."""
    screen = not (saved or request.fitting).takes_probabilities
    if not all(map(is_file, request.scenes)):
        if unusable := [*changed(request.reading), *request.given("each")]:
            raise HemsegError(f"{flag(unusable[0])} applies to files, but the scene is an array; give its files")
        return [("scene", as_scene(request.scenes[0] if len(request.scenes) == 1 else request.scenes, screen))]
    paths, like = expand_patterns(request.scenes), saved.model_.reading if saved else None

    def reading(stem: str) -> ReadOptions:
        return replace(request.reading, mask=_named(request.reading.mask, stem))

    groups = [[path] for path in without_sidecars(paths)] if request.each else [paths]
    stems = [scene_stem(group[0]) for group in groups]
    return [(stem, open_files(group, reading(stem), screen, like)) for stem, group in zip(stems, groups, strict=True)]


def _check_outputs(request: Request, scenes: Sequence[Scene], rasters: list[Path]) -> list[Path]:
    """Every path that will be written, once it is known that each can be."""
    check_formats(rasters)
    if request.outputs.report:
        from hemseg.report.report import check_report_names

        check_report_names([Path(request.outputs.report)])
    if request.min_area:
        for scene in scenes:
            area_units(scene.grid, request.min_area, scene.name)  # refuses a grid that has no hectares
    written = [*rasters, *map(Path, request.given("save_model", "report").values())]
    named = [Path(value) for value in [*request.scenes, *request.given("train", "model").values()] if _is_path(value)]
    check_targets(written, [*(path for scene in scenes for path in scene.sources), *named], request.overwrite)
    return written


def _open_training(request: Request, scenes: Sequence[Scene], stems: Sequence[str]) -> list[tuple[Scene, Samples]]:
    """The scenes that have samples. One file of samples need not reach all of several scenes."""
    if request.train is None:
        return []
    labelled, misses = [], []
    for scene, stem in zip(scenes, stems, strict=True):
        try:
            labelled.append((scene, open_samples(_named(request.train, stem), scene, **changed(request.samples))))
        except SamplesElsewhereError as error:
            if _is_path(request.train) and SCENE in str(request.train):
                raise
            misses.append((scene, error))
        except HemsegError as error:
            if not request.each:
                raise
            raise HemsegError(f"for {scene.name}: {error}") from error
    if not labelled:
        raise misses[0][1]
    for scene, reason in misses:
        log.warning("%s takes no part in training: %s", scene.name, reason)
    return labelled


def _apply(segmenter: Segmenter, request: Request, scenes: Sequence[Scene]) -> Segmenter:
    segmenter.set_params(**request.model_parameters)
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
        return Segmenter(**vars(request.fitting)).fit(on, samples)

    if not labelled:
        return fit(scenes, None), None
    if not request.is_scored:
        taught, labels = zip(*labelled, strict=True)
        segmenter = fit(taught, labels)
        for other in scenes:
            if other not in taught:
                segmenter.check(other)
        return segmenter, None
    from hemseg.assessment.validation import validate
    from hemseg.samples.splits import cross_validation, holdout

    (scene, samples), seed, clustering = labelled[0], request.fitting.random_state, request.fitting.n_classes
    if request.holdout is None:
        splits = cross_validation(samples, _REPORT_FOLDS if request.cv is None else request.cv, seed)
    else:
        splits = [holdout(samples, request.holdout, seed)]
        samples = splits[0].train  # the map that is delivered is the one that is tested
    final = fit([scene], None if clustering else [samples])
    refits = not clustering and request.holdout is None
    validation = validate(splits, lambda train: _delivered(fit([scene], [train]) if refits else final, request), scene)
    return final, validation


def _describe(segmenter: Segmenter) -> None:
    ending = "converged" if segmenter.converged_ else "stopped"
    em = f"; EM {ending} after {segmenter.n_iter_} iterations" if segmenter.n_iter_ else ""
    log.info("Model: %d classes, N = %d%s", len(segmenter.legend_), segmenter.levels_, em)


def _delivered(segmenter: Segmenter, request: Request) -> Any:
    return DeliveredModel(segmenter, request.min_area) if request.min_area else segmenter


def _write_layers(segmenter: Segmenter, request: Request, scene: Scene, paths: dict[str, Path]) -> set[int]:
    description = f"Classifying {scene.name}"
    if request.min_area:
        return _delivered(segmenter, request).write(scene, paths, description)
    return write_job(segmenter.job(scene, tuple(paths)), paths, description)


def _warn_of_unmapped_classes(segmenter: Segmenter, shown: set[int]) -> None:
    legend = segmenter.legend_
    unmapped = [name for code, name in zip(legend.codes, legend.names, strict=True) if code not in shown]
    if unmapped and segmenter.supervised_:
        log.warning(
            "No pixel is mapped as %s. If it is there, add samples of it, or merge it with a class that looks the same",
            ", ".join(unmapped),
        )


def _report(
    request: Request, map_path: Path, scene: Scene, segmenter: Segmenter, validation: "Validation | None"
) -> "Report":
    from hemseg.report.classification import classification_report

    options = {"scenes": request.scenes, "output": request.output, "seed": request.fitting.random_state}
    options |= {name: value for name, value in changed(request).items() if name != "overwrite"}
    delivered, settings = _delivered(segmenter, request), publishable(options, Request)
    report = classification_report(map_path, scene, delivered, validation, settings)
    if request.outputs.report:
        report.save(request.outputs.report)
    return report
