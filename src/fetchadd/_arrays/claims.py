"""Lets a launch update an array without atomics, and a library call take several steps, safely beside other threads.

Each lists its arguments here while it runs. One that finds no earlier entry on its targets has them to itself, and any
later one that touches them waits. Each step on the dictionary is indivisible, with or without the GIL.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from fetchadd._arrays.overlap import overlap
from fetchadd._plan.trace import Resource, this_thread
from fetchadd._plan.tracing import do, opaque


class _Entries(dict[object, tuple[int, Sequence[Any], Sequence[int], bool]]):
    """A plan would make its own copy of a plain dictionary."""


OUTSIDERS = object()  # the entry of all code that makes atomic updates without listing them
# In order of arrival: the thread, its arguments, the positions of those that are its alone, and whether it may be
# waiting for someone else's update.
running = _Entries()
NOBODY = _Entries()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [running.pop(each) for each in running.copy() if each is not OUTSIDERS])


def admit_outsiders() -> None:
    """From now on, any other Python thread may be making atomic updates that are not listed, as Numba's code does."""
    if OUTSIDERS not in running:
        earlier = [claim for claim, (thread, *_) in running.copy().items() if thread != get_ident()]
        running[OUTSIDERS] = 0, (), (), True
        for claim in earlier:
            _wait_for(claim)


def _outsiders_may_run() -> bool:
    return sum(not each.name.startswith("fetchadd-") for each in threading.enumerate()) > 1


def is_first() -> bool:
    """Whether this thread's entry is the earliest, so that it has its targets to itself."""
    for claim, (thread, *_) in running.copy().items():
        if claim is not OUTSIDERS or _outsiders_may_run():
            return thread == get_ident()
    return False


def _wait_for(claim: object) -> None:
    pause = 2e-5
    while claim in running:
        time.sleep(pause)
        pause = min(pause * 2, 1e-3)


class Claim(Resource):
    __slots__ = ()

    def take(self, values: Sequence[Any], targets: Sequence[int], may_wait: bool) -> bool:
        me, alone = get_ident(), True
        running[self] = me, values, targets, may_wait
        if len(running) == 1:
            return True
        for earlier, (thread, theirs, owned, waits) in running.copy().items():
            if thread == me:  # later entries may be waiting for this thread's first
                break
            shared = _touches(values, targets, theirs)
            if _touches(theirs, owned, values) or (shared and not waits):
                _wait_for(earlier)
            elif shared or (earlier is OUTSIDERS and _outsiders_may_run()):
                alone = False
        return alone

    def release(self) -> None:
        running.pop(self, None)


@contextmanager
def hold(values: Sequence[Any], targets: Sequence[int], may_wait: bool = False) -> Iterator[bool]:
    """Waits until no one else uses the arguments at `targets`, and yields True.

    Waiting for a launch that `may_wait` itself could take for ever, so beside one of those it yields False.
    What a thread launches while it holds something is taken to be covered by that hold.
    """
    claim, trace = opaque(Claim), this_thread.trace
    was_covered = bool(trace and trace.holds_claim)
    try:
        alone = bool(opaque(Claim.take, claim, tuple(values), tuple(targets), may_wait))
        if trace:
            trace.holds_claim = alone
        yield alone
    finally:
        if trace:
            trace.holds_claim = was_covered
        do(Claim.release, claim)


def rivals() -> object:
    """Gives the entries that a brief launch must make way for. There are none if its plan has made a claim."""
    return NOBODY if this_thread.trace and this_thread.trace.holds_claim else running


def _touches(values: Sequence[Any], targets: Sequence[int], others: Sequence[Any]) -> bool:
    return any(overlap(values[at], other) for at in targets for other in others)
