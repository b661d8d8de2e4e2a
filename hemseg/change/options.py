"""What a user may ask of a comparison of two dates."""

from dataclasses import dataclass, field
from pathlib import Path

from hemseg.errors import HemsegError
from hemseg.io.read.options import ReadOptions
from hemseg.samples.options import SampleOptions
from hemseg.settings import changed, declared, flag, setting

#: The layer that each raster output holds.
OUTPUT_LAYERS = {"probabilities": "probability", "before_map": "before", "after_map": "after"}


@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The keywords of `detect_change`."""

    train: str | Path | None = setting(
        None, "Samples of the first date. The map then says what became what.", "SAMPLES"
    )
    samples: SampleOptions = field(default_factory=SampleOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    tile: int | None = setting(None, "Side of a tile, in pixels.  [default: what fits in memory]", "PX", least=16)
    seed: int = setting(0, "Seed of all random choices.", "N", least=0, most=2**32 - 1)

    def __post_init__(self) -> None:
        for name in ("tile", "seed"):
            declared(ChangeOptions)[name].check(getattr(self, name))
        for name in changed(self) if self.train is None else ():
            if name in (*declared(SampleOptions), "before_map", "after_map"):
                raise HemsegError(f"{flag(name)} needs --train")


@dataclass(frozen=True, kw_only=True)
class ChangeRequest(ChangeOptions):
    """One run of `hemseg change`."""

    probabilities: Path | None = setting(None, "Also write one band of probabilities for each class of the map.")
    before_map: Path | None = setting(None, "Also write the first date's classes.")
    after_map: Path | None = setting(None, "Also write the second date's classes.")
    report: Path | None = setting(None, "Also write a report: .html, .json or .csv.")
    overwrite: bool = setting(False, "Replace outputs that exist.")
