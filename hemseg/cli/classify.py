"""`hemseg classify`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.pipeline.request import Request


@click.command()
@click.argument("scenes", metavar="SCENE...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=options.PATH, help="The class map: .tif, .zarr or .nc.")
@options.settings_of(Request)
@options.execution
def classify(scenes: tuple[str, ...], output: Path, **chosen: Any) -> None:
    """Make a class map from samples, by clustering, or with a saved model.

    Several SCENE files are the bands of one scene.

    \b
      hemseg classify B*.tif -o map.tif --train fields.gpkg --field cover --report report.html
      hemseg classify scene.tif -o map.tif --classes 6 --save-model model.json
      hemseg classify other.tif -o map.tif --model model.json
    """
    from hemseg.pipeline import classification

    if report := classification.classify(scenes, output, **chosen).report:
        click.echo(report)
