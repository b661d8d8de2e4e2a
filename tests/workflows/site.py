"""A small data set with a manifest."""

from hashlib import sha256

import numpy as np

from tests.helpers import write_raster


def entry(role, file, path=None, url=None):
    lines = ["[[files]]", f'role = "{role}"', f"path = '{path or file.name}'"]
    lines += [f'sha256 = "{sha256(file.read_bytes()).hexdigest()}"', f'url = "{url}"' if url else ""]
    return "\n".join(lines) + "\n"


def write_site(folder, server=None):
    """Two classes in the left and right halves, plain in bands 1 and 2. With `server`, its files are downloads."""
    folder.mkdir()
    truth = np.broadcast_to(1 + (np.arange(64) >= 32), (48, 64)).astype("uint8")
    values = np.random.default_rng(0).normal(size=(3, 48, 64)) + np.multiply.outer([8, -8, 0], truth)
    rows, columns = np.indices(truth.shape) % 16
    files = {
        "scene": write_raster(folder / "scene.tif", values.astype("float32"), ("red", "nir", "noise")),
        "samples": write_raster(folder / "mask.tif", truth * ((rows < 5) & (columns < 5))),
    }
    entries = [
        entry(role, file, *((f"site/{file.name}", f"{server}/{file.name}") if server else ()))
        for role, file in files.items()
    ]
    head = 'version = 1\nlicence = "CC0"\ncredit = "Generated"\nbands = ["red", 2]\nclasses = [1, 2]\n'
    (folder / "site.toml").write_text(head + "".join(entries), encoding="utf-8")
    return folder / "site.toml"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    return path
