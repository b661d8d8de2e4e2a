"""The options that say how a file of samples is read."""

from dataclasses import dataclass

from hemseg.settings import setting


@dataclass(frozen=True)
class SampleOptions:
    """The keywords of `open_samples`."""

    field: str | None = setting(None, "The samples' field that holds the class.  [default: the plausible one]", "NAME")
    layer: str | None = setting(None, "The samples' layer, if the file has several.", "NAME")
    crs: str | None = setting(None, "The CRS of the samples' coordinates, such as EPSG:32633.", "CRS")
