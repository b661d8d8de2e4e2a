"""Split samples into training and test parts, by whole region or group."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hemseg.errors import HemsegError
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.folds import deal_folds
from hemseg.samples.runs import encode
from hemseg.samples.views import Buffered, ChosenRegions, Part
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window

log = logging.getLogger(__name__)

#: Test pixels within this many rows and columns of a training pixel are left out.
BUFFER = 2
_NEVER_TESTED = -1


@dataclass(frozen=True)
class Split:
    """Training and test samples, each with the full legend."""

    train: ChosenRegions
    test: Part
    #: How the samples were split. The folds of one cross-validation share it.
    description: str
    #: Names of the classes that have no test pixel; in a cross-validation, in any fold.
    untested: tuple[str, ...]

    def without_buffer(self) -> "Split":
        """The split that tests every pixel of its test regions."""
        return replace(self, test=Buffered(self.test.whole, self.train, 0))

    @property
    def lost_to_buffer(self) -> int:
        """Pixels of the test regions that lie too near a training pixel to be tested."""
        return self.test.left_out


def holdout(samples: Samples, share: float, seed: int) -> Split:
    """Hold out a share of each class's regions: at least one, but never all.

    Parameters
    ----------
    samples : what `open_samples` gives.
    share : between 0 and 1.
    seed : decides which regions are held out.

    Examples
    --------
    >>> split = holdout(hemseg.open_samples("training.tif", like="scene.tif"), 0.3, seed=0)
    >>> bool(split.test.totals.sum() < split.train.totals.sum())
    True
    """
    if not 0 < share < 1:
        raise HemsegError(f"the share to hold out is {share:g}, but must lie between 0 and 1, such as 0.3")
    regions = _RegionTable(samples)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(regions.strata)), regions.strata))
    sizes = np.bincount(regions.strata)
    ranks, peers = order.argsort() - (sizes.cumsum() - sizes)[regions.strata], sizes[regions.strata]
    tested = ranks < np.minimum(np.maximum(np.floor(share * peers + 0.5), 1), peers - 1)
    return regions.splits(np.where(tested, 0, _NEVER_TESTED), f"{100 * share:g}% of {{units}} held out", seed)[0]


def cross_validation(samples: Samples, folds: int, seed: int) -> list[Split]:
    """Splits that test each region once, but for a class's only one. Too few regions give fewer folds.

    Parameters
    ----------
    samples : what `open_samples` gives.
    folds : 2 or more.
    seed : decides which regions share a fold.

    Examples
    --------
    >>> len(cross_validation(hemseg.open_samples("training.tif", like="scene.tif"), 3, seed=0))
    3
    """
    if folds < 2:
        raise HemsegError(f"cross-validation needs at least 2 folds, not {folds}")
    regions = _RegionTable(samples)
    testable = (np.bincount(regions.strata)[regions.strata] > 1) | samples.grouped
    fold_of = np.full(len(testable), _NEVER_TESTED)
    fold_of[testable] = deal_folds(regions.strata[testable], folds, seed)
    return regions.splits(fold_of, "{folds}-fold cross-validation over {units}", seed)


def without(test: Samples, train: Samples) -> Part:
    """`test` less the pixels that `train` labels. The result's `left_out` counts them."""
    if test.grid != train.grid:
        raise HemsegError(f"{test.name} and {train.name} are on different grids; open both like the same scene")
    return Buffered(test, train, buffer=0)


class _RegionTable:
    """The regions of some samples, by ascending id, and the groups in which they are held out.

    `strata` gives each group a class, so that folds can be balanced. A group of several classes takes its rarest.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples, n_classes = samples, len(samples.legend)
        found = map_threads(partial(_regions_in, samples), list(samples.counts))
        self.ids, self.classes = np.divmod(np.unique(np.concatenate([np.empty(0, np.int64), *found])), n_classes)
        self.groups, self.strata = np.arange(len(self.ids)), self.classes
        if samples.grouped:
            self.groups = np.unique(self.ids // n_classes, return_inverse=True)[1]
            sizes = np.bincount(self.classes)[self.classes]
            order = np.lexsort((sizes, sizes == 1))
            rarest = self.classes[order][np.unique(self.groups[order], return_index=True)[1]]
            self.strata = np.where(np.bincount(rarest)[rarest] > 1, rarest, n_classes)

    def splits(self, fold_of_group: np.ndarray, method: str, seed: int) -> list[Split]:
        """A split for each fold. `method` has a place for the {units}, and may have one for the number of {folds}."""
        samples, fold_of = self.samples, fold_of_group[self.groups]
        folds_by_class = np.bincount(np.unique([self.classes, fold_of], axis=1)[0])
        fold_of[folds_by_class[self.classes] == 1] = _NEVER_TESTED  # or that fold would not train on the class
        parts = [self._divide(fold_of == fold) for fold in np.unique(fold_of[fold_of != _NEVER_TESTED])]
        tested = sum((test.totals for _, test in parts), np.zeros(len(samples.legend), int))
        need = f"two or more {samples.unit}, over {BUFFER} px apart"
        if not tested.any():
            raise HemsegError(f"{samples.name} leaves nothing to test: a class needs {need}; add samples")
        untested = tuple(name for name, pixels in zip(samples.legend.names, tested, strict=True) if not pixels)
        if untested:
            log.warning("%s cannot be tested: a class needs %s", ", ".join(untested), need)
        units = f"the {samples.unit}" if samples.grouped else f"each class's {samples.unit}"
        description = f"{method.format(units=units, folds=len(parts))}, with a buffer of {BUFFER} px (seed {seed})"
        return [Split(train, test, description, untested) for train, test in parts]

    def _divide(self, tested: np.ndarray) -> tuple[ChosenRegions, Part]:
        """Drawn regions keep their borders with other classes: those are the hardest pixels, and leak nothing."""
        samples = self.samples
        train = ChosenRegions(samples, f"{samples.name} (training part)", self.ids[~tested])
        test = ChosenRegions(samples, f"{samples.name} (test part)", self.ids[tested])
        return train, Buffered(test, train, BUFFER, by_class=not samples.block)


def _regions_in(samples: Samples, cell: Window) -> np.ndarray:
    labels = samples.read(cell)
    runs = encode(np.where(labels == UNLABELLED, UNLABELLED, samples.regions(cell)))
    runs = runs.select(runs.values != UNLABELLED)
    return np.unique(runs.values * len(samples.legend) + labels.ravel()[runs.starts])
