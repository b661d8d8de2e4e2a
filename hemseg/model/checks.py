"""What a model remembers of the scene it was fitted on, and whether another scene is like it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.classifiers.precomputed import Precomputed, require_probabilities
from hemseg.errors import HemsegError
from hemseg.features.fitting import sample_triples
from hemseg.features.pixels import Pixels
from hemseg.model.ensemble import Ensemble
from hemseg.model.model import Model, Reference
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.sampling import sample_windows
from hemseg.tiling.scene import Scene
from hemseg.tiling.survey import survey

_PIXELS, _WINDOWS = 25_600, 25
# Other ground on the same date can lie three times as far from the classes, but it moves no band's median by much.
_FAR, _FAR_IF_MOVED, _MOVED = 8.0, 2.0, 2.5
# Nor does matching its bands' medians and spreads to the old ones cut its squared distances this many times.
_PLAINLY_NEARER = 4.0


def check_windows_of(grid: Grid) -> list[Window]:
    """The windows that a check reads."""
    return sample_windows(grid, _PIXELS, _WINDOWS)


def pixel_sample(scene: Scene) -> np.ndarray:
    """A small (pixel, band) sample from all over the scene, with NaN for gaps; no rows if it is all nodata."""
    arrays = [stack.values for stack in survey(scene, _PIXELS, _WINDOWS)]
    return sample_triples(arrays)[0] if arrays else np.empty((0, len(scene.bands)))


def _distances(ensemble: Ensemble, table: np.ndarray) -> np.ndarray:
    """Of the (pixel, band) rows that the model can use to their nearest components, squared."""
    pixels = Pixels(table.T[:, None], ensemble.features)
    return ensemble.distances(pixels)[pixels.valid > 0]


def _percentiles(table: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """By band, and NaN for a band with no value."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanpercentile(table, shares, axis=0)


def reference_of(ensemble: Ensemble, seen: np.ndarray, known: np.ndarray) -> Reference:
    """`seen` samples the whole scene, and `known` the pixels that the classes were fitted to."""
    least, low, middle, high, most = np.nan_to_num(_percentiles(seen, [2.5, 25, 50, 75, 97.5]))
    count, own = ensemble.mixture.per_pixel.means.shape[1], _distances(ensemble, known)
    gaussian = count + 2 * np.sqrt(10 * count) + 20  # a χ² passes this less than once in e¹⁰ (Laurent and Massart)
    outlier = max(gaussian, np.percentile(own, 99.5))
    typical = max(np.median(_distances(ensemble, seen)), np.median(own), count / 4)
    spreads = np.where(high > low, high - low, np.where(np.isnan(seen), middle, seen).std(0))
    return Reference(middle, spreads, np.array([least, most]), float(typical), float(outlier))


def _distance_ratio(model: Model, table: np.ndarray) -> float:
    """The median distance of these pixels to the classes, over that in the scene of the fit."""
    distances = _distances(model.ensemble, table)
    return float(np.median(distances) / model.reference.typical_distance) if len(distances) else 0.0


def _band_moves(model: Model, medians: np.ndarray) -> np.ndarray:
    """How far each band's median lies from that in the scene of the fit, in its interquartile ranges."""
    spreads = model.reference.spreads
    return np.nan_to_num(abs(medians - model.reference.medians) / np.where(spreads > 0, spreads, np.inf))


def has_moved(model: Model, table: np.ndarray, nearer: float = _PLAINLY_NEARER) -> bool:
    """Whether these pixels are on another scale: far from the classes, and either outside some band's old range or
    that many times `nearer` to the model once it is `rescaled`.
    """
    if (ratio := _distance_ratio(model, table)) < _FAR_IF_MOVED:
        return False
    (middle,), (low, high) = _percentiles(table, [50]), model.reference.ranges
    beyond = (_band_moves(model, middle) > _MOVED) & ((middle < low) | (middle > high))
    return bool(beyond.any()) or ratio >= nearer * _distance_ratio(rescaled(model, table), table)


def check_fit(model: Model, name: str, table: np.ndarray) -> None:
    """Refuse a scene, sampled as `table`, that the model plainly does not fit."""
    if any(isinstance(each, Precomputed) for each in model.ensemble.classifiers):
        require_probabilities(table, name)
        return
    if not len(table) or ((ratio := _distance_ratio(model, table)) < _FAR and not has_moved(model, table)):
        return
    (middle,), reference = _percentiles(table, [50]), model.reference
    moves = _band_moves(model, middle)
    worst = [band for band in np.argsort(-moves)[:3] if moves[band] >= moves.max() / 3]
    bands = ", ".join(f"{model.bands[b]} (median {middle[b]:.4g}, was {reference.medians[b]:.4g})" for b in worst)
    raise HemsegError(
        f"the model does not fit {name}: its pixels lie {np.sqrt(ratio):.1f} times as far from every class as in the "
        f"scene of the fit, mostly in {bands}. For other units give --scale and --offset; for another date, --adapt "
        "(Segmenter.adapt); to go on regardless, --force (force=True)"
    )


def check_arrays(model: Model, name: str, arrays: Sequence[np.ndarray]) -> None:
    """`check_fit` on the (band, y, x) values of `check_windows_of`."""
    check_fit(model, name, np.concatenate([values[:, np.isfinite(values).any(0)].T for values in arrays]))


def check_scene(model: Model, scene: Scene) -> None:
    check_fit(model, scene.name, pixel_sample(scene))


def rescaled(model: Model, table: np.ndarray) -> Model:
    """The model for a scene whose bands differ from those of the fit by a gain and an offset each."""
    here, there, features = reference_of(model.ensemble, table, table), model.reference, model.ensemble.features
    varies = (here.spreads > 0) & (there.spreads > 0)
    gains = np.divide(there.spreads, here.spreads, out=np.ones(len(varies)), where=varies)

    def moved(centre: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(table).all(0), centre, here.medians + (centre - there.medians) / gains)

    gaps = features.gaps and replace(
        features.gaps, centre=moved(features.gaps.centre), spread=features.gaps.spread / gains
    )
    features = replace(features, centre=moved(features.centre), projection=features.projection * gains, gaps=gaps)
    return replace(model, ensemble=replace(model.ensemble, features=features))
