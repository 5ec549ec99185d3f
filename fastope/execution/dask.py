"""The fold on a Dask cluster: workers read their own splits, and only results come back."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from fastope.errors import InputError, import_extra
from fastope.execution.bundles import Bundle, Results
from fastope.logs.files.uris import public_name
from fastope.parallel.window import in_order

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 2


@contextmanager
def connect(address: str, timeout: float = _CONNECT_SECONDS) -> Iterator[Any]:
    """A client of the scheduler at `address`, such as tcp://10.0.0.5:8786."""
    distributed = import_extra("distributed", "dask")
    if not address.strip():
        raise InputError("The scheduler's address is empty.")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, TypeError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {public_name(address)}. An address has the form "
            "tcp://HOST:PORT, and `dask scheduler` prints it."
        ) from None
    with client:
        yield client


def on_dask(client: Any, task: Callable[[Bundle], Any], bundles: Iterable[Bundle]) -> Results:
    import cloudpickle

    if client.asynchronous:
        raise InputError("executor must be a blocking Dask client, not an asynchronous one.")
    # As bytes, the task is pickled once and Dask does not search it for futures.
    pickled = cloudpickle.dumps(task)

    def submit(bundle: Bundle) -> Any:
        key = f"fastope-{uuid4().hex}"
        return client.submit(_run, pickled, cloudpickle.dumps(bundle), key=key, pure=False)

    return in_order(submit, bundles, _Window(client))


def _run(task: bytes, bundle: bytes) -> Any:
    return pickle.loads(task)(pickle.loads(bundle))


class _Window:
    """Two tasks for each thread of a cluster that may grow or shrink."""

    def __init__(self, client: Any) -> None:
        self._client, self._size, self._expiry = client, 0, 0.0

    def __call__(self) -> int:
        if time.monotonic() >= self._expiry:
            self._size = max(2 * sum(self._client.nthreads().values()) + 1, 8)
            self._expiry = time.monotonic() + _RECOUNT_SECONDS
        return self._size
