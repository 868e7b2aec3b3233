"""Tasks on a Dask cluster, whose logs must show nothing of the data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from geodp.errors import GeodpError, UsageError, import_extra

_CONNECT_SECONDS = 10


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """A `Runner` on the cluster at this address."""
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UsageError(f"no Dask scheduler answers at {scheduler}. Give its address, as tcp://HOST:8786.") from None
    with client:
        yield partial(_on_cluster, client)


def _on_cluster(client: Any, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    # Bound with `partial`, so that Dask does not look into the arguments or print them in a worker's log.
    futures = [client.submit(Sealed(partial(function, *arguments)), pure=False) for arguments in calls]
    futures.reverse()
    while futures:
        yield futures.pop().result()


class Sealed:
    """A task that shows nothing of its arguments, and whose errors hold no data. Workers log both."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._function(*arguments)
        except (GeodpError, OSError, MemoryError):
            raise
        except Exception as error:
            kind = type(error).__name__
        raise GeodpError(f"unexpected {kind} on a worker. Run the same input without Dask to see where.")

    def __repr__(self) -> str:
        return "geodp"
