"""Fill a pixel's missing bands with their means given the bands that it has, under a factor model."""

import numpy as np

from hemseg.features.spec import GapModel
from hemseg.kernels.compiled import f32, inlined, kernel
from hemseg.kernels.lanes import LANES, Lanes, add_up, if_greater, load, maximum, spread, store

_FACTORS = 16
_MOST_VALUES, _MOST_PIXELS = 1_000_000, 4000
_ITERATIONS = 10
#: No band is trusted beyond this share of its variance, or near-duplicates would amplify each other's noise.
_LEAST_VARIANCE = 0.005


def fit_gap_model(table: np.ndarray) -> GapModel:
    """Factor analysis by EM (Ghahramani and Hinton 1996) of (pixel, band) rows with NaN for gaps."""
    seen = np.isfinite(table)
    counts = np.maximum(seen.sum(0), 1)
    centre = np.where(seen, table, 0).sum(0) / counts
    centred = np.where(seen, table - centre, 0)
    deviations = np.sqrt((centred**2).sum(0) / counts)
    deviations[deviations == 0] = 1
    step = -(-len(table) // min(_MOST_PIXELS, _MOST_VALUES // table.shape[1]))
    scores, weights = centred[::step] / deviations, seen[::step].astype(np.float64)
    loadings, variances = _principal_factors(scores, weights)
    for _ in range(0 if weights.all() else _ITERATIONS):
        loadings, variances = _em_step(scores, weights, loadings, variances)
    return GapModel(
        centre, deviations, loadings, variances, float(np.median(seen.mean(1))), _decay(loadings, variances)
    )


def _decay(loadings: np.ndarray, variances: np.ndarray) -> float:
    """-log2 of the share of the variance that is still known when half the bands go, in runs as a date's do."""
    covariance, bands = loadings @ loadings.T + np.diag(variances), len(variances)
    kept = np.arange(bands) // max(bands // 8, 1) % 2 == 0
    known = np.linalg.solve(covariance[kept][:, kept], covariance[kept]) * covariance[kept]
    return float(np.clip(-np.log2(known.sum() / covariance.trace()), 0.05, 1))


def _principal_factors(scores: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bands = scores.shape[1]
    covariance = scores.T @ scores / np.maximum(seen.T @ seen, 1)  # each pair over the pixels that have both
    sizes, axes = np.linalg.eigh(covariance)
    count = int(np.clip(bands - 1, 1, _FACTORS))
    noise = sizes[:-count].clip(0).mean() if bands > count else 0
    loadings = axes[:, -count:] * np.sqrt((sizes[-count:] - noise).clip(0))
    return loadings, (covariance.diagonal() - (loadings**2).sum(1)).clip(_LEAST_VARIANCE if seen.all() else 0.1)


def _em_step(
    scores: np.ndarray, seen: np.ndarray, loadings: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count = loadings.shape[1]
    patterns, pattern_of = np.unique(np.packbits(seen > 0, axis=1), axis=0, return_index=True, return_inverse=True)[1:]
    precisions = np.tensordot(seen[patterns] / variances, _outer(loadings), 1) + np.eye(count)
    covariances = np.linalg.inv(precisions)[pattern_of.ravel()]
    factors = (covariances @ (scores / variances @ loadings)[..., None])[..., 0]
    second, cross = np.tensordot(seen.T, covariances + _outer(factors), 1) + np.eye(count), scores.T @ factors
    loadings = np.linalg.solve(second, cross[..., None])[..., 0]
    residuals = ((scores**2).sum(0) - (loadings * cross).sum(1)) / np.maximum(seen.sum(0), 1)
    return loadings, residuals.clip(_LEAST_VARIANCE)


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows[:, :, None] * rows[:, None, :]


def fill_gaps(values: np.ndarray, shares: np.ndarray, model: GapModel) -> None:
    """Fill (band, y, x) `values` in place, where the (y, x) `shares` of bands observed lie between 0 and 1."""
    weighted = model.loadings / model.variances[:, None]
    precisions = np.cumsum(np.r_[0 * _outer(model.loadings[:1]), weighted[:, :, None] * model.loadings[:, None]], 0)
    to_factors, to_bands = weighted / model.spread[:, None], model.loadings * model.spread[:, None]
    arrays = (np.ascontiguousarray(each, np.float32) for each in (model.centre, to_factors, to_bands))
    _fill(values, shares, precisions, *arrays)


@kernel
def _fill(
    values: np.ndarray,
    shares: np.ndarray,
    precisions: np.ndarray,
    centre: np.ndarray,
    to_factors: np.ndarray,
    to_bands: np.ndarray,
) -> None:
    """`precisions[b]` sums what the bands before b tell of the factors, so a date's bands are added in one step."""
    (bands, height, filled), count = values.shape, to_bands.shape[1]
    row = np.zeros((bands, shares.shape[1]), np.float32)
    system = np.empty((count + 1, count, LANES), np.float32)  # a lower triangle, and below it the right-hand side
    for y in range(height):
        if not ((shares[y] > 0) & (shares[y] < 1)).any():
            continue
        for band in range(bands):
            source, target = values[band, y], row[band]
            for x in range(filled):
                target[x] = source[x]
        for x in range(0, row.shape[1], LANES):
            share = load(shares, (y, x))
            if add_up(share * (1 - share)) > 0:
                _gather(row, x, precisions, centre, to_factors, system)
                _solve(system)
                _reconstruct(row, x, if_greater(share, 0, 0, np.nan), system, centre, to_bands)
        for band in range(bands):
            source, target = row[band], values[band, y]
            for x in range(filled):
                target[x] = source[x]


@inlined
def _seen(row: np.ndarray, band: int, x: int) -> Lanes:
    return if_greater(load(row, (band, x)), -np.inf, 1, 0)


@inlined
def _gather(
    row: np.ndarray, x: int, precisions: np.ndarray, centre: np.ndarray, to_factors: np.ndarray, system: np.ndarray
) -> None:
    """Each lane's normal equations for its factors."""
    bands, count = to_factors.shape
    for a in range(count + 1):
        for b in range(min(a + 1, count)):
            store(system, (a, b, 0), spread(f32(a == b)))
    first = 0
    for band in range(bands):
        seen = _seen(row, band, x)
        if add_up(seen) == 0:
            first = band + 1
            continue
        centred = if_greater(seen, 0, load(row, (band, x)) - centre[band], 0)
        for a in range(count):
            store(system, (count, a, 0), load(system, (count, a, 0)) + to_factors[band, a] * centred)
        change = seen - _seen(row, min(band + 1, bands - 1), x)
        if band == bands - 1 or add_up(change * change) > 0:
            for a in range(count):
                for b in range(a + 1):
                    added = f32(precisions[band + 1, a, b] - precisions[first, a, b])
                    store(system, (a, b, 0), load(system, (a, b, 0)) + added * seen)
            first = band + 1


@inlined
def _solve(system: np.ndarray) -> None:
    """Gaussian elimination of a symmetric system, which leaves the solution in place of the right-hand side."""
    count = system.shape[1]
    for pivot in range(count):
        inverse = 1 / maximum(load(system, (pivot, pivot, 0)), 0.5)  # the prior keeps exact pivots above 1
        store(system, (pivot, pivot, 0), inverse)
        for a in range(pivot + 1, count + 1):
            ratio = load(system, (a, pivot, 0)) * inverse
            for b in range(pivot + 1, min(a + 1, count)):
                store(system, (a, b, 0), load(system, (a, b, 0)) - ratio * load(system, (b, pivot, 0)))
    for pivot in range(count - 1, -1, -1):
        rest = load(system, (count, pivot, 0))
        for a in range(pivot + 1, count):
            rest -= load(system, (a, pivot, 0)) * load(system, (count, a, 0))
        store(system, (count, pivot, 0), rest * load(system, (pivot, pivot, 0)))


@inlined
def _reconstruct(
    row: np.ndarray, x: int, nodata: Lanes, system: np.ndarray, centre: np.ndarray, to_bands: np.ndarray
) -> None:
    """`nodata` is NaN in the lanes that have no band, and 0 in the others."""
    bands, count = to_bands.shape
    for band in range(bands):
        seen = _seen(row, band, x)
        if add_up(seen) < LANES:
            expected = nodata + centre[band]
            for a in range(count):
                expected += to_bands[band, a] * load(system, (count, a, 0))
            store(row, (band, x), if_greater(seen, 0, load(row, (band, x)), expected))
