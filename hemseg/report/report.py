"""Show and save a report."""

import json
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import rasterio

from hemseg import __version__
from hemseg.errors import HemsegError
from hemseg.io.write.targets import appearing_whole
from hemseg.report.charts import Chart
from hemseg.report.findings import Findings
from hemseg.report.pictures import Panel
from hemseg.report.text import as_csv, as_text

FORMATS = {".html": "html", ".htm": "html", ".json": "json", ".csv": "csv"}
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "dask", "rasterio")


def check_report_names(paths: Iterable[Path | None]) -> None:
    """Refuse, before the long work, a name that says no format."""
    for path in filter(None, paths):
        if path.suffix.lower() not in FORMATS:
            raise HemsegError(f"cannot tell the format of the report {path}; end its name in .html, .json or .csv")


def _versions() -> dict[str, str]:
    versions = {"hemseg": __version__, "Python": platform.python_version(), "GDAL": rasterio.__gdal_version__}
    return versions | {library: version(library) for library in _LIBRARIES}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Findings):
    """A map's accuracy and areas. Print it, show it in a notebook, `save` it, or read its attributes.

    Figures such as `overall_accuracy` have `.estimate`, `.se`, `.low` and `.high`. Those by class, such as
    `users_accuracy`, are tuples in the order of `legend`.

    Examples
    --------
    >>> report = hemseg.assess("map.tif", "truth.tif")
    >>> report.legend.names[0], report.users_accuracy[0].estimate > 0.5
    ('water', True)
    >>> report.save("figures.json")
    """

    #: Called only for a page, since pictures take work.
    draw: Callable[[], Sequence[Panel]]
    charts: Sequence[Chart] = ()
    versions: dict[str, str] = field(default_factory=_versions)

    def save(self, path: str | Path, kind: str | None = None) -> None:
        """Write the report to `path`, replacing any file there.

        `kind` is "html", "json" or "csv"; by default, the suffix.
        """
        path = Path(path)
        if kind is None:
            check_report_names([path])
            kind = FORMATS[path.suffix.lower()]
        text = {"html": self.to_html, "json": self.to_json, "csv": self.to_csv}[kind]()
        with appearing_whole(path) as temporary:
            temporary.write_text(text, "utf-8-sig" if kind == "csv" else "utf-8")  # Excel needs the mark

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, ensure_ascii=False) + "\n"

    def to_csv(self) -> str:
        return as_csv(self)

    def to_html(self, whole_page: bool = True) -> str:
        from hemseg.report.page import report_html

        return report_html(self, self._panels, self.charts, whole_page)

    @cached_property
    def _panels(self) -> Sequence[Panel]:
        return self.draw()

    def _repr_html_(self) -> str:
        return self.to_html(whole_page=False)

    def __repr__(self) -> str:
        return as_text(self)
