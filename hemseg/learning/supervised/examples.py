"""Draw what a classifier is fitted to from the labelled pixels."""

import numpy as np

from hemseg.classifiers.base import Examples
from hemseg.features.pixels import Pixels
from hemseg.features.spec import PYRAMID_BASE, Features, Pyramid, View
from hemseg.learning import defaults
from hemseg.learning.supervised.training import Training

#: The most pixels for a classifier that sees each once, and the fewest of a class if it has them.
_MOST_PIXELS, _FEWEST_OF_A_CLASS = 24_000, 100
_NOISE_ROWS = 2048
_FEWEST_COPIES = 8000


def with_random_gaps(
    training: Training, table: np.ndarray, features: Features, views: tuple[View, ...], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """For a series or a scene with gaps: copies of the rows of `table`, and the training row behind each.

    A copy's own gaps are filled by a random draw, and it then gets another pixel's, or dates are hidden at random.
    So a model learns what gaps do, but where they lie teaches it nothing.
    """
    values, rng, count, dates = training.rows.values, np.random.default_rng(seed), len(table), training.dates
    if not (features.gaps and training.expects_gaps):
        return table, np.arange(count)
    rows = np.tile(np.arange(count), -(-_FEWEST_COPIES // count))
    groups, size = dates if dates.any() else np.arange(len(dates)), (len(rows), 1)
    shares = rng.uniform(-defaults.MOST_HIDDEN, defaults.MOST_HIDDEN, size)  # half the copies lose none at random
    hidden = (rng.random((len(rows), groups.max() + 1), np.float32) < shares)[:, groups]
    hidden |= np.isnan(values[rng.integers(count, size=len(rows))])
    before = Pixels(values[rows].T[:, None], features)
    deviations = (np.sqrt(features.gaps.variances) * features.gaps.spread).astype(np.float32)
    drawn = before.values[:, 0].T + np.isnan(values[rows]) * rng.standard_normal(hidden.shape, np.float32) * deviations
    drawn[hidden & ~hidden.all(1, keepdims=True)] = np.nan
    after = Pixels(drawn.T[:, None], features)
    return table[rows] + np.hstack([_change(before, after, view) for view in views]), rows


def _change(before: Pixels, after: Pixels, view: View) -> np.ndarray:
    """What gaps do to a view of scattered pixels. Clouds are wide, so the pyramid's means move as the pixel does."""
    if view != "pyramid" or not (pyramid := before.features.pyramid):
        return after.table([view]) - before.table([view])
    shift = _change(before, after, "axes")
    return np.hstack([np.pad(shift, ((0, 0), (0, 2 * level))) for level in range(PYRAMID_BASE, pyramid.depth + 1)])


def draw_examples(
    table: np.ndarray,
    classes: np.ndarray,
    distinct: int,
    training: Training,
    features: Features,
    views: tuple[View, ...],
    draws: int | None,
    seed: int,
) -> Examples:
    """From (pixel, input) rows of the `views`: so many `draws`, or for None each at most once.

    The rows stem from so many `distinct` pixels. Classes are drawn by the roots of their sizes,
    so that rare ones are seen without ruling the fit.
    """
    totals = training.totals
    rng, counts = np.random.default_rng(seed), np.bincount(classes, minlength=len(totals))
    shares = np.sqrt(totals) / np.sqrt(totals).sum()
    if draws:
        drawn = rng.choice(len(shares), draws, p=shares)
        starts = counts.cumsum() - counts
        rows = np.argsort(classes, kind="stable")[starts[drawn] + rng.integers(counts[drawn])]
    else:
        quotas = np.maximum(_MOST_PIXELS * shares, _FEWEST_OF_A_CLASS if len(table) > _MOST_PIXELS else counts)
        rows = rng.permutation(np.flatnonzero(rng.random(len(table)) < (quotas / counts)[classes]))
    own, examples = (
        features.size(*(view for view in views if view != "pyramid")),
        table[rows],
    )
    caution = 1 / (1 + min(training.units.max() + 1, distinct / 30) / defaults.AMPLE_REGIONS)
    own_noise = defaults.SERIES_NOISE if training.expects_gaps else caution * defaults.OWN_NOISE
    noise = np.full(own, own_noise * bool(draws))
    if "pyramid" in views and features.pyramid:
        levels = features.pyramid.plane_levels
        _extend_ground(examples[:, own:], features.pyramid, rng)
        _swap_surroundings(examples[:, own:], levels, caution, rng)
        strength = defaults.CONTEXT_NOISE / np.sqrt(1 + distinct / 1000)
        noise = np.r_[noise, strength * examples[:4000, own:].std(0) * levels / levels.max()]
    pool = rng.standard_normal((_NOISE_ROWS, len(noise)), np.float32) * noise.astype(np.float32)
    examples += pool[rng.integers(_NOISE_ROWS, size=len(rows))]
    return Examples(views, examples, classes[rows], training.legend.codes, own, distinct, seed)


def _extend_ground(planes: np.ndarray, pyramid: Pyramid, rng: np.random.Generator) -> None:
    """Make some rows look as if the ground around them went on unchanged, as it does in a wide field."""
    rows, axes = np.flatnonzero(rng.random(len(planes)) < defaults.EXTENDED), len(pyramid.axes)
    widest = [axes + 2 * PYRAMID_BASE - 2, axes + 2 * PYRAMID_BASE - 1]  # the first level's last two variances
    levels = range(PYRAMID_BASE, pyramid.depth + 1)
    columns = [column for level in levels for column in [*range(widest[1] + 1), *widest * (level - PYRAMID_BASE)]]
    planes[rows] = planes[rows][:, columns]


def _swap_surroundings(pyramid: np.ndarray, levels: np.ndarray, caution: float, rng: np.random.Generator) -> None:
    """Give some rows another's pyramid, wholly or from some level up."""
    chance, count = rng.random(len(pyramid)) / caution, len(pyramid)
    rows = np.flatnonzero(chance < defaults.SWAPPED + defaults.PARTLY_SWAPPED)
    first = rng.integers(PYRAMID_BASE, levels.max() + 1, len(rows)) * (chance[rows] >= defaults.SWAPPED)
    pyramid[rows] = np.where(levels >= first[:, None], pyramid[rng.integers(count, size=len(rows))], pyramid[rows])
