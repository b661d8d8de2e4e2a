"""Pixel counts grouped by integer keys: the small table that each tile returns, and that every figure comes from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Columns = Mapping[str, np.ndarray]

_WIDEST_PLAIN_KEY = 4096


@dataclass(frozen=True)
class Tally:
    """A table of equally long columns: integer `keys`, and float64 `sums` that include "pixels"."""

    keys: Columns
    sums: Columns

    @classmethod
    def of(cls, keys: Columns, **sums: np.ndarray) -> "Tally":
        """One row for each distinct combination of keys, in ascending order. By default a row in is one pixel."""
        size = len(next(iter(keys.values())))
        if not size:
            empty = {name: np.zeros(0) for name in ("pixels", *sums)}
            return cls({name: np.zeros(0, np.int64) for name in keys}, empty)
        group, levels = _combine(keys.values())
        shape = [len(level) for level in levels]
        if np.prod(shape, dtype=float) <= max(4 * size, 1 << 16):  # counting is much quicker than sorting
            pixels = np.bincount(group, sums.pop("pixels", None))
            kept = found = np.flatnonzero(pixels)
        else:
            found, group = np.unique(group, return_inverse=True)
            pixels, kept = np.bincount(group, sums.pop("pixels", None)), np.arange(len(found))
        places = np.unravel_index(found, shape)
        return cls(
            {name: level[place] for name, level, place in zip(keys, levels, places, strict=True)},
            {"pixels": pixels[kept].astype(float)} | {name: np.bincount(group, sums[name])[kept] for name in sums},
        )

    @classmethod
    def merged(cls, parts: Sequence["Tally"]) -> "Tally":
        """The sum of one or more tallies with the same columns."""
        keys = {name: np.concatenate([part.keys[name] for part in parts]) for name in parts[0].keys}
        return cls.of(keys, **{name: np.concatenate([part.sums[name] for part in parts]) for name in parts[0].sums})

    def __len__(self) -> int:
        return len(self.sums["pixels"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.keys[name] if name in self.keys else self.sums[name]

    @property
    def pixels(self) -> int:
        return int(self["pixels"].sum())

    def by(self, *names: str) -> "Tally":
        """Summed over every other key."""
        return Tally.of({name: self.keys[name] for name in names}, **self.sums)

    def where(self, keep: np.ndarray) -> "Tally":
        return Tally(*({name: column[keep] for name, column in part.items()} for part in (self.keys, self.sums)))

    def with_keys(self, **keys: np.ndarray) -> "Tally":
        """With these key columns added or replaced."""
        return Tally({**self.keys, **keys}, self.sums)

    def table(self, rows: str, columns: str, shape: tuple[int, int], of: str = "pixels") -> np.ndarray:
        """A sum as a matrix, indexed by two keys."""
        return np.bincount(self[rows] * shape[1] + self[columns], self[of], shape[0] * shape[1]).reshape(shape)


def _combine(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """One mixed-radix number for each row, and the value that each digit of each column stands for."""
    number, levels = np.zeros(1, np.int64), []
    for column in columns:
        low, high = int(column.min()), int(column.max())
        if high - low < _WIDEST_PLAIN_KEY:
            level = np.arange(low, high + 1)
        else:
            (level, column), low = np.unique(column, return_inverse=True), 0
        number = np.add(number * len(level) - low, column, dtype=np.int64, casting="unsafe")
        levels.append(level.astype(np.int64))
    return number, levels


def count_pixels(layers: Columns, row_areas: np.ndarray | float) -> Tally:
    """Tally (y, x) integer layers, with the "area" of each combination. `row_areas` is a pixel's area, by row.

    Maps come in runs of equal pixels, which vector compares find far faster than pixels can be counted one by one.
    """
    height, width = next(iter(layers.values())).shape
    flat = {name: layer.ravel() for name, layer in layers.items()}
    is_start = np.zeros(height * width + 1, bool)
    is_start[::width] = True
    for values in flat.values():
        is_start[1:-1] |= values[1:] != values[:-1]
    edges = np.flatnonzero(is_start)
    starts, lengths = edges[:-1], np.diff(edges).astype(float)
    runs = {name: values.take(starts) for name, values in flat.items()}
    if isinstance(row_areas, np.ndarray):
        return Tally.of(runs, pixels=lengths, area=lengths * row_areas[starts // width])
    tally = Tally.of(runs, pixels=lengths)
    return Tally(tally.keys, {"pixels": tally["pixels"], "area": tally["pixels"] * row_areas})
