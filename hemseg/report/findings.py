"""Everything that a report says about a map, as plain values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from hemseg.assessment.areas import MappedAreas
from hemseg.assessment.estimators.accuracy import CLASS_FIGURES, MAP_FIGURES, Accuracy, estimate_accuracy
from hemseg.assessment.estimators.calibration import Calibration
from hemseg.assessment.estimators.clusters import adjusted_mutual_information, adjusted_rand_index
from hemseg.assessment.estimators.designs import Design, Regions, Stratified
from hemseg.assessment.estimators.estimates import Estimate
from hemseg.assessment.signatures import Signatures
from hemseg.assessment.suspects import confusable_pairs
from hemseg.legend import NO_CLASS, Legend

AXES = "rows are map classes, columns are reference classes"
_NO_REFERENCE = "no reference was given"
_UNSCORED = Estimate.undefined(_NO_REFERENCE)
_NO_PER_PIXEL = Estimate.undefined("no per-pixel classification was scored")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Findings(Accuracy):
    """`Accuracy`, with what was scored and how. Tuples and tables follow the order of `legend`."""

    name: str
    mapped: MappedAreas
    #: "regions", "stratified" or "census"; None if nothing was scored.
    design: str | None = None
    #: The reference and the split, in words.
    reference: str | None = None
    scored_regions: int | None = None
    #: The area, in the unit of `mapped`, that `area_share` divides.
    assessed_area: float | None = None
    #: Reference pixels that were not scored, by cause.
    left_out: Mapping[str, int] = field(default_factory=dict)
    #: "name", "code", "many-to-one" or "one-to-one".
    matching: str | None = None
    #: For a map of clusters: a row of `MappedAreas.rows` for each, with the name of its "class", or None.
    clusters: tuple[dict[str, Any], ...] = ()
    adjusted_mutual_information: Estimate = _UNSCORED
    adjusted_rand_index: Estimate = _UNSCORED
    per_pixel_accuracy: Estimate = _NO_PER_PIXEL
    context_gain: Estimate = _NO_PER_PIXEL
    calibration: Calibration | None = None
    #: The samples that held-out models give another class, the most suspect first.
    suspects: tuple[dict[str, Any], ...] = ()
    signatures: Signatures | None = None
    #: For each band or date: its "kind", "name", accuracy "alone" and "gain" over all the others.
    band_gains: tuple[dict[str, Any], ...] = ()
    notes: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: How the model was fitted, if hemseg made the map.
    model: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def legend(self) -> Legend:
        return self.mapped.legend

    @property
    def scored_pixels(self) -> int:
        return int(self.confusion.sum())

    @property
    def area_ha(self) -> tuple[Estimate, ...]:
        """Each class's true area, as the reference estimates it."""
        if not self.mapped.in_hectares:
            return (Estimate.undefined("the map has no CRS and pixel size to measure by"),) * len(self.legend)
        return tuple(share.scaled(self.assessed_area or 1) for share in self.area_share)

    @property
    def area_confusion(self) -> np.ndarray:
        """The confusion matrix in shares of area.

        Drawn regions are taken as typical of the ground that is mapped like them. A row is NaN if none lies there.
        """
        if self.design != "regions":
            return self.proportions
        mapped, scored = (self.mapped.areas / self.mapped.areas.sum())[:, None], self.confusion.sum(1, keepdims=True)
        return np.where((scored == 0) & (mapped > 0), np.nan, mapped * self.confusion / np.maximum(scored, 1))

    @property
    def confusable(self) -> list[dict[str, Any]]:
        """The pairs of "classes" that the map cannot tell apart, with the "shares" of each mapped as the other."""
        names, pairs = self.legend.names, confusable_pairs(self.confusion, self.proportions)
        return [{"classes": (names[a], names[b]), "shares": shares} for a, b, *shares in pairs]

    @property
    def figures(self) -> dict[str, Estimate]:
        """The figures for the map as a whole."""
        more = ("adjusted_mutual_information", "adjusted_rand_index", "per_pixel_accuracy", "context_gain")
        own, lacking = self.calibration, Estimate.undefined("no class probabilities were scored")
        return {name: getattr(self, name) for name in (*MAP_FIGURES, *more)} | {
            "calibration_error": Estimate(own.error) if own else lacking,
            "brier_score": Estimate(own.brier) if own else lacking,
        }

    @property
    def classes(self) -> list[dict[str, Any]]:
        """For each class, its code, name, mapped area and figures."""
        columns = {name: getattr(self, name) for name in (*CLASS_FIGURES, "area_ha")}
        reference = self.confusion.sum(0) if self.design else np.zeros(len(self.legend))
        return [
            row | {"reference_pixels": int(reference[index])} | {name: each[index] for name, each in columns.items()}
            for index, row in enumerate(self.mapped.rows())
        ]

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values, ready for JSON."""
        return _plain(
            {
                "map": self.name,
                "reference": self.reference,
                "design": self.design,
                "matching": self.matching,
                "scored_pixels": self.scored_pixels,
                "scored_regions": self.scored_regions,
                "left_out": self.left_out,
                **self.figures,
                "classes": self.classes,
                "clusters": self.clusters,
                "confusion_axes": AXES,
                "confusion": self.confusion if self.design else None,
                "confusion_proportions": self.proportions if self.design else None,
                "confusion_area_shares": self.area_confusion if self.design else None,
                "confusable": self.confusable,
                "suspects": self.suspects,
                "signatures": self.signatures and self.signatures.to_dict(),
                "band_gains": self.band_gains,
                "reliability": [asdict(each) for each in self.calibration.bins] if self.calibration else None,
                "notes": self.notes,
                "settings": self.settings,
                "model": self.model,
                "versions": self.versions,
            }
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        value = value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def unscored(mapped: MappedAreas) -> dict[str, Any]:
    """The fields of `Findings` for a map without a reference."""
    return vars(Accuracy.undefined(len(mapped.legend), _NO_REFERENCE)) | {"mapped": mapped}


def scored(design: Design, mapped: MappedAreas, left_out: Mapping[str, int], notes: list[str]) -> dict[str, Any]:
    """The fields of `Findings` for a design whose tally also has the key "found": the map's class before matching."""
    tally, left_out = design.tally, {cause: pixels for cause, pixels in left_out.items() if pixels}
    if isinstance(design, Stratified):
        information = rand = Estimate.undefined("it takes no weights for strata")
    else:
        table = tally.table("found", "truth", (int(tally["found"].max()) + 1, len(mapped.legend)))
        information, rand = adjusted_mutual_information(table), adjusted_rand_index(table)
    notes = [*notes, *(f"Not scored: {pixels:,} reference px {cause}." for cause, pixels in left_out.items())]
    regions = design.count if isinstance(design, Regions) else None
    if regions:
        notes.append("Drawn regions are no probability sample: these figures hold for ground like theirs.")
    return vars(estimate_accuracy(design, len(mapped.legend))) | {
        "mapped": mapped,
        "design": design.name,
        "scored_regions": regions,
        "assessed_area": design.area,
        "left_out": left_out,
        "adjusted_mutual_information": information,
        "adjusted_rand_index": rand,
        "notes": tuple(notes),
    }


def cluster_rows(clusters: MappedAreas, classes: Legend, matches: np.ndarray) -> tuple[dict[str, Any], ...]:
    names = (None if match == NO_CLASS else classes.names[match] for match in matches)
    return tuple(row | {"class": name} for row, name in zip(clusters.rows(), names, strict=True))
