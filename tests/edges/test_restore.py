"""Restoration as users meet it."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import rasterio
from scipy.ndimage import binary_dilation, gaussian_filter
from skimage.data import camera, shepp_logan_phantom

from hemseg import restore
from hemseg.cli.restore import restore as command
from hemseg.edges import estimators
from hemseg.edges.noise import estimate_noise
from hemseg.errors import HemsegError
from hemseg.io.read.adapters import as_scene
from hemseg.restoration import restoration_job
from hemseg.tiling.execution import running_on
from tests.helpers import DATA, UTM, hemseg, needs_data, read_raster, write_raster
from workflows.edges_denoising import central_crop, parcels, psnr, restored, tuned_tv, with_noise

ESTIMATORS = list(estimators.named(seed=0))
TRUTH = parcels(3, 128, seed=1)
NOISY = with_noise(TRUTH, 0.05, seed=2)


@pytest.fixture(autouse=True)
def one_worker():
    with running_on(workers=1):
        yield


def layers(values, **options):
    job = restoration_job(as_scene(values), **options)
    return job.compute(job.scene.grid.whole)


def gain_over_tv(truth, level):
    noisy = with_noise(truth, level, seed=7)
    return psnr(restored(noisy), truth) - tuned_tv(noisy, truth, level)[0]


def test_beats_tuned_total_variation_on_a_phantom_and_keeps_up_on_a_photograph():
    assert gain_over_tv(shepp_logan_phantom()[None].astype("float32"), 0.05) > 3
    assert gain_over_tv(camera()[None, :256, 128:384].astype("float32") / 255, 0.05) > -0.3


@needs_data
@pytest.mark.parametrize("level", [0.05, 0.15])
def test_beats_tuned_total_variation_on_a_real_scene(level):
    assert gain_over_tv(central_crop(DATA / "scenes" / "nc_landsat7" / "scene.tif", 128), level) > 0.5


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_removes_noise_and_marks_edges(estimator):
    result = layers(NOISY, estimator=estimator)
    jump = np.linalg.norm(np.diff(TRUTH, axis=2, append=TRUTH[..., -1:]), axis=0)
    near = binary_dilation(
        (jump > 0.03) | (np.abs(np.diff(TRUTH, axis=1, prepend=TRUTH[:, :1])).max(0) > 0.02), iterations=3
    )
    assert psnr(result["restored"], TRUTH) > psnr(NOISY, TRUTH) + 10
    assert result["edges"][jump > 0.3].mean() > 0.8
    assert result["edges"][~near].mean() < 0.25
    assert 0 <= result["edges"].min() <= result["edges"].max() <= 1


@pytest.mark.parametrize("options", [{"estimator": name} for name in ESTIMATORS] + [{"blur": 1}], ids=str)
def test_tiles_leave_no_seams(options):
    job = restoration_job(as_scene(with_noise(parcels(2, 200, seed=3)[:, :70], 0.1, seed=4)), tile=45, **options)
    whole, job = job.compute(job.scene.grid.whole)["restored"], pickle.loads(pickle.dumps(job))
    seams = [np.abs(job.compute(tile)["restored"] - whole[(..., *tile.slices)]).max() for tile in job.windows()]
    # One Metropolis step that goes the other way moves a sampled mean by a little of its Monte Carlo error.
    assert max(seams) / 0.1 < (0.05 if options.get("estimator") == "sampled" else 0.001)


def test_the_fit_depends_on_neither_tiles_nor_workers():
    alone = restoration_job(as_scene(NOISY), tile=32)
    with running_on(workers=3):
        assert restoration_job(as_scene(NOISY), tile=100).settings == alone.settings
    assert restoration_job(as_scene(NOISY), noise=0.1).settings != alone.settings


def test_deblurring_gains_over_denoising():
    blurred = with_noise(gaussian_filter(TRUTH, (0, 1.2, 1.2)), 0.01, seed=0)
    assert psnr(restored(blurred, blur=1.2), TRUTH) > psnr(restored(blurred), TRUTH) + 5


@pytest.mark.parametrize("options", [{}, {"blur": 0.5}, {"estimator": "sampled"}], ids=str)
def test_nodata_stays_put_and_darkens_nothing(options):
    gaps = (np.add.outer(np.arange(128), np.arange(128)) < 90) | (np.random.default_rng(0).random((128, 128)) < 0.02)
    result = layers(np.where(gaps, np.nan, NOISY + 100), **options)
    assert (np.isnan(result["restored"]) == gaps).all() and (np.isnan(result["edges"]) == gaps).all()
    beside = binary_dilation(gaps) & ~gaps
    assert np.sqrt(np.mean((result["restored"] - 100 - TRUTH)[:, beside] ** 2)) < 0.03


def test_a_small_valid_patch_in_a_large_scene_is_found():
    values = np.full((3, 1500, 1500), np.nan, "float32")
    values[:, 900:1028, 300:428] = NOISY
    assert restoration_job(as_scene(values)).kernel.args[0].components.noise == pytest.approx(0.05, rel=0.1)


def test_units_constant_bands_and_copies_change_nothing():
    result = restored(np.concatenate([NOISY * 1e4 + 1e4, np.full((1, 128, 128), 7), -2 * NOISY[:1]], dtype="float32"))
    plain = restored(NOISY)
    assert psnr((result[:3] - 1e4) / 1e4, plain) > 55 and psnr(result[4] / -2, plain[0]) > 55
    assert (result[3] == 7).all()


@pytest.mark.parametrize("bright", [50, -5000, -1e12])
def test_an_extreme_object_does_not_ring(bright):
    values, around = NOISY.copy(), np.zeros((128, 128), bool)
    values[:, 60:63, 60:63], around[55:68, 55:68], around[60:63, 60:63] = bright, True, False
    result = restored(values)
    assert np.abs(result - TRUTH)[:, around].max() < 0.15
    assert result[:, 61, 61] == pytest.approx(bright, rel=0.01)


def test_a_scene_without_noise_is_kept():
    clean = np.kron(np.random.default_rng(0).integers(1, 200, (2, 4, 4)), np.ones((25, 25))).astype("float32")
    assert np.abs(restored(clean) - clean).max() < 0.1
    assert np.array_equal(restored(np.ones((2, 9, 9))), np.ones((2, 9, 9)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (3, 2), (9, 65)])
def test_tiny_scenes_come_out_whole(shape):
    result = layers(NOISY[:, : shape[0], : shape[1]])
    assert result["edges"].shape == shape and np.isfinite(result["edges"]).all()
    assert np.abs(result["restored"] - TRUTH[:, : shape[0], : shape[1]]).max() < 0.25


def test_noise_is_found_under_shared_texture_saturation_and_rounding():
    rng, levels = np.random.default_rng(0), np.array([0.6, 1, 1, 2, 1.5])
    values = rng.normal(0, 1.5, (192, 192)) + levels[:, None, None] * rng.normal(size=(5, 192, 192))
    values[:, :80] = 255
    found = estimate_noise(np.round(values).astype("float32")[:, None])
    assert found == pytest.approx(np.sqrt(levels**2 + 1 / 12), rel=0.1)


@pytest.mark.parametrize("factor", [2, 6])
def test_a_resampled_band_does_not_harm_the_others(factor):
    coarse = np.kron(with_noise(TRUTH[:1, ::factor, ::factor], 0.05, 5), np.ones((factor, factor)))[:, :128, :128]
    result = restored(np.concatenate([NOISY, coarse]))
    assert psnr(result[:3], TRUTH) > psnr(NOISY, TRUTH) + 8
    assert np.std(result[3] - coarse) < 0.06


def test_memory_follows_the_tile_at_200_bands():
    bands = np.random.default_rng(0).random((200, 64, 1), "float32")
    job = restoration_job(as_scene(np.broadcast_to(bands, (200, 64, 1))), noise=1)
    large = type(job)(**vars(job) | {"scene": as_scene(np.broadcast_to(bands[:, :1], (200, 5000, 5000)))})
    tracemalloc.start()
    large.compute(large.scene.grid.tiles(large.tile)[50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 << 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0}, "noise is 0"),
        ({"noise": [1, -2, 1]}, "noise is -2"),
        ({"noise": np.nan}, "noise is nan"),
        ({"noise": [1, 2]}, "2 values.*3 bands"),
        ({"blur": -1}, "blur is -1"),
        ({"blur": 50}, "from 0 to 5"),
        ({"blur": 1, "estimator": "sampled"}, "cannot undo a blur"),
        ({"estimator": "tv"}, "choose one of em"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(HemsegError, match=message):
        restore(NOISY, **options)


def test_an_empty_band_costs_the_others_nothing():
    result = restored(np.insert(NOISY, 1, np.nan, axis=0))
    assert np.isnan(result[1]).all() and np.array_equal(result[[0, 2, 3]], restored(NOISY))


def test_a_scene_of_nodata_is_refused():
    with pytest.raises(HemsegError, match="every pixel of the array is nodata"):
        restore(np.full((2, 70, 70), np.nan))


def test_the_dataset_is_lazy_and_holds_the_jobs_layers():
    result, expected = restore(NOISY, tile=64), layers(NOISY)
    assert result.restored.chunks and result.edges.dims == ("y", "x")
    assert all(np.allclose(result[name], expected[name], atol=1e-4) for name in expected)


def test_the_command_keeps_georeferencing_names_and_nodata(tmp_path):
    values = np.round(NOISY * 1000 + 1000).astype("uint16")
    values[:, :10] = 0
    scene, clean, edges = (
        write_raster(tmp_path / "s.tif", values, ("r", "g", "b"), nodata=0),
        *(tmp_path / n for n in ("c.tif", "e.tif")),
    )
    assert "Noise: r " in hemseg("restore", scene, "-o", clean, "--edges", edges).output
    with rasterio.open(clean) as result:
        assert (result.crs, result.transform, result.descriptions) == (UTM["crs"], UTM["transform"], ("r", "g", "b"))
        assert (result.read_masks() == 0).tolist() == (values == 0).tolist()
    assert psnr(read_raster(clean)[:, 10:] / 1000 - 1, TRUTH[:, 10:]) > 38
    assert np.isnan(read_raster(edges)[:10]).all() and read_raster(edges)[10:].max() > 0.9
    assert "--overwrite" in hemseg("restore", scene, "-o", clean, code=1).output
    hemseg("restore", scene, "-o", scene, "--overwrite", code=1)
    assert np.array_equal(read_raster(scene), values)
    assert "noise is 0" in hemseg("restore", scene, "-o", clean, "--overwrite", "--noise", "50,0,50", code=1).output
    assert "not a valid float" in hemseg("restore", scene, "-o", clean, "--noise", "much", code=2).output


def test_the_command_offers_every_estimator():
    assert list(next(option for option in command.params if option.name == "estimator").type.choices) == ESTIMATORS


def test_the_plain_path_imports_nothing_heavy():
    heavy = "{'xarray', 'pandas', 'sklearn', 'scipy.stats', 'scipy.optimize', 'matplotlib', 'dask.array'}"
    script = f"import sys, hemseg.pipeline.restoring; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
