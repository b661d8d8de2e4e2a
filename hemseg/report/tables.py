"""The findings as tables and sentences, which the terminal and the page both show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hemseg.assessment.estimators.estimates import Estimate
from hemseg.report.findings import AXES, Findings

UNDEFINED = "n/a"
_MOST_PAIRS = 8
LABELS = {
    "overall_accuracy": "Overall accuracy",
    "kappa": "Kappa",
    "macro_f1": "Macro F1",
    "mean_iou": "Mean IoU",
    "quantity_disagreement": "Quantity disagreement",
    "allocation_disagreement": "Allocation disagreement",
    "adjusted_mutual_information": "Adjusted mutual information",
    "adjusted_rand_index": "Adjusted Rand index",
    "per_pixel_accuracy": "Accuracy without context",
    "context_gain": "Gain from context",
    "calibration_error": "Calibration error",
    "brier_score": "Brier score",
    "users_accuracy": "User's",
    "producers_accuracy": "Producer's",
    "f1": "F1",
    "iou": "IoU",
}
_CLUSTER_FIGURES = ("adjusted_mutual_information", "adjusted_rand_index")
_CLASS_ACCURACIES = ("users_accuracy", "producers_accuracy", "f1", "iou")
_INTERVALS = {
    "regions": "Brackets hold 95% intervals, from leaving out one region at a time.",
    "stratified": "Brackets hold 95% intervals. Figures are weighted by the strata's areas.",
    "census": "A census has no sampling error.",
}


@dataclass(frozen=True)
class Table:
    """Each cell is a value, perhaps followed by " (interval)". The first column is text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    colours: Sequence[str] = ()


def percent(figure: Estimate) -> str:
    if figure.estimate is None:
        return UNDEFINED
    value = f"{100 * figure.estimate:z.1f}"
    if figure.low is None or figure.high is None:
        return value
    low, high = (f"{100 * end:z.1f}" for end in (figure.low, figure.high))
    if low == high:  # rounding must not make a sample look exact
        low, high = f"{math.floor(1e3 * figure.low) / 10:z.1f}", f"{math.ceil(1e3 * figure.high) / 10:z.1f}"
    return f"{value} ({low}{' to ' if figure.low < 0 else '–'}{high})"


def _hectares(area: Estimate, digits: int) -> str:
    if area.estimate is None:
        return UNDEFINED
    value = f"{area.estimate:,.{digits}f}"
    if area.low is None or area.high is None:
        return value
    if math.isclose(area.low + area.high, 2 * area.estimate):
        return f"{value} (± {area.high - area.estimate:,.{digits}f})"
    return f"{value} ({area.low:,.{digits}f}–{area.high:,.{digits}f})"


def introduction(findings: Findings) -> str:
    """What was scored against what."""
    if findings.design is None:
        return "No reference was given, so this report has mapped areas but no accuracy."
    unit = "points" if findings.design == "stratified" else "pixels"
    regions = f" in {findings.scored_regions:,} regions" if findings.scored_regions else ""
    return (
        f"Reference: {findings.reference}. Design: {findings.design}, {findings.scored_pixels:,} {unit}{regions}. "
        + _INTERVALS[findings.design]
    )


def summary_table(findings: Findings) -> Table:
    hidden = () if findings.clusters else _CLUSTER_FIGURES
    shown = {name: each for name, each in findings.figures.items() if each.estimate is not None and name not in hidden}
    return Table("The map as a whole", ("Figure", "%"), [(LABELS[name], percent(shown[name])) for name in shown])


def accuracy_table(findings: Findings) -> Table:
    header = ("Class", "Reference px", *(LABELS[name] for name in _CLASS_ACCURACIES))
    rows = [
        (row["name"], f"{row['reference_pixels']:,}", *(percent(row[name]) for name in _CLASS_ACCURACIES))
        for row in findings.classes
    ]
    return Table("Accuracy by class, %", header, rows, findings.legend.colours)


def area_table(findings: Findings) -> Table:
    classes = findings.classes
    columns, digits = _mapped_columns(classes)
    if findings.assessed_area:
        source = "Reference" if findings.design == "census" else "Estimated"
        columns[f"{source} %"] = [percent(row["area_share"]) for row in classes]
        if findings.mapped.in_hectares:
            columns[f"{source} ha"] = [_hectares(row["area_ha"], digits) for row in classes]
    return _from_columns("Area by class", "Class", classes, columns)


def cluster_table(findings: Findings) -> Table:
    columns, _ = _mapped_columns(findings.clusters)
    columns["Class"] = [row["class"] or "unmatched" for row in findings.clusters]
    return _from_columns(f"Clusters, matched {findings.matching}", "Cluster", findings.clusters, columns)


def _mapped_columns(rows: Sequence[dict[str, Any]]) -> tuple[dict[str, list[str]], int]:
    """Columns for rows of `MappedAreas.rows`, and the decimals that suit their areas."""
    columns = {
        "Code": [str(row["code"]) for row in rows],
        "Mapped px": [f"{row['mapped_pixels']:,}" for row in rows],
        "Mapped %": [f"{100 * row['mapped_share']:.1f}" for row in rows],
    }
    total = sum(row["mapped_area_ha"] or 0 for row in rows)
    digits = max(0, 4 - math.floor(math.log10(total))) if total else 0
    if total:
        columns["Mapped ha"] = [f"{row['mapped_area_ha']:,.{digits}f}" for row in rows]
    return columns, digits


def _from_columns(title: str, first: str, rows: Sequence[dict[str, Any]], columns: dict[str, list[str]]) -> Table:
    cells = list(zip((row["name"] for row in rows), *columns.values(), strict=True))
    return Table(title, (first, *columns), cells, [row["colour"] for row in rows])


def confusion_table(findings: Findings) -> Table:
    legend = findings.legend
    rows = [
        (f"{code} {name}", *(f"{count:,}" for count in counts))
        for code, name, counts in zip(legend.codes, legend.names, findings.confusion.tolist(), strict=True)
    ]
    return Table(f"Confusion matrix: {AXES}", ("Map \\ reference", *map(str, legend.codes)), rows)


def suspect_table(suspects: Sequence[dict[str, Any]], most: int) -> Table:
    shown, count = suspects[:most], len(suspects)
    rows = [
        (str(row["id"]), row["class"], row["predicted"], f"{row['suspicion']:.2f}", f"{row['pixels']:,}")
        for row in shown
    ]
    which = f"The {len(shown)} most suspect of {count:,} samples" if count > most else "Samples"
    header = (shown[0]["id_field"], "Labelled", "Predicted", "Suspicion", "Pixels")
    return Table(f"{which} that held-out models give another class", header, rows)


def gain_tables(findings: Findings, most: int | None = None) -> list[Table]:
    """A table for bands and one for dates; in each, the `most` that add most."""
    found = []
    for kind in dict.fromkeys(row["kind"] for row in findings.band_gains):
        rows = [row for row in findings.band_gains if row["kind"] == kind]
        best = sorted(rows, key=lambda row: (-float(row["gain"]), -float(row["alone"])))[:most]
        cells = [(row["name"], percent(row["alone"]), percent(row["gain"])) for row in rows if row in best]
        title = f"What each {kind} adds" if len(best) == len(rows) else f"The {most} {kind}s that add most"
        found.append(Table(f"{title}, on held-out regions", (kind.title(), "Accuracy alone, %", "Gain, points"), cells))
    return found


def notes(findings: Findings) -> list[str]:
    """What a reader should know beside the tables."""
    pairs = [
        "{0} and {1} cannot be told apart: {2:.0%} of {0} is mapped as {1}, and {3:.0%} the other way.".format(
            *pair["classes"], *pair["shares"]
        )
        for pair in findings.confusable[:_MOST_PAIRS]
    ]
    advice = ["Merge such classes, check their samples, or add bands or dates that separate them."] if pairs else []
    return [*findings.notes, *pairs, *advice, *_undefined_figures(findings)]


def _undefined_figures(findings: Findings) -> list[str]:
    """One line for each reason why a class's accuracy is undefined."""
    names: dict[str, dict[str, None]] = {}
    for row in findings.classes if findings.design else ():
        for figure in (row["users_accuracy"], row["producers_accuracy"]):
            if figure.estimate is None:
                names.setdefault(figure.reason, {})[row["name"]] = None
    return [f"{UNDEFINED} for {', '.join(classes)}: {reason}." for reason, classes in names.items()]
