"""Draw a class map with its legend."""

from typing import TYPE_CHECKING, Any

from affine import Affine

from hemseg.assessment.counting import MapCounter, mapped_areas
from hemseg.assessment.lazy import count_once, split_result
from hemseg.io.labels.maps import open_map
from hemseg.report.pictures import paint
from hemseg.tiling.grid import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEGEND_ROWS = 20


def plot(map_or_result: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw a class map in its own coordinates, with its legend. A large map is thinned.

    Parameters
    ----------
    map_or_result : a map file, an array of class codes, or the result of `Segmenter.segment`.
    ax : the matplotlib axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> hemseg.plot("map.tif").figure.savefig("map.png")
    """
    from matplotlib import pyplot
    from matplotlib.patches import Patch

    labels, _ = split_result(map_or_result)
    classes = open_map(labels)
    counter = MapCounter(classes.name, classes.grid)
    counts = count_once(counter, labels, classes)
    legend = mapped_areas(classes, counts["all"]).legend
    ax = ax or pyplot.subplots(layout="compressed")[1]
    _show(
        ax, paint(legend.indices(counts.thumbnails["map"]), legend.colours), classes.grid, counter.thumbnail_grid.step
    )
    patches = [Patch(facecolor=colour, edgecolor="#00000040") for colour in legend.colours]
    columns = -(-len(legend) // _LEGEND_ROWS)
    key = ax.legend(
        patches, [""] * len(legend), loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, ncols=columns
    )
    for text, name in zip(key.get_texts(), legend.names, strict=True):  # set late, or "_name" would be hidden
        text.set(text=name, parse_math=False, usetex=False)
    return ax


def _show(ax: "Axes", rgba: Any, grid: Grid, step: int) -> None:
    """In map coordinates if the grid has them and is not rotated, else in pixels."""
    placed = not (grid.transform.is_identity or grid.transform.b or grid.transform.d)
    to_axes = grid.transform if placed else Affine.identity()
    (left, top), (right, bottom) = to_axes * (0, 0), to_axes * (step * rgba.shape[1], step * rgba.shape[0])
    ax.imshow(rgba, extent=(left, right, bottom, top), interpolation="nearest")
    right, bottom = to_axes * (grid.width, grid.height)
    in_degrees = bool(grid.crs and grid.crs.is_geographic)
    names = ("column", "row") if not placed else ("longitude", "latitude") if in_degrees else ("x", "y")
    ax.set(xlim=(left, right), ylim=sorted((bottom, top), reverse=not placed), xlabel=names[0], ylabel=names[1])
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=5)
