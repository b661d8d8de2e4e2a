"""`hemseg assess`."""

from pathlib import Path
from typing import Any

import click

from hemseg.cli import options
from hemseg.cli.options import PATH
from hemseg.samples.options import SampleOptions


@click.command()
@click.argument("map_path", metavar="MAP", type=PATH)
@click.option("--truth", type=PATH, help="The reference: a raster of codes, polygons, points or a CSV file.")
@options.settings_of(SampleOptions)
@click.option(
    "--design",
    type=click.Choice(["regions", "stratified", "census"]),
    help="How the reference was chosen.  [default: census if it is wall to wall, stratified if `hemseg sample` "
    "drew it, else regions]",
)
@click.option("--strata", type=PATH, help="The map that a stratified sample was drawn from, if not MAP.")
@click.option("--train", type=PATH, help="Training samples: their pixels are not scored, and they name clusters.")
@click.option("--probabilities", type=PATH, help="One band for each class, to score calibration.")
@click.option(
    "--match",
    type=click.Choice(["name", "code", "many-to-one", "one-to-one"]),
    help="How the map's classes pair with the reference's.  [default: by name if they share any; "
    "many-to-one for clusters; else by code]",
)
@click.option("--json", "json_path", type=PATH, help="Write the figures as JSON.")
@click.option("--csv", "csv_path", type=PATH, help="Write the figures as CSV.")
@click.option("--report", "report_path", type=PATH, help="Write a page (.html); or .json or .csv.")
@options.overwrite
@options.execution
def assess(
    map_path: Path, json_path: Path | None, csv_path: Path | None, report_path: Path | None, overwrite: bool, **how: Any
) -> None:
    """Report a map's areas and, given a reference, its accuracy. Any tool's map will do."""
    from hemseg.io.write.targets import check_targets
    from hemseg.pipeline import assessment
    from hemseg.report.report import check_report_names

    outputs = {"json": json_path, "csv": csv_path, None: report_path}
    check_report_names([report_path])
    check_targets(
        outputs.values(), [map_path, *(value for value in how.values() if isinstance(value, Path))], overwrite
    )
    report = assessment.assess(map_path, **how)
    for kind, path in outputs.items():
        if path:
            report.save(path, kind)
    click.echo(report)
