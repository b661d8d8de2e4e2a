"""Which attribute of a vector file holds the classes, and which classes those are."""

import logging
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import MAX_CLASSES, MAX_CODE, Legend
from hemseg.samples.base import UNLABELLED

log = logging.getLogger(__name__)

# What R, pandas, spreadsheets and GIS programs write for a missing value.
NULLS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<null>", "<na>"})
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?")
_ROW_NUMBER = re.compile(r"(.*[_ ])?(f|o|object)?id|index|cat|no|nr")
_CLASS_HEADING = re.compile(r"class(name|id)?|label|(land_?)?cover|reference|truth")
_SPACING = re.compile(r"[\s\x00-\x1f\x7f\u200b\ufeff]+")
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*")
#: A field with more values than this must repeat them to pass for classes.
_FEW = 20


@dataclass(frozen=True)
class Classes:
    """What one field says: a class index for each feature, `UNLABELLED` where it is empty."""

    field: str
    legend: Legend
    indices: np.ndarray
    coded: bool


def tidy(name: str) -> str:
    """A class's name with plain spacing, and its accents in one form."""
    return _SPACING.sub(" ", unicodedata.normalize("NFC", name)).strip()


class _Field:
    """A column's distinct labels, ascending: all numbers, or all text that ignores case and spacing."""

    def __init__(self, name: str, column: np.ndarray) -> None:
        self.name = name
        values = list(map(str, np.where(np.equal(column, None), "", column.astype(object))))  # type: ignore[call-overload]
        self._uses = Counter(values)
        self._tidy = {value: tidy(value) for value in self._uses}
        keys: dict = {value: text.casefold() for value, text in self._tidy.items() if text.casefold() not in NULLS}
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
        """Such a field is never passed over, or an unfilled one would hand its place to any other."""
        return bool(_CLASS_HEADING.fullmatch(self.name.casefold()))

    def plausible(self) -> bool:
        if self.fault() or len(self.labels) > max(_FEW, len(self.indices) // 2):
            return False
        if not self.numeric and all(map(_DATE.fullmatch, self.labels)):
            return False
        return self.repeats or not _ROW_NUMBER.fullmatch(self.name.casefold())

    def classes(self) -> Classes:
        if self.numeric:
            return Classes(self.name, Legend.of(self.labels), self.indices, coded=True)
        names = dict(enumerate(self.spellings(), start=1))
        return Classes(self.name, Legend.of(names, names), self.indices, coded=False)

    def __str__(self) -> str:
        shown = [f"{label:.10g}" for label in self.labels[:5]] if self.numeric else self.spellings()[:5]
        more = f", ... ({len(self.labels):,} values)" if len(self.labels) > 5 else ""
        return f"{self.name}: {', '.join(text[:30] for text in shown) or '(empty)'}{more}"


def read_classes(name: str, attributes: dict[str, np.ndarray], field: str | None) -> Classes:
    """The classes in `field` or, without one, in the only field that can hold them."""
    if not attributes:
        raise HemsegError(f"{name} has no attributes; add a field that gives each sample's class")
    classes = _guess(name, attributes) if field is None else _named(name, attributes, field)
    if empty := np.count_nonzero(classes.indices == UNLABELLED):
        log.warning(
            "Skipped %d of the %d features of %s: %r is empty", empty, len(classes.indices), name, classes.field
        )
    return classes


def _named(name: str, attributes: dict[str, np.ndarray], wanted: str) -> Classes:
    matches = (
        [wanted] if wanted in attributes else [each for each in attributes if each.casefold() == wanted.casefold()]
    )
    if len(matches) != 1:
        raise _choose_among(f"{name} has no field {wanted!r}", attributes)
    field = _Field(matches[0], attributes[matches[0]])
    if fault := field.fault():
        raise _choose_among(f"the field {field.name!r} of {name} {fault}", attributes)
    return field.classes()


def _guess(name: str, attributes: dict[str, np.ndarray]) -> Classes:
    fields = [_Field(*item) for item in attributes.items()]
    candidates = [field for field in fields if field.headed_as_classes or field.plausible()]
    candidates = [field for field in candidates if field.headed_as_classes or len(field.labels) > 1] or candidates
    classes = _named(name, attributes, candidates[0].name) if len(candidates) == 1 else _codes_with_names(candidates)
    if classes is None:
        raise _choose_among(f"it is not clear which field of {name} holds the classes", attributes)
    log.info("Taking the classes of %s from its field %r", name, classes.field)
    return classes


def _codes_with_names(fields: list[_Field]) -> Classes | None:
    """A field of codes and a field of names that always agree are one labelling."""
    if sorted(field.numeric for field in fields) != [False, True] or any(field.fault() for field in fields):
        return None
    text, codes = sorted(fields, key=lambda field: field.numeric)
    labelled = codes.indices != UNLABELLED
    pairs = np.unique([codes.indices[labelled], text.indices[labelled]], axis=1)
    same_rows = np.array_equal(labelled, text.indices != UNLABELLED)
    if not (same_rows and codes.repeats and pairs.shape[1] == len(codes.labels) == len(text.labels)):
        return None
    spellings = text.spellings()
    names = {int(codes.labels[code]): spellings[label] for code, label in pairs.T}
    return Classes(text.name, Legend.of(names, names), codes.indices, coded=True)


def _choose_among(problem: str, attributes: dict[str, np.ndarray]) -> HemsegError:
    listing = (f"  {_Field(*item)}" for item in attributes.items())
    return HemsegError("\n".join([f"{problem}; name the field of classes with --field. Its fields are:", *listing]))
