"""The side of a device's queue that arrays need, and how an adapter finds the queue for its library's stream."""

import importlib
from typing import Any, Protocol

from fetchadd._plan.tracing import observe, once, pinned

STREAM_PER_THREAD = 2


class _Driver(Protocol):
    count: int

    def device(self, ordinal: int) -> Any: ...

    def ordinal_of(self, address: int) -> int: ...


def driver(kind: str) -> _Driver:
    """Loads the driver of a back end, which lies above this layer and is known here by its name alone."""
    found: _Driver = importlib.import_module(f"fetchadd._backends.{kind}.driver").driver()
    return found


def stream(kind: str, ordinal: int, handle: int) -> Any:
    """Finds the queue for a stream of CUDA or HIP."""
    ordinal, handle = pinned((ordinal, handle))
    return (observe if handle == STREAM_PER_THREAD else once)(_queue, kind, ordinal, handle)


def _queue(kind: str, ordinal: int, handle: int) -> object:
    return driver(kind).device(ordinal)._stream(handle)
