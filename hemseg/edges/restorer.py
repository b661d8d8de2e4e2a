"""The 2-D edge model fitted to one scene, ready to restore any of its tiles."""

import math
from dataclasses import dataclass

import numpy as np

from hemseg.edges import estimators
from hemseg.edges.components import Components, find_components
from hemseg.edges.field import Domain, Field, Scales
from hemseg.edges.tuning import Risk, choose_scales
from hemseg.kernels.compiled import f32
from hemseg.tiling.grid import Window

_TUNING_VALUES = 1 << 18


@dataclass(frozen=True)
class Restorer:
    """Edges are measured against the median of v², which texture and the log term move away from 1."""

    components: Components
    scales: Scales
    estimator: estimators.Estimator
    blur: float
    median_squared_edge: float

    @property
    def halo(self) -> int:
        return 32 + 2 * math.ceil(8 * self.blur)

    def __call__(self, values: np.ndarray, window: Window) -> dict[str, np.ndarray]:
        """Restore (band, y, x) values in place. The window starts at an even row and column, for the checkerboard."""
        valid = ~np.isnan(values[0])
        domain = Domain(valid, self.blur, (window.top, window.left))
        data = self.components.of(values, domain)
        change, squared_edge = self.estimator(Field(data, domain, self.scales))
        change -= data
        values += self.components.in_bands(change, domain)
        return {"restored": values, "edges": np.where(valid, self._strength(squared_edge, domain), f32(np.nan))}

    def _strength(self, squared_edge: np.ndarray, domain: Domain) -> np.ndarray:
        """One less the lowest v on a pixel's four links, relative to the median: 0 for no edge, 1 for a full one."""
        across, along = domain.lattice.unpack(domain.links - np.sqrt(squared_edge / f32(self.median_squared_edge)))
        strength = np.maximum(np.maximum(across, along), 0)
        np.maximum(strength[:, 1:], across[:, :-1], out=strength[:, 1:])
        np.maximum(strength[1:], along[:-1], out=strength[1:])
        return strength


def fit_restorer(windows: np.ndarray, estimator: str, noise: np.ndarray | None, blur: float, seed: int) -> Restorer:
    """Fit to (band, window, y, x) values with NaN for nodata."""
    components = find_components(windows, noise)
    named = estimators.named(seed)
    if not len(components.forward):  # every band is constant
        return Restorer(components, Scales((), 1, 1), named["em"], blur, median_squared_edge=1)
    mosaic = _mosaic(windows[:, : max(2, _TUNING_VALUES // windows[:, 0].size)], gap=1 + math.ceil(3.5 * blur))
    domain = Domain(~np.isnan(mosaic[0]), blur)
    data = components.of(mosaic, domain)
    # Mean-field EM approximates the sampled mean, and is far cheaper to try scales on.
    scales = choose_scales(Risk.on(data, domain, seed), named["em" if estimator == "sampled" else estimator])
    squared_edge = named[estimator](Field(data, domain, scales)).squared_edge[domain.links > 0]
    median_squared_edge = float(np.quantile(squared_edge, 0.5, method="higher")) if squared_edge.any() else 1
    return Restorer(components, scales, named[estimator], blur, median_squared_edge or 1)


def _mosaic(windows: np.ndarray, gap: int) -> np.ndarray:
    """The windows one below another, kept apart by rows of nodata."""
    apart = np.pad(windows, ((0, 0), (0, 0), (0, gap), (0, 0)), constant_values=np.nan)
    return apart.reshape(len(windows), -1, windows.shape[-1])
