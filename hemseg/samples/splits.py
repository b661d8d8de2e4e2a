"""Split samples into training and test parts, by whole region within each class."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from hemseg.errors import HemsegError
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.samples.folds import deal_folds
from hemseg.samples.runs import encode
from hemseg.samples.views import Apart, ChosenRegions, Part
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Window

log = logging.getLogger(__name__)

#: Test pixels within this many rows and columns of a training pixel are left out.
BUFFER = 2
_NEVER_TESTED = -1
_UNITS = {"polygons": "polygons", "points": "points", "sparse mask": "connected patches"}


@dataclass(frozen=True)
class Split:
    """Training and test samples, each with the full legend."""

    train: Samples
    test: Part
    #: How the samples were split. The folds of one cross-validation share it.
    description: str
    #: Names of the classes that have no test pixel; in a cross-validation, in any fold.
    untested: tuple[str, ...]

    @property
    def lost_to_buffer(self) -> int:
        """Pixels of the test regions that lie too near a training pixel to be tested."""
        return self.test.left_out


def holdout(samples: Samples, share: float, seed: int) -> Split:
    """Hold out `share` of each class's regions: at least one, but never all."""
    if not 0 < share < 1:
        raise HemsegError(f"the share to hold out is {share:g}, but must lie between 0 and 1, such as 0.3")
    ids, classes = _list_regions(samples)
    ranks, peers = _shuffled_ranks(samples, ids, classes, seed)
    tested = ranks < np.minimum(np.maximum(np.floor(share * peers + 0.5), 1), peers - 1)
    method = f"{100 * share:g}% of each class's {_unit(samples)} held out"
    return _splits(samples, ids, np.where(tested, 0, _NEVER_TESTED), method, seed)[0]


def cross_validation(samples: Samples, folds: int, seed: int) -> list[Split]:
    """Splits that test each region once, but for a class's only one. Too few regions give fewer folds."""
    if folds < 2:
        raise HemsegError(f"cross-validation needs at least 2 folds, not {folds}")
    ids, classes = _list_regions(samples)
    ranks, peers = _shuffled_ranks(samples, ids, classes, seed)
    testable, fold_of = peers > 1, np.full(len(ids), _NEVER_TESTED)
    fold_of[testable] = (
        (ranks * folds // peers)[testable] if samples.block else deal_folds(classes[testable], folds, seed)
    )
    method = f"{len(np.unique(fold_of[testable]))}-fold cross-validation over each class's {_unit(samples)}"
    return _splits(samples, ids, fold_of, method, seed)


def without(test: Samples, train: Samples) -> Part:
    """`test` less the pixels that `train` labels. The result's `left_out` counts them."""
    if test.grid != train.grid:
        raise HemsegError(f"{test.name} and {train.name} are on different grids; open both like the same scene")
    return Apart(test, train, buffer=0)


def _unit(samples: Samples) -> str:
    return f"blocks of {samples.block} px" if samples.block else _UNITS[samples.kind]


def _list_regions(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Every region's id, ascending, and its class index."""
    found = map_threads(partial(_regions_in, samples), list(samples.counts))
    return np.divmod(np.unique(np.concatenate([np.empty(0, np.int64), *found])), len(samples.legend))


def _regions_in(samples: Samples, cell: Window) -> np.ndarray:
    labels = samples.read(cell)
    runs = encode(np.where(labels == UNLABELLED, UNLABELLED, samples.regions(cell)))
    runs = runs.select(runs.values != UNLABELLED)
    return np.unique(runs.values * len(samples.legend) + labels.ravel()[runs.starts])


def _shuffled_ranks(samples: Samples, ids: np.ndarray, classes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each region's place in a random order of its class's regions, and how many those are.

    All classes order blocks alike, so most blocks go to one side whole and the buffer takes little but their rims.
    """
    _, units = np.unique(ids // len(samples.legend) if samples.block else ids, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(ids))[units], classes))
    sizes = np.bincount(classes)
    return order.argsort() - (sizes.cumsum() - sizes)[classes], sizes[classes]


def _splits(samples: Samples, ids: np.ndarray, fold_of: np.ndarray, method: str, seed: int) -> list[Split]:
    parts = [_divide(samples, ids, fold_of == fold) for fold in np.unique(fold_of[fold_of != _NEVER_TESTED])]
    tested = sum((test.totals for _, test in parts), np.zeros(len(samples.legend), int))
    need = f"two or more {_unit(samples)}, over {BUFFER} px from other samples"
    if not tested.any():
        raise HemsegError(f"{samples.name} leaves nothing to test: a class needs {need}; add samples")
    untested = tuple(name for name, pixels in zip(samples.legend.names, tested, strict=True) if not pixels)
    if untested:
        log.warning("%s cannot be tested: a class needs %s", ", ".join(untested), need)
    description = f"{method}, with a buffer of {BUFFER} px (seed {seed})"
    return [Split(train, test, description, untested) for train, test in parts]


def _divide(samples: Samples, ids: np.ndarray, tested: np.ndarray) -> tuple[Part, Part]:
    train = ChosenRegions(samples, f"{samples.name} (training part)", ids[~tested])
    return train, Apart(ChosenRegions(samples, f"{samples.name} (test part)", ids[tested]), train, BUFFER)
