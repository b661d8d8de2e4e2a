"""Dates in the names and tags of files and bands, and the dates of one series that stand for another's."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np

_YEAR = r"(?P<year>19[7-9]\d|20\d\d)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?<!\d){_YEAR}(?P<mark>[-_.:/]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d)(?=\d{{6}}(?!\d)|\D|$)",
        # Days of the year, as MODIS, AppEEARS, HLS and the older Landsat scene names give them.
        rf"(?:(?<![a-z\d])(?:a|doy)|\.(?=\d{{7}}t\d{{6}})|(?<![a-z])l[cotem]\d{{7}}){_YEAR}(?P<ordinal>\d{{3}})(?!\d)",
        rf"(?<!\d){_YEAR}-(?P<month>\d\d)(?![\d-])",
    )
]
#: Tags that give the time of the observation. TIFFTAG_DATETIME is not one: it says when the file was written.
_TAGS = (
    *("acquisitiondatetime", "acquisitiondate", "acquisitiontime", "dateacquired", "sensingtime", "productstarttime"),
    *("rangebeginningdate", "timecoveragestart", "datetime", "date"),
)
#: An observation may stand for a date so many days away: half the series' usual step, within these limits.
_LEAST_TOLERANCE, _MOST_TOLERANCE = 16, 46
_YEAR_DAYS = 365.25


def date_in(text: str) -> str:
    """The first date in a name, as "2024-05-01"; "" if it has none. A month stands for its first day."""
    for form in _FORMS:
        for found in form.finditer(text):
            parts = {name: int(value) for name, value in found.groupdict().items() if name != "mark"}
            with suppress(ValueError):
                day = date(parts["year"], parts.get("month", 1), parts.get("day", 1))
                if (day := day + timedelta(parts.get("ordinal", 1) - 1)).year == parts["year"]:
                    return day.isoformat()
    return ""


def date_in_tags(tags: Mapping[Any, Any]) -> str:
    plain = {re.sub(r"[\W_]", "", str(name).casefold()): value for name, value in tags.items()}
    return next(filter(None, (date_in(str(plain[name])) for name in _TAGS if name in plain)), "")


def tolerance(dates: Sequence[str]) -> int:
    """How many days an observation may lie from the one of these `dates` that it stands for."""
    return int(np.clip(np.ceil(np.median(np.diff(np.unique(_days(dates)))) / 2), _LEAST_TOLERANCE, _MOST_TOLERANCE))


def nearest_dates(wanted: Sequence[str], offered: Sequence[str], within: int) -> list[list[int]]:
    """For each wanted date, the places of the offered ones `within` so many days of its day of the year, nearest first.

    Series of several years are laid side by side by whole years, so that their years keep their order.
    """
    apart = _days(offered) - _days(wanted)[:, None]
    years = np.rint(apart / _YEAR_DAYS)
    distance = np.rint(np.abs(apart - years * _YEAR_DAYS))
    near = distance <= within

    def merit(shift: float) -> tuple[int, float]:
        matched = np.where(near & (years == shift), distance, np.inf).min(1)
        return int(np.isfinite(matched).sum()), -matched[np.isfinite(matched)].sum()

    aligned = near & (years == max(np.unique(years), key=merit))
    usable = np.where(aligned.any(1, keepdims=True), aligned, near)
    return [
        [int(place) for place in row.argsort(kind="stable") if ok[place]]
        for row, ok in zip(distance, usable, strict=True)
    ]


def _days(dates: Sequence[str]) -> np.ndarray:
    return np.array(dates, "datetime64[D]").astype(int)
