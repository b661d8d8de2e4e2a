"""Write a layer as a Zarr store that workers fill themselves, and that a later run can finish.

Until NAME.zarr is whole, its chunks lie in NAME.zarr.partial/, beside a note of the run and a mark for each finished
tile. Object storage has no locks, so the note names the run that last took up the store, and any other stops.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import product, repeat
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hemseg import __version__
from hemseg.errors import HemsegError
from hemseg.io.read.coordinates import layer_coordinates, layer_dims, stored_attributes
from hemseg.io.write.object_stores import file_system, replace_store, store_url
from hemseg.io.write.targets import check_replaceable
from hemseg.io.write.writers import StoredTile, Writer, chunk_shape, deflate, padded, stored_dtype, stored_nodata
from hemseg.tiling.grid import Grid
from hemseg.tiling.job import Job, Layer

_PARTS = ("store", "tiles", "run.json")


@dataclass(frozen=True)
class _Partial:
    """The unfinished store. Calling it is a worker's part: write a tile's chunks, then its mark."""

    fs: Any
    folder: str
    variable: str
    chunk_shape: tuple[int, ...]
    #: What the results depend on.
    run: dict[str, object]
    owner: str

    def part(self, name: str) -> str:
        """Runs with different results keep apart, even if they start at the same moment."""
        return f"{self.folder}/{name}/{sha256(json.dumps(self.run).encode()).hexdigest()[:16]}"

    def note(self) -> dict[str, object]:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return json.loads(self.fs.cat_file(f"{self.folder}/run.json"))
        return {}

    def check_owned(self) -> None:
        if self.note().get("owner") != self.owner:
            raise HemsegError(
                f"another run has taken over {self.folder}, or a worker cannot see it; "
                "write to storage that all workers have, and from one run at a time"
            )

    def __call__(self, tile: StoredTile) -> None:
        self.check_owned()
        mark = f"{self.part('tiles')}/{tile.window.top}_{tile.window.left}_{tile.shown:x}"
        if self.fs.exists(mark):  # computed again for another output; a kill must not tear what is whole
            return
        shape, array = self.chunk_shape, f"{self.part('store')}/{self.variable}"
        origin = (0, *tile.window[:2])[-len(shape) :]
        for corner in product(*map(range, repeat(0), tile.values.shape, shape)):
            values = tile.values[*map(slice, corner, np.add(corner, shape))]
            key = ".".join(map(str, np.add(origin, corner) // shape))
            self.fs.pipe_file(f"{array}/{key}", deflate(padded(values, shape)))  # all that a chunk of format 2 is
        self.fs.pipe_file(mark, b"")

    def discard(self) -> None:
        if self.fs.exists(self.folder):
            if any(Path(part).name not in _PARTS for part in self.fs.ls(self.folder, detail=False)):
                raise HemsegError(f"{self.folder} is in the way and hemseg did not write it; move it")
            for path in (f"{self.folder}/tiles", self.folder):  # marks first, so that none outlives its tile
                with suppress(FileNotFoundError):
                    self.fs.rm(path, recursive=True)


class ZarrWriter(Writer):
    """Starts the store, or takes it up. Finished tiles outlive an interruption or a full disk.

    On object storage it does without the draft, and puts the finished store in place itself.
    """

    def __init__(self, job: Job, layer: Layer, target: Path, draft: Path) -> None:
        super().__init__(job, layer, target, draft)
        run: dict[str, object] = {
            "scene": job.scene.fingerprint(),
            "model or other settings": sha256(repr((job.settings, layer)).encode()).hexdigest(),
            "tile size": [job.tile, job.halo, job.step],
            "version of hemseg": __version__,
        }
        self.fs, self.root = file_system(target)
        self.n_tiles, owner = len(job.windows()), os.urandom(8).hex()
        self.encode = self.partial = _Partial(
            self.fs, f"{self.root}.partial", layer.name, chunk_shape(job, layer), run, owner
        )
        self.resumed = bool(self.partial.note() and self.fs.find(f"{self.partial.folder}/tiles"))
        if self.resumed:
            self._check_same(run)
        else:
            self.partial.discard()
        if not store_url(target):
            for folder in (self.partial.part("tiles"), f"{self.partial.part('store')}/{layer.name}"):
                self.fs.makedirs(folder, exist_ok=True)
        try:
            self.fs.pipe_file(f"{self.partial.folder}/run.json", json.dumps(run | {"owner": owner}).encode())
        except OSError:
            if not self.resumed:
                self.partial.discard()
            raise

    def _check_same(self, run: dict[str, object]) -> None:
        earlier, name = self.partial.note(), store_url(self.target) or self.target
        if changed := next((key for key in run if earlier.get(key) != run[key]), None):
            raise HemsegError(
                f"an unfinished run to {name} used another {changed}; repeat that run's command to finish it, "
                f"or delete {name}.partial to start afresh"
            )

    def finished_tiles(self) -> dict[tuple[int, int], int]:
        marks = (
            re.fullmatch(r"(\d+)_(\d+)_(\w+)", Path(mark).name) for mark in self.fs.find(self.partial.part("tiles"))
        )
        return {(int(mark[1]), int(mark[2])): int(mark[3], 16) for mark in marks if mark}

    def write(self, encoded: None) -> None:
        """The worker has written it."""

    def finish(self) -> None:
        self.partial.check_owned()
        if missing := self.n_tiles - len(self.finished_tiles()):
            raise OSError(f"{missing} tiles did not reach it")
        metadata, store = _metadata(self.grid, self.layer, self.partial.chunk_shape), self.partial.part("store")
        if store_url(self.target):
            check_replaceable(self.target)
            replace_store(self.fs, store, metadata, self.root)
            return
        for key, content in metadata.items():
            Path(store, key).parent.mkdir(exist_ok=True)
            Path(store, key).write_bytes(content)
        self.fs.rm(f"{self.partial.folder}/tiles", recursive=True)  # no mark may outlive its tile
        Path(store).rename(self.draft)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.partial.note().get("owner") == self.partial.owner:
            refused = isinstance(error, HemsegError) and not self.resumed
            if error is None or refused or not any(self.finished_tiles().values()):
                self.partial.discard()


def _metadata(grid: Grid, layer: Layer, chunks: tuple[int, ...]) -> dict[str, bytes]:
    """Every file of the store but the layer's chunks, by its key."""
    files: dict[str, Any] = {}
    store: Any = zarr.storage.MemoryStore(files)
    frame = layer_coordinates(grid, layer)
    # Format 2 and zlib are what every GDAL reads.
    compressor: Any = {"id": "zlib", "level": 1}
    encoding = {name: {"compressors": [compressor], "_FillValue": None} for name in frame.coords}
    frame.reset_coords().to_zarr(store, zarr_format=2, consolidated=False, encoding=encoding)
    attributes = {key: np.asarray(value).tolist() for key, value in stored_attributes(layer, frame).items()}
    attributes |= {"_ARRAY_DIMENSIONS": list(layer_dims(layer))}
    attributes |= {"scale_factor": layer.precision} if layer.precision else {}
    attributes |= {"_CRS": {"wkt": grid.crs.to_wkt()}} if grid.crs and not grid.gcps else {}  # where GDAL looks
    zarr.open_group(store, mode="r+", zarr_format=2).create_array(
        layer.name,
        shape=(len(layer.bands), *grid.shape) if layer.bands else grid.shape,
        chunks=chunks,
        dtype=stored_dtype(layer),
        fill_value=stored_nodata(layer),
        compressors=compressor,
        attributes=attributes,
    )
    zarr.consolidate_metadata(store, zarr_format=2)
    return {key: content.to_bytes() for key, content in files.items()}
