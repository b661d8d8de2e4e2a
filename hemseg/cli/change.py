"""`hemseg change`."""

from pathlib import Path

import click

from hemseg.change.options import ChangeRequest
from hemseg.cli import options


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("-o", "--output", required=True, type=options.PATH, help="The map of change: .tif, .zarr or .nc.")
@options.settings_of(ChangeRequest, into="request")
@options.execution
def change(before: str, after: str, output: Path, request: ChangeRequest) -> None:
    """Map what changed between two dates: 1 for no change and 2 for change, or with --train what became what.

    Each date is a file, a product, or a quoted pattern for several files, such as "2020/B*.tif".

    \b
      hemseg change before.tif after.tif -o change.tif --probabilities p.tif --report report.html
      hemseg change before.tif after.tif -o change.tif --train fields.gpkg --after-map after_map.tif
    """
    from hemseg.pipeline.change import map_change

    click.echo(map_change(before, after, output, request))
