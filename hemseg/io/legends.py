"""Legends as files carry them: hemseg's own tag, CF flags, category names, attribute tables and palettes."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend

TAG = "hemseg_legend"
# GDAL's codes for the type and the use of an attribute table's column.
_INTEGER, _TEXT = "0", "2"
_NAME, _VALUE, _RED, _GREEN, _BLUE = "2", "5", "6", "7", "8"


def to_tag(legend: Legend) -> str:
    classes = zip(legend.codes, legend.names, legend.colours, strict=True)
    return json.dumps([{"code": code, "name": name, "colour": colour} for code, name, colour in classes])


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def cf_flags(legend: Legend) -> dict[str, Any]:
    """CF allows only plain words as meanings, so the exact legend goes beside them."""
    words = (re.sub(r"[^\w.+@-]+", "_", name).strip("_") or "_" for name in legend.names)
    return {"flag_values": np.array(legend.codes, legend.dtype), "flag_meanings": " ".join(words), TAG: to_tag(legend)}


def sidecar(legend: Legend) -> bytes:
    """The .aux.xml file from which GDAL and QGIS take class names."""
    names = {c: re.sub(r"[\x00-\x1f]", " ", name) for c, name in zip(legend.codes, legend.names, strict=True)}
    root = Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    categories = SubElement(band, "CategoryNames")
    for code in range(legend.codes[-1] + 1):
        SubElement(categories, "Category").text = names.get(code)
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    columns = {"Value": _VALUE, "Class": _NAME, "Red": _RED, "Green": _GREEN, "Blue": _BLUE}
    for index, (title, usage) in enumerate(columns.items()):
        column = SubElement(table, "FieldDefn", index=str(index))
        for tag, text in {"Name": title, "Type": _TEXT if usage == _NAME else _INTEGER, "Usage": usage}.items():
            SubElement(column, tag).text = text
    for index, (code, colour) in enumerate(zip(legend.codes, legend.colours, strict=True)):
        row = SubElement(table, "Row", index=str(index))
        for value in (code, names[code], *rgb(colour)):
            SubElement(row, "F").text = str(value)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=False)


def from_attributes(attributes: Mapping[str, Any], nodata: int | None) -> Legend | None:
    """The legend in a variable's attributes or a file's tags. One that is malformed declares nothing."""
    with suppress(KeyError, TypeError, ValueError):
        classes = json.loads(attributes[TAG])
        colours = {int(c["code"]): c["colour"] for c in classes if re.fullmatch("#[0-9a-fA-F]{6}", c["colour"])}
        return _legend({int(c["code"]): str(c["name"]) for c in classes}, colours, nodata)
    with suppress(KeyError, TypeError, ValueError):
        values, meanings = attributes["flag_values"], attributes["flag_meanings"]
        codes = re.findall(r"-?\d+(?:\.\d*)?", values) if isinstance(values, str) else np.atleast_1d(values)
        words = meanings.split() if isinstance(meanings, str) else meanings
        return _legend(
            {int(float(c)): word.replace("_", " ") for c, word in zip(codes, words, strict=True)}, {}, nodata
        )
    return None


def from_vrt(vrt: bytes, nodata: int | None) -> Legend | None:
    """The legend of a file that GDAL has described as a VRT, the one form in which rasterio shows class names."""
    band = ElementTree.fromstring(vrt.decode(errors="replace")).find("VRTRasterBand")
    assert band is not None
    entries = [[int(entry.get(f"c{n}", 255)) for n in (1, 2, 3, 4)] for entry in band.iterfind("ColorTable/Entry")]
    palette = {code: _hex(entry[:3]) for code, entry in enumerate(entries) if entry[3]}
    names, colours = _attribute_table(band.find("GDALRasterAttributeTable"))
    categories = enumerate((category.text or "").strip() for category in band.iterfind("CategoryNames/Category"))
    names |= {code: name for code, name in categories if name}
    colours |= palette
    # With no names, the classes are the coloured codes: palettes are padded with black.
    return _legend(names or {code: "" for code, colour in colours.items() if colour != "#000000"}, colours, nodata)


def _attribute_table(table: Element | None) -> tuple[dict[int, str], dict[int, str]]:
    names: dict[int, str] = {}
    colours: dict[int, str] = {}
    if table is None:
        return names, colours
    value, name = _column(table, _VALUE, "value"), _column(table, _NAME, ".*(name|class|label|cover).*|category", _TEXT)
    channels = [_column(table, usage, title) for usage, title in ((_RED, "red"), (_GREEN, "green"), (_BLUE, "blue"))]
    first, step = float(table.get("Row0Min", 0)), float(table.get("BinSize", 1))
    for index, row in enumerate(table.iterfind("Row")):
        cells = [(cell.text or "").strip() for cell in row]
        with suppress(ValueError, IndexError):
            code = int(first + index * step if value is None else float(cells[value]))
            if name is not None and cells[name]:
                names[code] = cells[name]
            if len(levels := [cells[channel] for channel in channels if channel is not None]) == 3:
                colours[code] = _hex([int(level) for level in levels])
    return names, colours


def _column(table: Element, usage: str, title: str, kind: str | None = None) -> int | None:
    """The column marked for this use; else the first with such a title; else the first of this kind."""
    columns = list(enumerate(table.iterfind("FieldDefn")))
    typed = [(index, column) for index, column in columns if kind in (None, column.findtext("Type"))]
    marked = [index for index, column in typed if column.findtext("Usage") == usage]
    titled = [index for index, column in typed if re.fullmatch(title, column.findtext("Name", "").lower())]
    return next(iter(marked or titled or [index for index, _ in typed if kind]), None)


def _hex(channels: list[int]) -> str:
    return "#" + bytes(channels).hex()


def _legend(names: dict[int, str], colours: dict[int, str], nodata: int | None) -> Legend | None:
    codes = [code for code in names if code != nodata and 0 <= code <= MAX_CODE]
    return Legend.of(codes, names, colours) if 0 < len(codes) <= MAX_CLASSES else None
