"""Failures that GDAL and netCDF would pass over: files cut short, and servers that do not answer."""

import logging
import mmap
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioIOError

from hemseg.errors import HemsegError, import_extra

_SETTINGS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a JPEG that is cut short ends in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # or a PNG that is cut short ends in noise
    "GDAL_HTTP_MAX_RETRY": "4",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",  # or a server that falls silent is waited on for ever
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
#: GDAL only warns of these, and goes on without the sidecar or the tag, which may hold the mask or the CRS.
_LOSSES = re.compile(r"HTTP response code on .*: (5\d\d|429)$|IO error during reading")


class _Losses(logging.Handler):
    """Notes such warnings for the thread that is reading."""

    local = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(self.local, "found") and _LOSSES.search(message := record.getMessage()):
            self.local.found.append(message)


logging.getLogger("rasterio").addHandler(_Losses(logging.WARNING))


@contextmanager
def strictly(**settings: str) -> Iterator[None]:
    """Within this block, what GDAL fails to read is an error. Settings in the environment stand."""
    found = vars(_Losses.local).setdefault("found", [])
    before = len(found)
    try:
        with rasterio.Env(**{name: value for name, value in (_SETTINGS | settings).items() if name not in os.environ}):
            yield
        if found[before:]:
            raise RasterioIOError(found[before])
    finally:
        del found[before:]


def damaged(address: object, cause: object) -> HemsegError:
    return HemsegError(
        f"cannot read the pixels of {address} ({cause}); it is damaged or incomplete, so fetch or export it again"
    )


def check_dataset(dataset: rasterio.DatasetReader, files: tuple[Path, ...]) -> None:
    """Refuse an ENVI, Imagine, PCIDSK or NetCDF-3 file on disk that is shorter than its header says."""
    if files and dataset.driver == "netCDF":
        check_netcdf(files[0])
    if files and (size := files[0].stat().st_size) < (needed := _stated_size(dataset, files[0])):
        raise damaged(files[0], f"it has {size:,} of the {needed:,} bytes that its header describes")


def _stated_size(dataset: rasterio.DatasetReader, path: Path) -> int:
    if dataset.driver == "PCIDSK":
        with path.open("rb") as file:
            return 512 * int(file.read(32)[16:])
    if dataset.driver == "HFA":
        return _imagine_size(path)
    header = dataset.tags(ns="ENVI") if dataset.driver == "ENVI" else {}
    if not header or header.get("file_compression", "0") != "0":
        return 0
    values = dataset.count * dataset.height * dataset.width
    return int(header.get("header_offset", 0)) + values * np.dtype(dataset.dtypes[0]).itemsize


def _imagine_size(path: Path) -> int:
    """Where the last node of an Erdas Imagine file's tree ends. Its georeferencing comes after its pixels."""
    with path.open("rb") as file:

        def numbers(start: int, count: int) -> tuple[int, ...]:
            file.seek(start)
            return struct.unpack(f"<{count}I", file.read(4 * count).ljust(4 * count, b"\0"))

        waiting, seen, end = {numbers(numbers(16, 1)[0], 3)[2]}, {0}, 0
        while waiting:
            seen.add(node := waiting.pop())
            following, _, _, child, data, size = numbers(node, 6)
            waiting, end = (waiting | {following, child}) - seen, max(end, node + 24, data + size)
    return end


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
