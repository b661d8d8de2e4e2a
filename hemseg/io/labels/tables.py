"""CSV files as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from io import StringIO
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd

from hemseg.errors import HemsegError
from hemseg.io.text import read_text
from hemseg.samples.fields import NULLS

#: On a tie the comma loses, since it also marks decimals.
_DELIMITERS = "\t;|,"
_ROWS_TO_JUDGE_BY = 200
_SPACES_AND_MINUS = str.maketrans({"−": "-"} | dict.fromkeys(" \u00a0\u202f\u2009'’"))

Rows = dict[int, list[str]]


def read_table(path: str | Path) -> pd.DataFrame:
    """A CSV file's cells as stripped text ("" where empty), indexed by line number.

    Titles above the header, empty rows, repeats of the header and columns without a name are left out.
    """
    text = read_text(Path(path))
    delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))
    rows = _rows(path, text, delimiter)
    if not rows:
        raise HemsegError(f"{path} is empty; it needs a header row, and rows below it")
    first = _header_line(rows)
    header = rows[first]
    body = {line: cells for line, cells in rows.items() if line > first and cells != header}
    _check(path, header, body, delimiter)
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


def _rows(path: str | Path, text: str, delimiter: str) -> Rows:
    """The rows that hold a letter or digit, by first line, without their trailing empty cells."""
    # Strict reading finds an unclosed quote, which would swallow rows, but takes no spaces after a closing one.
    text = re.sub(rf'" +(?=[{delimiter}\n])', '"', text + "\n")
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if any(map(str.isalnum, "".join(cells))):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HemsegError(f"{path}, line {line}: {error}; check that each quotation mark is closed") from error
    return rows


def _header_line(rows: Rows) -> int:
    """The first row that is as full as most. The first column does not count, as row names have no heading."""
    filled = {line: sum(map(bool, cells[1:])) for line, cells in rows.items()}
    usual = median_low([count for count in filled.values() if count] or [0])
    return next(line for line, count in filled.items() if count >= usual)


def _check(path: str | Path, header: list[str], body: Rows, delimiter: str) -> None:
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise HemsegError(f"{path} has two columns headed {twice[0]!r}; it needs a header row of distinct names")
    for line, cells in body.items():
        if len(cells) > len(header):
            raise HemsegError(
                f"{path}, line {line}: found {len(cells)} cells, but the header ({', '.join(header)}) has "
                f"{len(header)}; name every column, and put quotes around cells that hold {delimiter!r}"
            )
