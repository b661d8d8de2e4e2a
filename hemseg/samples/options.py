"""The options that say how a file of samples is read."""

from dataclasses import dataclass

from hemseg.settings import setting


@dataclass(frozen=True)
class SampleOptions:
    """The keywords of `open_samples`."""

    field: str | None = setting(None, "The samples' field that holds the class.  [default: the plausible one]", "NAME")
    layer: str | None = setting(None, "The samples' layer or sheet, if the file has several.", "NAME")
    crs: str | None = setting(None, "The CRS of the samples' coordinates, such as EPSG:32633.", "CRS")
    encoding: str | None = setting(None, "The encoding of a CSV file or shapefile, such as cp1252.", "NAME")
    unlabelled: str | int | None = setting(
        None, "The value that a label raster has where it has no label.  [default: its plain background]", "0|255|none"
    )
    group: str | None = setting(
        None, "Samples that agree in this field are held out together.  [default: points that crowd a field]", "FIELD"
    )
    period: str | int | None = setting(
        None, "Use only the samples dated in this period, such as 2024 or 2023-09/2024-08.", "FROM/TO"
    )
    date_field: str | None = setting(None, "The field of dates for --period.  [default: the plain one]", "NAME")
