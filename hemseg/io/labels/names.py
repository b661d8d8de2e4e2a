"""The table in which a user names clusters."""

import re
from pathlib import Path

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import NO_CLASS, Legend, listed, name_key, tidy_name

_HEADINGS = {
    "cluster": ("cluster", "code", "value", "id"),
    "name": ("name", "class", "label"),
    "colour": ("colour", "color"),
}
_CODE = re.compile(r"(?:cluster |class )?(\d+(?:[.,]\d*)?(?:e\+?\d\d?)?)")
_COLOUR = re.compile(r"#?([0-9a-f]{6})")


def read_names(path: Path, clusters: Legend, sheet: str | None, encoding: str | None) -> tuple[Legend, np.ndarray]:
    """The classes that a table names, and each cluster's index among them, or `NO_CLASS`.

    Clusters that share a name merge, and take the lowest of their codes.
    """
    names: dict[int, str] = {}
    colours: dict[str, str] = {}
    for line, row in _rows(path, sheet, encoding).items():
        if not row["name"]:
            continue
        where, name = f"{path}, line {line}", tidy_name(row["name"])
        code = _code(row["cluster"], clusters, where)
        if name_key(names.setdefault(code, name)) != name_key(name):
            raise HemsegError(f"{where}: cluster {code} is named both {names[code]!r} and {name!r}; keep one")
        if row.get("colour"):
            colours.setdefault(name_key(name), _colour(row["colour"], where))
    if not names:
        raise HemsegError(f"{path} names no cluster; it needs rows such as: 1,Forest")
    merged = {name_key(names[code]): code for code in sorted(names, reverse=True)}
    before = dict(zip(clusters.codes, clusters.colours, strict=True))
    classes = Legend.of(merged.values(), names, {code: colours.get(key, before[code]) for key, code in merged.items()})
    index = {key: classes.codes.index(code) for key, code in merged.items()}
    return classes, np.array([index[name_key(names[code])] if code in names else NO_CLASS for code in clusters.codes])


def _rows(path: Path, sheet: str | None, encoding: str | None) -> dict[int, dict[str, str]]:
    from hemseg.io.labels.tables import read_table

    table = read_table(path, sheet, encoding)
    found = {name_key(heading): heading for heading in table.columns}
    columns = {role: found[each] for role, headings in _HEADINGS.items() for each in headings[::-1] if each in found}
    if not {"cluster", "name"} <= columns.keys():
        raise HemsegError(f"{path} needs columns headed cluster and name; its header is: {', '.join(table.columns)}")
    return {line: {role: row[heading] for role, heading in columns.items()} for line, row in table.iterrows()}


def _code(text: str, clusters: Legend, where: str) -> int:
    number = _CODE.fullmatch(name_key(text))
    if not number or (code := float(number[1].replace(",", "."))) not in clusters.codes:
        raise HemsegError(
            f"{where}: the map has no cluster {text!r}; its codes are {listed(list(map(str, clusters.codes)))}"
        )
    return int(code)


def _colour(text: str, where: str) -> str:
    if not (digits := _COLOUR.fullmatch(text.lower())):
        raise HemsegError(f"{where}: the colour is {text!r}, but must be six hexadecimal digits, such as #228833")
    return f"#{digits[1]}"
