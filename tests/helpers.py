"""Small things that tests of every part share."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from click.testing import CliRunner
from rasterio.transform import from_origin

from hemseg.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the folder of public data is absent")
UTM = {"crs": "EPSG:32630", "transform": from_origin(500_000, 5_400_000, 10, 10)}


def write_raster(path, values, descriptions=None, **profile):
    """Write (band, y, x) or (y, x) values, on a 10 m UTM grid unless the profile says otherwise."""
    values = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    count, height, width = values.shape
    layout = {"driver": "GTiff", "count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", **layout | UTM | profile) as target:
        target.write(values)
        if descriptions:
            target.descriptions = descriptions
    return path


def read_raster(path):
    with rasterio.open(path) as source:
        return source.read().squeeze(0) if source.count == 1 else source.read()


def tiff_contents(path):
    """The values of every level. ISA-L's streams for equal blocks can differ, so files' bytes cannot be compared."""
    with tifffile.TiffFile(path) as file:
        return [page.asarray().tobytes() for page in file.pages]


def hemseg(*arguments, code=0):
    """Run the command line in this process, and check its exit code."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result
