"""Fit `Features` to a sample of a scene, and measure what kind of noise it has.

The sample is a (3, pixel, band) array of *triples*: pixels, and their neighbours one and two steps along the row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.gaps import fill_gaps
from hemseg.features.pixels import Pixels
from hemseg.features.spec import Features, GapModel, Pyramid, View
from hemseg.features.spectra import observed_shares
from hemseg.kernels.lanes import padded

_SAMPLE = 30_000


def sample_triples(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An even sample, in float64, of the pixels of (band, y, x) arrays that have any band. Neighbours may be NaN."""
    places = [np.nonzero(np.isfinite(values).any(0)) for values in arrays]
    total = sum(len(rows) for rows, _ in places)
    stride = -(-total // min(_SAMPLE, 3_000_000 // len(arrays[0]))) | 1  # odd, so as not to keep to some columns
    parts = []
    for values, (rows, columns) in zip(arrays, places, strict=True):
        along = columns[::stride] + np.arange(3)[:, None]
        part = values[:, rows[::stride], along.clip(max=values.shape[2] - 1)].transpose(1, 2, 0).astype(np.float64)
        part[along >= values.shape[2]] = np.nan
        parts.append(part)
    return np.concatenate(parts, axis=1)


def filled(table: np.ndarray, gaps: GapModel | None) -> np.ndarray:
    """(..., band) pixels with their gaps filled in. Those that have no band stay NaN."""
    missing = np.isnan(table)
    if gaps is None or not (partial := missing.any(-1) & ~missing.all(-1)).any():
        return table
    table = table.copy()
    values = np.ascontiguousarray(table[partial].T[:, None], np.float32)
    fill_gaps(values, observed_shares(values, padded(values.shape[2]))[0], gaps)
    table[partial] = values[:, 0].T
    return table


def standardised(triples: np.ndarray, gaps: GapModel | None, leave_out: np.ndarray | bool = False) -> Features:
    """Standardised bands, less the constant ones and those to `leave_out`."""
    table = triples[0]
    # Clipping keeps a few extreme values from setting the scale; a band that it flattens keeps its own.
    clipped = table.clip(*np.percentile(table, [0.1, 99.9], axis=0))
    clipped = np.where(np.ptp(clipped, axis=0) > 0, clipped, table)
    varies = (np.ptp(table, axis=0) > 0) & ~np.asarray(leave_out)
    centre, scale = clipped.mean(0), np.where(varies, clipped.std(0), 1)
    if not np.isfinite(scale.astype(np.float32) ** 2).all():
        raise HemsegError(
            f"the scene holds {table.flat[abs(table).argmax()]:g}; if that means nodata, give it as --nodata"
        )
    return Features(centre, np.diag(1 / scale)[varies if varies.any() else slice(1)], gaps=gaps)


def coded_bands(triples: np.ndarray) -> np.ndarray:
    """Which bands hold codes, not measurements: a few values that neighbours nearly always share. Never all do."""
    here, beside = triples[:2, np.isfinite(triples[1, :, 0])]
    coded = (here == beside).sum(0) > 0.9 * len(here)
    coded[coded] = [len(np.unique(band)) <= 64 for band in here.T[coded]]
    return coded & ~coded.all()


def linear(features: Features, table: np.ndarray) -> np.ndarray:
    """(..., feature) linear features of (..., band) values."""
    return (table - features.centre) @ features.projection.T


def _tamed(features: Features, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear features without their extremes, and their steps to the next pixel."""
    pairs = linear(features, triples[:2])
    here, beside = pairs.clip(*np.percentile(pairs[0], [0.1, 99.9], axis=0))
    return here, (beside - here)[np.isfinite(beside[:, 0])]


def principal_axes(features: Features, triples: np.ndarray, count: int) -> np.ndarray:
    """(count, feature): the directions in which the linear features vary most."""
    table = _tamed(features, triples)[0]
    return np.linalg.eigh(table.T @ table)[1].T[::-1][:count]


def noise_whitened_axes(features: Features, triples: np.ndarray, count: int) -> np.ndarray:
    """(count, feature): the minimum noise fraction transform (Green et al. 1988), with steps for noise."""
    table, steps = _tamed(features, triples)
    noise = steps.T @ steps / max(len(steps), 1)
    share = len(noise) / (len(noise) + len(steps))  # few pixels cannot give a full covariance
    noise = (1 - share) * noise + np.diag(share * noise.diagonal() + 1e-6)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    variances, axes = np.linalg.eigh(whiten @ (table.T @ table / len(table)) @ whiten.T)
    return (axes[:, ::-1][:, :count] / np.sqrt(np.maximum(variances[::-1][:count], 1))).T @ whiten


def projected(features: Features, axes: np.ndarray) -> Features:
    return replace(features, projection=axes @ features.projection)


def compressed(features: Features, triples: np.ndarray, knee: float) -> Features:
    """The features on a log scale above each one's dark value. `knee` is a share of its range."""
    dark, bright = np.percentile(linear(features, triples[0]), [0.5, 99.5], axis=0)
    return replace(features, dark=dark, knee=knee * np.maximum(bright - dark, 1))


def compression_gains(features: Features, triples: np.ndarray, knees: Sequence[float]) -> np.ndarray:
    """For each knee, the nats by which logs make the steps between neighbours likelier, for each pixel and feature.

    This is Box and Cox's profile likelihood, for Laplace steps. It is large where noise multiplies the signal.
    """
    pairs = triples[:2, np.isfinite(triples[1, :, 0])][:, ::3]
    if not pairs.size:
        return np.zeros(len(knees))
    unit, values = compressed(features, triples, 1), linear(features, pairs)
    above = (values - unit.dark) / unit.knee

    def cost(transformed: np.ndarray) -> float:
        return float(np.log(abs(transformed[1] - transformed[0]).mean(0) + 1e-12).mean())

    logs = (np.log1p(abs(above) / knee) for knee in knees)
    return cost(above) - np.array(
        [cost(knee * np.sign(above) * z) + z.mean() for knee, z in zip(knees, logs, strict=True)]
    )


def _viewed(features: Features, triples: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray]:
    """A per-pixel view of the sample as (pixel, plane), and its steps to the next pixel."""
    pixels = Pixels(triples[:2].transpose(2, 0, 1), features)
    here, beside = pixels.view(view).transpose(0, 2, 1).astype(np.float64)
    return here[pixels.valid[0] > 0], (beside - here)[pixels.valid.all(0)]


def with_pyramid(features: Features, triples: np.ndarray, depth: int, most_axes: int, damping: float) -> Features:
    """Add a pyramid on the components' principal axes, whitened with `damping` of the first's variance added."""
    table, steps = _viewed(features, triples, "components")
    scale = table.std(0) + 1e-6
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(table / scale, rowvar=False, bias=True)))
    axes = (axes / np.sqrt(variances.clip(0) + damping * variances[-1] + 1e-12)).T[::-1] / scale
    if features.reduction is not None:  # they are white already, and in order of signal
        axes = np.diag(1 / scale)
    axes, edge_axes = axes[:most_axes], min(len(axes), most_axes, 8)
    squares = np.vstack([(steps @ axes.T) ** 2, np.zeros(len(axes))])
    floors = 0.01 * np.array([squares[:, 0].mean(), squares[:, 1:].sum(1).mean()]) + 1e-5
    typical_step = float(np.median(squares[:, :edge_axes].sum(1))) + 1e-3
    return replace(
        features, pyramid=Pyramid(axes, -axes @ table.mean(0), floors, np.ones(2), depth, edge_axes, typical_step)
    )


def without_texture(features: Features) -> Features:
    """With floors so high that the pyramid's variances read as 0. Filled gaps are smooth, and their rims rough."""
    return replace(features, pyramid=features.pyramid and replace(features.pyramid, floors=np.full(2, 1e12)))


def roughness(features: Features, triples: np.ndarray) -> float:
    """How much pixels differ from their neighbours, over how much they differ from those two steps away.

    Near 1 for flat regions under white noise, and well below for texture. Class borders are trimmed off.
    """
    here, *beyond = linear(features, triples[:, np.isfinite(triples[:, :, 0]).all(0)])
    kept = int(0.7 * len(here))
    near, far = (np.sort(np.linalg.norm(there - here, axis=1))[:kept].sum() for there in beyond)
    return float(near / far) if far > 0 else 1.0
