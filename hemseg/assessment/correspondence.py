"""Which class of a map is which class of the reference."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from hemseg.assessment.estimators.clusters import UNMATCHED, many_to_one, one_to_one
from hemseg.errors import HemsegError
from hemseg.legend import Legend, listed, name_key

CLUSTER_MATCHINGS = {"many-to-one": many_to_one, "one-to-one": one_to_one}
#: Classes are taken for mismatched if another pairing gains this much accuracy, and halves the errors.
_TELLING_GAIN = 0.2


@dataclass(frozen=True)
class Correspondence:
    """One legend for both sides, and the index in it of each class of the map and of the reference."""

    legend: Legend
    of_map: np.ndarray
    of_truth: np.ndarray

    def one_sided(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices of the classes that only the map has, and of those that only the reference has."""
        return np.setdiff1d(self.of_map, self.of_truth), np.setdiff1d(self.of_truth, self.of_map)


def holds_clusters(legend: Legend) -> bool:
    return all(re.fullmatch(r"cluster \d+", name) for name in legend.names)


def own_names(legend: Legend) -> set[str]:
    """The keys of the names that someone gave, as against stock ones."""
    return set(map(name_key, legend.given_names.values()))


def pair_classes(mapped: Legend, truth: Legend, by: str) -> Correspondence:
    """Pair classes by "name" or by "code". The map's codes, names and colours stand, if it has names."""
    if by == "code" and not own_names(mapped):
        legend, of_truth, of_map = _join(truth, truth.codes, mapped, mapped.codes)
    else:
        keys = [each.codes if by == "code" else tuple(map(name_key, each.names)) for each in (mapped, truth)]
        legend, of_map, of_truth = _join(mapped, keys[0], truth, keys[1])
    return Correspondence(legend, of_map, of_truth)


def name_clusters(clusters: Legend, classes: Legend, matches: np.ndarray) -> Correspondence:
    """Give each cluster the class at its index in `matches`. An unmatched cluster stays a class of its own."""
    keys = [
        ("spare", code) if match == UNMATCHED else match for code, match in zip(clusters.codes, matches, strict=True)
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
    telling = accuracy + max(_TELLING_GAIN, (1 - accuracy) / 2)
    if confusion.max(1).sum() / confusion.sum() >= telling:  # a bound, which mostly spares the import of the solver
        best = one_to_one(confusion)
        rows = np.flatnonzero(best != UNMATCHED)
        if (reached := confusion[rows, best[rows]].sum() / confusion.sum()) >= telling:
            moves = [f"{names[row]} as {names[best[row]]}" for row in rows if best[row] != row]
            raise HemsegError(
                f"the classes of {subject} do not seem to match by {by}: {accuracy:.0%} of pixels agree, but "
                f"{reached:.0%} would, reading the map's {listed(moves)}. {remedy}"
            )
