"""Compiles the .ll files, and makes Python builtins of their functions."""

import ctypes
import re
import sys
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from fetchadd._codegen import llvm
from fetchadd._codegen.cache import cached
from fetchadd._model.once import once
from fetchadd._native.layout import HEADER, as_words, is_as_expected

_METH_FASTCALL = 0x80
MIGHT_OVERLAP, UNCLASSIFIED = 1, 4  # in the last byte from `classify`
_NUMPY_FUNCTIONS = {"new_array": 94, "set_base": 282}  # PyArray_NewFromDescr and PyArray_SetBaseObject in its C API
_POINTER = ctypes.c_void_p
# The clock of `time.perf_counter_ns`, which needs no GIL.
_CLOCK = (
    {
        "clock": "i32 @PyTime_PerfCounterRaw(ptr)",
        "now": "call i32 @PyTime_PerfCounterRaw(ptr %at)\n  %now = load i64, ptr %at",
    }
    if sys.version_info >= (3, 13)
    else {"clock": "i64 @_PyTime_GetPerfCounter()", "now": "%now = call i64 @_PyTime_GetPerfCounter()"}
)
# How each processor's mode for floats is read and written, and its bits that flush subnormals.
_X86_MODE = {
    "get_mode": "store i64 0, ptr %cell\n  call void @llvm.x86.sse.stmxcsr(ptr %cell)\n  %mode = load i64, ptr %cell",
    "set_mode": "store i64 %mode, ptr %cell\n  call void @llvm.x86.sse.ldmxcsr(ptr %cell)",
    "flushing": str(1 << 15 | 1 << 6),
}
_ARM_MODE = {
    "get_mode": "%mode = call i64 @llvm.aarch64.get.fpcr()",
    "set_mode": "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    "flushing": str(1 << 24 | 1 << 19),
}


class _Native(NamedTuple):
    run: Callable[..., Any]
    describe: Callable[[tuple[Any, ...]], bytes]
    classify: Callable[[Any, tuple[Any, ...], int, int, int], bytes]
    repeat: Callable[[object, object, tuple[object, ...], object, int], bytes | int]
    borrow: Callable[[tuple[int, ...], object, object, int], Any]
    exported: Callable[[int, object, object, int], Any]
    serve: Callable[[int], None]


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """A function of CPython's API. `ctypes.pythonapi`'s own objects are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def permanent(words: int) -> "ctypes.Array[ctypes.c_int64]":
    """Zeroed memory that outlives the interpreter, as the workers do."""
    address = _python("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)(words + 16, 8)
    return (ctypes.c_int64 * words).from_address(address + -address % 128)


def held_lock() -> int:
    lock: int = _python("PyThread_allocate_lock", _POINTER)()
    _python("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 0)
    return lock


def _builtin(name: str, address: int) -> Any:
    """It is called in a tenth of the time that ctypes takes."""
    method = permanent(6)  # a PyMethodDef, followed by its name
    method[:5] = [ctypes.addressof(method) + 32, address, _METH_FASTCALL, 0, int.from_bytes(name.encode(), "little")]
    return _python("PyCFunction_NewEx", ctypes.py_object, *[_POINTER] * 3)(ctypes.addressof(method), None, None)


def source(machine: llvm.Machine, direct: bool = True) -> str:
    """Unless it may read objects `direct`ly, all values that it is given must be integers."""
    text = "".join(Path(__file__).with_name(name).read_text() for name in ("arguments.ll", "pool.ll", "launches.ll"))
    # A timed wait lasts a millisecond or more on Windows.
    windows = "windows" in machine.triple
    nap = "call i32 @SwitchToThread()" if windows else "call i32 @PyThread_acquire_lock_timed(ptr %held, i64 50, i32 0)"
    return Template(text + "declare i32 @SwitchToThread()\n" * windows).substitute(
        _CLOCK | (_X86_MODE if "x86" in machine.triple else _ARM_MODE),
        pause=llvm.pause(machine),
        nap=nap,
        long="i32" if windows else "i64",
        header=HEADER,
        type=HEADER - 8,
        unknown="sort" if direct else "integer",
    )


@once
def _native() -> _Native:
    machine, direct = llvm.host(), is_as_expected()
    text = source(machine, direct)
    code = cached(lambda: llvm.emit(text, machine, "object", optimize=False)[0], text, machine)
    imports = {
        name: ctypes.cast(ctypes.pythonapi[name], _POINTER).value or 0 for name in re.findall(r"@(_?Py\w+)", text)
    }
    imports |= {"ndarray": id(np.ndarray), "int": id(int), "none": id(None), "tuple": id(tuple)}
    table = _python("PyCapsule_GetPointer", _POINTER, ctypes.py_object, _POINTER)(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    imports |= {name: _POINTER.from_address(table + 8 * at).value or 0 for name, at in _NUMPY_FUNCTIONS.items()}
    *builtins, serve = llvm.link(code, *_Native._fields, imports=imports)
    made = _Native._make((*map(_builtin, _Native._fields, builtins), ctypes.CFUNCTYPE(None, _POINTER)(serve)))
    if direct:
        return made
    # With no description and no class, every launch takes the long way, which ends in `run`.
    return made._replace(
        run=lambda task, words, values, *rest: made.run(task, words, (*as_words(values),), *rest),
        describe=lambda values: b"",
        classify=lambda *_: bytes([UNCLASSIFIED]),
    )


native = _native.get
