"""CSV files and workbooks, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd

from hemseg.errors import HemsegError
from hemseg.io.labels.vectors import choose_layer
from hemseg.io.text import read_text
from hemseg.samples.fields import NULLS

#: On a tie the comma loses, since it also marks decimals.
_DELIMITERS = "\t;|,"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ROWS_TO_JUDGE_BY = 200
_SPACES_AND_MINUS = str.maketrans({"−": "-"} | dict.fromkeys(" \u00a0\u202f\u2009'’"))

Lines = dict[int, list[str]]


def read_table(path: Path, sheet: str | None = None, encoding: str | None = None) -> pd.DataFrame:
    """A table's cells as stripped text ("" where empty), indexed by line number.

    Titles above the header, empty rows, repeats of the header and columns without a name are left out.
    """
    rows = _filled(_sheet_rows(path, sheet) if path.suffix.lower() in _WORKBOOKS else _csv_rows(path, encoding))
    if not rows:
        raise HemsegError(f"{path} is empty; it needs a header row, and rows below it")
    first = _header_line(rows)
    header = rows[first]
    body = {line: cells for line, cells in rows.items() if line > first and cells != header}
    _check(path, header, body)
    table = pd.DataFrame([cells + [""] * (len(header) - len(cells)) for cells in body.values()], list(body), header)
    return table.loc[:, table.columns != ""]


def read_numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    """(row, column) floats from columns of text that share one way of writing numbers; NaN where empty."""
    cells = [cell.translate(_SPACES_AND_MINUS) for cell in table.to_numpy().ravel()]
    thousands = next((mark for mark in ",." if any(map(re.compile(rf"\d\{mark}\d{{3}}[.,]\d").search, cells))), "")
    numbers = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        try:
            if cell.casefold() not in NULLS:
                numbers[index] = float(cell.replace(thousands, "").replace(",", "."))
        except ValueError:
            row, column = divmod(index, table.shape[1])
            raise HemsegError(
                f"{name}, line {table.index[row]}: {table.columns[column]} is {table.iat[row, column]!r}, "
                "but must be a plain decimal number"
            ) from None
    return numbers.reshape(table.shape)


def _regularity(text: str, delimiter: str) -> int:
    """How many of the first lines this delimiter cuts into one and the same number of cells."""
    lines = text.split("\n", _ROWS_TO_JUDGE_BY)[:_ROWS_TO_JUDGE_BY]
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(delimiter) for line in lines)
    return max((count for width, count in widths.items() if width), default=0)


def _csv_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path, encoding, ", or name its encoding with --encoding, such as cp1252 or utf-16")
    delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))
    # Strict reading finds an unclosed quote, which would swallow rows, but takes no spaces after a closing one.
    text = re.sub(rf'" +(?=[{delimiter}\n])', '"', text + "\n")
    reader, line = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise HemsegError(f"{path}, line {line}: {error}; check that each quotation mark is closed") from error


def _sheet_rows(path: Path, sheet: str | None) -> Iterator[tuple[int, list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise HemsegError(f"cannot read {path} as a workbook ({error}); check the file, or save it as CSV") from error
    chosen = choose_layer(path, [name for name, rows in sheets.items() if rows] or list(sheets)[:1], sheet)
    for line, row in enumerate(sheets[chosen], start=1):
        yield line, [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in row]


def _filled(rows: Iterable[tuple[int, list[str]]]) -> Lines:
    """The rows that hold a letter or digit, by first line, without their trailing empty cells."""
    filled = {}
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if any(map(str.isalnum, "".join(cells))):
            filled[line] = cells
    return filled


def _header_line(rows: Lines) -> int:
    """The first row that is as full as most. The first column does not count, as row names have no heading."""
    filled = {line: sum(map(bool, cells[1:])) for line, cells in rows.items()}
    usual = median_low([count for count in filled.values() if count] or [0])
    return next(line for line, count in filled.items() if count >= usual)


def _check(path: Path, header: list[str], body: Lines) -> None:
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise HemsegError(f"{path} has two columns headed {twice[0]!r}; it needs a header row of distinct names")
    for line, cells in body.items():
        if len(cells) > len(header):
            raise HemsegError(
                f"{path}, line {line}: found {len(cells)} cells, but the header ({', '.join(header)}) has "
                f"{len(header)}; name every column, and put quotes around cells that hold the separator"
            )
