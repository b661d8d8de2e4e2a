"""Keep arrays in temporary files, where they take none of the process's memory until they are read."""

import mmap
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from math import prod
from threading import Lock, get_native_id
from typing import IO, NamedTuple

import numpy as np

#: A file takes arrays until it is this large, and goes when the last of them does.
_FILE_BYTES = 256 << 20
_MOST_BYTES = 8 << 30


def room() -> int:
    """How many bytes to keep on disk at most."""
    return min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)


class _File:
    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(prefix="hemseg-")  # noqa: SIM115
        self.size, self.turn = 0, Lock()
        weakref.finalize(self, _close, self.stream)


def _close(stream: IO[bytes]) -> None:
    with suppress(OSError):  # a write that found the disk full is tried again here
        stream.close()


class Spilled(NamedTuple):
    file: _File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def array(self) -> np.ndarray:
        """A view that reads only the pages that are used, and lets them go with itself."""
        pages = mmap.mmap(self.file.stream.fileno(), self.nbytes, access=mmap.ACCESS_READ, offset=self.offset)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)


_open: weakref.WeakValueDictionary[tuple[int, int], _File] = weakref.WeakValueDictionary()


def spill(array: np.ndarray) -> Spilled:
    """Write an array to disk. It raises OSError if there is no room."""
    # A forked process must not append to its parent's file, and a few threads can write at once.
    writer = os.getpid(), get_native_id() % 4
    file = _open.get(writer)
    if file is None or file.size > _FILE_BYTES:
        file = _open[writer] = _File()
    with file.turn:
        offset = -(-file.size // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        file.size = offset + array.nbytes
        file.stream.seek(offset)
        file.stream.write(np.ascontiguousarray(array).data)
        file.stream.flush()
    return Spilled(file, offset, array.shape, array.dtype)
