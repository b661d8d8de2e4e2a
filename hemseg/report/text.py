"""A report as text for a terminal, and as CSV."""

import csv
import io
import textwrap
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from rich.cells import cell_len

from hemseg.assessment.estimators.estimates import Estimate
from hemseg.io.text import spreadsheet_text
from hemseg.report import tables
from hemseg.report.findings import Findings
from hemseg.report.tables import Table

_WIDEST_CONFUSION = 16
_LINE_WIDTH = 100
_MOST_ROWS = 10


def as_text(findings: Findings) -> str:
    """The report for a terminal."""
    shown = [tables.area_table(findings)]
    if findings.clusters:
        shown.append(tables.cluster_table(findings))
    if findings.design:
        shown = [tables.summary_table(findings), tables.accuracy_table(findings), *shown]
        if len(findings.legend) <= _WIDEST_CONFUSION:
            shown.append(tables.confusion_table(findings))
    if findings.suspects:
        shown.append(tables.suspect_table(findings.suspects, _MOST_ROWS))
    shown += tables.gain_tables(findings, _MOST_ROWS)
    heading, notes = (
        (findings.name, tables.introduction(findings)),
        tables.notes(findings),
    )
    return "\n\n".join([_paragraphs(heading), *map(table_text, shown), _paragraphs(notes)]).rstrip()


def _paragraphs(texts: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(_printable(text), _LINE_WIDTH, break_on_hyphens=False) for text in texts)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def table_text(table: Table) -> str:
    first, *others = zip(table.header, *table.rows, strict=True)
    columns = [_padded([_printable(name) for name in first], left=True), *map(_aligned, others)]
    header, *rows = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    return "\n".join(map(_printable, [table.title, header, "-" * max(map(cell_len, (header, *rows))), *rows]))


def _aligned(column: Sequence[str]) -> list[str]:
    """Values under each other, and their intervals after them."""
    parts = [cell.partition(" (") for cell in column[1:]]
    values, intervals = _padded([part[0] for part in parts]), _padded([part[1] + part[2] for part in parts], left=True)
    cells = list(map(str.__add__, values, intervals))
    return _padded([column[0].center(len(cells[0])) if intervals[0] else column[0], *cells])


def _padded(cells: Sequence[str], left: bool = False) -> list[str]:
    width = max(map(cell_len, cells))
    gaps = (" " * (width - cell_len(cell)) for cell in cells)
    return [cell + gap if left else gap + cell for cell, gap in zip(cells, gaps, strict=True)]


def as_csv(findings: Findings) -> str:
    """One row for each figure."""
    text = io.StringIO()
    header = ("figure", "code", "class", "reference_class", "estimate", "se", "low", "high", "note")
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: spreadsheet_text(cell) for key, cell in row.items()} for row in _csv_rows(findings))
    return text.getvalue()


def _csv_rows(findings: Findings) -> Iterator[dict[str, Any]]:
    for name, figure in findings.figures.items():
        yield {"figure": name, **_cells(figure)}
    for row in findings.classes:
        identity = {"code": row.pop("code"), "class": row.pop("name")}
        yield from ({"figure": name, **identity, **_cells(row[name])} for name in row if name != "colour")
    names = findings.legend.names
    for kind, matrix in (("confusion", findings.confusion), ("confusion_area_share", findings.area_confusion)):
        for (mapped, reference), value in np.ndenumerate(matrix):
            cells = {"code": findings.legend.codes[mapped], "class": names[mapped], "reference_class": names[reference]}
            yield {
                "figure": kind,
                **cells,
                "estimate": None if np.isnan(value) else value,
                "note": "class is the map's",
            }
    for row in findings.suspects:
        cells = {"class": row["predicted"], "reference_class": row["class"], "estimate": row["suspicion"]}
        yield {"figure": "suspicion", **cells, "note": f"{row['id_field']} {row['id']}"}
    for row, name in product(findings.band_gains, ("alone", "gain")):
        yield {"figure": f"{row['kind']}_{name}", **_cells(row[name]), "note": row["name"]}
    yield from ({"figure": "note", "note": note} for note in (tables.introduction(findings), *tables.notes(findings)))


def _cells(figure: Estimate | float | None) -> dict[str, Any]:
    if not isinstance(figure, Estimate):
        return {"estimate": figure}
    return {"estimate": figure.estimate, "se": figure.se, "low": figure.low, "high": figure.high, "note": figure.reason}
