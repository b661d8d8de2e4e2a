"""`hemseg classify`."""

from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH
from hemseg.cli.reading import reading_options


def _number_or_word(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


@click.command()
@click.argument("scenes", metavar="SCENE...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The class map: .tif, .zarr or .nc.")
@click.option("--train", type=PATH, help="Learn the classes from a raster mask, polygons, points or a CSV file.")
@click.option("--field", metavar="NAME", help="The samples' field that holds the class.  [default: the plausible one]")
@click.option("--layer", metavar="NAME", help="The samples' layer, if the file has several.")
@click.option("--crs", metavar="CRS", help="The CRS of the samples' coordinates, such as EPSG:32633.")
@click.option("--classes", type=_number_or_word, metavar="N|auto", help="Find this many clusters, with no samples.")
@click.option("--model", type=PATH, help="Apply a saved model.")
@click.option("--adapt", is_flag=True, help="First move the saved model's classes to fit this scene, by EM.")
@click.option("--force", is_flag=True, help="Apply the saved model even if it does not fit this scene.")
@click.option("--each", is_flag=True, help="Each SCENE is a scene of its own, under one model. Put {scene} in outputs.")
@click.option("--probabilities", type=PATH, help="Also write one band of probabilities for each class.")
@click.option("--entropy", type=PATH, help="Also write each pixel's entropy, in nats.")
@click.option("--outliers", type=PATH, help="Also write 1 where a pixel fits no class, and 0 elsewhere.")
@click.option("--save-model", type=PATH, help="Also write the model, as JSON.")
@click.option("--report", type=PATH, help="Also write a report: .html, .json or .csv.")
@click.option("--holdout", type=float, metavar="SHARE", help="Keep this share of the samples' regions for testing.")
@click.option("--cv", type=click.IntRange(2), metavar="FOLDS", help="Test every region once.  [with --report: 5]")
@click.option(
    "--classifier",
    type=click.Choice(["forest", "precomputed"]),
    help="Take the evidence from a forest, or from SCENE's bands as another tool's class probabilities.",
)
@click.option("--refine", is_flag=True, help="After training, let EM learn from the unlabelled pixels too.")
@click.option("--preset", type=click.Choice(["default", "paper"]), help="`paper` is Chardin and Pérez's model alone.")
@click.option("--levels", type=_number_or_word, metavar="N|full|auto", help="Depth of the quadtrees.  [default: auto]")
@click.option("--alpha", type=float, help="Potts weight on the coarse grid.  [default: 1.6 / 2^N]")
@click.option("--beta", type=float, help="Potts weight in the trees.  [default: 5, and 8 at N = 1]")
@click.option("--learn-prior", is_flag=True, help="Estimate alpha and beta by EM.")
@click.option("--covariance", type=click.Choice(["full", "diagonal"]), help="[default: full; diagonal for `paper`]")
@click.option("--em-pixels", type=_number_or_word, metavar="N|all", help="Pixels that EM reads.  [default: 600000]")
@click.option("--max-iter", type=int, metavar="N", help="Most EM iterations.  [default: 100]")
@reading_options
@options.tile
@options.seed
@options.overwrite
@options.execution
def classify(**chosen: Any) -> None:
    """Make a class map from samples, by clustering, or with a saved model.

    Several SCENE files are the bands of one scene.

    \b
      hemseg classify B*.tif -o map.tif --train fields.gpkg --field cover --report report.html
      hemseg classify scene.tif -o map.tif --classes 6 --save-model model.json
      hemseg classify other.tif -o map.tif --model model.json
    """
    from hemseg.pipeline import classification

    outcome = classification.classify(classification.Request(**chosen))
    if outcome.report:
        click.echo(outcome.report)
