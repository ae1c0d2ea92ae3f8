"""Lets a launch update an array without atomics, and a library call take several steps, safely beside other threads.

Each lists its arguments here while it runs. One that finds no earlier entry on its targets has them to itself, and any
later one that touches them waits. Each step on the dictionary is indivisible, with or without the GIL.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, TypeVar

from fetchadd._arrays.overlap import overlap

T = TypeVar("T")
OUTSIDERS = object()  # the entry of all code that makes atomic updates without listing them
# In order of arrival: the thread, its arguments, the positions of those that are its alone, and whether it may be
# waiting for someone else's update.
running: dict[object, tuple[int, Sequence[Any], Sequence[int], bool]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [running.pop(each) for each in running.copy() if each is not OUTSIDERS])


def admit_outsiders() -> None:
    """From now on, any other Python thread may be making atomic updates that are not listed, as Numba's code does."""
    if OUTSIDERS not in running:
        earlier = [ticket for ticket, (thread, *_) in running.copy().items() if thread != get_ident()]
        running[OUTSIDERS] = 0, (), (), True
        for ticket in earlier:
            _wait_for(ticket)


def _outsiders_may_run() -> bool:
    return sum(not each.name.startswith("fetchadd-") for each in threading.enumerate()) > 1


def is_first() -> bool:
    """Whether this thread's entry is the earliest, so that it has its targets to itself."""
    for ticket, (thread, *_) in running.copy().items():
        if ticket is not OUTSIDERS or _outsiders_may_run():
            return thread == get_ident()
    return False


def _wait_for(ticket: object) -> None:
    pause = 2e-5
    while ticket in running:
        time.sleep(pause)
        pause = min(pause * 2, 1e-3)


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
                _wait_for(earlier)
            elif shared or (earlier is OUTSIDERS and _outsiders_may_run()):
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
