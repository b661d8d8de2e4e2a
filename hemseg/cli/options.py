"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
PATH = click.Path(path_type=Path)

overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed of all random choices.")
tile = click.option(
    "--tile", type=click.IntRange(16), metavar="PX", help="Side of a tile.  [default: what fits in memory]"
)


def execution(command: Command) -> Command:
    """Add --workers and --scheduler, and run the command under them."""

    @click.option("--workers", type=click.IntRange(1), metavar="N", help="Threads to use.  [default: one per core]")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    @wraps(command)
    def run(*, workers: int | None, scheduler: str | None, **options: Any) -> None:
        from hemseg.tiling.execution import running_on

        with running_on(workers, scheduler):
            command(**options)

    return run
