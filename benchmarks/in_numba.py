"""A kernel's body in Numba: as a plain loop, and on threads with private copies.

Reference counting is switched off, so that passing arrays to helpers costs the peers nothing.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numba

import fetchadd as fa
from benchmarks import scalars
from benchmarks.timing import Contestant

_compile = numba.njit(inline="always", nogil=True, error_model="numpy", _nrt=False)
_threads = ThreadPoolExecutor(fa.get_num_threads())


def _add(array, index, value):
    old = array[index]
    array[index] = old + value
    return old


def _sub(array, index, value):
    array[index] -= value


def _min(array, index, value):
    array[index] = min(array[index], value)


def _max(array, index, value):
    array[index] = max(array[index], value)


def _compare_exchange(array, index, expected, desired):
    old = array[index]
    if old == expected:
        array[index] = desired
    return old


_plain: Any = ModuleType("plain")
_plain.atomic = ModuleType("atomic")
for _each in (_add, _sub, _min, _max, _compare_exchange):
    setattr(_plain.atomic, _each.__name__[1:], _compile(_each))


@cache
def loop_of(body: Any) -> Any:
    """`loop(first, last, *arguments)`."""
    body = getattr(scalars, body.__name__, body)
    names = ", ".join(body.__code__.co_varnames[1 : body.__code__.co_argcount])
    scope = {"body": _compile(FunctionType(body.__code__, body.__globals__ | {"fa": _plain}))}
    exec(f"def loop(i0, i1, {names}):\n    for i in range(max(i0, 0), i1):\n        body(i, {names})", scope)
    return numba.njit(nogil=True, error_model="numpy", _nrt=False)(scope["loop"])


def on_threads(body: Any, size: int, arguments: list[Any], private: dict[int, Any]) -> Contestant:
    """`private` has, by position, how to start a copy and how to merge it. The first thread needs none."""
    count, loop = fa.get_num_threads(), loop_of(body)
    own = [[each.copy() if k and at in private else each for at, each in enumerate(arguments)] for k in range(count)]

    def part(k: int) -> None:
        for at, (start, _) in private.items() if k else ():
            start(own[k][at], arguments[at])
        loop(size * k // count, size * (k + 1) // count, *own[k])

    def merge(k: int) -> None:
        for at, (_, combine) in private.items():
            rows = slice(len(arguments[at]) * k // count, len(arguments[at]) * (k + 1) // count)
            for copies in own[1:]:
                combine(arguments[at][rows], copies[at][rows])

    def run() -> None:
        for phase in (part, merge)[: 1 + bool(private)]:
            others = [_threads.submit(phase, k) for k in range(1, count)]
            phase(0)
            for each in others:
                each.result()

    return run
