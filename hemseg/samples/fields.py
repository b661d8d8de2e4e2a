"""Which attribute of a vector file holds the classes, and which classes those are."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend, name_key, tidy_name
from hemseg.samples.base import UNLABELLED, VectorLayer

log = logging.getLogger(__name__)

# What R, pandas, spreadsheets and GIS programs write for a missing value.
NULLS = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "<null>", "<na>"})
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?")
#: The field in which a KML file's folders are named.
FOLDER = "folder"
_ROW_NUMBER = re.compile(r"(.* )?(f|o|object)?id|index|cat|no|nr")
_CLASS_HEADING = re.compile(rf"class( ?(name|id|value))?|label|(land ?)?cover|reference|truth|grndtruth|{FOLDER}")
_CHANNELS = ("red", "green", "blue")
_NEVER_CLASSES = re.compile(rf"{'|'.join(_CHANNELS)}|count|year|area|shape (area|leng(th)?)|predicted|suspicion")
_DATE_OR_LIST = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([t ]+\d.*|z)?|[\[{].*[]}]")
#: A field with more values than this must repeat them to pass for classes.
_FEW = 20


@dataclass(frozen=True)
class Classes:
    """The classes in one field: a class index for each feature, `UNLABELLED` where it is empty."""

    field: str
    legend: Legend
    indices: np.ndarray
    #: Whether the legend's codes are the user's own, and whether it is `field` that holds them.
    coded: bool
    has_codes: bool = False


def column_text(column: np.ndarray) -> list[str]:
    """Each value as text; "" for None."""
    return ["" if value is None else str(value) for value in column.tolist()]


def distinct_values(column: np.ndarray) -> np.ndarray:
    """A number for each row's value, whatever its case and spacing; `UNLABELLED` where it is empty."""
    return _Field("", column).indices


def row_ids(layer: VectorLayer) -> tuple[str, np.ndarray]:
    """The name and the values by which a user knows the rows: a field of distinct ids, if there is one."""
    for name, column in layer.attributes.items():
        if _ROW_NUMBER.fullmatch(name_key(name)) and len(set(column_text(column)) - NULLS) == len(column):
            return name, column
    return layer.id_name, layer.ids


def find_field(layer: VectorLayer, wanted: str, option: str) -> str:
    """The field of this name, in any case."""
    matches = [each for each in layer.attributes if name_key(each) == name_key(wanted)]
    if wanted not in matches and len(matches) != 1:
        raise _choose_among(f"{layer.name} has no field {wanted!r}", layer, option)
    return wanted if wanted in matches else matches[0]


class _Field:
    """A column's distinct labels, ascending: all numbers, or all text that ignores case and spacing."""

    def __init__(self, name: str, column: np.ndarray) -> None:
        self.name = name
        values = column_text(column)
        self._uses = Counter(values)
        self._tidy = {value: tidy_name(value) for value in self._uses}
        keys: dict = {value: key for value in self._uses if (key := name_key(value)) not in NULLS}
        self.numeric = all(map(_NUMBER.fullmatch, keys.values()))
        if self.numeric:
            keys = {value: float(key.replace(",", ".")) for value, key in keys.items()}
        self.labels = sorted(set(keys.values()))
        place = {label: index for index, label in enumerate(self.labels)}
        self._index = {value: place[key] for value, key in keys.items()}
        self.indices = np.array([self._index.get(value, UNLABELLED) for value in values], np.int64)

    def spellings(self) -> list[str]:
        """Each label as it is most often written."""
        uses: list[Counter[str]] = [Counter() for _ in self.labels]
        for value, index in self._index.items():
            uses[index][self._tidy[value]] += self._uses[value]
        return [max(sorted(each), key=each.__getitem__) for each in uses]

    def fault(self) -> str | None:
        """Why this cannot be a field of classes."""
        if not self.labels:
            return "is empty"
        if len(self.labels) > MAX_CLASSES:
            return f"holds {len(self.labels):,} different values, but the limit is {MAX_CLASSES} classes"
        for label in self.labels if self.numeric else ():
            if not (label.is_integer() and 0 <= label <= MAX_CODE):
                return f"holds {label:.10g}, but classes are names, or whole numbers from 0 to {MAX_CODE}"
        return None

    @property
    def repeats(self) -> bool:
        return len(self.labels) < int(np.count_nonzero(self.indices != UNLABELLED))

    @property
    def headed_as_classes(self) -> bool:
        """Such a field always counts, even if empty, so that no other field is taken for the classes in its place."""
        return bool(_CLASS_HEADING.fullmatch(name_key(self.name)))

    def plausible(self) -> bool:
        if self.fault() or len(self.labels) > max(_FEW, len(self.indices) // 2):
            return False
        if _NEVER_CLASSES.fullmatch(name_key(self.name)) or (
            not self.numeric and any(map(_DATE_OR_LIST.fullmatch, self.labels))
        ):
            return False
        return self.repeats or not _ROW_NUMBER.fullmatch(name_key(self.name))

    def classes(self) -> Classes:
        if self.numeric:
            return Classes(self.name, Legend.of(self.labels), self.indices, coded=True, has_codes=True)
        names = dict(enumerate(self.spellings(), start=1))
        return Classes(self.name, Legend.of(names, names), self.indices, coded=False)

    def __str__(self) -> str:
        shown = [f"{label:.10g}" for label in self.labels[:5]] if self.numeric else self.spellings()[:5]
        more = f", ... ({len(self.labels):,} values)" if len(self.labels) > 5 else ""
        return f"{self.name}: {', '.join(text[:30] for text in shown) or '(empty)'}{more}"


def read_classes(layer: VectorLayer, field: str | None, other_than: str | None = None) -> Classes:
    """The classes in `field` or, without one, in the only field that can hold them, `other_than` aside."""
    if not layer.attributes:
        raise HemsegError(f"{layer.name} has no attributes; add a field that gives each sample's class")
    classes = _guess(layer, other_than) if field is None else _named(layer, find_field(layer, field, "--field"))
    if empty := np.count_nonzero(classes.indices == UNLABELLED):
        log.warning("Skipped %d of the %d features of %s: %r is empty", empty, len(layer), layer.name, classes.field)
    return _coloured(classes, layer)


def _named(layer: VectorLayer, name: str) -> Classes:
    """Codes take their names from a field of class names that always agrees with them."""
    field = _Field(name, layer.attributes[name])
    if fault := field.fault():
        raise _choose_among(f"the field {name!r} of {layer.name} {fault}", layer)
    for other, column in layer.attributes.items() if field.numeric else ():
        if _CLASS_HEADING.fullmatch(name_key(other)) and (both := _codes_with_names([field, _Field(other, column)])):
            return replace(both, field=name, has_codes=True)
    return field.classes()


def _guess(layer: VectorLayer, other_than: str | None) -> Classes:
    fields = [_Field(name, column) for name, column in layer.attributes.items() if name != other_than]
    headed = [field for field in fields if field.headed_as_classes]
    rivals = [field for field in fields if field not in headed and field.plausible()]
    if any(field.repeats for field in headed):  # notes, and the names of single samples
        rivals = [field for field in rivals if field.repeats]
    candidates = headed + [field for field in rivals if len(field.labels) > 1] or rivals
    classes = _codes_with_names(headed) or _codes_with_names(candidates)
    if not classes and len({(tuple(field.labels), field.indices.tobytes()) for field in candidates}) == 1:
        classes = _named(layer, candidates[0].name)
    if classes is None:
        raise _choose_among(f"it is not clear which field of {layer.name} holds the classes", layer)
    log.info("Taking the classes of %s from its field %r", layer.name, classes.field)
    return classes


def _codes_with_names(fields: list[_Field]) -> Classes | None:
    """A field of codes and a field of names that always agree are one labelling."""
    if sorted(field.numeric for field in fields) != [False, True] or any(field.fault() for field in fields):
        return None
    text, codes = sorted(fields, key=lambda field: field.numeric)
    labelled = codes.indices != UNLABELLED
    pairs = np.unique([codes.indices[labelled], text.indices[labelled]], axis=1)
    same_rows = np.array_equal(labelled, text.indices != UNLABELLED)
    no_coincidence = codes.repeats or codes.headed_as_classes  # any two fields without repeats agree
    if not (same_rows and no_coincidence and pairs.shape[1] == len(codes.labels) == len(text.labels)):
        return None
    spellings = text.spellings()
    names = {int(codes.labels[code]): spellings[label] for code, label in pairs.T}
    return Classes(text.name, Legend.of(names, names), codes.indices, coded=True)


def _coloured(classes: Classes, layer: VectorLayer) -> Classes:
    """With the colours in RED, GREEN and BLUE, as ArcGIS writes them, if each class has one of its own."""
    columns = [column for channel in _CHANNELS for name, column in layer.attributes.items() if name.lower() == channel]
    if len(columns) != 3 or any(column.dtype.kind not in "iu" or (column >> 8).any() for column in columns):
        return classes
    legend, rows = classes.legend, np.unique(np.array([classes.indices, *columns]).T[classes.indices >= 0], axis=0)
    colours = tuple("#" + bytes(row[1:].tolist()).hex() for row in rows)
    usable = len(colours) == len(set(colours)) == len(legend)
    return replace(classes, legend=replace(legend, colours=colours)) if usable else classes


def _choose_among(problem: str, layer: VectorLayer, option: str = "--field") -> HemsegError:
    listing = (f"  {_Field(*item)}" for item in layer.attributes.items())
    return HemsegError("\n".join([f"{problem}; name the right field with {option}. Its fields are:", *listing]))
