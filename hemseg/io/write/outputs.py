"""Run a job once, and write its layers to files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from importlib.util import find_spec
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from hemseg.errors import HemsegError, import_extra
from hemseg.io.read.rasters import GDAL_ERRORS, root_cause
from hemseg.io.write.object_stores import store_url
from hemseg.io.write.targets import appearing_together, check_targets
from hemseg.io.write.writers import StoredTile, Writer
from hemseg.tiling.execution import map_threads, map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile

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


class Revision(Protocol):
    """Changes a job's first layer in a way that needs every tile to be seen first. It must pickle."""

    def summarise(self, window: Window, tile: Tile) -> Any:
        """What to keep of a tile. Workers call this."""

    def revise(self, summaries: Sequence[Any], /) -> Callable[[Window], np.ndarray]:
        """From every tile's summary, a function that gives the layer's final values in each tile."""


def check_formats(paths: Iterable[Any]) -> None:
    """Refuse an unknown suffix, or a format whose extra is missing. Takes paths, or a mapping to them."""
    for path in filter(None, paths.values() if isinstance(paths, Mapping) else paths):
        if not (kind := _FORMATS.get(Path(path).suffix.lower())):
            raise HemsegError(f"cannot tell a raster format from the name {path}; end it in .tif, .zarr or .nc")
        if kind.needs and find_spec(kind.needs[0]) is None:
            import_extra(*kind.needs)


def write_job(job: Job, paths: Mapping[str, Path], description: str, revision: Revision | None = None) -> set[int]:
    """Write the named layers in one pass over the tiles, replacing what is there. None appears until all are whole.

    Returns the codes that the first layer shows, if it has a legend.
    """
    targets = list(map(Path, paths.values()))
    check_formats(targets)
    check_targets(targets, getattr(job.scene, "sources", ()), overwrite=True)
    layers = [next(layer for layer in job.layers if layer.name == name) for name in paths]
    local = [target for target in targets if not store_url(target)]
    with appearing_together(local) as drafts, ExitStack() as stack:
        draft_of = dict(zip(local, drafts, strict=True))
        writers = [
            stack.enter_context(_open(job, layer, target, draft_of.get(target, target)))
            for layer, target in zip(layers, targets, strict=True)
        ]
        if revision:
            shown = _write_revised(job, writers, description, revision)
        else:
            shown = _write_missing(job.windows(), job.compute, writers, partial(map_tiles, description=description))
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


def _write_revised(job: Job, writers: list[Writer], description: str, revision: Revision) -> int:
    """Write the other layers as the tiles are computed, and the first once it has been revised."""
    first, *others = writers
    work = _TileWork(job.compute, first.layer, _encoders(others), revision.summarise)
    results = _stored(map_tiles(work, job.windows(), description), others)
    revised = revision.revise([result.summary for result in results])
    return _write_missing(job.windows(), lambda window: {first.layer.name: revised(window)}, [first], map_threads)


def _write_missing(windows: list[Window], compute: Callable[[Window], Tile], writers: list[Writer], run: Any) -> int:
    """Compute and write every tile that some writer lacks, and give the classes that all tiles show, as bits."""
    records = [writer.finished_tiles() for writer in writers]
    todo = [window for window in windows if not all(window[:2] in record for record in records)]
    if len(todo) < len(windows):
        log.info("Resuming: %d of %d tiles are already written", len(windows) - len(todo), len(windows))
    results = _stored(run(_TileWork(compute, writers[0].layer, _encoders(writers)), todo), writers)
    return reduce(or_, [*records[0].values(), *(result.shown for result in results)], 0)


class _TileResult(NamedTuple):
    shown: int
    encoded: list[Any]
    summary: Any


@dataclass(frozen=True)
class _TileWork:
    """A worker's part: compute a tile, see which classes its `first` layer shows, and encode it for each output."""

    compute: Callable[[Window], Tile]
    first: Layer
    encoders: list[tuple[Layer, Path, Callable[[StoredTile], Any]]]
    summarise: Callable[[Window, Tile], Any] | None = None

    def __call__(self, window: Window) -> _TileResult:
        tile, encoded = self.compute(window), []
        shown = _classes_shown(tile[self.first.name], self.first)
        for layer, target, encode in self.encoders:
            with _writing(target):
                encoded.append(encode(StoredTile(window, _as_stored(tile[layer.name], layer), shown)))
        return _TileResult(shown, encoded, self.summarise(window, tile) if self.summarise else None)


def _encoders(writers: list[Writer]) -> list[tuple[Layer, Path, Callable[[StoredTile], Any]]]:
    return [(writer.layer, writer.target, writer.encode) for writer in writers]


def _stored(results: Any, writers: list[Writer]) -> Iterator[_TileResult]:
    """Pass on each result once the writers have it."""
    with closing(results):  # on a failure, workers stop before their files are removed
        for result in results:
            for writer, encoded in zip(writers, result.encoded, strict=True):
                with _writing(writer.target):
                    writer.write(encoded)
            yield result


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
        raise OSError(
            f"cannot write {store_url(path) or path} ({root_cause(error)}); check that its disk has room"
        ) from error
