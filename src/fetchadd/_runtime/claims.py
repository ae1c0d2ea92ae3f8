"""Lets a launch update an array without atomics, and a library call take several steps, safely beside other threads.

Each lists its arguments here while it runs. One that finds no earlier entry on its targets has them to itself, and any
later one that touches them waits. Each step on the dictionary is indivisible, with or without the GIL.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, TypeVar

from fetchadd._runtime.overlap import overlap

T = TypeVar("T")
# In order of arrival: the thread, its arguments, the positions of those that are its alone, and whether it may be
# waiting for someone else's update.
running: dict[object, tuple[int, Sequence[Any], Sequence[int], bool]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=running.clear)


@contextmanager
def hold(values: Sequence[Any], targets: Sequence[int], may_wait: bool = False) -> Iterator[bool]:
    """Waits until no one else uses the arguments at `targets`, and yields True.

    Waiting for a launch that `may_wait` itself could take for ever, so beside one of those it yields False.
    What a thread launches while it holds something is taken to be covered by that hold.
    """
    ticket, me, alone = object(), get_ident(), True
    try:
        running[ticket] = me, values, targets, may_wait
        for earlier, (thread, theirs, owned, waits) in running.copy().items():
            if thread == me:  # later entries may be waiting for this thread's first
                break
            shared = _touches(values, targets, theirs)
            if _touches(theirs, owned, values) or (shared and not waits):
                pause = 2e-5
                while earlier in running:
                    time.sleep(pause)
                    pause = min(pause * 2, 1e-3)
            elif shared:
                alone = False
        yield alone
    finally:
        running.pop(ticket, None)


def holding(values: Sequence[Any], targets: Sequence[int], work: Callable[[Any], T], argument: Any) -> T:
    """As `work(argument)` within `hold`, but quicker where nothing else is running."""
    ticket = object()
    try:
        running[ticket] = get_ident(), values, targets, False
        if len(running) == 1:
            return work(argument)
    finally:
        running.pop(ticket, None)
    with hold(values, targets):
        return work(argument)


def _touches(values: Sequence[Any], targets: Sequence[int], others: Sequence[Any]) -> bool:
    return any(overlap(values[at], other) for at in targets for other in others)
