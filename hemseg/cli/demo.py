"""`hemseg demo`."""

from pathlib import Path

import click

from hemseg.cli import options


@click.command()
@click.option("-o", "--output", "folder", type=options.PATH, default="hemseg-demo", show_default=True, help="A folder.")
@options.seed
@options.overwrite
def demo(folder: Path, seed: int, overwrite: bool) -> None:
    """Generate a noisy scene, cluster it, and report on the map. Needs no data and no network."""
    from hemseg.pipeline.demo import run_demo

    outcome = run_demo(folder, seed, overwrite)
    assert outcome.report is not None
    click.echo(outcome.report)
    error = 1 - (outcome.report.overall_accuracy.estimate or 0)
    click.echo(f"\nError rate on held-out ground: {error:.2%}")
    click.echo(f"Open {outcome.written[-1]} to see the scene, the map and its entropy.")
