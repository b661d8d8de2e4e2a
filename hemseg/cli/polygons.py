"""`hemseg polygons`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH


@click.command()
@click.argument("map_path", metavar="MAP")
@click.option("-o", "--output", type=PATH, required=True, help="The GeoPackage to write.")
@click.option("--parcels", metavar="FILE", help="Give each of these polygons a class, in place of tracing the map.")
@click.option("--probabilities", metavar="FILE", help="One band for each class, for a confidence from the model.")
@click.option("--layer", metavar="NAME", help="The parcels' layer, if the file has several.")
@click.option("--encoding", metavar="NAME", help="The encoding of the parcels' text, such as cp1252.")
@options.overwrite
@options.workers
def polygons(map_path: str, output: Path, workers: int | None, **how: Any) -> None:
    """Turn a class map into polygons, with names, colours and hectares. Any tool's map will do."""
    from hemseg.pipeline import polygons as pipeline
    from hemseg.tiling.execution import running_on

    with running_on(workers):
        click.echo(f"Wrote {pipeline.polygons(map_path, output, **how)}")
