"""Write a layer as a Zarr store that workers fill themselves, and that a later run can finish.

Until it is whole, NAME.zarr lives in NAME.zarr.partial/, beside a note of the run and a mark for each finished tile.
"""

import json
import shutil
from dataclasses import dataclass
from hashlib import sha256
from itertools import product, repeat
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hemseg import __version__
from hemseg.errors import HemsegError
from hemseg.io.write.writers import StoredTile, Writer, chunk_shape, deflate, padded, stored_dtype, stored_nodata
from hemseg.tiling.job import Job, Layer

_PARTS = ("store", "tiles", "run.json")


@dataclass(frozen=True)
class _ChunkWriter:
    """A worker's part: write a tile's chunks, then its mark. A chunk of format 2 is just its compressed values."""

    array: Path
    marks: Path
    chunks: tuple[int, ...]

    def __call__(self, tile: StoredTile) -> None:
        if not self.marks.is_dir():
            raise HemsegError(f"a worker cannot see {self.marks.parent}; write to storage that all workers have there")
        origin = (0, *tile.window[:2])[-len(self.chunks) :]
        for corner in product(*map(range, repeat(0), tile.values.shape, self.chunks)):
            values = tile.values[*map(slice, corner, np.add(corner, self.chunks))]
            key = ".".join(map(str, np.add(origin, corner) // self.chunks))
            (self.array / key).write_bytes(deflate(padded(values, self.chunks)))
        (self.marks / f"{tile.window.top}_{tile.window.left}_{tile.shown:x}").touch()


class ZarrWriter(Writer):
    """Starts the store, or takes it up. Finished tiles outlive an interruption or a full disk."""

    def __init__(self, job: Job, layer: Layer, target: Path, draft: Path) -> None:
        super().__init__(job, layer, target, draft)
        self.folder = target.absolute().with_name(target.name + ".partial")
        self.store, self.marks, self.note = (self.folder / part for part in _PARTS)
        self.encode = _ChunkWriter(self.store / layer.name, self.marks, chunk_shape(job, layer))
        self.n_tiles = len(job.windows())
        run: dict[str, object] = {
            "scene": job.scene.fingerprint(),
            "model or other settings": sha256(repr((job.settings, layer)).encode()).hexdigest(),
            "tile size": [job.tile, job.halo, job.step],
            "version of hemseg": __version__,
        }
        self.resumed = bool(self.finished_tiles()) and self.store.is_dir()
        if self.resumed:
            self._check_same(run)
        else:
            self._discard()
            self.marks.mkdir(parents=True)
            _create(self.store, job, layer)
            self.note.write_text(json.dumps(run))

    def _check_same(self, run: dict[str, object]) -> None:
        earlier = json.loads(self.note.read_text())
        if changed := next((key for key in run if earlier.get(key) != run[key]), None):
            raise HemsegError(
                f"an unfinished run to {self.target} used another {changed}; repeat that run's command to finish it, "
                f"or delete {self.folder} to start afresh"
            )

    def finished_tiles(self) -> dict[tuple[int, int], int]:
        marks = (mark.name.split("_") for mark in self.marks.glob("[0-9]*_[0-9]*_*"))
        return {(int(top), int(left)): int(shown, 16) for top, left, shown in marks}

    def write(self, encoded: None) -> None:
        """The worker has written it."""

    def finish(self) -> None:
        if missing := self.n_tiles - len(self.finished_tiles()):
            raise OSError(f"{missing} tiles did not reach it")
        self.store.rename(self.draft)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        refused = isinstance(error, HemsegError) and not self.resumed
        if error is None or refused or not any(self.finished_tiles().values()):
            self._discard()

    def _discard(self) -> None:
        if self.folder.exists():
            if not self.folder.is_dir() or any(part.name not in _PARTS for part in self.folder.iterdir()):
                raise HemsegError(f"{self.folder} is in the way and hemseg did not write it; move it")
            shutil.rmtree(self.marks, ignore_errors=True)  # first, so that no mark outlives its tile
            shutil.rmtree(self.folder)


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
