"""Scenes whose pixels are Dask arrays, and scenes and jobs as Dask arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from math import isqrt
from operator import getitem
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

from hemseg.io.read.blocks import MIB, MemorySource
from hemseg.io.read.fill.search import SQUARE, Fill
from hemseg.io.read.gaps.counts import require_data
from hemseg.io.read.stack import Band, BandStack, with_sources
from hemseg.io.read.variables import LazyVariable
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Layer, Tile
from hemseg.tiling.scene import Scene, blank_incomplete

_CHUNK_BYTES = 128 * MIB
_CUBE = np.empty((0, 0, 0), np.float32)

#: Where the chunks of each axis begin, and where the last ends.
Edges = Sequence[Sequence[int]]


def _edges(chunks: Sequence[Sequence[int]]) -> Edges:
    return [[0, *accumulate(sizes)] for sizes in chunks]


def _window(edges: Edges, block_id: Sequence[int]) -> Window:
    (top, bottom), (left, right) = (axis[at : at + 2] for axis, at in zip(edges[-2:], block_id[-2:], strict=True))
    return Window(top, left, bottom, right)


def _shared(value: Any) -> Any:
    """A value that every task of a graph needs, which the graph then holds once."""
    return dask.delayed(value, name=f"shared-{uuid4().hex}", traverse=False)


class ChunkedStack(BandStack):
    """Bands of which some are Dask arrays."""

    @cached_property
    def chunked_observations(self) -> da.Array:
        cubes = [_cube(source) for source in self.origins]
        chunks = max((cube.chunks[1:] for cube in cubes), key=lambda sizes: len(sizes[0]) * len(sizes[1]))
        # Sources are replaced by their numbers, or each task would hold the whole graph that it is part of.
        bands = [with_sources(band, self.origins.index) for band in self.members]
        known = [group.members[0].fill for group in self.groups]
        if not all(known) and any(size % SQUARE for sizes in chunks for size in sizes[:-1]):
            # Some fill is judged square by square, and a task sees only its own chunk.
            chunks = da.core.normalize_chunks([-(-max(sizes) // SQUARE) * SQUARE for sizes in chunks], self.grid.shape)
        return da.map_blocks(
            _observe_chunk,
            *(cube.rechunk((-1, *chunks)) for cube in cubes),
            layout=_shared((self.grid, bands, _edges(chunks))),
            fills=_shared(known) if all(known) else dask.delayed(_survey)(_shared(self)),
            chunks=((len(bands),), *chunks),
            meta=_CUBE,
            name=f"scene-{uuid4().hex}",
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chunked_observations"}


def _cube(source: Any) -> da.Array:
    if isinstance(source, LazyVariable):
        return source.cube(source.variable if source.variable.chunks else source.variable.chunk("auto"))
    return da.from_array(source.array, chunks=-1, name=False)


def _survey(scene: BandStack) -> list[Fill]:
    """The one task that looks beyond a chunk. It computes the few chunks that it needs by itself."""
    require_data(scene)
    return [group.fill for group in scene.groups]


def _observe_chunk(
    *cubes: np.ndarray, layout: tuple[Grid, list[Band], Edges], fills: list[Fill], block_id: tuple[int, int, int]
) -> np.ndarray:
    grid, bands, edges = layout
    window = _window(edges, block_id)
    sources = [MemorySource("the array", cube, grid, window[:2]) for cube in cubes]
    scene = BandStack("the array", grid, [with_sources(band, sources.__getitem__) for band in bands])
    for group, fill in zip(scene.groups, fills, strict=True):
        group.known_fill = fill
    return scene.observations(window)


def scene_array(scene: Scene, chunks: Any) -> da.Array:
    """A scene's (band, y, x) observations."""
    if chunks is None:
        side = _chunk_side(scene.grid, 512 if len(scene.bands) <= 128 else 128, 4 * len(scene.bands))
        chunks = (-1, side, side)
    sizes = da.core.normalize_chunks(chunks, (len(scene.bands), *scene.grid.shape), dtype=np.float32)
    name = f"open-scene-{uuid4().hex}"
    return da.map_blocks(_read_chunk, _shared(scene), edges=_edges(sizes), chunks=sizes, meta=_CUBE, name=name)


def _read_chunk(scene: Scene, edges: Edges, block_id: tuple[int, int, int]) -> np.ndarray:
    values, (first, last) = scene.observations(_window(edges, block_id)), edges[0][block_id[0] : block_id[0] + 2]
    return values if last - first == len(values) else values[first:last].copy()


def _chunk_side(grid: Grid, tile: int, pixel_bytes: int) -> int:
    """Several tiles a side keep a large scene's graph small; a small scene keeps enough chunks to share out."""
    most = min(isqrt(_CHUNK_BYTES // pixel_bytes), isqrt(grid.height * grid.width // 16), 4096)
    return tile * max(1, most // tile)


def job_arrays(job: Job) -> dict[str, da.Array]:
    """Each layer as a Dask array. One task computes all layers of a chunk."""
    grid, source = job.scene.grid, job.scene.chunked_observations
    pixel_bytes = sum(len(layer.bands or "1") * layer.dtype.itemsize for layer in job.layers)
    options = {"meta": np.empty((0, 0), object), "name": f"tiles-{uuid4().hex}"}
    if source is None:
        chunks = da.core.normalize_chunks(_chunk_side(grid, job.tile, pixel_bytes), grid.shape)
        tiles = da.map_blocks(_compute_chunk, _shared(job), edges=_edges(chunks), chunks=chunks, **options)
    else:
        depth = job.halo + job.step - 1
        side = max(_chunk_side(grid, job.tile, max(pixel_bytes, 4 * len(source))), -(-depth // job.tile) * job.tile)
        chunks = tuple(_at_least(depth, sizes) for sizes in da.core.normalize_chunks(side, grid.shape))
        depths = {axis: depth if len(sizes) > 1 else 0 for axis, sizes in enumerate(chunks, 1)}
        padded = da.overlap.overlap(source.rechunk((-1, *chunks)), depths, boundary="none", allow_rechunk=False)
        held = _shared(replace(job, scene=_Chunk(job.scene, _CUBE, grid.whole)))
        options |= {"edges": _edges(chunks), "depth": depth, "chunks": chunks, "drop_axis": 0}
        tiles = da.map_blocks(_compute_padded_chunk, padded, held, **options)
    return {layer.name: _layer_array(tiles, layer) for layer in job.layers}


def _at_least(size: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """A chunk must be as long as its neighbour's halo, so a shorter last one joins the one before."""
    return (*sizes[:-2], sum(sizes[-2:])) if sizes[-1] < size else sizes


def _layer_array(tiles: da.Array, layer: Layer) -> da.Array:
    axes = "byx" if layer.bands else "yx"
    return da.blockwise(
        *(getitem, axes, tiles, "yx", layer.name, None),
        new_axes={"b": len(layer.bands)} if layer.bands else None,
        meta=np.empty((0,) * len(axes), layer.dtype),
        name=f"{layer.name}-{uuid4().hex}",
    )


def _compute_chunk(job: Job, edges: Edges, block_id: tuple[int, int]) -> Tile:
    chunk = _window(edges, block_id)
    result = {
        layer.name: np.empty((len(layer.bands), *chunk.shape) if layer.bands else chunk.shape, layer.dtype)
        for layer in job.layers
    }
    for window in job.scene.grid.tiles(job.tile, touching=chunk):
        tile = job.compute(window)
        for name, values in result.items():
            values[..., *window.within(chunk)] = tile[name]
    return result


def _compute_padded_chunk(values: np.ndarray, job: Job, edges: Edges, depth: int, block_id: tuple[int, int]) -> Tile:
    extent = job.scene.grid.padded(_window(edges, block_id), depth)
    return _compute_chunk(replace(job, scene=_Chunk(job.scene, values, extent)), edges, block_id)


class _Chunk(Scene):
    """The part of a scene that Dask has handed to one task."""

    def __init__(self, like: Scene, values: np.ndarray, extent: Window) -> None:
        self.name, self.grid, self.bands, self.values, self.extent = like.name, like.grid, like.bands, values, extent

    def read(self, window: Window) -> np.ndarray:
        return blank_incomplete(self.observations(window))

    def observations(self, window: Window) -> np.ndarray:
        return self.values[:, *window.within(self.extent)].copy()

    def fingerprint(self) -> str:
        return dask.base.tokenize(self.values, self.extent)
