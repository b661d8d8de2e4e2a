"""Clusters against classes, from a (cluster, class) table of pixel counts."""

import numpy as np

from hemseg.assessment.estimators.estimates import Estimate
from hemseg.legend import NO_CLASS

#: Past this expected count, the first term of a series gives a cell's expected information.
_SERIES_FROM = 1000
_TRIVIAL = "there is only one group, or each pixel is its own"


def many_to_one(table: np.ndarray) -> np.ndarray:
    """Each cluster's commonest class, or `NO_CLASS` if it holds no labelled pixel."""
    return np.where(table.any(1), table.argmax(1), NO_CLASS)


def one_to_one(table: np.ndarray) -> np.ndarray:
    """Each cluster's class under the pairing that agrees most. Spare clusters are `NO_CLASS`."""
    from scipy.optimize import linear_sum_assignment

    clusters, classes = linear_sum_assignment(table, maximize=True)
    matches = np.full(len(table), NO_CLASS)
    matches[clusters] = classes
    return np.where(table.any(1), matches, NO_CLASS)


def adjusted_rand_index(table: np.ndarray) -> Estimate:
    """Hubert and Arabie's index: 0 by chance, 1 for the same grouping."""
    both, rows, columns, total = (_pairs(part) for part in (table, table.sum(1), table.sum(0), table.sum()))
    room = (rows + columns) * total - 2 * rows * columns
    return Estimate(2 * (both * total - rows * columns) / room) if room else Estimate.undefined(_TRIVIAL)


def _pairs(counts: np.ndarray) -> int:
    """In Python's integers, since a scene's pairs of pairs overflow any other."""
    return sum(int(n) * (int(n) - 1) // 2 for n in np.ravel(counts))


def adjusted_mutual_information(table: np.ndarray) -> Estimate:
    """Mutual information corrected for chance, over the arithmetic mean of the two entropies."""
    rows, columns = (margin[margin > 0].astype(float) for margin in (table.sum(1), table.sum(0)))
    total, entropies = float(table.sum()), _entropy(rows) + _entropy(columns)
    by_chance = sum(_expected_information(a, b, total) for a in rows.tolist() for b in columns.tolist()) / total
    room = entropies / 2 - by_chance
    if room < 1e-12:
        return Estimate.undefined(_TRIVIAL)
    return Estimate((entropies - _entropy(table) - by_chance) / room)


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def _expected_information(a: float, b: float, total: float) -> float:
    """The mean of n·log(n / mean n), for the hypergeometric count n of a cell with margins a and b."""
    mean = a * b / total
    if mean > _SERIES_FROM:
        return (1 - a / total) * (1 - b / total) * total / (total - 1) / 2
    reach = 8 * mean**0.5 + 12
    n = np.arange(int(max(0, a + b - total, mean - reach)), int(min(a, b, mean + reach)) + 1.0)
    steps = np.log((a - n[:-1]) * (b - n[:-1]) / (n[1:] * (total - a - b + n[1:])))
    log_odds = np.concatenate([[0], steps.cumsum()])
    odds = np.exp(log_odds - log_odds.max())
    return float((odds * n * np.log(np.maximum(n, 1) / mean)).sum() / odds.sum())
