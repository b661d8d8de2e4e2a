"""Write a layer as a Zarr store that workers fill themselves, and that a later run can finish.

Until it is whole, NAME.zarr lives in NAME.zarr.partial/, beside a note of the run and a mark for each finished tile.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hemseg import __version__
from hemseg.errors import HemsegError
from hemseg.io.write.writers import chunk_shape, stored_dtype, stored_nodata
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer

_PARTS = ("store", "tiles", "run.json")


class PartialStore:
    def __init__(self, job: Job, layer: Layer, target: Path) -> None:
        self.target, self.folder = target, target.absolute().with_name(target.name + ".partial")
        self.store, self.marks, self.note = (self.folder / part for part in _PARTS)
        self.n_tiles = len(job.windows())
        run: dict[str, object] = {
            "scene": job.scene.fingerprint(),
            "model or other settings": sha256(repr((job.settings, layer)).encode()).hexdigest(),
            "tile size": [job.tile, job.halo, job.step],
            "version of hemseg": __version__,
        }
        self.resumed = bool(self.finished()) and self.store.is_dir()
        if self.resumed:
            self._check_same(run)
        else:
            self.discard()
            self.marks.mkdir(parents=True)
            _create(self.store, job, layer)
            self.note.write_text(json.dumps(run))
        self.array = zarr.open_array(self.store / layer.name, mode="r+", zarr_format=2)

    def _check_same(self, run: dict[str, object]) -> None:
        earlier = json.loads(self.note.read_text())
        if changed := next((key for key in run if earlier.get(key) != run[key]), None):
            raise HemsegError(
                f"an unfinished run to {self.target} used another {changed}; repeat that run's command to finish it, "
                f"or delete {self.folder} to start afresh"
            )

    def write(self, window: Window, values: np.ndarray, shown: int) -> None:
        if not self.marks.is_dir():
            raise HemsegError(f"a worker cannot see {self.folder}; write to storage that all workers have at that path")
        self.array[..., *window.slices] = values
        (self.marks / f"{window.top}_{window.left}_{shown:x}").touch()

    def finished(self) -> dict[tuple[int, int], int]:
        """The classes that each finished tile shows, as bits, by its top and left."""
        marks = (mark.name.split("_") for mark in self.marks.glob("[0-9]*_[0-9]*_*"))
        return {(int(top), int(left)): int(shown, 16) for top, left, shown in marks}

    def finish(self, draft: Path) -> None:
        if missing := self.n_tiles - len(self.finished()):
            raise OSError(f"{missing} tiles did not reach it")
        for interrupted in list(self.store.rglob("*.partial")):  # zarr's own temporary chunks
            interrupted.unlink()
        self.store.rename(draft)

    def discard(self) -> None:
        if self.folder.exists():
            if not self.folder.is_dir() or any(part.name not in _PARTS for part in self.folder.iterdir()):
                raise HemsegError(f"{self.folder} is in the way and hemseg did not write it; move it")
            shutil.rmtree(self.marks, ignore_errors=True)  # first, so that no mark outlives its tile
            shutil.rmtree(self.folder)


@contextmanager
def resuming(job: Job, layer: Layer, target: Path) -> Iterator[PartialStore]:
    """Start or take up the store for `target`. Finished tiles outlive an interruption or a full disk."""
    store = PartialStore(job, layer, target)
    try:
        yield store
    except BaseException as error:
        if not any(store.finished().values()) or (isinstance(error, HemsegError) and not store.resumed):
            store.discard()
        raise
    store.discard()


def _create(path: Path, job: Job, layer: Layer) -> None:
    from hemseg.io.read.coordinates import layer_coordinates, layer_dims, stored_attributes

    grid = job.scene.grid
    frame = layer_coordinates(grid, layer)
    # Format 2 and zlib are what every GDAL reads.
    compressor: Any = {"id": "zlib", "level": 1}
    encoding = {name: {"compressors": [compressor], "_FillValue": None} for name in frame.coords}
    frame.reset_coords().to_zarr(path, zarr_format=2, consolidated=False, encoding=encoding)
    attributes = {key: np.asarray(value).tolist() for key, value in stored_attributes(layer, frame).items()}
    attributes |= {"_ARRAY_DIMENSIONS": list(layer_dims(layer))}
    attributes |= {"scale_factor": layer.precision} if layer.precision else {}
    attributes |= {"_CRS": {"wkt": grid.crs.to_wkt()}} if grid.crs and not grid.gcps else {}  # where GDAL looks
    zarr.open_group(path, mode="r+", zarr_format=2).create_array(
        layer.name,
        shape=(len(layer.bands), *grid.shape) if layer.bands else grid.shape,
        chunks=chunk_shape(job, layer),
        dtype=stored_dtype(layer),
        fill_value=stored_nodata(layer),
        compressors=compressor,
        attributes=attributes,
    )
    zarr.consolidate_metadata(path, zarr_format=2)
