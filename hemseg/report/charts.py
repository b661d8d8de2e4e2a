"""Line charts, laid out for the SVG template. matplotlib would take longer to import than a report takes to make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hemseg.assessment.estimators.calibration import Calibration
from hemseg.legend import Legend

_INK = "#24527a"
_MOST_DOTS = 30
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


def spectra(legend: Legend, bands: Sequence[str], means: np.ndarray) -> Chart:
    """Each class's mean in each band."""
    steps, x = (
        _round_steps(float(means.min()), float(means.max())),
        ((np.arange(len(bands)) + 0.5) / len(bands)).tolist(),
    )
    labels = [name.removeprefix("band ") if len(name) <= 12 else "…" + name[-11:] for name in bands]
    every = math.ceil(len(bands) * (max(map(len, labels)) + 2) / _LABEL_ROOM)
    key = list(zip(legend.colours, legend.names, strict=True))
    lines = [Line(name, colour, x, _shares(row, steps)) for (colour, name), row in zip(key, means, strict=True)]
    x_ticks = list(zip(x, labels, strict=True))[::every]
    return Chart(
        "Class spectra", "The mean of each class in each band.", "Band", "Mean", x_ticks, _ticks(steps), lines, key
    )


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
