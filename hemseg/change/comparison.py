"""How unchanged ground relates between two dates, and how far each pixel departs from that.

The relation is that of Nielsen's multivariate alteration detection: the differences between the dates' canonical
variates. It holds under any gain, offset or mixing of either date's bands, so the sensors may differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from hemseg.change.filters import blur_radius, blurred, squared_distances, squared_steps
from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features
from hemseg.features.spectra import transform

#: The knees of the logs to try, as shares of a band's mean. Low ones suit speckle, but lift the noise of water.
KNEES = (0.6, 0.2, 3.0)
#: Another than the first must cut the spread of the log distances between dark and bright ground by this much.
KNEE_GAIN = 0.15
#: Each date keeps so many principal components.
COMPONENTS = 8
#: The Gaussian blurs to try, in pixels. One more pixel must cut the noise by this share of the scene's contrast.
BLURS, BLUR_COST = (0.5, 0.8, 1.2, 1.7, 2.4), 0.15
#: The share of each plane's variance that is taken as noise, so that faint bands do not decide.
RIDGE = 0.01
#: The fit keeps this share of unchanged pixels.
KEPT = 0.9
#: A fit from half of the pixels must gain so many nats over one from all. Most often both end alike.
START_GAIN = 0.25
#: However alike the dates are, the noise is at least this share of what `RIDGE` gives. If their bands differ it is
#: more, since no mix of one sensor's bands is exactly another's.
LEAST_NOISE, LEAST_NOISE_OTHER_BANDS = 0.1, 0.6
#: Ground whose squared steps are under this share of the mean, such as calm water, says nothing of the noise.
FLAT = 0.05
#: The second date moves by up to so many pixels, if that cuts the mean log distance by this much.
MAX_SHIFT, SHIFT_GAIN = 2, 0.02
#: A squared distance, in units of the noise.
_PLAINLY_CHANGED = 4.0
_SAMPLE, _LEAST_PIXELS, _ROUNDS = 12_000, 100, 20


class Variates(NamedTuple):
    """(variate, plane) maps of each date, whose difference on unchanged ground is `offsets` plus noise of length 1.

    `noise` is that of the first variate, as a share of its standard deviation. `information` is what unchanged ground's
    one date tells of its other, in nats.
    """

    before: np.ndarray
    after: np.ndarray
    offsets: np.ndarray
    noise: float = 0.0
    information: float = 0.0

    def distances(self, table: np.ndarray) -> np.ndarray:
        """Squared, of (pixel, plane) rows."""
        return ((table @ (self.before - self.after).T - self.offsets) ** 2).sum(1)


class Compared(NamedTuple):
    """Both dates' blurred (y, plane, x) components, then (y, x) arrays, with padded rows that hold `width` pixels.

    `distances` are between the dates' variates, and `edges` are the steps that both dates show. Both are squared.
    """

    planes: np.ndarray
    valid: np.ndarray
    distances: np.ndarray
    edges: np.ndarray
    width: int


@dataclass(frozen=True, eq=False)
class Comparison:
    """For a pair whose second date starts at band `split`, and shows the ground `shift` (rows, columns) further on.

    Unchanged ground has squared distances of about `floor` + `slope` × edges, since what remains of misregistration,
    and any difference in sharpness, shows at edges.
    """

    split: int
    features: Features
    blur: float
    variates: Variates
    shift: tuple[int, int] = (0, 0)
    floor: float = 1.0
    slope: float = 0.0

    @property
    def halo(self) -> int:
        return blur_radius(self.blur) + 1 + MAX_SHIFT

    def register(self, values: np.ndarray) -> np.ndarray:
        """Move the second date of (band, y, x) values onto the first, in place. Gaps stay where they are."""
        if any(self.shift):
            second = values[self.split :]
            target, source = (second[:, rows, columns] for rows, columns in _overlap(self.shift, second.shape[1:]))
            np.copyto(target, source.copy(), where=~np.isnan(source[0] + target[0]))
        return values

    def compare(self, values: np.ndarray) -> Compared:
        """Of (band, y, x) values that are registered."""
        pixels = Pixels(values, self.features)
        planes, valid = blurred(pixels.view("components"), pixels.valid, self.blur), pixels.valid
        first, second = (transform(planes, each) for each in self.variates[:2])
        distances = squared_distances(first, second, self.variates.offsets.astype(np.float32))
        edges = np.minimum(squared_steps(first, valid), squared_steps(second, valid))
        return Compared(planes, valid, distances, edges, pixels.width)

    def magnitudes(self, compared: Compared) -> np.ndarray:
        """(y, x) log(1 + distance), with distances in units of the noise at each pixel."""
        return np.log1p(np.sqrt(compared.distances / (self.floor + self.slope * compared.edges)))


def _overlap(shift: tuple[int, int], shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """The pixels that have another `shift` further on, and those others."""
    return [
        tuple(slice(max(0, way * by), max(0, size + min(0, way * by))) for by, size in zip(shift, shape, strict=True))
        for way in (-1, 1)
    ]


def fit_comparison(arrays: Sequence[np.ndarray], split: int) -> tuple[Comparison, list[np.ndarray]]:
    """Fit to the (band, y, x) arrays of a survey, which it registers in place. Also gives where each is not flat."""
    valid = [~np.isnan(values[0]) for values in arrays]
    if (count := sum(map(np.count_nonzero, valid))) < _LEAST_PIXELS:
        raise HemsegError(f"only {count} pixels have data on both dates, but change needs {_LEAST_PIXELS}")
    features, planes_before = _features(
        sampled_rows([values.swapaxes(0, 1) for values in arrays], valid), split, KNEES[0]
    )
    pixels = [Pixels(values, features) for values in arrays]
    counted = _not_flat(pixels)
    table = _blurred_rows(pixels, counted, BLURS[1])
    start = _unchanged_start(table, planes_before)
    fit = partial(_fit_variates, split=planes_before, kept=start)
    first = Comparison(split, features, BLURS[1], fit(table))
    first = replace(first, shift=_best_shift(first, pixels, counted))
    # Change would set the two dates' logs at different levels, so they are fitted again without it.
    bands = sampled_rows([first.register(values).swapaxes(0, 1) for values in arrays], counted)
    distances = sampled_rows([first.compare(values).distances for values in arrays], counted)
    unchanged = bands[distances <= max(_PLAINLY_CHANGED, np.median(distances))]
    curves = [_features(unchanged, split, knee, bands)[0] for knee in KNEES]
    costs = [_uneven_noise(each, bands, fit) + KNEE_GAIN * (each is not curves[0]) for each in curves]
    features = curves[np.argmin(costs)]
    pixels = [Pixels(values, features) for values in arrays]
    fits = {blur: fit(_blurred_rows(pixels, counted, blur)) for blur in BLURS}
    blur = min(fits, key=lambda blur: fits[blur].noise + BLUR_COST * blur)
    return _with_edge_noise(Comparison(split, features, blur, fits[blur], first.shift), arrays, counted), counted


def sampled_rows(arrays: Sequence[np.ndarray], chosen: Sequence[np.ndarray]) -> np.ndarray:
    """An even sample, in float64, of (y, x) or (y, plane, x) arrays where the (y, x) masks are true."""
    stride = sum(map(np.count_nonzero, chosen)) // _SAMPLE | 1  # odd, so as not to keep to some columns
    places = ([axis[::stride] for axis in np.nonzero(mask)] for mask in chosen)
    return np.concatenate([array[y, ..., x] for array, (y, x) in zip(arrays, places, strict=True)], dtype=np.float64)


def _blurred_rows(pixels: Sequence[Pixels], chosen: Sequence[np.ndarray], blur: float) -> np.ndarray:
    return sampled_rows([blurred(each.view("components"), each.valid, blur) for each in pixels], chosen)


def _features(table: np.ndarray, split: int, knee: float, whole: np.ndarray | None = None) -> tuple[Features, int]:
    """Standardised logs of (pixel, band) rows, and how many planes the first date has. `whole` sets their spread.

    Logs start from zero, so that gain and speckle add. Bands that run below zero, as decibels do, stay nearly linear.
    If the dates have as many bands, each band's curve is the same on both, whatever their gains and offsets.
    """
    whole = table if whole is None else whole
    table = table.clip(*np.percentile(table, [0.5, 99.5], axis=0))
    mean, spread = table.mean(0), table.std(0)
    spread = np.where(spread > 1e-6 * abs(mean), spread, np.maximum(whole.std(0), abs(mean)) + 1e-12)
    positive = (mean > 0) & (np.percentile(table, 10, axis=0) >= -0.1 * mean)
    contrast = np.maximum(np.divide(spread, mean, out=np.zeros_like(mean), where=positive), 0.01)
    if len(mean) == 2 * split:
        contrast = np.tile(np.maximum(contrast[:split], contrast[split:]), 2)
    level = spread / contrast
    features = Features(mean - level, np.diag(1 / (knee * level)), np.zeros_like(mean), np.ones_like(mean))
    logs = Pixels(whole.T[:, None], features).table(["spectrum"]).astype(np.float64)
    scaling = np.diag(1 / np.maximum(logs.std(0), 1e-3))
    dates = [_principal(logs, rows) for rows in (scaling[:split], scaling[split:])]
    return replace(features, reduction=np.vstack(dates)), len(dates[0])


def _principal(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Linear maps `rows` of the table; or if they are many, their principal components."""
    if len(rows) <= COMPONENTS:
        return rows
    axes = np.linalg.eigh(np.cov(rows @ table.T))[1].T[-COMPONENTS:]
    return axes @ rows * np.sqrt(COMPONENTS / len(rows))


def _uneven_noise(features: Features, table: np.ndarray, fit: Callable[[np.ndarray], Variates]) -> float:
    """How much the typical log distance differs among five levels of brightness of (pixel, band) rows."""
    planes = Pixels(table.T[:, None], features).table(["components"]).astype(np.float64)
    distances = fit(planes).distances(planes)
    levels = np.array_split(distances[(table / (table.std(0) + 1e-30)).sum(1).argsort()], 5)
    return float(np.log([np.median(level) + 1e-3 for level in levels]).std())


def _not_flat(pixels: Sequence[Pixels]) -> list[np.ndarray]:
    valid = [each.valid > 0 for each in pixels]
    steps = [blurred(squared_steps(each.view("components"), each.valid)[:, None], each.valid, 1) for each in pixels]
    sample = sampled_rows(steps, valid)
    least = FLAT * sample.clip(max=np.percentile(sample, 95)).mean()
    return [mask & (each[:, 0] >= least) for mask, each in zip(valid, steps, strict=True)]


def _unchanged_start(table: np.ndarray, split: int) -> np.ndarray:
    """The (pixel, plane) rows to start a fit from: all of them, unless some half leads to a far closer relation.

    A fit to all would take a fire or flood over much of the scene for a part of the relation. The halves lie on either
    side of the main axes of what each date leaves unexplained of the other.
    """
    centred, starts = table - table.mean(0), [np.ones(len(table), bool)]
    for known, wanted in permutations(np.hsplit(centred, [split])):
        left = wanted - known @ np.linalg.lstsq(known, wanted)[0]
        for along in np.linalg.eigh(left.T @ left)[1].T[-2:] @ left.T:
            starts += [along <= np.median(along), along >= np.median(along)]
    thin = np.s_[:: 1 + len(table) // 3000]
    gains = [_fit_variates(table[thin], split, start[thin]).information for start in starts]
    return starts[np.argmax(np.subtract(gains, START_GAIN * (np.arange(len(gains)) > 0)))]


def _fit_variates(table: np.ndarray, split: int, kept: np.ndarray) -> Variates:
    """Canonical correlation of (pixel, plane) rows, repeated on those that the last round left as unchanged."""
    count = min(split, table.shape[1] - split)
    least = LEAST_NOISE if table.shape[1] == 2 * split else LEAST_NOISE_OTHER_BANDS
    for _ in range(_ROUNDS):
        covariance = np.cov(table[kept].T, bias=True) + RIDGE * np.eye(table.shape[1])
        first, second = (np.linalg.inv(np.linalg.cholesky(covariance[s, s])) for s in (np.s_[:split], np.s_[split:]))
        left, correlations, right = np.linalg.svd(first @ covariance[:split, split:] @ second.T, full_matrices=False)
        maps = np.zeros((2, count, table.shape[1]))
        maps[0, :, :split], maps[1, :, split:] = left.T @ first, right @ second
        maps /= np.sqrt(2 * count * (1 - correlations))[:, None]
        offsets = (maps[0] - maps[1]) @ table[kept].mean(0)
        distances = Variates(maps[0], maps[1], offsets).distances(table)
        variance = max(np.median(distances) * count / chdtri(count, 0.5), least)
        kept = distances * count <= variance * chdtri(count, 1 - KEPT)
    maps /= np.sqrt(variance)
    noise = count**-0.5 / max((table @ maps[0, 0]).std(), 1e-9)
    return Variates(maps[0], maps[1], offsets / np.sqrt(variance), noise, -np.log1p(-(correlations**2)).sum() / 2)


def _best_shift(comparison: Comparison, pixels: Sequence[Pixels], counted: Sequence[np.ndarray]) -> tuple[int, int]:
    """The whole number of rows and columns at which the dates' variates agree best."""
    variates, reach = comparison.variates, range(-MAX_SHIFT, MAX_SHIFT + 1)
    planes = [blurred(each.view("components"), each.valid, comparison.blur) for each in pixels]
    first, second = ([transform(each, date) for each in planes] for date in variates[:2])
    inner = [mask & _all_valid_around(each.valid) for mask, each in zip(counted, pixels, strict=True)]
    if sum(map(np.count_nonzero, inner)) < _LEAST_PIXELS:
        return 0, 0
    wanted, costs = sampled_rows(first, inner) - variates.offsets, {}
    for rows, columns in product(reach, reach):
        found = sampled_rows([np.roll(each, (-rows, -columns), (0, 2)) for each in second], inner)
        distances = ((found - wanted) ** 2).sum(1).clip(max=_PLAINLY_CHANGED)  # a shore that moved is no shift
        costs[rows, columns] = np.log1p(distances).mean() + SHIFT_GAIN * any((rows, columns))
    return min(costs, key=costs.__getitem__)


def _all_valid_around(valid: np.ndarray) -> np.ndarray:
    padded, (height, width), side = np.pad(valid > 0, MAX_SHIFT), valid.shape, range(2 * MAX_SHIFT + 1)
    return np.logical_and.reduce([padded[y : y + height, x : x + width] for y, x in product(side, side)])


def _with_edge_noise(comparison: Comparison, arrays: Sequence[np.ndarray], counted: Sequence[np.ndarray]) -> Comparison:
    """With a line through the median distances of the smoother half of the pixels and of the roughest tenth."""
    distances, edges = sampled_rows([np.stack(comparison.compare(values)[2:4], 1) for values in arrays], counted).T
    groups = edges <= np.median(edges), edges >= np.percentile(edges, 90)
    (smooth, rough), (low, high) = ([np.median(each[group]) for group in groups] for each in (edges, distances))
    slope = max(high - low, 0) / max(rough - smooth, 1e-6)
    floor = max(low - slope * smooth, 0.3 * low, 1e-6)
    count = len(comparison.variates.offsets)
    scale = np.median(distances / (floor + slope * edges)) * count / chdtri(count, 0.5)
    return replace(comparison, floor=float(max(floor * scale, 0.3)), slope=float(slope * scale))
