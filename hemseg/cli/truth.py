"""The options that name reference samples."""

from collections.abc import Callable

import click

from hemseg.cli.options import PATH, Command


def truth_options(description: str) -> Callable[[Command], Command]:
    """Add --truth, and the options that say how to read it."""

    def add(command: Command) -> Command:
        for option in (
            click.option("--crs", help="The CRS of the samples' coordinates, in place of their file's."),
            click.option("--layer", help="The layer to read, if the samples' file has several."),
            click.option("--field", help="The attribute that holds the class.  [default: the one plausible field]"),
            click.option("--truth", type=PATH, help=description),
        ):
            command = option(command)
        return command

    return add
