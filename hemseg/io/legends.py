"""Legends as files carry them: hemseg's own tag, CF flags, category names, attribute tables and palettes."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil, floor
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend, name_key, tidy_name

TAG = "hemseg_legend"
# GDAL's codes for the type and the use of an attribute table's column.
_INTEGER, _TEXT = "0", "2"
_NAME, _MIN, _MAX, _VALUE, _RED, _GREEN, _BLUE = "2", "3", "4", "5", "6", "7", "8"
_ROW_NUMBER = "row"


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


class Column(NamedTuple):
    """A column of an attribute table. `usage` is GDAL's code for what it holds."""

    title: str
    is_text: bool
    cells: list[str]
    usage: str | None = None


def from_vrt(vrt: bytes, nodata: int | None, vat: Sequence[Column] = ()) -> Legend | None:
    """The legend of a file that GDAL has described as a VRT, the one form in which rasterio shows class names.

    `vat` is the attribute table in ArcGIS's .vat.dbf file, if there is one.
    """
    band = ElementTree.fromstring(vrt.decode(errors="replace")).find("VRTRasterBand")
    assert band is not None
    entries = [[int(entry.get(f"c{n}", 255)) for n in (1, 2, 3, 4)] for entry in band.iterfind("ColorTable/Entry")]
    palette = {code: _hex(entry[:3]) for code, entry in enumerate(entries) if entry[3]}
    names, colours = _attribute_table(vat or _columns(band.find("GDALRasterAttributeTable")))
    categories = enumerate((category.text or "").strip() for category in band.iterfind("CategoryNames/Category"))
    names |= {code: name for code, name in categories if name}
    colours |= palette
    # With no names, the classes are the coloured codes: palettes are padded with black.
    return _legend(names or {code: "" for code, colour in colours.items() if colour != "#000000"}, colours, nodata)


def _columns(table: Element | None) -> list[Column]:
    """The columns of GDAL's attribute table. One that is binned gains a column of its rows' values."""
    if table is None:
        return []
    rows = [[(cell.text or "").strip() for cell in row] for row in table.iterfind("Row")]
    columns = [
        Column(about.findtext("Name", ""), about.findtext("Type") == _TEXT, list(cells), about.findtext("Usage"))
        for about, cells in zip(table.iterfind("FieldDefn"), zip(*rows, strict=False), strict=False)
    ]
    first, step = float(table.get("Row0Min", 0)), float(table.get("BinSize", 1))
    return [*columns, Column("", False, [str(first + index * step) for index in range(len(rows))], _ROW_NUMBER)]


def _attribute_table(columns: Sequence[Column]) -> tuple[dict[int, str], dict[int, str]]:
    texts = [column for column in columns if column.is_text]
    name = _find(texts, _NAME, ".*(name|class|label|cover).*|category") or next((each.cells for each in texts), [])
    value = _find(columns, _VALUE, "(pixel ?)?value")
    low = value or _find(columns, _MIN, "min(imum)?") or _find(columns, _ROW_NUMBER, "(class ?)?(code|id|value)", True)
    high = value or _find(columns, _MAX, "max(imum)?") or low
    channels = [
        _find(columns, usage, title) for usage, title in ((_RED, "r|red"), (_GREEN, "g|green"), (_BLUE, "b|blue"))
    ]
    names: dict[int, str] = {}
    colours: dict[int, str] = {}
    for row, ends in enumerate(zip(low, high, strict=True)):
        with suppress(ValueError, OverflowError):
            # Where one row's maximum is the next one's minimum, the value belongs to the row that it starts.
            first, last = ceil(float(ends[0])), floor(min(float(ends[1]), MAX_CODE))
            codes = [code for code in range(max(first, 0), last + 1) if code == first or code not in names]
            if name and name[row]:
                names |= dict.fromkeys(codes, tidy_name(name[row]))
            if all(channels):
                colours |= dict.fromkeys(codes, _hex([int(float(channel[row])) for channel in channels]))
    return names, colours


def _find(columns: Sequence[Column], usage: str, title: str, title_first: bool = False) -> list[str]:
    """The cells of the column that is marked for this use, or that has such a title."""
    marked = [column.cells for column in columns if column.usage == usage]
    titled = [column.cells for column in columns if re.fullmatch(title, name_key(column.title))]
    return next(iter(titled + marked if title_first else marked + titled), [])


def _hex(channels: list[int]) -> str:
    return "#" + bytes(channels).hex()


def _legend(names: dict[int, str], colours: dict[int, str], nodata: int | None) -> Legend | None:
    codes = [code for code in names if code != nodata and 0 <= code <= MAX_CODE]
    return Legend.of(codes, names, colours) if 0 < len(codes) <= MAX_CLASSES else None
