"""Decision trees as plain arrays, which need no scikit-learn to apply and no pickle to store."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hemseg.classifiers.base import Classifier, Examples
from hemseg.features.pixels import Pixels
from hemseg.features.spec import View
from hemseg.kernels.arrays import Array, require_shapes
from hemseg.kernels.compiled import f32, kernel

_WALKERS = 16
_TREES = 24
#: Extremely randomised trees split their votes even on plain pixels, so the shares are raised to this power.
_SHARPNESS = 1.6


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest(Classifier):
    """The nodes of all trees, one tree after another. `fit` grows extremely randomised trees.

    A node sends a pixel to `children[node, value > threshold]`. A leaf's children are itself, and `votes` holds the
    leaves' class shares in node order. With a `baseline`, the trees are boosted: votes add to it, before a softmax.
    The inputs are followed by `differences` of each from the one before. Of logs these are band ratios.
    """

    kind = "forest"

    roots: Array
    inputs: Array
    thresholds: Array
    children: Array
    votes: Array
    differences: int = 0
    sharpness: float = 1.0
    baseline: Array | None = None

    @classmethod
    def fit(cls, examples: Examples) -> "Forest":
        from sklearn.ensemble import ExtraTreesClassifier

        differences, leaf = examples.own_inputs - 1, 1 + len(examples.table) // 8000
        trees = ExtraTreesClassifier(_TREES, min_samples_leaf=leaf, random_state=examples.seed)
        trees.fit(_with_differences(examples.table, differences), examples.classes)
        forest = cls.of([tree.tree_ for tree in trees.estimators_], examples.views)
        return replace(forest, differences=differences, sharpness=_SHARPNESS)

    @classmethod
    def of(cls, trees: list[Any], views: tuple[View, ...]) -> "Forest":
        """From scikit-learn's `tree_` objects."""
        starts = np.cumsum([0, *(len(tree.feature) for tree in trees)])
        children = np.concatenate(
            [np.c_[tree.children_left, tree.children_right] + start for tree, start in zip(trees, starts, strict=False)]
        )
        leaf = np.concatenate([tree.children_left < 0 for tree in trees])
        children[leaf] = np.flatnonzero(leaf)[:, None]
        exact = np.concatenate([tree.threshold for tree in trees])
        rounded = exact.astype(np.float32)
        return cls(
            views=views,
            roots=starts[:-1].astype(np.uint32),
            inputs=np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.uint32),
            thresholds=np.where(
                rounded > exact, np.nextafter(rounded, f32(-np.inf)), rounded
            ),  # same side for any float32
            children=children.astype(np.uint32),
            votes=np.concatenate([tree.value[tree.children_left < 0, 0] for tree in trees]).astype(np.float32),
        )

    @classmethod
    def boosted(
        cls, rounds: list[list[Any]], classes: int, views: tuple[View, ...], pixel: np.ndarray, logs: np.ndarray
    ) -> "Forest":
        """From regression trees, one for each class in each round, and the log probabilities at one pixel.

        With two classes, a round has only the second's tree.
        """
        trees = [tree for each in rounds for tree in each]
        forest = cls.of(trees, views)
        owners = np.tile(np.arange(classes)[-len(rounds[0]) :], len(rounds))
        owners = owners.repeat([np.count_nonzero(tree.children_left < 0) for tree in trees])
        forest = replace(forest, votes=np.eye(classes, dtype=np.float32)[owners] * forest.votes)
        return replace(forest, baseline=logs - len(trees) * forest._mean_votes(pixel[None])[0])

    @cached_property
    def _leaves(self) -> np.ndarray:
        return self.children[:, 0] == np.arange(len(self.children))

    def check(self, inputs: int, classes: int) -> None:
        nodes = np.arange(self.inputs.size)
        require_shapes(self, inputs=nodes.shape, thresholds=nodes.shape, children=(len(nodes), 2), baseline=(classes,))
        require_shapes(self, roots=(self.roots.size,), votes=(int(self._leaves.sum()), classes))
        indices = all(each.dtype == np.uint32 and each.size for each in (self.roots, self.inputs, self.children))
        onward = np.where(self._leaves, self.children[:, 1] == nodes, self.children.min(1) > nodes)  # so walks end
        inside = indices and max(self.roots.max(), self.children.max()) < len(nodes)
        columns = inputs + self.differences if 0 <= self.differences < inputs else 0
        shares = self.baseline is not None or ((self.votes >= 0) & (self.votes <= 1)).all()
        if not (inside and onward.all() and self.inputs.max() < columns and shares):
            raise ValueError("the forest's nodes do not form trees")

    def _mean_votes(self, table: np.ndarray) -> np.ndarray:
        rows = (np.cumsum(self._leaves) - 1).astype(np.uint32)
        table = np.ascontiguousarray(_with_differences(table, self.differences), np.float32)
        return _vote(table, self.roots, self.inputs, self.thresholds, self.children, rows, self.votes)

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        if self.baseline is None:
            return self._mean_votes(table)
        scores = self.baseline + len(self.roots) * self._mean_votes(table)
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def add_scores(self, scores: np.ndarray, pixels: Pixels, weight: float) -> None:
        super().add_scores(scores, pixels, self.sharpness * weight)


def _with_differences(table: np.ndarray, count: int) -> np.ndarray:
    return np.hstack([table, np.diff(table[:, : count + 1])]) if count else table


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
