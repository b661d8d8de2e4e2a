import csv
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from hemseg import HemsegError
from hemseg.io.manifests import load_manifest
from tests.helpers import DATA, ROOT, needs_data
from tests.workflows.site import edit, write_site


class Recorder(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture
def served(tmp_path):
    """A manifest whose files a loopback server holds, and the requests that it has had."""
    with HTTPServer(("127.0.0.1", 0), partial(Recorder, directory=tmp_path / "site")) as server:
        server.asked = []
        manifest = write_site(tmp_path / "site", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield manifest, server.asked
        server.shutdown()


def test_files_are_downloaded_once_and_again_if_damaged(tmp_path, served):
    path, asked = served
    files = load_manifest(path).fetch()
    assert (files.scene, files.samples) == ((tmp_path / "cache/site/scene.tif",), tmp_path / "cache/site/mask.tif")
    files.samples.write_bytes(b"damaged")
    assert load_manifest(path).fetch() == files
    assert asked == ["/scene.tif", "/mask.tif", "/mask.tif"]
    assert files.samples.read_bytes() == path.with_name("mask.tif").read_bytes()


@pytest.mark.parametrize(("content", "cause"), [(b"changed", "SHA256"), (None, "404")])
def test_a_failed_download_is_explained_and_leaves_nothing(tmp_path, served, content, cause):
    scene = served[0].with_name("scene.tif")
    scene.unlink()
    if content:
        scene.write_bytes(content)
    with pytest.raises(HemsegError, match=rf"(?s)site/scene\.tif.*{cause}.*HEMSEG_DATA"):
        load_manifest(served[0]).fetch()
    assert not list((tmp_path / "cache").glob("*/*"))


def test_the_data_folder_comes_first_and_is_still_checked(tmp_path, served, monkeypatch):
    path, asked = served
    monkeypatch.setenv("HEMSEG_DATA", str(tmp_path))
    assert load_manifest(path).fetch().samples == path.with_name("mask.tif")
    path.with_name("mask.tif").write_bytes(b"changed")
    with pytest.raises(HemsegError, match=r"mask\.tif has the SHA-256"):
        load_manifest(path).fetch()
    monkeypatch.setenv("HEMSEG_DATA", str(tmp_path / "absent"))
    with pytest.raises(HemsegError, match="not a folder"):
        load_manifest(path).fetch()
    assert not asked


def test_a_partial_data_folder_is_completed_in_the_cache(tmp_path, served, monkeypatch):
    path, asked = served
    shutil.copytree(path.parent, tmp_path / "data/site", ignore=shutil.ignore_patterns("mask.tif"))
    monkeypatch.setenv("HEMSEG_DATA", str(tmp_path / "data"))
    files = load_manifest(path).fetch()
    assert files.scene[0].parent == files.samples.parent == tmp_path / "cache/site"
    assert asked == ["/mask.tif"]


@pytest.mark.parametrize("name", ["../out.tif", "site/../../out.tif", "{}/out.tif", r"..\out.tif", "C:out.tif", ".."])
def test_a_download_cannot_leave_the_cache(tmp_path, served, name):
    with pytest.raises(HemsegError, match=r"files\[2\]: path .* must stay within the cache"):
        load_manifest(edit(served[0], "site/mask.tif", name.format(tmp_path)))


def test_local_files_lie_beside_the_manifest(tmp_path):
    assert load_manifest(write_site(tmp_path / "site")).fetch().scene == (tmp_path / "site/scene.tif",)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("licence", "license", r"unknown key 'license' \(did you mean 'licence'\?\)"),
        ("sha256", "sha", r"files\[1\]: unknown key 'sha' \(did you mean 'sha256'\?\)"),
        ("version = 1", "version = 2", "version is 2, but should be 1"),
        ("version = 1", "", "version is missing"),
        ('"samples"', '"sample"', r"files\[2\]\.role is 'sample'.*'samples'"),
        ('"scene"', '"sidecar"', 'none has role = "scene"'),
        ('sha256 = "', 'sha256 = "0', r"files\[1\]\.sha256: .*64 hexadecimal"),
        ('"CC0"', "CC0", r"not valid TOML.*line 2"),
        ("mask.tif", "maks.tif", r"maks\.tif, which is not a file"),
    ],
)
def test_a_typo_is_named_with_its_key(tmp_path, old, new, message):
    with pytest.raises(HemsegError, match=message):
        load_manifest(edit(write_site(tmp_path / "site"), old, new)).fetch()


@needs_data
def test_shipped_manifests_pin_the_published_files():
    with (DATA / "upstream/files.csv").open() as table:
        published = {tuple(row.values()) for row in csv.DictReader(table)}
    manifests = [load_manifest(ROOT / f"data_manifests/{name}.toml") for name in ("zion", "chiapas", "leipzig")]
    assert {(file.path, str(file.url), file.sha256) for each in manifests for file in each.files} == published
