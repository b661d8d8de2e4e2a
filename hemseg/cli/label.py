"""`hemseg label`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH
from hemseg.samples.options import SampleOptions


@click.command()
@click.argument("clusters", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The map to write.")
@click.option("--truth", type=PATH, help="Samples: each cluster takes the class that is commonest in it.")
@options.settings_of(SampleOptions)
@click.option(
    "--names", type=PATH, help="A CSV file or workbook with the columns cluster, name and, if you like, colour."
)
@options.overwrite
@options.execution
def label(clusters: Path, output: Path, **how: Any) -> None:
    """Name the clusters of a map, and merge those that share a name."""
    from hemseg.pipeline.labelling import label_clusters

    click.echo(label_clusters(clusters, output, **how))
