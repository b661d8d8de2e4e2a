"""How many points of a stratified sample each class gets."""

import numpy as np

from hemseg.errors import HemsegError

#: Olofsson et al. (2014) advise 50 to 100 points in each rare class.
_FLOOR = 50
_FEWEST = 2


def allocate(size: int, areas: np.ndarray, pixels: np.ndarray, floor: int | None = None) -> np.ndarray:
    """Points by class, in proportion to `areas`, but at least `floor` and at most the class's `pixels`.

    The default floor is 50, or less if that would take over half of the sample.
    """
    if floor is None:
        floor = max(_FEWEST, min(_FLOOR, size // (2 * int(np.count_nonzero(pixels)))))
    least = np.minimum(floor, pixels)
    if size < least.sum():
        raise HemsegError(
            f"{size} points are too few for {floor} in each of {np.count_nonzero(pixels)} classes; "
            f"ask for at least {least.sum():.0f}"
        )
    size = min(size, int(pixels.sum()))
    low, high = 0.0, float((pixels[pixels > 0] / areas[pixels > 0]).max())
    for _ in range(64):  # bisect on the density of points
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * areas, least, pixels).sum() < size else (low, middle)
    exact = np.clip(high * areas, least, pixels)
    quotas = exact.astype(np.int64)
    quotas[np.argsort(quotas - exact, kind="stable")[: size - quotas.sum()]] += 1
    return quotas
