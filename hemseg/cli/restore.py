"""`hemseg restore`."""

from typing import Any

import click

from hemseg.cli import options
from hemseg.io.read.options import ReadOptions


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(part, parameter, context) for part in text.split(",")]


@click.command()
@click.argument("scene", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=options.PATH, help="The restored scene: .tif, .zarr or .nc.")
@click.option("--edges", type=options.PATH, help="Also write edge strength, from 0 to 1.")
@click.option(
    "--estimator",
    type=click.Choice(["em", "sampled", "ambrosio-tortorelli", "geman-geman"]),
    default="em",
    show_default=True,
    help="Mean-field EM is the most accurate; sampling is by far the slowest.",
)
@click.option(
    "--noise",
    metavar="SD[,SD...]",
    callback=_numbers,
    help="Standard deviation of the noise, for all bands or for each. More smooths more.  [default: estimated]",
)
@click.option("--blur", type=float, default=0, metavar="SIGMA", help="Undo a Gaussian blur of SIGMA pixels.")
@options.settings_of(ReadOptions, into="reading")
@options.tile
@options.execution
@options.seed
@options.overwrite
def restore(scene: tuple[str, ...], **settings: Any) -> None:
    """Remove noise and blur from a scene, keeping its edges.

    Several SCENE files are bands of one scene.
    """
    from hemseg.pipeline.restoring import restore_files

    for path in restore_files(scene, **settings):
        click.echo(f"Wrote {path}")
