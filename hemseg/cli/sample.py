"""`hemseg sample`."""

from pathlib import Path

import click

from hemseg.cli import options
from hemseg.cli.options import PATH


@click.command()
@click.argument("map_path", metavar="MAP", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The points to write: .gpkg or .csv.")
@click.option("-n", "--size", type=click.IntRange(1), default=600, show_default=True, help="How many points.")
@click.option(
    "--min-per-class",
    type=click.IntRange(2),
    metavar="N",
    help="The floor for rare classes.  [default: 50, or less if that takes over half the points]",
)
@options.seed
@options.overwrite
@options.execution
def sample(map_path: Path, output: Path, size: int, min_per_class: int | None, seed: int, overwrite: bool) -> None:
    """Draw a stratified random sample of points to label.

    Fill in its `class` column, then run `hemseg assess MAP --truth POINTS` for unbiased accuracy and areas.
    """
    from hemseg.pipeline.sampling import draw_sample

    click.echo(draw_sample(map_path, output, size, min_per_class, seed, overwrite))
