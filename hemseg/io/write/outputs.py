"""Run a job once, and write its layers to files."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import reduce
from importlib.util import find_spec
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hemseg.errors import HemsegError, import_extra
from hemseg.io.read.rasters import GDAL_ERRORS, root_cause
from hemseg.io.write.geotiff import GeoTiffWriter
from hemseg.io.write.targets import appearing_together, check_targets
from hemseg.io.write.writers import Writer
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer, Tile

if TYPE_CHECKING:
    from hemseg.io.write.zarr_stores import PartialStore

log = logging.getLogger(__name__)

_GEOTIFF = (".tif", ".tiff")
#: The other suffixes, with the module and the extra that each needs.
_EXTRAS = {".zarr": ("zarr", "zarr"), ".nc": ("netCDF4", "netcdf")}


def check_formats(paths: Any) -> None:
    """Refuse an unknown suffix, or a format whose extra is missing. Takes paths, or a mapping to them."""
    for path in filter(None, paths.values() if isinstance(paths, Mapping) else paths):
        suffix = Path(path).suffix.lower()
        if suffix not in (*_GEOTIFF, *_EXTRAS):
            raise HemsegError(f"cannot tell a raster format from the name {path}; end it in .tif, .zarr or .nc")
        if suffix in _EXTRAS and find_spec(_EXTRAS[suffix][0]) is None:
            import_extra(*_EXTRAS[suffix])


def write_job(job: Job, paths: Mapping[str, Path], description: str) -> set[int]:
    """Write the named layers in one pass over the tiles, replacing what is there. None appears until all are whole.

    Returns the codes that the first layer shows, if it has a legend.
    """
    targets = {name: Path(path) for name, path in paths.items()}
    check_formats(targets)
    check_targets(targets.values(), getattr(job.scene, "sources", ()), overwrite=True)
    layers = {layer.name: layer for layer in job.layers}
    with ExitStack() as stack:
        drafts = dict(zip(targets, stack.enter_context(appearing_together([*targets.values()])), strict=True))
        stores: dict[str, PartialStore] = {}
        writers: dict[str, Writer] = {}
        for name, path in targets.items():
            with _writing(path):
                if path.suffix.lower() == ".zarr":
                    from hemseg.io.write.zarr_stores import resuming

                    stores[name] = stack.enter_context(resuming(job, layers[name], path))
                else:
                    writers[name] = stack.enter_context(closing(_writer(job, layers[name], drafts[name])))
        shown = _run(_TileWork(job, tuple(layers[name] for name in targets), stores), writers, targets, description)
        for name, writer in writers.items():
            with _writing(targets[name]):
                writer.finish()
        for name, store in stores.items():
            with _writing(targets[name]):
                store.finish(drafts[name])
    legend = layers[next(iter(targets))].legend
    return {code for index, code in enumerate(legend.codes if legend else ()) if shown >> index & 1}


def _writer(job: Job, layer: Layer, draft: Path) -> Writer:
    if draft.suffix.lower() in _GEOTIFF:
        return GeoTiffWriter(job, layer, draft)
    from hemseg.io.write.netcdf import NetCdfWriter

    return NetCdfWriter(job, layer, draft)


@dataclass(frozen=True)
class _TileWork:
    """A worker's part: compute a tile, pack it, and write it to the Zarr stores. Other layers go back to the caller."""

    job: Job
    layers: tuple[Layer, ...]
    stores: "dict[str, PartialStore]"

    def __call__(self, window: Window) -> tuple[int, Tile]:
        tile = self.job.compute(window)
        shown = _classes_shown(tile[self.layers[0].name], self.layers[0])
        stored = {layer.name: _as_stored(tile[layer.name], layer) for layer in self.layers}
        for name, store in self.stores.items():
            with _writing(store.target):
                store.write(window, stored.pop(name), shown)
        return shown, stored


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


def _run(work: _TileWork, writers: Mapping[str, Writer], targets: Mapping[str, Path], description: str) -> int:
    windows = work.job.windows()
    records = [store.finished() for store in work.stores.values()]
    # GeoTIFF and NetCDF start from nothing, so with one of them every tile is needed again.
    todo = [window for window in windows if writers or not all(window[:2] in record for record in records)]
    if len(todo) < len(windows):
        log.info("Resuming: %d of %d tiles are already written", len(windows) - len(todo), len(windows))
    shown = reduce(or_, (classes for record in records for classes in record.values()), 0)
    results: Any = map_tiles(work, todo, description)
    with closing(results):  # on a failure, workers stop before their files are removed
        for window, (classes, tile) in zip(todo, results, strict=True):
            shown |= classes
            for name, values in tile.items():
                with _writing(targets[name]):
                    writers[name].write(window, values)
    if not shown:
        raise HemsegError(f"every pixel of {work.job.scene.name} is nodata; check --nodata, --mask and --bands")
    return shown


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, *GDAL_ERRORS) as error:  # netCDF4 raises RuntimeError
        raise OSError(f"cannot write {path} ({root_cause(error)}); check that its disk has room") from error
