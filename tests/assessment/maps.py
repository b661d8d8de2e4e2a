"""Small maps and references for the tests of this folder."""

import numpy as np
import rasterio

from hemseg.io import legends
from hemseg.legend import Legend
from tests.helpers import write_raster


def fields(n_classes=3, side=120, patch=12, seed=0):
    """Square patches with codes from 1, each class as common as the others."""
    count = -(-side // patch)
    codes = np.random.default_rng(seed).permutation(count**2).reshape(count, count) % n_classes + 1
    return np.kron(codes, np.ones((patch, patch), int))[:side, :side].astype("uint8")


def spoiled(codes, share=0.1, seed=1):
    random = np.random.default_rng(seed)
    return np.where(random.random(codes.shape) < share, random.integers(1, codes.max() + 1, codes.shape), codes).astype(
        "uint8"
    )


def sparse(codes, patch=12):
    """The middle of each patch."""
    inside = np.isin(np.arange(len(codes)) % patch, range(4, 8))
    return codes * np.outer(inside, inside)


def write_map(path, codes, names=None, **profile):
    write_raster(path, codes, **{"nodata": 0} | profile)
    if names:
        with rasterio.open(path, "r+") as target:
            target.update_tags(**{legends.TAG: legends.to_tag(Legend.of(names, names))})
    return path


def write_text_points(path, codes, names, every=7):
    rows, columns = (axis.ravel() for axis in np.mgrid[3 : len(codes) : every, 3 : len(codes) : every])
    lines = (
        f"{500_005 + 10 * x},{5_399_995 - 10 * y},{names[codes[y, x]]}\n" for y, x in zip(rows, columns, strict=True)
    )
    path.write_text("x,y,cover\n" + "".join(lines))
    return path
