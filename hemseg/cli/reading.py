"""The options that say how a scene's files are read."""

from functools import wraps
from typing import Any

import click

from hemseg.cli.options import Command

_OPTIONS = {
    "bands": ("LIST", "Bands to use, by name or number: B4,B8 or 1-3,7.  [default: all but quality bands]"),
    "nodata": ("V|none", "The stored value that marks nodata.  [default: what the files declare]"),
    "mask": ("FILE[:BAND]", "Leave out pixels where this raster is not 0."),
    "mask_values": ("LIST", "Leave out only pixels with these values in the mask: 3,8,9."),
    "mask_bits": ("LIST", "Leave out only pixels with one of these bits set in the mask, counted from 0."),
    "scale": ("X[,X...]", "Multiply stored values by this, for all bands or for each.  [default: the files' tags]"),
    "offset": ("X[,X...]", "Then add this.  [default: the files' tags]"),
    "resolution": ("SIZE", "Pixel size, in the units of the CRS.  [default: that of the finest file]"),
}


def reading_options(command: Command) -> Command:
    """Add the reading options, and pass them to the command as one `reading: ReadOptions`."""

    @wraps(command)
    def run(**options: Any) -> None:
        from hemseg.io.scenes import ReadOptions

        reading = ReadOptions(**{name: options.pop(name) for name in _OPTIONS})
        command(reading=reading, **options)

    for name, (metavar, text) in reversed(_OPTIONS.items()):
        kind = float if name == "resolution" else str
        click.option(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)(run)
    return run
