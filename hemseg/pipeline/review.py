"""Check each sample's label against models that were not trained on it."""

import logging
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hemseg.assessment.estimators.tally import Tally
from hemseg.assessment.suspects import SampleScores
from hemseg.assessment.validation import validate
from hemseg.errors import HemsegError, import_extra
from hemseg.io.labels.samples import open_samples
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.io.write.claims import one_run
from hemseg.io.write.targets import check_targets
from hemseg.io.write.vectors import check_layer_name, pixel_points, to_frame, write_layer
from hemseg.legend import NO_CLASS
from hemseg.report.tables import suspect_table
from hemseg.report.text import table_text
from hemseg.samples.base import Samples, VectorLayer
from hemseg.samples.options import SampleOptions
from hemseg.samples.splits import cross_validation
from hemseg.samples.views import WithoutPatches
from hemseg.segmenter import Segmenter
from hemseg.settings import build, changed, flag
from hemseg.tiling.scene import Scene

log = logging.getLogger(__name__)

#: The second round trains without the suspects of the first, but never without more than this share of the samples.
_MOST_SET_ASIDE = 0.2
_MOST_PRINTED = 20
_ADDED = ("predicted", "suspicion")


@dataclass(frozen=True)
class _Options:
    samples: SampleOptions = field(default_factory=SampleOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)


def review(scene: Any, train: Any, output: str | Path | None = None, **options: Any) -> Any:
    """Find the samples whose labels may be wrong, as `hemseg review` does.

    Parameters
    ----------
    scene : a path, a list of paths, or an array or xarray object.
    train : the samples: a GeoDataFrame, or anything else that `open_samples` takes.
    output : a .gpkg or .csv file to write as well.
    **options : `cv`, `seed`, `overwrite`, and the keywords of `open_samples` and `open_scene`.

    Returns
    -------
    A GeoDataFrame of the samples in their own order, with the class that is `predicted` for each by models that were
    not trained on it, and a `suspicion` from 0 to 1. Both are null for a sample that could not be tested.

    Examples
    --------
    >>> checked = hemseg.review("scene.tif", "training.tif", cv=2)
    >>> bool((checked["predicted"] == checked["class"]).mean() > 0.9)
    True
    """
    import_extra("geopandas", "geopandas")
    layer = review_samples(scene, train, output, **options)[0]
    frame = to_frame(layer)
    if hasattr(train, "to_crs") and len(train) == len(frame):  # its index and types stay as they are
        return train.assign(**{name: frame[name].array for name in _ADDED})
    return frame


@one_run()
def review_samples(
    scene: Any,
    train: Any,
    output: str | Path | None,
    cv: int = 5,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> tuple[VectorLayer, str]:
    """The samples with their two new fields, and a summary for the terminal."""
    how, path = build(_Options, options), Path(output) if output else None
    if path:
        check_layer_name(path)
    opened = _open_scene(scene, how.reading)
    samples = open_samples(train, opened, **changed(how.samples))
    if samples.block:
        raise HemsegError(
            f"{samples.name} labels whole areas, not samples that can be checked one by one; "
            "to see where it differs from the scene, use `hemseg classify --report`"
        )
    check_targets([path], [*opened.sources, *samples.sources], overwrite)
    scores = _score(opened, samples, cv, seed)
    layer = _annotated(scores)
    if path:
        write_layer(path, layer)
    return layer, _summary(scores)


def _open_scene(scene: Any, reading: ReadOptions) -> Scene:
    paths = scene if isinstance(scene, list | tuple) else [scene]
    if all(isinstance(path, str | PathLike) for path in paths):
        return open_files(paths, reading)
    if given := list(changed(reading)):
        raise HemsegError(f"{flag(given[0])} applies to files, but the scene is an array; give its files")
    return as_scene(scene)


def _score(scene: Scene, samples: Samples, folds: int, seed: int) -> SampleScores:
    """Two rounds of cross-validation. Wrong labels mislead the first, so the second trains without its suspects."""

    def held_out(seed_of_split: int, set_aside: np.ndarray) -> Tally:
        def fit(train: Samples) -> Segmenter:
            # A label is no likelier to be wrong for naming a class that has few samples.
            return Segmenter(priors="equal", random_state=seed).fit(scene, WithoutPatches(train, set_aside))

        # Every sample needs a verdict, so no buffer hides any.
        splits = [split.without_buffer() for split in cross_validation(samples, folds, seed_of_split)]
        patches = validate(splits, fit, scene).patches
        assert patches is not None
        return patches

    first = held_out(seed, np.zeros(0, int))
    scores = SampleScores.of(samples, first)
    suspects = scores.ranked()[: int(np.ceil(_MOST_SET_ASIDE * np.count_nonzero(scores.pixels)))]
    log.info("Testing again, without training on the %d most suspect samples", len(suspects))
    origin = samples.origin
    second = held_out(seed + 1, origin.patches[np.isin(origin.rows, suspects)] if origin else first["patch"][suspects])
    both = SampleScores.of(samples, Tally.merged([first, second]))
    return replace(both, pixels=np.maximum(scores.pixels, both.pixels / 2))


def _annotated(scores: SampleScores) -> VectorLayer:
    """The user's rows or, for a raster, a point in the middle of each patch. Classes are written as the user's are."""
    samples, legend = scores.samples, scores.samples.legend
    numeric = samples.origin.has_codes if samples.origin else not legend.given_names
    labels = np.array(legend.codes) if numeric else np.array(legend.names, object)
    if samples.origin:
        layer = samples.origin.layer
    else:
        layer = pixel_points(samples.grid, scores.centres, {"class": labels[scores.labelled]})
    columns = {name: column for name, column in layer.attributes.items() if name.casefold() not in _ADDED}
    if samples.origin and layer.id_name != "index" and layer.id_name not in map(str.casefold, columns):
        columns = {layer.id_name: layer.ids} | columns
    predicted = np.ma.array(labels[scores.predicted], mask=scores.predicted == NO_CLASS)
    return replace(layer, attributes=columns | {"predicted": predicted, "suspicion": scores.suspicion.round(6)})


def _summary(scores: SampleScores) -> str:
    suspects, tested = scores.suspects(), np.count_nonzero(scores.pixels)
    lines = [f"Held-out models agree with {tested - len(suspects):,} of {tested:,} samples."]
    if untested := len(scores.pixels) - tested:
        lines.append(f"{untested:,} more could not be tested: they have no valid pixel, or their class has no other.")
    return "\n".join([*lines, *(["", table_text(suspect_table(suspects, _MOST_PRINTED))] if suspects else [])])
