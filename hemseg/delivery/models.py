"""A fitted model together with the minimum area that its maps are delivered with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hemseg.delivery.sieve import Sieve
from hemseg.io.write.outputs import write_job
from hemseg.tiling.job import Job
from hemseg.tiling.scene import Scene


class DeliveredModel:
    """Stands in for a fitted `Segmenter`, so that the map is written, scored and shown with the same labels."""

    def __init__(self, segmenter: Any, min_area: float) -> None:
        self.segmenter, self.min_area = segmenter, min_area

    def __getattr__(self, name: str) -> Any:
        return getattr(self.segmenter, name)

    def job(self, scene: Scene, layers: Sequence[str], context: bool = True) -> Job:
        if not context:
            return self.segmenter.job(scene, layers, context)
        job = self._job_to_sieve(scene, layers)
        return Sieve.of(job, self.min_area).with_margin(job, layers)

    def write(self, scene: Scene, paths: Mapping[str, Path], description: str) -> set[int]:
        """`write_job` for these layers, of which the first is the labels."""
        job = self._job_to_sieve(scene, list(paths))
        return write_job(job, paths, description, Sieve.of(job, self.min_area))

    def _job_to_sieve(self, scene: Scene, layers: Sequence[str]) -> Job:
        job = self.segmenter.job(scene, tuple(dict.fromkeys(["label", "probability", *layers])))
        return replace(job, settings=f"{job.settings} {self.min_area}")
