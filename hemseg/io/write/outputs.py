"""Run a job once, and write its layers to files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hemseg.errors import HemsegError, import_extra
from hemseg.io.read.rasters import GDAL_ERRORS, root_cause
from hemseg.io.write.targets import appearing_together, check_targets
from hemseg.io.write.writers import StoredTile, Writer
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer

log = logging.getLogger(__name__)


class _Format(NamedTuple):
    """A writer's module and class, and the library and extra that it needs."""

    module: str
    writer: str
    needs: tuple[str, str] | None = None


_FORMATS = {
    ".tif": _Format("geotiff", "GeoTiffWriter"),
    ".tiff": _Format("geotiff", "GeoTiffWriter"),
    ".zarr": _Format("zarr_stores", "ZarrWriter", ("zarr", "zarr")),
    ".nc": _Format("netcdf", "NetCdfWriter", ("netCDF4", "netcdf")),
}


def check_formats(paths: Iterable[Any]) -> None:
    """Refuse an unknown suffix, or a format whose extra is missing. Takes paths, or a mapping to them."""
    for path in filter(None, paths.values() if isinstance(paths, Mapping) else paths):
        if not (kind := _FORMATS.get(Path(path).suffix.lower())):
            raise HemsegError(f"cannot tell a raster format from the name {path}; end it in .tif, .zarr or .nc")
        if kind.needs and find_spec(kind.needs[0]) is None:
            import_extra(*kind.needs)


def write_job(job: Job, paths: Mapping[str, Path], description: str) -> set[int]:
    """Write the named layers in one pass over the tiles, replacing what is there. None appears until all are whole.

    Returns the codes that the first layer shows, if it has a legend.
    """
    targets = list(map(Path, paths.values()))
    check_formats(targets)
    check_targets(targets, getattr(job.scene, "sources", ()), overwrite=True)
    layers = [next(layer for layer in job.layers if layer.name == name) for name in paths]
    with appearing_together(targets) as drafts, ExitStack() as stack:
        writers = [stack.enter_context(_open(job, *each)) for each in zip(layers, targets, drafts, strict=True)]
        shown = _write_tiles(job, writers, description)
        if not shown:
            raise HemsegError(f"every pixel of {job.scene.name} is nodata; check --nodata, --mask and --bands")
        for writer in writers:
            with _writing(writer.target):
                writer.finish()
    codes = layers[0].legend.codes if layers[0].legend else ()
    return {code for index, code in enumerate(codes) if shown >> index & 1}


def _open(job: Job, layer: Layer, target: Path, draft: Path) -> Writer:
    kind = _FORMATS[target.suffix.lower()]
    with _writing(target):
        return getattr(import_module(f"hemseg.io.write.{kind.module}"), kind.writer)(job, layer, target, draft)


def _write_tiles(job: Job, writers: list[Writer], description: str) -> int:
    """Compute and write every tile that some writer lacks, and give the classes shown, as bits."""
    windows, records = job.windows(), [writer.finished_tiles() for writer in writers]
    todo = [window for window in windows if not all(window[:2] in record for record in records)]
    if len(todo) < len(windows):
        log.info("Resuming: %d of %d tiles are already written", len(windows) - len(todo), len(windows))
    shown = reduce(or_, records[0].values(), 0)
    work = _TileWork(job, tuple((writer.layer, writer.target, writer.encode) for writer in writers))
    results: Any = map_tiles(work, todo, description)
    with closing(results):  # on a failure, workers stop before their files are removed
        for classes, encoded in results:
            shown |= classes
            for writer, tile in zip(writers, encoded, strict=True):
                with _writing(writer.target):
                    writer.write(tile)
    return shown


@dataclass(frozen=True)
class _TileWork:
    """A worker's part: compute a tile, and encode each layer of it for its output."""

    job: Job
    outputs: tuple[tuple[Layer, Path, Callable[[StoredTile], Any]], ...]

    def __call__(self, window: Window) -> tuple[int, list[Any]]:
        tile, first, encoded = self.job.compute(window), self.outputs[0][0], []
        shown = _classes_shown(tile[first.name], first)
        for layer, target, encode in self.outputs:
            with _writing(target):
                encoded.append(encode(StoredTile(window, _as_stored(tile[layer.name], layer), shown)))
        return shown, encoded


def _classes_shown(values: np.ndarray, layer: Layer) -> int:
    """A bit for each class that the tile shows, by its index. A layer of measurements counts as one class."""
    if layer.legend:
        return sum(1 << index for index, code in enumerate(layer.legend.codes) if (values == code).any())
    return int(not np.isnan(values).all())


def _as_stored(values: np.ndarray, layer: Layer) -> np.ndarray:
    if not layer.precision:
        return values.astype(layer.dtype, copy=False)
    from hemseg.io.write.packing import pack

    return pack(values, layer.precision)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, *GDAL_ERRORS) as error:  # netCDF4 raises RuntimeError
        raise OSError(f"cannot write {path} ({root_cause(error)}); check that its disk has room") from error
