"""Which class of a map is which class of the reference."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from hemseg.assessment.estimators.clusters import many_to_one, one_to_one
from hemseg.assessment.estimators.tally import Tally
from hemseg.errors import HemsegError
from hemseg.legend import NO_CLASS, Legend, listed, name_key
from hemseg.samples.base import Samples

CLUSTER_MATCHINGS = {"many-to-one": many_to_one, "one-to-one": one_to_one}
MATCHINGS = ("name", "code", *CLUSTER_MATCHINGS)
#: Classes are taken for mismatched if another pairing gains this much accuracy, and halves the errors.
_SUSPICIOUS_GAIN = 0.2


@dataclass(frozen=True)
class Correspondence:
    """One legend for both sides, and the index in it of each class of the map and of the reference."""

    legend: Legend
    of_map: np.ndarray
    of_truth: np.ndarray

    def one_sided(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices of the classes that only the map has, and of those that only the reference has."""
        return np.setdiff1d(self.of_map, self.of_truth), np.setdiff1d(self.of_truth, self.of_map)


def pair_classes(mapped: Legend, truth: Legend, by: str) -> Correspondence:
    """Pair classes by "name" or by "code". The map's codes, names and colours stand, if it has names."""
    if by == "code" and not mapped.given_names:
        legend, of_truth, of_map = _join(truth, truth.codes, mapped, mapped.codes)
    else:
        keys = [each.codes if by == "code" else tuple(map(name_key, each.names)) for each in (mapped, truth)]
        legend, of_map, of_truth = _join(mapped, keys[0], truth, keys[1])
    return Correspondence(legend, of_map, of_truth)


def name_clusters(clusters: Legend, classes: Legend, matches: np.ndarray) -> Correspondence:
    """Give each cluster the class at its index in `matches`. An unmatched cluster stays a class of its own."""
    keys = [
        ("spare", code) if match == NO_CLASS else match for code, match in zip(clusters.codes, matches, strict=True)
    ]
    legend, of_truth, of_map = _join(classes, range(len(classes)), clusters, keys)
    return Correspondence(legend, of_map, of_truth)


def _join(
    first: Legend, first_keys: Sequence[Hashable], second: Legend, second_keys: Sequence[Hashable]
) -> tuple[Legend, np.ndarray, np.ndarray]:
    """One class for each key, and the index of each side's classes. A class keeps its code if that is free."""
    codes: dict[Hashable, int] = {}
    names: dict[int, str] = {}
    colours: dict[int, str] = {}
    spare = count(max(first.codes[-1], second.codes[-1]) + 1)
    for legend, keys in ((first, first_keys), (second, second_keys)):
        for key, code, name, colour in zip(keys, legend.codes, legend.names, legend.colours, strict=True):
            if key not in codes:
                codes[key] = next(spare) if code in names else code
                names[codes[key]] = name
                colours[codes[key]] = "" if legend is second and colour in first.colours else colour
    joined = Legend.of(names, names, colours)
    of_first, of_second = (
        np.searchsorted(joined.codes, [codes[key] for key in keys]) for keys in (first_keys, second_keys)
    )
    return joined, of_first, of_second


def check_pairing(pairing: Correspondence, confusion: np.ndarray, by: str, subject: str) -> None:
    """Refuse a pairing that the confusion matrix says is wrong, since its figures would mean nothing."""
    names = pairing.legend.names
    remedy = (
        f"Rename or recode the map with `hemseg label`, match its classes by overlap with --match many-to-one, "
        f"or insist with --match {by}"
    )
    only_map, only_truth = pairing.one_sided()
    for column in only_truth:
        row = confusion[:, column].argmax()
        if row in only_map and 2 * confusion[row, column] > max(confusion[:, column].sum(), confusion[row].sum()):
            raise HemsegError(
                f"the classes of {subject} do not match by {by}: only the reference has '{names[column]}' and only "
                f"the map has '{names[row]}', yet they cover the same pixels. {remedy}"
            )
    accuracy = np.trace(confusion) / confusion.sum()
    suspicious = accuracy + max(_SUSPICIOUS_GAIN, (1 - accuracy) / 2)
    if confusion.max(1).sum() / confusion.sum() >= suspicious:  # a bound, which mostly spares the import of the solver
        best = one_to_one(confusion)
        rows = np.flatnonzero(best != NO_CLASS)
        if (reached := confusion[rows, best[rows]].sum() / confusion.sum()) >= suspicious:
            moves = [f"{names[row]} as {names[best[row]]}" for row in rows if best[row] != row]
            raise HemsegError(
                f"the classes of {subject} do not seem to match by {by}: {accuracy:.0%} of pixels agree, but "
                f"{reached:.0%} would, reading the map's {listed(moves)}. {remedy}"
            )


def choose_matching(legend: Legend, map_name: str, truth: Samples, coded: bool = True) -> str:
    """By name if the two sides share one, by overlap for hemseg's clusters, else by code if codes mean something."""
    if set(map(name_key, legend.given_names.values())) & set(map(name_key, truth.legend.given_names.values())):
        return "name"
    if all(re.fullmatch(r"cluster \d+", name) for name in legend.names):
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


def overlap_table(tally: Tally, key: str, samples: Samples, legend: Legend) -> np.ndarray:
    """Pixels by (class of the map, class of `samples`). The tally has map codes in "map", and the samples in `key`."""
    tally = tally.with_keys(map=legend.indices(tally["map"]))
    table = tally.where((tally["map"] >= 0) & (tally[key] >= 0)).table("map", key, (len(legend), len(samples.legend)))
    if not table.any():
        raise HemsegError(
            f"every pixel that {samples.name} labels is nodata in the map; check that they belong together"
        )
    return table


def match_clusters(clusters: Legend, train: Samples, matches: np.ndarray, truth: Samples) -> Correspondence:
    """Give each cluster the class of `train` at its index in `matches`, and pair those classes with the truth's."""
    named = name_clusters(clusters, train.legend, matches)
    if train is truth:
        return named
    by = choose_matching(train.legend, train.name, truth, train.coded)
    paired = pair_classes(named.legend, truth.legend, "code" if by == "code" else "name")
    return Correspondence(paired.legend, paired.of_map[named.of_map], paired.of_truth)
