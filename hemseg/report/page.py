"""Reports and models as self-contained HTML."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from hemseg.assessment.signatures import Signatures
from hemseg.legend import Legend
from hemseg.report import charts, tables
from hemseg.report.findings import AXES, Findings
from hemseg.report.pictures import Panel
from hemseg.tiling.scene import BandRecord

_MOST_CONFUSION_CLASSES = 64
_MOST_SUSPECTS = 20
_HEADLINES = ("overall_accuracy", "macro_f1", "context_gain", "calibration_error", "kappa")


def report_html(findings: Findings, panels: Sequence[Panel], plots: Sequence[charts.Chart], whole_page: bool) -> str:
    """A whole page, or a fragment for a notebook."""
    figures, scored = findings.figures, findings.design is not None
    return render(
        "page.html" if whole_page else "report.html",
        title=f"{findings.name}: map report",
        body="report.html",
        findings=findings,
        plain=findings.to_dict(),
        introduction=tables.introduction(findings),
        headlines=[
            (tables.LABELS[name], tables.percent(figures[name]), "points" if name == "context_gain" else "%")
            for name in _HEADLINES
            if figures[name].estimate is not None
        ][:4],
        panels=panels,
        charts=[*plots, *([charts.reliability(findings.calibration)] if findings.calibration else [])],
        summary=scored and tables.summary_table(findings),
        accuracy=scored and tables.accuracy_table(findings),
        areas=tables.area_table(findings),
        clusters=findings.clusters and tables.cluster_table(findings),
        confusion=scored and len(findings.legend) <= _MOST_CONFUSION_CLASSES,
        axes=AXES,
        notes=tables.notes(findings),
        suspects=findings.suspects and tables.suspect_table(findings.suspects, _MOST_SUSPECTS),
        gains=tables.gain_tables(findings),
        signatures=charts.signature_charts(findings.signatures) if findings.signatures else [],
    )


def model_html(legend: Legend, bands: Sequence[str], means: np.ndarray, facts: Mapping[str, Any]) -> str:
    """A fitted model for a notebook: its (class, band) means as spectra, and `facts` as a list."""
    chart = charts.spectra(Signatures(legend, [BandRecord(name) for name in bands], means))
    return render("model.html", legend=legend, bands=bands, chart=chart, facts=facts)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hemseg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "png": _png,
        "fact": _fact,
        "column_sums": lambda values: np.nansum(values, axis=0).tolist(),
    }
    return environment


def _png(rgba: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(rgba).save(file, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _fact(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_fact(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_fact, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)
