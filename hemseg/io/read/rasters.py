"""Files that GDAL reads, as sources of bands."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any
from weakref import WeakSet

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from hemseg.errors import HemsegError
from hemseg.io.read.bands.dates import date_in_tags
from hemseg.io.read.blocks import MIB, Block, Invalid, Source, cache_shape, require_real, union
from hemseg.io.read.damage import check_dataset, damaged, strictly
from hemseg.io.read.stack import Band
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.sampling import sample_cells

log = logging.getLogger(__name__)

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp")
_PICTURE_DRIVERS = ("PNG", "GIF", "BMP")
#: The sources of a VRT that may be cut short without GDAL noticing.
_UNCHECKED_SUFFIXES = (".bsq", ".bil", ".bip", ".dat", ".img", ".envi", ".nc")
_REMOTE_ATTEMPTS = 3
_MAX_IDLE_HANDLES = 192  # below every system's limit on open files
_idle_handles: WeakSet = WeakSet()
#: GDAL remembers a source that failed to open by the memory address of its VRT, and then reads it as nodata without a
#: word. A VRT that has failed is never closed, so that no other can come to have its address.
_failed_vrts: list[rasterio.DatasetReader] = []
_gdal_cache = 0
_opening = Lock()  # warning filters are shared by all threads


def limit_gdal_cache(size: int = 32 * MIB) -> None:
    """Keep GDAL's cache at the most that was ever asked for here. Left alone it fills 5% of the machine's memory."""
    global _gdal_cache
    _gdal_cache = max(_gdal_cache, size)
    if "GDAL_CACHEMAX" not in os.environ and get_gdal_config("GDAL_CACHEMAX") != _gdal_cache:
        set_gdal_config("GDAL_CACHEMAX", _gdal_cache)


def is_address(path: str | os.PathLike) -> bool:
    """Whether this is a URL or one of GDAL's connection strings rather than a file's name."""
    return bool(re.match(r"/vsi|\w{2,}:", str(path))) and not Path(path).exists()


def without_query(address: object) -> str:
    """An address, or a message that holds one, without the query of a URL, which may be a credential."""
    return re.sub(r"(://[^\s?]*)\?[^\s}'\"]*", r"\1", str(address))


def file_name(path: object) -> str:
    return Path(without_query(path)).name


def root_cause(error: BaseException) -> str:
    return root_cause(error.__cause__) if error.__cause__ else str(error)


def open_quietly(path: str | Path, mode: str = "r", **options: Any) -> Any:
    """`rasterio.open`, without its warning about plain images."""
    if is_remote(path):  # a slow server must not hold up every other file
        return rasterio.open(path, mode, **options)
    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


@contextmanager
def _opening_errors(path: str | Path) -> Iterator[None]:
    try:
        with strictly():
            yield
    except GDAL_ERRORS as error:
        remedy = "check the address, and that it answers" if is_remote(path) else "it is damaged, or no image file"
        if Path(path).is_dir():
            remedy = f"it is a folder and no product, so name its files, as in {Path(path) / '*.tif'}"
        raise HemsegError(without_query(f"cannot open {path} as a raster ({error}); {remedy}")) from None


def open_dataset(path: str | Path) -> rasterio.DatasetReader:
    if not is_address(path) and not Path(path).exists():
        raise HemsegError(f"{path} does not exist; check its name and folder")
    with _opening_errors(path):
        return open_quietly(path)


def is_remote(address: str | Path) -> bool:
    return bool(re.search(r"://|/vsi(s3|gs|az|adls|oss|swift)", str(address)))


def files_behind(path: str | Path) -> tuple[Path, ...]:
    """A raster's file and sidecars, and for a VRT its sources, however deep."""
    with open_dataset(path) as dataset:
        return _files_of(dataset, set())


def _files_of(dataset: rasterio.DatasetReader, seen: set[Path]) -> tuple[Path, ...]:
    files = [file.resolve() for name in dataset.files if (file := _on_disk(name))]
    nested = [file for file in files[1:] if file.suffix.lower() == ".vrt" and file not in seen]
    seen.update(files)
    for file in nested:
        with open_dataset(file) as inner:
            files += _files_of(inner, seen)
    return tuple(dict.fromkeys(files))


def _on_disk(name: str) -> Path | None:
    """A file, or the archive that holds it."""
    if not (member := re.match(r"/vsi(?:zip|tar|gzip)/\{?([^}]*)", name)):
        return Path(name) if Path(name).exists() else None
    return next((path for path in (Path(member[1]), *Path(member[1]).parents) if path.is_file()), None)


def stamp(files: Sequence[Path]) -> str:
    """Text that changes when one of the files does."""
    return repr([(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files])


class RasterFile(Source):
    """A GDAL dataset. Threads take turns with a pool of handles, which are never pickled."""

    def __init__(self, dataset: rasterio.DatasetReader) -> None:
        self.address = dataset.name if is_address(dataset.name) else str(Path(dataset.name).absolute())
        self.name = file_name(dataset.name)
        for dtype in set(dataset.dtypes):
            require_real(self.name, "complex64" if dtype.startswith("complex") else dtype)
        self.dtype = np.result_type(*set(dataset.dtypes))
        self.mixed_types = len(set(dataset.dtypes)) > 1
        self.grid = _grid(dataset)
        self.remote = any(map(is_remote, (self.address, *dataset.files)))
        self.costly = (
            self.remote or dataset.driver.startswith("JP2") or any(f.lower().endswith(".jp2") for f in dataset.files)
        )
        self.virtual = dataset.driver == "VRT"
        self.pixel_bytes = dataset.count * self.dtype.itemsize
        self.block_shape = cache_shape(self._native_shape(dataset), self.grid, self.pixel_bytes)
        self.files = _files_of(dataset, set())
        check_dataset(dataset, () if "/vsi" in self.address else self.files)
        for source in (file for file in self.files if self.virtual and file.suffix.lower() in _UNCHECKED_SUFFIXES):
            with open_dataset(source) as part:
                check_dataset(part, (source,))
        self.stamp = stamp(self.files[:1])
        self._open_pool()
        self.alpha: int | None = None
        flags = dataset.mask_flag_enums[0]
        self.mask_band = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        if dataset.count > 1 and ColorInterp.alpha in dataset.colorinterp:
            self.alpha = _true_alpha(self, dataset.colorinterp.index(ColorInterp.alpha))
        self.masked = self.mask_band or self.alpha is not None

    def _native_shape(self, dataset: rasterio.DatasetReader) -> tuple[int, int]:
        if self.virtual:  # a VRT's own block size says nothing of its sources
            return (512, 512) if self.pixel_bytes <= 64 else (256, 256)
        return dataset.block_shapes[0]

    def _open_pool(self) -> None:
        self._failed = False
        self._idle: list[rasterio.DatasetReader] = []
        # A VRT's blocks straddle those of its sources, which GDAL caches for each handle apart: so use few handles.
        self._turn = Semaphore(max(1, (os.cpu_count() or 1) // 4)) if self.virtual else nullcontext()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open_pool()

    @contextmanager
    def _handle(self) -> Iterator[rasterio.DatasetReader]:
        with self._turn:
            try:
                dataset = self._idle.pop()
            except IndexError:
                source_rows = 1536 * min(self.grid.width, 12_000) * self.pixel_bytes if self.virtual else 0
                limit_gdal_cache(int(np.clip(source_rows, 32 * MIB, 256 * MIB)))
                dataset = open_quietly(self.address)
            try:
                yield dataset
            except BaseException:
                _failed_vrts.append(dataset) if self.virtual else dataset.close()
                raise
            if dataset in _idle_handles or len(_idle_handles) < _MAX_IDLE_HANDLES:
                _idle_handles.add(dataset)
                self._idle.append(dataset)

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        if self.files and not (self.files[0].exists() and stamp(self.files[:1]) == self.stamp):
            raise HemsegError(f"{self.address} has changed or gone since it was opened; open it again")
        numbers = [index + 1 for index in (indices if self.alpha is None else (*indices, self.alpha))]
        for attempts_left in reversed(range(_REMOTE_ATTEMPTS if self.remote else 1)):
            try:
                # GDAL keeps a reply that broke off as if it were whole, unless told to forget it with its handle.
                forget = {"CPL_VSIL_CURL_NON_CACHED": "/vsi"} if self.remote and self._failed else {}
                with strictly(**forget), self._handle() as dataset:
                    values, gaps = self._read(dataset, numbers, window)
                self._failed = False
                break
            except GDAL_ERRORS as error:
                self._failed = True
                if not self.remote:
                    raise damaged(self.address, root_cause(error)) from error
                if not attempts_left:
                    failure = f"cannot read {self.address} ({root_cause(error)}); check the connection, and try again"
                    raise HemsegError(without_query(failure)) from None
        return Block(values, gaps) if self.alpha is None else Block(values[:-1], union(gaps, values[-1] == 0))

    def _read(self, dataset: rasterio.DatasetReader, numbers: list[int], window: Window) -> Block:
        if self.mixed_types:
            values = np.stack([dataset.read(n, window=window.ranges, out_dtype=self.dtype) for n in numbers])
        else:
            values = dataset.read(numbers, window=window.ranges)
        return Block(values, dataset.read_masks(1, window=window.ranges) == 0 if self.mask_band else None)

    def fingerprint(self) -> str:
        return self.address + stamp(self.files)


def _grid(dataset: rasterio.DatasetReader) -> Grid:
    points, crs = dataset.gcps
    if points and dataset.transform.is_identity:
        return Grid(dataset.height, dataset.width, crs=crs or None, gcps=tuple(points), rpcs=dataset.rpcs)
    return Grid(dataset.height, dataset.width, dataset.transform, dataset.crs or None, rpcs=dataset.rpcs)


def _true_alpha(source: RasterFile, index: int) -> int | None:
    """`index`, unless that band holds measurements: GDAL tags any fourth 8-bit band as alpha."""
    grid = source.grid
    cells = [grid.whole] if grid.height * grid.width <= 1 << 22 else sample_cells(grid.whole, 16)
    other, alpha = np.hstack([source.load((0 if index else 1, index), cell).values.reshape(2, -1) for cell in cells])
    shown = alpha[alpha > 0]
    if shown.size:
        opaque = np.count_nonzero(shown == shown.max())
        is_alpha = opaque > shown.size / 5 and shown.size - opaque < alpha.size / 2
    else:
        is_alpha = other.min() == other.max()
    if not is_alpha:
        log.info("Band %d of %s is tagged as alpha but holds measurements, so it is a band", index + 1, source.name)
    return index if is_alpha else None


class _PalettedPicture(RasterFile):
    """The red, green and blue of a picture whose pixels are only places in a palette."""

    def __init__(self, dataset: rasterio.DatasetReader) -> None:
        super().__init__(dataset)
        palette = dataset.colormap(1)
        self.palette = np.array([palette.get(code, (0, 0, 0, 0)) for code in range(256)], np.uint8).T
        self.masked = True

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        (codes,), gaps = super().load((0,), window)
        return Block(self.palette[list(indices)][:, codes], union(gaps, self.palette[3, codes] == 0))


def raster_bands(path: str | Path, colours: bool) -> list[Band]:
    """Every band of a file, or of its subdatasets, but for true alpha. `colours` expands a picture's palette."""
    with _opening_errors(path), open_dataset(path) as dataset:  # GDAL opens sidecars only when it needs them
        if not dataset.count:
            if not dataset.subdatasets:
                raise HemsegError(f"{path} holds no raster bands; give an image file, such as a GeoTIFF")
            return [band for part in dataset.subdatasets for band in raster_bands(part, colours)]
        if dataset.driver in _PICTURE_DRIVERS and colours and dataset.colorinterp == (ColorInterp.palette,):
            picture = _PalettedPicture(dataset)
            return [Band(picture, channel) for channel in range(3)]
        source = RasterFile(dataset)
        date = next(filter(None, (date_in_tags(dataset.tags(ns=domain)) for domain in ("IMAGERY", "ENVI", None))), "")
        bad = _bad_bands(dataset)
        details = zip(dataset.descriptions, dataset.nodatavals, dataset.scales, dataset.offsets, strict=True)
        return [
            Band(
                *(source, index, (name or "").strip(), nodata, scale, offset),
                date=date_in_tags(dataset.tags(index + 1)) or date,
                units=units or "",
                invalid=Invalid(low=np.inf) if index in bad else Invalid(),
            )
            for index, ((name, nodata, scale, offset), units) in enumerate(zip(details, dataset.units, strict=True))
            if index != source.alpha
        ]


def _bad_bands(dataset: rasterio.DatasetReader) -> set[int]:
    """The bands with a 0 in ENVI's bad-band list."""
    marks = re.findall(r"[\d.e+-]+", dataset.tags(ns="ENVI").get("bbl", ""))
    return {index for index, mark in enumerate(marks) if not float(mark)} if len(marks) == dataset.count else set()
