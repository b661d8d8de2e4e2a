"""What a model remembers of the scene it was fitted on, and whether another scene is like it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.classifiers.trees import Precomputed
from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.learning.scaling import sample_runs
from hemseg.learning.survey import lattice, survey
from hemseg.model.leaves import Leaves
from hemseg.model.model import Model, Reference
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.scene import Scene

_PIXELS, _WINDOWS = 25_600, 25
# Other ground on the same date can lie three times as far from the classes, but it moves no band's median by much.
_STRANGE, _STRANGE_IF_MOVED, _MOVED = 8.0, 2.0, 2.5
# Nor does matching its bands' medians and spreads to the old ones cut its squared distances this many times.
_PLAINLY_NEARER = 4.0


def glance_windows(grid: Grid) -> list[Window]:
    return lattice(grid, _PIXELS, _WINDOWS)


def glance(scene: Scene) -> np.ndarray:
    """A small (pixel, band) sample from all over the scene; no rows if it is all nodata."""
    arrays = [stack.values for stack in survey(scene, _PIXELS, _WINDOWS)]
    return sample_runs(arrays)[0] if arrays else np.empty((0, len(scene.bands)))


def distances(leaves: Leaves, table: np.ndarray) -> np.ndarray:
    """Of each (pixel, band) row to its nearest component, squared."""
    return leaves.distances(Pixels(table.T[:, None], leaves.features))[0, : len(table)]


def reference_of(leaves: Leaves, seen: np.ndarray, known: np.ndarray) -> Reference:
    """`seen` samples the whole scene, and `known` the pixels that the classes were fitted to."""
    low, middle, high = np.percentile(seen, [25, 50, 75], axis=0)
    count = len(leaves.features)
    gaussian = count + 2 * np.sqrt(10 * count) + 20  # a χ² passes this less than once in e¹⁰ (Laurent and Massart)
    outlier = max(gaussian, np.percentile(distances(leaves, known), 99.5))
    typical = max(np.median(distances(leaves, seen)), np.median(distances(leaves, known)), count / 4)
    ranges = np.percentile(seen, [2.5, 97.5], axis=0)
    return Reference(middle, np.where(high > low, high - low, seen.std(0)), ranges, float(typical), float(outlier))


def strangeness(model: Model, table: np.ndarray) -> float:
    """The median distance of these pixels to the classes, over that in the scene of the fit."""
    return float(np.median(distances(model.leaves, table)) / model.reference.typical_distance)


def band_moves(model: Model, table: np.ndarray) -> np.ndarray:
    """How far each band's median lies from that in the scene of the fit, in its interquartile ranges."""
    reference = model.reference
    return abs(np.median(table, axis=0) - reference.medians) / np.where(
        reference.spreads > 0, reference.spreads, np.inf
    )


def has_moved(model: Model, table: np.ndarray, nearer: float = _PLAINLY_NEARER) -> bool:
    """Whether these pixels are on another scale: far from the classes, and either outside some band's old range or
    that many times `nearer` to the model once it is `rescaled`.
    """
    if (ratio := strangeness(model, table)) < _STRANGE_IF_MOVED:
        return False
    middle, (low, high) = np.median(table, axis=0), model.reference.ranges
    beyond = (band_moves(model, table) > _MOVED) & ((middle < low) | (middle > high))
    return bool(beyond.any()) or ratio >= nearer * strangeness(rescaled(model, table), table)


def check_fit(model: Model, name: str, table: np.ndarray) -> None:
    """Refuse a scene, sampled as `table`, that the model plainly does not fit."""
    if isinstance(model.leaves.classifier, Precomputed) or not len(table):
        return
    ratio, moves = strangeness(model, table), band_moves(model, table)
    if ratio < _STRANGE and not has_moved(model, table):
        return
    middle, reference = np.median(table, axis=0), model.reference
    worst = [band for band in np.argsort(-moves)[:3] if moves[band] >= moves.max() / 3]
    bands = ", ".join(f"{model.bands[b]} (median {middle[b]:.4g}, was {reference.medians[b]:.4g})" for b in worst)
    raise HemsegError(
        f"the model does not fit {name}: its pixels lie {np.sqrt(ratio):.1f} times as far from every class as in the "
        f"scene of the fit, mostly in {bands}. For other units give --scale and --offset; for another date, --adapt "
        "(Segmenter.adapt); to go on regardless, --force (force=True)"
    )


def check_windows(model: Model, name: str, arrays: Sequence[np.ndarray]) -> None:
    """`check_fit` on the (band, y, x) values of `glance_windows`."""
    check_fit(model, name, np.concatenate([values[:, np.isfinite(values).all(0)].T for values in arrays]))


def check_scene(model: Model, scene: Scene) -> None:
    check_fit(model, scene.name, glance(scene))


def rescaled(model: Model, table: np.ndarray) -> Model:
    """The model for a scene whose bands differ from those of the fit by a gain and an offset each."""
    here, there, features = reference_of(model.leaves, table, table), model.reference, model.leaves.features
    varies = (here.spreads > 0) & (there.spreads > 0)
    gains = np.divide(there.spreads, here.spreads, out=np.ones(len(varies)), where=varies)
    centre = here.medians + (features.centre - there.medians) / gains
    features = replace(features, centre=centre, projection=features.projection * gains)
    return replace(model, leaves=replace(model.leaves, features=features))
