"""Count maps that are xarray objects, which Dask may have yet to compute."""

from itertools import accumulate, pairwise, product
from typing import Any, TypeVar

import numpy as np

from hemseg.assessment.counting import TILE, Counts, MapCounter, TileCounts
from hemseg.errors import HemsegError
from hemseg.io.labels.maps import ClassMap, open_map
from hemseg.io.read.adapters import as_scene, is_xarray
from hemseg.samples.placement import coincide
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

Raster = TypeVar("Raster", ClassMap, Scene)


def open_probabilities(source: Any, classes: ClassMap) -> Scene:
    """A map's probabilities, from a file, an array or a `segment` result."""
    bands = source["probability"] if "probability" in getattr(source, "data_vars", ()) else source
    return on_grid_of(classes, as_scene(bands, screen=False))


def split_result(data: Any) -> tuple[Any, Any]:
    """The labels and the probabilities of a `segment` result. Anything else is labels alone."""
    if is_xarray(data) and "label" in getattr(data, "data_vars", ()):
        return data["label"], data.get("probability")
    return data, None


def on_grid_of(classes: ClassMap, other: Raster) -> Raster:
    if not coincide(other.grid, classes.grid):
        a, b = (
            f"{each.width} × {each.height} px from {each.transform * (0, 0)}" for each in (other.grid, classes.grid)
        )
        raise HemsegError(f"{other.name} ({a}) is not on the grid of {classes.name} ({b}); resample it to that grid")
    return other


def count_once(counter: MapCounter, labels: Any, classes: ClassMap, probabilities: Scene | None = None) -> Counts:
    """Count the map opened from `labels`. A lazy one takes one graph, so that each chunk is inferred only once."""
    if not is_xarray(labels) or getattr(labels, "variable", None) is None or labels.chunks is None:
        return counter.run(classes, probabilities)
    import dask

    from hemseg.io.read.coordinates import spatial_dims

    codes = labels.transpose(..., *spatial_dims(labels)).data.reshape(counter.grid.shape)
    spans = (pairwise([0, *accumulate(sizes)]) for sizes in codes.chunks)
    windows = [Window(top, left, bottom, right) for (top, bottom), (left, right) in product(*spans)]
    # Optimising each array apart would fuse the shared tasks into both.
    blocks = codes.to_delayed(optimize_graph=False).ravel()
    if probabilities is not None and probabilities.chunked is not None:
        bands = probabilities.chunked.rechunk((-1, *codes.chunks)).to_delayed(optimize_graph=False).ravel()
    else:
        bands = [dask.delayed(probabilities, traverse=False)] * len(blocks)
    shared = dask.delayed((counter, labels.attrs, labels.encoding), traverse=False)
    tasks = [dask.delayed(_count_chunk)(shared, *each) for each in zip(windows, blocks, bands, strict=True)]
    return Counts(counter.thumbnail_grid, (tile for chunk in dask.compute(*tasks) for tile in chunk))


def _count_chunk(
    shared: tuple[MapCounter, dict, dict], window: Window, block: np.ndarray, probabilities: np.ndarray | Scene | None
) -> list[TileCounts]:
    import xarray as xr

    (counter, attributes, encoding), counted = shared, []
    chunk = open_map(xr.DataArray(xr.Variable(("y", "x"), block, attributes, encoding)))
    codes = chunk.read(chunk.grid.whole)
    for tile in (each.overlap(window) for each in counter.grid.tiles(TILE, touching=window)):
        place = tile.within(window)
        if isinstance(probabilities, Scene):
            values: np.ndarray | None = probabilities.read(tile)
        else:
            values = None if probabilities is None else probabilities[:, *place]
        counted.append(counter.count(tile, codes[place], values))
    return counted
