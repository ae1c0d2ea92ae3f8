"""How `explain` hears of the steps that a call takes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fetchadd._model.grid import Shape
from fetchadd._plan.trace import under_way


class _Thread(threading.local):
    heard: list[str] | None = None


_thread = _Thread()


def is_explaining() -> bool:
    return _thread.heard is not None


def report(action: str, shape: Shape | None = None, dtype: object = None) -> None:
    """Notes a step for `explain`. It is no part of any plan."""
    if _thread.heard is not None:
        _thread.heard.append(action if shape is None else f"{action}: {dtype} of the shape {shape}")


@contextmanager
def listening() -> Iterator[list[str]]:
    """Meanwhile this thread runs the code that plans are traced from, in place of the plans."""
    marker = object()
    heard: list[str] = []
    outer, _thread.heard = _thread.heard, heard
    try:
        under_way.add(marker)
        yield heard
    finally:
        under_way.discard(marker)
        _thread.heard = outer
