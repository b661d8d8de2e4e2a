"""Options that several commands share, and the options that follow from declared settings."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from hemseg.settings import Setting, build, declared, flag

Command = Callable[..., None]
PATH = click.Path(path_type=Path)

overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed of all random choices.")
workers = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Threads to use.  [default: one per core]"
)
tile = click.option(
    "--tile", type=click.IntRange(16), metavar="PX", help="Side of a tile.  [default: what fits in memory]"
)


def execution(command: Command) -> Command:
    """Add --workers and --scheduler, and run the command under them."""

    @workers
    @click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    @wraps(command)
    def run(*, workers: int | None, scheduler: str | None, **options: Any) -> None:
        from hemseg.tiling.execution import running_on

        with running_on(workers, scheduler):
            command(**options)

    return run


def settings_of(group: type, into: str | None = None) -> Callable[[Command], Command]:
    """Add an option for each setting of a dataclass.

    The command gets those that the user gave as keywords or, with `into`, as one instance under that name.
    """
    settings = {name: each for name, each in declared(group).items() if not each.python_only}

    def add(command: Command) -> Command:
        @wraps(command)
        def run(**options: Any) -> None:
            given = {name: value for name in settings if _is_given(value := options.pop(name))}
            command(**options, **({into: build(group, given)} if into else given))

        for name, each in reversed(settings.items()):
            details = {"is_flag": True} if each.kind is bool else {"type": _type(each), "multiple": each.repeated}
            click.option(flag(name), metavar=each.metavar, help=_help(each), **details)(run)
        return run

    return add


def _is_given(value: Any) -> bool:
    return value is not None and value is not False and value != ()


def _help(setting: Setting) -> str:
    return f"{setting.help}  [default: {setting.default}]" if _is_given(setting.default) else setting.help


def _type(setting: Setting) -> Any:
    """Lists, and names that GDAL may take for addresses, stay text for the library to read."""
    if setting.types == (int,):
        return _number_or_word if setting.words else click.IntRange(setting.least, setting.most)  # type: ignore[arg-type]
    if setting.types == (float,) and not setting.words:
        return float
    if setting.words and not setting.metavar:
        return click.Choice(setting.words)
    return PATH if setting.types[:1] == (Path,) else str


def _number_or_word(text: str) -> int | str:
    with suppress(ValueError):
        return int(text)
    return text
