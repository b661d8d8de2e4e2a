"""Keep two runs from writing one output: the first to claim a path has it until that run ends.

A claim is a lock on the hidden file `.NAME.lock`. The system lifts it if the run is killed.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NoReturn

from hemseg.errors import HemsegError

#: Each lock is an open file, and some systems allow only 256. Further outputs are locked while they are written.
_MOST_LOCKS = 64


class Claims(ExitStack):
    """The outputs of one run, by their absolute paths."""

    def __init__(self) -> None:
        super().__init__()
        self.locked: set[Path] = set()
        #: Outputs that must not replace anything, since the run was not told to overwrite.
        self.new: set[Path] = set()

    def reserve(self, path: Path) -> None:
        """Claim `path` for the rest of the run."""
        if len(self.locked) < _MOST_LOCKS:
            self.enter_context(self.lock(path))

    @contextmanager
    def lock(self, path: Path) -> Iterator[None]:
        """Claim `path` for this block, or refuse if another run has it."""
        from filelock import FileLock, Timeout

        if path in self.locked:
            yield
            return
        lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
        try:
            lock.acquire()
            self.locked.add(path)
        except Timeout as error:
            raise HemsegError(f"another run is writing {path}; wait for it to end, or choose another path") from error
        except OSError:
            pass  # some network disks have no locks; there, `new` still guards a finished output
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock removes the file
                Path(lock.lock_file).unlink()
            lock.release()
            self.locked.discard(path)


_current: ContextVar[Claims | None] = ContextVar("claims", default=None)


@contextmanager
def one_run() -> Iterator[Claims]:
    """Outputs that are checked in this block stay claimed until it ends. A block within another is part of that run."""
    if (claims := _current.get()) is not None:
        yield claims
        return
    with _unwinding_on_sigterm(), Claims() as claims:
        claims.callback(_current.reset, _current.set(claims))
        yield claims


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise, so that temporary files are removed, unless the program has its own plan for it."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
