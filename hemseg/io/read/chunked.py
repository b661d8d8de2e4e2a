"""Scenes whose pixels are Dask arrays, and jobs as Dask graphs."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, product
from math import isqrt
from operator import getitem
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from hemseg.io.read.blocks import MIB
from hemseg.io.read.stack import Band, BandStack, MemorySource
from hemseg.io.read.variables import LazyVariable
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Layer, Tile
from hemseg.tiling.scene import Scene

_CHUNK_BYTES = 128 * MIB


class ChunkedStack(BandStack):
    """Bands of which some are Dask arrays."""

    @cached_property
    def chunked(self) -> da.Array:
        cubes = [_cube(source) for source in self.origins]
        # Sources are left out, for a task must not hold the graph that it is part of.
        recipe = [(self.origins.index(b.source), b.index, b.nodata, b.scale, b.offset) for b in self.members]
        collar: Any = ()
        if self.may_have_collar:
            corners = [cube[:, :: max(1, self.grid.height - 1), :: max(1, self.grid.width - 1)] for cube in cubes]
            collar = dask.delayed(_collar)(recipe, self.grid.crs, *corners)
        axes = [item for number, cube in enumerate(cubes) for item in (cube, (f"band {number}", "y", "x"))]
        return da.blockwise(
            *(_decode, ("band", "y", "x"), *axes),
            **{"recipe": recipe, "collar": collar, "new_axes": {"band": len(self.bands)}, "concatenate": True},
            meta=np.empty((0, 0, 0), np.float32),
            name=f"scene-{uuid4().hex}",
        )


def _cube(source: Any) -> da.Array:
    if isinstance(source, LazyVariable):
        return source.cube(source.variable if source.variable.chunks else source.variable.chunk("auto"))
    return da.from_array(source.array, name=False)


def _in_memory(cubes: Sequence[np.ndarray], recipe: list[tuple], crs: Any = None) -> BandStack:
    grid = Grid(cubes[0].shape[1], cubes[0].shape[2], crs=crs)
    sources = [MemorySource("the array", cube, grid) for cube in cubes]
    return BandStack("the array", grid, [Band(sources[origin], index, "", *rest) for origin, index, *rest in recipe])


def _collar(recipe: list[tuple], crs: Any, *corners: np.ndarray) -> tuple[float, ...]:
    return _in_memory(corners, recipe, crs).collar


def _decode(*cubes: np.ndarray, recipe: list[tuple], collar: tuple[float, ...]) -> np.ndarray:
    scene = _in_memory(cubes, recipe)
    scene.known_collar = collar
    return scene.read(scene.grid.whole)


def scene_array(scene: Scene, chunks: Any) -> da.Array:
    """A scene's (band, y, x) values. `scene_behind` knows the array for as long as nothing is done to it."""
    name, shape = f"open-scene-{uuid4().hex}", (len(scene.bands), *scene.grid.shape)
    if chunks is None:
        side = _chunk_side(scene.grid, 512 if len(scene.bands) <= 128 else 128, 4 * len(scene.bands))
        chunks = (-1, side, side)
    sizes = da.core.normalize_chunks(chunks, shape, dtype=np.float32)
    shared = dask.delayed(scene, name=f"files-{name}", traverse=False)
    edges = [[0, *accumulate(axis)] for axis in sizes]
    meta = np.empty((0, 0, 0), np.float32)
    array = da.map_blocks(_read_chunk, shared, edges=edges, chunks=sizes, meta=meta, name=name)
    array.dask.layers[array.name].scene = scene
    return array


def _read_chunk(scene: Scene, edges: list[list[int]], block_id: tuple[int, int, int]) -> np.ndarray:
    (first, last), (top, bottom), (left, right) = (axis[i : i + 2] for axis, i in zip(edges, block_id, strict=True))
    values = scene.read(Window(top, left, bottom, right))
    return values if last - first == len(values) else values[first:last].copy()


def scene_behind(array: Any) -> Scene | None:
    """Any change to a Dask array gives it a new name, under which there is no scene."""
    layer = array.dask.layers.get(array.name) if isinstance(array, da.Array) else None
    return getattr(layer, "scene", None)


def _chunk_side(grid: Grid, tile: int, pixel_bytes: int) -> int:
    """Several tiles a side keep a large scene's graph small; a small scene keeps enough chunks to share out."""
    most = min(isqrt(_CHUNK_BYTES // pixel_bytes), isqrt(grid.height * grid.width // 16), 4096)
    return tile * max(1, most // tile)


def job_arrays(job: Job) -> dict[str, da.Array]:
    """Each layer as a Dask array. One task computes all layers of a chunk."""
    grid, source = job.scene.grid, job.scene.chunked
    pixel_bytes = sum(len(layer.bands or "1") * layer.dtype.itemsize for layer in job.layers)
    side = _chunk_side(grid, job.tile, pixel_bytes)
    name = f"tiles-{uuid4().hex}"
    shared = TaskRef(f"job-{name}")
    held = job if source is None else replace(job, scene=_Pieces(job.scene, []))
    tasks: dict[Any, Any] = {shared.key: DataNode(shared.key, held)}
    edges = None if source is None else [[0, *accumulate(axis)] for axis in source.chunks[1:]]
    for window in grid.tiles(side):
        key = (name, window.top // side, window.left // side)
        needed = [] if edges is None else _chunks_under(job.padded(window), edges)
        pieces = List(*(TaskRef((source.name, 0, *index)) for index, _ in needed))
        tasks[key] = Task(key, _compute_chunk, shared, window, [extent for _, extent in needed], pieces)
    graph = HighLevelGraph.from_collections(name, tasks, [] if source is None else [source])
    tiles = da.Array(graph, name, da.core.normalize_chunks(side, grid.shape), meta=np.empty((0, 0), object))
    return {layer.name: _layer_array(tiles, layer) for layer in job.layers}


def _chunks_under(window: Window, edges: list[list[int]]) -> list[tuple[tuple[int, int], Window]]:
    rows, columns = edges
    spans = (
        range(bisect_right(e, start) - 1, bisect_left(e, stop))
        for e, (start, stop) in zip(edges, window.ranges, strict=True)
    )
    return [((i, j), Window(rows[i], columns[j], rows[i + 1], columns[j + 1])) for i, j in product(*spans)]


def _layer_array(tiles: da.Array, layer: Layer) -> da.Array:
    axes = "byx" if layer.bands else "yx"
    return da.blockwise(
        *(getitem, axes, tiles, "yx", layer.name, None),
        new_axes={"b": len(layer.bands)} if layer.bands else None,
        meta=np.empty((0,) * len(axes), layer.dtype),
        name=f"{layer.name}-{uuid4().hex}",
    )


def _compute_chunk(job: Job, chunk: Window, extents: list[Window], pieces: list[np.ndarray]) -> Tile:
    if pieces:
        job = replace(job, scene=_Pieces(job.scene, list(zip(extents, pieces, strict=True))))
    result = {
        layer.name: np.empty((len(layer.bands), *chunk.shape) if layer.bands else chunk.shape, layer.dtype)
        for layer in job.layers
    }
    for window in job.scene.grid.tiles(job.tile, touching=chunk):
        tile = job.compute(window)
        for name, values in result.items():
            values[..., *window.within(chunk)] = tile[name]
    return result


class _Pieces(Scene):
    """The chunks of a scene that Dask has handed to one task."""

    def __init__(self, like: Scene, pieces: list[tuple[Window, np.ndarray]]) -> None:
        self.name, self.grid, self.bands, self.pieces = like.name, like.grid, like.bands, pieces

    def read(self, window: Window) -> np.ndarray:
        values = np.empty((len(self.bands), *window.shape), np.float32)
        for extent, piece in self.pieces:
            shared = extent.overlap(window)
            if min(shared.shape) > 0:
                values[:, *shared.within(window)] = piece[:, *shared.within(extent)]
        return values

    def fingerprint(self) -> str:
        return dask.base.tokenize(self.pieces)
