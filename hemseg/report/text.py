"""A report as text for a terminal, and as CSV."""

import csv
import io
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from hemseg.assessment.estimators.estimates import Estimate
from hemseg.io.text import spreadsheet_text
from hemseg.report import tables
from hemseg.report.findings import Findings
from hemseg.report.tables import Table

_WIDEST_CONFUSION = 16
_LINE_WIDTH = 100


def as_text(findings: Findings) -> str:
    """The report for a terminal."""
    shown = [tables.area_table(findings)]
    if findings.clusters:
        shown.append(tables.cluster_table(findings))
    if findings.design:
        shown = [tables.summary_table(findings), tables.accuracy_table(findings), *shown]
        if len(findings.legend) <= _WIDEST_CONFUSION:
            shown.append(tables.confusion_table(findings))
    heading, notes = (
        (findings.name, tables.introduction(findings)),
        (*findings.notes, *tables.undefined_figures(findings)),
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
    for code, name, counts in zip(findings.legend.codes, names, findings.confusion.tolist(), strict=False):
        for column, count in zip(names, counts, strict=True):
            cells = {"code": code, "class": name, "reference_class": column, "estimate": count}
            yield {"figure": "confusion", **cells, "note": "class is the map's"}
    yield from ({"figure": "note", "note": note} for note in (tables.introduction(findings), *findings.notes))


def _cells(figure: Estimate | float | None) -> dict[str, Any]:
    if not isinstance(figure, Estimate):
        return {"estimate": figure}
    return {"estimate": figure.estimate, "se": figure.se, "low": figure.low, "high": figure.high, "note": figure.reason}
