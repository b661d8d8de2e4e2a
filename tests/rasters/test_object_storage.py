"""Zarr outputs on an S3 server that these tests start on loopback."""

import os
import signal
from dataclasses import replace
from itertools import count

import fsspec
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose, assert_array_equal

from hemseg.errors import HemsegError
from hemseg.io.write import zarr_stores
from hemseg.io.write.outputs import write_job
from hemseg.tiling.execution import running_on
from tests.helpers import ROOT, UTM, hemseg, write_raster
from tests.rasters.jobs import expected, make_job, pixels
from tests.rasters.test_faults import stop_in_the_last_row
from tests.scenes import observe, patches, plots
from tests.workflows.site import write_site

_NUMBERS = count()


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, monkeypatch, tmp_path):
    """An empty bucket. Clients get made-up credentials and this endpoint, so they look nowhere else."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    aws = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "ENDPOINT_URL": endpoint,
        "DEFAULT_REGION": "us-east-1",
    }
    aws |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    aws |= {"S3_ENDPOINT": endpoint.removeprefix("http://"), "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}  # for GDAL
    for name, value in aws.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    s3().mkdir(name := f"s3://maps-{next(_NUMBERS)}")
    return name


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", pixels(), nodata=7)


def s3():
    return fsspec.filesystem("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"], use_listings_cache=False)


def names(bucket):
    return sorted(key.rpartition("/")[2] for key in s3().ls(bucket))


def label(url):
    return xr.open_zarr(url, decode_coords="all", mask_and_scale=False).label.load()


def test_a_store_is_the_same_as_on_disk_and_is_replaced_whole(bucket, scene, tmp_path):
    write_job(make_job(pixels(height=200), 16), {"entropy": f"{bucket}/a/map.zarr"}, "")
    job = make_job(scene)
    write_job(job, {"label": f"{bucket}/a/map.zarr", "probability": f"{bucket}/p.zarr", "entropy": "h.tif"}, "")
    write_job(job, {"label": "map.zarr"}, "")
    assert dict(s3().get_mapper(f"{bucket}/a/map.zarr")) == dict(fsspec.get_mapper("map.zarr"))
    assert label(f"{bucket}/a/map.zarr").rio.crs == UTM["crs"]
    assert_allclose(xr.open_zarr(f"{bucket}/p.zarr").probability, expected(job)["probability"], atol=5.1e-5)
    assert (names(bucket), names(f"{bucket}/a")) == (["a", "p.zarr"], ["map.zarr"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h.tif", "map.zarr", "scene.tif"]


def test_a_killed_run_leaves_the_old_store_and_resumes(bucket, scene, tmp_path):
    paths, old = {"label": f"{bucket}/map.zarr"}, make_job(pixels(seed=1))
    write_job(old, paths, "")
    assert stop_in_the_last_row(scene, paths["label"], signal.SIGKILL) == -signal.SIGKILL
    assert_array_equal(label(paths["label"]), expected(old)["label"])
    with pytest.raises(HemsegError, match=f"another model.*delete {bucket}/map.zarr.partial"):
        write_job(make_job(scene, settings="b"), paths, "")
    (calls := tmp_path / "calls").mkdir()
    write_job(job := make_job(scene, calls=calls), paths, "")
    assert [call.name.split("_")[0] for call in calls.iterdir()] == ["63"] * 3
    assert_array_equal(label(paths["label"]), expected(job)["label"])
    assert names(bucket) == ["map.zarr"]


def test_a_run_that_stops_while_copying_leaves_no_store_and_resumes(bucket, scene, monkeypatch):
    def copy_without_metadata(fs, chunks, metadata, root):
        replace_store(fs, chunks, {}, root)
        raise KeyboardInterrupt

    job, paths, replace_store = make_job(scene), {"label": f"{bucket}/map.zarr"}, zarr_stores.replace_store
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zarr_stores, "replace_store", copy_without_metadata)
        write_job(job, paths, "")
    with pytest.raises(FileNotFoundError):
        label(paths["label"])
    write_job(replace(job, kernel=None), paths, "")
    assert_array_equal(label(paths["label"]), expected(job)["label"])


def test_of_two_runs_one_wins(bucket, scene):
    first, second, paths = make_job(scene), make_job(pixels(seed=1), settings="b"), {"label": f"{bucket}/map.zarr"}

    def overtaken(values, window):
        write_job(second, paths, "")
        return first.kernel(values, window)

    with running_on(1), pytest.raises(HemsegError, match="another run"):
        write_job(replace(first, kernel=overtaken), paths, "")
    assert_array_equal(label(paths["label"]), expected(second)["label"])
    assert names(bucket) == ["map.zarr"]


def test_workers_of_a_cluster_write_their_own_chunks(bucket, scene, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        write_job(job := make_job(scene), {"label": f"{bucket}/map.zarr"}, "")
    assert_array_equal(label(f"{bucket}/map.zarr"), expected(job)["label"])


def test_the_command_reports_on_a_map_there_and_refuses_mistakes(bucket):
    write_raster("scene.tif", observe(truth := patches(0, (64, 80))))
    write_raster("mask.tif", plots(truth), nodata=0)
    line = ["classify", "scene.tif", "--train", "mask.tif", "--holdout", 0.5, "-o"]
    assert hemseg(*line, f"{bucket}/map.zarr").stdout == hemseg(*line, "map.zarr").stdout
    s3().pipe_file(f"{bucket}/photos.zarr/cat.jpg", b"cat")
    for output, message in (
        ([f"{bucket}/map.zarr"], "--overwrite"),
        ([f"{bucket}/photos.zarr", "--overwrite"], "never replaced"),
        ([f"{bucket}/map.tif"], "only Zarr"),
        (["new.tif", "--report", f"{bucket}/report.html"], "only Zarr"),
        ([f"{bucket}/a.zarr", "--entropy", f"{bucket}/a.zarr"], "two outputs"),
        (["s3://no-such-bucket/map.zarr"], "check the bucket"),
    ):
        assert message in hemseg(*line, *output, code=1).output
    assert names(bucket) == ["map.zarr", "photos.zarr"]


def test_a_workflow_may_write_there(bucket, tmp_path):
    write_site(tmp_path / "site")
    (tmp_path / "site/run.toml").write_text(
        f'version = 1\nmanifest = "site.toml"\n[outputs]\nmap = "{bucket}/map.zarr"'
    )
    assert f"Wrote {bucket}/map.zarr" in hemseg("run", "site/run.toml").output
    assert_array_equal(label(f"{bucket}/map.zarr")[0, 30:34], [1, 1, 2, 2])
