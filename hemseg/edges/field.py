"""The state of the 2-D model on one tile: signal u on pixels, edge field v on links."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hemseg.edges import kernels
from hemseg.edges.lattice import Lattice, links_between
from hemseg.kernels.compiled import f32

_STEEP = f32(100)  # the mean squared step, in noise variances, at which v starts from ½


@dataclass(frozen=True)
class Scales:
    """The prior's scales: λ for each component, the cost β of an edge, and its width ℓ in pixels."""

    smoothness: tuple[float, ...]
    edge_cost: float
    edge_width: float

    @property
    def link_terms(self) -> tuple[np.float32, np.float32]:
        """How strongly a link is drawn to each link across it, and to 1."""
        return f32(self.edge_cost * self.edge_width), f32(self.edge_cost / (8 * self.edge_width))


class Domain:
    """The valid pixels of a tile whose first pixel is at `origin` in the scene, and the Gaussian blur over them."""

    def __init__(self, valid: np.ndarray, blur: float = 0, origin: tuple[int, int] = (0, 0)) -> None:
        self.blur, self.origin = blur, origin
        self.lattice = Lattice(valid.shape[0], valid.shape[1], margin=max(1, math.ceil(3.5 * blur)))
        self.valid = self.lattice.pack(valid).astype(f32)
        self.links = self.lattice.pack(links_between(valid)).astype(f32)

    @cached_property
    def places(self) -> np.ndarray:
        """Each site's row and column in the scene."""
        rows, columns = np.indices((self.lattice.height, self.lattice.width), np.int32)
        return self.lattice.pack(np.stack([rows + self.origin[0], columns + self.origin[1]]))

    @cached_property
    def gram_diagonal(self) -> np.float32:
        """The diagonal of AᵀA, away from borders."""
        return f32((2 * np.sum(self._taps**2) - self._taps[0] ** 2) ** 2 if self.blur else 1)

    def blurred(self, planes: np.ndarray) -> np.ndarray:
        """A·u. Weight that would fall on nodata stays on the pixel, so A is symmetric and keeps constants."""
        if not self.blur:
            return planes
        result = self._smoothed(planes)
        result += self._lost * planes
        return result

    @cached_property
    def _taps(self) -> np.ndarray:
        taps = np.exp(-0.5 * (np.arange(self.lattice.margin + 1) / self.blur) ** 2)
        return (taps / (2 * taps.sum() - 1)).astype(f32)

    @cached_property
    def _lost(self) -> np.ndarray:
        return self.valid - self._smoothed(self.valid[None])

    def _smoothed(self, planes: np.ndarray) -> np.ndarray:
        across, result = np.zeros_like(planes), np.zeros_like(planes)
        kernels.convolve(planes, self._taps, 1, across, self.lattice.span)
        kernels.convolve(across, self._taps, self.lattice.pitch, result, self.lattice.span)
        result *= self.valid
        return result


class Field:
    """Starts at u = m and v = 1. `data` is m: packed components with unit noise, 0 where there is no pixel."""

    def __init__(self, data: np.ndarray, domain: Domain, scales: Scales) -> None:
        self.data, self.domain, self.scales = data, domain, scales
        self.signal = data.copy()
        self.edge = domain.links.copy()
        self.weight = domain.links * (1 + kernels.KAPPA)
        self._smoothness = np.array(scales.smoothness, f32)
        self._variances = np.zeros_like(domain.valid)
        self._step_energy = np.zeros_like(domain.links)
        self._span = domain.lattice.span
        self._previous = data

    def weaken_steep_links(self) -> None:
        """Weaken the links across steps far above the noise, which the first sweep would smear beyond repair."""
        weak = np.minimum(self._smoothness, f32(1 / max(len(self.data), 1))) / _STEEP
        kernels.measure_steps(self.signal, weak, self._variances, f32(0), self._step_energy, self._span)
        kernels.update_links(self.edge, self.weight, self._step_energy, f32(0), f32(1), f32(0), self._span)

    def relax_pixels(self, relaxation: float, momentum: float = 0) -> None:
        """One sweep of both colours. Under blur it works on a bound on the misfit, taken `momentum` steps ahead."""
        data = self.data
        if self.domain.blur:
            ahead = self.signal + f32(momentum) * (self.signal - self._previous)
            data = ahead + self.domain.blurred(data - self.domain.blurred(ahead))
            self._previous, self.signal = self.signal, ahead
        for colour in range(2):
            self._relax(data, colour, relaxation)

    def update_links(self, mean_field: bool) -> None:
        """One sweep over the links: of mean-field EM, or of Ambrosio–Tortorelli, which has no log term."""
        logs = f32(len(self.data) * mean_field)
        step_energy = self._measure(with_variance=mean_field)
        kernels.update_links(self.edge, self.weight, step_energy, *self.scales.link_terms, logs, self._span)

    def cut_links(self, softness: float) -> None:
        """Cut links whose step energy is above β/ℓ, the cost of a line; with `softness`, cut those near it in part."""
        slack = 1 - self._measure(with_variance=False) / f32(self.scales.edge_cost / self.scales.edge_width)
        squared_edge = np.clip(f32(0.5) + slack / f32(softness), 0, 1) if softness else slack > 0
        np.multiply(self.domain.links, squared_edge, out=self.weight)
        np.sqrt(self.weight, out=self.edge)

    def sample_pixels(self, seed: int, sweep: int) -> None:
        """Draw every pixel from its conditional distribution."""
        for colour in range(2):
            self._relax(self.data, colour, 1)
            draws = self.domain.places, seed, self._stream(sweep) + kernels.LINK_STREAMS
            kernels.draw_pixels(self.signal, self.weight, self._smoothness, colour, *draws, self._span)

    def sample_links(self, seed: int, sweep: int) -> None:
        """Take a Metropolis step on every link."""
        prior = *self.scales.link_terms, f32(len(self.data))
        draws = self.domain.places, seed, self._stream(sweep)
        kernels.sample_links(self.edge, self.weight, self._measure(with_variance=False), *prior, *draws, self._span)

    def _stream(self, sweep: int) -> int:
        return sweep * (len(self.data) + kernels.LINK_STREAMS)

    def _relax(self, data: np.ndarray, colour: int, relaxation: float) -> None:
        prior = self.weight, self._smoothness
        kernels.relax_pixels(
            self.signal, data, *prior, self._variances, colour, f32(relaxation), self.domain.gram_diagonal, self._span
        )

    def _measure(self, with_variance: bool) -> np.ndarray:
        kernels.measure_steps(
            self.signal, self._smoothness, self._variances, f32(with_variance), self._step_energy, self._span
        )
        return self._step_energy
