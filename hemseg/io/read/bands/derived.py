"""A scene whose bands are computed from another's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hemseg.io.products import Index
from hemseg.io.read.stack import blank_side_only
from hemseg.tiling.grid import Window
from hemseg.tiling.scene import BandRecord, Scene, blank_incomplete


class Derivation(NamedTuple):
    """A band that is the `formula` of the bands at `places`, or with no formula the first of them to have a value."""

    record: BandRecord
    places: tuple[int, ...]
    formula: Index | None = None


class Derived(Scene):
    """Indices of another scene's bands, or its dates standing for a model's."""

    def __init__(self, base: Scene, derivations: Sequence[Derivation]) -> None:
        self.base, self.derivations = base, tuple(derivations)
        self.name, self.grid, self.block_shape, self.sources = base.name, base.grid, base.block_shape, base.sources
        self.bands = tuple(record.name for record in self.records)

    @property
    def records(self) -> tuple[BandRecord, ...]:
        return tuple(derivation.record for derivation in self.derivations)

    def read(self, window: Window) -> np.ndarray:
        return blank_incomplete(self.observations(window))

    def observations(self, window: Window) -> np.ndarray:
        return _derive(self.base.observations(window), self.derivations)

    @property
    def chunked_observations(self) -> Any:
        if (array := self.base.chunked_observations) is None:
            return None
        chunks = ((len(self.bands),), *array.chunks[1:])
        return array.map_blocks(_derive, derivations=self.derivations, chunks=chunks, meta=np.empty((0, 0, 0), "f"))

    def fingerprint(self) -> str:
        steps = [(places, formula and formula.name) for _, places, formula in self.derivations]
        return f"{self.base.fingerprint()} {steps}"


def _derive(inputs: np.ndarray, derivations: Sequence[Derivation]) -> np.ndarray:
    values = np.empty((len(derivations), *inputs.shape[1:]), np.float32)
    for band, (_, places, formula) in zip(values, derivations, strict=True):
        if formula:
            band[:] = formula(*(inputs[place] for place in places))
            continue
        band[:] = inputs[places[0]] if places else np.nan
        for place in places[1:]:
            np.copyto(band, inputs[place], where=np.isnan(band))
    return blank_side_only(values, [record.side for record, *_ in derivations])
