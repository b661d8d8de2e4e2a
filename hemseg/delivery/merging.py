"""Merge small patches into their neighbours, on the graph of patches.

The smallest patch goes first; of equals, the one whose first pixel comes first. Of its neighbours' classes it takes
the one with the most probability summed over its own pixels, and so joins every neighbour of that class. If the
result is still small, it waits for its turn again.
"""

import heapq
from typing import NamedTuple

import numpy as np

from hemseg.kernels.compiled import inlined, kernel

#: The minimum area, and a probability of 1. Both are counted in whole units, so that sums are exact in any order.
UNIT = 2.0**32


class Graph(NamedTuple):
    """Patches and their borders. It begins with one node for each class, which stands for all its large patches."""

    classes: np.ndarray
    areas: np.ndarray
    #: The flat index, in the scene, of each patch's first pixel.
    positions: np.ndarray
    #: (patch, class) sums of probability.
    votes: np.ndarray
    #: (2, n) pairs of nodes. Two of one class are parts of one patch.
    edges: np.ndarray

    @classmethod
    def of_large_patches(cls, n_classes: int) -> "Graph":
        areas, votes = np.full(n_classes, UNIT), np.zeros((n_classes, n_classes))
        return cls(np.arange(n_classes), areas, np.zeros(n_classes, np.int64), votes, np.empty((2, 0), np.int64))

    @classmethod
    def joined(cls, parts: "list[Graph]") -> "Graph":
        """The nodes of each part in turn. Their edges must be numbered for the whole already."""
        *nodes, edges = zip(*parts, strict=True)
        return cls(*map(np.concatenate, nodes), np.concatenate(edges, axis=1))  # type: ignore[call-arg]

    def merged_classes(self) -> np.ndarray:
        """The class that each node ends with."""
        count = len(self.classes)
        pairs = np.sort(np.append(self.edges[0] * count + self.edges[1], self.edges[1] * count + self.edges[0]))
        nodes, neighbours = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
        offsets = nodes.searchsorted(np.arange(count + 1))
        return _merge(
            self.classes.copy(), self.areas.copy(), self.positions.copy(), self.votes.copy(), offsets, neighbours
        )


@kernel
def _merge(
    classes: np.ndarray,
    areas: np.ndarray,
    positions: np.ndarray,
    votes: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
) -> np.ndarray:
    """`neighbours[offsets[i] : offsets[i + 1]]` border node i. A merged patch keeps its figures at its root."""
    count = len(classes)
    parents, next_member = np.arange(count), np.arange(count)  # each patch's nodes form a ring
    for node in range(count):
        for other in neighbours[offsets[node] : offsets[node + 1]]:
            if classes[other] == classes[node]:
                _join(node, other, parents, next_member, areas, positions, votes)
    queue = [(areas[i], positions[i], i) for i in range(count) if parents[i] == i and areas[i] < UNIT]
    heapq.heapify(queue)
    while queue:
        area, _, patch = heapq.heappop(queue)
        if parents[patch] != patch or areas[patch] != area:
            continue  # it has grown since
        around = _around(patch, parents, next_member, offsets, neighbours)
        if not around:
            continue  # an island in nodata
        classes[patch] = -max([(votes[patch, classes[other]], -classes[other]) for other in around])[1]
        for other in around:
            if classes[other] == classes[patch]:
                _join(patch, other, parents, next_member, areas, positions, votes)
        patch = _root(patch, parents)
        if areas[patch] < UNIT:
            heapq.heappush(queue, (areas[patch], positions[patch], patch))
    return np.array([classes[_root(node, parents)] for node in range(count)])


@inlined
def _around(
    patch: int, parents: np.ndarray, next_member: np.ndarray, offsets: np.ndarray, neighbours: np.ndarray
) -> list[int]:
    """The roots of the patches that border this one, with repeats."""
    members = [patch]
    while next_member[members[-1]] != patch:
        members.append(next_member[members[-1]])
    roots = [_root(other, parents) for node in members for other in neighbours[offsets[node] : offsets[node + 1]]]
    return [root for root in roots if root != patch]


@inlined
def _root(node: int, parents: np.ndarray) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inlined
def _join(
    a: int,
    b: int,
    parents: np.ndarray,
    next_member: np.ndarray,
    areas: np.ndarray,
    positions: np.ndarray,
    votes: np.ndarray,
) -> None:
    a, b = _root(a, parents), _root(b, parents)
    if a != b:
        root, other = min(a, b), max(a, b)
        parents[other] = root
        next_member[a], next_member[b] = next_member[b], next_member[a]
        areas[root] += areas[other]
        positions[root] = min(positions[a], positions[b])
        for k in range(votes.shape[1]):
            votes[root, k] += votes[other, k]
