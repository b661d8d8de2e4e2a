"""Choose the samples whose dates lie in a period."""

import logging
import re
from contextlib import suppress
from datetime import datetime

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import name_key
from hemseg.samples.base import VectorLayer
from hemseg.samples.fields import NULLS, column_text, find_field

log = logging.getLogger(__name__)

_DATE = re.compile(r"(\d{4})(?:\.0|[-/.](\d\d?)(?:[-/.](\d\d?)(?:[t ].*)?)?|(\d\d)(\d\d))?")
#: A field is read in one of these forms only if no other reads it differently.
_OTHER_FORMS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
)
_START, _END = r"from|begin|start( ?date)?|date ?(from|start)", r"to|end( ?date)?|date ?(to|end)"
_SINGLE = r"(.* )?date|date .*|datetime|time(stamp)?|day|year"


def within_period(layer: VectorLayer, period: str, field: str | None) -> VectorLayer:
    """The rows dated in `period`. A row that spans dates needs half of that span, or of the period, to overlap."""
    first, last = _period(period)
    fields = [find_field(layer, field, "--date-field")] if field else _date_fields(layer)
    starts, ends = _column(layer, fields[0])[0], _column(layer, fields[-1])[1]
    overlap = np.minimum(ends, last) - np.maximum(starts, first)
    kept = 2 * overlap >= np.minimum(ends - starts, last - first)
    dated = ~np.isnat(overlap)
    if not kept.any():
        found = (
            f"its dates run from {starts[dated].min()} to {ends[dated].max() - 1}" if dated.any() else "none is dated"
        )
        raise HemsegError(f"no sample of {layer.name} lies in {period}: {found}; choose another --period")
    log.info("%d of the %d samples of %s lie in %s", kept.sum(), len(kept), layer.name, period)
    if not dated.all():
        log.warning("Skipped %d samples of %s that have no date", (~dated).sum(), layer.name)
    return layer.select(kept)


def _span(text: str) -> tuple[np.datetime64, np.datetime64]:
    """The first day of a year, month or day, and the day after its last."""
    if not (parts := _DATE.fullmatch(text.strip().casefold())):
        raise ValueError(text)
    date = np.datetime64("-".join(part.zfill(2) for part in parts.groups() if part))
    return date.astype("datetime64[D]"), (date + 1).astype("datetime64[D]")


def _period(text: str) -> tuple[np.datetime64, np.datetime64]:
    start, slash, end = text.partition("/")
    try:
        first, last = _span(start or "0001")[0], _span((end or "9998") if slash else start)[1]
        if first < last:
            return first, last
    except ValueError:
        pass
    raise HemsegError(f"--period is {text!r}, but must be a year, month or day, or FROM/TO, such as 2023-09/2024-08-15")


def _date_fields(layer: VectorLayer) -> list[str]:
    """The fields of a span's start and end, or else the one field of dates."""
    filled = {name: column for name, column in layer.attributes.items() if set(column_text(column)) - {""}}
    starts, ends, singles = (
        [name for name in filled if re.fullmatch(pattern, name_key(name))] for pattern in (_START, _END, _SINGLE)
    )
    if len(starts) == len(ends) == 1:
        return starts + ends
    found = singles or [name for name, column in filled.items() if column.dtype.kind == "M"]
    if len(found) != 1:
        raise HemsegError(
            f"it is not clear which field of {layer.name} holds the dates for --period; "
            f"name it with --date-field: {', '.join(layer.attributes)}"
        )
    return found


def _column(layer: VectorLayer, field: str) -> np.ndarray:
    """(start or end, row) days; NaT where a row has no date."""
    texts, rows = np.unique(column_text(layer.attributes[field]), return_inverse=True)
    dated = np.array([text.casefold() not in NULLS for text in texts])
    readings: dict[bytes, np.ndarray] = {}
    for form in ("", *_OTHER_FORMS):
        spans = np.full((len(texts), 2), "NaT", "datetime64[D]")
        with suppress(ValueError):
            days = [datetime.strptime(text, form).isoformat() if form else text for text in texts[dated].tolist()]
            spans[dated] = np.reshape([_span(day) for day in days], (-1, 2))
            readings[spans.tobytes()] = spans
    if len(readings) != 1:
        odd = next((text for text in texts[dated].tolist() if not _DATE.fullmatch(text.casefold())), texts[-1])
        raise HemsegError(
            f"the field {field!r} of {layer.name} holds '{odd}', which is no date or could be two; "
            "write dates with the year first, as in 2024-05-31"
        )
    return readings.popitem()[1][rows].T
