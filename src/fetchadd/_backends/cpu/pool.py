"""The Python side of the thread pool in pool.ll."""

import ctypes
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from fetchadd._model.once import once
from fetchadd._native.builtins import held_lock, native, permanent
from fetchadd._plan.settings import THREAD_LIMIT, processors

_RECORD = 16  # words in the pool's header, and in each worker


class CompiledTask(NamedTuple):
    address: int
    words: int


class Span(NamedTuple):
    """Some units of one phase, to be run a chunk at a time."""

    phase: int
    first: int
    last: int
    chunk: int
    threads: int
    base: int  # added to each thread's number; with -1 the task is told its chunk's number instead
    slices: tuple[int, int] = (0, 0)  # the fewest and the most units between looks for Ctrl-C; with 0, it never looks


class _Pool:
    def __init__(self) -> None:
        self.memory = permanent(_RECORD * THREAD_LIMIT)
        self.memory[1] = held_lock()
        self.address = ctypes.addressof(self.memory)
        self.workers: list[threading.Thread] = []
        self.processors = processors()
        self.lock = threading.RLock()

    def prepare(self, helpers: int) -> int:
        """Returns how many workers there are to use."""
        allowed = processors()
        if len(self.workers) < helpers or allowed != self.processors:
            with self.lock:
                if allowed != self.processors:
                    self.processors = allowed
                    for worker in self.workers:
                        os.sched_setaffinity(worker.native_id or 0, allowed)
                while len(self.workers) < helpers and self._grow():
                    pass
        return min(helpers, len(self.workers))

    def _grow(self) -> bool:
        number = len(self.workers) + 1
        at = number * _RECORD
        self.memory[at + 1], self.memory[at + 3] = held_lock(), number
        worker = threading.Thread(
            target=native().serve, args=(self.address + 8 * at,), name=f"fetchadd-{number}", daemon=True
        )
        try:
            worker.start()
        except RuntimeError:  # the system allows no more threads, or Python is shutting down
            return False
        self.workers.append(worker)
        return True


_pool = once(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget)


def is_busy() -> bool:
    return bool(_pool().memory[0])


def run(task: CompiledTask, values: tuple[Any, ...], spans: Sequence[Span]) -> bytes | None:
    """One after another, in one call, so that an interrupt can come only between slices. Returns any fault."""
    wanted, address, helpers = max([span.threads for span in spans]) - 1, 0, 0
    if wanted:
        helpers, address = (pool := _pool()).prepare(wanted), pool.address
    steps: list[int] = []
    listens = threading.get_ident() == threading.main_thread().ident  # no other runs signal handlers
    for phase, first, last, chunk, threads, base, slices in spans:
        steps += (first, phase, last, chunk, min(threads - 1, helpers), base, *(slices if listens else (0, 0)))
    fault: bytes | None = native().run(task.address, task.words, values, tuple(steps), len(spans), address)
    return fault or None
