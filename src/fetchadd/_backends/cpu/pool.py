"""The Python side of the thread pool in pool.ll."""

import ctypes
import os
import threading
from collections.abc import Sequence
from threading import get_ident
from time import perf_counter
from typing import NamedTuple

from fetchadd._arrays.views import Values
from fetchadd._model.once import once
from fetchadd._native.builtins import held_lock, native, permanent
from fetchadd._plan.openmp import team_for
from fetchadd._plan.settings import RECENT, THREAD_LIMIT, processors, quota

_RECORD = 16  # words in the pool's header, and in each worker
_PATIENCE = 4  # the word that has the nanoseconds for which a thread spins before it sleeps
_SPINNING = 300_000  # long enough for a little Python and NumPy between two launches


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
    by_halves: bool = False  # a thread takes half of what is left of its share at a time, and not one chunk


class Prepared(NamedTuple):
    """Steps for one thread to run. These are the last arguments of the native call."""

    words: tuple[int, ...]
    steps: int
    pool: int = 0
    team: int = 0


class _Pool:
    def __init__(self) -> None:
        self.memory = permanent(_RECORD * THREAD_LIMIT)
        self.memory[1] = held_lock()
        self.address = ctypes.addressof(self.memory)
        self.workers: list[threading.Thread] = []
        self.processors = processors()
        self.lock = threading.RLock()
        self.told = 0, 0  # the patience that the threads have, and how many workers have it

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
        # With more threads than cores, one that spins takes its core from one that has work.
        patience = _SPINNING if helpers < min(len(allowed), quota()) else 0
        if (patience, len(self.workers)) != self.told:
            self.told = patience, len(self.workers)
            for number in range(len(self.workers) + 1):
                self.memory[number * _RECORD + _PATIENCE] = patience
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


class Steps:
    """Spans as native code takes them. They run in one call, so that an interrupt can come only between slices."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans, self.native = spans, native().run
        self.recent: tuple[int, float, Prepared | None] = 0, 0.0, None  # a thread, a time, and its steps until then

    def run(self, task: CompiledTask, values: Values) -> bytes | None:
        """Returns any fault."""
        fault: bytes | None = self.native(task[0], task[1], values, *self.prepared())
        return fault or None

    def prepared(self) -> Prepared:
        """Gets the workers ready, unless this thread has just done so."""
        thread, until, found = self.recent
        if not found or thread != get_ident() or perf_counter() > until:
            self.recent = get_ident(), perf_counter() + RECENT, (found := self._prepare())
        return found

    def _prepare(self) -> Prepared:
        helpers, address, team = max(span.threads for span in self.spans) - 1, 0, 0
        listens = get_ident() == threading.main_thread().ident  # only that thread runs signal handlers
        if helpers:
            address = _pool().address
            if listens and not any(span.slices[0] for span in self.spans):  # OpenMP's waits are deaf
                team = team_for(helpers + 1)
            if not team:
                helpers = _pool().prepare(helpers)
        words: list[int] = []
        for phase, first, last, chunk, threads, base, slices, by_halves in self.spans:
            words += (first, phase, last, chunk, min(threads - 1, helpers), base)
            words += (*(slices if listens else (0, 0)), by_halves)
        return Prepared(tuple(words), len(self.spans), address, team)
