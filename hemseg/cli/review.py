"""`hemseg review`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH
from hemseg.io.read.options import ReadOptions
from hemseg.samples.options import SampleOptions


@click.command()
@click.argument("scenes", metavar="SCENE...", nargs=-1, required=True)
@click.option("--train", type=PATH, required=True, help="The samples to check: polygons, points or a sparse mask.")
@click.option("-o", "--output", type=PATH, required=True, help="The samples to write: .gpkg or .csv.")
@options.settings_of(SampleOptions)
@click.option("--cv", type=click.IntRange(2), default=5, show_default=True, metavar="FOLDS", help="How many folds.")
@options.settings_of(ReadOptions)
@options.seed
@options.overwrite
@options.execution
def review(scenes: tuple[str, ...], train: Path, output: Path, **how: Any) -> None:
    """Find the samples whose labels may be wrong.

    Writes them back with the class that is `predicted` by models that were not trained on them, and a `suspicion`
    from 0 to 1.
    """
    from hemseg.pipeline.review import review_samples

    click.echo(review_samples(scenes, train, output, **how)[1])
