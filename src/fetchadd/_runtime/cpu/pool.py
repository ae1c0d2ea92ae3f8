"""The Python side of the thread pool in pool.ll."""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from fetchadd._codegen import llvm
from fetchadd._runtime.cache import cached
from fetchadd._runtime.settings import THREAD_LIMIT, processors

_RECORD = 16  # words in the pool's header, and in each worker
_METH_FASTCALL = 0x80
_POINTER = ctypes.c_void_p


class Task(NamedTuple):
    address: int
    words: int


class _Native(NamedTuple):
    run: Callable[..., Any]
    serve: Callable[[int], None]


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """A function of CPython's API. `ctypes.pythonapi`'s own objects are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _permanent(words: int) -> "ctypes.Array[ctypes.c_int64]":
    """Zeroed memory that outlives the interpreter, as the workers do."""
    address = _python("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)(words + 16, 8)
    return (ctypes.c_int64 * words).from_address(address + -address % 128)


def _held_lock() -> int:
    lock: int = _python("PyThread_allocate_lock", _POINTER)()
    _python("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 0)
    return lock


@cache
def native() -> _Native:
    machine = llvm.host()
    pause = "call void @llvm.x86.sse2.pause()" if "x86" in machine.triple else "call void @llvm.aarch64.hint(i32 1)"
    header = object.__basicsize__
    source = Path(__file__).with_suffix(".ll").read_text()
    text = Template(source).substitute(pause=pause, header=header, type=header - 8)
    code = cached(lambda: llvm.emit(text, machine, "object", optimize=False)[0], text, machine)
    imports = {name: ctypes.cast(ctypes.pythonapi[name], _POINTER).value or 0 for name in re.findall(r"@(Py\w+)", text)}
    run, serve = llvm.link(code, "run", "serve", imports=imports | {"ndarray": id(np.ndarray)})
    # A builtin is called in a tenth of the time that ctypes takes. This is its PyMethodDef, followed by its name.
    method = _permanent(5)
    method[:] = [ctypes.addressof(method) + 32, run, _METH_FASTCALL, 0, int.from_bytes(b"run", "little")]
    create = _python("PyCFunction_NewEx", ctypes.py_object, _POINTER, _POINTER, _POINTER)
    return _Native(create(ctypes.addressof(method), None, None), ctypes.CFUNCTYPE(None, _POINTER)(serve))


class _Pool:
    def __init__(self) -> None:
        self.memory = _permanent(_RECORD * THREAD_LIMIT)
        self.memory[1] = _held_lock()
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
        self.memory[at + 1], self.memory[at + 3] = _held_lock(), number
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
