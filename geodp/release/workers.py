"""Where work runs: on this thread, on another one, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import starmap
from typing import Any, TypeVar

Progress = Callable[[int], None]
# Calls a function with each tuple of arguments, and gives the results in order.
Runner = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]

T = TypeVar("T")

_CHUNKS_AHEAD = 2


def runner(scheduler: str | None) -> AbstractContextManager[Runner]:
    """A runner on the cluster at this address, or in this process for None."""
    if scheduler is None:
        return nullcontext(starmap)
    from geodp.release.cluster import connected

    return connected(scheduler)


@contextmanager
def ahead(items: Iterable[T], worth_a_thread: bool = True) -> Iterator[Iterator[T]]:
    """The same items (none of them None), made on another thread a little before they are asked for.

    Arrow and NumPy release the interpreter while they work, so reading, fuzzing and writing overlap.
    """
    source = iter(items)
    if not worth_a_thread:
        yield source
        return
    pool = ThreadPoolExecutor(1)

    def results() -> Iterator[T]:
        pending = deque(pool.submit(next, source, None) for _ in range(_CHUNKS_AHEAD))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, source, None))
            yield item

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
