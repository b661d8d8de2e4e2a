"""`hemseg sample`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH


@click.command()
@click.argument("map_path", metavar="MAP", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The points to write: .gpkg or .csv.")
@click.option("-n", "--size", type=click.IntRange(1), help="How many points.  [default: 600, or 30 with --uncertain]")
@click.option(
    "--uncertain", type=PATH, metavar="PROBABILITIES", help="Propose training points where these are in doubt."
)
@click.option(
    "--min-per-class",
    type=click.IntRange(2),
    metavar="N",
    help="The floor for rare classes.  [default: 50, or less if that takes over half the points]",
)
@options.seed
@options.overwrite
@options.execution
def sample(map_path: Path, output: Path, **how: Any) -> None:
    """Choose points to label: a stratified random sample, or with --uncertain, points to train on.

    Fill in their `class` column. With a random sample, `hemseg assess MAP --truth POINTS` then gives unbiased
    accuracy and areas. Add uncertain points to the training samples instead.
    """
    from hemseg.pipeline.sampling import choose_points

    click.echo(choose_points(map_path, output, **how)[1])
