"""`hemseg run`."""

from pathlib import Path

import click

from hemseg.cli import options
from hemseg.cli.options import PATH


@click.command()
@click.argument("workflow", metavar="WORKFLOW.toml", type=PATH)
@click.option("-o", "--output", "folder", type=PATH, metavar="FOLDER", help="Write the outputs here instead.")
@options.overwrite
@options.execution
def run(workflow: Path, folder: Path | None, overwrite: bool) -> None:
    """Fetch a manifest's data and classify it, as a workflow file says.

    Files are taken from the folder that HEMSEG_DATA names if they are there, and otherwise downloaded once.
    """
    from hemseg.io.write.object_stores import store_url
    from hemseg.pipeline.workflow import run_workflow

    outcome = run_workflow(workflow, folder, overwrite)
    if outcome.report:
        click.echo(outcome.report)
    click.echo("\n".join(f"Wrote {store_url(path) or path}" for path in outcome.written))
