"""From counted pixels to the fields of a report: the steps that `assess` and `classify` share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hemseg.assessment.estimators.accuracy import Accuracy, estimate_accuracy
from hemseg.assessment.estimators.clusters import UNMATCHED, adjusted_mutual_information, adjusted_rand_index
from hemseg.assessment.estimators.designs import Design, Regions, Stratified
from hemseg.assessment.estimators.estimates import Estimate
from hemseg.legend import Legend
from hemseg.report.findings import NO_REFERENCE, Mapped


def unscored(mapped: Mapped) -> dict[str, Any]:
    return vars(Accuracy.undefined(len(mapped.legend), NO_REFERENCE)) | {"mapped": mapped}


def scored(design: Design, mapped: Mapped, left_out: Mapping[str, int], notes: list[str]) -> dict[str, Any]:
    """The design's tally also has the key "found": the map's own class or cluster, before any matching."""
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


def cluster_rows(clusters: Mapped, classes: Legend, matches: np.ndarray) -> tuple[dict[str, Any], ...]:
    names = (None if match == UNMATCHED else classes.names[match] for match in matches)
    return tuple(row | {"class": name} for row, name in zip(clusters.rows(), names, strict=True))
