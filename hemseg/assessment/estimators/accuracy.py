"""Accuracy and area figures. Rows of every table are map classes, and columns are reference classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hemseg.assessment.estimators.designs import Design
from hemseg.assessment.estimators.estimates import Estimate

MAP_FIGURES = ("overall_accuracy", "kappa", "macro_f1", "mean_iou", "quantity_disagreement", "allocation_disagreement")
CLASS_FIGURES = ("users_accuracy", "producers_accuracy", "f1", "iou", "area_share")
_NO_AREAS = "drawn regions give no unbiased areas"


@dataclass(frozen=True)
class Accuracy:
    """The tuples run over classes. `confusion` counts pixels; `proportions` weights them as the design asks."""

    confusion: np.ndarray
    proportions: np.ndarray
    overall_accuracy: Estimate
    kappa: Estimate
    macro_f1: Estimate
    mean_iou: Estimate
    quantity_disagreement: Estimate
    allocation_disagreement: Estimate
    users_accuracy: tuple[Estimate, ...]
    producers_accuracy: tuple[Estimate, ...]
    f1: tuple[Estimate, ...]
    iou: tuple[Estimate, ...]
    #: Each reference class's share of the assessed area.
    area_share: tuple[Estimate, ...]

    @staticmethod
    def undefined(n_classes: int, reason: str) -> "Accuracy":
        figure, table = Estimate.undefined(reason), np.zeros((0, 0))
        figures: dict[str, Any] = dict.fromkeys(MAP_FIGURES, figure) | dict.fromkeys(
            CLASS_FIGURES, (figure,) * n_classes
        )
        return Accuracy(table, table, **figures)


def estimate_accuracy(design: Design, n_classes: int) -> Accuracy:
    """Every figure, from at least one scored pixel."""
    mapped, truth = design.tally["map"], design.tally["truth"]
    shape = (n_classes, n_classes)
    proportions = np.bincount(mapped * n_classes + truth, design.weights, n_classes**2).reshape(shape)
    proportions = proportions / proportions.sum()
    overall = design.ratio(mapped == truth)
    users, producers, iou, shares = zip(*(_of_class(design, index) for index in range(n_classes)), strict=True)
    f1 = tuple(map(_f1, iou))
    in_reference = np.flatnonzero(proportions.sum(0))
    quantity = float(np.abs(proportions.sum(0) - proportions.sum(1)).sum() / 2)
    return Accuracy(
        confusion=design.tally.table("map", "truth", shape).astype(np.int64),
        proportions=proportions,
        overall_accuracy=overall,
        kappa=_kappa(design, proportions),
        macro_f1=Estimate(float(np.mean([float(f1[index]) for index in in_reference]))),
        mean_iou=Estimate(float(np.mean([float(iou[index]) for index in in_reference]))),
        quantity_disagreement=Estimate(quantity),
        allocation_disagreement=Estimate(max(0.0, 1 - float(overall) - quantity)),
        users_accuracy=users,
        producers_accuracy=producers,
        f1=f1,
        iou=iou,
        area_share=shares,
    )


def _of_class(design: Design, index: int) -> tuple[Estimate, Estimate, Estimate, Estimate]:
    mapped, truth = design.tally["map"] == index, design.tally["truth"] == index
    both, absent = mapped & truth, "no scored pixel has this class in the reference"
    if not (design.area or truth.any()):  # with no region drawn in it, the class had no chance to be right
        unknown = Estimate.undefined(absent)
        return unknown, unknown, unknown, Estimate.undefined(_NO_AREAS)
    return (
        design.ratio(both, mapped, "no scored pixel is mapped as this class"),
        design.ratio(both, truth, absent),
        design.ratio(both, mapped | truth, "no scored pixel has this class, in map or reference"),
        design.ratio(truth) if design.area else Estimate.undefined(_NO_AREAS),
    )


def _f1(iou: Estimate) -> Estimate:
    """F1 is 2·IoU / (1 + IoU), so its interval follows from that of IoU."""
    value, low, high = (x if x is None else 2 * x / (1 + x) for x in (iou.estimate, iou.low, iou.high))
    return Estimate(value, iou.se and iou.se * 2 / (1 + float(iou)) ** 2, low, high, iou.reason)


def _kappa(design: Design, proportions: np.ndarray) -> Estimate:
    """Cohen's kappa, as the mean of its linearisation over the scored pixels."""
    rows, columns = proportions.sum(1), proportions.sum(0)
    chance = float(rows @ columns)
    if chance > 1 - 1e-12:
        return Estimate.undefined("map and reference hold one and the same class")
    kappa = (np.trace(proportions) - chance) / (1 - chance)
    slope = (np.eye(len(rows)) - (1 - kappa) * (columns[:, None] + rows)) / (1 - chance)
    linear = kappa + slope - (slope * proportions).sum()
    return design.signed_mean(linear[design.tally["map"], design.tally["truth"]])
