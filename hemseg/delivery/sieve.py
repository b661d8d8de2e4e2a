"""Give a map a minimum mapping unit, tile by tile, with the result that the whole map at once would give.

A large patch never changes, so a cluster of small patches that border each other is settled without regard to any
other. Each tile settles the clusters that lie within it. Those that reach its edge stay open, and are settled
together at the end. Until then the map is held as compressed runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from hemseg.delivery.merging import UNIT, Graph
from hemseg.delivery.patches import AreaTable, Patches
from hemseg.errors import HemsegError
from hemseg.legend import Legend
from hemseg.samples.runs import components, spans
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Tile, tile_size

_NODATA = -1


class _SievedTile(NamedTuple):
    """A tile's runs, edges and graph all name its open patches by numbers that follow those of the classes."""

    window: Window
    #: The lengths and nodes of its runs, compressed.
    runs: bytes
    #: The nodes along its top, left, bottom and right.
    sides: list[np.ndarray]
    open_patches: Graph


def area_units(grid: Grid, min_area: float, name: str) -> AreaTable:
    """Each pixel's share of `min_area` hectares, in the whole units of `Graph`."""
    if not 0 < min_area < np.inf:
        raise HemsegError(f"--min-area is {min_area}, but must be a number of hectares above 0")
    table = AreaTable.of(grid)
    if np.isnan(table.areas).all():
        raise HemsegError(f"--min-area is in hectares, but {name} has no CRS and pixel size; georeference it first")
    # Rounded up, so that a patch of exactly the minimum area is kept.
    return replace(table, areas=np.ceil(np.nan_to_num(table.areas / min_area).clip(1 / UNIT, 1) * UNIT))


@dataclass(frozen=True)
class Sieve:
    """Merges the small patches of a job that gives "label" and "probability". It is a `Revision` for `write_job`."""

    legend: Legend
    grid: Grid
    units: AreaTable

    @classmethod
    def of(cls, job: Job, min_area: float) -> "Sieve":
        (legend,) = (layer.legend for layer in job.layers if layer.name == "label" and layer.legend)
        return cls(legend, job.scene.grid, area_units(job.scene.grid, min_area, job.scene.name))

    def summarise(self, window: Window, tile: Tile) -> _SievedTile:
        patches, nodes, graph = self._graph(window, tile)
        (height, width), n_classes = window.shape, len(self.legend)
        rows, columns = width * np.arange(height), np.arange(width)
        sides = [patches.at(pixels) for pixels in (columns, rows, rows[-1] + columns, rows + width - 1)]
        is_open = _open_nodes(graph, nodes[np.concatenate(sides)], n_classes)
        renumbered = np.where(is_open, n_classes + is_open.cumsum() - 1, graph.merged_classes())
        nodes = np.append(renumbered, _NODATA).astype(np.int32)[nodes]
        edges = renumbered[graph.edges[:, is_open[graph.edges].any(axis=0)]]
        open_patches = Graph(*(column[is_open] for column in graph[:4]), _distinct(edges))  # type: ignore[call-arg]
        runs = np.array([patches.runs.lengths, nodes[patches.runs.values]], np.int32)
        return _SievedTile(window, isal_zlib.compress(runs.data, 1), [nodes[side] for side in sides], open_patches)

    def revise(self, tiles: Sequence[_SievedTile]) -> "_Labels":
        n_classes = len(self.legend)
        sizes = [len(tile.open_patches.classes) for tile in tiles]
        # For each tile, what its own numbers are in the whole graph. The last is for nodata.
        numbers = [
            np.r_[:n_classes, start : start + size, _NODATA]
            for start, size in zip(n_classes + np.cumsum([0, *sizes[:-1]]), sizes, strict=True)
        ]
        parts = [
            tile.open_patches._replace(edges=own[tile.open_patches.edges])
            for tile, own in zip(tiles, numbers, strict=True)
        ]
        large = Graph.of_large_patches(n_classes)._replace(edges=_seams(tiles, numbers))
        codes = self._codes(Graph.joined([large, *parts]).merged_classes())
        return _Labels({tile.window: (tile.runs, codes[own]) for tile, own in zip(tiles, numbers, strict=True)})

    def with_margin(self, job: Job, layers: Sequence[str]) -> Job:
        """A job that sieves any window with a margin around it, for scoring a map without making all of it.

        Only a chain of small patches that leads out of the margin can make it differ from the whole map.
        """
        margin = min(2 * ceil(UNIT / self.units.areas.min()), max(tile_size(8 * len(self.legend)) // 2, 64))
        kept = tuple(layer for layer in job.layers if layer.name in layers)
        return replace(job, layers=kept, kernel=partial(self._sieve_window, job.kernel, layers), halo=job.halo + margin)

    def _sieve_window(self, kernel: Any, layers: Sequence[str], values: np.ndarray, window: Window) -> Tile:
        tile = kernel(values, window)
        patches, nodes, graph = self._graph(window, tile)
        codes = self._codes(graph.merged_classes())[nodes]
        tile["label"] = codes[patches.runs.values].repeat(patches.runs.lengths).reshape(window.shape)
        return {name: tile[name] for name in layers}

    def _codes(self, classes: np.ndarray) -> np.ndarray:
        """Each node's code, and then that of nodata."""
        return np.append(np.take(self.legend.codes, classes), self.legend.nodata).astype(self.legend.dtype)

    def _graph(self, window: Window, tile: Tile) -> tuple[Patches, np.ndarray, Graph]:
        """A window's patches, the node of each, and the graph."""
        patches, n_classes = Patches.of(tile["label"]), len(self.legend)
        areas, valid = patches.total(self.units.of_runs(patches.runs, window)), patches.codes != self.legend.nodata
        classes, small = np.searchsorted(self.legend.codes, patches.codes), valid & (areas < UNIT)
        nodes = np.where(small, n_classes + small.cumsum() - 1, np.where(valid, classes, _NODATA))
        rows, columns = np.divmod(patches.runs.starts[patches.firsts[small]], window.shape[1])
        positions = (window.top + rows) * self.grid.width + window.left + columns
        edges = nodes[patches.borders]
        edges = edges.compress((np.minimum(*edges) != _NODATA) & (np.maximum(*edges) >= n_classes), axis=1)
        own = Graph(classes[small], areas[small], positions, _votes(patches, small, tile["probability"]), edges)
        return patches, nodes, Graph.joined([Graph.of_large_patches(n_classes), own])


def _votes(patches: Patches, chosen: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The (patch, class) sums of probability over the chosen patches."""
    runs = patches.runs.select(chosen[patches.runs.values])
    run_of, pixels = spans(runs.starts, runs.stops)
    owners = (chosen.cumsum() - 1)[runs.values][run_of]
    units = np.rint(probabilities.reshape(len(probabilities), -1).take(pixels, axis=1) * np.float32(UNIT))
    return np.stack([np.bincount(owners, band, chosen.sum()) for band in units], axis=1, dtype=float)


def _open_nodes(graph: Graph, on_sides: np.ndarray, n_classes: int) -> np.ndarray:
    """Which nodes lie in a cluster of small patches that reaches the tile's sides."""
    clusters = components(len(graph.classes), *graph.edges.compress(np.minimum(*graph.edges) >= n_classes, axis=1))
    return np.isin(clusters, clusters[on_sides[on_sides >= n_classes]])


def _seams(tiles: Sequence[_SievedTile], numbers: Sequence[np.ndarray]) -> np.ndarray:
    """The edges between nodes that face each other across the sides of tiles."""
    by_corner, seams = {tile.window[:2]: index for index, tile in enumerate(tiles)}, [np.empty((2, 0), np.int64)]
    for tile, own in zip(tiles, numbers, strict=True):
        top, left, bottom, right = tile.window
        for side, corner in enumerate([(bottom, left), (top, right)]):
            if (other := by_corner.get(corner)) is not None:
                pairs = np.array([own[tile.sides[side + 2]], numbers[other][tiles[other].sides[side]]])
                seams.append(_distinct(pairs[:, pairs.min(axis=0) != _NODATA]))
    return np.concatenate(seams, axis=1)


def _distinct(edges: np.ndarray) -> np.ndarray:
    return np.array(np.divmod(np.unique((edges[0] << 32) + edges[1]), 1 << 32))


@dataclass(frozen=True)
class _Labels:
    """The sieved map: for each tile, its runs and the code of each of its nodes."""

    tiles: dict[Window, tuple[bytes, np.ndarray]]

    def __call__(self, window: Window) -> np.ndarray:
        return _decode(*self.tiles[window], window.shape)


def _decode(runs: bytes, codes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    lengths, nodes = np.frombuffer(isal_zlib.decompress(runs), np.int32).reshape(2, -1)
    return codes[nodes].repeat(lengths).reshape(shape)


def sieved_labels(job: Job, min_area: float) -> Any:
    """Run a job now, and give its labels without patches under `min_area` hectares, as a Dask array."""
    import dask
    import dask.array as da

    sieve = Sieve.of(job, min_area)
    labels = sieve.revise(list(map_tiles(partial(_summarise, sieve, job), job.windows(), "Merging small patches")))
    rows: dict[int, list[da.Array]] = {}
    for window, stored in sorted(labels.tiles.items()):
        tile = dask.delayed(_decode)(*stored, window.shape)
        rows.setdefault(window.top, []).append(da.from_delayed(tile, window.shape, sieve.legend.dtype))
    return da.block(list(rows.values()))


def _summarise(sieve: Sieve, job: Job, window: Window) -> _SievedTile:
    return sieve.summarise(window, job.compute(window))
