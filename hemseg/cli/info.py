"""`hemseg info`."""

import click

from hemseg.cli import options
from hemseg.io.read.options import ReadOptions
from hemseg.settings import changed


@click.command()
@click.argument("scene", nargs=-1, required=True)
@options.settings_of(ReadOptions, into="reading")
def info(scene: tuple[str, ...], reading: ReadOptions) -> None:
    """Show what would be read: grid, bands, dates, units, clouds and gaps.

    Several SCENE files or products are one scene, as for classify.
    """
    from hemseg.pipeline.info import info as describe

    click.echo(describe(list(scene), **changed(reading)))
