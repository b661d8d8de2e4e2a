"""Four ways to estimate u and v on a tile. Each runs a fixed number of sweeps, so that all tiles get the same."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hemseg.edges.field import Field

_SWEEPS = 12
_BLUR_SWEEPS = 40
_RELAXATION = 1.7
_BURN_IN = 20
_DRAWS = 100


class Estimate(NamedTuple):
    """Packed u, and v² on each link."""

    signal: np.ndarray
    squared_edge: np.ndarray


Estimator = Callable[[Field], Estimate]


def _pixel_sweeps(field: Field) -> Iterator[float]:
    """Sweep the pixels. Between sweeps, yield the share of them that is left, so the caller can update the links."""
    count = _BLUR_SWEEPS if field.domain.blur else _SWEEPS
    field.weaken_steep_links()
    for sweep in range(count):
        if sweep:
            yield 1 - sweep / (count - 1)
        if field.domain.blur:
            field.relax_pixels(1, momentum=sweep / (sweep + 4))
        else:  # over-relaxing leaves a checkerboard ripple, which a plain last sweep removes
            field.relax_pixels(_RELAXATION if 0 < sweep < count - 1 else 1)


def alternating(field: Field, mean_field: bool) -> Estimate:
    """Update u and v in turn: by mean-field EM, or else by descent on the Ambrosio–Tortorelli functional."""
    for _ in _pixel_sweeps(field):
        field.update_links(mean_field)
    return Estimate(field.signal, field.edge**2)


def gaussian(field: Field) -> Estimate:
    """Smooth with v held at its start, as a Gaussian prior does. The search for scales begins with this."""
    for _ in _pixel_sweeps(field):
        pass
    return Estimate(field.signal, field.edge**2)


def line_process(field: Field) -> Estimate:
    """Geman and Geman's binary lines. They start soft, since cutting links at once would turn noise into specks."""
    for left in _pixel_sweeps(field):
        field.cut_links(softness=max(0, 5 * left - 1))
    return Estimate(field.signal, field.weight)


def sampled(field: Field, seed: int) -> Estimate:
    """The means of u and v² over a Gibbs chain that starts from the mean-field estimate."""
    alternating(field, mean_field=True)
    departure, squared_edge = np.zeros_like(field.signal), np.zeros_like(field.edge)
    for sweep in range(_BURN_IN + _DRAWS):
        field.sample_pixels(seed, sweep)
        field.sample_links(seed, sweep)
        if sweep >= _BURN_IN:
            departure += field.signal - field.data  # small numbers, which float32 sums well
            squared_edge += field.weight
    return Estimate(field.data + departure / _DRAWS, squared_edge / _DRAWS)


def named(seed: int) -> dict[str, Estimator]:
    """The estimators, by the names that users give."""
    return {
        "em": partial(alternating, mean_field=True),
        "sampled": partial(sampled, seed=seed),
        "ambrosio-tortorelli": partial(alternating, mean_field=False),
        "geman-geman": line_process,
    }
