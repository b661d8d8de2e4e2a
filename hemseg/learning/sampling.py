"""A sample of scenes that a fit can use: without extreme pixels, and with gaps filled in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hemseg.errors import HemsegError
from hemseg.features.fitting import compressed, compression_gains, filled, sample_triples
from hemseg.features.gaps import fit_gap_model
from hemseg.features.spec import Features, GapModel
from hemseg.learning import defaults
from hemseg.learning.extremes import Bounds
from hemseg.learning.options import EM_PIXELS
from hemseg.tiling.scene import Scene
from hemseg.tiling.survey import Stack, survey


class Survey(NamedTuple):
    """Stacks of windows whose pixels beyond `bounds` are nodata."""

    stacks: list[Stack]
    bounds: Bounds


def survey_scenes(scenes: Sequence[Scene], pixels: int | str) -> Survey:
    """One survey of so many `pixels`, or for "all" the usual number, shared among scenes by their size."""
    sizes = np.array([scene.grid.height * scene.grid.width for scene in scenes], float)
    shares = np.maximum((EM_PIXELS if pixels == "all" else int(pixels)) * sizes / sizes.sum(), 1024)
    stacks = []
    for scene, share in zip(scenes, shares, strict=True):
        if not (found := survey(scene, int(share))):
            raise HemsegError(f"every pixel of {scene.name} is nodata; check its nodata value and any mask")
        stacks += found
    bounds = Bounds.of(sample_triples([stack.values for stack in stacks])[0])
    return Survey([stack._replace(values=bounds.blank(stack.values)) for stack in stacks], bounds)


def has_many_gaps(table: np.ndarray) -> bool:
    """Whether (pixel, band) rows often lack bands that others have."""
    missing = np.isnan(table).mean(0)
    return bool(missing[missing < 1].mean() > defaults.MANY_GAPS)


def complete_triples(triples: np.ndarray) -> tuple[np.ndarray, GapModel]:
    """The triples with their gaps filled in, and the model that filled them."""
    gaps = fit_gap_model(triples[0])
    return filled(triples, gaps), gaps


def with_logs(features: Features, triples: np.ndarray, usual_knee: float | None) -> Features:
    """Compress with the usual knee, or for None not at all, unless the noise plainly calls for stronger logs."""
    gains = compression_gains(features, triples, defaults.RADAR_KNEES)
    knee = defaults.RADAR_KNEES[gains.argmax()] if gains.max() > defaults.RADAR_NATS else usual_knee
    return features if knee is None else compressed(features, triples, knee)
