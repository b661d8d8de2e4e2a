"""The report of a map of change: both dates, the change, and what became what."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hemseg.assessment.counting import MapCounter, mapped_areas
from hemseg.assessment.signatures import bands_over_time
from hemseg.assessment.thumbnails import ThumbnailGrid
from hemseg.io.labels.maps import open_map
from hemseg.legend import Legend
from hemseg.report import pictures, tables
from hemseg.report.classification import display_bands
from hemseg.report.findings import unscored
from hemseg.report.pictures import Panel
from hemseg.report.report import Report
from hemseg.report.tables import Table
from hemseg.report.text import table_text
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import Scene

#: Noise alone can give this share of change.
_NEXT_TO_NONE = 0.001
_MOST_IN_KEY = 10
_BIAS = "Mapped areas are biased by the map's errors. `hemseg sample` and `hemseg assess` give unbiased ones."


class Ends(NamedTuple):
    """For each class of a map of transitions, the indices of the `classes` that it leads from and to."""

    classes: Legend
    pairs: np.ndarray

    @property
    def differ(self) -> np.ndarray:
        return self.pairs[:, 0] != self.pairs[:, 1]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ChangeReport(Report):
    """Areas are in hectares if the map has a pixel size, and else in pixels."""

    changed_area: float
    ends: Ends | None

    @property
    def changed_share(self) -> float:
        return self.changed_area / float(self.mapped.areas.sum())

    @property
    def summary(self) -> str:
        if not self.changed_area:
            return "No change was found."
        amount = f"{self._area(self.changed_area)} {self._unit}, or {self.changed_share:.2%} of the ground"
        lead = "Next to no change was found:" if self.changed_share < _NEXT_TO_NONE else "Change was found on"
        return f"{lead} {amount} that both dates show."

    @property
    def table(self) -> Table:
        """The from-to table, with each class's net change; without samples, the area of change."""
        if not self.ends:
            return tables.area_table(self)
        from_to = self._from_to(self.ends)
        names, before, after = self.ends.classes.names, from_to.sum(1), from_to.sum(0)
        rows = [(name, *map(self._area, [*row, row.sum()])) for name, row in zip(names, from_to, strict=True)]
        rows.append(("Total after", *map(self._area, [*after, after.sum()])))
        rows.append(("Net change", *(self._area(net, sign="+") for net in after - before), ""))
        colours = (*self.ends.classes.colours, "transparent", "transparent")
        return Table(f"From row to column, in {self._unit}", ("From", *names, "Total before"), rows, colours)

    def _from_to(self, ends: Ends) -> np.ndarray:
        areas = np.zeros((len(ends.classes),) * 2)
        areas[*ends.pairs.T] = self.mapped.areas
        return areas

    @property
    def _unit(self) -> str:
        return "hectares" if self.mapped.in_hectares else "pixels"

    def _area(self, area: float, sign: str = "") -> str:
        """With the decimals that one pixel needs, up to three."""
        pixel = self.mapped.areas.sum() / self.mapped.pixels.sum()
        return f"{area:{sign}z,.{int(np.clip(np.ceil(-np.log10(pixel) - 1e-6), 0, 3))}f}"

    def to_dict(self) -> dict[str, Any]:
        plain = super().to_dict()
        change = {"unit": self._unit, "changed_area": self.changed_area, "changed_share": self.changed_share}
        if self.ends:
            change |= {"classes": list(self.ends.classes.names), "from_to": self._from_to(self.ends).tolist()}
        kept = ("classes", "notes", "settings", "model", "versions")
        return {"map": self.name, "summary": self.summary, "change": change} | {name: plain[name] for name in kept}

    def to_html(self, whole_page: bool = True) -> str:
        from hemseg.report.page import render

        return render(
            "page.html" if whole_page else "change.html",
            title=f"{self.name}: change report",
            body="change.html",
            report=self,
            plain=self.to_dict(),
            panels=self._panels,
        )

    def __repr__(self) -> str:
        return "\n\n".join([self.summary, table_text(self.table), *self.notes])


def change_report(
    map_path: Path, dates: tuple[Scene, Scene], legend: Legend, ends: Ends | None, **about: Any
) -> ChangeReport:
    """The report on a map of change or, with `ends`, of transitions. `about` gives its `settings` and `model`."""
    classes = open_map(map_path)
    counts = MapCounter(classes.name, classes.grid).run(classes)
    found = mapped_areas(classes, counts["all"], len(legend))
    mapped = found.regrouped(legend, legend.indices(np.array(found.legend.codes)))
    changed = float(mapped.areas[ends.differ if ends else -1].sum())
    return ChangeReport(
        name=classes.name,
        **unscored(mapped),
        **about,
        changed_area=changed,
        ends=ends,
        notes=(_BIAS,) if changed else (),
        draw=partial(_panels, dates, legend, ends, legend.indices(counts.thumbnails["map"])),
    )


def _panels(dates: tuple[Scene, Scene], legend: Legend, ends: Ends | None, indices: np.ndarray) -> list[Panel]:
    panels, grid = list(map(_date_panel, ("Before", "After"), dates)), dates[0].grid
    caption = f"{grid.width:,} × {grid.height:,} px. Ground that either date lacks is blank."
    key, rgba = list(zip(legend.colours, legend.names, strict=True)), pictures.paint(indices, legend.colours)
    if not ends:
        return [*panels, Panel("Change", caption, rgba, key)]
    pixels = np.bincount(indices[indices >= 0], minlength=len(legend)) * ends.differ
    key = [key[index] for index in np.argsort(-pixels)[:_MOST_IN_KEY] if pixels[index]]
    panels.append(Panel("Change", f"Unchanged ground is pale. The key has the largest changes. {caption}", rgba, key))
    key = list(zip(ends.classes.colours, ends.classes.names, strict=True))
    for title, found in zip(("Classes before", "Classes after"), ends.pairs.T, strict=True):
        panels.append(Panel(title, "", pictures.paint(indices, [key[index][0] for index in found]), key))
    return panels


def _date_panel(title: str, scene: Scene) -> Panel:
    series, small = bands_over_time(scene.records), ThumbnailGrid.over(scene.grid)
    names, picture = display_bands(list(series)), np.empty((3, small.height * small.width), np.float32)
    thin = partial(_thinned, scene, small, [series[name][0] for name in names])
    for channels in map_tiles(thin, scene.grid.tiles(512), "Drawing"):
        for target, (cells, values) in zip(picture, channels, strict=True):
            target[cells] = values
    seen_as = f"{', '.join(names)} as red, green and blue" if len(set(names)) > 1 else f"{names[0]} in grey"
    return Panel(title, f"{scene.name}: {seen_as}.", pictures.stretch(picture.reshape(3, small.height, small.width)))


def _thinned(scene: Scene, small: ThumbnailGrid, bands: list[int], window: Window) -> list[Any]:
    return [small.sample(window, band) for band in scene.observations(window)[bands]]
