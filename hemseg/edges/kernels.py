"""Sweeps of the 2-D edge model over a `Lattice`.

Pixel arrays are (component, colour, site). Link arrays are (direction, colour, site): a link belongs to the pixel at
its left or top end. `edge` is v and `weight` is w = κ + v²; both are 0 where there is no link.
"""

import numpy as np

from hemseg.kernels.compiled import exp2, f32, inlined, kernel, log2, uniform

KAPPA = f32(1e-6)  # what still ties two pixels across an edge; more would bleed bright objects into their surroundings
LINK_STREAMS = 6
_RUN = 1024  # sites at a time, so that what all components share stays in the nearest cache
_LN2 = f32(np.log(2))

Span = tuple[int, int, int]


@inlined
def _run(plane: np.ndarray, position: int, start: int, count: int) -> np.ndarray:
    """`count` sites from `start`, moved by `position`: a colour plus an offset in the flattened tile."""
    first = start + (position >> 1)
    return plane[position & 1][first : first + count]


@inlined
def _around(weight: np.ndarray, colour: int, pitch: int, start: int, count: int) -> tuple:
    """The links to the left of, right of, above and below a run of pixels."""
    return (
        _run(weight[0], colour - 1, start, count),
        _run(weight[0], colour, start, count),
        _run(weight[1], colour - pitch, start, count),
        _run(weight[1], colour, start, count),
    )


@inlined
def _across(edge: np.ndarray, direction: int, colour: int, pitch: int, start: int, count: int) -> tuple:
    """The four perpendicular links that share a pixel with each of a run of links."""
    along, aside = (pitch, 1) if direction else (1, pitch)
    other = edge[1 - direction]
    return (
        _run(other, colour, start, count),
        _run(other, colour - aside, start, count),
        _run(other, colour + along, start, count),
        _run(other, colour + along - aside, start, count),
    )


@inlined
def _conditional(step_energy: f32, a: f32, b: f32, c: f32, d: f32, coupling: f32, pull: f32) -> tuple[f32, f32]:
    """P and r, where a link's energy is P·v² − 2r·v before the log term; a to d are the links across it."""
    degree = f32(a != 0) + f32(b != 0) + f32(c != 0) + f32(d != 0)
    return step_energy + coupling * degree + pull, coupling * (a + b + c + d) + pull


@kernel
def relax_pixels(
    signal: np.ndarray,
    data: np.ndarray,
    weight: np.ndarray,
    smoothness: np.ndarray,
    variances: np.ndarray,
    colour: int,
    relaxation: f32,
    gram_diagonal: f32,
    span: Span,
) -> None:
    """Move one colour's pixels toward their conditional means, and set `variances` to Σ λ·(conditional variance).

    `gram_diagonal` is the diagonal of AᵀA, which is 1 without blur.
    """
    pitch, first, end = span
    for start in range(first, end, _RUN):
        count = min(_RUN, end - start)
        w_left, w_right, w_up, w_down = _around(weight, colour, pitch, start, count)
        variance = _run(variances, colour, start, count)
        for i in range(count):
            variance[i] = 0
        for component in range(len(signal)):
            plane, scale = signal[component], smoothness[component]
            u, m = _run(plane, colour, start, count), _run(data[component], colour, start, count)
            left, right = _run(plane, colour - 1, start, count), _run(plane, colour + 1, start, count)
            up, down = _run(plane, colour - pitch, start, count), _run(plane, colour + pitch, start, count)
            for i in range(count):
                stiffness = scale * (w_left[i] + w_right[i] + w_up[i] + w_down[i])
                drawn = w_left[i] * left[i] + w_right[i] * right[i] + w_up[i] * up[i] + w_down[i] * down[i]
                u[i] += relaxation * ((m[i] + scale * drawn) / (f32(1) + stiffness) - u[i])
                variance[i] += scale / (gram_diagonal + stiffness)


@kernel
def measure_steps(
    signal: np.ndarray,
    smoothness: np.ndarray,
    variances: np.ndarray,
    with_variance: f32,
    step_energy: np.ndarray,
    span: Span,
) -> None:
    """Set each link's `step_energy` to Σ λ·(Δu)², plus `with_variance` times the `variances` of its two pixels."""
    pitch, first, end = span
    for start in range(first, end, _RUN):
        count = min(_RUN, end - start)
        for colour in range(2):
            across, along = _run(step_energy[0], colour, start, count), _run(step_energy[1], colour, start, count)
            here = _run(variances, colour, start, count)
            right, down = _run(variances, colour + 1, start, count), _run(variances, colour + pitch, start, count)
            for i in range(count):
                across[i], along[i] = with_variance * (here[i] + right[i]), with_variance * (here[i] + down[i])
            for component in range(len(signal)):
                plane, scale = signal[component], smoothness[component]
                here = _run(plane, colour, start, count)
                right, down = _run(plane, colour + 1, start, count), _run(plane, colour + pitch, start, count)
                for i in range(count):
                    dx, dy = right[i] - here[i], down[i] - here[i]
                    across[i] += scale * dx * dx
                    along[i] += scale * dy * dy


@kernel
def update_links(
    edge: np.ndarray, weight: np.ndarray, step_energy: np.ndarray, coupling: f32, pull: f32, logs: f32, span: Span
) -> None:
    """Lower each link's P·v² − 2r·v − (logs/2)·log w, through the bound on the log that is tight at the old v."""
    pitch, start, end = span
    count = end - start
    for direction in range(2):
        for colour in range(2):
            v, w = _run(edge[direction], colour, start, count), _run(weight[direction], colour, start, count)
            energy = _run(step_energy[direction], colour, start, count)
            a, b, c, d = _across(edge, direction, colour, pitch, start, count)
            for i in range(count):
                p, r = _conditional(energy[i], a[i], b[i], c[i], d[i], coupling, pull)
                old = v[i] * v[i]
                new = (r + np.sqrt(r * r + f32(2) * p * logs * old / (KAPPA + old))) / (f32(2) * p)
                present = f32(old > 0)
                v[i], w[i] = present * new, present * (KAPPA + new * new)


@inlined
def _normal(probability: f32) -> f32:
    """The standard normal quantile, by Giles's polynomials for the inverse error function."""
    x = min(max(f32(2) * probability - f32(1), f32(-0.9999999)), f32(0.9999999))
    depth = -_LN2 * log2((f32(1) - x) * (f32(1) + x))
    t = depth - f32(2.5)
    centre = f32(-4.39150654e-06) + t * (f32(-3.5233877e-06) + t * (f32(3.43273939e-07) + t * f32(2.81022636e-08)))
    centre = f32(-0.00417768164) + t * (f32(-0.00125372503) + t * (f32(0.00021858087) + t * centre))
    centre = f32(1.50140941) + t * (f32(0.246640727) + t * centre)
    t = np.sqrt(max(depth, f32(0))) - f32(3)
    tail = f32(-0.00367342844) + t * (f32(0.00134934322) + t * (f32(0.000100950558) + t * f32(-0.000200214257)))
    tail = f32(0.00943887047) + t * (f32(-0.0076224613) + t * (f32(0.00573950773) + t * tail))
    tail = f32(2.83297682) + t * (f32(1.00167406) + t * tail)
    return f32(1.41421356) * x * (centre if depth < f32(5) else tail)


@kernel
def draw_pixels(
    signal: np.ndarray,
    weight: np.ndarray,
    smoothness: np.ndarray,
    colour: int,
    places: np.ndarray,
    seed: int,
    stream: int,
    span: Span,
) -> None:
    """Turn one colour's conditional means into draws. `places` holds scene rows and columns, as two planes.

    Uses one random stream per component, from `stream` on.
    """
    pitch, start, end = span
    count = end - start
    left, right, up, down = _around(weight, colour, pitch, start, count)
    y, x = _run(places[0], colour, start, count), _run(places[1], colour, start, count)
    for component in range(len(signal)):
        u, scale = _run(signal[component], colour, start, count), smoothness[component]
        for i in range(count):
            precision = f32(1) + scale * (left[i] + right[i] + up[i] + down[i])
            u[i] += _normal(uniform(seed, stream + component, y[i], x[i])) / np.sqrt(precision)


@inlined
def _both_signs(bias: f32, size: f32) -> f32:
    """The density of ±size together, over that of the likelier sign."""
    return f32(1) + exp2(f32(-2) * bias * size / _LN2)


@kernel
def sample_links(
    edge: np.ndarray,
    weight: np.ndarray,
    step_energy: np.ndarray,
    coupling: f32,
    pull: f32,
    logs: f32,
    places: np.ndarray,
    seed: int,
    stream: int,
    span: Span,
) -> None:
    """A Metropolis step on each link, whose density is w^(logs/4)·exp(r·v − P·v²/2). Uses `LINK_STREAMS` streams.

    With many bands it has a narrow peak on each side of 0, and proposals around r/P would hardly ever be taken. So |v|
    is proposed around its mode, and the sign is then drawn exactly.
    """
    pitch, start, end = span
    count = end - start
    for direction in range(2):
        for colour in range(2):
            v, w = _run(edge[direction], colour, start, count), _run(weight[direction], colour, start, count)
            energy = _run(step_energy[direction], colour, start, count)
            a, b, c, d = _across(edge, direction, colour, pitch, start, count)
            y, x = _run(places[0], colour, start, count), _run(places[1], colour, start, count)
            for i in range(count):
                p, r = _conditional(energy[i], a[i], b[i], c[i], d[i], coupling, pull)
                size, bias = abs(v[i]), abs(r)
                mode = (bias + np.sqrt(r * r + f32(2) * p * logs)) / (f32(2) * p)
                new = mode + _normal(uniform(seed, stream + direction, y[i], x[i])) / np.sqrt(p)
                signs, new_signs = _both_signs(bias, size), _both_signs(bias, new)
                odds = f32(0.25) * logs * log2((KAPPA + new * new) / (KAPPA + size * size)) + log2(new_signs / signs)
                odds += (bias - p * mode) * (new - size) / _LN2
                taken = (new > 0) & (log2(uniform(seed, stream + 2 + direction, y[i], x[i])) < odds)
                size, signs = (new if taken else size), (new_signs if taken else signs)
                sign = r if uniform(seed, stream + 4 + direction, y[i], x[i]) * signs < 1 else -r
                present = f32(w[i] > 0)
                v[i], w[i] = present * np.copysign(size, sign), present * (KAPPA + size * size)


@kernel
def convolve(source: np.ndarray, taps: np.ndarray, step: int, target: np.ndarray, span: Span) -> None:
    """Filter each component with symmetric `taps`, given from the centre outward, `step` positions apart."""
    _, first, end = span
    for component in range(len(source)):
        plane = source[component]
        for start in range(first, end, _RUN):
            count = min(_RUN, end - start)
            for colour in range(2):
                total, centre = _run(target[component], colour, start, count), _run(plane, colour, start, count)
                tap = taps[0]
                for i in range(count):
                    total[i] = tap * centre[i]
                for distance in range(1, len(taps)):
                    before = _run(plane, colour - distance * step, start, count)
                    after = _run(plane, colour + distance * step, start, count)
                    tap = taps[distance]
                    for i in range(count):
                        total[i] += tap * (before[i] + after[i])
