"""Line charts, laid out for the SVG template. matplotlib would take longer to import than a report takes to make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hemseg.assessment.estimators.calibration import Calibration
from hemseg.assessment.signatures import Signatures, bands_over_time

_INK = "#24527a"
_MOST_DOTS = 30
_MOST_SHADED = 8
_MOST_PROFILES, _FIRST_PROFILES = 6, ("ndvi", "evi", "nir", "nir08", "red", "swir16", "vh", "vv", "green")
_LABEL_ROOM = 44  # characters along the x axis

Ticks = Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Line:
    """Points in shares of the plot's width and height, from its lower left corner."""

    name: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False
    #: The outline of an area to shade.
    envelope: Sequence[tuple[float, float]] = ()

    @property
    def dotted(self) -> bool:
        return not self.dashed and len(self.x) <= _MOST_DOTS


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: Sequence[Line]
    key: Sequence[tuple[str, str]] = ()
    #: Left edge, right edge and height.
    bars: Sequence[tuple[float, float, float]] = ()


def _round_steps(low: float, high: float, smallest_step: float = 0) -> np.ndarray:
    """About five round numbers that span low to high."""
    rough = max((high - low) / 5 or abs(high) / 5 or 1, smallest_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step


def _shares(values: np.ndarray, steps: np.ndarray) -> list[float]:
    return ((values - steps[0]) / (steps[-1] - steps[0])).tolist()


def _ticks(steps: np.ndarray, form: str = "{:,g}") -> Ticks:
    return list(zip(_shares(steps, steps), map(form.format, steps), strict=True))


def signature_charts(signatures: Signatures) -> list[Chart]:
    """The classes' spectra or, for a series, their profiles over time in the bands that say most."""
    bands = signatures.bands
    series = {name: [index for index in each if bands[index].date] for name, each in bands_over_time(bands).items()}
    series = {name: each for name, each in series.items() if len({bands[index].date for index in each}) > 1}
    names = sorted(series, key=lambda name: (*_FIRST_PROFILES, name.lower()).index(name.lower()))[:_MOST_PROFILES]
    return [_profile(signatures, name, series[name]) for name in names] or [spectra(signatures)]


def spectra(signatures: Signatures) -> Chart:
    """Each class's values in each band."""
    names = [band.name for band in signatures.bands]
    x = (np.arange(len(names)) + 0.5) / len(names)
    labels = [name.removeprefix("band ") if len(name) <= 12 else "…" + name[-11:] for name in names]
    every = math.ceil(len(names) * (max(map(len, labels)) + 2) / _LABEL_ROOM)
    ticks = list(zip(x.tolist(), labels, strict=True))[::every]
    return _by_class("Class signatures", "Band", ticks, signatures, list(range(len(names))), x)


def _profile(signatures: Signatures, name: str, bands: list[int]) -> Chart:
    days = np.array([signatures.bands[index].date for index in bands], "datetime64[D]")
    span = days[-1] - days[0]
    ticks = [(share, str(days[0] + span * share)) for share in (0.1, 0.5, 0.9)]
    return _by_class(f"Profiles over time: {name}", "Date", ticks, signatures, bands, (days - days[0]) / span)


def _by_class(title: str, x_label: str, ticks: Ticks, signatures: Signatures, bands: list[int], x: np.ndarray) -> Chart:
    """A line for each class through these bands. Where the classes are few, a shade shows their spread."""
    legend, means = signatures.legend, signatures.means[:, bands]
    shaded = signatures.deviations is not None and len(legend) <= _MOST_SHADED
    spreads = signatures.deviations[:, bands] if shaded and signatures.deviations is not None else 0 * means
    known = np.isfinite(means)
    ends = np.concatenate([(means - spreads)[known], (means + spreads)[known]]) if known.any() else np.zeros(1)
    steps, key, lines = _round_steps(ends.min(), ends.max()), list(zip(legend.colours, legend.names, strict=True)), []
    for (colour, name), mean, spread, seen in zip(key, means, spreads, known, strict=True):
        around = _shares(np.concatenate([(mean - spread)[seen], (mean + spread)[seen][::-1]]), steps)
        envelope = list(zip([*x[seen].tolist(), *x[seen][::-1].tolist()], around, strict=True)) if shaded else []
        lines.append(Line(name, colour, x[seen].tolist(), _shares(mean[seen], steps), envelope=envelope))
    caption = "The mean of each class" + (", and one standard deviation of its samples." if shaded else ".")
    return Chart(title, caption, x_label, "Value", ticks, _ticks(steps), lines, key)


def convergence(changes: Sequence[float], converged: bool) -> Chart:
    """The change in the parameters at each iteration of EM, on a log scale."""
    logs = np.log10(np.clip(np.nan_to_num(changes, nan=1), 1e-12, 1e12))
    x_steps, y_steps = _round_steps(0, len(logs), 1), _round_steps(logs.min(), logs.max(), 1)
    line = Line("change", _INK, _shares(np.arange(1, len(logs) + 1), x_steps), _shares(logs, y_steps))
    y_ticks = [(share, f"{10.0**power:g}") for share, power in zip(_shares(y_steps, y_steps), y_steps, strict=True)]
    outcome = "converged after" if converged else "stopped, without converging, after"
    caption = f"EM {outcome} {len(logs)} iteration{'s' * (len(logs) > 1)}."
    return Chart("EM convergence", caption, "Iteration", "Change in parameters", _ticks(x_steps), y_ticks, [line])


def reliability(calibration: Calibration) -> Chart:
    """Accuracy against confidence, with the share of pixels at each confidence."""
    bins, total = calibration.bins, sum(each.pixels for each in calibration.bins)
    bars = [(each.low, each.high, each.pixels / total) for each in bins]
    lines = [
        Line("perfect calibration", "#999999", (0, 1), (0, 1), dashed=True),
        Line("accuracy", _INK, [each.confidence for each in bins], [each.accuracy for each in bins]),
    ]
    ticks, x_label = _ticks(np.linspace(0, 100, 6)), "Probability of the likeliest class, %"
    caption = "Below the diagonal, the probabilities are too sure. Bars show the share of pixels."
    return Chart("Reliability", caption, x_label, "Accuracy, %", ticks, ticks, lines, bars=bars)
