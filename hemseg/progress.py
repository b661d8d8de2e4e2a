"""Progress bars on standard error, drawn only inside `shown`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_free = ContextVar("progress_bar_is_free", default=False)


@contextmanager
def shown(on: bool = True) -> Iterator[None]:
    """Draw a bar for each long step in this block."""
    token = _free.set(on)
    try:
        yield
    finally:
        _free.reset(token)


def track(items: Iterable[Item], description: str | None, total: int | None) -> Iterator[Item]:
    """Yield `items` under a bar, if bars are shown and the step has a description."""
    if description is None or not _free.get():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track as bar

    yield from bar(items, escape(description), total, console=Console(stderr=True), transient=True)
