"""Tie the classes of a counted map to those of its reference."""

from dataclasses import dataclass

import numpy as np

from hemseg.assessment.correspondence import (
    CLUSTER_MATCHINGS,
    Correspondence,
    holds_clusters,
    name_clusters,
    own_names,
    pair_classes,
)
from hemseg.assessment.estimators.tally import Tally
from hemseg.errors import HemsegError
from hemseg.legend import Legend, listed, name_key
from hemseg.report.pictures import class_indices
from hemseg.samples.base import Samples

MATCHINGS = ("name", "code", *CLUSTER_MATCHINGS)


@dataclass(frozen=True)
class Lesson:
    """Where samples meet a map: a (map class, sample class) table of pixels."""

    samples: Samples
    table: np.ndarray

    @classmethod
    def of(cls, tally: Tally, key: str, samples: Samples, legend: Legend) -> "Lesson":
        tally = tally.with_keys(map=class_indices(tally["map"], legend))
        table = tally.where(tally["map"] >= 0).table("map", key, (len(legend), len(samples.legend)))
        if not table.any():
            raise HemsegError(
                f"every pixel that {samples.name} labels is nodata in the map; check that they belong together"
            )
        return cls(samples, table)


def choose_matching(legend: Legend, map_name: str, truth: Samples, coded: bool = True) -> str:
    """By name if the two sides share one, by overlap for hemseg's clusters, else by code if codes mean something."""
    if own_names(legend) & own_names(truth.legend):
        return "name"
    if holds_clusters(legend):
        return "many-to-one"
    if truth.coded and coded:
        return "code"
    if set(map(name_key, legend.names)) & set(map(name_key, truth.legend.names)):
        return "name"
    raise HemsegError(
        f"{map_name} and {truth.name} share no class name, and text labels have no codes to go by.\n"
        f"  {map_name}: {listed(legend.names)}\n  {truth.name}: {listed(truth.legend.names)}\n"
        "Name the map's classes with `hemseg label --names`, choose a --field of codes, "
        "or match them by overlap with --match many-to-one"
    )


def match_clusters(clusters: Legend, lesson: Lesson, truth: Samples, how: str) -> tuple[Correspondence, np.ndarray]:
    """Learn each cluster's class from the lesson's samples. Also gives its index among those samples' classes."""
    teacher, matches = lesson.samples, CLUSTER_MATCHINGS[how](lesson.table)
    named = name_clusters(clusters, teacher.legend, matches)
    if teacher is truth:
        return named, matches
    by = choose_matching(teacher.legend, teacher.name, truth, teacher.coded)
    paired = pair_classes(named.legend, truth.legend, "code" if by == "code" else "name")
    return Correspondence(paired.legend, paired.of_map[named.of_map], paired.of_truth), matches
