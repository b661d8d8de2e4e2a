"""Run a function over tiles, on Dask's threads or on the active `dask.distributed` client."""

import ctypes
import pickle
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, partial
from operator import call
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT

from hemseg.errors import HemsegError, import_extra
from hemseg.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Parameters of mallopt(3).
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


@contextmanager
def running_on(workers: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Within this block, use `workers` threads, or the cluster whose scheduler is at that address."""
    with ExitStack() as stack:
        if workers:
            stack.enter_context(dask.config.set(num_workers=workers))
        if scheduler:
            distributed = import_extra("distributed", "cluster")
            try:
                stack.enter_context(distributed.Client(scheduler, timeout=10))
            except (OSError, ValueError) as error:
                raise HemsegError(f"no Dask scheduler answers at {scheduler}; check its address ({error})") from error
        yield


def active_client() -> Any:
    """The current `dask.distributed` client, if there is one."""
    if "distributed" not in sys.modules:  # importing it only to learn that costs half a second
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each tile's arrays back to the system, whose page faults cost a quarter of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TOP_PAD, 64 << 20)  # the size of a thread's heap, so that an empty one is kept


def thread_count() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def map_tiles(
    function: Callable[[Item], Result], items: Sequence[Item], description: str | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, with few results held at a time. `function` must pickle."""
    client = active_client()
    results = _on_cluster(client, function, items) if client else map_threads(function, items)
    return track(results, description, len(items))


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map_tiles` for work on this process's memory, which never goes to a cluster."""
    _keep_freed_memory()
    threads = min(thread_count(), len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(lambda item: pool.submit(copy_context().run, function, item), items, ahead=2 * threads)


def _on_cluster(client: Any, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    # Sent once, as a task: unlike scattered data, the scheduler can rebuild it when a worker dies.
    shared = client.submit(pickle.loads, pickle.dumps(function), pure=False)
    threads = sum(client.nthreads().values())
    yield from _in_order(partial(client.submit, call, shared, pure=False), items, ahead=4 * max(threads, 2))


def _in_order(submit: Callable[[Item], Any], items: Sequence[Item], ahead: int) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
