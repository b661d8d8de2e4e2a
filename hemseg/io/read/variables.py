"""xarray variables, in memory, on Dask or in a NetCDF file or Zarr store, as sources of bands."""

import re
import sys
import warnings
from collections.abc import Hashable
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr
from affine import Affine
from dask.array.utils import meta_from_array
from dask.base import tokenize

from hemseg.errors import HemsegError, import_extra
from hemseg.io.read.bands.dates import date_in, date_in_tags
from hemseg.io.read.bands.names import common_name
from hemseg.io.read.blocks import Block, Invalid, MemorySource, Source, as_slice, cache_shape, require_real, unmasked
from hemseg.io.read.coordinates import Labelled, read_grid, spatial_dims, stored_transform, with_grid_mapping
from hemseg.io.read.damage import check_netcdf, damaged
from hemseg.io.read.fill.search import Fill
from hemseg.io.read.rasters import stamp
from hemseg.io.read.stack import Band
from hemseg.tiling.grid import Grid, Window

_STOCK_NAMES = (None, "__xarray_dataarray_variable__", "band_data")
_COORDINATE_NAMES = ("lat", "latitude", "lon", "longitude")


class LazyVariable(Source):
    """A variable that is read or computed on demand. Every dimension but y and x counts as bands."""

    def __init__(self, name: str, variable: xr.Variable, dims: tuple[Hashable, Hashable], grid: Grid) -> None:
        require_real(name, variable.dtype)
        self.name, self.variable, self.dims, self.grid = name, variable, dims, grid
        unsigned = variable.dtype.kind == "i" and str(variable.attrs.get("_Unsigned")).lower() == "true"
        self.dtype = np.dtype(f"u{variable.dtype.itemsize}") if unsigned else variable.dtype
        self.count = prod(size for dim, size in variable.sizes.items() if dim not in dims)
        self.masked = variable.chunks is not None and np.ma.isMaskedArray(meta_from_array(variable.data))
        self.on_cluster = _is_on_cluster(variable)
        stored = variable.encoding.get("preferred_chunks", {})
        chunks = {dim: max(sizes) for dim, sizes in variable.chunksizes.items()} or stored
        height, width = (int(np.max(chunks.get(dim, 512))) for dim in dims)
        # A worker that waited for another's block would hold the very thread that is needed to compute it.
        if not self.on_cluster:
            self.block_shape = cache_shape((height, width), grid, self.count * self.dtype.itemsize)
        #: Whether rows are stored from south to north, and read the other way.
        self.flipped = False

    def cube(self, variable: xr.Variable) -> Any:
        """The (band, y, x) NumPy or Dask array of this variable, or of a part of it."""
        array = variable.transpose(..., *self.dims).data
        return array.reshape(-1, *array.shape[-2:]).astype(self.dtype, copy=False)

    def load(self, indices: tuple[int, ...], window: Window) -> Block:
        if self.flipped:
            window = window._replace(top=self.grid.height - window.bottom, bottom=self.grid.height - window.top)
        part = self.variable.isel(dict(zip(self.dims, window.slices, strict=True)))
        # Only the box of dates and bands that holds the wanted ones is read.
        axes = {dim: size for dim, size in part.sizes.items() if dim not in self.dims}
        steps = np.array(np.unravel_index(indices, tuple(axes.values()) or (1,)))
        first, last = steps.min(1), steps.max(1) + 1
        part = part.isel({dim: slice(*span) for dim, span in zip(axes, zip(first, last, strict=True), strict=False)})
        try:
            array = self._compute(self.cube(part)) if part.chunks else self.cube(part.load())
        except (OSError, RuntimeError) as error:
            if not self.address:
                raise
            raise damaged(self.address, error) from error
        places = np.ravel_multi_index(tuple(steps - first[:, None]), tuple(last - first)).tolist()
        return unmasked(array[as_slice(places), :: -1 if self.flipped else 1])

    def _compute(self, array: Any) -> np.ndarray:
        """In the calling thread, which is one of many already, unless the chunks live on a cluster."""
        return array.compute(scheduler=sys.modules["distributed"].get_client() if self.on_cluster else "synchronous")

    def fingerprint(self) -> str:
        if not self.files:
            return self.address + self.name if self.address else tokenize(self.variable)
        return self.name + stamp([*self.files, *sorted(self.files[0].rglob("*"))])


def _is_on_cluster(variable: xr.Variable) -> bool:
    if "distributed" not in sys.modules or not variable.chunks:
        return False
    layers = [list(layer.values()) for layer in variable.data.dask.layers.values() if layer.is_materialized()]
    return bool(sys.modules["distributed"].futures_of(layers))


def variable_bands(data: Labelled, name: str, stored: bool = False) -> list[Band]:
    """The bands of a DataArray, or of each variable in a Dataset that spans the grid. `stored` ones are in a file."""
    dims, grid, data = spatial_dims(data), read_grid(data), with_grid_mapping(data)
    if 0 in data.sizes.values():
        raise HemsegError(f"{name} is empty: its sizes are {dict(data.sizes)}; check the selection that made it")
    if isinstance(data, xr.DataArray):
        return _bands(data, name, dims, grid, False, stored)
    arrays = [a for a in data.data_vars.values() if set(dims) <= set(a.dims) and a.dtype.kind not in "OSUMm"]
    return [band for a in arrays for band in _bands(a, f"{name}:{a.name}", dims, grid, len(arrays) > 1, stored)]


def _bands(
    array: xr.DataArray, name: str, dims: tuple[Hashable, Hashable], grid: Grid, prefixed: bool, stored: bool
) -> list[Band]:
    lazy = LazyVariable(name, array.variable, dims, grid)
    # An array that xarray opened from a file reads on demand, and says where from.
    in_memory = not array.chunks and "source" not in array.encoding and not stored
    source = MemorySource(name, lazy.cube(array.variable), grid) if in_memory else lazy
    source.attributes = attrs = array.attrs
    source.encoded_nodata = array.encoding.get("_FillValue")
    scales = _per_band(array, "scales", lazy.count) or [attrs.get("scale_factor", 1)] * lazy.count
    offsets = _per_band(array, "offsets", lazy.count) or [attrs.get("add_offset", 0)] * lazy.count
    nodata = _nodata(array, source.dtype)
    like = Band(
        *(source, 0, "", nodata[0] if nodata else None),
        units=str(attrs.get("units", "")),
        invalid=Invalid(tuple(nodata[1:]), *_valid_range(array, source.dtype)),
        default="flag_masks" not in attrs and str(array.name).casefold() not in _COORDINATE_NAMES,
        fill=Fill() if str(attrs.get("nodata")) == "none" else None,
    )
    labels = (_along_bands(array, dims, key) for key in ("common_name", "side", "date", "time"))
    details = zip(_names(array, dims, lazy.count, prefixed), scales, offsets, *labels, strict=True)
    return [
        replace(
            like,
            index=index,
            name=text,
            scale=float(scale),
            offset=float(offset),
            common_name=common_name(str(common)),
            side=side is True,
            date=date_in(f"{day} {time}") or date_in_tags(attrs),
        )
        for index, (text, scale, offset, common, side, day, time) in enumerate(details)
    ]


def _along_bands(array: xr.DataArray, dims: tuple[Hashable, Hashable], name: str) -> list:
    """A coordinate's value for each band; None if there is no such coordinate."""
    axes = {dim: size for dim, size in array.sizes.items() if dim not in dims}
    if name not in array.coords or not set(array[name].dims) <= set(axes):
        return [None] * prod(axes.values())
    values = array[name].variable.set_dims(axes).to_numpy().ravel()
    return (values.astype(str) if values.dtype.kind == "M" else values).tolist()


def _nodata(array: xr.DataArray, dtype: np.dtype) -> list[float]:
    """CF's `missing_value` may list several values, and stand beside `_FillValue`."""
    found: list[float] = []
    for key in ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals"):
        values = np.ravel(array.attrs.get(key, ()))[: None if key == "missing_value" else 1]
        if values.dtype.kind in "iuf" and (key == "missing_value" or not found):
            found += (values if dtype == array.dtype else values.astype(dtype))[~np.isnan(values)].tolist()
    return list(dict.fromkeys(map(float, found)))


def _valid_range(array: xr.DataArray, dtype: np.dtype) -> tuple[float, float]:
    """CF's limits, in the units of the array's values, which xarray may have unpacked while it left the limits."""
    attrs, encoding = array.attrs, array.encoding
    given = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
    ends = [None if end is None else np.asarray(end) for end in (given if np.size(given) == 2 else ())]
    kinds = {end.dtype.kind for end in ends if end is not None}
    if not kinds or not kinds <= set("iuf"):
        return -np.inf, np.inf
    if dtype != array.dtype:  # unsigned values in a signed type
        ends = [end if end is None or end.dtype.kind == "f" else end.astype(dtype) for end in ends]
    limits = np.array([side * np.inf if end is None else end for side, end in zip((-1, 1), ends, strict=True)], float)
    if "f" not in kinds and dtype.kind == "f":
        limits = (limits + np.array([-0.5, 0.5])) * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
    elif "f" in kinds and dtype.kind != "f" and "scale_factor" in attrs:  # against CF, but common: unpacked limits
        unpacked = (limits - attrs.get("add_offset", 0)) / attrs["scale_factor"]
        fits = np.abs(unpacked[np.isfinite(unpacked)]).max() <= np.iinfo(dtype).max + 0.5
        limits = np.rint(unpacked) if fits else limits
    return float(limits.min()), float(limits.max())


def _per_band(array: xr.DataArray, key: str, count: int) -> list | None:
    """An attribute that rioxarray lists by the file's band numbers, for the bands that the array still has."""
    listed = array.attrs.get(key)
    if not isinstance(listed, list | tuple | np.ndarray):
        return None
    numbers: Any = np.ravel(array.coords["band"]) if "band" in array.coords else np.empty(0)
    if numbers.dtype.kind in "iu" and len(numbers) == count and 1 <= numbers.min() <= numbers.max() <= len(listed):
        return [listed[number - 1] for number in numbers.tolist()]
    return list(listed) if len(listed) == count else None


def _names(array: xr.DataArray, dims: tuple[Hashable, Hashable], count: int, prefixed: bool) -> list[str]:
    axes = [_axis_labels(array, dim) for dim in array.dims if dim not in dims]
    if not (prefixed or any(named for named, _ in axes)):
        if listed := _per_band(array, "long_name", count):
            return [str(name or "") for name in listed]
        if count == 1 and "band" in array.coords and array["band"].dtype.kind in "OU":
            return [str(array["band"].item())]
        return [str(array.name) if count == 1 and array.name not in _STOCK_NAMES else ""] * count
    prefix = [str(array.name)] * prefixed
    varying = [labels for _, labels in axes if len(labels) > 1 or not prefixed]
    return [" ".join([*prefix, *labels]) for labels in product(*varying)]


def _axis_labels(array: xr.DataArray, dim: Hashable) -> tuple[bool, list[str]]:
    """Whether the axis is more than numbered, and a label for each step."""
    values = array[dim].to_numpy()
    if values.dtype.kind == "M":
        days = np.datetime_as_string(values, "D")
        return True, (days if len(set(days)) == len(days) else np.datetime_as_string(values, "s")).tolist()
    return values.dtype.kind not in "iu", values.astype(str).tolist()


def stored_bands(path: Path, url: str = "") -> list[Band]:
    """The bands of a NetCDF file or a Zarr store of either format, which is on object storage if it has a `url`."""
    data = _open_stored(path, url)
    bands = variable_bands(data, path.name, stored=True)
    if not bands:
        raise HemsegError(f"{path} has no numeric variable on a grid; give a file of images")
    grid = bands[0].source.grid
    # GDAL stores NetCDF rows from the south and shows them from the north; so a converted file keeps its grid.
    flipped = path.is_file() and bool(grid.crs) and grid.transform.e > 0 and not _states_south_up(data)
    for source in {band.source for band in bands}:
        source.address, source.files, source.costly = url or str(path), () if url else (path.resolve(),), bool(url)
        if flipped and isinstance(source, LazyVariable):
            source.flipped = True
            source.grid = replace(grid, transform=grid.transform * Affine(1, 0, 0, 0, -1, grid.height))
    return bands


def _states_south_up(data: xr.Dataset) -> bool:
    transforms = (stored_transform(variable.attrs) for variable in data.variables.values())
    return any(transform and transform.e > 0 for transform in transforms)


def _open_stored(path: Path, url: str) -> xr.Dataset:
    is_store = bool(url) or path.is_dir()
    options: dict[str, Any] = {"engine": "zarr", "consolidated": False} if is_store else {"engine": "netcdf4"}
    if url:  # fsspec would reuse an earlier connection, and the listings that it remembers
        options["storage_options"] = {"skip_instance_cache": True}
    import_extra(*(("zarr", "zarr") if is_store else ("netCDF4", "netcdf")))
    if path.is_file():
        check_netcdf(path)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Object at pam.aux.xml")
            data = xr.open_dataset(
                url or path.resolve(), mask_and_scale=False, decode_timedelta=False, cache=False, **options
            )
        spatial_dims(data)
    except ImportError as error:
        raise HemsegError(f"cannot open {url or path}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HemsegError(
            f"cannot open {url or path} as a scene ({error}); either it is damaged or incomplete, "
            "or it lacks variables with named dimensions at its top level"
        ) from error
    if is_store:  # its variables come in whatever order their folders are listed
        data = data[sorted(data.data_vars, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), str(name)))]
    # For a store with its bands last, GDAL notes the CRS only in this file.
    if (path / "pam.aux.xml").is_file() and (wkt := ElementTree.parse(path / "pam.aux.xml").findtext("Array/SRS")):
        for variable in data.data_vars.values():
            variable.attrs.setdefault("_CRS", {"wkt": wkt})
    return data
