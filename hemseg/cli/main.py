"""The `hemseg` command: finds subcommands, and turns a user's mistake into one message."""

import gc
import io
import logging
import os
import sys
import warnings
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from hemseg import __version__, cli, progress
from hemseg.errors import HemsegError
from hemseg.io.write.claims import one_run

#: Every other module of this folder holds the command of its name.
COMMANDS = tuple(each.name for each in iter_modules(cli.__path__) if each.name not in ("main", "options"))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"hemseg.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (HemsegError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory; try a smaller --tile, or fewer --workers") from error


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
@click.option("-q", "--quiet", is_flag=True, help="Print only results, warnings and errors.")
@click.pass_context
def main(context: click.Context, quiet: bool) -> None:
    """Turn a multi-band scene into a class map, with probabilities and an accuracy report."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tiles supply the threads
    warnings.filterwarnings("ignore", message=".*(has no geotransform|equal to Affine.identity)")
    log, handler = logging.getLogger("hemseg"), _StandardError()
    context.call_on_close(partial(log.setLevel, log.level))
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.addHandler(handler)
    context.call_on_close(partial(log.removeHandler, handler))
    context.with_resource(progress.shown(not quiet and sys.stderr.isatty()))
    context.with_resource(one_run())


def program() -> None:
    """`main` as a process of its own."""
    # Imports make many objects and little garbage: collecting as usual, and at exit, costs a third of a small job.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does, for characters that a console lacks
    try:
        main(prog_name="hemseg")
    except Exception as error:
        if os.environ.get("HEMSEG_TRACEBACK"):
            raise
        sys.exit(
            f"Error: hemseg did not expect this: {type(error).__name__}: {error}\n"
            "Check the inputs. If they are sound, set HEMSEG_TRACEBACK=1, run it again and report what it prints."
        )
    finally:
        gc.freeze()
