"""Lets a launch update an array without atomics, while staying safe against launches from other Python threads.

Every launch lists its arguments here while it runs. One that finds no earlier launch on its targets has them to
itself, and any later launch that touches them waits. The GIL makes each step on the dictionary indivisible.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from fetchadd._runtime.overlap import belongs_to_process, overlap

# In order of arrival: the thread, the arguments, and the positions of those that the launch has to itself.
running: dict[object, tuple[int, tuple[Any, ...], Sequence[int]]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=running.clear)


@contextmanager
def claim(values: tuple[Any, ...], targets: Sequence[int]) -> Iterator[bool]:
    """Yields whether the launch has the arguments at `targets` to itself."""
    ticket, me = object(), get_ident()
    exclusive = all(belongs_to_process(values[at]) for at in targets)
    try:
        running[ticket] = me, values, targets if exclusive else ()
        for earlier, (thread, theirs, _) in running.copy().items():
            if earlier is ticket:
                break
            if thread == me:  # a signal handler's launch; the interrupted one is not running
                continue
            pause = 2e-5
            while (entry := running.get(earlier)) and _touches(theirs, entry[2], values):
                time.sleep(pause)
                pause = min(pause * 2, 1e-3)
            # Waiting for a launch that shares its arrays could take for ever, if that one waits for this.
            if entry and exclusive and _touches(values, targets, theirs):
                exclusive = False
                running[ticket] = me, values, ()
        yield exclusive
    finally:
        running.pop(ticket, None)


def _touches(values: tuple[Any, ...], targets: Sequence[int], others: tuple[Any, ...]) -> bool:
    return any(overlap(values[at], other) for at in targets for other in others)
