"""Grids and layers in xarray's and CF's terms, both ways."""

import json
import logging
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import rioxarray  # noqa: F401 (adds .rio)
import xarray as xr
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC

from hemseg.errors import HemsegError
from hemseg.io import legends
from hemseg.tiling.grid import Grid
from hemseg.tiling.job import Layer

log = logging.getLogger(__name__)

Labelled = xr.DataArray | xr.Dataset
GRID_MAPPING = "spatial_ref"
_AXIS_NAMES = {
    "Y": ("y", "lat", "latitude", "northing", "row", "rows", "line", "height"),
    "X": ("x", "lon", "long", "longitude", "easting", "col", "cols", "column", "sample", "width"),
}
_METRES = {"km": 1000, "kilometer": 1000, "kilometre": 1000}
_NOT_SPATIAL = ("band", "bands", "time", "variable", "channel", "wavelength", "class")


def spatial_dims(data: Labelled) -> tuple[Hashable, Hashable]:
    """The (y, x) dimensions: by name or CF axis, or else the last two that are no band or time axis."""
    arrays = [data] if isinstance(data, xr.DataArray) else list(data.data_vars.values())
    dims = max(
        (array.dims for array in arrays), key=lambda dims: (_named_axes(data, dims) is not None, len(dims)), default=()
    )
    others = [dim for dim in dims if str(dim).lower() not in _NOT_SPATIAL]
    if axes := _named_axes(data, dims):
        return axes
    if len(others) < 2:
        raise HemsegError(f"found the dimensions {dims}, but a scene needs two spatial ones; name them y and x")
    return others[-2], others[-1]


def _named_axes(data: Labelled, dims: tuple[Hashable, ...]) -> tuple[Hashable, Hashable] | None:
    found = []
    for axis, names in _AXIS_NAMES.items():
        marked = [dim for dim in dims if dim in data.coords and data[dim].attrs.get("axis") == axis]
        found += (marked or [dim for name in names for dim in dims if str(dim).lower() == name])[:1]
    return (found[0], found[1]) if len(found) == 2 else None


def with_grid_mapping(data: Labelled) -> Labelled:
    """Unless told otherwise, xarray opens the variable that holds the CRS as data, where bands cannot see it."""
    data = data.copy()
    arrays = (
        [data.variable] if isinstance(data, xr.DataArray) else [array.variable for array in data.data_vars.values()]
    )
    named = {GRID_MAPPING}
    for variable in arrays:
        for notes in (variable.attrs, variable.encoding):
            # CF's long form names coordinates after each mapping: "crs: x y wgs84: lat lon".
            pairs = re.findall(r"(\S+)\s*:((?:\s+[^\s:]+(?![^\s]|\s*:))*)", str(notes.get("grid_mapping", "")))
            if pairs:
                notes["grid_mapping"] = max(pairs, key=lambda pair: len({*pair[1].split()} & {*variable.dims}))[0]
            named.add(notes.get("grid_mapping", GRID_MAPPING))
    return (
        data if isinstance(data, xr.DataArray) else data.set_coords([name for name in data.data_vars if name in named])
    )


def read_grid(data: Labelled) -> Grid:
    """Coordinates decide, since slicing keeps them true. The stored transform only adds what they cannot say."""
    y, x = spatial_dims(data)
    data = with_grid_mapping(data)
    if isinstance(data, xr.Dataset):
        arrays = [array for array in data.data_vars.values() if {y, x} <= set(array.dims)]
        data = max(arrays, key=lambda array: "grid_mapping" in {*array.attrs, *array.encoding})
    shape = data.sizes[y], data.sizes[x]
    mapping = data.coords[data.rio.grid_mapping].attrs if data.rio.grid_mapping in data.coords else {}
    stored = stored_transform(mapping) or Affine.identity()
    crs = data.rio.crs or _other_crs(data)
    points = data.rio.get_gcps() if "gcps" in mapping else None
    rpcs = RPC(**json.loads(mapping["rpcs"])) if "rpcs" in mapping else None
    if (points or rpcs) and stored.is_identity:
        part = _fit(data, "row", "column", stored) or stored
        moved = (GroundControlPoint(*(~part * (p.col, p.row))[::-1], p.x, p.y, p.z, p.id, p.info) for p in points or ())
        return Grid(*shape, crs=crs, gcps=tuple(moved), rpcs=rpcs and _rpcs_of_part(rpcs, part))
    if stored.b or stored.d:
        return Grid(*shape, stored * (_fit(data, "row", "column", Affine.identity()) or Affine.identity()), crs)
    data = data.assign_coords(
        {dim: _centres(data, dim, axis, crs, mapping) for axis, dim in enumerate((x, y)) if dim in data.coords}
    )
    if transform := _fit(data, y, x, stored):
        return Grid(*shape, transform, crs, rpcs=rpcs if transform == stored else None)
    log.warning("The coordinates %s and %s are not evenly spaced, so the pixels count as not georeferenced", y, x)
    return Grid(*shape)


def _rpcs_of_part(rpcs: RPC, part: Affine) -> RPC:
    """The camera model of a slice, whose pixels `part` takes to the whole image's. RPCs count from pixel centres."""
    if part.is_identity:
        return rpcs
    terms = rpcs.to_dict()
    for axis, step, start in (("line", part.e, part.f), ("samp", part.a, part.c)):
        terms[f"{axis}_off"] = (terms[f"{axis}_off"] + 0.5 - start) / step - 0.5
        terms[f"{axis}_scale"] /= step
    return RPC(**terms)


def _centres(data: xr.DataArray, dim: Hashable, axis: int, crs: CRS | None, mapping: Mapping) -> np.ndarray:
    """The coordinates of pixel centres along x (`axis` 0) or y (1), unpacked and in the units of the CRS."""
    values, attrs = data[dim].to_numpy(), data[dim].attrs
    if values.dtype.kind not in "iuf":
        return values
    if "scale_factor" in attrs or "add_offset" in attrs:
        values = values * float(attrs.get("scale_factor", 1)) + float(attrs.get("add_offset", 0))
    unit = str(attrs.get("units", "")).casefold().removesuffix("s")
    # A geostationary satellite's coordinates are scan angles.
    metres = mapping.get("perspective_point_height") if unit in ("rad", "radian") else _METRES.get(unit)
    if metres and crs and crs.is_projected and not np.isclose(metres, crs.linear_units_factor[1]):
        values = values * (float(metres) / crs.linear_units_factor[1])
    if "epsg" in data.coords and len(values) > 1:  # stackstac labels a pixel by its top left corner, unless told not to
        cube = data.attrs.get("transform") or stored_transform(mapping)
        step, start = (cube[4 * axis], cube[3 * axis + 2]) if cube else (values[1] - values[0], 0)
        if abs(((values[0] - start) / step + 0.5) % 1 - 0.5) < 0.01:
            values = values + abs(step) / 2 * (1, -1)[axis]
    return values


def stored_transform(attributes: Mapping[Any, Any]) -> Affine | None:
    numbers = attributes.get("GeoTransform")
    return (
        None
        if numbers is None
        else Affine.from_gdal(*map(float, numbers.split() if isinstance(numbers, str) else numbers))
    )


def _other_crs(data: xr.DataArray) -> CRS | None:
    """The CRS as GDAL notes it in a Zarr store, or as stackstac does in a coordinate."""
    note = data.attrs.get("_CRS", {})
    if text := note.get("wkt") or note.get("url"):
        return CRS.from_user_input(text)
    return CRS.from_epsg(int(data["epsg"])) if "epsg" in data.coords and not data["epsg"].ndim else None


def _fit(data: xr.DataArray, y: Hashable, x: Hashable, stored: Affine) -> Affine | None:
    """The transform that puts pixel centres on these coordinates; None if none does."""
    axes = []
    for name, step, start in ((x, stored.a, stored.c), (y, stored.e, stored.f)):
        if name in data.coords and data[name].ndim == 1 and data[name].size and data[name].dtype.kind in "iuf":
            centres = data[name].to_numpy()
            places, rounding = np.arange(len(centres)) + 0.5, 2 * float(np.spacing(np.abs(centres).max()))
            if np.abs(start + step * places - centres).max() > 1e-4 * abs(step) + rounding:
                step = (float(centres[-1]) - float(centres[0])) / (len(centres) - 1) if len(centres) > 1 else step
                start = float(centres[0]) - step / 2
            if not step or np.abs(start + step * places - centres).max() > 0.1 * abs(step) + rounding:
                return None
        axes.append((step, start))
    return Affine(axes[0][0], 0, axes[0][1], 0, *axes[1])


def grid_coordinates(grid: Grid) -> xr.Dataset:
    """A dataset of nothing but the coordinates that describe `grid`."""
    rows, columns, transform = np.arange(grid.height) + 0.5, np.arange(grid.width) + 0.5, grid.transform
    upright = not (transform.b or transform.d or grid.gcps or (grid.rpcs and transform.is_identity))
    if upright:
        frame = xr.Dataset(coords={"y": transform.f + transform.e * rows, "x": transform.c + transform.a * columns})
    else:  # no axis has map coordinates; these let a slice keep its place
        frame = xr.Dataset(coords={"row": ("y", rows), "column": ("x", columns)})
    if grid.gcps:
        frame = frame.rio.write_gcps(list(grid.gcps), grid.crs)
    elif grid.crs:
        frame = frame.rio.write_crs(grid.crs)
    if upright and grid.crs:
        frame = frame.rio.write_coordinate_system()
    elif upright:  # or GDAL ignores the coordinates
        for name in "xy":
            frame[name].attrs.update(axis=name.upper(), standard_name=f"projection_{name}_coordinate")
    frame = frame.rio.write_transform(transform)
    if grid.rpcs:
        frame[GRID_MAPPING].attrs["rpcs"] = json.dumps(grid.rpcs.to_dict())
    return frame


def layer_coordinates(grid: Grid, layer: Layer) -> xr.Dataset:
    frame = grid_coordinates(grid).assign_coords({layer.axis: list(layer.bands)} if layer.bands else {})
    for coordinate in frame.coords.values():
        coordinate.encoding["_FillValue"] = None
    return frame.assign_attrs(Conventions="CF-1.9")


def layer_dims(layer: Layer, y: Hashable = "y", x: Hashable = "x") -> tuple[Hashable, ...]:
    return (layer.axis, y, x) if layer.bands else (y, x)


def layer_attributes(layer: Layer) -> dict[str, Any]:
    # rioxarray would take a long_name for the name of every band.
    title = {"description" if layer.bands else "long_name": layer.description}
    return title | (legends.cf_flags(layer.legend) if layer.legend else {})


def stored_attributes(layer: Layer, frame: xr.Dataset) -> dict[str, Any]:
    """The attributes of a layer's variable in a file, but for its fill value."""
    extra = " ".join(str(name) for name in frame.coords if name not in frame.dims)
    packing = {"scale_factor": np.float32(layer.precision)} if layer.precision else {}
    return layer_attributes(layer) | packing | {"grid_mapping": GRID_MAPPING, "coordinates": extra}
