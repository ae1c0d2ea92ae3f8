"""How `explain` hears from the passes what they did with a loop, and why they left one alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[dict[str, str] | None] = ContextVar("remarks", default=None)


def remark(topic: str, text: str) -> None:
    """Notes something for `explain`. A later remark on a topic replaces an earlier one."""
    if (heard := _heard.get()) is not None:
        heard[topic] = text


@contextmanager
def remarks() -> Iterator[dict[str, str]]:
    heard: dict[str, str] = {}
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
