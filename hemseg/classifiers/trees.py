"""Likelihoods from classifiers that give probabilities: forests, any scikit-learn one, or a raster of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.pixels import Pixels
from hemseg.inference.decisions import add_logs
from hemseg.kernels.compiled import f32, kernel

# A classifier's 0 means "unseen in training", which context must be able to overrule.
_FLOOR = 1e-4
_WALKERS = 16
# Extremely randomised trees split their votes even on plain pixels, so the shares are raised to this power.
_SHARPNESS = 1.6


def _add_table(scores: np.ndarray, pixels: Pixels, chances: np.ndarray, weight: float) -> None:
    """Add the logs of (valid pixel, class) probabilities."""
    planes = np.zeros_like(scores)
    planes.transpose(0, 2, 1)[pixels.valid > 0] = chances
    add_logs(scores, planes, _FLOOR, weight)


def with_contrasts(features: np.ndarray) -> np.ndarray:
    """The features, then each less the one before. Of logs these are band ratios, which trees cannot form."""
    return np.hstack([features, np.diff(features)])


@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees as plain arrays by node, all trees one after another.

    A node sends a pixel to `children[node, value > threshold]`. A leaf's children are itself, and `votes` holds the
    leaves' class shares in node order. Trees read the raw bands, or with `on_features` `with_contrasts`.
    """

    roots: np.ndarray
    inputs: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    votes: np.ndarray
    on_features: bool

    @classmethod
    def of(cls, trees: list[Any], on_features: bool) -> "Forest":
        """From scikit-learn's `tree_` objects."""
        starts = np.cumsum([0, *(tree.node_count for tree in trees)])
        children = np.concatenate(
            [np.c_[tree.children_left, tree.children_right] + start for tree, start in zip(trees, starts, strict=False)]
        )
        leaf = np.concatenate([tree.children_left < 0 for tree in trees])
        children[leaf] = np.flatnonzero(leaf)[:, None]
        exact = np.concatenate([tree.threshold for tree in trees])
        rounded = exact.astype(np.float32)
        return cls(
            starts[:-1].astype(np.uint32),
            np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.uint32),
            np.where(rounded > exact, np.nextafter(rounded, f32(-np.inf)), rounded),  # same side for every float32
            children.astype(np.uint32),
            np.concatenate([tree.value[tree.children_left < 0, 0] for tree in trees]).astype(np.float32),
            on_features,
        )

    @property
    def leaves(self) -> np.ndarray:
        return self.children[:, 0] == np.arange(len(self.children))

    def predict(self, table: np.ndarray) -> np.ndarray:
        """(pixel, class) probabilities of (pixel, input) rows."""
        rows = (np.cumsum(self.leaves) - 1).astype(np.uint32)
        table = np.ascontiguousarray(table, np.float32)
        return _vote(table, self.roots, self.inputs, self.thresholds, self.children, rows, self.votes)

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        if self.on_features:
            _add_table(scores, pixels, self.predict(with_contrasts(pixels.feature_table)), _SHARPNESS * weight)
        else:
            _add_table(scores, pixels, self.predict(pixels.band_table), weight)


@dataclass(frozen=True, eq=False)
class Estimator:
    """A fitted scikit-learn classifier of the raw bands, whose classes are the legend's."""

    fitted: Any
    on_features = False

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        if len(table := pixels.band_table):
            _add_table(scores, pixels, self.fitted.predict_proba(table), weight)


@dataclass(frozen=True)
class Precomputed:
    """The scene's bands are themselves class probabilities, on any one scale."""

    on_features = False

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        table = pixels.band_table
        if len(table) and table.min() < 0:
            raise HemsegError(
                f"the bands hold {table.min():g}, but probabilities are never negative; apply a softmax to logits first"
            )
        _add_table(scores, pixels, table / np.maximum(table.sum(1, keepdims=True), 1e-30), weight)


@kernel
def _vote(
    table: np.ndarray,
    roots: np.ndarray,
    inputs: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    vote_rows: np.ndarray,
    votes: np.ndarray,
) -> np.ndarray:
    chances = np.zeros((len(table), votes.shape[1]), np.float32)
    nodes = np.empty(_WALKERS, np.uint32)
    share = f32(1 / len(roots))
    for block in range(0, len(table), 8192):  # one tree and one block of pixels stay in cache together
        end = min(block + 8192, len(table))
        for root in roots:
            for start in range(block, end, _WALKERS):  # several pixels walk at once, to hide each step's latency
                rows, walkers = table[start:end], np.uint64(min(_WALKERS, end - start))
                nodes[:] = root
                moved = True
                while moved:
                    moved = False
                    for i in range(walkers):
                        node = nodes[i]
                        nodes[i] = children[node, np.uint32(rows[i, inputs[node]] > thresholds[node])]
                        moved |= nodes[i] != node
                sums = chances[start:end]
                for i in range(walkers):
                    row = vote_rows[nodes[i]]
                    for k in range(np.uint64(votes.shape[1])):
                        sums[i, k] += share * votes[row, k]
    return chances
