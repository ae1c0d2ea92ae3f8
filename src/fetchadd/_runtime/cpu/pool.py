"""The Python side of the thread pool in pool.ll."""

import ctypes
import os
import threading
from functools import cache
from typing import Any, NamedTuple

from fetchadd._runtime.cpu.native import held_lock, native, permanent
from fetchadd._runtime.settings import THREAD_LIMIT, processors

_RECORD = 16  # words in the pool's header, and in each worker


class Task(NamedTuple):
    address: int
    words: int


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


_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run(task: Task, values: tuple[Any, ...], total: int, threads: int, chunk: int = 1) -> bytes | None:
    """Runs `total` units, `chunk` at a time, on threads numbered below `threads`. Returns any fault."""
    fault: bytes | None
    if threads > 1 and (helpers := (pool := _pool()).prepare(threads - 1)):
        fault = native().run(task.address, values, task.words, total, chunk, pool.address, helpers)
    else:
        fault = native().run(task.address, values, task.words, total)
    return fault or None
