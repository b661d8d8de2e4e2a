"""Solid areas of one value that are fill, although other pixels with that value are ground.

A black collar is such an area in a photograph that also has black shadows. Areas are followed from a few seeds, cell by
cell, so the work grows with the fill and not with the scene.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hemseg.tiling.grid import Grid, Window

_CELL = 512
#: A pixel is solid if it lies within `_REACH` pixels of a square of `_SQUARE` pixels a side that holds nothing else.
_SQUARE, _REACH = 5, 2
_MARGIN = _SQUARE + _REACH + 1


class _Shapes(NamedTuple):
    """For each area, counts of its pixels, and of their sides."""

    size: np.ndarray
    #: Sides that lie against the scene's edge or its other nodata.
    contact: np.ndarray
    #: Sides that lie against ground, and those where that ground is close to the area's value.
    rim: np.ndarray
    close_rim: np.ndarray

    @property
    def thick(self) -> np.ndarray:
        return self.size >= 10 * self.rim


@dataclass(frozen=True)
class Rule:
    """Which solid areas of `value` are fill. Ground within `close` of the value continues it."""

    value: float
    close: float
    #: The share of an area's rim that may be close, for it to count as abrupt.
    most_close: float
    grid: Grid
    #: Whether the value lies below the measurements, and whether it is one that fill usually has.
    dark: bool
    usual: bool
    #: Whether the bands may be a picture's, whose lossy compression blurs the rim of its collar.
    picture: bool
    #: If not, only compact areas at the edge count: bare ground in a map of tree heights is solid too, but ragged.
    any_shape: bool

    def is_abrupt(self, shapes: _Shapes) -> np.ndarray:
        return shapes.close_rim <= self.most_close * shapes.rim

    def accepts(self, shapes: _Shapes) -> np.ndarray:
        along_edge = shapes.contact >= min(self.grid.shape) / 2
        if self.dark:
            large = along_edge | (self.usual & ((shapes.contact >= 16) | (shapes.size >= 256)))
        else:  # a white roof is as solid and abrupt as a white border, but smaller
            least = min(self.grid.height * self.grid.width / 40, 128**2)
            large = along_edge | (self.usual & (shapes.contact > 0) & (shapes.size >= least))
        compact = (shapes.contact > 0) & (shapes.rim <= 3 * shapes.contact + 5 * np.sqrt(shapes.size))
        return (large & self.is_abrupt(shapes) & (compact | self.any_shape)) | (
            self.picture & along_edge & shapes.thick
        )


@dataclass(frozen=True)
class Areas:
    """Pixels of a grid, as compressed bits for each cell that has any."""

    extent: Window
    cells: dict[Window, bytes]

    def blank(self, values: np.ndarray, window: Window) -> None:
        for cell in _cells(self.extent, window):
            if packed := self.cells.get(cell):
                bits = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(cell.shape[0], -1)
                shared = cell.overlap(window)
                inside = np.unpackbits(bits, axis=1).view(bool)[shared.within(cell)]
                np.copyto(values[:, *shared.within(window)], np.nan, where=inside)


def _cells(extent: Window, window: Window) -> list[Window]:
    shared = window.overlap(extent)
    tiles = Grid(extent.bottom, extent.right).tiles(_CELL, touching=shared) if min(shared.shape) > 0 else []
    return [tile.overlap(extent) for tile in tiles]


def _grown(window: Window, by: int) -> Window:
    return Window(window.top - by, window.left - by, window.bottom + by, window.right + by)


def find_areas(read: Callable[[Window], np.ndarray], extent: Window, seeds: Sequence[Window], rule: Rule) -> Areas:
    """The areas in `extent` that `rule` accepts, among those that meet the `seeds`."""
    waiting = [cell for seed in seeds if _has_run(read(seed), rule.value) for cell in _cells(extent, seed)]
    pieces: dict[Window, _Pieces] = {}
    while waiting:
        if (cell := waiting.pop()) not in pieces:
            labels, shapes = _label(read, extent, cell, rule)
            first = sum(len(other.shapes.size) for other in pieces.values())
            pieces[cell] = _Pieces(first, shapes, *(np.array(line) for line in _edge_lines(labels)))
            promising = np.r_[False, (rule.is_abrupt(shapes) | shapes.thick)[1:]]
            for line, step in zip(_edge_lines(labels), ((-1, 0), (1, 0), (0, -1), (0, 1)), strict=True):
                if promising[line].any():
                    waiting += _cells(extent, cell.moved(*step))
    cells = {}
    for cell, accepted in _accepted(pieces, rule).items():
        if accepted.any():
            cells[cell] = zlib.compress(np.packbits(accepted[_label(read, extent, cell, rule)[0]], axis=1).tobytes())
    return Areas(extent, cells)


def _has_run(values: np.ndarray, value: float) -> bool:
    """Whether eight pixels in a row or column hold the value."""
    if not (values[0] == value).any() and not np.isnan(values[0].min()):
        return False
    across = down = (np.fmin.reduce(values) == value) & (np.fmax.reduce(values) == value)
    for step in (1, 2, 4):
        across, down = across[:, step:] & across[:, :-step], down[step:] & down[:-step]
    return bool(across.any() or down.any())


class _Pieces(NamedTuple):
    """The parts of areas in one cell: the number of the first among all cells', and the labels along its sides."""

    first: int
    shapes: _Shapes
    top: np.ndarray
    bottom: np.ndarray
    left: np.ndarray
    right: np.ndarray


def _edge_lines(labels: np.ndarray) -> tuple[np.ndarray, ...]:
    return labels[0], labels[-1], labels[:, 0], labels[:, -1]


def _label(
    read: Callable[[Window], np.ndarray], extent: Window, cell: Window, rule: Rule
) -> tuple[np.ndarray, _Shapes]:
    """The solid areas of a cell, numbered from 1, and their shapes."""
    from scipy import ndimage

    around = _grown(cell, _MARGIN)
    known = around.overlap(extent)
    distance = np.full(around.shape, np.nan, np.float32)
    distance[known.within(around)] = np.fmax.reduce(np.abs(read(known) - np.float32(rule.value)))
    equal, outside = distance == 0, np.isnan(distance)
    # What lies outside may complete a square, so that a collar one pixel thick is solid.
    squares = ndimage.minimum_filter(equal | outside, _SQUARE)
    solid = ndimage.maximum_filter(squares, _SQUARE + 2 * _REACH) & equal
    inside = solid[cell.within(around)]
    labels, count = ndimage.label(inside)
    rim = ~solid & ~outside
    beside = [cell.moved(*step).within(around) for step in ((-1, 0), (1, 0), (0, -1), (0, 1))]
    sides = (
        sum(np.bincount(labels[inside & kind[place]], minlength=count + 1) for place in beside)
        for kind in (outside, rim, rim & (distance < rule.close))
    )
    return labels, _Shapes(np.bincount(labels.ravel(), minlength=count + 1), *sides)  # type: ignore[arg-type]


def _accepted(pieces: dict[Window, _Pieces], rule: Rule) -> dict[Window, np.ndarray]:
    """For each cell, whether each of its labels belongs to an area that is fill."""
    if not pieces:
        return {}
    from scipy.sparse import coo_array, csgraph

    by_corner = {(cell.top, cell.left): piece for cell, piece in pieces.items()}
    links = [np.empty((2, 0), int)]
    for cell, piece in pieces.items():
        below, right = by_corner.get((cell.bottom, cell.left)), by_corner.get((cell.top, cell.right))
        for other, own, its in ((below, piece.bottom, "top"), (right, piece.right, "left")):
            if other:
                pairs = np.stack([own, getattr(other, its)])
                links.append(pairs[:, pairs.all(0)] + [[piece.first], [other.first]])
    counts = np.hstack([np.stack(piece.shapes) for piece in pieces.values()])
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(counts.shape[1],) * 2)
    areas = csgraph.connected_components(graph, directed=False)[1]
    accepted = rule.accepts(_Shapes(*(np.bincount(areas, count) for count in counts)))[areas]
    return {
        cell: np.r_[False, accepted[piece.first + 1 : piece.first + len(piece.shapes.size)]]
        for cell, piece in pieces.items()
    }
