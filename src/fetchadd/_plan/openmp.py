"""The OpenMP threads of the library whose arrays a program works on.

They spin for milliseconds after each of its operations, on the cores that our own workers would need, and ours would
do the same to them. So launches run on those threads instead, as that library's own extensions do.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_FORKED = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat
_SIZE = 2
_team = (ctypes.c_int64 * 3)()  # as pool.ll reads it
_counters: list[Callable[[], int]] = []


def offer(library: str, size: Callable[[], int]) -> None:
    """Notes the runtime that a shared `library` is linked to, if any. `size` tells how many threads it uses."""
    # A child of `fork` would wait for ever for its parent's threads, and only Linux tells whether this is one.
    with suppress(OSError, AttributeError):
        if sys.platform == "linux" and not _is_forked():
            runtime = ctypes.CDLL(library)
            for at, name in enumerate(("GOMP_parallel", "omp_get_thread_num")):
                _team[at] = ctypes.cast(runtime[name], ctypes.c_void_p).value or 0
            _counters[:] = [size]


def _is_forked() -> bool:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return bool(int(fields[6]) & _FORKED)


def team_for(threads: int) -> int:
    """Gives the address of the main thread's team if it has so many threads, or else 0."""
    _team[_SIZE] = _counters[0]() if _counters else 0
    return ctypes.addressof(_team) if _team[_SIZE] >= threads else 0


def _forget() -> None:
    _counters.clear()
    _team[_SIZE] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
