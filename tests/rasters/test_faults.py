"""Outputs appear whole or not at all, inputs are safe, and Zarr runs resume."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import rasterio.shutil
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.arrays import open_scene, to_dataset
from hemseg.io.write.claims import one_run
from hemseg.io.write.outputs import write_job
from hemseg.io.write.targets import appearing_whole, check_targets
from hemseg.legend import Legend
from tests.helpers import ROOT, tiff_contents, write_raster
from tests.rasters.jobs import expected, make_job, pixels, whole


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", pixels(), nodata=7)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def codes(path):
    classes = open_map(path)
    return classes.read(classes.grid.whole)


def run_python(script, *arguments):
    prelude = """
import resource, signal, sys, dask
from hemseg.io.write.outputs import write_job
from tests.rasters.jobs import make_job
dask.config.set(num_workers=1)
scene, target, *rest = sys.argv[1:]
"""
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def stop_in_the_last_row(scene, target, number):
    script = 'write_job(make_job(scene, stop_with=int(rest[0]), stop_at=60), {"label": target}, "test")'
    return run_python(script, scene, target, int(number)).returncode


def test_an_input_is_never_overwritten_under_any_name(scene, tmp_path):
    (tmp_path / "soft.tif").symlink_to(scene)
    (tmp_path / "hard.tif").hardlink_to(scene)
    rasterio.shutil.copy(scene, tmp_path / "inner.vrt", driver="VRT")
    outer = tmp_path / "outer.vrt"
    outer.write_text((tmp_path / "inner.vrt").read_text().replace("scene.tif", "inner.vrt"))
    for target in (scene, tmp_path / "soft.tif", tmp_path / "hard.tif"):
        with pytest.raises(HemsegError, match="would change the input"):
            check_targets([target], [outer], overwrite=True)
        with pytest.raises(HemsegError, match="would change the input"):
            write_job(make_job(outer), {"label": target}, "test")


def test_targets_that_are_refused(scene, out):
    write_job(make_job(scene), {"label": out / "in.zarr"}, "test")
    (out / "photos.zarr").mkdir()
    (out / "old.tif").touch()
    os.mkfifo(out / "pipe.tif")
    for targets, message in (
        ([out / "a.tif", None, out / ".." / "out" / "a.tif"], "two outputs"),
        ([out / "a.zarr", out / "a.zarr" / "b.json"], "two outputs"),
        ([out / "photos.zarr"], "never replaced"),
        ([out / "pipe.tif"], "not an ordinary file"),
        ([out / "none" / "a.tif"], "no folder"),
        ([out / "in.zarr" / "a.tif"], "would change the input"),
    ):
        with pytest.raises(HemsegError, match=message):
            check_targets(targets, [out / "in.zarr"], overwrite=True)
    with pytest.raises(HemsegError, match="--overwrite"):
        check_targets([out / "old.tif"], [], overwrite=False)
    check_targets([out / "old.tif", out / "in.zarr", out / "new.tif"], [scene, out], overwrite=True)
    assert names(out) == ["in.zarr", "old.tif", "photos.zarr", "pipe.tif"]


def test_a_failure_keeps_the_old_file(out):
    (out / "a.txt").write_text("old")
    with pytest.raises(KeyError), appearing_whole(out / "a.txt") as draft:
        draft.write_text("new")
        raise KeyError
    assert (names(out), (out / "a.txt").read_text()) == (["a.txt"], "old")


def test_overwriting_leaves_nothing_of_the_old_output(scene, out):
    paths = [out / "a.tif", out / "b.zarr"]
    write_job(make_job(scene), dict(zip(("label", "entropy"), paths, strict=True)), "test")
    write_raster(out / "a.tif.ovr", pixels(1, 35, 45))
    write_job(make_job(scene), dict(zip(("entropy", "label"), paths, strict=True)), "test")
    assert names(out) == ["a.tif", "b.zarr"]
    assert as_scene(out / "b.zarr").bands == ("label",)


def in_another_run(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("name", ["map.tif", "map.nc", "map.zarr"])
def test_a_second_run_is_refused_and_leaves_the_first_ones_draft_alone(scene, out, name):
    job, paths, refusals = make_job(scene, tile=100), {"label": out / name}, []

    def intrude(values, window):
        with pytest.raises(HemsegError, match="another run is writing") as refusal:
            in_another_run(write_job, job, paths, "second")
        refusals.append(refusal)
        return job.kernel(values, window)

    write_job(replace(job, kernel=intrude), paths, "first")
    assert refusals and not [name for name in names(out) if name.startswith(".")]
    assert_array_equal(codes(out / name), expected(job)["label"])


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_checked_output_is_claimed_until_its_run_ends(out, overwrite):
    with one_run():
        check_targets([out / "a.txt"], [], overwrite)
        script = "from hemseg.io.write.targets import check_targets; check_targets([target], [], True)"
        assert "another run is writing" in run_python(script, "", out / ".." / "out" / "a.txt").stderr
        with pytest.raises(HemsegError, match="another run"):
            in_another_run(check_targets, [out / "a.txt"], [], True)
    in_another_run(check_targets, [out / "a.txt"], [], False)
    assert names(out) == []


@pytest.mark.parametrize("locks", [True, False])
def test_a_file_that_appears_meanwhile_is_not_replaced(out, monkeypatch, locks):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    if not locks:
        monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(HemsegError, match="exists"), one_run():
        check_targets([out / "a.txt"], [], overwrite=False)
        with appearing_whole(out / "a.txt") as draft:
            draft.write_text("ours")
            (out / "a.txt").write_text("theirs")
    assert (names(out), (out / "a.txt").read_text()) == (["a.txt"], "theirs")


def test_many_outputs_take_few_open_files(out):
    script = """
from pathlib import Path
from hemseg.io.write.claims import one_run
from hemseg.io.write.targets import check_targets
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
with one_run():
    check_targets([Path(target, f"{n}.tif") for n in range(1000)], [], False)
    open(sys.executable)
"""
    assert (run_python(script, "", out).stderr, names(out)) == ("", [])


@pytest.mark.parametrize("held", ["map.tif", "map.tif.ovr", "p.tif", "h.zarr"])
def test_outputs_stay_as_they_were_if_one_cannot_be_replaced(scene, out, monkeypatch, held):
    """As on Windows, where a file that QGIS has open can be neither moved nor replaced."""
    paths, move = {"label": out / "map.tif", "probability": out / "p.tif", "entropy": out / "h.zarr"}, Path.replace
    write_job(make_job(pixels(seed=1), legend=Legend.of([1, 2])), paths, "test")
    (out / "map.tif.ovr").write_text("old overviews")

    def move_unless_held(source, destination):
        if out / held in (source, destination):
            raise PermissionError(errno.EACCES, "Access is denied")
        return move(source, destination)

    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    before = contents()
    monkeypatch.setattr(Path, "replace", move_unless_held)
    with pytest.raises(HemsegError, match=r"cannot replace.*QGIS"):
        write_job(make_job(scene), paths, "test")
    assert contents() == before


def test_drafts_and_outputs_get_the_usual_permissions(scene, out):
    (out / "folder").mkdir()
    (out / "file").touch()
    usual = {True: (out / "folder").stat().st_mode, False: (out / "file").stat().st_mode}
    write_job(make_job(scene), {"label": out / "a.tif", "probability": out / "b.nc", "entropy": out / "c.zarr"}, "")
    with appearing_whole(out / "d.txt") as draft:
        draft.touch()
        assert [path for path in out.rglob("*") if path.stat().st_mode != usual[path.is_dir()]] == []


def test_signals_leave_no_output_and_the_next_run_tidies_up(scene, out):
    assert stop_in_the_last_row(scene, out / "map.tif", signal.SIGTERM) == 128 + signal.SIGTERM
    assert names(out) == []
    assert stop_in_the_last_row(scene, out / "map.tif", signal.SIGKILL) == -signal.SIGKILL
    assert {name[0] for name in names(out)} == {"."}
    write_job(make_job(scene), {"label": out / "map.tif"}, "test")
    assert names(out) == ["map.tif", "map.tif.aux.xml"]


def test_a_full_disk_at_any_point_gives_an_error_and_no_output(tmp_path, out):
    """A limit on file size stands in for the disk. Some limits hit the scratch file, and some the output."""
    script = """
import numpy as np, os, rasterio, netCDF4, sys
sys.dont_write_bytecode = True  # the limit would leave a late import's cache cut short
from hemseg.tiling.job import Job, Layer
from hemseg.io.read.adapters import as_scene
noise = np.random.default_rng(0).random((1024, 512), "float32")
job = Job(as_scene(noise), (Layer("noise", "noise"),), lambda values, padded: {"noise": values[0]}, "", tile=128)
around_the_size = range(2_000_000, 3_000_000, 100_000)
for suffix, limits in {".tif": [100, 10**6, *around_the_size, 10**7], ".nc": [100, 10**6], ".zarr": [10**4]}.items():
    for limit in limits:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        path = f"{target}/noise{suffix}"
        try:
            write_job(job, {"noise": path}, "test")
        except OSError as error:
            assert "cannot write" in str(error) and not os.listdir(target), (error, os.listdir(target))
            print("refused", suffix)
        else:
            with rasterio.open(path) as file, rasterio.open(path, overview_level=0) as overview:
                assert (file.read(1) == noise).all() and (overview.read(1) == noise[::4, ::4]).all()
            os.remove(path)
            print("written", suffix)
"""
    result = run_python(script, "", out)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.splitlines()) == {"refused .tif", "written .tif", "refused .nc", "refused .zarr"}


def test_a_killed_zarr_run_resumes_only_as_the_same_run(scene, tmp_path, out):
    paths = {"label": out / "map.zarr"}
    assert stop_in_the_last_row(scene, paths["label"], signal.SIGKILL) == -signal.SIGKILL
    assert not paths["label"].exists()
    with pytest.raises(HemsegError, match="not a finished Zarr store"):
        open_map(out / "map.zarr.partial")
    other = write_raster(tmp_path / "other.tif", pixels(seed=1))
    for job, cause in (
        (make_job(other), "scene"),
        (make_job(scene, settings="b"), "model"),
        (make_job(scene, 16), "tile"),
    ):
        with pytest.raises(HemsegError, match=f"another {cause}.*delete .*map.zarr.partial to start afresh"):
            write_job(job, paths, "test")
    (calls := tmp_path / "calls").mkdir()
    write_job(job := make_job(scene, calls=calls), paths, "test")
    assert [name.split("_")[0] for name in names(calls)] == ["63"] * 3
    assert_array_equal(codes(paths["label"]), expected(job)["label"])
    assert names(out) == ["map.zarr"]


def test_a_folder_in_the_way_of_a_zarr_run_is_left_alone(scene, out):
    (out / "map.zarr.partial").mkdir()
    (out / "map.zarr.partial" / "thesis.tex").touch()
    with pytest.raises(HemsegError, match="in the way"):
        write_job(make_job(scene), {"label": out / "map.zarr"}, "test")
    assert names(out / "map.zarr.partial") == ["thesis.tex"]


def test_worker_processes_give_the_same_outputs_as_threads(scene, tmp_path, out, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (calls := tmp_path / "calls").mkdir()
    job, right = make_job(scene, calls=calls), expected(make_job(scene))
    write_job(make_job(scene), {"entropy": out / "threads.tif"}, "test")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        write_job(job, {"label": out / "map.zarr", "entropy": out / "cluster.tif"}, "test")
        assert str(os.getpid()) not in {name.split("_")[2] for name in names(calls)}
        persisted = (open_scene(scene, chunks=40) + 0).persist()
        for data in (open_scene(scene), persisted):
            assert_array_equal(to_dataset(make_job(data), like=data).label, right["label"])
        write_job(make_job(persisted), {"label": out / "persisted.tif"}, "test")
        assert_array_equal(whole(persisted), whole(scene))
    assert_array_equal(codes(out / "map.zarr"), right["label"])
    assert_array_equal(codes(out / "persisted.tif"), right["label"])
    assert tiff_contents(out / "cluster.tif") == tiff_contents(out / "threads.tif")
