"""One small store of recently read windows, shared by all samples."""

from collections.abc import Callable
from operator import attrgetter
from threading import Lock
from uuid import UUID

import numpy as np
from cachetools import LRUCache, cached

from hemseg.tiling.grid import Window

_BYTES = 32 << 20


@cached(LRUCache(_BYTES, getsizeof=attrgetter("nbytes")), key=lambda owner, window, _: (owner, window), lock=Lock())
def remembered(owner: UUID, window: Window, read: Callable[[Window], np.ndarray]) -> np.ndarray:
    """`read(window)`, or what it last gave this owner. The array must not be changed."""
    return read(window)
