"""The whole job of `hemseg change`, and its lazy twin."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hemseg.change.detector import LEGEND, Detector, fit_detector
from hemseg.change.options import OUTPUT_LAYERS, ChangeOptions, ChangeRequest
from hemseg.change.pair import Pair
from hemseg.change.transitions import Transitions, fit_transitions
from hemseg.errors import HemsegError
from hemseg.io.labels.samples import open_samples
from hemseg.io.read.adapters import as_scene, is_file
from hemseg.io.read.scenes import open_files
from hemseg.io.write.claims import one_run
from hemseg.io.write.outputs import check_formats, write_job
from hemseg.io.write.targets import check_targets
from hemseg.pipeline.publishing import publishable
from hemseg.report.change import ChangeReport, Ends, change_report
from hemseg.report.report import check_report_names
from hemseg.samples.base import Samples
from hemseg.settings import build, changed, flag
from hemseg.tiling.scene import Scene

if TYPE_CHECKING:
    import xarray as xr


def detect_change(before: Any, after: Any, train: Any = None, **options: Any) -> "xr.Dataset":
    """What changed between two dates, as a lazy Dataset of `label` (y, x) and `probability` (class, y, x).

    The call fits a model to a bounded sample of the dates. The map is computed only when, and where, it is used.

    Parameters
    ----------
    before, after : each a path, a list of paths, or an array or xarray object. Their bands and grids may differ.
    train : samples of the first date, in any form that `open_samples` takes. Without them, `label` is 1 for no change
        and 2 for change. With them its classes are transitions, such as "forest to pasture", and the Dataset also has
        each date's classes, as `before` and `after`.
    **options : `tile`, `seed`, and the options of `open_scene` and `open_samples`, as on the command line.

    Examples
    --------
    >>> before = hemseg.open_scene("scene.tif").compute()
    >>> after = before.copy()
    >>> after[:, 100:150, 100:150] += 0.2
    >>> result = hemseg.detect_change(before, after)
    >>> int(result.label[125, 125]), int(result.label[300, 300])
    (2, 1)
    """
    from hemseg.io.read.arrays import to_dataset

    asked = build(ChangeOptions, options | {"train": train})
    pair, samples = _open(before, after, asked)
    layers = ["label", "probability", *(["before", "after"] if samples else [])]
    return to_dataset(_fit(pair, samples, asked).job(pair, layers, asked.tile), like=before)


@one_run()
def map_change(before: str, after: str, output: Path, request: ChangeRequest) -> ChangeReport:
    """Check everything that can be checked, fit, and write every output."""
    given = changed(request)
    rasters = {"label": output} | {layer: given[name] for name, layer in OUTPUT_LAYERS.items() if name in given}
    check_formats(rasters)
    check_report_names([request.report])
    pair, samples = _open(before, after, request)
    named = [Path(path) for path in (before, after, request.train) if isinstance(path, str | PathLike)]
    inputs = [*pair.sources, *(samples.sources if samples else ()), *named]
    check_targets([*rasters.values(), *filter(None, [request.report])], inputs, request.overwrite)

    model = _fit(pair, samples, request)
    write_job(model.job(pair, list(rasters), request.tile), rasters, "Mapping change")
    settings = {"before": before, "after": after, "output": output, "seed": request.seed} | given
    settings.pop("overwrite", None)
    about = {"settings": publishable(settings, ChangeRequest), "model": model.facts}
    legend, ends = (
        (model.legend, Ends(model.classes, model.pairs)) if isinstance(model, Transitions) else (LEGEND, None)
    )
    report = change_report(output, (pair.before, pair.after), legend, ends, **about)
    if request.report:
        report.save(request.report)
    return report


def _open(before: Any, after: Any, options: ChangeOptions) -> tuple[Pair, Samples | None]:
    pair = Pair(_open_date(before, options), _open_date(after, options))
    return pair, None if options.train is None else open_samples(options.train, pair, **changed(options.samples))


def _open_date(date: Any, options: ChangeOptions) -> Scene:
    items = date if isinstance(date, list | tuple) else [date]
    if all(map(is_file, items)):
        return open_files(items, options.reading)
    for name in changed(options.reading):
        raise HemsegError(f"{flag(name)} applies to files, but a date is an array; give its files")
    return as_scene(date)


def _fit(pair: Pair, samples: Samples | None, options: ChangeOptions) -> Detector | Transitions:
    detector = fit_detector(pair)
    return fit_transitions(pair, detector, samples, options.seed) if samples else detector
