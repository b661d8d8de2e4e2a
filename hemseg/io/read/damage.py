"""Files cut short in the formats whose readers would give zeros for what is missing."""

import mmap
from pathlib import Path

import numpy as np
import rasterio

from hemseg.errors import HemsegError, import_extra


def damaged(address: object, cause: object) -> HemsegError:
    return HemsegError(
        f"cannot read the pixels of {address} ({cause}); it is damaged or incomplete, so fetch or export it again"
    )


def check_dataset(dataset: rasterio.DatasetReader, files: tuple[Path, ...]) -> None:
    """Refuse an ENVI or NetCDF-3 file on disk that is shorter than its header says."""
    if files and dataset.driver == "netCDF":
        check_netcdf(files[0])
    header = dataset.tags(ns="ENVI") if files and dataset.driver == "ENVI" else {}
    if header and header.get("file_compression", "0") == "0":
        pixels = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        needed, size = int(header.get("header_offset", 0)) + pixels, files[0].stat().st_size
        if size < needed:
            raise damaged(files[0], f"it has {size:,} of the {needed:,} bytes that its header describes")


def check_netcdf(path: Path) -> None:
    """The library checks its reads against the end of a file only if it is given the file as memory."""
    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        with import_extra("netCDF4", "netcdf").Dataset(path.name, memory=contents) as dataset:
            dataset.set_auto_maskandscale(False)
            for variable in dataset.variables.values():
                if variable.size:
                    variable[(-1,) * variable.ndim]
    except (OSError, RuntimeError) as error:
        raise damaged(path, "it ends before its last values") from error
