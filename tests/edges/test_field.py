"""The 2-D kernels, against the energy written out in NumPy and against quadrature."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from hemseg.edges import estimators
from hemseg.edges.field import Domain, Field, Scales
from hemseg.edges.kernels import KAPPA
from hemseg.edges.lattice import Lattice, links_between


def field_of(values, scales, blur=0):
    domain = Domain(~np.isnan(values[0]), blur)
    return Field(domain.lattice.pack(np.nan_to_num(values).astype("float32")), domain, scales)


def objective(field, valid, mean_field):
    unpack, scales = field.domain.lattice.unpack, field.scales
    u, v, links = unpack(field.signal).astype(float), unpack(field.edge).astype(float), links_between(valid)
    smoothness, w = np.array(scales.smoothness)[:, None, None], links * (KAPPA + v**2)
    steps = np.stack([np.sum(smoothness * (np.roll(u, -1, axis) - u) ** 2, axis=0) for axis in (2, 1)])
    edge = np.where(links, v, np.nan)
    sideways, upright = (edge[0], np.roll(edge[0], 1, 1)), (edge[1], np.roll(edge[1], 1, 0))
    pairs = sum(np.nansum((a - b) ** 2) for a in sideways for b in upright)
    total = np.sum((field.domain.blurred(field.signal) - field.data).astype(float) ** 2) + np.sum(w * steps)
    total += scales.edge_cost * (scales.edge_width * pairs + np.nansum((1 - edge) ** 2) / (8 * scales.edge_width))
    if mean_field:
        around = w[0] + w[1] + np.roll(w[0], 1, 1) + np.roll(w[1], 1, 0)
        total += np.log(field.domain.gram_diagonal + smoothness * around).sum() - len(u) / 2 * np.log(w[links]).sum()
    return total


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (7, 1), (4, 4), (5, 8), (6, 9)])
@pytest.mark.parametrize("margin", [1, 2, 5])
def test_packing_loses_nothing_and_colours_a_checkerboard(shape, margin):
    lattice, values = Lattice(*shape, margin), np.random.default_rng(0).random((2, *shape))
    assert np.array_equal(lattice.unpack(lattice.pack(values)), values)
    assert not lattice.pack(np.indices(shape).sum(axis=0) % 2)[0].any()


@pytest.mark.parametrize("mean_field", [False, True])
@pytest.mark.parametrize(("shape", "blur"), [((23, 30), 0), ((50, 61), 0), ((20, 21), 1)])
def test_no_sweep_raises_the_objective(shape, blur, mean_field):
    rng = np.random.default_rng(shape)
    valid = rng.random(shape) > 0.1
    values = np.where(valid, rng.normal(size=(3, *shape)) + 6 * (np.arange(shape[1]) > 9), np.nan)
    field, history = field_of(values, Scales((2, 10, 40), 4, 0.7), blur), []
    for _ in range(15):
        field.relax_pixels(1 if blur else 1.7)
        history.append(objective(field, valid, mean_field))
        field.update_links(mean_field)
        history.append(objective(field, valid, mean_field))
    assert np.all(np.diff(history) < 0)


def test_blur_is_gaussian_and_symmetric_and_keeps_constants():
    rng = np.random.default_rng(0)
    image, whole = rng.random((1, 40, 43), "float32"), Domain(np.ones((40, 43), bool), blur=1.5)
    blurred = whole.lattice.unpack(whole.blurred(whole.lattice.pack(image)))
    assert np.abs(blurred - gaussian_filter(image, (0, 1.5, 1.5)))[:, 6:-6, 6:-6].max() < 1e-5
    holed = Domain(rng.random((40, 43)) > 0.2, blur=1.5)
    a, b = holed.lattice.pack(rng.standard_normal((2, 1, 40, 43), "float32")) * holed.valid
    assert np.sum(a * holed.blurred(b)) == pytest.approx(np.sum(b * holed.blurred(a)), abs=1e-3)
    assert np.allclose(holed.blurred(holed.valid[None]), holed.valid, atol=1e-6)


@pytest.mark.parametrize("bands", [1, 12])
def test_sampled_means_match_quadrature_on_pairs_of_pixels(bands):
    step, smoothness, pull = 3.0, 2.0, 4.0
    values = np.full((bands, 80, 120), np.nan)
    values[:, ::2, 0::3], values[:, ::2, 1::3] = 0, step
    field = field_of(values, Scales((smoothness,) * bands, 8 * pull, 1))
    u, intact = map(field.domain.lattice.unpack, estimators.sampled(field, seed=3))

    v = np.linspace(-4, 6, 20001)
    w = KAPPA + v**2
    shrink = 1 / (1 + 2 * smoothness * w)
    density = (np.sqrt(w) * shrink * np.exp(-(step**2) / 2 * (1 - shrink))) ** (bands / 2) * np.exp(
        -pull * (1 - v) ** 2 / 2
    )
    assert np.mean(u[:, ::2, 1::3] - u[:, ::2, 0::3]) == pytest.approx(step * np.average(shrink, weights=density), 0.03)
    assert intact[0, ::2, 0::3].mean() == pytest.approx(np.average(w, weights=density), rel=0.03)


def test_lines_end_binary_and_cut_just_the_step():
    values = np.random.default_rng(0).normal(size=(2, 30, 30)) + 10 * (np.arange(30) > 14)
    field = field_of(values, Scales((10, 10), 20, 1))
    intact = field.domain.lattice.unpack(estimators.line_process(field).squared_edge)
    expected = links_between(np.ones((30, 30), bool))
    expected[0, :, 14] = False
    assert np.array_equal(intact, expected)
